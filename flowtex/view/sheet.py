"""Lay out a raster's planes as a table, with orientations across and scales down."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import xarray as xr

from flowtex.contract.window import Box
from flowtex.io.image import Legend
from flowtex.view.pictures import coloured, embedded, overview, photograph, shaded, value_range

MOST_PLANES = 128
_COLUMNS = 8
"""A long dim such as `feature` wraps after this many pictures."""
_RGB = ["red", "green", "blue"]


@dataclass(frozen=True)
class Thumbnail:
    picture: str
    caption: str = ""
    limits: str = ""
    """The values that its darkest and brightest colours stand for, unless its row shares them."""


@dataclass(frozen=True)
class PictureRow:
    cells: list[Thumbnail]
    title: str = ""
    limits: str = ""


@dataclass(frozen=True)
class ContactSheet:
    rows: list[PictureRow]
    columns: list[str]
    """These are the columns' titles. It is empty if each picture has its own caption."""
    planes: int
    shown: int


def sheet(raster: xr.DataArray, legend: Legend, stride: int = 1) -> ContactSheet:
    """Lay out a raster's planes as a table of pictures. A cell is `stride` pixels wide."""
    leading = [str(dim) for dim in raster.dims[:-2] if raster.sizes[dim] > 1]
    raster = raster.squeeze([dim for dim in raster.dims[:-2] if dim not in leading], drop=True)
    planes = raster.size // Box.of(raster.shape).area
    if leading == ["channel"] and raster["channel"].values.tolist() == _RGB:
        colours = photograph(_resized(raster.data, 1, stride))
        return ContactSheet([PictureRow([Thumbnail(embedded(colours))])], [], planes, planes)
    if not leading:
        return ContactSheet(
            [PictureRow([_thumbnail(_resized(raster.data, 1, stride), "", legend)])], [], 1, 1
        )

    across = "orientation" if "orientation" in leading else leading[-1]
    down = sorted(set(leading) - {across}, key=lambda dim: (dim == "scale", leading.index(dim)))
    names = _names(raster, across)[:MOST_PLANES]
    captioned = across != "orientation" and (not down or len(names) > _COLUMNS)
    rows = []
    places = itertools.product(*(range(raster.sizes[dim]) for dim in down))
    for place in itertools.islice(places, max(1, MOST_PLANES // len(names))):
        at = dict(zip(down, place, strict=True))
        title = ", ".join(_names(raster, dim)[index] for dim, index in at.items())
        data = _resized(raster.isel(at).data[: len(names)], planes, stride)
        if across == "orientation" and raster.dtype.kind == "f":
            # They share a colour scale, so that the strongest orientation is the brightest.
            limits = value_range(data)
            cells = [Thumbnail(embedded(shaded(plane, limits))) for plane in data]
            rows.append(PictureRow(cells, title, _limits_text(limits)))
            continue
        cells = [
            _thumbnail(p, name * captioned, legend) for p, name in zip(data, names, strict=True)
        ]
        width = _COLUMNS if captioned else len(cells)
        rows += [PictureRow(cells[n : n + width], title) for n in range(0, len(cells), width)]
    return ContactSheet(
        rows, [] if captioned else names, planes, sum(len(row.cells) for row in rows)
    )


def _resized(data: np.ndarray, planes: int, stride: int) -> np.ndarray:
    """Scale planes for the page. The more of them share it, the smaller each is shown."""
    data = data.astype(np.float32 if data.dtype.kind == "f" else np.uint32, copy=False)
    side = 512 if planes <= 3 else 256 if planes <= 8 else 160
    if (zoom := min(stride, side // max(data.shape[-2:]))) > 1:
        return data.repeat(zoom, -2).repeat(zoom, -1)
    return overview(Box.of(data.shape), lambda box: data[..., *box.slices], side)


def _thumbnail(plane: np.ndarray, caption: str, legend: Legend) -> Thumbnail:
    if plane.dtype.kind != "f":
        return Thumbnail(embedded(coloured(plane, legend), exact=True), caption)
    limits = value_range(plane)
    return Thumbnail(embedded(shaded(plane, limits, grey=True)), caption, _limits_text(limits))


def _names(raster: xr.DataArray, dim: str) -> list[str]:
    values = raster[dim].values.tolist()
    # A long name may wrap after its punctuation.
    return [
        re.sub(r"([\[,])", "\\1\u200b", value) if isinstance(value, str) else f"{dim} {value:.4g}"
        for value in values
    ]


def _limits_text(limits: tuple[float, float]) -> str:
    return "{:.3g} to {:.3g}".format(*limits)
