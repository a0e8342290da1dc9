"""Opening images. Each format's module turns a header into a `Raster`; the rest is shared."""

import os
import re
from dataclasses import replace
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, ReadOptions, Source
from flowtex.io.sources.arrays import check_type, open_array, open_npy
from flowtex.io.sources.axes import frame_of, shared_by
from flowtex.io.sources.colours import Reading, as_measured
from flowtex.io.sources.joined import files_in, open_joined
from flowtex.io.sources.location import Location
from flowtex.io.sources.pyramid import at_level, wanted_size
from flowtex.io.sources.raster import Raster, upright
from flowtex.io.sources.resampled import at_pixel_size
from flowtex.io.sources.source import RasterSource, Recipe

__all__ = ["open_image"]

PICTURES = {
    "Png": rb"\x89PNG\r\n\x1a\n",
    "Jpeg": rb"\xff\xd8\xff",
    "Gif": rb"GIF8[79]a",
    "Bmp": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "Ppm": rb"P[1-6f]\s",
    "WebP": rb"RIFF....WEBP",
}
MAPS = {"JP2OpenJPEG": rb"....jP  |\xff\x4f\xff\x51", "VRT": rb".*<VRTDataset"}
IMPOSTORS = {
    "a web page, as a failed download leaves": rb"(?i)\s*<(!doctype html|html)",
    "a Git LFS pointer; `git lfs pull` fetches the image": rb"version https://git-lfs",
    "a PDF document": rb"%PDF",
    "a compressed archive; unpack it first": rb"PK\x03\x04|\x1f\x8b",
    "HEIF, AVIF or a video": rb"....ftyp",
    "HDF5, netCDF or GRIB; gdal_translate or xarray converts it": rb"\x89HDF|CDF[\1\2\5]|GRIB",
    "a vendor's own format; Bio-Formats' bfconvert makes an OME-TIFF of it": (
        rb"ZISRAW|\xda\xce\xbe\x0a|\x70\0\0\0.{4}\x2a|\xd0\xcf\x11\xe0|.{128}DICM"
    ),
    "an ENVI header; name the data file beside it": rb"ENVI\s",
    "text": rb"[^\0-\x08\x0e-\x1f]+\Z",
}
WHOLE_IMAGE = ReadOptions()


def open_image(image: Any, options: ReadOptions = WHOLE_IMAGE) -> Source:
    """Open a path, a URL, or a NumPy, Dask or xarray array. Only a doubtful alpha is sampled."""
    if len(files := files_in(image)) > 1:
        return open_joined(files, options, open_image)
    source = open_source(image, options)
    if options.pixel_size is None:
        return source
    return at_pixel_size(source, wanted_size(source.name, source.info.placement, options))


def open_source(image: Any, options: ReadOptions = WHOLE_IMAGE, ids: bool = False) -> RasterSource:
    """With `ids`, a palette's indices and other single bands are read as they are stored."""
    if isinstance(image, str | os.PathLike):
        image = Location.of(image)
    if isinstance(image, Location):
        name, location = image.name, image
        with location.reading():
            full = _open_file(location, options)
            full = full if ids or options.as_shown else as_measured(full)
    elif hasattr(image, "shape") and hasattr(getattr(image, "dtype", None), "kind"):
        name, location = "the array of labels" if ids else "the array", None
        full = open_array(name, image, options)
    else:
        raise FlowtexError(
            "An image is a path, a URL, or a NumPy, Dask or xarray array, "
            f"not a {type(image).__name__}."
        )
    check_type(name, full.dtype)
    raster, finest = at_level(name, full, options), (full.height, full.width)
    if plane := [(axis.lower(), n) for axis, n in options.plane.items() if axis != "series"]:
        raster = replace(raster, placement=replace(raster.placement, plane=tuple(plane)))
    orientation = _orientation(raster, options)
    if orientation > 1:
        raster, finest = upright(raster), finest[::-1] if orientation > 4 else finest
    reading = Reading.of(name, raster, options, ids=ids)
    info = ImageInfo(
        name,
        raster.height,
        raster.width,
        reading.channels,
        reading.dtype,
        reading.maskable,
        raster.placement,
        raster.chunk_bytes,
        raster.windowed,
        in_memory=location is None,
        finest=finest,
        files=(location.address, *raster.sidecars) if location and location.path else (),
        orientation=orientation,
        stack=options.stack,
        shared=options.shared,
    )
    recipe = Recipe(open_source, (image, options, ids))
    return RasterSource(info, reading, location, recipe, shared_by(options))


def _orientation(raster: Raster, options: ReadOptions) -> int:
    """The turn to apply. GDAL ignores the tag, and so do Fiji and QuPath."""
    by_default = options.as_shown or not raster.measured
    wanted = options.orientation == "upright" if options.orientation else by_default
    tagged = raster.orientation in range(2, 9) and not raster.placement.on_a_map
    return int(raster.orientation) if wanted and tagged else 1


def _open_file(location: Location, options: ReadOptions) -> Raster:
    """By content, since suffixes are often wrong. Each library is loaded only for its files."""
    if location.is_folder():
        from flowtex.io.sources.zarr_store import open_zarr

        return open_zarr(location, options)
    with location.open() as file:
        start = file.read(256)
    if not start:
        raise FlowtexError(f"{location.name}: the file is empty. Copy or export it again.")
    if re.match(rb"II[*+]\0|MM\0[*+]", start):
        from flowtex.io.sources.tiff import open_tiff

        return open_tiff(location, options)
    if start.startswith(b"\x93NUMPY"):
        return open_npy(location, options)
    # A MIRAX slide's own file is a JPEG of the overview, beside a folder with the rest.
    if (kind := _match(PICTURES, start)) and not location.name.lower().endswith(".mrxs"):
        from flowtex.io.sources.pictures import open_picture

        return open_picture(location, options, kind)
    from flowtex.io.sources import gdal, slides

    driver = _match(MAPS, start)
    if kind or (not driver and location.path and slides.is_slide(location.path)):
        return slides.open_slide(location, options)
    if driver := driver or (gdal.driver_for(location.path) if location.path else None):
        frame_of(location.name, 1, options)
        return gdal.open_gdal(location, options, driver)
    found = _match(IMPOSTORS, start)
    raise FlowtexError(
        f"{location.name}: not an image: it holds {found or 'unknown data'}. flowtex reads TIFF, "
        "PNG, JPEG, JPEG 2000, zarr, .npy, slides and most map formats."
    )


def _match(magics: dict[str, bytes], start: bytes) -> str | None:
    return next((key for key, magic in magics.items() if re.match(magic, start, re.DOTALL)), None)
