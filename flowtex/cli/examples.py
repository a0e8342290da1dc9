"""What the demo runs, and which stages of each run it draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xarray as xr

from flowtex.cli import samples
from flowtex.io.sinks.palette import palette
from flowtex.view import pictures

Draw = Callable[[xr.DataArray], np.ndarray]

_MAP_COLUMNS = 8
"""The `som` graph's map of units has this many columns."""


@dataclass(frozen=True)
class Demonstration:
    graph: str
    image: str
    title: str
    stages: Mapping[str, tuple[str, Draw]]
    """Each node that is shown has a caption, and a function that draws its result."""
    params: Mapping[str, int] = field(default_factory=dict)
    pair: tuple[str, str] | None = None
    """A graph that needs training learns from these two files, an image and its labels."""
    classes: tuple[str, ...] = ()
    truth: str | None = None

    @property
    def name(self) -> str:
        return f"{self.graph}-{Path(self.image).stem}"


def _by_orientation(raster: xr.DataArray) -> np.ndarray:
    """Colour each pixel by its orientation. Every scale counts the same, however weak it is."""
    return pictures.oriented((raster / raster.max(raster.dims[-3:])).sum("scale").data)


def _by_size(raster: xr.DataArray) -> np.ndarray:
    return pictures.shaded(raster.data, pictures.value_range(raster.data))


def _by_dark_lines(derivatives: xr.DataArray) -> np.ndarray:
    return _by_size(derivatives.sel(derivative="upper").mean("scale").clip(0))


def _by_place(units: xr.DataArray) -> np.ndarray:
    """Colour each unit by its place on the map, so that similar textures get similar colours."""
    row, column = np.divmod(units.data - 1, _MAP_COLUMNS)
    down, across = row / row.max(), column / column.max()
    return (30 + 220 * np.dstack([down, across, 1 - (down + across) / 2])).astype(np.uint8)


def _by_share(scores: xr.DataArray) -> np.ndarray:
    ids = scores.coords.get("class_id", scores["class"]).data
    return np.tensordot(scores.data, palette(ids, {}), (0, 0)).astype(np.uint8)


_ENERGY = "Gabor energy; hue is orientation", _by_orientation
_UNITS = "place on the self-organising map", _by_place

EXAMPLES = (
    Demonstration(
        "classify",
        "retina.png",
        "thin vessels, from the scribbles at the left",
        {
            "views.small.relative": ("dark lines, against their surroundings", _by_dark_lines),
            "probabilities": ("each pixel's class probabilities", _by_share),
            "confidence": ("confidence", _by_size),
        },
        pair=("retina.png", "retina-scribbles.png"),
        classes=tuple(samples.RETINA_STROKES),
    ),
    Demonstration(
        "classify",
        "cup.png",
        "the same graph and defaults, on broad regions",
        {
            "views.seen.waves": _ENERGY,
            "probabilities": ("each place's class probabilities", _by_share),
            "confidence": ("confidence", _by_size),
        },
        pair=("cup.png", "cup-scribbles.png"),
        classes=tuple(samples.CUP_STROKES),
    ),
    Demonstration(
        "som",
        "mosaic.png",
        "five textures, with no labels",
        {
            "features.energy": _ENERGY,
            "features.grating_cells": ("grating cells, which fire on stripes", _by_orientation),
            "units": _UNITS,
        },
        params={"classes": 5},
        truth="mosaic-truth.png",
    ),
    Demonstration(
        "som",
        "tissue.png",
        "stained tissue, with no labels",
        {
            "features.energy": _ENERGY,
            "features.opponents": ("yellow against blue", lambda raster: _by_size(-raster[1])),
            "units": _UNITS,
        },
        params={"classes": 2},
    ),
    Demonstration(
        "chromartex",
        "mosaic.png",
        "trained on other parts of the same photographs",
        {
            "bcs.complex2": ("complex cells; hue is orientation", _by_orientation),
            "contours": ("contours", _by_size),
            "red_green": ("red against green, filled in", _by_size),
        },
        pair=("training.png", "training-labels.png"),
        classes=tuple(samples.MATERIALS),
        truth="mosaic-truth.png",
    ),
)
