"""Two-class Naive Bayes over hashed features, learnt and unlearnt one sample at a time.

A sample is a sorted array of distinct slots. The bits above `bits` name a slot's field, and a sample
has at least one slot in every field. Each field is a model of its own, whose score is its
log-likelihood ratio for the positive class, normalised by the sample's length.

Counts are integers, so taking back what was added is exact. Taking back more raises ValueError and
changes nothing.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbcore.formulas import log_likelihood

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    Slots = NDArray[np.uint32]
    Floats = NDArray[np.float64]
    Bounds = NDArray[np.intp]

UNIT = 16  # the count that a sample of full weight adds
_LEAST_WEIGHT = 0.06
_USUAL_LENGTH = 1000
_LENGTH_POWER = 0.8  # evidence overlaps, so twice the features are little more than the same evidence


class Counts:
    """A fixed table of a negative and a positive count a slot, which knows what has changed in it."""

    def __init__(self, size: int) -> None:
        self.table = np.zeros((size, 2), "<u4")
        self._pairs = _as_pairs(self.table)
        self._changed = np.zeros(size, np.bool_)

    def add(self, slots: Slots, positive: bool, weight: int) -> int:
        """Returns by how many the slots in use have grown."""
        places = slots.astype(np.intp)
        counts = self.table.take(places, axis=0)
        pairs = _as_pairs(counts)
        before = np.count_nonzero(pairs)
        counts[:, int(positive)] += weight % 2**32  # unsigned, so it subtracts by wrapping round
        self._pairs[places] = pairs
        self._changed[places] = True
        return int(np.count_nonzero(pairs) - before)

    def check_holds(self, slots: Slots, positive: bool, weight: int) -> None:
        if (self.table.take(slots, axis=0)[:, int(positive)] < weight).any():
            raise ValueError("cannot unlearn a sample that was not learnt")

    def dump(self, whole: bool) -> bytes:
        """The counts of the slots in use, or of those changed since the last dump; then those slots."""
        slots = np.flatnonzero(self._pairs != 0 if whole else self._changed)
        self._changed = np.zeros(len(self._pairs), np.bool_)
        return self._pairs.take(slots).tobytes() + slots.astype("<u4").tobytes()

    def apply(self, dump: bytes | memoryview) -> None:
        size = len(dump) // 12
        self._pairs[np.frombuffer(dump, "<u4", offset=8 * size)] = np.frombuffer(dump, np.uint64, size)


class Totals(NamedTuple):
    """A field's sums over all that it has learnt. Pairs are negative, positive."""

    samples: tuple[int, int] = (0, 0)
    features: tuple[int, int] = (0, 0)
    vocabulary: int = 0
    absence: float = 0.0  # Bernoulli's log-likelihood ratio for a sample with none of the vocabulary


class OnlineMultinomial:
    """A feature that was never learnt is dropped; any other has the Lidstone estimate in each class."""

    default_alpha = 0.13
    margin = 0.09  # the score towards its label at which a sample has half weight
    softness = 0.06
    slope = 38.0  # log-odds for a unit of the mean score, as calibration usually finds it

    def __init__(self, fields: int, bits: int, alpha: float) -> None:
        self.counts = Counts(fields << bits)
        self._edges = np.arange(fields + 1, dtype=np.uint32) << bits
        self._alpha = alpha * UNIT
        self.totals = [Totals()] * fields
        self._shifts = np.zeros(fields)  # `_shift` of each field's totals

    def scores(self, slots: Slots) -> list[float]:
        """A score for each field."""
        bounds = slots.searchsorted(self._edges)
        lengths = bounds[1:] - bounds[:-1]
        present, absent = self._log_ratios(slots, bounds, lengths)
        sums = np.add.reduceat(present, bounds[:-1]) + absent
        return [total / _norm(length) for total, length in zip(sums.tolist(), lengths.tolist(), strict=True)]

    def evidence(self, slots: Slots) -> tuple[Floats, float]:
        """The sum of the scores in parts: that of each slot, and that of all the absent features."""
        bounds = slots.searchsorted(self._edges)
        lengths = bounds[1:] - bounds[:-1]
        present, absent = self._log_ratios(slots, bounds, lengths)
        norms = np.array([_norm(length) for length in lengths])
        return present / norms.repeat(lengths), float(np.sum(absent / norms))

    def weights(self, scores: Sequence[float], positive: bool) -> list[int]:
        """How much to count a sample in each field: nothing where it is already clearly right."""
        shortfalls = (self.margin - (score if positive else -score) for score in scores)
        shares = (0.5 + 0.5 * math.tanh(shortfall / self.softness / 2) for shortfall in shortfalls)
        return [round(share * UNIT) if share >= _LEAST_WEIGHT else 0 for share in shares]

    def add(self, slots: Slots, positive: bool, weights: Sequence[int]) -> None:
        """Count a sample with a weight for each field. Negative weights take it back."""
        bounds = slots.searchsorted(self._edges).tolist()
        parts = [(at, slots[bounds[at] : bounds[at + 1]], by) for at, by in enumerate(weights) if by]
        for _, part, weight in parts:
            if weight < 0:
                self.counts.check_holds(part, positive, -weight)
        for field, part, weight in parts:
            self.totals[field] = self._add(field, part, positive, weight)
            self._shifts[field] = self._shift(self.totals[field])

    def apply(self, totals: Sequence[Totals], dump: bytes | memoryview) -> None:
        """Catch up with another model, from its `totals` and `counts.dump`."""
        self.counts.apply(dump)
        self.totals = list(totals)
        self._shifts = np.array([self._shift(each) for each in totals])

    def _add(self, field: int, slots: Slots, positive: bool, weight: int) -> Totals:
        samples, features, vocabulary, _ = self.totals[field]
        return Totals(
            _plus(samples, positive, weight),
            _plus(features, positive, weight * len(slots)),
            vocabulary + self.counts.add(slots, positive, weight),
        )

    def _shift(self, totals: Totals) -> float:
        """The log-likelihood ratio of a feature with equal counts."""
        negative, positive = log_likelihood(0, totals.features, totals.vocabulary or 1, self._alpha)
        return float(positive - negative)

    def _log_ratios(self, slots: Slots, bounds: Bounds, lengths: Bounds) -> tuple[Floats, Floats | float]:
        """`log(P(feature | positive) / P(feature | negative))` a slot, and the like for absence a field."""
        counts = self.counts.table.take(slots, axis=0)
        smoothed = counts + self._alpha
        present = np.log(smoothed[:, 1] / smoothed[:, 0])
        present += self._shifts.repeat(lengths) * _as_pairs(counts).astype(np.bool_)
        return present, 0.0


class OnlineBernoulli(OnlineMultinomial):
    """Each feature of the vocabulary that a sample lacks is evidence too.

    A short sample lacks nearly everything, whatever its class. So the evidence of absence is scaled by
    the square root of the sample's known features over the mean length.
    """

    default_alpha = 0.2
    margin = 0.25
    softness = 0.1
    slope = 28.0

    def __init__(self, fields: int, bits: int, alpha: float) -> None:
        super().__init__(fields, bits, alpha)
        # How many of a field's slots have each count, by class: absence without a pass over the table.
        self._tallies: dict[tuple[int, bool], NDArray[np.intp]] = {}

    def apply(self, totals: Sequence[Totals], dump: bytes | memoryview) -> None:
        super().apply(totals, dump)
        self._tallies.clear()

    def _add(self, field: int, slots: Slots, positive: bool, weight: int) -> Totals:
        tally = self._tally(field, positive)
        if weight > 0:
            tally = self._tallies[field, positive] = np.append(tally, np.zeros(weight, np.intp))
        counts = self.counts.table.take(slots, axis=0)[:, int(positive)].astype(np.intp)
        np.subtract.at(tally, counts, 1)
        np.add.at(tally, counts + weight, 1)
        totals = super()._add(field, slots, positive, weight)
        absence = self._all_absent(field, True, totals) - self._all_absent(field, False, totals)
        return totals._replace(absence=absence)

    def _tally(self, field: int, positive: bool) -> NDArray[np.intp]:
        if (field, positive) not in self._tallies:
            counts = self.counts.table[self._edges[field] : self._edges[field + 1], int(positive)]
            self._tallies[field, positive] = np.bincount(counts)
        return self._tallies[field, positive]

    def _all_absent(self, field: int, positive: bool, totals: Totals) -> float:
        """The sum over the vocabulary of `log(1 - P(feature | class))`."""
        tally, samples = self._tally(field, positive), totals.samples[positive]
        counts = np.flatnonzero(tally)
        features = tally[counts]
        features[counts == 0] -= features.sum() - totals.vocabulary  # the slots that are no feature
        return float(np.sum(features * log_likelihood(samples - counts, samples, 2, self._alpha)))

    def _shift(self, totals: Totals) -> float:
        negative, positive = log_likelihood(0, totals.samples, 2, self._alpha)
        return float(positive - negative)

    def _log_ratios(self, slots: Slots, bounds: Bounds, lengths: Bounds) -> tuple[Floats, Floats | float]:
        present, _ = super()._log_ratios(slots, bounds, lengths)
        counts = self.counts.table.take(slots, axis=0)
        known = _as_pairs(counts).astype(np.bool_)
        samples = np.array([totals.samples for totals in self.totals])
        lacking = samples.repeat(lengths, axis=0) - counts + self._alpha
        if_absent = (np.log(lacking[:, 1] / lacking[:, 0]) + self._shifts.repeat(lengths)) * known
        absent = [totals.absence for totals in self.totals] - np.add.reduceat(if_absent, bounds[:-1])
        mean_lengths = [max(sum(each.features), 1) / max(sum(each.samples), 1) for each in self.totals]
        shares = np.add.reduceat(known, bounds[:-1], dtype=np.intp) / mean_lengths
        return present, absent * np.sqrt(shares)


def _as_pairs(counts: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """A slot's two counts as one number, which is quicker to move and is 0 for a slot not in use."""
    return counts.view(np.uint64).ravel()


def _norm(length: int) -> float:
    return _USUAL_LENGTH * math.pow(length / _USUAL_LENGTH, _LENGTH_POWER)


def _plus(pair: tuple[int, int], positive: bool, amount: int) -> tuple[int, int]:
    return (pair[0], pair[1] + amount) if positive else (pair[0] + amount, pair[1])
