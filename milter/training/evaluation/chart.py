"""A plot as inline SVG. Colours and fonts come from the page's stylesheet, by class name."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 480, 320
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 20, 12, HEIGHT - 46

Point = tuple[float, float]


class Axis(NamedTuple):
    """It runs from its first tick to its last. A value beyond them is drawn at the edge."""

    title: str
    ticks: Sequence[float]
    label: Callable[[float], str] = "{:,.0f}".format
    scale: Callable[[float], float] = float

    def place(self, value: float, start: int, end: int) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        reach = self.scale(min(max(value, low), high)) - self.scale(low)
        return round(start + (end - start) * reach / (self.scale(high) - self.scale(low)), 1)


class Chart:
    def __init__(self, x: Axis, y: Axis) -> None:
        self._x, self._y = x, y
        self._marks = [
            f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 6}">{escape(x.title)}</text>',
            f'<text transform="translate(12 {(TOP + BOTTOM) / 2}) rotate(-90)">{escape(y.title)}</text>',
        ]
        for tick in x.ticks:
            at = x.place(tick, LEFT, RIGHT)
            self._marks += (
                f'<path class="grid" d="M{at} {TOP}V{BOTTOM}"/>',
                _text(at, BOTTOM + 17, x.label(tick)),
            )
        for tick in y.ticks:
            at = y.place(tick, BOTTOM, TOP)
            label = _text(LEFT - 6, at + 4, y.label(tick), "end")
            self._marks += f'<path class="grid" d="M{LEFT} {at}H{RIGHT}"/>', label

    def line(self, points: Iterable[Point], style: str) -> None:
        self._marks.append(f'<polyline class="{style}" points="{self._path(points)}"/>')

    def area(self, points: Iterable[Point], style: str) -> None:
        self._marks.append(f'<polygon class="{style}" points="{self._path(points)}"/>')

    def dot(self, point: Point, style: str, tooltip: str, radius: float = 4) -> None:
        x, y = self._place(point)
        title = f"<title>{escape(tooltip)}</title>"
        self._marks.append(f'<circle class="{style}" cx="{x}" cy="{y}" r="{radius:.1f}">{title}</circle>')

    def svg(self, description: str) -> str:
        start = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(description)}">'
        return "\n".join([start, *self._marks, "</svg>"])

    def _place(self, point: Point) -> Point:
        return self._x.place(point[0], LEFT, RIGHT), self._y.place(point[1], BOTTOM, TOP)

    def _path(self, points: Iterable[Point]) -> str:
        """Points that fall on one spot are written once, which bounds the page's size."""
        return " ".join(f"{x},{y}" for x, y in dict.fromkeys(map(self._place, points)))


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text class="tick {style}" x="{x}" y="{y}">{escape(text)}</text>'
