"""What each format's reader returns: samples as the file stores them, and how to read them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Legend, Placement

MAX_PIXELS = 10**11
MAX_PIXELS_AT_ONCE = 2 * 10**9
MAX_BANDS = 1024
LARGEST_WINDOWED_CHUNK = 4096**2

GREY = ("grey",)
RGB = ("red", "green", "blue")

Fetch = Callable[[Box, Sequence[int]], np.ndarray]
"""Some bands of a window, as `(band, y, x)`."""


@dataclass(frozen=True)
class Raster:
    height: int
    width: int
    bands: tuple[str, ...]
    """A name for every stored band, alpha included."""
    dtype: np.dtype
    fetch: Fetch
    chunk: tuple[int, int] = (1, 1)
    """The rows and columns that can only be decoded together."""
    chunk_bytes: int = 0
    windowed: bool = True

    model: Literal["plain", "inverted", "cmyk", "ycbcr"] = "plain"
    bits: int | None = None
    """Of a sample, where that is fewer than its type holds."""
    palette: np.ndarray | None = None
    """`(index, 3)` colours, or `(index, 4)` with alpha."""
    lossy: bool = False

    alpha: int | None = None
    premultiplied: bool = False
    nodata: tuple[float, ...] = ()
    """One value for all bands, or one for each."""
    mask: Callable[[Box], np.ndarray] | None = None
    """False at no data."""

    placement: Placement = field(default_factory=Placement)
    legend: Legend = field(default_factory=dict)
    ours: bool = False
    """Whether flowtex wrote it."""
    sidecars: tuple[str, ...] = ()
    """Other files that the pixels depend on."""

    def stored_as(self, level: "Raster") -> "Raster":
        """What is known of this image, with the samples of another level of its pyramid."""
        storage = "height", "width", "dtype", "fetch", "chunk", "chunk_bytes", "windowed"
        return replace(self, **{name: getattr(level, name) for name in storage})


def band_names(count: int, given: Sequence[object] = ()) -> tuple[str, ...]:
    """The file's own names if each band has a different one, else names by position."""
    names = tuple(str(name) for name in given if name is not None and str(name))
    if count > 1 and len(set(names)) == len(given) == count:
        return names
    return {1: GREY, 3: RGB}.get(count) or tuple(f"band {n + 1}" for n in range(count))


def picked(samples: np.ndarray, bands: Sequence[int]) -> np.ndarray:
    """Those bands, without a copy if they are consecutive."""
    run = range(bands[0], bands[0] + len(bands))
    return samples[run.start : run.stop] if list(bands) == list(run) else samples[list(bands)]


def check_size(name: str, height: int, width: int, bands: int, chunk: Sequence[int] = ()) -> None:
    """Refuse a header past the limits, before anything is allocated on its word."""
    claim = f"{name}: the header claims {width:,} x {height:,} pixels"
    if min(height, width, bands) < 1:
        raise FlowtexError(f"{name}: the image is empty ({width} x {height}, {bands} bands).")
    if height * width > MAX_PIXELS:
        raise FlowtexError(
            f"{claim}, over the limit of {MAX_PIXELS:,}. If that is true, split the image."
        )
    if math.prod(chunk) > MAX_PIXELS_AT_ONCE:
        raise FlowtexError(
            f"{claim}, to be decoded {math.prod(chunk):,} at once, over the limit of "
            f"{MAX_PIXELS_AT_ONCE:,}. If that is true, convert it to a tiled TIFF or zarr."
        )
    if bands > MAX_BANDS:
        raise FlowtexError(
            f"{name}: the header claims {bands:,} bands, over the limit of {MAX_BANDS:,}. "
            "If the axes are in another order, give it with --axes."
        )


def upright(raster: Raster, orientation: int) -> Raster:
    """Turned as the Orientation tag of TIFF and Exif says, which is how viewers show it."""
    if orientation not in range(2, 9):
        return raster
    swap = orientation > 4
    rows = -1 if orientation in (3, 4, 6, 7) else 1
    columns = -1 if orientation in (2, 3, 7, 8) else 1

    def stored(box: Box) -> Box:
        if swap:
            box = Box(box.left, box.top, box.right, box.bottom)
        if rows < 0:
            box = replace(box, top=raster.height - box.bottom, bottom=raster.height - box.top)
        if columns < 0:
            box = replace(box, left=raster.width - box.right, right=raster.width - box.left)
        return box

    def turned(data: np.ndarray) -> np.ndarray:
        data = data[..., ::rows, ::columns]
        return data.swapaxes(-1, -2) if swap else data

    mask = raster.mask
    return replace(
        raster,
        height=raster.width if swap else raster.height,
        width=raster.height if swap else raster.width,
        chunk=(raster.chunk[1], raster.chunk[0]) if swap else raster.chunk,
        fetch=lambda box, bands: turned(raster.fetch(stored(box), bands)),
        mask=None if mask is None else lambda box: turned(mask(stored(box))),
    )
