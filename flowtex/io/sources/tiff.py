"""Open a TIFF, choosing among its images and among tifffile, GDAL and OpenSlide to read it."""

import json
import logging
import re
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from flowtex.errors import FlowtexError
from flowtex.io.image import Placement, ReadOptions
from flowtex.io.sources import microscopy
from flowtex.io.sources.axes import (
    PAGE,
    PAGE_OR_CHANNEL,
    Axes,
    find_axes,
    image_options,
)
from flowtex.io.sources.headers import (
    Spacings,
    is_first_plane,
    parsed_once,
    placement_of,
    with_spacing,
    without_series,
)
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import PREVIEWS, Raster, band_names
from flowtex.io.sources.record import with_record
from flowtex.io.sources.segments import series_raster
from flowtex.io.sources.tiff_damage import check_header
from flowtex.io.sources.tiff_tags import with_tags

GDAL_TAGS = {33550, 33922, 34264, 34735, 42112, 42113}
"""These tags hold georeferencing, or GDAL's own metadata and no-data value."""
NDPI_DEPTH = 65424
QUICK = (COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.ZSTD)

# Damage becomes our own error, so tifffile's remarks need not reach the terminal as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())
log = logging.getLogger(__name__)


def open_tiff(location: Location, options: ReadOptions) -> Raster:
    tiff, companions = parsed_once(location, options, partial(_parsed, location))
    if tiff is None:
        from flowtex.io.sources.slides import open_slide

        return open_slide(location, options)
    with tiff.filehandle.lock, closing(tiff):  # The planes of a stack share it.
        tiff.filehandle.open()
        main = _main_series(location.name, tiff, options)
        series, spacings = tiff.series[main], microscopy.spacings(tiff, main)
        raster, page = (
            _samples(location, tiff, main, without_series(options), spacings),
            series.keyframe,
        )
        if raster.placement == Placement():
            placement = replace(placement_of(spacings), plane=raster.placement.plane)
            raster = replace(raster, placement=placement)
        if (imagej := tiff.imagej_metadata or {}).get("cf") == 0:  # A straight line calibrates it.
            line = imagej.get("c1", 1), imagej.get("c0", 0)
            raster = replace(raster, scaling=(line,) * len(raster.bands))
        elif "cf" in imagej:
            log.warning(f"{location.name}: Fiji's calibration curve is not applied to its values")
        names, count = microscopy.channel_names(tiff, main), len(raster.bands)
        pages = series if series.is_multifile and is_first_plane(options) else ()
        others = {each.parent.filehandle.path for each in pages if each and each.parent is not tiff}
        return replace(
            with_record(raster, _record(tiff), whole=False),
            bands=band_names(count, names) if len(names) == count else raster.bands,
            measured=tiff.is_imagej or tiff.is_ome or page.is_svs or page.is_fei or page.is_sem,
            orientation=page.tags.valueof("Orientation", 1),
            sidecars=(*raster.sidecars, *companions, *sorted(others - set(raster.sidecars))),
        )


def _parsed(location: Location) -> tuple[TiffFile | None, list[str]]:
    """Return the file, or None if only OpenSlide can put it together, and any OME companion."""
    with TiffFile(file := location.path or location.open()) as tiff:
        first = tiff.pages.first
        if first.is_ndpi and any(page.aspage().tags.valueof(NDPI_DEPTH) for page in tiff.pages):
            log.warning(f"{location.name}: of its focal planes, only the one at 0 is read")
        if first.is_ndpi or ((first.is_philips or first.is_bif) and location.path):
            return None, []
        check_header(location.name, tiff)
        companion = microscopy.companion_of(location, tiff)
        if tiff.is_mmstack and tiff.series[0].kind == "mmstack":
            tiff.series = [microscopy.own_position(tiff)]
        elif tiff.is_ome and (ome := microscopy.own_ome(location, tiff, companion)):
            tiff = TiffFile(file, offset=0, omexml=ome)
    tiff.filehandle.set_lock(True)
    return tiff, [str(companion)] if companion else []


def _samples(
    location: Location, tiff: TiffFile, main: int, options: ReadOptions, spacings: Spacings
) -> Raster:
    """Choose the library that reads the pixels.

    GDAL reads a map and whatever needs libtiff, unless the file has axes that GDAL does not know.
    """
    series, page = tiff.series[main], tiff.series[main].keyframe
    levels = series.levels if options.coarser else [series]
    mapped = not page.is_svs and (GDAL_TAGS & set(page.tags.keys()) or location.sidecars())
    masked = any(each.keyframe.is_mask for each in tiff.series[1:])
    one_page = page is tiff.pages.first and series.shape == page.shape and page.imagedepth == 1
    axes = _axes(location, series, options, spacings)
    by_gdal = one_page and (mapped or masked or _needs_libtiff(page))
    if by_gdal and axes == _axes(location, series, ReadOptions(), spacings):
        return _by_gdal(location, levels, options)
    full, *coarser = (_by_tifffile(location, level, options) for level in levels)
    if mapped:
        from flowtex.io.sources.gdal import with_georeferencing

        full = with_georeferencing(full, location, "GTiff")
    return replace(full, levels=tuple(coarser), hyperstack=axes.hyperstack)


def _needs_libtiff(page: TiffPage) -> bool:
    """Tell whether tifffile would misread a page.

    It ignores the mask of LERC, and takes any JPEG of three samples for YCbCr.
    """
    unusual = page.photometric == PHOTOMETRIC.MINISBLACK or page.planarconfig == 2
    jpeg = page.compression == COMPRESSION.JPEG and page.bitspersample == 8
    return page.compression == COMPRESSION.LERC or (jpeg and unusual and page.samplesperpixel > 1)


def _by_gdal(location: Location, levels: list[TiffPageSeries], options: ReadOptions) -> Raster:
    """Take the metadata from GDAL, but decode the common codecs with tifffile, which is quicker."""
    from flowtex.io.sources.gdal import open_gdal

    raster, page = open_gdal(location, options, "GTiff"), levels[0].keyframe
    own = {level.keyframe.shaped[2:4]: level for level in levels}

    def quickly(level: Raster) -> Raster:
        if (series := own.get((level.height, level.width))) is None:
            return level
        key = series.keyframe
        ycbcr = key.compression == COMPRESSION.JPEG and key.photometric == PHOTOMETRIC.YCBCR
        quick = key.compression in QUICK or ycbcr
        if not quick or not all(key.databytecounts) or key.photometric == PHOTOMETRIC.SEPARATED:
            return level
        quicker = level.stored_as(_by_tifffile(location, series, options))
        return replace(quicker, batch=level.batch) if level.mask else quicker

    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        raster = replace(raster, alpha_kind="premultiplied")
    return replace(quickly(raster), levels=tuple(map(quickly, raster.levels)))


def _by_tifffile(location: Location, series: TiffPageSeries, options: ReadOptions) -> Raster:
    raster = series_raster(location, series, _axes(location, series, options, {}))
    return with_tags(location, raster, series.keyframe)


def _axes(
    location: Location, series: TiffPageSeries, options: ReadOptions, spacings: Spacings
) -> Axes:
    """Find the axes, some of which the writer may have called channels without being told to.

    tifffile does so with any 3 or 4 planes, and with any planes at all in a file for ImageJ.
    """
    names = dict.fromkeys("IQ", PAGE)
    if series.kind == "shaped" and not series.axes.endswith("S"):
        names["S"] = PAGE_OR_CHANNEL
    elif series.kind == "imagej" and options.ids:
        names["C"] = PAGE_OR_CHANNEL
    dims = [names.get(axis, axis) for axis in series.axes]
    return find_axes(location.name, series.shape, dims, options, partial(with_spacing, spacings))


def _main_series(name: str, tiff: TiffFile, options: ReadOptions) -> int:
    """Pick the largest image if the others are previews, as a slide's thumbnail and label are."""
    pages = [series.keyframe for series in tiff.series]
    areas = [0 if page.is_mask else page.imagelength * page.imagewidth for page in pages]
    least = min(max(areas) / 4, 2048**2)
    previews = [each.keyframe.is_reduced or re.search(PREVIEWS, each.name) for each in tiff.series]
    images = [n for n, area in enumerate(areas) if area >= (max(areas) if previews[n] else least)]
    if "series" not in options.plane and len(images) == 1:
        if any(area and not previews[n] for n, area in enumerate(areas) if n not in images):
            log.warning(f"{name}: a smaller image in it is left out; --plane series= picks any one")
        return images[0]
    asked = options.plane.get("series", image_options(options).plane.get("series"))
    if asked is None or not 0 <= asked < len(areas):
        raise FlowtexError(
            f"{name}: it holds {len(areas)} separate images. Pick one with --plane series=0, "
            f"up to {len(areas) - 1}."
        )
    return asked


def _record(tiff: TiffFile) -> dict[str, Any] | None:
    if tiff.pages.first.software != "flowtex":
        return None
    if tiff.ome_metadata:
        return json.loads(
            microscopy.parse_xml(tiff.ome_metadata).findtext("*/{*}Description", "{}")
        )
    return json.loads((tiff.imagej_metadata or {}).get("Info", "{}"))
