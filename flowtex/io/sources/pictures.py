"""Read PNG, JPEG, BMP, GIF, PPM and WebP, which can only be decoded whole."""

import contextlib
import importlib
import io
import json
import logging
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from flowtex.contract.window import Box
from flowtex.io.image import ReadOptions, row_bands
from flowtex.io.sources.axes import find_axes, frame_of, shared_by
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.raster import (
    Fetch,
    Raster,
    band_names,
    check_size,
    select_bands,
    with_alpha,
)
from flowtex.io.sources.record import with_record

MOST_PIXELS_A_BYTE = {"Png": 8 * 1032, "Jpeg": 1024, "Gif": 4096, "Ppm": 8, "Raw": 8}
"""The best possible compression of each format. A header that claims more is damaged.

Deflate reaches 1032 to 1, and JPEG spends at least a bit on each 8 x 8 block.
"""
TYPES = {"I": "uint16", "I;16": "uint16", "F": "float32"}
CODEC_BYTES = 16_000_000

# libpng warns of harmless things, such as interlacing and Photoshop's colour profile.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def open_picture(location: Location, options: ReadOptions, kind: str) -> Raster:
    """Read a picture's header. `kind` is the format as Pillow's plugins spell it."""
    name, size = location.name, location.size()
    with location.open() as file:
        picture = _header(file, kind)
        width, height = picture.size
        check_size(name, height, width, 1, chunk=() if kind == "Ppm" else (height, width))
        packing = "Raw" if kind == "Bmp" and not picture.info["compression"] else kind
        if width * height > size * MOST_PIXELS_A_BYTE.get(packing, np.inf):
            raise damaged(name, f"{size:,} bytes cannot hold {width:,} x {height:,} pixels")
        frames = getattr(picture, "n_frames", 1)
    frame = frame_of(name, frames, options)

    # Pillow cuts 16-bit colour to 8 bits and rescales a PPM; libpng loses a palette's indices.
    if kind == "Png" and picture.mode != "P" and frames == 1:
        raster = _by_libpng(location, picture)
    elif kind == "Ppm" and location.path and (dtype := _binary_type(picture)):
        axes = find_axes(name, (height, width, len(picture.getbands())), "yxc", ReadOptions())
        raster = mapped_raster(name, location.path, picture.tile[0].offset, dtype, axes)
    else:
        raster = _by_pillow(location, picture, kind, frame, frames > 1 and bool(shared_by(options)))

    if location.sidecars():
        from flowtex.io.sources.gdal import with_georeferencing

        raster = with_georeferencing(raster, location, kind.upper().replace("PPM", "PNM"))
    raster = with_record(raster, json.loads(picture.info.get("flowtex", "{}")))
    return replace(raster, orientation=_orientation(picture))


def _header(file: IO[bytes], kind: str) -> Any:
    """Parse a picture's header without `Image.open`, which refuses over 179 megapixels."""
    plugin = importlib.import_module(f"PIL.{kind}ImagePlugin")
    return getattr(plugin, f"{kind}ImageFile")(file)


def _by_libpng(location: Location, picture: Any) -> Raster:
    ((depth, colour_type),) = location.ranges([(24, 2)])
    count, dtype = {0: 1, 2: 3, 4: 2, 6: 4}[colour_type], np.dtype("u2" if depth == 16 else "u1")

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        import imagecodecs

        with location.open() as file:
            samples = np.atleast_3d(imagecodecs.png_decode(file.read()))
        if depth < 8:  # libpng stretches these to 255, and in labels they are ids.
            samples //= 255 // (2**depth - 1)
        return select_bands(samples.transpose(2, 0, 1)[:, *box.slices], bands)

    # A transparent colour is decoded as one more band.
    pixel_bytes = dtype.itemsize * (count + ("transparency" in picture.info))
    return _raster(location, picture, fetch, count, dtype, depth, pixel_bytes)


def _by_pillow(location: Location, picture: Any, kind: str, frame: int, all_frames: bool) -> Raster:
    # An animation's later frames are composed of several palettes, and its first must match them.
    count = 4 if (frame or all_frames) and picture.mode == "P" else len(picture.getbands())
    dtype = np.dtype(TYPES.get(picture.mode, "uint8"))

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        samples = np.empty((picture.height, picture.width, count), dtype)
        with location.open() as file:
            decoded = _header(file if location.path else io.BytesIO(file.read()), kind)
            decoded.seek(frame)
            # Converting the whole picture in one call would hold two more copies of it.
            for part in row_bands(Box(0, 0, *samples.shape[:2]), 2**19 // picture.width + 1):
                band = decoded.crop((0, part.top, part.right, part.bottom))
                band = band if len(band.getbands()) == count else band.convert("RGBA")
                samples[part.slices] = np.atleast_3d(np.asarray(band))
        return select_bands(samples.transpose(2, 0, 1)[:, *box.slices], bands)

    # Pillow holds a copy too.
    pixel_bytes = count * dtype.itemsize + (1 if picture.mode in "1LP" else 4)
    pixel_bytes += 2 * count * ("progressive" in picture.info)  # JPEG's coefficients.
    pixel_bytes += 12 * (kind == "WebP" or frame > 0)  # An animation decoder's canvases.
    depth = 1 if picture.mode == "1" else 8 * dtype.itemsize
    return replace(
        _raster(location, picture, fetch, count, dtype, depth, pixel_bytes),
        model="cmyk" if picture.mode == "CMYK" else "plain",
        palette=_palette(picture) if picture.mode == "P" and count == 1 else None,
        lossy=kind == "Jpeg",
    )


def _raster(
    location: Location,
    picture: Any,
    fetch: Fetch,
    count: int,
    dtype: np.dtype,
    depth: int,
    pixel_bytes: int,
) -> Raster:
    alpha = count - 1 if count in (2, 4) and picture.mode != "CMYK" else None
    clear = () if picture.mode == "P" else picture.info.get("transparency", ())
    return Raster(
        picture.height,
        picture.width,
        with_alpha(band_names(alpha or count), alpha),
        dtype,
        fetch,
        chunk=(picture.height, picture.width),
        chunk_bytes=picture.height * picture.width * pixel_bytes + location.size() + CODEC_BYTES,
        windowed=False,
        bits=depth if depth < 8 else None,
        alpha=alpha,
        nodata=clear if isinstance(clear, tuple) else (min(clear, 2**depth - 1),),
    )


def _palette(picture: Any) -> np.ndarray:
    swatch: Any = Image.new("P", (1, 1))  # Asking the picture itself would decode it.
    swatch.putpalette(picture.palette.palette, picture.palette.rawmode or picture.palette.mode)
    if "transparency" in picture.info:  # A GIF's clear index may lie past its colours.
        swatch.putpalette(bytes(swatch.getpalette()).ljust(3 * 256, b"\0"))
    swatch.info = dict(picture.info)
    swatch.apply_transparency()
    return np.array(swatch.getpalette(None), np.uint8).reshape(-1, len(swatch.palette.mode))


def _binary_type(picture: Any) -> np.dtype | None:
    """Return the type of a PPM's samples, if they can be read in place."""
    codec, _, _, arguments = picture.tile[0]
    if codec == "ppm_plain" or picture.mode not in ("L", "I", "RGB"):
        return None
    deep = arguments[-1] > 255 if codec == "ppm" else picture.mode == "I"
    return np.dtype(">u2" if deep else "u1")


def _orientation(picture: Any) -> int:
    exif = Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):  # Viewers ignore broken Exif too.
        exif.load(picture.info.get("exif", b""))
    return exif.get(ExifTags.Base.Orientation, 1)
