"""Tables with a row for each class in each zone: of areas, and of counts of objects."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex import Context, Intensities, Table, Valid, Value, Window, reduce
from flowtex_nodes.objects.ports import NO_IMAGE, Labels3D, Objects3D, Zones3D
from flowtex_nodes.objects.runs import (
    Columns,
    Runs,
    as_table,
    columns_of,
    concatenate_rows,
    means_by_group,
    ratio,
    split_keys,
    sum_by_group,
)

ZONE = {"ids_of": "zones"}
"""A column with this attribute is written with the zones' names."""
_MOST_CLASSES = 255
"""Unnamed ids are taken to number objects, and not classes, if there are more than this."""
_ROW_BYTES = 120
"""A row of a zone table takes this much memory by the time that it is written."""


def _zones_and_classes(keys: np.ndarray, context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Return the zones among some keys, and the classes that each of them is to have a row for."""
    zones, classes = map(np.unique, split_keys(keys))
    listed = context.classes or (classes if len(classes) <= _MOST_CLASSES else ())
    return zones.astype(np.uint64), np.array(listed, np.uint64)


def _as_partial(columns: Columns, context: Context) -> xr.Dataset:
    zones, classes = _zones_and_classes(columns["key"], context)
    # The table will also have a row of zeros for each class that a zone lacks.
    return as_table(columns).assign_attrs(keeps=_ROW_BYTES * len(zones) * len(classes))


def _for_each_zone(rows: Columns, overlaps: Mapping[int, tuple[int, ...]]) -> Columns:
    """Repeat the rows of each place where zones overlap, once for each of those zones."""
    if not overlaps:
        return rows
    places, labels = split_keys(rows["key"])
    zones = [overlaps.get(place, (place,)) for place in places.tolist()]
    repeated = np.arange(len(zones)).repeat([len(each) for each in zones])
    keys = np.fromiter(chain.from_iterable(zones), np.uint64) << 32 | labels[repeated]
    return {name: column[repeated] for name, column in rows.items()} | {"key": keys}


class _Totals(NamedTuple):
    """This groups the blocks' rows by zone and class, with a group for absent classes too."""

    rows: Columns
    group: np.ndarray
    zone: np.ndarray
    label: np.ndarray

    @classmethod
    def of(cls, rows: Columns, context: Context) -> "_Totals":
        rows = _for_each_zone(rows, context.overlaps)
        zones, classes = _zones_and_classes(rows["key"], context)
        keys = np.union1d(rows["key"], zones[:, None] << 32 | classes)
        return cls(rows, keys.searchsorted(rows["key"]), *split_keys(keys))

    def sum(self, name: str) -> np.ndarray:
        return sum_by_group(self.rows, name, self.group, len(self.zone))

    def in_zone(self, values: np.ndarray) -> np.ndarray:
        """Return, for each group, the sum of `values` over all the groups of its zone."""
        first = self.zone.searchsorted(self.zone)
        return np.bincount(first, values)[first]

    def table(self, columns: Columns, context: Context) -> xr.Dataset:
        """Return a table with a row for each group, except those of unlabelled pixels."""
        # A class 0 has a high id here, and is listed first.
        order = np.lexsort((self.label != [*context.classes, 0][0], self.zone))
        order = order[self.label[order] > 0]
        for name in (name for name in columns if columns[name].ndim):
            columns[name] = columns[name][order]
        zone = "row", self.zone[order], ZONE
        return xr.Dataset({"zone": zone, "class": ("row", self.label[order])}).assign(
            as_table(columns)
        )


def _size_and_unit(context: Context) -> tuple[str, str]:
    size, power = ("volume", "cubic") if context.ruler.spacing else ("area", "square")
    return size, f"{power} {context.ruler.unit}"


def _zone_table(partials: Iterator[xr.Dataset], context: Context = NO_IMAGE) -> xr.Dataset:
    totals = _Totals.of(concatenate_rows(map(columns_of, partials)), context)
    area, (size, unit) = totals.sum("size"), _size_and_unit(context)
    columns = {
        "pixels": totals.sum("pixels").astype(np.int64),
        size: area,
        "unit": np.array(unit),
        "share": ratio(area, totals.in_zone(area * (totals.label > 0))),
        "coverage": ratio(area, totals.in_zone(area)),
        **means_by_group(totals.rows, totals.group, len(area)),
    }
    table = totals.table(columns, context)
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
    window: Window,
    context: Context = NO_IMAGE,
) -> Table:
    """Make a row for each class in each zone, with its area or, in a volume, its volume.

    `share` is of the zone's labelled area, and `coverage` of all of it, no data included. A class
    that a zone lacks has a row of zeros. With `image`, the table also has each band's mean.
    """
    runs = Runs(zones.data, context.class_ids(labels.data) * valid.data)
    return _as_partial({"key": runs.keys, **runs.amounts(image, window, context)}, context)


def _count_table(partials: Iterator[xr.Dataset], context: Context = NO_IMAGE) -> xr.Dataset:
    first = next(partials)
    totals = _Totals.of(concatenate_rows(map(columns_of, chain([first], partials))), context)
    count, area = totals.sum("count"), totals.in_zone(totals.sum("size"))
    size, unit = _size_and_unit(context)
    columns = {
        "count": count.astype(np.int64),
        "share": ratio(count, totals.in_zone(count * (totals.label > 0))),
        "density": ratio(count, area),
        f"measured_{size}": area,
        "unit": np.array(unit),
    }
    table = totals.table(columns, context)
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
    classes = rows["class"][own]
    zone = (
        np.ones(len(classes), np.uint64) if zones is None else rows["zone"][own].astype(np.uint64)
    )
    keys = zone << 32 | (1 if one_class else classes)
    keys, counts = np.unique(keys[zone > 0], return_counts=True)

    runs = Runs(np.ones(objects.shape, np.uint8) if zones is None else zones.data, valid.data)
    places, has_data = split_keys(runs.keys)
    sizes = runs.amounts(None, window, context)["size"] * has_data
    areas = {"key": places.astype(np.uint64) << 32 | one_class, "count": 0 * sizes, "size": sizes}
    columns = concatenate_rows([areas, {"key": keys, "count": counts, "size": np.zeros(len(keys))}])
    return _as_partial(columns, context).assign_attrs(one_class=one_class, zoned=zones is not None)
