"""PNG, JPEG, BMP, GIF, PPM and WebP, which can only be decoded whole."""

import importlib
import json
from collections.abc import Sequence
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.axes import find_axes
from flowtex.io.sources.gdal import sidecars, with_gdal_header
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.pyramid import choose_level
from flowtex.io.sources.raster import Raster, band_names, check_size, picked, upright
from flowtex.io.sources.record import with_record
from flowtex.io.sources.source import row_bands

MOST_PIXELS_A_BYTE = {"Png": 8 * 1032, "Jpeg": 1024, "Gif": 4096, "Bmp": 4096, "Ppm": 8}
"""No valid file is denser. Deflate reaches 1032 to 1, and JPEG spends a bit on each 8 x 8 block."""

TYPES = {"I": "uint16", "I;16": "uint16", "F": "float32"}


def open_picture(location: Location, options: ReadOptions, kind: str) -> Raster:
    """`kind` is the format as Pillow's plugins spell it."""
    name, size = location.name, location.size()
    with location.open() as file:
        picture = _header(file, kind)
        width, height = picture.size
        check_size(name, height, width, 1, chunk=(height, width))
        if width * height > size * MOST_PIXELS_A_BYTE.get(kind, np.inf):
            raise damaged(name, f"{size:,} bytes cannot hold {width:,} x {height:,} pixels")
        frames = picture.n_frames if kind in ("Png", "Gif", "WebP") else 1  # type: ignore[attr-defined]
        file.seek(24)
        depth = file.read(1)[0] if kind == "Png" else 1 if picture.mode == "1" else 8
    count = len(picture.getbands())
    shape = (frames, height, width, count)
    if options.axes:
        raise FlowtexError(f"{name}: --axes does not apply, as this format fixes its own axes.")
    frame = find_axes(name, shape, ("frame", "y", "x", "s"), options).plane[0]
    if frame and picture.mode == "P":  # Later frames are composed of several palettes.
        count = 4

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        with location.open() as file:
            samples = _png(file, depth) if by_libpng else _decoded(file, kind, frame, count)
        return picked(np.atleast_3d(samples).transpose(2, 0, 1), bands)[:, *box.slices]

    # Pillow cuts 16-bit colour to 8 bits; libpng loses a palette's indices.
    by_libpng = kind == "Png" and picture.mode != "P" and frames == 1
    if by_libpng and depth == 16 and _is_grey_with_alpha(picture):
        count = 2
    dtype = np.dtype("uint16" if by_libpng and depth == 16 else TYPES.get(picture.mode, "uint8"))
    alpha = count - 1 if count in (2, 4) and picture.mode != "CMYK" else None
    if by_libpng:  # A transparent colour is decoded as one more band.
        memory = size + width * height * dtype.itemsize * (count + ("transparency" in picture.info))
    else:  # Pillow's own copy, and the coefficients of a progressive JPEG or WebP's canvases.
        extra = 2 * count * ("progressive" in picture.info) + 16 * (kind == "WebP" or frame > 0)
        memory = size + width * height * (
            (1 if picture.mode in "1LP" else 4) + count * dtype.itemsize + extra
        )
    raster = Raster(
        height,
        width,
        band_names(count) if alpha is None else (*band_names(alpha), "alpha"),
        dtype,
        fetch,
        chunk=(height, width),
        chunk_bytes=memory + (8 << 20),
        windowed=False,
        model="cmyk" if picture.mode == "CMYK" else "plain",
        bits=depth if depth < 8 else None,
        palette=_palette(picture) if picture.mode == "P" and count == 1 else None,
        lossy=kind == "Jpeg",
        alpha=alpha,
        nodata=_transparent_colour(picture, depth),
    )
    if kind == "Ppm":
        raster = _binary_ppm(location, picture) or raster
    raster = with_record(raster, json.loads(picture.info.get("flowtex", "{}")))
    if sidecars(location):
        raster = with_gdal_header(location, raster)
    else:
        exif = Image.Exif()
        exif.load(picture.info.get("exif", b""))
        raster = upright(raster, exif.get(ExifTags.Base.Orientation, 1))
    choose_level(name, [raster.placement], options)
    return raster


def _header(file: IO[bytes], kind: str) -> ImageFile.ImageFile:
    """`Image.open` would refuse more than 179 megapixels; our own limits apply instead."""
    plugin = importlib.import_module(f"PIL.{kind}ImagePlugin")
    return getattr(plugin, f"{kind}ImageFile")(file)


def _decoded(file: IO[bytes], kind: str, frame: int, count: int) -> np.ndarray:
    picture = _header(file, kind)
    picture.seek(frame)
    samples = np.empty((picture.height, picture.width, count), TYPES.get(picture.mode, "uint8"))
    # Converting the whole picture in one call would hold two more copies of it.
    for box in row_bands(Box(0, 0, picture.height, picture.width), 2**19 // picture.width + 1):
        band = picture.crop((0, box.top, box.right, box.bottom))
        band = band.convert("RGBA") if len(band.getbands()) != count else band
        samples[box.top : box.bottom] = np.atleast_3d(np.asarray(band))
    return samples


def _png(file: IO[bytes], depth: int) -> np.ndarray:
    import imagecodecs

    samples = imagecodecs.png_decode(file.read())
    if depth < 8:  # libpng stretches these to 255, and in labels they are ids.
        samples //= 255 // (2**depth - 1)
    return samples


def _is_grey_with_alpha(picture: ImageFile.ImageFile) -> bool:
    return str(picture.tile[0].args).startswith("LA")


def _palette(picture: ImageFile.ImageFile) -> np.ndarray:
    assert picture.palette is not None
    swatch = Image.new("P", (1, 1))
    swatch.putpalette(picture.palette.palette, picture.palette.rawmode or picture.palette.mode)
    colours = np.array(swatch.getpalette(), np.uint8).reshape(-1, 3)
    if (transparency := picture.info.get("transparency")) is None:
        return colours
    alpha = np.full(256, 255, np.uint8)
    if isinstance(transparency, int):
        alpha[transparency] = 0
    else:
        alpha[: len(transparency)] = list(transparency)
    return np.column_stack([colours, alpha[: len(colours)]])


def _transparent_colour(picture: ImageFile.ImageFile, depth: int) -> tuple[int, ...]:
    colour = picture.info.get("transparency")
    if colour is None or picture.mode == "P":
        return ()
    return colour if isinstance(colour, tuple) else (min(colour, 2**depth - 1),)


def _binary_ppm(location: Location, picture: ImageFile.ImageFile) -> Raster | None:
    """Read in place, as Pillow would rescale the values and cut 16-bit colour to 8 bits."""
    codec, _, offset, args = picture.tile[0]
    if not location.path or codec == "ppm_plain" or picture.mode not in ("L", "I", "RGB"):
        return None
    deep = args[-1] > 255 if codec == "ppm" and args else picture.mode == "I"  # type: ignore[operator]
    shape = (picture.height, picture.width, len(picture.getbands()))
    axes = find_axes(location.name, shape, "yxc", ReadOptions())
    dtype = np.dtype(">u2" if deep else "u1")
    return mapped_raster(location.name, location.path, offset, dtype, axes)
