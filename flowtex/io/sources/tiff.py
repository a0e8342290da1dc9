"""TIFF and its kin: GeoTIFF, OME-TIFF, ImageJ stacks and slides."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import unescape

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.axes import Following, find_axes
from flowtex.io.sources.gdal import sidecars, with_gdal_header
from flowtex.io.sources.location import Location
from flowtex.io.sources.microscopy import channel_names, microscope_placement
from flowtex.io.sources.pyramid import choose_level, scaled
from flowtex.io.sources.raster import Raster, upright
from flowtex.io.sources.record import with_record
from flowtex.io.sources.segments import Segments, series_raster
from flowtex.io.sources.tiff_damage import check_header
from flowtex.io.sources.tiff_tags import with_tags

GDAL_TAGS = ("ModelTiepointTag", "ModelTransformationTag", "GeoKeyDirectoryTag", "GDAL_METADATA")

# Damage becomes our own error, so tifffile's remarks need not reach the terminal as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(location: Location, options: ReadOptions) -> Raster:
    # With `_multifile`, an OME-TIFF could name any other file to be read in its place.
    with location.open() as file, TiffFile(file, _multifile=False) as tiff:
        check_header(location.name, tiff)
        main = _main_series(location.name, tiff, options)
        options = replace(options, plane={k: n for k, n in options.plane.items() if k != "series"})
        levels, page = tiff.series[main].levels, tiff.series[main].keyframe
        full = _level(location, levels[0], (main, 0), options)
        names = channel_names(tiff, main, len(full.bands)) or full.bands
        full = replace(full, bands=names, placement=microscope_placement(tiff, main))
        if any(tag in page.tags for tag in GDAL_TAGS) or sidecars(location):
            full = with_gdal_header(location, full)
        full = with_record(full, _record(tiff))

        sizes = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in levels]
        masks = _masks(location, tiff, sizes[0])
        if masks:  # A level without its mask would show no data as data.
            sizes = sizes[: next((n for n, size in enumerate(sizes) if size not in masks), None)]
        placements = [scaled(full.placement, *np.divide(sizes[0], size).tolist()) for size in sizes]
        level = choose_level(location.name, placements, options)
        raster = full
        if level:
            coarse = _level(location, levels[level], (main, level), options)
            raster = replace(
                full.stored_as(coarse), model=coarse.model, placement=placements[level]
            )
        if masks:
            mask = masks[sizes[level]]
            files = (*raster.sidecars, mask.location.address)
            raster = replace(raster, mask=_reader(mask), sidecars=files)
    if raster.placement.on_a_map:  # GDAL ignores the orientation, and so do map coordinates.
        return raster
    return upright(raster, page.tags.valueof("Orientation", 1))


def _main_series(name: str, tiff: TiffFile, options: ReadOptions) -> int:
    """The largest image, as slides keep a thumbnail and a label beside it."""
    pages = [series.keyframe for series in tiff.series]
    areas = [0 if page.is_mask else page.imagelength * page.imagewidth for page in pages]
    if "series" not in options.plane and areas.count(max(areas)) == 1:
        return areas.index(max(areas))
    asked = (options.image if isinstance(options, Following) else options).plane.get("series")
    if asked is None or not 0 <= asked < len(areas):
        raise FlowtexError(
            f"{name}: it holds {len(areas)} separate images. Pick one with --plane series=0, "
            f"up to {len(areas) - 1}."
        )
    return asked


def _level(
    location: Location, series: TiffPageSeries, which: tuple[int, int], options: ReadOptions
) -> Raster:
    dims = ["page" if axis in "IQ" else axis for axis in series.axes]
    if dims.count("page") > 1:
        dims = [f"page{place}" if dim == "page" else dim for place, dim in enumerate(dims, 1)]
    axes = find_axes(location.name, series.shape, dims, options)
    return with_tags(location, series_raster(location, series, axes, which), series.keyframe)


def _record(tiff: TiffFile) -> dict[str, Any] | None:
    tags = tiff.pages.first.tags
    if "flowtex" in (metadata := tags.valueof("GDAL_METADATA", "")):
        text = ElementTree.fromstring(metadata).findtext("Item[@name='flowtex']", "{}")
        return json.loads(unescape(text, {"&quot;": '"'}))  # GDAL escapes an item twice.
    if tags.valueof("Software") == "flowtex" and tiff.ome_metadata:
        ome = ElementTree.fromstring(tiff.ome_metadata)
        return json.loads(ome.findtext(".//{*}Description", "{}"))
    return None


def _masks(location: Location, tiff: TiffFile, size: tuple[int, int]) -> dict[Any, Segments]:
    """GDAL's mask band at each size: further pages of the file, or a `.msk` file beside it."""
    pages = [level.keyframe for series in tiff.series for level in series.levels]
    masks = {page.shape: Segments(location, page) for page in pages if page.is_mask and page.index}
    beside = Location.of(f"{location.address}.msk")
    if not masks and beside.path and beside.path.is_file():
        with beside.reading(), TiffFile(beside.path) as file:
            masks = {page.shape: Segments(beside, page) for page in file.pages}
    return masks if size in masks else {}


def _reader(mask: Segments) -> Callable[[Box], np.ndarray]:
    def read(box: Box) -> np.ndarray:
        valid = np.empty(box.shape, bool)
        mask.read(box, [(0, valid)])
        return valid

    return read
