"""Tables of objects and of zones. A block gives sums, which add up to those of the whole."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from flowtex import Channels, Context, Labels, Objects, Plane, Ruler, Table, Valid, Window, reduce
from flowtex_nodes.objects.runs import Runs, as_partial, band_means, joined, split_keys

_NO_IMAGE = Context()
_ZONE = {"ids_of": "zones"}
"""So that the column is written with the zones' names."""
_MOST_CLASSES = 255
"""More ids than this, with no names, number objects."""
_MOST_SPECKLED_CLASSES = 32
_AT_ONCE = 2**16


def _object_table(partials: Iterator[xr.Dataset], context: Context = _NO_IMAGE) -> xr.Dataset:
    rows, ruler = joined(partials), context.ruler
    ids, first, group = np.unique(rows["key"] >> 32, True, True)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, len(ids)).astype(float)

    pixels, area = total(rows["pixels"]), total(rows["area"])
    y, x = (total(rows[axis] * rows["pixels"]) / pixels for axis in "yx")
    away = {"y": rows.pop("y") - y[group], "x": rows.pop("x") - x[group]}
    spreads = [
        total(rows.pop(a + b) + rows["pixels"] * away[a] * away[b]) / pixels
        for a, b in ("yy", "yx", "xx")
    ]
    major, minor, stretch = _shapes(y, x, spreads, ruler)
    columns = {
        "id": ids.astype(np.uint32),
        "class": rows["class"][first],
        "pixels": pixels.astype(np.int64),
        "area": area,
        "diameter": np.sqrt(4 * area / np.pi),
        "perimeter": total(rows["length"]) * stretch,
        **dict(zip("yx", ruler.places(y, x), strict=True)),
        "major_axis": major,
        "minor_axis": minor,
        "eccentricity": np.sqrt(
            1 - np.divide(minor, major, np.ones(len(ids)), where=major > 0) ** 2
        ),
        "on_edge": total(rows["at_edge"]) > 0,
        **band_means(rows, group, pixels),
        "unit": np.full(len(ids), ruler.unit),
    }
    table = as_partial(columns)
    if pixels.sum() < 3 * len(ids) and len(np.unique(columns["class"])) > _MOST_SPECKLED_CLASSES:
        table.attrs["notice"] = (
            "its objects have under three pixels each, so this seems to be a picture and not "
            "labels. Give labels to measure, and the picture as --input image=FILE."
        )
    return table.assign(zone=("row", _main_zones(rows), _ZONE)) if "zoned" in rows else table


def _shapes(y: np.ndarray, x: np.ndarray, spreads: list[np.ndarray], ruler: Ruler) -> np.ndarray:
    """The axes of the ellipses with these second moments, and their outlines' length a pixel."""
    found = np.empty((3, len(y)))
    for start in range(0, len(y), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        yy, yx, xx = (each[some] for each in spreads)
        spread, steps = np.array([[yy, yx], [yx, xx]]).T, ruler.steps(y[some], x[some])
        metric = steps.swapaxes(-1, -2) @ steps
        solid = spread + np.eye(2) / 12  # With each pixel's own square, so that none is a point.
        found[:2, some] = _axes(spread @ metric)
        found[2, some] = _girth(*_axes(solid @ metric)) / _girth(*_axes(solid))
    return found


def _axes(spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Four times the roots of the two eigenvalues."""
    (a, b), (c, d) = spread.T
    mean, apart = (a + d) / 2, np.sqrt(np.maximum(((a - d) / 2) ** 2 + b * c, 0))
    return 4 * np.sqrt(mean + apart), 4 * np.sqrt(np.maximum(mean - apart, 0))


def _girth(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """In proportion to an ellipse's perimeter, after Ramanujan."""
    return 3 * (major + minor) - np.sqrt((3 * major + minor) * (major + 3 * minor))


def _main_zones(rows: dict[str, np.ndarray]) -> np.ndarray:
    """For each object, the zone that has most of it."""
    keys, group = np.unique(rows["key"], return_inverse=True)
    objects, zones = split_keys(
        keys[np.argsort(-np.bincount(group, rows["pixels"]), kind="stable")]
    )
    return zones[np.unique(objects, return_index=True)[1]]


@reduce(combine=_object_table, grid=1, keeps=7)
def measure_objects(
    labels: Labels,
    objects: Objects,
    length: Plane,
    at_edge: Labels,
    valid: Valid,
    image: Channels | None = None,
    zones: Objects | None = None,
    *,
    window: Window,
    context: Context = _NO_IMAGE,
) -> Table:
    """A row for each number in `objects`: its class in `labels`, its size, place and shape.

    `length` and `at_edge` come from `object_borders`. With `image`, the table also has each band's
    mean, and with `zones`, the one that holds most of the object. Lengths and areas are in the
    image's unit.
    """
    runs = Runs(objects.data * valid.data, None if zones is None else zones.data)
    amounts, lengths = runs.amounts(image, window, context), runs.lengths
    middles = {"y": runs.rows, "x": runs.columns + (lengths - 1) / 2}
    means = {axis: runs.total(middles[axis] * lengths) / amounts["pixels"] for axis in "yx"}
    down, across = (middles[axis] - means[axis][runs.group] for axis in "yx")
    return as_partial(
        {
            "key": runs.keys,
            "class": runs.sample(labels.data),
            **amounts,
            "y": means["y"] + window.box.top,
            "x": means["x"] + window.box.left,
            "yy": runs.total(lengths * down**2),
            "yx": runs.total(lengths * down * across),
            "xx": runs.total(lengths * (across**2 + (lengths**2 - 1) / 12)),
            "length": runs.sparse_sum(length.data),
            "at_edge": runs.sparse_sum(at_edge.data) > 0,
            **({} if zones is None else {"zoned": np.ones(len(runs.keys), bool)}),
        }
    )


def _zone_table(partials: Iterator[xr.Dataset], context: Context = _NO_IMAGE) -> xr.Dataset:
    rows = joined(partials)
    zones, classes = map(np.unique, split_keys(rows["key"]))
    listed = np.array(context.classes or (classes if len(classes) <= _MOST_CLASSES else ()), "u8")
    every = (zones.astype(np.uint64)[:, None] << 32 | listed).ravel()
    keys = np.union1d(rows["key"], every)
    group, (zone, label) = keys.searchsorted(rows["key"]), split_keys(keys)
    pixels, area = (np.bincount(group, rows[name], len(keys)) for name in ("pixels", "area"))
    place = zones.searchsorted(zone)
    labelled, whole = (np.bincount(place, each)[place] for each in (area * (label > 0), area))
    columns = {
        "zone": zone,
        "class": label,
        "pixels": pixels.astype(np.int64),
        "area": area,
        "unit": np.full(len(keys), f"square {context.ruler.unit}"),
        "share": area / np.where(labelled > 0, labelled, np.nan),
        "coverage": area / np.where(whole > 0, whole, np.nan),
        **band_means(rows, group, pixels),
    }
    table = as_partial(columns).isel(row=label > 0)
    return table.assign(zone=table["zone"].assign_attrs(_ZONE))


@reduce(combine=_zone_table, grid=1, keeps=8)
def zone_areas(
    labels: Labels,
    zones: Objects,
    valid: Valid,
    image: Channels | None = None,
    *,
    window: Window,
    context: Context = _NO_IMAGE,
) -> Table:
    """A row for each class in each zone, with its area.

    `share` is of the zone's labelled area, and `coverage` of all of it. A class that a zone lacks
    has a row of zeros. With `image`, the table also has each band's mean.
    """
    runs = Runs(zones.data * valid.data, labels.data)
    return as_partial({"key": runs.keys, **runs.amounts(image, window, context)})
