"""What a model has learnt, apart from the probabilities derived from it.

Tallies add up. Learning adds a batch's tally, merging adds another model's, and unlearning takes one
away. Taking away what is not there raises ValueError before anything has changed.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from nbcore.checks import Floats
from nbcore.inputs import Array, Codes

# Sums of floats depend on their order, so a remainder this small beside the most there ever was is
# taken for zero. A million additions of 0.1 are out by 1e-11.
ROUNDING = 1e-10


def refuse_unlearning_if(impossible: Array | np.bool_) -> None:
    if impossible.any():
        raise ValueError("cannot unlearn more than was learnt: check the samples, labels and weights")


@dataclass
class Tally(ABC):
    """Every field is an array with a row for each class, unless it is named in `SHARED`."""

    SHARED: ClassVar[tuple[str, ...]] = ()

    samples: Floats
    # How far rounding may have moved `samples`.
    slack: Floats

    def add(self, other: Self) -> None:
        self._add(other)
        self.samples = self.samples + other.samples
        self.slack = np.maximum(self.slack, other.slack)

    def remove(self, other: Self) -> None:
        slack = np.maximum(self.slack, ROUNDING * self.samples)
        left = self.samples - other.samples
        refuse_unlearning_if(left < -slack)
        left[(left <= slack) & (other.samples > 0)] = 0
        self._remove(other, left, slack)
        self.samples, self.slack = left, slack

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def among(self, rows: Codes, classes: int) -> Self:
        """A copy for a larger set of classes, in which the present ones stand at `rows`."""
        spread = {}
        for name, array in self.arrays().items():
            if name not in self.SHARED:
                spread[name] = np.zeros((classes, *array.shape[1:]))
                spread[name][rows] = array
        return replace(self, **spread)

    @abstractmethod
    def _add(self, other: Self) -> None:
        """Update the subclass's fields. `samples` has yet to change."""

    @abstractmethod
    def _remove(self, other: Self, left: Floats, slack: Floats) -> None:
        """Likewise, or refuse. `left` and `slack` are the coming values of `samples` and `slack`."""
