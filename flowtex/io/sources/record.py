"""What flowtex's own outputs say of themselves, so that they read back with classes and place."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.io.image import Class, Colour, Placement
from flowtex.io.sources.raster import Raster
from flowtex.io.units import METRES


def with_record(raster: Raster, record: Mapping[str, Any] | None, whole: bool = True) -> Raster:
    """`raster`, at full resolution, with the facts stored under the key `flowtex`.

    `whole` says that the format holds a whole transform, and not just the size of a pixel.
    """
    if not record:
        return raster
    legend = dict(raster.legend)
    for label, name in record.get("classes", {}).items():
        colour = record.get("colours", {}).get(label)
        known = legend.get(int(label), Class(name)).colour
        legend[int(label)] = Class(name, parse_colour(colour) if colour else known)
    if given := record.get("placement"):
        plane = tuple((axis, position) for axis, position in given.get("plane", ()))
        transform, base = tuple(given["transform"]), tuple(given["base"])
        recorded = Placement(transform, given["crs"], given["unit"], base)
        placement = replace(_current(recorded, raster.placement, whole), plane=plane)
        raster = replace(raster, placement=placement)
    nodata = raster.nodata or ((record["nodata"],) if "nodata" in record else ())
    return replace(raster, legend=legend, nodata=nodata, ours=True)


def _current(recorded: Placement, own: Placement, whole: bool) -> Placement:
    """Other programs copy the record as they crop, warp or calibrate, so the file outranks it."""
    if own == Placement():
        return recorded
    if not whole:
        then, now = (
            np.multiply(p.pixel_size, METRES.get(p.unit or "", 0)) for p in (recorded, own)
        )
        return recorded if not then.any() or np.allclose(then, now, atol=0) else own
    if own.crs and not recorded.crs:
        return own
    if np.allclose(own.transform, recorded.transform, rtol=1e-9, atol=0):
        return replace(recorded, transform=own.transform, crs=own.crs or recorded.crs)
    if own.crs or recorded.crs:
        return own
    from affine import Affine

    base = Affine(*recorded.base) @ ~Affine(*recorded.transform) @ Affine(*own.transform)
    return replace(recorded, transform=own.transform, base=base[:6])


def parse_colour(code: str) -> Colour:
    red, green, blue = bytes.fromhex(code.removeprefix("#"))
    return red, green, blue
