"""Measure solidity and Feret diameters, from each object's convex hull.

As in scikit-image, the hull goes around the middles of the pixels' sides, and the convex object is
all the pixels whose centres it holds. The diameters are those of that convex object.
"""

from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import xarray as xr

from flowtex import Context, Ruler, Table, Valid, Value, Window, reduce
from flowtex_nodes.objects import whole
from flowtex_nodes.objects.ports import NO_IMAGE, Objects3D
from flowtex_nodes.objects.runs import Columns, Runs, split_keys
from flowtex_nodes.objects.shapes import length_matrices

_FACES = np.vstack([np.eye(3), -np.eye(3)]) / 2


def _row_spans(records: Columns) -> Columns:
    """Sort stretches of rows by object, and join all that an object has in one row."""
    keys = [records[name] for name in ("y", "z", "id") if name in records]
    order = np.lexsort(keys)
    begins = np.any([np.diff(key[order].astype(np.int64), prepend=-1) for key in keys], axis=0)
    starts = np.flatnonzero(begins)
    joining = {"left": np.minimum, "right": np.maximum, "pixels": np.add}
    return {
        name: joining.get(name, np.minimum).reduceat(column[order], starts, dtype=column.dtype)
        for name, column in records.items()
    }


def _hull_columns(ruler: Ruler, records: Columns) -> Columns:
    spans = _row_spans(records)
    ids, starts = np.unique(spans["id"], return_index=True)
    bounds, pixels = np.append(starts, len(spans["id"])), np.add.reduceat(spans["pixels"], starts)
    rows = np.array(
        [spans[name] for name in ("z", "y", "left", "right") if name in spans], np.int64
    )
    middles = (rows[-3, starts] + rows[-3, bounds[1:] - 1]) / 2, rows[-2, starts]
    if "z" not in spans:
        convex, longest, narrowest = _planar_hulls(
            rows, bounds, length_matrices(ruler, *middles, 2)
        )
        return {
            "id": ids,
            "solidity": pixels / convex,
            "feret_max": longest,
            "feret_min": narrowest,
        }
    each = zip(
        np.split(rows, starts[1:], axis=1), length_matrices(ruler, *middles, 3), strict=False
    )
    convex, longest = np.reshape([_volume_hull(*one) for one in each], (-1, 2)).T
    return {"id": ids, "solidity": pixels / convex, "feret_max": longest}


def _hull_table(partials: Iterator[xr.Dataset], context: Context = NO_IMAGE) -> xr.Dataset:
    return whole.combine_records(partials, partial(_hull_columns, context.ruler))


@reduce(combine=_hull_table, grid=1, keeps=whole.KEEPS)
def object_hulls(
    objects: Objects3D, table: Value, valid: Valid, *, window: Window, context: Context = NO_IMAGE
) -> Table:
    """Make a row for each object, with its solidity and its largest and least Feret diameters.

    Solidity is the share of its convex hull that an object fills. A volume's objects have no least
    diameter. `table` has the objects' `id` and `pixels`, as from `measure_objects`.
    """
    runs = Runs(objects.data * valid.data, None)
    elsewhere = whole.pixels_elsewhere(runs, table)
    records = {"id": split_keys(runs.keys)[0][runs.group], "pixels": runs.lengths}
    for axis, starts, span in zip(objects.dims, runs.places, window.box.slices, strict=True):
        records["left" if axis == "x" else str(axis)] = (starts + span.start).astype(np.int32)
    records["right"] = (records["left"] + runs.lengths - 1).astype(np.int32)
    held = elsewhere[runs.group] > 0
    own, others = ({name: c[part] for name, c in records.items()} for part in (~held, held))
    return whole.as_partial(runs, elsewhere, _hull_columns(context.ruler, own), _row_spans(others))


@numba.njit(nogil=True, cache=True)
def _left_chain(rows: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Return the corners, `(corner, y and x)` in half pixels, of the hull's side towards low x.

    `firsts` has the first pixel of each of the rising `rows`. This is Andrew's monotone chain.
    """
    corners, count = np.empty((3 * len(rows), 2), np.int64), 0
    for index in range(3 * len(rows)):
        offset = index % 3 - 1
        y, x = 2 * rows[index // 3] + offset, 2 * firsts[index // 3] - (offset == 0)
        if count and corners[count - 1, 0] == y:
            x, count = min(x, corners[count - 1, 1]), count - 1
        while count > 1:
            y0, x0 = corners[count - 2, 0], corners[count - 2, 1]
            if (corners[count - 1, 1] - x0) * (y - y0) < (x - x0) * (corners[count - 1, 0] - y0):
                break
            count -= 1
        corners[count, 0], corners[count, 1] = y, x
        count += 1
    return corners[:count]


@numba.njit(nogil=True, cache=True)
def _first_pixels_within(corners: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the first pixel of each row whose centre lies on a left chain or to its right."""
    firsts, edge = np.empty(len(rows), np.int64), 0
    for index, row in enumerate(rows):
        while corners[edge + 1, 0] < 2 * row:
            edge += 1
        y, x = corners[edge, 0], corners[edge, 1]
        down, across = corners[edge + 1, 0] - y, corners[edge + 1, 1] - x
        firsts[index] = -(-(x * down + (2 * row - y) * across) // (2 * down))
    return firsts


@numba.njit(nogil=True, cache=True)
def _planar_hulls(spans: np.ndarray, bounds: np.ndarray, spaces: np.ndarray) -> np.ndarray:
    """Return the convex pixels, and the largest and least diameters, of each object."""
    found = np.zeros((3, len(spaces)))
    for number, space in enumerate(spaces):
        own = slice(bounds[number], bounds[number + 1])
        ys = spans[0][own]
        rows = np.arange(ys[0], ys[-1] + 1)
        # The right side is the left side of the mirror image.
        lefts = _first_pixels_within(_left_chain(ys, spans[1][own]), rows)
        rights = _first_pixels_within(_left_chain(ys, -spans[2][own]), rows)
        left, right = _left_chain(rows, lefts), _left_chain(rows, rights)
        ring = np.empty((len(left) + len(right), 2))
        for index in range(len(ring)):
            is_left = index < len(left)
            corner = left[index] if is_left else right[len(ring) - 1 - index]
            y, x = corner[0] / 2, corner[1] / 2 if is_left else -corner[1] / 2
            ring[index, 0], ring[index, 1] = space[0, 0] * y + space[0, 1] * x, space[1, 1] * x
        longest, narrowest = 0.0, np.inf
        for index in range(len(ring)):
            y, x = ring[index, 0], ring[index, 1]
            down, across, width = ring[index - 1, 0] - y, ring[index - 1, 1] - x, 0.0
            for other in range(len(ring)):
                dy, dx = ring[other, 0] - y, ring[other, 1] - x
                longest, width = (
                    max(longest, dy**2 + dx**2),
                    max(width, abs(dy * across - dx * down)),
                )
            if down or across:
                narrowest = min(narrowest, width / np.hypot(down, across))
        found[0, number] = len(rows) - lefts.sum() - rights.sum()
        found[1, number], found[2, number] = np.sqrt(longest), narrowest
    return found


def _volume_hull(spans: np.ndarray, space: np.ndarray) -> tuple[int, float]:
    """Return the convex voxels and the largest diameter of one object's `(z, y, left, right)`."""
    from scipy.spatial import ConvexHull, distance

    def hull_of(spans: np.ndarray) -> ConvexHull:
        return ConvexHull((_plane_corners(spans)[:, None] + _FACES).reshape(-1, 3))

    spans = np.ascontiguousarray(spans - spans.min(axis=1)[[0, 1, 2, 2], None])
    convex = _spans_within(hull_of(spans).equations, spans.max(axis=1))
    hull = hull_of(convex)
    corners = hull.points[hull.vertices] @ space.T
    parts = np.array_split(corners, len(corners) // 256 + 1)
    longest = max(distance.cdist(part, corners).max() for part in parts)
    return (convex[3] - convex[2] + 1).sum(), longest


@numba.njit(nogil=True, cache=True)
def _plane_corners(spans: np.ndarray) -> np.ndarray:
    """Return the voxels at the corners of each plane's own hull. No others can be the volume's."""
    found, count, start = np.empty((2 * spans.shape[1], 3), np.int64), 0, 0
    while start < spans.shape[1]:
        stop = np.searchsorted(spans[0], spans[0, start] + 1)
        rows = spans[1][start:stop]
        for side, sign in ((2, 1), (3, -1)):
            on_chain = _left_chain(rows, sign * spans[side][start:stop])[:, 0]
            for index in range(start, stop):
                nearest = np.searchsorted(on_chain, 2 * spans[1, index] - 1)
                if on_chain[nearest] <= 2 * spans[1, index] + 1:
                    found[count] = spans[0, index], spans[1, index], spans[side, index]
                    count += 1
        start = stop
    return found[:count]


@numba.njit(nogil=True, cache=True)
def _spans_within(facets: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Return `(z, y, left, right)` of each row's voxels within a hull's facets, up to `most`."""
    spans, count = np.empty((4, (most[0] + 1) * (most[1] + 1)), np.int64), 0
    for z, y in np.ndindex(most[0] + 1, most[1] + 1):
        low, high = 0.0, float(most[3])
        for facet in facets:
            room = 1e-9 - facet[0] * z - facet[1] * y - facet[3]
            if facet[2] > 1e-12:
                high = min(high, room / facet[2])
            elif facet[2] < -1e-12:
                low = max(low, room / facet[2])
            elif room < 0:
                high = -1.0
        if np.ceil(low) <= high:
            spans[:, count] = z, y, int(np.ceil(low)), int(high)
            count += 1
    return spans[:, :count].copy()
