"""From an extract to the hashed features that the model counts. Any extract is accepted.

Three fields look at a message in different ways, so that they make different mistakes:

- headers: the words and pairs of words of the subject, the headers and the notes on structure;
- words: those of the subject, the text, the links and the start of the markup;
- letters: the runs of 2, 3 and 4 bytes at the start of the subject and text, exactly as written.

A word is a run of letters and digits, a run of punctuation, or one character of a script that has no
spaces. Letter case is dropped, every digit is 0, and only the first eight bytes count.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from milter.message.extract import Extract

FEATURE_VERSION = 1  # raise it when a stored model would no longer fit the features or the formulas
FIELDS = ("headers", "words", "letters")
BITS = 20  # of a slot, below its field's number
GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_SUBJECT, _TEXT, _LINKS, _MARKUP = 200, 6000, 1000, 500  # bytes read
_GRAMS = ((4, 750), (3, 200), (2, 60))  # the length of a run, and the bytes that such runs are taken from
# Features that every message has. Through them a field learns a prior, which decides short messages.
_CONSTANT = np.array([field << BITS | slot for field in range(3) for slot in range(20)], np.uint32)

_FOLD = bytes(0 if byte <= 32 else 48 if 48 <= byte <= 57 else byte for byte in range(256)).lower()
_KIND = bytes(0 if byte <= 32 else 1 if byte > 127 or chr(byte).isalnum() else 2 for byte in range(256))
_FIRST_BYTES = np.array([256**length - 1 for length in range(9)], np.uint64)
# The end and start of every run of letters. They are in order, so a shorter text has the first so many.
_RUNS = sorted((end, end - length) for length, limit in _GRAMS for end in range(length, limit + 1))
_RUN_ENDS, _RUN_STARTS = np.array(_RUNS).T.copy()
_RUN_MASKS = _FIRST_BYTES[_RUN_ENDS - _RUN_STARTS]
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio: a product's top bits are a hash
_PADDING = bytes(8)


class Features(NamedTuple):
    slots: NDArray[np.uint32]  # sorted and distinct
    headers: bytes  # the extract's, for personal verdicts
    gtube: bool


class _Words(NamedTuple):
    text: bytes
    starts: NDArray[np.intp]
    lengths: NDArray[np.intp]
    values: NDArray[np.uint64]
    in_headers: int  # the others are the body's


def features(extracts: Sequence[Extract]) -> list[Features]:
    return [_features(extract) for extract in extracts]


def tokens(extract: Extract) -> dict[int, str]:
    """What each of a message's slots stands for, but for the constant ones."""
    words, opening = _sources(extract)
    spans = list(zip(words.starts.tolist(), (words.starts + words.lengths).tolist(), strict=True))
    texts = []
    for field in spans[: words.in_headers], spans[words.in_headers :]:
        both = field + [(first[0], second[1]) for first, second in pairwise(field)]
        texts += [b" ".join(words.text[start:end].split())[:80] for start, end in both]
    texts += [_whole_characters(opening, start, end) for end, start in _RUNS if end <= len(opening)]
    slots = _slots(words, opening)[: -len(_CONSTANT)].tolist()
    return {slot: text.decode(errors="ignore") for slot, text in zip(slots, texts, strict=True)}


def _features(extract: Extract) -> Features:
    slots = _slots(*_sources(extract))
    slots.sort()
    first = np.empty(len(slots), np.bool_)
    first[0] = True
    np.not_equal(slots[1:], slots[:-1], out=first[1:])
    gtube = GTUBE in extract.text or GTUBE in extract.hidden or GTUBE in extract.subject
    return Features(slots.compress(first), extract.headers, gtube)


def _sources(extract: Extract) -> tuple[_Words, bytes]:
    """A message's words, and the text that its runs of letters are taken from."""
    subject = extract.subject[:_SUBJECT]
    # Hidden text is free for a spammer to fill, so it is read only when there is nothing else.
    opening = b"%b\n%b" % (subject, (extract.text or extract.hidden)[:_TEXT])
    headers = b" ".join((subject, extract.headers, extract.notes))
    body = b" ".join((opening, extract.links[:_LINKS], extract.markup[:_MARKUP]))
    return _words(_lower(headers), _lower(body)), opening


def _lower(text: bytes) -> bytes:
    """`_FOLD` sees to ASCII."""
    return text if text.isascii() else text.decode(errors="ignore").lower().encode()


def _words(headers: bytes, body: bytes) -> _Words:
    text = b" ".join((b"", headers, body, _PADDING))
    kinds = np.frombuffer(text.translate(_KIND), np.uint8)
    edge = np.empty(len(text), np.bool_)
    edge[0] = False
    np.not_equal(kinds[1:], kinds[:-1], out=edge[1:])
    if not text.isascii():
        codes = np.frombuffer(text, np.uint8)
        # UTF-8's three-byte characters, but for Vietnamese letters, and its four-byte ones
        alone = (codes >= 0xE0) & (codes != 0xE1)
        edge |= alone
        edge[3:] |= alone[:-3] & (codes[:-3] < 0xF0)
        edge[4:] |= codes[:-4] >= 0xF0
    edges = edge.nonzero()[0]
    starts, lengths = edges[:-1], edges[1:] - edges[:-1]
    inked = kinds.take(starts).astype(np.bool_).nonzero()[0]
    starts, lengths = starts.take(inked), lengths.take(inked)
    values = _windows(text.translate(_FOLD))[starts] & _FIRST_BYTES.take(lengths, mode="clip")
    return _Words(text, starts, lengths, values, int(starts.searchsorted(len(headers) + 1)))


def _windows(padded: bytes) -> NDArray[np.uint64]:
    """The eight bytes from each position, as a number."""
    return np.ndarray(len(padded) - 8, "<u8", padded, 0, (1,))


def _slots(words: _Words, opening: bytes) -> NDArray[np.uint32]:
    """A slot for each occurrence, in the order that `tokens` names them."""
    values, split = words.values, words.in_headers
    pairs = values[:-1] * _MIX + values[1:]
    header_pairs, body_pairs = pairs[: max(split - 1, 0)], pairs[split:]
    runs = bisect_right(_RUNS, (len(opening), len(opening)))
    letters = _windows(opening[: _RUNS[-1][0]] + _PADDING).take(_RUN_STARTS[:runs]) & _RUN_MASKS[:runs]
    hashes = np.concatenate((values[:split], header_pairs, values[split:], body_pairs, letters))
    hashes *= _MIX
    hashes >>= 64 - BITS
    slots = np.concatenate((hashes, _CONSTANT), dtype=np.uint32, casting="unsafe")
    slots[split + len(header_pairs) : len(hashes) - runs] |= 1 << BITS
    slots[len(hashes) - runs : len(hashes)] |= 2 << BITS
    return slots


def _whole_characters(text: bytes, start: int, end: int) -> bytes:
    while start and text[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    return text[start:end]
