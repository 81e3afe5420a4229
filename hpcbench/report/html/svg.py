"""Axes and marks. Across, everything is in percent, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from markupsafe import Markup

HEIGHT = 170


def tick_text(value: float) -> str:
    for start, unit, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= start:
            return f"{value / unit:.5g}{suffix}"
    return f"{value:,.6g}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False
    # Its first and last labels start and end at their ticks, so that long ones stay apart and in view.
    ends_inside: bool = False

    def placing(self, start: float, end: float) -> Callable[[Any], Any]:
        """Maps `low` to `start` and `high` to `end`, for a number or an array."""
        low, high = (math.log(self.low), math.log(self.high)) if self.log else (self.low, self.high)
        stretch = (end - start) / ((high - low) or 1)
        if self.log:
            return lambda value: start + (np.log(value) - low) * stretch
        return lambda value: start + (value - low) * stretch


def linear(title: str, low: float, high: float, *, whole: bool = False, suffix: str = "") -> Axis:
    """Widened to round numbers."""
    if max(abs(low), abs(high)) < 1e-200:
        # Dividing by so small a span would overflow.
        low = high = 0.0
    if not high - low > 1e-9 * abs(high):
        low, high = low - (abs(low) * 0.05 or 0), high + (abs(high) * 0.05 or 1)
    rough = max((high - low) / 5.5, 1 if whole else 0)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    values = [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(title, values[0], values[-1], [(value, tick_text(value) + suffix) for value in values])


def logarithmic(title: str, values: Sequence[float], text: Callable[[float], str]) -> Axis:
    """Ticks at some of the values themselves."""
    stride = math.ceil(len(values) / 5)
    return Axis(title, values[0], values[-1], [(v, text(v)) for v in values[::-stride]], log=True)


class Chart:
    def __init__(self, description: str, x: Axis, y: Axis, height: int = HEIGHT) -> None:
        self.description, self.x, self.y, self.height = description, x, y, height
        self._marks: list[str] = []
        self.across, self.down = x.placing(0, 100), y.placing(height, 0)

    def path(self, xs: Sequence[float], ys: Sequence[float], style: str) -> None:
        # Paths hold most of a site's numbers, so they are placed as arrays and formatted in one call.
        placed = np.column_stack([self.across(np.array(xs, float)), self.down(np.array(ys, float))])
        points = ("%.2f,%.1f " * len(placed))[:-1] % tuple(placed.ravel().tolist())
        self._marks.append(
            f'<svg viewBox="0 0 100 {self.height}" height="{self.height}" preserveAspectRatio="none">'
            f'<polyline class="{style}" points="{points}"/></svg>'
        )

    def dot(self, x: float, y: float, tip: str, style: str = "dot") -> None:
        place = f'cx="{self.across(x):.2f}%" cy="{self.down(y):.1f}"'
        self._marks.append(f'<circle class="{style}" {place} r="4"><title>{escape(tip)}</title></circle>')

    def alarm(self, x: float, y: float, tip: str) -> None:
        """A triangle, so that it stands out without its colour."""
        place = f'x="{self.across(x):.2f}%" y="{self.down(y):.1f}"'
        shape = f'<path class="alarm" d="M-7-6H7L0 7z"><title>{escape(tip)}</title></path>'
        self._marks.append(f"<svg {place}>{shape}</svg>")

    def box(self, left: float, right: float, top: float | None, tip: str, style: str) -> None:
        """From the bottom of the chart. Without a top, it fills the height."""
        start, y = self.across(left), 0 if top is None else min(self.down(top), self.height - 2)
        size = f'width="{max(self.across(right) - start, 0):.2f}%" height="{self.height - y:.1f}"'
        title = f"<title>{escape(tip)}</title>"
        self._marks.append(f'<rect class="{style}" x="{start:.2f}%" y="{y:.1f}" {size}>{title}</rect>')

    def upright(self, x: float, label: str, style: str, anchor: str = "middle") -> None:
        at = f"{self.across(x):.2f}%"
        self._marks.append(f'<line class="{style}" x1="{at}" x2="{at}" y1="-2" y2="{self.height}"/>')
        self._marks.append(f'<text x="{at}" y="-7" text-anchor="{anchor}">{escape(label)}</text>')

    def label(self, x: float, y: float, text: str, rise: int = 12) -> None:
        at = self.across(x)
        anchor = "start" if at < 12 else "end" if at > 88 else "middle"
        place = f'x="{at:.2f}%" y="{self.down(y) - rise:.1f}" text-anchor="{anchor}"'
        self._marks.append(f'<text class="note" {place}>{escape(text)}</text>')

    def markup(self) -> Markup:
        bottom = self.height
        axes = [f'<line class="axis" x2="100%" y1="{bottom}" y2="{bottom}"/>']
        for value, text in self.y.ticks:
            y = f"{self.down(value):.1f}"
            axes.append(f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>')
            axes.append(f'<text x="-8" y="{y}" dy="4" text-anchor="end">{escape(text)}</text>')
        for value, text in self.x.ticks:
            x = f"{self.across(value):.2f}%"
            axes.append(f'<line class="axis" x1="{x}" x2="{x}" y1="{bottom}" y2="{bottom + 4}"/>')
            anchor = "middle" if not self.x.ends_inside else "start" if value == self.x.low else "end"
            axes.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="{anchor}">{escape(text)}</text>')
        axes.append(f'<text x="50%" y="{bottom + 36}" text-anchor="middle">{escape(self.x.title)}</text>')
        if self.y.title:
            turn = f'transform="rotate(-90)" x="{-bottom // 2}" y="-50" text-anchor="middle"'
            axes.append(f"<text {turn}>{escape(self.y.title)}</text>")
        head = f'<svg height="{bottom}" role="img" aria-label="{escape(self.description)}">'
        return Markup(
            f'<div class="chart{"" if self.y.title else " named"}">{head}{"".join(axes + self._marks)}</svg></div>'
        )
