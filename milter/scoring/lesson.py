"""What learning one message did, kept so that it can be taken back and calibrated on."""

from typing import Literal, NamedTuple

import msgspec

# How far a label is trusted. Only our own verdict, which cannot test the model; where the message
# happened to lie, as a few in every mailbox lie wrongly; or what a person said, which must hold.
Basis = Literal["assumed", "found", "meant"]


class Lesson(NamedTuple):
    spam: bool
    score: float | None  # before it was learnt; None if that says nothing about new mail
    weights: tuple[int, ...]  # what was added to the counts, a field each

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def unpack(blob: bytes) -> "Lesson":
        return msgspec.msgpack.decode(blob, type=Lesson)
