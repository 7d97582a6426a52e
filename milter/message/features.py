"""From extracts to the hashed features that the model counts, a batch at a time. Any extract is accepted.

Four fields look at a message in different ways, so that they make different mistakes:

- headers: the words and pairs of words of the subject, the headers and the notes on structure;
- words: those of the links, the start of the markup, the subject and the text;
- letters: the runs of 2, 3 and 4 bytes at the start of the subject and text, exactly as written;
- sender: addresses, domains and the order of the headers (`sender_tokens`).

A word is a run of letters and digits, a run of punctuation, or one character of a script that has no
spaces. Letter case is dropped, every digit is 0, and only the first eight bytes count.

A feature's stage says how far into the text it first appears, so that the opening can be scored alone.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

import numpy as np

from milter.message.sender_tokens import sender_tokens
from nbcore.online import Samples

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from numpy.typing import NDArray

    from milter.message.extract import Extract

    Keys = NDArray[np.uint32]

FEATURE_VERSION = 2  # raise it when a stored model would no longer fit the features or the formulas
FIELDS = ("headers", "words", "letters", "sender")
HEADERS, WORDS, LETTERS, SENDER = range(len(FIELDS))
BITS, SENDER_BITS = 20, 18  # of a slot, below its field's number
FIELD_SIZES = (1 << BITS, 1 << BITS, 1 << BITS, 1 << SENDER_BITS)
STAGE_ENDS = (60, 120, 240, 480, 960, 1920, 3840, 6000)  # bytes of the text
STAGES = len(STAGE_ENDS)
GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
MIN_HASHES = 64  # in a fingerprint

_SUBJECT, _LINKS, _MARKUP = 200, 1000, 500  # bytes read
_RUNS = ((4, 750), (3, 200), (2, 60))  # the length of a run, and the bytes that such runs are taken from

# Each occurrence of a feature becomes a key: message, field, slot and stage, from the highest bits down.
# One sort then brings a feature's occurrences together, with the earliest first.
_STAGE_BITS = 3
_FIELD_SHIFT = BITS + _STAGE_BITS
_MESSAGE_SHIFT = _FIELD_SHIFT + 2
BATCH = 32  # messages at a time: their keys fit the processor's cache, and their numbers the bits left
_SLOT_MASK, _STAGE_MASK = (1 << BITS) - 1, STAGES - 1


def _keys(field: int, slots: Sequence[int] = (0,), stages: Sequence[int] = (0,)) -> Keys:
    """A row of them for each message of a batch."""
    row = [field << _FIELD_SHIFT | slot << _STAGE_BITS | stage for slot in slots for stage in stages]
    return np.array(row, np.uint32) | np.arange(BATCH, dtype=np.uint32)[:, None] << np.uint32(_MESSAGE_SHIFT)


# Features that every message has. Through them a field learns a prior, which decides short messages.
_CONSTANT = np.hstack([_keys(field, slots=range(count)) for field, count in enumerate((20, 20, 20, 3))])
_WORD_KEYS = np.hstack([_keys(HEADERS), _keys(WORDS, stages=range(STAGES))])
_RUN_KEYS = np.hstack([_keys(LETTERS, stages=range(STAGES))] * len(_RUNS))
_RUN_MASKS = np.tile(np.array([256**length - 1 for length, _ in _RUNS], np.uint32).repeat(STAGES), (BATCH, 1))
_SENDER_KEYS = _keys(SENDER).ravel()
_STAGE_STARTS = np.array([0, *STAGE_ENDS[:-1]])
_STAGE_EDGES = (np.arange(BATCH * len(FIELDS) * STAGES + 1) << BITS).astype(np.uint32)
# The first word after each of these is a min-hash: two texts agree on it as often as on any one word.
_MIN_HASH_KEYS = _keys(WORDS, slots=range(256, 1 << BITS, (1 << BITS) // MIN_HASHES))

_FOLD = bytes(0 if byte <= 32 else 48 if 48 <= byte <= 57 else byte for byte in range(256)).lower()
_KIND = bytes(0 if byte <= 32 else 1 if byte > 127 or chr(byte).isalnum() else 2 for byte in range(256))
_FIRST_BYTES = np.array([256**length - 1 for length in range(9)], np.uint64)
# 2**64 and 2**32 over the golden ratio: the top bits of a product with one are a hash.
_MIX, _MIX_32 = np.uint64(0x9E3779B97F4A7C15), np.uint32(0x9E3779B1)
_PADDING, _RUN_PADDING = bytes(8), bytes(3)


class Features(NamedTuple):
    """Of some messages, in their order."""

    samples: Samples
    fingerprints: NDArray[np.uint16]  # a row of min-hashes each, by which near copies are known


class Occurrence(NamedTuple):
    slot: int
    token: str
    text: bytes = b""  # in which it stands, from `start` to `end`; none for the sender's
    start: int = 0
    end: int = 0


class _Words(NamedTuple):
    text: bytes
    starts: NDArray[np.intp]
    lengths: NDArray[np.intp]
    keys: Keys
    pair_keys: Keys  # of each word with the one before it


def features(extracts: Sequence[Extract]) -> Features:
    if len(extracts) > BATCH:
        parts = [features(extracts[at : at + BATCH]) for at in range(0, len(extracts), BATCH)]
        slots, lengths = zip(*((part.samples.slots, part.samples.lengths) for part in parts), strict=True)
        samples = Samples(np.concatenate(slots), np.concatenate(lengths))
        return Features(samples, np.concatenate([part.fingerprints for part in parts]))
    count, words = len(extracts), _words(extracts)
    constant = _CONSTANT[:count].ravel()
    keys = np.concatenate((words.keys, words.pair_keys, _runs(extracts)[1], _sender(extracts), constant))
    keys.sort()
    fingerprints = keys.take(keys.searchsorted(_MIN_HASH_KEYS[:count])) >> _STAGE_BITS
    return Features(_samples(_first_occurrences(keys), count), fingerprints.astype(np.uint16))


def has_gtube(extract: Extract) -> bool:
    return GTUBE in extract.text or GTUBE in extract.hidden or GTUBE in extract.subject


def occurrences(extract: Extract) -> Iterator[Occurrence]:
    """Each place where a message has a feature, but for the constant ones."""
    words, (pieces, run_keys) = _words([extract]), _runs([extract])
    spans = list(zip(words.starts.tolist(), (words.starts + words.lengths).tolist(), strict=True))
    pair_spans = [(0, 0), *((first[0], second[1]) for first, second in pairwise(spans))][: len(spans)]
    places = [(words.text, start, end) for start, end in spans + pair_spans]
    for (length, _), piece in zip(_RUNS, pieces, strict=True):
        places += [(piece, *_whole_characters(piece, at, at + length)) for at in range(len(piece))]
    slots = (np.concatenate((words.keys, words.pair_keys, run_keys)) >> _STAGE_BITS).tolist()
    constant = set((_CONSTANT[0] >> _STAGE_BITS).tolist())
    for slot, (text, start, end) in zip(slots, places, strict=True):
        if slot not in constant:
            token = text[start:end] if slot >> BITS == LETTERS else b" ".join(text[start:end].split())[:80]
            yield Occurrence(
                slot, token.decode(errors="ignore").strip("\0"), text, start, min(end, len(text))
            )
    yield from map(Occurrence, (_sender([extract]) >> _STAGE_BITS).tolist(), sender_tokens(extract))


def _first_occurrences(keys: Keys) -> Keys:
    features = keys >> _STAGE_BITS
    first = np.ones(len(keys), np.bool_)
    np.not_equal(features[1:], features[:-1], out=first[1:])
    return keys.compress(first)


def _samples(keys: Keys, count: int) -> Samples:
    """Sort again, now by message, field, stage and slot."""
    by_stage = keys >> _FIELD_SHIFT << _FIELD_SHIFT
    by_stage |= (keys & _STAGE_MASK) << BITS
    by_stage |= keys >> _STAGE_BITS & _SLOT_MASK
    by_stage.sort()
    edges = by_stage.searchsorted(_STAGE_EDGES[: count * len(FIELDS) * STAGES + 1])
    slots = by_stage >> _STAGE_BITS & (len(FIELDS) - 1) << BITS
    slots |= by_stage & _SLOT_MASK
    return Samples(
        slots.astype(np.uint32, copy=False), (edges[1:] - edges[:-1]).reshape(count, len(FIELDS), STAGES)
    )


def _shown(extract: Extract) -> bytes:
    """Hidden text is free for a spammer to fill, so it is read only when there is nothing else."""
    return (extract.text or extract.hidden)[: STAGE_ENDS[-1]]


def _lower(text: bytes) -> bytes:
    """`_FOLD` sees to ASCII."""
    return text if text.isascii() else text.decode(errors="ignore").lower().encode()


def _words(extracts: Sequence[Extract]) -> _Words:
    pieces: list[bytes] = []
    for extract in extracts:
        subject = _lower(extract.subject[:_SUBJECT])
        headers = b"%b %b %b" % (subject, _lower(extract.headers), _lower(extract.notes))
        before_text = b"%b %b" % (_lower(extract.links[:_LINKS] + b" " + extract.markup[:_MARKUP]), subject)
        pieces += headers, before_text, _lower(_shown(extract))
    text = b" ".join((b"", *pieces, _PADDING))
    starts, lengths = _find_words(text)

    # The stretches of a message are its headers and then each stage of its body.
    sizes = np.array([len(piece) + 1 for piece in pieces], np.intp).reshape(-1, 3)
    piece_ends = sizes.cumsum().reshape(-1, 3)
    stretch_ends = np.empty((len(extracts), 1 + STAGES), np.intp)
    stretch_ends[:, 0] = piece_ends[:, 0]
    stretch_ends[:, 1:-1] = np.minimum(piece_ends[:, 1:2] + _STAGE_STARTS[1:], piece_ends[:, 2:])
    stretch_ends[:, -1] = piece_ends[:, 2]
    edges = np.concatenate(((0,), starts.searchsorted(stretch_ends.ravel())))
    places = _WORD_KEYS[: len(extracts)].ravel().repeat(edges[1:] - edges[:-1])

    values = _windows(text.translate(_FOLD), "<u8")[starts] & _FIRST_BYTES.take(lengths, mode="clip")
    values *= _MIX
    pairs = np.zeros_like(values)
    same_field = places[1:] ^ places[:-1] <= _STAGE_MASK
    pairs[1:] = (values[:-1] * _MIX * _MIX + values[1:]) * same_field  # else 0, which is a constant feature
    return _Words(text, starts, lengths, _placed(values, places), _placed(pairs, places))


def _find_words(text: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each word starts, and its length."""
    kinds = np.frombuffer(text.translate(_KIND), np.uint8)
    edge = np.zeros(len(text), np.bool_)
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
    not_blank = kinds.take(starts).astype(np.bool_).nonzero()[0]
    return starts.take(not_blank), lengths.take(not_blank)


def _runs(extracts: Sequence[Extract]) -> tuple[list[bytes], Keys]:
    """The pieces that runs of letters are taken from, and a key for each byte of them."""
    pieces, subject_sizes = [], []
    for extract in extracts:
        subject = extract.subject[:_SUBJECT]
        opening = b"%b\n%b" % (subject, _shown(extract)[: _RUNS[0][1]])
        pieces += [opening[:limit] + _RUN_PADDING for _, limit in _RUNS]
        subject_sizes += [len(subject)] * len(_RUNS)
    sizes = np.array([len(piece) for piece in pieces], np.intp)[:, None]
    edges = np.zeros((len(pieces), STAGES + 1), np.intp)
    edges[:, 1:] = np.minimum(np.array(subject_sizes, np.intp)[:, None] + STAGE_ENDS, sizes)
    lengths = (edges[:, 1:] - edges[:, :-1]).ravel()
    text = b"".join((*pieces, _PADDING[:4]))
    values = _windows(text, "<u4") & _RUN_MASKS[: len(extracts)].ravel().repeat(lengths)
    values *= (values & 0xFF != 0) * _MIX_32  # a run that starts in the padding becomes a constant feature
    return pieces, _placed(values, _RUN_KEYS[: len(extracts)].ravel().repeat(lengths))


def _sender(extracts: Sequence[Extract]) -> Keys:
    found = [sender_tokens(extract) for extract in extracts]
    hashes = np.array([crc32(token.encode()) for tokens in found for token in tokens], np.uint32)
    places = _SENDER_KEYS[: len(extracts)]
    return _placed(hashes * _MIX_32, places.repeat([len(tokens) for tokens in found]), SENDER_BITS)


def _windows(padded: bytes, kind: str) -> NDArray[np.unsignedinteger]:
    """The bytes from each position, as one number of that kind."""
    return np.ndarray(len(padded) - np.dtype(kind).itemsize, kind, padded, 0, (1,))


def _placed(hashes: NDArray[np.unsignedinteger], places: Keys, bits: int = BITS) -> Keys:
    """Keys, with the top bits of each hash as the slot."""
    keys = (hashes >> 8 * hashes.itemsize - bits).astype(np.uint32, copy=False)
    keys <<= _STAGE_BITS
    keys |= places
    return keys


def _whole_characters(text: bytes, start: int, end: int) -> tuple[int, int]:
    while start and text[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    return start, end
