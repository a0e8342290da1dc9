"""Opening images. Each format's module turns a header into a `Raster`; the rest is shared."""

import os
import re
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions, Source
from flowtex.io.sources.arrays import check_type, open_array, open_npy
from flowtex.io.sources.colours import Reading
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster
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
IMPOSTORS = {
    rb"(?i)\s*<(!doctype html|html)": "a web page, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the image",
    rb"%PDF": "a PDF document",
    rb"PK\x03\x04|\x1f\x8b": "a compressed archive; unpack it first",
    rb"....ftyp": "HEIF, AVIF or a video",
    rb"....jP  |\xff\x4f\xff\x51": "JPEG 2000",
    rb"[^\0-\x08\x0e-\x1f]+\Z": "text",
}
WHOLE_IMAGE = ReadOptions()


def open_image(image: Any, options: ReadOptions = WHOLE_IMAGE) -> Source:
    """Open a path, a URL, or a NumPy, Dask or xarray array. No pixel is read."""
    source = open_source(image, options)
    return source if options.pixel_size is None else at_pixel_size(source, options.pixel_size)


def open_source(image: Any, options: ReadOptions = WHOLE_IMAGE, ids: bool = False) -> RasterSource:
    """With `ids`, a palette's indices and other single bands are read as they are stored."""
    if isinstance(image, str | os.PathLike):
        image = Location.of(image)
    if isinstance(image, Location):
        name, location = image.name, image
        with location.reading():
            raster = _open_file(location, options)
    elif hasattr(image, "shape") and hasattr(getattr(image, "dtype", None), "kind"):
        name, location = "the array of labels" if ids else "the array", None
        raster = open_array(name, image, options)
    else:
        raise FlowtexError(
            "An image is a path, a URL, or a NumPy, Dask or xarray array, "
            f"not a {type(image).__name__}."
        )
    check_type(name, raster.dtype)
    reading = Reading.of(name, raster, options.bands, ids=ids)
    return RasterSource(name, reading, location, Recipe(open_source, (image, options, ids)))


def _open_file(location: Location, options: ReadOptions) -> Raster:
    """By content, since suffixes are often wrong."""
    if location.is_folder():
        from flowtex.io.sources.zarr_store import open_zarr

        return open_zarr(location, options)
    with location.open() as file:
        start = file.read(64)
    if not start:
        raise FlowtexError(f"{location.name}: the file is empty. Copy or export it again.")
    if re.match(rb"II[*+]\0|MM\0[*+]", start):
        from flowtex.io.sources.tiff import open_tiff

        return open_tiff(location, options)
    if start.startswith(b"\x93NUMPY"):
        return open_npy(location, options)
    for kind, magic in PICTURES.items():
        if re.match(magic, start, re.DOTALL):
            from flowtex.io.sources.pictures import open_picture

            return open_picture(location, options, kind)
    found = (what for magic, what in IMPOSTORS.items() if re.match(magic, start, re.DOTALL))
    raise FlowtexError(
        f"{location.name}: not an image: it holds {next(found, 'unknown data')}. "
        "flowtex reads PNG, JPEG, BMP, GIF, PPM, WebP, TIFF, zarr and .npy."
    )
