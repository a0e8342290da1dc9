"""Read the record of classes and placement that flowtex stores in its own outputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.io.image import Class, Colour, Legend, Placement
from flowtex.io.sources.raster import Raster
from flowtex.io.units import METRES


def with_record(raster: Raster, record: Mapping[str, Any] | None, whole: bool = True) -> Raster:
    """Give a raster at full resolution the facts that are stored under the key `flowtex`.

    `whole` says that the format holds a whole transform, and not just the size of a pixel.
    """
    if not record:
        return raster
    numbered = "numbered" in record  # An OME-Zarr also lists the ids that only number objects.
    legend = {**({} if numbered else raster.legend), **recorded_classes(record, raster.legend)}
    if given := record.get("placement"):
        plane = tuple((axis, position) for axis, position in given.get("plane", ()))
        transform, base = tuple(given["transform"]), tuple(given["base"])
        recorded = Placement(transform, given["crs"], given["unit"], base)
        placement = replace(_current(recorded, raster.placement, whole), plane=plane)
        raster = replace(raster, placement=placement)
    nodata = raster.nodata or ((record["nodata"],) if "nodata" in record else ())
    return replace(raster, legend=legend, nodata=nodata, ours=True, numbered=numbered)


def recorded_classes(record: Mapping[str, Any], known: Legend) -> Legend:
    """Return the classes of a record. One with no colour there keeps the one that is `known`."""
    given = {int(n): parse_colour(code) for n, code in record.get("colours", {}).items()}
    colours = {n: each.colour for n, each in known.items()} | given
    return {
        int(n): Class(str(v), colours.get(int(n))) for n, v in record.get("classes", {}).items()
    }


def _current(recorded: Placement, own: Placement, whole: bool) -> Placement:
    """Return the recorded placement, or the file's own if another program has changed that.

    Programs copy the record unchanged when they crop, warp or calibrate a file.
    """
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
