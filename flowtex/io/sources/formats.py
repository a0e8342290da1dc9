"""Choose the reader for a file by its content, since suffixes are often wrong."""

import pkgutil
import re
from functools import partial

from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.axes import frame_of, image_options
from flowtex.io.sources.headers import parsed_once, without_series
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster
from flowtex.io.sources.slices import open_slices

PICTURES = {
    "Png": rb"\x89PNG\r\n\x1a\n",
    "Jpeg": rb"\xff\xd8\xff",
    "Gif": rb"GIF8[79]a",
    "Bmp": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "Ppm": rb"P[1-6f]\s",
    "WebP": rb"RIFF....WEBP",
}
ARRAYS = {
    "arrays:npy_header": rb"\x93NUMPY",
    "instruments:nd2_header": rb"\xda\xce\xbe\x0a",
    "instruments:mrc_header": rb".{208}MAP[ \0]",
}
"""This gives each format of one array its parser, and the bytes that its files start with."""
COLLECTIONS = {
    "netcdf:netcdf_header": rb"CDF[\x01\x02]",
    "netcdf:hdf5_header": rb"\x89HDF",
    "instruments:czi_header": rb"ZISRAWFILE",
    "instruments:lif_header": rb"\x70\0\0\0.{4}\x2a",
}
"""This is like `ARRAYS`, for formats that may hold several arrays, of which one is picked."""
NIFTI = rb".{344}n[i+]1\0|.{4}n[i+]2\0"
MAPS = {"JP2OpenJPEG": rb"....jP  |\xff\x4f\xff\x51", "VRT": rb".*<VRTDataset"}
NOT_IMAGES = {
    "a web page, as a failed download leaves": rb"(?i)\s*<(!doctype html|html)",
    "a Git LFS pointer; `git lfs pull` fetches the image": rb"version https://git-lfs",
    "a PDF document": rb"%PDF",
    "a compressed archive; unpack it first": rb"PK\x03\x04|\x1f\x8b",
    "HEIF, AVIF or a video": rb"....ftyp",
    "GRIB, HDF4 or CDF-5; gdal_translate converts it": rb"GRIB|\x0e\x03\x13\x01|CDF\x05",
    "a vendor's own format; Bio-Formats' bfconvert makes an OME-TIFF of it": (
        rb"\xd0\xcf\x11\xe0|.{128}DICM"
    ),
    "an ENVI header; name the data file beside it": rb"ENVI\s",
    "text": rb"[^\0-\x08\x0e-\x1f]+\Z",
}


def open_file(location: Location, options: ReadOptions) -> Raster:
    """Read the header of a file. Each library is imported only when one of its files is met."""
    if location.is_folder():
        from flowtex.io.sources.zarr_store import open_zarr

        return open_zarr(location, options) or open_slices(location, options, open_file)
    with location.open() as file:
        start = file.read(1024)
    if not start:
        raise FlowtexError(f"{location.name}: the file is empty. Copy or export it again.")
    if parser := _match(COLLECTIONS, start):
        return _open_array(location, without_series(options), parser, options.plane.get("series"))
    if location.member:
        raise FileNotFoundError(location.name)
    if re.match(rb"II[*+]\0|MM\0[*+]", start):
        from flowtex.io.sources.tiff import open_tiff

        return open_tiff(location, options)
    # A MIRAX slide's own file is a JPEG of the overview, beside a folder with the rest.
    if (kind := _match(PICTURES, start)) and not location.name.lower().endswith(".mrxs"):
        from flowtex.io.sources.pictures import open_picture

        return open_picture(location, options, kind)
    packed = location.address.lower().endswith(".nii.gz") and start.startswith(b"\x1f\x8b")
    if packed or re.match(NIFTI, start, re.DOTALL):
        turned = (options.orientation or image_options(options).orientation) == "upright"
        return _open_array(location, options, "instruments:nifti_header", turned)
    if parser := _match(ARRAYS, start):
        return _open_array(location, options, parser)
    from flowtex.io.sources import gdal, slides

    driver = _match(MAPS, start[:256])
    if kind or (not driver and location.path and slides.is_slide(location.path)):
        return slides.open_slide(location, options)
    if driver := driver or (gdal.driver_for(location.path) if location.path else None):
        frame_of(location.name, 1, options)
        return gdal.open_gdal(location, options, driver)
    found = _match(NOT_IMAGES, start[:256])
    raise FlowtexError(
        f"{location.name}: not an image: it holds {found or 'unknown data'}. flowtex reads TIFF, "
        "PNG, JPEG, zarr, netCDF, HDF5, .npy, slides, and many formats of maps and microscopes."
    )


def _open_array(location: Location, options: ReadOptions, parser: str, *choice: object) -> Raster:
    parse = partial(pkgutil.resolve_name(f"{__package__}.{parser}"), location, *choice)
    return parsed_once(location, options, parse).raster(location.name, options)


def _match(magics: dict[str, bytes], start: bytes) -> str | None:
    return next((key for key, magic in magics.items() if re.match(magic, start, re.DOTALL)), None)
