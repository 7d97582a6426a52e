"""What single users have said against the shared verdict, in one table of fixed size.

A lesson is a vote on each of a message's keys: its sender, its mailing list and four digests of its
words. Keys are hashed with the user's name into a count-min sketch, so one user's votes show for
another only if all six of a key's slots are taken by chance.
"""

import re
from hashlib import blake2b

import numpy as np

from milter.message.features import BITS, FIELDS, Features
from nbcore.online import Counts

# One vote decides for a sender, two of the four digests for a near copy, five votes for a list.
_SENDER, _LIST, _DIGEST, _DECISIVE = 10, 2, 5, 10
_TABLE_BITS, _SLOTS_A_KEY = 20, 6
# The first feature after each of these is a min-hash: texts agree on it as often as on any feature.
_SAMPLED = (FIELDS.index("words") << BITS) + (np.arange(16, dtype=np.uint32) << (BITS - 4)) + (1 << 8)
_ADDRESS = re.compile(rb"\n(from|list-id): (?:.*<)?([^\s>]+)")
_NUMBER = re.compile(rb"\d++(?=.*@)")  # newsletters number the sender of each issue


class Personal:
    def __init__(self) -> None:
        self.counts = Counts(1 << _TABLE_BITS)
        self.lessons = 0

    def wish(self, message: Features, user: str) -> bool | None:
        """Whether the user has asked for mail like this to be spam; None if they have not said."""
        if not (self.lessons and self._votes(user, [b""])[0].any()):
            return None
        lean = self._lean(user, _keys(message))
        return lean > 0 if abs(lean) >= _DECISIVE else None

    def votes_needed(self, message: Features, spam: bool, user: str) -> int:
        """How many votes make this the user's wish, whatever they have said before."""
        keys = _keys(message)
        shortfall = _DECISIVE - self._lean(user, keys) * (1 if spam else -1)
        return max(-(-shortfall // sum(keys.values())), 1)

    def add(self, message: Features, spam: bool, user: str, votes: int) -> None:
        """Negative votes take a lesson back."""
        slots = np.unique(_slots(user, [b"", *_keys(message)]))  # the empty key marks a user with lessons
        self.counts.check_holds(slots, spam, -votes)
        self.counts.add(slots, spam, votes)
        self.lessons += 1 if votes > 0 else -1

    def _lean(self, user: str, keys: dict[bytes, int]) -> int:
        ham, spam = np.array(list(keys.values())) @ self._votes(user, list(keys))
        return int(spam - ham)

    def _votes(self, user: str, keys: list[bytes]) -> np.ndarray:
        """A row of ham and spam votes for each key."""
        votes: np.ndarray = self.counts.table.take(_slots(user, keys), axis=0).min(axis=1)
        return votes


def _keys(message: Features) -> dict[bytes, int]:
    """Each with the strength of a vote on it. A sender who is known to be forged gives none."""
    sample = message.slots.take(message.slots.searchsorted(_SAMPLED)).reshape(4, 4)
    keys = {b"%d %b" % (at, digest.astype("<u4").tobytes()): _DIGEST for at, digest in enumerate(sample)}
    headers = b"" if b"dmarc=fail" in message.headers else b"\n" + message.headers.lower()
    for name, address in _ADDRESS.findall(headers):
        keys[b"%b %b" % (name, _NUMBER.sub(b"0", address))] = _SENDER if name == b"from" else _LIST
    return keys


def _slots(user: str, keys: list[bytes]) -> np.ndarray:
    name = user.encode(errors="backslashreplace")
    digests = b"".join([blake2b(name + b"\n" + key, digest_size=4 * _SLOTS_A_KEY).digest() for key in keys])
    slots: np.ndarray = np.frombuffer(digests, "<u4") >> (32 - _TABLE_BITS)
    return slots.reshape(-1, _SLOTS_A_KEY)
