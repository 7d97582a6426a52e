"""Two-class Naive Bayes over hashed, present-or-absent features, learnt one sample at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbcore.formulas import log_likelihood

Slots = NDArray[np.uint32]
UNIT = 64


class OnlineNB:
    def __init__(self, fields: int, bits: int, variant: str, alpha: float) -> None:
        self.fields, self.bits, self.variant, self.alpha = fields, bits, variant, alpha
        self.counts = np.zeros((fields << bits, 2), np.uint32)
        self.totals = np.zeros((fields, 3), np.int64)
        self.changed = np.zeros(fields << bits, bool)
        self._edges = np.arange(fields + 1, dtype=np.uint32) << bits

    def _split(self, slots: Slots) -> list[Slots]:
        return np.split(slots, slots.searchsorted(self._edges[1:-1]))

    def evidence(self, slots: Slots) -> NDArray[np.float64]:
        parts = []
        for part, totals in zip(self._split(slots), self.totals, strict=True):
            counts = self.counts.take(part, axis=0)
            logs = log_likelihood(counts / UNIT, totals[:2] / UNIT, max(totals[2], 1), self.alpha)
            ratio = (logs[:, 1] - logs[:, 0]) * counts.any(axis=1)
            parts.append(ratio / (1000 * ((len(part) + 30) / 1000) ** 0.75))
        return np.concatenate(parts)

    def scores(self, slots: Slots) -> list[float]:
        parts = np.split(self.evidence(slots), slots.searchsorted(self._edges[1:-1]))
        return [float(part.sum()) for part in parts]

    def weights(self, scores: Sequence[float], positive: bool) -> tuple[int, ...]:
        margins = np.array(scores) * (1 if positive else -1)
        weights = 1 / (1 + np.exp(np.minimum((margins - 0.15) / 0.07, 50)))
        return tuple(int(weight * UNIT) if weight > 0.03 else 0 for weight in weights)

    def add(self, slots: Slots, positive: bool, weights: Sequence[int]) -> None:
        for part, totals, weight in zip(self._split(slots), self.totals, weights, strict=True):
            if weight:
                counts = self.counts.take(part, axis=0).astype(np.int64)
                known = np.count_nonzero(counts.any(axis=1))
                counts[:, int(positive)] += weight
                self.counts[part] = counts
                totals[int(positive)] += weight * len(part)
                totals[2] += np.count_nonzero(counts.any(axis=1)) - known
                self.changed[part] = True

    def dump(self, whole: bool) -> list[bytes]:
        slots = np.flatnonzero(self.counts.view(np.uint64) if whole else self.changed).astype(np.uint32)
        self.changed[:] = False
        return [self.totals.tobytes(), slots.tobytes(), self.counts[slots].tobytes()]

    def apply(self, dump: list[bytes]) -> None:
        self.totals[:] = np.frombuffer(dump[0], np.int64).reshape(-1, 3)
        self.counts[np.frombuffer(dump[1], np.uint32)] = np.frombuffer(dump[2], np.uint32).reshape(-1, 2)
