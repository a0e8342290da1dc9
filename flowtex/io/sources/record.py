"""What flowtex's own outputs say of themselves, so that they read back with classes and place."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowtex.io.image import Class, Colour, Placement
from flowtex.io.sources.raster import Raster


def with_record(raster: Raster, record: Mapping[str, Any] | None) -> Raster:
    """`raster`, at full resolution, with the facts stored under the key `flowtex`."""
    if not record:
        return raster
    legend = dict(raster.legend)
    for label, name in record.get("classes", {}).items():
        colour = record.get("colours", {}).get(label)
        known = legend.get(int(label), Class(name)).colour
        legend[int(label)] = Class(name, parse_colour(colour) if colour else known)
    placement = raster.placement
    if given := record.get("placement"):
        transform, base = tuple(given["transform"]), tuple(given["base"])
        # GDAL copies the record when it crops or warps, and then its own transform is the truth.
        if not placement.crs or placement.transform == transform:
            placement = Placement(transform, given["crs"], given["unit"], base)
    return replace(raster, placement=placement, legend=legend, ours=True)


def parse_colour(code: str) -> Colour:
    red, green, blue = bytes.fromhex(code.removeprefix("#"))
    return red, green, blue
