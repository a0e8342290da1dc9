"""TIFF and its kin: GeoTIFF, OME-TIFF, ImageJ stacks and slides."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import unescape

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.axes import Axes, find_axes
from flowtex.io.sources.gdal import sidecars, with_gdal_header
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.microscopy import channel_names, microscope_placement
from flowtex.io.sources.pyramid import choose_level, scaled
from flowtex.io.sources.raster import Raster, band_names, check_size, picked, upright
from flowtex.io.sources.record import with_record
from flowtex.io.sources.segments import Segments, chunk_shape

GEO_TAGS = (33550, 33922, 34264, 34735)
"""GeoTIFF's pixel scale, tie points, matrix and keys."""
GDAL_METADATA, GDAL_NODATA = 42112, 42113
JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
WIDEST_STRIP = 4096
LARGEST_CHUNK = 4096**2


def open_tiff(location: Location, options: ReadOptions) -> Raster:
    name = location.name
    # Without `_multifile`, an OME-TIFF could name any other file to be read in its place.
    with location.open() as file, tifffile.TiffFile(file, _multifile=False) as tiff:
        if not tiff.pages:
            raise damaged(name, "it lists no image")
        first = tiff.pages.first
        check_size(name, first.imagelength, first.imagewidth, first.samplesperpixel)
        # The first series is the main image: slides keep thumbnails and labels in later ones.
        series = tiff.series[0]
        levels, page = series.levels, series.keyframe
        axes = _axes(name, series, options)
        full = _described(name, _samples(location, series, axes, 0), page)
        if names := channel_names(tiff, len(full.bands)):
            full = replace(full, bands=names)
        full = replace(full, placement=microscope_placement(tiff))
        mapped = any(tag in page.tags for tag in GEO_TAGS) or sidecars(location)
        if mapped or GDAL_METADATA in page.tags:
            full = with_gdal_header(location, full)
        full = with_record(full, _record(tiff))

        shrink = [
            (
                page.imagelength / level.keyframe.imagelength,
                page.imagewidth / level.keyframe.imagewidth,
            )
            for level in levels
        ]
        placements = [scaled(full.placement, *factors) for factors in shrink]
        raster, level = full, choose_level(name, placements, options)
        if level:
            coarse = _samples(location, levels[level], _axes(name, levels[level], options), level)
            raster = replace(
                _described(name, coarse, levels[level].keyframe),
                bands=full.bands,
                palette=full.palette,
                alpha=full.alpha,
                nodata=full.nodata,
                sidecars=full.sidecars,
                legend=full.legend,
                ours=full.ours,
                placement=placements[level],
            )
        raster = _with_mask(location, tiff, raster)
        # GDAL ignores the orientation, so map coordinates refer to the rows as stored.
        return raster if mapped else upright(raster, page.tags.valueof("Orientation", 1))


def _record(tiff: tifffile.TiffFile) -> dict[str, Any] | None:
    tags = tiff.pages.first.tags
    if "flowtex" in (metadata := tags.valueof(GDAL_METADATA, "")):
        text = ElementTree.fromstring(metadata).findtext("Item[@name='flowtex']", "{}")
        return json.loads(unescape(text, {"&quot;": '"'}))  # GDAL escapes an item twice.
    if tags.valueof("Software") == "flowtex" and tiff.ome_metadata:
        return json.loads(
            ElementTree.fromstring(tiff.ome_metadata).findtext(".//{*}Description", "{}")
        )
    return None


def _axes(name: str, series: TiffPageSeries, options: ReadOptions) -> Axes:
    dims = [{"I": "page", "Q": "page"}.get(axis, axis) for axis in series.axes]
    if dims.count("page") > 1:
        dims = [f"page{n + 1}" if dim == "page" else dim for n, dim in enumerate(dims)]
    return find_axes(name, series.shape, dims, options)


def _samples(location: Location, series: TiffPageSeries, axes: Axes, level: int) -> Raster:
    """The stored numbers, by the cheapest way that the layout allows."""
    page, name = series.keyframe, location.name
    if page.dtype is None or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise FlowtexError(
            f"{name}: cannot decode {page.bitspersample}-bit samples with compression "
            f"{page.compression!r}. Export the image again with deflate, LZW or none."
        )
    dtype = np.dtype(page.dtype)
    if location.path and page.is_final and series.dataoffset is not None:
        stored = dtype.newbyteorder(page.parent.byteorder)
        return mapped_raster(name, location.path, series.dataoffset, stored, axes)
    leading = len(series.shape) - len(page.shape)
    in_page = [leading + page.axes.index(axis) for axis in "YX"]
    if (
        series.shape[leading:] != page.shape
        or [axes.y, axes.x] != in_page
        or page.imagedepth > 1
        or len(series) != math.prod(series.shape[:leading])
    ):
        return _whole(location, series, axes, level)

    chunk = chunk_shape(page)
    check_size(name, axes.height, axes.width, axes.count, chunk)
    # Number each page's samples, and pick among the numbers as a window picks among pixels.
    shape = [1 if axis in in_page else size for axis, size in enumerate(axes.shape)]
    numbers = np.arange(math.prod(shape)).reshape(shape)[axes.index(Box(0, 0, 1, 1))]
    places = [divmod(int(n), page.samplesperpixel) for n in axes.arranged(numbers).ravel()]
    pages = {}
    for number in {number for number, _ in places}:
        if (frame := series[number]) is None:
            raise FlowtexError(f"{name}: this plane is missing, or is kept in another file.")
        pages[number] = Segments(location, frame)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        window = np.empty((len(bands), *box.shape), dtype)
        for number in {places[band][0] for band in bands}:
            rows = [row for row, band in enumerate(bands) if places[band][0] == number]
            pages[number].read(
                box, [places[bands[row]][1] for row in rows], [window[row] for row in rows]
            )
        return window

    windowed = math.prod(chunk) <= LARGEST_CHUNK and (page.is_tiled or axes.width <= WIDEST_STRIP)
    memory = 3 * math.prod(chunk) * page.shaped[-1] * dtype.itemsize  # Encoded, decoded, unpacked.
    if not windowed:
        memory += (
            (1 + (chunk[0] < axes.height)) * chunk[0] * axes.width * axes.count * dtype.itemsize
        )
    return Raster(
        axes.height, axes.width, band_names(axes.count), dtype, fetch, chunk, memory, windowed
    )


def _whole(location: Location, series: TiffPageSeries, axes: Axes, level: int) -> Raster:
    """For an array whose rows or columns run across pages."""
    check_size(location.name, axes.height, axes.width, axes.count, axes.shape)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        with location.open() as file, tifffile.TiffFile(file, _multifile=False) as tiff:
            array = tiff.series[0].levels[level].asarray(maxworkers=1)
        return picked(axes.arranged(array[axes.index(box)]), bands)

    size, names = (axes.height, axes.width), band_names(axes.count)
    return Raster(*size, names, series.dtype, fetch, size, 3 * series.nbytes, windowed=False)


def _described(name: str, raster: Raster, page: TiffPage) -> Raster:
    """`raster` with what the baseline tags say of its colours."""
    models: dict[int, Any] = {
        PHOTOMETRIC.MINISWHITE: "inverted",
        PHOTOMETRIC.MINISBLACK: "plain",
        PHOTOMETRIC.RGB: "plain",
        PHOTOMETRIC.PALETTE: "plain",
        PHOTOMETRIC.MASK: "plain",
        PHOTOMETRIC.SEPARATED: "cmyk"
        if page.samplesperpixel - len(page.extrasamples) == 4
        else "plain",
        PHOTOMETRIC.YCBCR: "plain" if _decodes_to_rgb(page) else "ycbcr",
    }
    photometric = (
        page.photometric if "PhotometricInterpretation" in page.tags else PHOTOMETRIC.MINISBLACK
    )
    if photometric not in models:
        space = getattr(photometric, "name", photometric)
        raise FlowtexError(f"{name}: its colour space is {space}. Convert it to RGB or grey.")
    count, alpha, premultiplied = len(raster.bands), None, False
    names = list(raster.bands)
    if count == page.samplesperpixel:
        for band, extra in enumerate(page.extrasamples, count - len(page.extrasamples)):
            if extra != EXTRASAMPLE.UNSPECIFIED and alpha is None and band > 0:
                alpha, premultiplied = band, extra == EXTRASAMPLE.ASSOCALPHA
                names = list(band_names(count - 1))
                names.insert(band, "alpha")
    nodata, bits = page.tags.valueof(GDAL_NODATA), page.bitspersample
    return replace(
        raster,
        bands=tuple(names),
        model=models[photometric],
        bits=bits if isinstance(bits, int) and raster.dtype.kind in "bu" else None,
        palette=_palette(page) if photometric == PHOTOMETRIC.PALETTE else None,
        lossy=page.compression in JPEG,
        alpha=alpha,
        premultiplied=premultiplied,
        nodata=(float(nodata.replace(",", ".")),) if nodata else (),
    )


def _decodes_to_rgb(page: TiffPage) -> bool:
    return page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS and page.planarconfig == 1


def _palette(page: TiffPage) -> np.ndarray | None:
    """In 8 bits, if that is all it holds: writers store them as they are, or times 256 or 257."""
    if page.colormap is None:
        return None
    colours = page.colormap.T
    if colours.max() < 256:
        return colours.astype(np.uint8)
    return (
        colours
        if (colours % 256).any() and (colours % 257).any()
        else (colours >> 8).astype(np.uint8)
    )


def _with_mask(location: Location, tiff: tifffile.TiffFile, raster: Raster) -> Raster:
    """GDAL's mask band is a page of the same size, in the file or in a `.msk` file beside it."""
    size = raster.height, raster.width
    if len(tiff.series) > 1:
        pages = [level.keyframe for series in tiff.series[1:] for level in series.levels]
        for page in pages:
            if page.is_mask and page.shape == size:
                return replace(raster, mask=_mask(Segments(location, page)))
    beside = Location.of(f"{location.address}.msk")
    if beside.path and beside.path.is_file():
        with beside.reading(), tifffile.TiffFile(beside.path) as masks:
            for level in masks.series[0].levels:
                if level.shape == size:
                    mask = _mask(Segments(beside, level.keyframe))
                    return replace(raster, mask=mask, sidecars=(*raster.sidecars, beside.address))
    return raster


def _mask(segments: Segments) -> Callable[[Box], np.ndarray]:
    def read(box: Box) -> np.ndarray:
        valid = np.empty(box.shape, bool)
        segments.read(box, [0], [valid])
        return valid

    return read
