"""Read whole slides with OpenSlide, for formats such as NDPI, Philips and MRXS."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Patch, Placement, ReadOptions
from flowtex.io.sources.axes import frame_of
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import RGB, Raster, chunked, select_bands
from flowtex.io.units import Length

BLOCK = 512
_tiles = openslide.OpenSlideCache(16_000_000)


def is_slide(path: Path) -> bool:
    return openslide.OpenSlide.detect_format(path) is not None


def open_slide(location: Location, options: ReadOptions) -> Raster:
    name, path = location.name, location.local("a slide of this kind")
    frame_of(name, 1, options)
    try:
        slide = openslide.OpenSlide(path)
    except openslide.OpenSlideError as error:
        raise FlowtexError(
            f"{name}: OpenSlide cannot read it ({error}). If it is not damaged, Bio-Formats' "
            "bfconvert makes an OME-TIFF of it."
        ) from error
    slide.set_cache(_tiles)
    properties = slide.properties
    # QuPath shows, and counts pixels in, only the part of the glass that was scanned.
    left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    width = int(properties.get("openslide.bounds-width", slide.dimensions[0]))
    height = int(properties.get("openslide.bounds-height", slide.dimensions[1]))

    def level(number: int, step: float) -> Raster:
        def block(box: Box) -> tuple[Box, Patch]:
            corner = left + round(box.left * step), top + round(box.top * step)
            rgba = np.asarray(slide.read_region(corner, number, box.shape[::-1]))
            return box, Patch(rgba.transpose(2, 0, 1), None)

        def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
            # OpenSlide interpolates by where a region starts, so regions start on one lattice.
            return select_bands(
                Patch.joined(box, map(block, box.aligned(BLOCK).tiles(BLOCK))).pixels, bands
            )

        shape = 4, max(1, int(height / step)), max(1, int(width / step))
        raster = chunked(name, shape, np.dtype("uint8"), fetch, (BLOCK, BLOCK), batch=0)
        return replace(raster, step=(step, step))

    full, *levels = (level(*each) for each in enumerate(slide.level_downsamples))
    sizes = (
        Length(float(properties.get(f"openslide.mpp-{axis}", 0)), "micrometer") for axis in "xy"
    )
    return replace(
        full,
        bands=(*RGB, "alpha"),
        alpha=3,
        lossy=True,
        levels=tuple(levels),
        placement=Placement.of_pixels(*sizes),
        sidecars=(str(path.with_suffix("")),) if properties["openslide.vendor"] == "mirax" else (),
    )
