"""Open images. Each format's module turns a header into a `Raster`, and the rest is shared."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, ReadOptions, Source
from flowtex.io.sources.arrays import check_type, open_array
from flowtex.io.sources.axes import image_options
from flowtex.io.sources.colours import BandConversion, as_measured
from flowtex.io.sources.formats import open_file
from flowtex.io.sources.joined import files_in, open_joined
from flowtex.io.sources.location import Location
from flowtex.io.sources.pyramid import at_level, wanted_size
from flowtex.io.sources.raster import Raster, upright
from flowtex.io.sources.resampled import at_pixel_size
from flowtex.io.sources.source import RasterSource, Recipe

__all__ = ["open_image"]

WHOLE_IMAGE = ReadOptions()
Interpretation = Callable[[Raster, ReadOptions], Raster]
"""A function that settles which of a header's colour tables, alpha marks and scales apply."""


def open_image(
    image: Any, options: ReadOptions = WHOLE_IMAGE, interpret: Interpretation = as_measured
) -> Source:
    """Open a path, a URL, or a NumPy, Dask or xarray array.

    Only the header is read, unless a few pixels are needed to tell alpha from a fourth band.
    """
    if len(files := files_in(image)) > 1:
        return open_joined(files, options, partial(open_image, interpret=interpret))
    source = open_source(image, options, interpret)
    if options.pixel_size is None:
        return source
    return at_pixel_size(source, wanted_size(source.name, source.info.placement, options))


def open_source(
    image: Any, options: ReadOptions = WHOLE_IMAGE, interpret: Interpretation = as_measured
) -> RasterSource:
    """Open one file or array at one of its own levels."""
    if isinstance(image, str | os.PathLike):
        image = Location.of(image)
    if isinstance(image, Location):
        name, location = image.name, image
        with location.reading():
            full = interpret(open_file(location, options), options)
    elif hasattr(image, "shape") and hasattr(getattr(image, "dtype", None), "kind"):
        name, location = "the array of labels" if options.ids else "the array", None
        full = interpret(open_array(name, image, options), options)
    else:
        raise FlowtexError(
            "An image is a path, a URL, or a NumPy, Dask or xarray array, "
            f"not a {type(image).__name__}."
        )
    check_type(name, full.dtype)
    raster, finest = at_level(name, full, options), (full.height, full.width)
    of_image = image_options(options)
    picked = {axis.lower(): n for axis, n in of_image.plane.items() if axis != "series"}
    plane = tuple((dict(raster.placement.plane) | picked).items())
    raster = replace(raster, placement=replace(raster.placement, plane=plane))
    orientation = _orientation(raster, options)
    if orientation > 1:
        raster, finest = upright(raster), finest[::-1] if orientation > 4 else finest
    conversion = BandConversion.of(name, raster, options)
    info = ImageInfo(
        name,
        raster.height,
        raster.width,
        conversion.channels,
        conversion.dtype,
        conversion.maskable,
        raster.placement,
        raster.chunk_bytes,
        raster.windowed,
        in_memory=location is None,
        finest=finest,
        files=(location.address, *raster.sidecars) if location and location.path else (),
        orientation=orientation,
        hyperstack=raster.hyperstack,
        corners=() if (options.orientation or of_image.orientation) == "stored" else raster.corners,
        chunk=raster.chunk,
        slab=raster.slab,
        stack=of_image.stack,
        shared=of_image.shared,
    )
    return RasterSource(
        info, conversion, location, Recipe(open_source, (image, options, interpret))
    )


def _orientation(raster: Raster, options: ReadOptions) -> int:
    """Return the Exif orientation to apply. GDAL ignores the tag, and so do Fiji and QuPath."""
    wanted = options.orientation == "upright" if options.orientation else not raster.measured
    tagged = raster.orientation in range(2, 9) and not raster.placement.on_a_map
    return int(raster.orientation) if wanted and tagged else 1
