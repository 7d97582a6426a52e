"""The geometry of a stacked bar chart by day, in percent of its box, so that it fits any width."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

FILLED = 0.72  # of each day's width
ROUND_NUMBERS = (1, 2, 3, 4, 5, 6, 8, 10)


class Segment(NamedTuple):
    series: str
    messages: int
    y: float
    height: float


class Bar(NamedTuple):
    day: date
    x: float
    parts: list[Segment]


class Bars(NamedTuple):
    series: Sequence[str]
    top: int  # of the scale; its half is a round number too
    width: float
    days: list[Bar]


def stacked_bars(series: Sequence[str], counts: Mapping[date, Sequence[int]]) -> Bars:
    """Each day has a count for each of the series, which are stacked from the bottom."""
    top = 2 * _round_up(max(map(sum, counts.values())) / 2)
    step, days = 100 / len(counts), []
    for position, (day, values) in enumerate(counts.items()):
        parts, y = [], 100.0
        for name, value in zip(series, values, strict=True):
            height = 100 * value / top
            y -= height
            parts.append(Segment(name, value, round(y, 2), round(height, 2)))
        days.append(Bar(day, round(step * (position + (1 - FILLED) / 2), 2), parts))
    return Bars(series, top, round(step * FILLED, 2), days)


def _round_up(value: float) -> int:
    unit = 10 ** int(math.log10(max(value, 1)))
    return int(next(unit * number for number in ROUND_NUMBERS if unit * number >= value))
