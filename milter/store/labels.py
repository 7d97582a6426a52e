"""How the events on one message add up to its label. Pure: no database."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Literal, NamedTuple

from milter.scoring.lesson import Basis

ADMIN = ""  # the user of what is learnt or forgotten without `--user`

Label = Literal["spam", "ham"]
# By hand; seen moving between kinds of folder; found in a folder; our own verdict, unchallenged.
Kind = Literal["told", "moved", "found", "assumed"]
# Not vetted yet; for everyone; for its user only; in a batch that would do harm; taken back.
Scope = Literal["new", "shared", "personal", "held", "undone"]
Key = tuple[bytes, str]  # a message, and whose verdicts it teaches: ADMIN's are the shared ones

FIRMNESS: dict[Kind, int] = {"told": 2, "moved": 2, "found": 1, "assumed": 0}


class Event(NamedTuple):
    """Someone gave a message a label, or took theirs back."""

    id: int
    identity: bytes
    user: str
    label: Label | None
    kind: Kind
    correction: bool  # it contradicts the filter or an earlier label, so it is insisted on and kept longer
    scope: Scope

    @property
    def is_deliberate(self) -> bool:
        return self.kind in ("told", "moved")


class Teaching(NamedTuple):
    """What the model is to learn from a message."""

    label: Label
    basis: Basis = "meant"


def standing(events: Iterable[Event]) -> dict[str, Event]:
    """Each user's event that is in force, given a message's events from the oldest.

    The admin's word replaces all before it, and yields only to what a user deliberately does later.
    """
    current: dict[str, Event] = {}
    for event in events:
        if event.scope == "undone":
            continue
        if event.user == ADMIN:
            current.clear()
        elif ADMIN in current:
            if not event.is_deliberate:
                continue
            if event.scope == "shared" and event.label:
                del current[ADMIN]
        current[event.user] = event
    return current


def shared_teaching(events: Sequence[Event]) -> Teaching | None:
    """A message counts once, and not at all while users disagree or one alone contradicts the filter."""
    current = standing(event for event in events if event.scope in ("shared", "personal"))
    votes = [current[ADMIN]] if ADMIN in current else [event for event in current.values() if event.label]
    if not votes or not (label := votes[0].label):
        return None
    if any(vote.label != label for vote in votes) or (len(votes) == 1 and votes[0].scope != "shared"):
        return None
    if any(vote.is_deliberate or vote.correction for vote in votes):
        return Teaching(label)
    return Teaching(label, "found" if any(vote.kind == "found" for vote in votes) else "assumed")


def personal_events(events: Sequence[Event]) -> list[Event]:
    """The users' labels that their personal verdicts are to follow."""
    # A held batch from a mailbox may be a pair of swapped folders, which must not turn even its own
    # user's verdicts round. One given by hand is meant.
    meant = (e for e in events if e.scope in ("shared", "personal") or (e.scope, e.kind) == ("held", "told"))
    return [e for e in standing(meant).values() if e.user != ADMIN and e.label and e.kind != "assumed"]


def teachings(
    histories: Mapping[bytes, Sequence[Event]], dissenters: Set[str] = frozenset()
) -> dict[Key, Teaching]:
    """What is to be learnt from these messages, in the order in which to learn it.

    The shared model comes first, by identity. Then, from the oldest, come the labels that differ from
    it. A user who has dissented also has their other deliberate labels there, so as to change their mind.
    """
    wanted = {(i, ADMIN): taught for i in sorted(histories) if (taught := shared_teaching(histories[i]))}
    named = (history for history in histories.values() if len(history) > 1 or history[0].user != ADMIN)
    dissenters = set(dissenters)
    for event in sorted(event for history in named for event in personal_events(history)):
        shared = wanted.get((event.identity, ADMIN))
        dissents = not shared or shared.label != event.label
        if event.label and (dissents or (event.is_deliberate and event.user in dissenters)):
            dissenters.add(event.user)
            wanted[event.identity, event.user] = Teaching(event.label)
    return wanted
