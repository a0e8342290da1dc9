"""Show a map's estimated areas and accuracies, as a table of text and as an HTML page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowtex.io.image import Legend
from flowtex.io.sinks.palette import hex_colour, name_of, palette
from flowtex.version import VERSION
from flowtex.view import files, pictures

Figures = Mapping[str, Any]
"""This is the JSON data that `flowtex evaluate --areas --json` prints, or one class of it."""
Unit = tuple[str, float]
"""The name of the unit in which areas are shown, and its size in that of the figures."""


def percentage(figures: Figures, key: str) -> str:
    return _with_margin(figures, key, 0.01, 1, "%")


def _with_margin(figures: Figures, key: str, size: float, decimals: int, sign: str = "") -> str:
    value, margin = (
        None if number is None else f"{number / size:,.{decimals}f}"
        for number in (figures[key], figures.get(f"{key}_margin"))
    )
    return "-" if value is None else f"{value}{f' ± {margin}' if margin else ''}{sign}"


def figures(found: Figures, unit: Unit) -> list[list[str]]:
    """Return a header and a row for each class. Small maps get decimals in their areas."""
    name, size = unit
    decimals = max(0, 3 - math.floor(math.log10(found["mapped_area"] / size)))
    header = ["class", "points", f"mapped ({name})", f"estimated ({name})"]
    rows = [
        [
            row["class"] + " (few points)" * row["too_few_points"],
            f"{row['mapped_points']:,}",
            *(_with_margin(row, key, size, decimals) for key in ("mapped_area", "area")),
            *(percentage(row, key) for key in ("users_accuracy", "producers_accuracy")),
        ]
        for row in found["classes"]
    ]
    return [[*header, "user's accuracy", "producer's accuracy"], *rows]


def page(
    found: Figures,
    unit: Unit,
    names: tuple[str, str],
    legend: Legend,
    overview: np.ndarray,
    marks: Sequence[tuple[float, float, int, int]],
) -> str:
    """Return the page for the map and the points of those `names`.

    `overview` is a small copy of the map, which is negative at no data. Each of the `marks` is a
    point's x and y on it, its mapped class and its true class.
    """
    ids, index = np.unique(overview, return_inverse=True)
    colours = np.column_stack([palette(ids.clip(0), legend), 255 * (ids >= 0)]).astype(np.uint8)
    rows = found["classes"]
    ends = [(row["area"] or 0) + (row["area_margin"] or 0) for row in rows]
    return files.template("areas.html").render(
        map_name=files.bare_name(names[0]),
        points_name=files.bare_name(names[1]),
        version=VERSION,
        found=found,
        overall=percentage(found, "overall_accuracy"),
        table=figures(found, unit),
        longest=max(*ends, *(row["mapped_area"] for row in rows)),
        picture=pictures.embedded(colours[index], exact=True),
        shape=overview.shape,
        marks=marks,
        name=lambda label: name_of(label, legend),
        colour=lambda label: hex_colour(label, legend),
    )
