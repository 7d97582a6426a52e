"""Which rule, if any, decides a message. A rulebook loads at once and is searched in place, however large.

Typed rules come first: a user's before the site's, and an address before its domain. Then come answers to
the users' own mail, and last the learnt rules: again a user's before the site's.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from msgspec.structs import replace

from milter.labels import correspondents
from milter.labels.label import ADMIN
from milter.labels.rules import MAX_DOMAIN_PARTS, Naming, Rule, is_copy, is_list, sender_keys
from milter.message.features import MIN_HASHES
from milter.message.origin import Origin

NEAR_COPY = 42  # of the min-hashes: about two thirds of the words and pairs of words are the same


class _Owned(msgspec.Struct, array_like=True):
    """The start of a rule, which is quicker to decode than all of it."""

    user: str


_RULE = msgspec.msgpack.Decoder(Rule)
_OWNED = msgspec.msgpack.Decoder(_Owned)


class Ruling(NamedTuple):
    spam: bool
    reason: str
    rule: Rule | None = None


class _Packed(msgspec.Struct, array_like=True):
    hashes: bytes = b""  # of each rule's user and sender, in order
    offsets: bytes = b""  # of each rule in `records`, and of their end
    records: bytes = b""
    copy_rules: list[msgspec.Raw] = []
    fingerprints: bytes = b""  # a row for each of those
    sent: bytes = b""  # digests of the users' own mail, in order
    has_typed: bool = False
    only_user: str = ADMIN


def pack_rulebook(rules: Iterable[Rule], sent: Iterable[int], only_user: str = ADMIN) -> bytes:
    """Where `only_user` has done all the teaching, mail to an unknown recipient is taken to be theirs."""
    on_senders: list[tuple[int, bytes]] = []
    copies, has_typed = [], False
    for rule in rules:
        has_typed |= rule.typed
        if rule.fingerprint:
            copies.append(rule)
        else:
            on_senders.append((_hash(rule.user, rule.sender), msgspec.msgpack.encode(rule)))
    on_senders.sort()
    copies.sort(key=lambda rule: rule.label)
    packed = _Packed(
        hashes=array("I", [key for key, _ in on_senders]).tobytes(),
        offsets=array("I", accumulate((len(record) for _, record in on_senders), initial=0)).tobytes(),
        records=b"".join(record for _, record in on_senders),
        copy_rules=[msgspec.Raw(msgspec.msgpack.encode(replace(rule, fingerprint=b""))) for rule in copies],
        fingerprints=b"".join(rule.fingerprint for rule in copies),
        sent=array("q", sorted(sent)).tobytes(),
        has_typed=has_typed,
        only_user=only_user,
    )
    return msgspec.msgpack.encode(packed)


class Rulebook:
    def __init__(self, blob: bytes = b"") -> None:
        self._packed = packed = msgspec.msgpack.decode(blob, type=_Packed) if blob else _Packed()
        self._hashes, self._offsets = array("I", packed.hashes), array("I", packed.offsets)
        self._sent = array("q", packed.sent)
        self._fingerprints = np.frombuffer(packed.fingerprints, np.uint16).reshape(-1, MIN_HASHES)
        # Near copies almost surely agree on some four min-hashes in a row, and other mail on none.
        bands = self._fingerprints.view(np.uint64)
        order = bands.ravel().argsort()
        self._bands, self._band_rows = bands.ravel()[order], order // bands.shape[1]
        self.only_user = packed.only_user
        self.is_empty = not (self._hashes or self._sent or packed.copy_rules)
        self._names: dict[str, list[str]] = {}  # of each renamed user: today's, then the earlier ones
        self._renamed: tuple[Naming, Rulebook] | None = None

    def renamed(self, naming: Naming) -> "Rulebook":
        """The same rules, each holding for whoever has its user's address today. The last answer is kept."""
        if (last := self._renamed) and last[0] == naming:
            return last[1]
        book = copy(self)
        book.only_user, book._names, book._renamed = naming(self.only_user), {}, None
        for stored in sorted(self._owners()):
            if (user := naming(stored)) != stored:
                book._names.setdefault(user, [user]).append(stored)
        self._renamed = naming, book
        return book

    def _owners(self) -> set[str]:
        on_senders = (self._packed.records[start:end] for start, end in pairwise(self._offsets))
        owners = {_OWNED.decode(record).user for record in on_senders}
        return owners | {_OWNED.decode(record).user for record in self._packed.copy_rules} | {self.only_user}

    def _names_of(self, user: str) -> Sequence[str]:
        return self._names.get(user) or (user,)

    def similar(self, fingerprints: np.ndarray) -> dict[int, list[Rule]]:
        """By the message's position, the rules on near copies of it: the closest first, then the newest.

        Those on its very text are marked `exact`.
        """
        if not len(self._bands):
            return {}
        bands = fingerprints.view(np.uint64)
        starts = self._bands.searchsorted(bands)
        candidates: dict[int, set[int]] = defaultdict(set)
        for message, band in np.argwhere(self._bands.take(starts, mode="clip") == bands).tolist():
            end = self._bands.searchsorted(bands[message, band], "right")
            candidates[message].update(self._band_rows[starts[message, band] : end].tolist())
        found = {}
        for message, rows in candidates.items():
            agreeing = (self._fingerprints[list(rows)] == fingerprints[message]).sum(axis=1).tolist()
            close = sorted(pair for pair in zip(agreeing, rows, strict=True) if pair[0] >= NEAR_COPY)
            rules = ((count, _RULE.decode(self._packed.copy_rules[row])) for count, row in reversed(close))
            found[message] = [
                replace(rule, exact=count == MIN_HASHES)
                for count, rule in rules
                if count == MIN_HASHES or not rule.exact
            ]
        return found

    def ruling(
        self, origin: Origin, users: Sequence[str], similar: Sequence[Rule], sure_spam: bool
    ) -> Ruling | None:
        """For one copy that goes to all these users: allowed if any allows it, blocked if all block it."""
        rulings = [self._for_user(origin, user, similar, sure_spam) for user in self._named(users)]
        allowed = next((ruling for ruling in rulings if ruling and not ruling.spam), None)
        return allowed or (rulings[0] if all(rulings) else None)

    def is_correspondent(self, origin: Origin, users: Sequence[str]) -> bool:
        if not (self._sent and origin.address) or origin.dmarc == "fail":
            return False
        names = (name for user in self._named(users) for name in self._names_of(user))
        written_to = (correspondents.of_correspondent(name, origin.address) for name in names)
        return any(map(self._was_sent, written_to))

    def _named(self, users: Sequence[str]) -> Sequence[str]:
        return users or (self.only_user,)

    def _for_user(self, origin: Origin, user: str, similar: Sequence[Rule], sure_spam: bool) -> Ruling | None:
        owners = (ADMIN,) if user == ADMIN else (user, ADMIN)
        if self._packed.has_typed and (rule := self._typed(origin, owners)):
            whose = "site" if rule.user == ADMIN else "user"
            return Ruling(rule.action == "block", f"{whose}-{rule.action}", rule)
        if self._sent and (reason := self._answers_own_mail(origin)):
            return Ruling(False, reason)
        for rule in self._learnt(origin, owners, similar):
            if _learnt_rule_holds(rule, origin, sure_spam):
                return Ruling(rule.action == "block", f"learnt-{rule.action}", rule)
        return None

    def _typed(self, origin: Origin, owners: Sequence[str]) -> Rule | None:
        """A block holds for any address that the message claims; an allow only for its one sure sender."""
        may_allow = origin.address and origin.dmarc != "fail"
        for owner in owners:
            for address in origin.claimed:
                parts = address.rpartition("@")[2].split(".")[-MAX_DOMAIN_PARTS:]
                for sender in (address, *("@" + ".".join(parts[at:]) for at in range(len(parts)))):
                    rule = self._find(owner, sender, typed=True)
                    if rule and (rule.action == "block" or may_allow):
                        return rule
        return None

    def _answers_own_mail(self, origin: Origin) -> str:
        if origin.bounce and self._was_sent(correspondents.of_message(origin.returned_id)):
            return "bounce"
        if origin.replies_to and origin.dmarc != "fail":
            deliveries = (correspondents.of_delivery(parent, origin.address) for parent in origin.replies_to)
            if any(map(self._was_sent, deliveries)):
                return "reply"
        return ""

    def _learnt(self, origin: Origin, owners: Sequence[str], similar: Sequence[Rule]) -> Iterator[Rule]:
        written_by = tuple(sender_keys(origin.address, origin.list_id))
        similar = [rule for rule in similar if not rule.brief or rule.written_by == written_by]
        # The sender of a bounce is a mail server, which returns good mail and spam alike.
        senders = () if origin.bounce or not self._hashes else written_by
        for owner in owners:
            on_sender = [rule for sender in senders if (rule := self._find(owner, sender, typed=False))]
            names = self._names_of(owner)
            copies = [rule for rule in similar if (rule.shared if owner == ADMIN else rule.user in names)]
            # Whoever has since made up their mind about the sender is not held to a mere likeness.
            decided = max((rule.label for rule in on_sender), default=0)
            yield from (rule for rule in copies if rule.exact or rule.label >= decided)
            yield from on_sender
            yield from copies

    def _find(self, user: str, sender: str, typed: bool) -> Rule | None:
        """Of rules under several of a user's names, the latest learnt, or the one typed under today's."""
        if user not in self._names:
            return self._find_stored(user, sender, typed)
        found = (rule for name in self._names[user] if (rule := self._find_stored(name, sender, typed)))
        return max(found, key=lambda rule: rule.label, default=None)

    def _find_stored(self, user: str, sender: str, typed: bool) -> Rule | None:
        wanted = _hash(user, sender)
        at = bisect_left(self._hashes, wanted)
        while at < len(self._hashes) and self._hashes[at] == wanted:
            rule = _RULE.decode(self._packed.records[self._offsets[at] : self._offsets[at + 1]])
            if (rule.user, rule.sender, rule.typed) == (user, sender, typed):
                return rule
            at += 1
        return None

    def _was_sent(self, digest: int) -> bool:
        at = bisect_left(self._sent, digest)
        return at < len(self._sent) and self._sent[at] == digest


def _learnt_rule_holds(rule: Rule, origin: Origin, sure_spam: bool) -> bool:
    as_wanted_mail_came = origin.route in rule.routes
    if rule.action == "block":  # what was junked may have been a forgery of this, the real sender
        is_real = as_wanted_mail_came or (origin.authenticated and not rule.authenticated)
        return origin.dmarc == "fail" or not is_real
    if origin.dmarc == "fail" and not rule.failed_dmarc:
        return False
    # Anyone can sign a copied text or List-Id as their own. A signature vouches only for the address.
    vouched_for = origin.authenticated and not (is_copy(rule.sender) or is_list(rule.sender))
    return not sure_spam or vouched_for or as_wanted_mail_came


def _hash(user: str, sender: str) -> int:
    return crc32(f"{user} {sender}".encode())
