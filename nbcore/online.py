"""Two-class Naive Bayes over hashed features, learnt and unlearnt a batch of samples at a time.

A sample has several fields, and each field is a model of its own. A field's features come in stages,
such as the paragraphs of a text, and it gets a score after each stage.

Counts are integers, so taking back what was added is exact. Taking back more raises ValueError and
changes nothing. A sample's scores do not depend on the batch that it is in.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbcore.formulas import log_likelihood

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    Slots = NDArray[np.uint32]
    Floats = NDArray[np.float64]
    Integers = NDArray[np.intp]

UNIT = 16  # the count that a sample of full weight adds
_APPLIED_AT_ONCE = 1 << 15  # slots: they fit the cache, and other threads get their turn in between
_PAIR_BYTES, _SLOT_BYTES = 8, 4  # in a dump
_EVEN = np.float32(1e-20)  # the log ratio of a feature with equal counts: 0 marks a slot that is not in use


class Samples:
    """The distinct slots of each sample, in the order of samples, then fields, then stages."""

    def __init__(self, slots: Slots, lengths: Integers) -> None:
        """`lengths[sample, field, stage]` is the number of slots there."""
        self.slots, self.lengths = slots, lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, run: slice) -> Samples:
        first, last, _ = run.indices(len(self))
        start, lengths = self.lengths[:first].sum(), self.lengths[first:last]
        return Samples(self.slots[start : start + lengths.sum()], lengths)

    def sums(self, values: NDArray[np.float32]) -> Floats:
        """From `values[row, slot]`, the running totals `[row, sample, field, stage]` of each field."""
        lengths = self.lengths.ravel()
        filled = lengths.nonzero()[0]
        starts = (lengths.cumsum() - lengths).take(filled)
        by_stage = np.zeros((len(values), len(lengths)))
        by_stage[:, filled] = np.add.reduceat(values, starts, axis=1)
        return by_stage.reshape(len(values), *self.lengths.shape).cumsum(axis=3)


class Evidence(NamedTuple):
    """Each array is indexed by sample, field and stage, and covers the stages so far."""

    total: Floats  # the log-likelihood ratio for the positive class
    squares: Floats  # the sum of the squares of each known feature's ratio
    known: Floats  # the number of features that have been learnt


class Totals(NamedTuple):
    """Sums over all that has been learnt, a row for each field. Pairs are negative, positive."""

    samples: list[list[int]]
    features: list[list[int]]
    vocabulary: list[int]


class OnlineMultinomial:
    """A feature that was never learnt is dropped; any other has the Lidstone estimate in each class."""

    def __init__(self, field_sizes: Sequence[int], alpha: float) -> None:
        """The first field has the first slots, and so on."""
        self._edges = np.cumsum([0, *field_sizes])
        self._alpha = alpha * UNIT
        self.counts = np.zeros((self._edges[-1], 2), "<u4")
        self._pairs = self.counts.view(np.uint64).ravel()  # both counts as one number, to move at once
        # The part of each slot's log ratio that its own counts give. `_shifts` has the rest, by field.
        self._ratios = np.zeros(len(self.counts), np.float32)
        self._changed: list[Integers] | None = None  # since the last dump; None if there was none
        self._samples = np.zeros((len(field_sizes), 2), np.int64)
        self._features = np.zeros((len(field_sizes), 2), np.int64)
        self._vocabulary = np.zeros(len(field_sizes), np.int64)
        self._derive()

    @property
    def totals(self) -> Totals:
        return Totals(self._samples.tolist(), self._features.tolist(), self._vocabulary.tolist())

    def evidence(self, samples: Samples) -> Evidence:
        values = np.empty((3, len(samples.slots)), np.float32)
        ratios = self._ratios.take(samples.slots, out=values[0], mode="clip")  # "raise" would copy it
        np.square(ratios, out=values[1])
        values[2] = ratios != 0
        own, own_squares, known = samples.sums(values)
        total = own + self._shifts * known
        return Evidence(total, own_squares + self._shifts * (own + total), known)

    def log_ratios(self, slots: Slots) -> Floats:
        """`log(P(feature | positive) / P(feature | negative))` for each slot; 0 if it was never learnt."""
        ratios = self._ratios.take(slots)
        shifted: Floats = ratios + self._shifts[self._field_of(slots), 0] * (ratios != 0)
        return shifted

    def add(self, samples: Samples, positive: NDArray[np.bool_], weights: NDArray[np.integer]) -> None:
        """Count each sample with `weights[sample, field]`. If they are all negative, that takes it back."""
        lengths = samples.lengths.sum(axis=2)
        counted = weights != 0
        if not counted.any():
            return
        slots = samples.slots[counted.ravel().repeat(lengths.ravel())].astype(np.intp)
        cells = 2 * slots + positive.repeat((lengths * counted).sum(axis=1))
        if len(slots):
            self._count(slots, cells, weights[counted].repeat(lengths[counted]))
        classes = np.stack([~positive, positive], axis=1)
        self._samples += weights.T.astype(np.int64) @ classes
        self._features += (weights * lengths).T @ classes
        self._derive()

    def dump(self, whole: bool) -> bytes:
        """The counts of the slots in use, or of those changed since the last dump; then those slots."""
        if whole or self._changed is None:
            slots = np.flatnonzero(self._ratios != 0)
        else:
            slots = _distinct(np.concatenate([np.zeros(0, np.intp), *self._changed]))
        self._changed = []
        return self._pairs.take(slots).tobytes() + slots.astype("<u4").tobytes()

    def apply(self, totals: Totals, dump: bytes | memoryview) -> None:
        """Catch up with another model, from its `totals` and its `dump`."""
        pairs, slots = _unpacked(dump)
        for start in range(0, len(slots), _APPLIED_AT_ONCE):
            piece = slice(start, start + _APPLIED_AT_ONCE)
            places = slots[piece].astype(np.intp)
            self._pairs[places], self._ratios[places] = pairs[piece], self._own_ratios(pairs[piece])
        self._samples, self._features, self._vocabulary = map(np.array, totals)
        self._changed = []
        self._derive()

    def _count(self, slots: Integers, cells: Integers, amounts: NDArray[np.integer]) -> None:
        before = self._pairs.take(slots)
        np.add.at(self.counts.ravel(), cells, amounts.astype(np.uint32))  # it subtracts by wrapping round
        after = self._pairs.take(slots)
        if (taking_back := amounts[0] < 0) and (after.view("<u4") > before.view("<u4")).any():
            self._pairs[slots] = before
            raise ValueError("cannot unlearn a sample that was not learnt")
        self._ratios[slots] = self._own_ratios(after)
        came_or_went = _distinct(slots[(after if taking_back else before) == 0].astype(np.uint32))
        self._vocabulary += np.diff(came_or_went.searchsorted(self._edges)) * (-1 if taking_back else 1)
        if self._changed is not None:
            self._changed.append(slots)

    def _own_ratios(self, pairs: NDArray[np.uint64]) -> NDArray[np.float32]:
        smoothed = pairs.view("<u4").astype(np.float32) + np.float32(self._alpha)
        ratios: NDArray[np.float32] = np.log(smoothed[1::2] / smoothed[::2])
        ratios += (pairs != 0) * _EVEN
        return ratios

    def _derive(self) -> None:
        """Work out what depends on the totals."""
        vocabulary = np.maximum(self._vocabulary, 1)[:, None]
        self._shifts = np.diff(log_likelihood(0, self._features, vocabulary, self._alpha))

    def _field_of(self, slots: NDArray[np.integer]) -> Integers:
        return self._edges.searchsorted(slots, "right") - 1


class OnlineBernoulli(OnlineMultinomial):
    """Each feature of the vocabulary that a sample lacks is evidence too.

    A short sample lacks nearly everything, whatever its class. So the evidence of absence is scaled by
    the square root of the sample's known features over the mean length.
    """

    def __init__(self, field_sizes: Sequence[int], alpha: float) -> None:
        # `[count, field, class]`: how many slots have that count. It saves a pass over the whole table.
        self._histogram = np.zeros((1, len(field_sizes), 2), np.int64)
        super().__init__(field_sizes, alpha)

    def evidence(self, samples: Samples) -> Evidence:
        present = super().evidence(samples)
        fields, counts = self._field_of(samples.slots), self.counts.take(samples.slots, axis=0)
        lacking = self._samples[fields] - counts + self._alpha
        if_absent = (np.log(lacking[:, 1] / lacking[:, 0]) + self._shifts[fields, 0]) * counts.any(axis=1)
        absent = self._all_absent - samples.sums(if_absent[None].astype(np.float32))[0]
        mean_lengths = np.maximum(self._features.sum(axis=1), 1) / np.maximum(self._samples.sum(axis=1), 1)
        return present._replace(total=present.total + absent * np.sqrt(present.known / mean_lengths[:, None]))

    def apply(self, totals: Totals, dump: bytes | memoryview) -> None:
        pairs, slots = _unpacked(dump)
        self._recount(slots, before=self.counts.take(slots, axis=0), after=pairs.view("<u4").reshape(-1, 2))
        super().apply(totals, dump)

    def _count(self, slots: Integers, cells: Integers, amounts: NDArray[np.integer]) -> None:
        touched = _distinct(slots)
        before = self.counts.take(touched, axis=0)
        super()._count(slots, cells, amounts)
        self._recount(touched, before, self.counts.take(touched, axis=0))

    def _recount(self, slots: NDArray[np.integer], before: Slots, after: Slots) -> None:
        """Keep the histogram of the slots in use true, as distinct slots change their counts."""
        more = max(int(after.max(initial=0)) + 1 - len(self._histogram), 0)
        self._histogram = np.pad(self._histogram, ((0, more), (0, 0), (0, 0)))
        columns = 2 * self._field_of(slots)[:, None] + np.arange(2)
        for counts, step in ((before, -1), (after, 1)):
            cells = counts.astype(np.intp) * self._histogram[0].size + columns
            np.add.at(self._histogram.ravel(), cells[counts.any(axis=1)].ravel(), step)

    def _derive(self) -> None:
        self._shifts = np.diff(log_likelihood(0, self._samples, 2, self._alpha))
        counts, fields, classes = self._histogram.nonzero()
        samples = self._samples[fields, classes]
        each = log_likelihood(samples - counts, samples, 2, self._alpha) * (2 * classes - 1)
        # The log-likelihood ratio for a sample with none of the vocabulary
        self._all_absent = np.bincount(
            fields, each * self._histogram[counts, fields, classes], len(self._samples)
        )[:, None]


def _unpacked(dump: bytes | memoryview) -> tuple[NDArray[np.uint64], Slots]:
    """The pairs of counts, and their slots. Neither is copied."""
    size = len(dump) // (_PAIR_BYTES + _SLOT_BYTES)
    return np.frombuffer(dump, np.uint64, size), np.frombuffer(dump, "<u4", offset=_PAIR_BYTES * size)


def _distinct(values: NDArray[np.integer]) -> Integers:
    """In order. On whole numbers this is several times as fast as `np.unique`."""
    values = np.sort(values)
    first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values[first].astype(np.intp)
