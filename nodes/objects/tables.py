"""Tables of objects and of zones. A block gives sums, which add up to those of the whole."""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations_with_replacement

import numpy as np
import xarray as xr

from flowtex import Context, Intensities, Plane, Table, Valid, Window, reduce
from flowtex_nodes.objects import shapes
from flowtex_nodes.objects.ports import Labels3D, Objects3D, Zones3D
from flowtex_nodes.objects.runs import Runs, as_partial, band_means, joined, split_keys

_NO_IMAGE = Context()
_ZONE = {"ids_of": "zones"}
"""A column with this attribute is written with the zones' names."""
_MOST_CLASSES = 255
"""More ids than this, with no names, number objects."""
_MOST_SPECKLED_CLASSES = 32
_ROW_BYTES = 400
"""The memory of a row of a zone table, by the time it has its names and is written."""


def _object_table(partials: Iterator[xr.Dataset], context: Context = _NO_IMAGE) -> xr.Dataset:
    rows, ruler = joined(partials), context.ruler
    ids, first, group = np.unique(rows["key"] >> 32, True, True)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, len(ids)).astype(float)

    pixels, axes = total(rows["pixels"]), "zyx" if "z" in rows else "yx"
    sums = {axis: total(rows[axis] * rows["pixels"]) / pixels for axis in axes}
    away = {axis: rows.pop(axis) - sums[axis][group] for axis in axes}
    for a, b in combinations_with_replacement(axes, 2):
        sums[a + b] = total(rows.pop(a + b) + rows["pixels"] * away[a] * away[b]) / pixels
    sums |= {name: total(rows.pop(name)) for name in ("size", "border")}
    columns = {
        "id": ids.astype(np.uint32),
        "class": rows["class"][first],
        "pixels": pixels.astype(np.int64),
        **(shapes.of_volumes if "z" in axes else shapes.of_areas)(sums, ruler),
        "on_edge": total(rows["at_edge"]) > 0,
        **band_means(rows, group, len(ids)),
        "unit": np.full(len(ids), ruler.unit),
    }
    table = as_partial(columns)
    if pixels.sum() < 3 * len(ids) and len(np.unique(columns["class"])) > _MOST_SPECKLED_CLASSES:
        table.attrs["notice"] = (
            "its objects have under three pixels each, so this seems to be a picture and not "
            "labels. Give labels to measure, and the picture as --input image=FILE."
        )
    if not len(ids):
        table.attrs["notice"] = "it has no objects, so it adds no row."
    return table.assign(zone=("row", _main_zones(rows), _ZONE)) if "zoned" in rows else table


def _main_zones(rows: dict[str, np.ndarray]) -> np.ndarray:
    """Return, for each object, the zone that holds most of it."""
    keys, group = np.unique(rows["key"], return_inverse=True)
    objects, zones = split_keys(
        keys[np.argsort(-np.bincount(group, rows["pixels"]), kind="stable")]
    )
    return zones[np.unique(objects, return_index=True)[1]]


@reduce(combine=_object_table, grid=1, keeps=7)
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
    context: Context = _NO_IMAGE,
) -> Table:
    """Make a row for each number in `objects`, with its class in `labels`, size, place and shape.

    `length` and `at_edge` come from `object_borders`. With `image`, the table also has each band's
    mean over the pixels that have data, and with `zones`, the zone that holds most of the object.
    Lengths, areas and volumes are in the image's unit.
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
    return as_partial(
        {
            "key": runs.keys,
            "class": runs.sample(labels.data),
            **columns,
            "border": runs.sparse_sum(length.data),
            "at_edge": runs.sparse_sum(at_edge.data) > 0,
            **({} if zones is None else {"zoned": np.ones(len(runs.keys), bool)}),
        }
    )


def _zones_and_classes(keys: np.ndarray, context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Return the zones among some keys, and the classes that each of them is to have a row for."""
    zones, classes = map(np.unique, split_keys(keys))
    listed = context.classes or (classes if len(classes) <= _MOST_CLASSES else ())
    return zones.astype(np.uint64), np.array(listed, np.uint64)


def _for_each_zone(
    rows: dict[str, np.ndarray], overlaps: Mapping[int, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Repeat the rows of each place where zones overlap, once for each of those zones."""
    if not overlaps:
        return rows
    places, labels = split_keys(rows["key"])
    zones = [overlaps.get(place, (place,)) for place in places.tolist()]
    repeated = np.arange(len(zones)).repeat([len(each) for each in zones])
    keys = np.fromiter(chain.from_iterable(zones), np.uint64) << 32 | labels[repeated]
    return {name: column[repeated] for name, column in rows.items()} | {"key": keys}


def _zone_table(partials: Iterator[xr.Dataset], context: Context = _NO_IMAGE) -> xr.Dataset:
    rows = _for_each_zone(joined(partials), context.overlaps)
    zones, classes = _zones_and_classes(rows["key"], context)
    keys = np.union1d(rows["key"], zones[:, None] << 32 | classes)
    group, (zone, label) = keys.searchsorted(rows["key"]), split_keys(keys)
    pixels, area = (np.bincount(group, rows[name], len(keys)) for name in ("pixels", "size"))
    place = zones.searchsorted(zone)
    labelled, whole = (np.bincount(place, each)[place] for each in (area * (label > 0), area))
    size, power = ("volume", "cubic") if context.ruler.spacing else ("area", "square")
    columns = {
        "zone": zone,
        "class": label,
        "pixels": pixels.astype(np.int64),
        size: area,
        "unit": np.full(len(keys), f"{power} {context.ruler.unit}"),
        "share": area / np.where(labelled > 0, labelled, np.nan),
        "coverage": area / np.where(whole > 0, whole, np.nan),
        **band_means(rows, group, len(keys)),
    }
    # A class 0 has a high id here, and is listed first.
    order = np.lexsort((label != [*context.classes, 0][0], zone))
    table = as_partial(columns).isel(row=order[label[order] > 0])
    return table.assign(zone=table["zone"].assign_attrs(_ZONE))


@reduce(combine=_zone_table, grid=1, keeps=8)
def zone_areas(
    labels: Labels3D,
    zones: Zones3D,
    valid: Valid,
    image: Intensities | None = None,
    *,
    window: Window,
    context: Context = _NO_IMAGE,
) -> Table:
    """Make a row for each class in each zone, with its area or, in a volume, its volume.

    `share` is of the zone's labelled area, and `coverage` of all of it, no data included. A class
    that a zone lacks has a row of zeros. With `image`, the table also has each band's mean.
    """
    runs = Runs(zones.data, labels.data * valid.data)
    zone_ids, classes = _zones_and_classes(runs.keys, context)
    partial = as_partial({"key": runs.keys, **runs.amounts(image, window, context)})
    # The table will also have a row of zeros for each class that a zone lacks.
    return partial.assign_attrs(keeps=_ROW_BYTES * len(zone_ids) * len(classes))
