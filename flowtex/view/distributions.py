"""Tally a column over any number of objects in bounded memory, and chart it as a histogram."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 330, 130
_BARS = 36
_LEVELS = 1024
"""Values are tallied to one part in this many, which is finer than any figure that is shown."""
_SPAN_FOR_LOG = 50
_TAIL = 0.002
"""The axis leaves out this share of the objects at each end. They join the outermost bars."""
_NOT_OF_SIZE = re.compile("(cell_|ring_)?(mean|median|std|min|max)_|confidence")
"""This matches the columns that stay meaningful if the image's edge cuts an object short."""


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    group: str
    text: str


class Chart(NamedTuple):
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    heights: np.ndarray
    """The number of objects in each bar, of all classes together."""
    ends: tuple[float, float]
    is_log: bool
    deciles: list[str]
    """The 10th, 50th and 90th percentiles."""


def rounded(value: float) -> str:
    """Write a number to three digits, or in full if it has more before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Distribution:
    tallies: dict[str, Counter[float]] = field(default_factory=dict)
    """How many objects have each rounded value, by the name of their class."""

    def add(self, group: str, values: np.ndarray) -> None:
        fractions, powers = np.frexp(values[np.isfinite(values)].astype(float))
        levels = np.ldexp(np.rint(fractions * 2 * _LEVELS) / (2 * _LEVELS), powers)
        found, counts = np.unique(levels, return_counts=True)
        tally = self.tallies.setdefault(group, Counter())
        tally.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def chart(self) -> Chart | None:
        """Return a histogram with the classes stacked, or None if there are no values."""
        from matplotlib import ticker

        if not (pooled := sum(self.tallies.values(), Counter[float]())):
            return None
        values, counts = np.array(list(pooled)), np.array(list(pooled.values()))
        shares = _TAIL, 0.1, 0.5, 0.9, 1 - _TAIL
        low, *deciles, high = np.quantile(values, shares, weights=counts, method="inverted_cdf")
        is_log = bool(low > 0 and high > _SPAN_FOR_LOG * low)
        if low == high:
            low, high = low - (abs(low) or 1) / 2, high + (abs(low) or 1) / 2
        bars = int(np.clip(2 * np.sqrt(counts.sum()), 7, _BARS))
        edges = (np.geomspace if is_log else np.linspace)(low, high, bars + 1)
        heights = {
            group: np.histogram(
                np.clip(list(tally), low, high), edges, weights=list(tally.values())
            )[0]
            for group, tally in self.tallies.items()
        }
        totals, width, top = np.sum(list(heights.values()), 0), WIDTH / bars, np.zeros(bars)
        tallest = totals.max()
        drawn = []
        for group, own in heights.items():
            top += own
            for n in np.flatnonzero(own):
                text = f"{own[n]:,} {group}: {rounded(edges[n])} to {rounded(edges[n + 1])}"
                y, height = HEIGHT * (1 - top[n] / tallest), HEIGHT * own[n] / tallest
                drawn.append(Bar(n * width, y, width, height, group, text))
        subdivisions = (1,) if high > 1000 * low else (1, 3)
        locator = ticker.LogLocator(subs=subdivisions) if is_log else ticker.MaxNLocator(6)
        scale = np.log if is_log else np.positive
        marks = [each for each in locator.tick_values(low, high) if low <= each <= high]
        places = np.interp(scale(marks), scale([low, high]), [0, WIDTH])
        ticks = [(x, f"{each:,.6g}") for x, each in zip(places.tolist(), marks, strict=True)]
        return Chart(drawn, ticks, totals, (low, high), is_log, list(map(rounded, deciles)))


def charted(table: Any, column: str) -> np.ndarray:
    """Return a column of a Dataset or DataFrame, with NaN for sizes that an edge may cut short."""
    values = np.asarray(table[column])
    return values if _NOT_OF_SIZE.match(column) else np.where(table["on_edge"], np.nan, values)


def diameter_chart(table: Any) -> Chart | None:
    (diameters := Distribution()).add("objects", charted(table, "diameter"))
    return diameters.chart()
