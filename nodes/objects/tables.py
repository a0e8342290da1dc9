"""Build the table of objects, from the sums and moments of their parts in each block."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations_with_replacement

import numpy as np
import xarray as xr

from flowtex import Context, Intensities, Plane, Table, Valid, Window, reduce
from flowtex_nodes.objects import shapes
from flowtex_nodes.objects.ports import NO_IMAGE, Labels3D, Objects3D, Zones3D
from flowtex_nodes.objects.runs import (
    Columns,
    Runs,
    as_table,
    columns_of,
    concatenate_rows,
    split_keys,
    sums_by_group,
)
from flowtex_nodes.objects.zones import ZONE


def _object_table(partials: Iterator[xr.Dataset], context: Context = NO_IMAGE) -> xr.Dataset:
    rows, ruler = concatenate_rows(map(columns_of, partials)), context.ruler
    zoned = rows.pop("zoned", None) is not None
    zones = {"zone": ("row", _main_zones(rows, context.overlaps), ZONE)} if zoned else {}
    sums = _sums_by_object(rows)
    on_edge, axes = sums.pop("at_edge") > 0, "zyx" if "z" in sums else "yx"
    columns = {
        **{name: sums[name] for name in ("id", "class", "pixels")},
        **(shapes.volume_columns if "z" in axes else shapes.planar_columns)(sums, ruler),
        "on_edge": on_edge,
        **{name: sums[name] for name in sums if name.startswith("mean_")},
        "unit": np.array(ruler.unit),
        **{f"_{axis}": sums[axis] for axis in axes},
    }
    return as_table(columns).assign(zones)


def _sums_by_object(rows: Columns) -> Columns:
    """Join the parts of each object, with their moments about its centroid. `rows` is emptied."""
    ids, first, group = np.unique(split_keys(rows.pop("key"))[0], True, True)
    own, axes = {"id": ids, "class": rows.pop("class")[first]}, "zyx" if "z" in rows else "yx"
    pixels, away = np.bincount(group, rows["pixels"]), {axis: rows.pop(axis) for axis in axes}
    for axis in axes:
        own[axis] = np.bincount(group, away[axis] * rows["pixels"]) / pixels
        away[axis] -= own[axis][group]
    for a, b in combinations_with_replacement(axes, 2):
        own[a + b] = (
            np.bincount(group, rows.pop(a + b) + rows["pixels"] * away[a] * away[b]) / pixels
        )
    return own | sums_by_group(rows, group, len(ids))


def _main_zones(rows: Columns, overlaps: Mapping[int, tuple[int, ...]]) -> np.ndarray:
    """Return, for each object, the id of the zone or of the overlap of zones that it counts for."""
    keys, group = np.unique(rows["key"], return_inverse=True)
    pixels, (objects, places) = np.bincount(group, rows["pixels"]), split_keys(keys)
    _, starts, counts = np.unique(objects, return_index=True, return_counts=True)
    found = places[np.lexsort((-pixels, objects))[starts]]
    for row in np.flatnonzero(counts > 2) if overlaps else ():
        own = slice(starts[row], starts[row] + counts[row])
        shares = dict(zip(places[own].tolist(), pixels[own].tolist(), strict=True))
        found[row] = _main_place(shares, overlaps)
    return found


def _main_place(pixels: dict[int, float], overlaps: Mapping[int, tuple[int, ...]]) -> int:
    """Choose the place that an object counts for, given how many pixels it has in each.

    A place is a zone, an overlap of zones, or 0 for outside. The zone that holds most of the object
    is chosen first, and then the choice is repeated within it. Simply taking the largest place
    would let a small inner zone change the count of the zone around it.
    """
    zones = {place: set(overlaps.get(place, (place,))) - {0} for place in pixels}
    while len(zones) > 1:
        totals = Counter[int]()
        for place, around in zones.items():
            totals.update(dict.fromkeys(around or {0}, pixels[place]))
        if not (chosen := min(totals, key=lambda zone: (-totals[zone], zone))):
            return next(place for place, around in zones.items() if not around)
        zones = {place: around - {chosen} for place, around in zones.items() if chosen in around}
    return next(iter(zones))


@reduce(combine=_object_table, grid=1, keeps=2.5)
def measure_objects(
    labels: Labels3D,
    objects: Objects3D,
    length: Plane,
    at_edge: Labels3D,
    valid: Valid,
    image: Intensities | None = None,
    zones: Zones3D | None = None,
    *,
    window: Window,
    context: Context = NO_IMAGE,
) -> Table:
    """Make a row for each number in `objects`, with its class in `labels`, size, place and shape.

    `length` and `at_edge` come from `object_borders`. With `image`, the table also has each band's
    mean over the pixels that have data, and with `zones`, the zone that holds most of the object.
    Lengths, areas and volumes are in the image's unit. The columns `_y` and `_x`, which are not
    written, have the centroid in pixels.
    """
    runs = Runs(objects.data * valid.data, None if zones is None else zones.data)
    columns, lengths, away = runs.amounts(image, window, context), runs.lengths, {}
    axes = map(str, objects.dims)
    for axis, starts, span in zip(axes, runs.places, window.box.slices, strict=True):
        middles = starts + (lengths - 1) / 2 if axis == "x" else starts
        mean = runs.total(middles * lengths) / columns["pixels"]
        columns[axis], away[axis] = mean + span.start, middles - mean[runs.group]
    for a, b in combinations_with_replacement(away, 2):
        columns[a + b] = runs.total(lengths * away[a] * away[b])
    columns["xx"] += runs.total(lengths * (lengths**2 - 1) / 12)  # The spread within each run.
    return as_table(
        {
            "key": runs.keys,
            "class": context.class_ids(runs.sample(labels.data)),
            **columns,
            "border": runs.sum(length.data),
            "at_edge": runs.sum(at_edge.data) > 0,
            **({} if zones is None else {"zoned": np.ones(len(runs.keys), bool)}),
        }
    )
