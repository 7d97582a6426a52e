"""How the labels on one message add up. Each function takes all of them, from the oldest."""

from collections.abc import Iterable, Sequence
from typing import Literal

from milter.labels.label import ADMIN, Label, Strength

Outcome = Literal["learnt", "relabelled", "unchanged", "forgotten", "unknown"]
_SHARED = ("shared", "forced")


def standing(labels: Iterable[Label]) -> dict[str, Label]:
    """Each user's label that is in force.

    The admin's word replaces all before it, and yields only to a user's later act.
    """
    current: dict[str, Label] = {}
    for label in labels:
        if label.undone:
            continue
        if label.user == ADMIN:
            current.clear()
        elif ADMIN in current:
            if not label.is_act:
                continue
            if label.state in _SHARED and label.spam is not None:
                del current[ADMIN]
        current[label.user] = label
    return current


def shared_label(labels: Sequence[Label]) -> Label | None:
    """What the shared model learns. A message counts once, and not at all while users disagree."""
    if len(labels) == 1:  # as most have; the rules below would come to the same
        [only] = labels
        return only if only.state in _SHARED and only.spam is not None and not only.undone else None
    current = standing(label for label in labels if label.state not in ("new", "held"))
    votes = [current[ADMIN]] if ADMIN in current else [v for v in current.values() if v.spam is not None]
    if any(vote.is_act and vote.state in _SHARED for vote in votes):
        votes = [vote for vote in votes if vote.strength > Strength.LEFT]  # those only repeat our verdict
    if not votes or any(vote.spam is None or vote.spam != votes[0].spam for vote in votes):
        return None
    strongest = max(votes, key=lambda vote: (vote.state == "forced", vote.strength, vote.id))
    if sum(vote.is_act for vote in votes) > 1:  # two people do not make the same slip
        return strongest._replace(state="forced")
    return strongest if any(vote.state in _SHARED for vote in votes) else None


def own_labels(labels: Sequence[Label]) -> list[Label]:
    """The labels that their own users' verdicts are to follow.

    A held batch from a mailbox may be a pair of swapped folders, which must not turn even its own
    user's verdicts round. One that was given by hand is meant.
    """
    meant = (each for each in labels if each.state != "new" and not (each.state == "held" and each.folder))
    return [label for label in standing(meant).values() if label.spam is not None]


def weigh(offered: Label, earlier: Sequence[Label]) -> tuple[Outcome, bool]:
    """What a label comes to beside the earlier ones, and whether the ledger needs to keep it."""
    if not earlier:
        return ("unknown", False) if offered.spam is None else ("learnt", True)
    current = standing(earlier)
    own = current.get(offered.user)
    if not offered.is_act:
        last = next((label for label in reversed(earlier) if label.user == offered.user), None)
        if (last and last.spam == offered.spam) or (own and own.is_act):
            return "unchanged", False  # seeing it again where it was says nothing new
        if ADMIN in current:
            return "unchanged", True  # it is overruled, but it counts if the admin's run is undone
    replaced = list(current.values()) if offered.user == ADMIN else [own] if own else []
    before = {label.spam for label in replaced} - {None}
    if offered.spam is None:
        return ("forgotten", True) if before else ("unknown", False)
    if before != {offered.spam}:
        return "relabelled" if before else "learnt", True
    newly_forced = own is not None and offered.state == "forced" and own.state != "forced"
    return "unchanged", not own or newly_forced or offered.strength > own.strength
