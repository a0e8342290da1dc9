"""Write a tiled TIFF: plain, as OME with a pyramid, or cloud-optimised for a map."""

import json
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import planes_of
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import class_table, cog
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.palette import palette
from flowtex.io.sinks.spool import Spool
from flowtex.io.sinks.stacks import time_and_depth, unless_time_and_depth
from flowtex.io.sinks.tiff_tiles import Tiles
from flowtex.io.sinks.windows import TILE, pyramid_levels, walk_memory
from flowtex.io.units import METRES, SECONDS, SYMBOLS, Length

_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_GDAL_MEMORY = 60_000_000


def _resolution(info: ResultInfo, level: int = 0) -> dict[str, Any]:
    if not (metres := METRES.get(info.placement.unit or "")):
        return {}
    down, across = (0.01 / (size * metres * 2**level) for size in info.placement.pixel_size)
    if max(down, across) >= 2**32:
        return {}
    return {"resolution": (across, down), "resolutionunit": "centimeter"}


def _colours(tiles: Tiles) -> dict[str, Any]:
    """Return the options for a colour table. Pillow cannot open one of 16 bits, but a GIS can."""
    info, most = tiles.info, 2 if tiles.info.placement.on_a_map else 1
    if fmt.unless_one_label_band(info) or tiles.dtype.itemsize > most:
        return {}
    colours = palette(range(256**tiles.dtype.itemsize), info.legend)
    return {"photometric": "palette", "colormap": colours.T.astype(np.uint16) * 257}


def _gdal_tags(info: ResultInfo) -> list[tuple[int, str, int, str, bool]]:
    """Return the tags in which GDAL and QGIS look for band names, no data and the record."""
    root = ElementTree.Element("GDALMetadata")

    def item(text: str, **attributes: str) -> None:
        # GDAL unescapes an item twice.
        ElementTree.SubElement(root, "Item", attributes).text = text.replace("&", "&amp;")

    item(json.dumps(fmt.record(info)), name="flowtex")
    for index, name in enumerate(fmt.output_band_names(info)):
        item(name, name="DESCRIPTION", sample=str(index), role="description")
    if class_table.is_wanted(info):
        item(class_table.room(info.legend), name=class_table.PLACEHOLDER)
    return [
        (_GDAL_METADATA, "s", 0, ElementTree.tostring(root).decode(), True),
        (_GDAL_NODATA, "s", 0, str(info.nodata) if info.labels else "nan", True),
    ]


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    mapped = info.placement.on_a_map
    levels = pyramid_levels(info) if mapped else [Box.of(info.shape)]
    plain = path.with_name("plain.tif") if mapped else path
    shared = {"planarconfig": "separate"} if fmt.band_count(info) > 1 else {}
    first = _hyperstack(info) if info.stack else {**shared, "extratags": _gdal_tags(info)}
    if not mapped and not info.stack:
        first |= {"metadata": {"flowtex": fmt.record(info)}, **_resolution(info)}
    with closing(Spool(path)) as spool:
        tiles = Tiles(spool, info, levels, read, workers)
        overviews = [{**shared, "subfiletype": 1}] * (len(levels) - 1)
        tiles.write(plain, [first | _colours(tiles), *overviews], byteorder="<")
    if mapped:
        cog.convert(plain, path, info, workers)
    if class_table.is_wanted(info):
        class_table.embed(path, info.legend)


def _hyperstack(info: ResultInfo) -> dict[str, Any]:
    """Describe a stack as ImageJ does. tifffile's own mode for that has no 32-bit labels."""
    import tifffile

    axes, page = time_and_depth(info), dict[str, Any]()
    imagej_fields: dict[str, Any] = {}
    if info.placement.unit in METRES:
        imagej_fields["unit"], times = _imagej_unit(info.placement.unit)
        down, across = (1 / (size * times) for size in info.placement.pixel_size)
        page = {"resolution": (across, down), "resolutionunit": "none"}
    if (z := axes.get("z")) and z.step:
        unit, times = _imagej_unit(z.unit)
        imagej_fields |= {"spacing": z.step * times} | (
            {} if unit == imagej_fields.get("unit") else {"zunit": unit}
        )
    elif z and imagej_fields:
        imagej_fields["zunit"] = "pixel"
    if (t := axes.get("t")) and t.step and t.unit in SECONDS:
        imagej_fields["finterval"] = t.step * SECONDS[t.unit]
    names = fmt.output_band_names(info)
    shape = (*(axis.size for axis in axes.values()), len(names), *info.shape[-2:])
    facts = {"Info": json.dumps(fmt.record(info)), "Labels": names * len(planes_of(info.stack))}
    return page | {
        "description": tifffile.imagej_description(
            shape, "".join(axes).upper() + "CYX", **imagej_fields
        ),
        "extratags": tifffile.imagej_metadata_tag(facts, "<"),
    }


def _imagej_unit(unit: str | None) -> tuple[str, float]:
    """Return a symbol in ASCII, and how many of those a `unit` is."""
    return ("nm", 0.1) if unit == "angstrom" else (SYMBOLS.get(unit or "", "pixel"), 1)


def _write_ome(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    facts, count = json.dumps(fmt.record(info)), fmt.band_count(info) * len(planes_of(info.stack))
    axes = time_and_depth(info)
    metadata: dict[str, Any] = {
        "axes": "".join(axes).upper() + ("CYX" if fmt.band_count(info) > 1 else "YX"),
        "Name": info.name,
        "Description": facts,
        "Channel": {"Name": fmt.output_band_names(info)},
    }
    if metres := METRES.get(info.placement.unit or ""):
        microns = metres / 1e-6  # OME's default unit, and the only one that all readers honour
        down, across = info.placement.pixel_size
        metadata |= {"PhysicalSizeX": across * microns, "PhysicalSizeY": down * microns}
        corner = {
            "PositionX": info.placement.transform[2],
            "PositionY": info.placement.transform[5],
        }
        plane = {name: value * microns for name, value in corner.items()}
        metadata["Plane"] = [plane | {f"{name}Unit": "µm" for name in corner}] * count
    if (z := axes.get("z")) and z.step and z.unit in METRES:
        metadata["PhysicalSizeZ"] = Length(z.step, z.unit).to("micrometer")
    if (t := axes.get("t")) and t.step and t.unit in SECONDS:
        metadata["TimeIncrement"] = t.step * SECONDS[t.unit]
    levels = pyramid_levels(info)
    pages = [{"subfiletype": 1, **_resolution(info, level)} for level in range(len(levels))]
    pages[0] |= {"subfiletype": 0, "subifds": len(levels) - 1, "metadata": metadata}
    with closing(Spool(path)) as spool:
        tiles = Tiles(spool, info, levels, read, workers)
        # Each file needs a UUID of its own, and a random one would change the bytes of a rerun.
        content = f"{facts} {info.shape} {tiles.digest()}"
        metadata["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, content))
        tiles.write(path, pages, ome=True)


def _refusal_ome(info: ResultInfo) -> str | None:
    if fmt.band_count(info) > 65_535:
        return f"a TIFF holds 65,535 planes, and {fmt.described(info)}"
    if info.stack and info.placement.on_a_map:
        return "a TIFF holds no stack of maps"
    return unless_time_and_depth(info)


def _refusal(info: ResultInfo) -> str | None:
    if info.placement.crs and not cog.can_name(info.placement.crs):
        return "a GeoTIFF has no way to name the input's projection"
    return _refusal_ome(info)


def _needs(info: ResultInfo) -> fmt.Needs:
    if not info.placement.on_a_map:
        return fmt.Needs(walk_memory(info), 2 * fmt.stored_bytes(info))
    layered = _needs_ome(info)
    # GDAL interleaves the bands, so it holds a tile of each, twice over and compressed.
    return fmt.Needs(
        max(layered.memory, 16 * fmt.band_count(info) * TILE**2) + _GDAL_MEMORY, layered.disk
    )


def _needs_ome(info: ResultInfo) -> fmt.Needs:
    return fmt.Needs(walk_memory(info, len(pyramid_levels(info))), 8 * fmt.stored_bytes(info) // 3)


TIFF = fmt.Format(_refusal, _needs, _write, str.encode)
OME_TIFF = fmt.Format(_refusal_ome, _needs_ome, _write_ome, str.encode)
