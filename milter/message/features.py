"""From extracts to the hashed features that the model counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from milter.message.extract import Extract

FEATURE_VERSION = 1
FIELDS = ("headers", "body")
BITS = 20
GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_FOLD = bytes(c if c > 127 or chr(c).isalnum() else 0 for c in range(256)).lower()
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Features(NamedTuple):
    slots: NDArray[np.uint32]
    gtube: bool


def features(extracts: Sequence[Extract]) -> list[Features]:
    found = []
    for e in extracts:
        head = _slots(b"\n".join([e.subject, e.headers, e.notes]))
        body = _slots(b"\n".join([e.subject, e.text, e.links, e.markup]))
        found.append(Features(np.concatenate([head, body + (1 << BITS)]), GTUBE in e.text))
    return found


def _slots(text: bytes) -> NDArray[np.uint32]:
    folded = b"\0" + text.translate(_FOLD) + bytes(8)
    inside = np.frombuffer(folded, np.uint8) > 0
    edges = np.flatnonzero(inside[1:] != inside[:-1]) + 1
    cut = (64 - 8 * np.minimum(edges[1::2] - edges[::2], 8)).astype(np.uint64)
    words = (np.ndarray(len(folded) - 7, "<u8", folded, strides=(1,))[edges[::2]] << cut >> cut) * _MIX
    grams = np.ndarray(min(len(text), 2000), "<u4", text + b"   ", strides=(1,))
    hashes = np.concatenate([words, words[1:] * _MIX + words[:-1], ~grams * _MIX])
    return np.unique((hashes >> (64 - BITS)).astype(np.uint32))
