"""Rules: exact rows that decide a message's verdict in the model's place, typed or learnt from acts."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from milter.labels.label import ADMIN, Label, Strength

# On how many separate occasions a user must act before a rule is learnt. A run is one occasion.
OCCASIONS_TO_ALLOW, OCCASIONS_TO_BLOCK, OCCASIONS_FOR_A_LIST = 1, 3, 5
LIST, COPY = "list ", "copy "  # how the sender of a rule on a mailing list, or on one message, starts
MAX_DOMAIN_PARTS = 8  # of a domain that a rule names, so that a long sender costs few look-ups

_NUMBER = re.compile(r"\d+(?=[^@]*@)")

Action = Literal["allow", "block"]
Naming = Callable[[str], str]  # gives a user's name of today, as `Settings.user` does


class Rule(msgspec.Struct, frozen=True, array_like=True):
    user: str  # ADMIN's rules are the site's
    sender: str  # an address or `@domain`; a learnt one may be any of `sender_keys`, or `copy IDENTITY`
    action: Action
    typed: bool
    # The rest describe the mail that a rule was learnt from.
    routes: tuple[str, ...] = ()  # the ways by which only wanted mail came
    authenticated: bool = False
    fingerprint: bytes = b""  # of a copy rule's message
    exact: bool = False  # it is for that very text, and not for near copies
    shared: bool = False  # it is for everyone, as the label on that message is
    label: int = 0  # the id of the latest label behind it
    written_by: tuple[str, ...] = ()  # the `sender_keys` of a copy rule's message
    brief: bool = False  # that message says so little that anyone might write the same
    failed_dmarc: bool = False  # that message did, as forwarded mail may, and was wanted all the same


class Source(NamedTuple):
    """Where a labelled message came from."""

    address: str
    list_id: str
    route: str
    authenticated: bool | None  # False: it failed DMARC. None: nothing is known
    received: float


Sourced = tuple[Label, Source]


def sender_keys(address: str, list_id: str) -> list[str]:
    """What a rule can be learnt on, from the most exact. Only a list may number its sender each time."""
    if not list_id:
        return [address] if address else []
    unnumbered = _NUMBER.sub("#", address)
    author = address if unnumbered == address else f"{unnumbered} via {list_id}"
    return [author, LIST + list_id] if address else [LIST + list_id]


def learnt_rules(labelled: Iterable[Sourced], naming: Naming) -> Iterator[Rule]:
    """The rules on senders that follow from each user's own labels on all of those senders' mail."""
    acts: dict[tuple[str, str], list[Sourced]] = defaultdict(list)
    kept: dict[tuple[str, str], list[Sourced]] = defaultdict(list)
    for label, source in sorted(labelled, key=lambda each: each[0].id):
        # A forgery says nothing about the real sender, and spam is often sent in its recipient's name.
        if source.authenticated is False or (source.address and naming(source.address) == naming(label.user)):
            continue
        for sender in sender_keys(source.address, source.list_id):
            if _is_telling_act(label):
                acts[label.user, sender].append((label, source))
            if not label.spam:
                for user in {label.user, ADMIN}:  # the admin's rules are for everyone, so all have a say
                    kept[user, sender].append((label, source))
    for (user, sender), theirs in acts.items():
        if rule := _rule_from(user, sender, _latest_alike(theirs), kept[user, sender]):
            yield rule


def _rule_from(user: str, sender: str, acts: Sequence[Sourced], kept: Sequence[Sourced]) -> Rule | None:
    """The acts are all junkings, or all rescues."""
    if spam := acts[-1][0].spam:
        acts, needed = _since_last_kept(acts, kept), OCCASIONS_TO_BLOCK
        routes = _routes(kept) - _routes(acts)
        if is_list(sender):
            acts = _not_about_an_author(acts)
    else:
        needed, routes = OCCASIONS_TO_ALLOW, _routes(acts)
    if _occasions(acts) < (OCCASIONS_FOR_A_LIST if is_list(sender) else needed):
        return None
    return Rule(
        user=user,
        sender=sender,
        action="block" if spam else "allow",
        typed=False,
        routes=tuple(sorted(routes)),
        authenticated=any(source.authenticated for _, source in acts),
        label=max(label.id for label, _ in acts),
    )


def wants_copy_rule(label: Label) -> bool:
    """Whether the message is to get this verdict from now on, even if the model will not give it."""
    if label.strength == Strength.BULK:  # a few of any large batch are wrong, so most get none
        return label.is_correction or label.state in ("personal", "held")
    return label.is_correction or (label.is_act and label.taken_for_spam is None and not label.folder)


def is_list(sender: str) -> bool:
    return sender.startswith(LIST)


def is_copy(sender: str) -> bool:
    return sender.startswith(COPY)


def _is_telling_act(label: Label) -> bool:
    """Junking a message, or rescuing one. An answer to mail that we passed asks for nothing."""
    if label.strength == Strength.BULK:
        return bool(label.spam) and label.state == "personal"
    return label.is_act and (bool(label.spam) or label.is_correction)


def _latest_alike(acts: Sequence[Sourced]) -> Sequence[Sourced]:
    start = len(acts)
    while start and acts[start - 1][0].spam == acts[-1][0].spam:
        start -= 1
    return acts[start:]


def _since_last_kept(junked: Sequence[Sourced], kept: Sequence[Sourced]) -> list[Sourced]:
    """Someone who goes on keeping a sender's mail has junked forgeries, or spam that a list passed on."""
    standing, newest_kept = [], -math.inf
    for label, source in sorted([*junked, *kept], key=lambda each: -each[0].id):
        if not label.spam:
            newest_kept = max(newest_kept, source.received)
        elif source.received >= newest_kept:
            standing.append((label, source))
    return standing


def _not_about_an_author(junked: Sequence[Sourced]) -> list[Sourced]:
    """Junking one author's posts until they are blocked says nothing against the rest of a list."""
    by_author = defaultdict(list)
    for label, source in junked:
        by_author[source.address].append((label, source))
    others = (
        posts for name, posts in by_author.items() if not name or _occasions(posts) < OCCASIONS_TO_BLOCK
    )
    return [post for posts in others for post in posts]


def _occasions(acts: Iterable[Sourced]) -> int:
    return len({label.run for label, _ in acts})


def _routes(mail: Iterable[Sourced]) -> set[str]:
    return {source.route for _, source in mail}
