"""Make the tables of areas and of counts, which have a row for each class in each zone."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import xarray as xr

from flowtex import Context, Intensities, KeptClasses, Table, Valid, Value, Window, reduce
from flowtex_nodes.objects.ports import NO_IMAGE, Labels3D, Objects3D, Zones3D
from flowtex_nodes.objects.runs import (
    Columns,
    Runs,
    as_table,
    columns_of,
    concatenate_rows,
    ratio,
    split_keys,
    sums_by_group,
)

ZONE = {"ids_of": "zones"}
"""A column with this attribute is written with the zones' names."""
_MOST_CLASSES = 255
"""Unnamed ids are taken to number objects, and not classes, if there are more than this."""
_ROW_BYTES, _COLUMN_BYTES = 80, 12
"""A row takes `_ROW_BYTES` of memory until it is written, and `_COLUMN_BYTES` for each sum."""


def _claiming_zeros(partials: Iterator[xr.Dataset], listed: Sequence[int]) -> Iterator[Columns]:
    """Yield the blocks' rows, and tell the run how much memory the rows of zeros will take."""
    zones, classes, claimed = set[int](), set(listed), 0
    for partial in partials:
        for seen, ids in zip((zones, classes), split_keys(partial["key"].data), strict=True):
            seen.update(ids.tolist())
        rows = len(zones) * len(classes) if listed or len(classes) <= _MOST_CLASSES else 0
        partial.attrs["keeps"] = (rows - claimed) * (_ROW_BYTES + _COLUMN_BYTES * len(partial))
        claimed = rows
        yield columns_of(partial)


def _for_each_zone(rows: Columns, overlaps: Mapping[int, tuple[int, ...]]) -> Columns:
    """Repeat the rows of each place where zones overlap, once for each of those zones."""
    if not overlaps:
        return rows
    places, labels = split_keys(rows["key"])
    zones = [overlaps.get(place, (place,)) for place in places.tolist()]
    repeated = np.arange(len(zones)).repeat([len(each) for each in zones])
    keys = np.fromiter(chain.from_iterable(zones), np.uint64) << 32 | labels[repeated]
    return {name: column[repeated] for name, column in rows.items()} | {"key": keys}


def _totals(partials: Iterator[xr.Dataset], listed: Sequence[int], context: Context) -> Columns:
    """Add up the blocks' rows by `zone` and `class`, with zeros where a zone lacks a class."""
    rows = _for_each_zone(concatenate_rows(_claiming_zeros(partials, listed)), context.overlaps)
    zones, classes = map(np.unique, split_keys(rows["key"]))
    every = np.array(listed or (classes if len(classes) <= _MOST_CLASSES else ()), np.uint64)
    keys = np.union1d(rows["key"], zones.astype(np.uint64)[:, None] << 32 | every)
    sums = sums_by_group(rows, keys.searchsorted(rows.pop("key")), len(keys))
    return dict(zip(("zone", "class"), split_keys(keys), strict=True)) | sums


def _in_zone(totals: Columns, values: np.ndarray) -> np.ndarray:
    """Return, for each row, the sum of `values` over all the rows of its zone."""
    first = totals["zone"].searchsorted(totals["zone"])
    return np.bincount(first, values)[first]


def _labelled_rows(columns: Columns, context: Context) -> xr.Dataset:
    """Return a table without the rows of unlabelled pixels. `columns` is emptied."""
    # A class 0 has a high id here, and is listed first.
    order = np.lexsort((columns["class"] != [*context.classes, 0][0], columns["zone"]))
    order = order[columns["class"][order] > 0]
    table = as_table(
        {n: columns.pop(n)[order] if columns[n].ndim else columns[n] for n in list(columns)}
    )
    table["zone"].attrs = ZONE
    return table


def _size_and_unit(context: Context) -> tuple[str, str]:
    size, power = ("volume", "cubic") if context.ruler.spacing else ("area", "square")
    return size, f"{power} {context.ruler.unit}"


def _zone_table(
    partials: Iterator[xr.Dataset], classes: Sequence[int] = (), context: Context = NO_IMAGE
) -> xr.Dataset:
    totals, (size, unit) = (
        _totals(partials, context.classes or classes, context),
        _size_and_unit(context),
    )
    totals = {
        **{name: totals[name] for name in ("zone", "class", "pixels")},
        size: totals["size"],
        "unit": np.array(unit),
        "share": ratio(totals["size"], _in_zone(totals, totals["size"] * (totals["class"] > 0))),
        "coverage": ratio(totals["size"], _in_zone(totals, totals["size"])),
        **{name: totals[name] for name in totals if name.startswith("mean_")},
    }
    table = _labelled_rows(totals, context)
    if context.numbered:
        table.attrs["notice"] = "this table has areas. To count objects, give --output counts."
    return table


@reduce(combine=_zone_table, grid=1, keeps=8)
def zone_areas(
    labels: Labels3D,
    zones: Zones3D,
    valid: Valid,
    image: Intensities | None = None,
    *,
    classes: KeptClasses = (),
    window: Window,
    context: Context = NO_IMAGE,
) -> Table:
    """Make a row for each class in each zone, with its area or, in a volume, its volume.

    `share` is of the zone's labelled area, and `coverage` of all of it, no data included. A class
    that a zone lacks has a row of zeros. With `image`, the table also has each band's mean.

    classes
        The classes that `labels` may hold. If they have no names, an absent one needs this to
        get its rows of zeros.
    """
    runs = Runs(zones.data, context.class_ids(labels.data) * valid.data)
    return as_table({"key": runs.keys, **runs.amounts(image, window, context)})


def _count_table(partials: Iterator[xr.Dataset], context: Context = NO_IMAGE) -> xr.Dataset:
    first = next(partials)
    totals = _totals(chain([first], partials), context.classes, context)
    (size, unit), count = _size_and_unit(context), totals["count"]
    area = _in_zone(totals, totals.pop("size"))
    totals |= {
        "count": count.astype(np.int64),
        "share": ratio(count, _in_zone(totals, count * (totals["class"] > 0))),
        "density": ratio(count, area),
        f"measured_{size}": area,
        "unit": np.array(unit),
    }
    table = _labelled_rows(totals, context)
    if first.attrs["one_class"]:
        table["class"] = (), "all"
    return table if first.attrs["zoned"] else table.drop_vars("zone")


@reduce(combine=_count_table, grid=1, keeps=8)
def count_objects(
    objects: Objects3D,
    table: Value,
    valid: Valid,
    zones: Zones3D | None = None,
    numbering: Value | None = None,
    *,
    window: Window,
    context: Context = NO_IMAGE,
) -> Table:
    """Count the objects of each class in each zone or, with no zones, in the whole image.

    `table` has the objects' rows. A row of the result has the `count`, its `share` of the zone's
    objects, and its `density` in the part of the zone that has data. A class that a zone lacks has
    a count of 0. Objects with no classes are counted as `all`. `numbering` is the value of
    `connected_regions`, which tells whether the ids in `class` only numbered the objects.
    """
    rows = columns_of(table)
    numbered = numbering is not None and numbering.attrs["numbered"]
    one_class = not context.classes and (numbered or not len(rows["id"]))
    # The first block counts all the objects, and the others only measure the zones.
    own = slice(0 if any(span.start for span in window.box.slices) else None)
    zone = np.ones_like(rows["id"][own]) if zones is None else rows["zone"][own]
    keys = zone.astype(np.uint64) << 32 | (1 if one_class else rows["class"][own])
    keys, counts = np.unique(keys[zone > 0], return_counts=True)

    runs = Runs(np.ones(objects.shape, np.uint8) if zones is None else zones.data, valid.data)
    places, has_data = split_keys(runs.keys)
    sizes = runs.amounts(None, window, context)["size"] * has_data
    areas = {"key": places.astype(np.uint64) << 32 | one_class, "count": 0 * sizes, "size": sizes}
    columns = concatenate_rows([areas, {"key": keys, "count": counts, "size": np.zeros(len(keys))}])
    return as_table(columns).assign_attrs(one_class=one_class, zoned=zones is not None)
