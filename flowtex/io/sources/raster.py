"""A `Raster` is what each format's reader returns: a header, and a function that reads samples."""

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
WIDEST_WINDOWED_STRIP = 2048
BATCH = 8_000_000

PREVIEWS = "(?i)thumbnail|label image|^label$|macro|overview|preview"
"""This matches the names of the small pictures that a scanner stores beside a slide."""
GREY = ("grey",)
RGB = ("red", "green", "blue")

Fetch = Callable[[Box, Sequence[int]], np.ndarray]
"""A function that returns the given bands of a window, as `(band, y, x)`."""


@dataclass(frozen=True)
class Raster:
    height: int
    width: int
    bands: tuple[str, ...]
    """A name for every stored band, alpha included."""
    dtype: np.dtype
    fetch: Fetch
    chunk: tuple[int, int] = (1, 1)
    """The height and width of the file's chunks, each of which is decoded whole."""
    chunk_bytes: int = 0
    windowed: bool = True
    batch: int = 0
    """How many bytes to gather into one call of `fetch`, if calls are costly."""
    slab: tuple[int, ...] = ()
    """This is where its chunks start along a stack's axes, if they span several planes."""
    mosaic: bool = False
    """Whether its chunks lie off any regular grid. Its library must then cache them."""
    levels: tuple["Raster", ...] = ()
    """The coarser levels of a pyramid, if one is asked for. Their metadata is not used."""
    step: tuple[float, float] | None = None
    """How much coarser this level is, down and across, if that does not follow from its size."""

    model: Literal["plain", "inverted", "cmyk", "ycbcr"] = "plain"
    bits: int | None = None
    """The bits of a sample, where they are fewer than its type holds."""
    palette: np.ndarray | None = None
    """One row of red, green, blue and perhaps alpha for each index."""
    measured: bool = False
    """Whether it comes from an instrument or from Fiji, so that any palette is only for display."""
    scaling: tuple[tuple[float, float], ...] = ()
    """Each band's declared scale and offset."""
    lossy: bool = False
    orientation: int = 1

    alpha: int | None = None
    alpha_kind: Literal["straight", "premultiplied", "doubtful"] = "straight"
    """A TIFF's alpha is "doubtful", since GDAL and tifffile mark any fourth band as alpha."""
    nodata: tuple[float, ...] = ()
    """This is one no-data value for all bands, or a transparent colour with a value for each."""
    mask: Callable[[Box], np.ndarray] | None = None
    """A function that returns a window's mask, which is false at no data."""

    placement: Placement = field(default_factory=Placement)
    legend: Legend = field(default_factory=dict)
    hyperstack: tuple[int, int] = (1, 0)
    corners: tuple[float, ...] = ()
    ours: bool = False
    """Whether flowtex wrote it."""
    numbered: bool = False
    """Whether flowtex wrote it as numbered objects. With a `legend`, they are classified too."""
    sidecars: tuple[str, ...] = ()
    """The other files that the pixels depend on."""

    def stored_as(self, other: "Raster") -> "Raster":
        """Return a raster with this one's metadata that reads its pixels from `other`."""
        storage = "height", "width", "dtype", "fetch", "chunk", "chunk_bytes", "windowed", "batch"
        stored = {name: getattr(other, name) for name in (*storage, "slab", "model")}
        return replace(self, **stored)


def chunked(
    name: str,
    shape: tuple[int, int, int],
    dtype: np.dtype,
    fetch: Fetch,
    chunk: tuple[int, int],
    strips: bool = False,
    batch: int = BATCH,
) -> Raster:
    """Describe samples of the shape `(band, y, x)` in tiles, strips or chunks."""
    count, height, width = shape
    check_size(name, height, width, count, chunk)
    windowed = math.prod(chunk) <= LARGEST_WINDOWED_CHUNK
    windowed &= not strips or width <= WIDEST_WINDOWED_STRIP
    pixels = 3 * math.prod(chunk)  # Encoded, decoded, unpacked.
    if not windowed:  # A row of chunks, and the row before it.
        pixels += min(2 * chunk[0], height) * width
    memory = pixels * count * dtype.itemsize + 2 * min(batch, math.prod(shape) * dtype.itemsize)
    return Raster(height, width, band_names(count), dtype, fetch, chunk, memory, windowed, batch)


def chunks_under(box: Box, rows: int, columns: int) -> list[Box]:
    return [
        Box(top, left, top + rows, left + columns)
        for top in range(box.top - box.top % rows, box.bottom, rows)
        for left in range(box.left - box.left % columns, box.right, columns)
    ]


def band_names(count: int, given: Sequence[object] = ()) -> tuple[str, ...]:
    """Return the given names if each band has a different one, or else names by position."""
    names = tuple(str(name) for name in given if name is not None and str(name))
    if count > 1 and len(set(names)) == len(given) == count:
        return names
    return {1: GREY, 3: RGB}.get(count) or tuple(f"band {n + 1}" for n in range(count))


def with_alpha(names: tuple[str, ...], alpha: int | None, name: str = "alpha") -> tuple[str, ...]:
    """Insert the name of an alpha band, if there is one, among those of the others."""
    return names if alpha is None else (*names[:alpha], name, *names[alpha:])


def select_bands(samples: np.ndarray, bands: Sequence[int]) -> np.ndarray:
    """Return those bands, without a copy if they are consecutive."""
    run = range(bands[0], bands[0] + len(bands))
    return samples[run.start : run.stop] if list(bands) == list(run) else samples[list(bands)]


def check_size(name: str, height: int, width: int, bands: int, chunk: Sequence[int] = ()) -> None:
    """Refuse a header that claims a size beyond the limits, before any memory is allocated."""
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


def upright(raster: Raster) -> Raster:
    """Turn a raster as the Orientation tag of TIFF and Exif says, which is how viewers show it."""
    swap = raster.orientation > 4
    rows = -1 if raster.orientation in (3, 4, 6, 7) else 1
    columns = -1 if raster.orientation in (2, 3, 7, 8) else 1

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

    mask, placement = raster.mask, replace(raster.placement, turned=True)
    if swap:
        (a, _, c, _, e, f), (across, *_, down, _) = placement.transform, placement.base
        placement = replace(
            placement, transform=(e, 0, c, 0, a, f), base=(down, 0, 0, 0, across, 0)
        )
    return replace(
        raster,
        height=raster.width if swap else raster.height,
        width=raster.height if swap else raster.width,
        chunk=(raster.chunk[1], raster.chunk[0]) if swap else raster.chunk,
        fetch=lambda box, bands: turned(raster.fetch(stored(box), bands)),
        mask=None if mask is None else lambda box: turned(mask(stored(box))),
        placement=placement,
    )
