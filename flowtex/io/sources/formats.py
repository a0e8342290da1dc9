"""Choosing the reader for a file by its content, since suffixes are often wrong."""

import re

from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.arrays import open_npy
from flowtex.io.sources.axes import frame_of
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster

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


def open_file(location: Location, options: ReadOptions) -> Raster:
    """Read the header of a file. Each library is imported only when one of its files is met."""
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
