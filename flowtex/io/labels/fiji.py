"""Read Fiji's ROIs as shapes, from one `.roi` or from a set that the ROI Manager saved."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import shapely
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from scipy.interpolate import BPoly, CubicSpline
from shapely.affinity import affine_transform

from flowtex.io.labels.features import EVERY_PLANE, Attributes, FeatureCollection, PositionZT

_NAMED_BY_FIJI = re.compile(r"\d{4,}-\d{4,}(-\d+)*")
_NAMED_WITH_PAGE = re.compile(r"(\d{4,})-\d{4,}-\d{4,}(-\d+)?")
_POINTS_IN_STEP = (1, 1, 2, 3, 0)
"""The number of points that each kind of step in a Java path has. The kinds are move, line,
quadratic curve, cubic curve and close.
"""


def roi_features(contents: Iterable[bytes], hyperstack: tuple[int, int]) -> FeatureCollection:
    """Decode ROIs that were drawn on an image with that many channels and slices."""
    rois = [ImagejRoi.frombytes(content) for content in contents]
    classes = _classes({roi.name for roi in rois})
    geometries, rows = [], []
    for roi in rois:
        group = roi.group or None
        label = classes.get(roi.name) if classes else group
        # Counter 0 keeps the ROI's class, so that it is the same in a file with no other counter.
        counted = roi.counters is not None and not label and (roi.counters.any() or not classes)
        for geometry, counter, page in _parts(roi):
            own = f"{label or ''} counter {counter}" if counter or counted else label
            fields = {"class": own, "name": roi.name, "group": group, "counter": counter}
            geometries.append(geometry)
            rows.append(Attributes.of(fields.items(), _plane(roi, page, *hyperstack)))
    return FeatureCollection(geometries, rows, in_pixels=True)


def _parts(roi: Any) -> Iterator[tuple[Any, int | None, int]]:
    """Yield a ROI's geometries, each with its counter and page. Only points have several."""
    if roi.counters is None:
        yield _geometry(roi), None, 0
        return
    marks = np.column_stack([roi.counters, roi.counter_positions])
    for counter, page in np.unique(marks, axis=0).tolist():
        points = roi.coordinates()[(marks == (counter, page)).all(axis=1)]
        yield shapely.MultiPoint(points + 0.5), counter, page


def _classes(names: set[str]) -> dict[str, str]:
    """Return the class of each ROI name that the user typed, without a suffix such as `-2`."""
    given = {name for name in names if name and not _NAMED_BY_FIJI.fullmatch(name)}
    stems = {name: re.sub(r"-\d+$", "", name) for name in given}
    repeated = given.intersection(stems[name] for name in given if stems[name] != name)
    numbered = Counter(stems[name] for name in given - repeated if stems[name] != name)
    # If only one stem is numbered, `type-1` and `type-2` may well be two classes.
    plain = repeated | (numbered.keys() if sum(n > 1 for n in numbered.values()) > 1 else set())
    return {n: stems[n] if stems[n] in plain and n not in repeated else n for n in given}


def _plane(roi: Any, page: int, channels: int, slices: int) -> PositionZT:
    """Return a ROI's plane.

    Fiji counts from 1, and 0 means every plane. Its pages run through channels, slices and then
    frames.
    """
    if not page and (roi.c_position or roi.z_position or roi.t_position):
        z, t = (n - 1 if n > 0 else None for n in (roi.z_position, roi.t_position))
        return z, t
    named = _NAMED_WITH_PAGE.fullmatch(roi.name)
    if not (page := page or max(roi.position, 0) or (int(named[1]) if named else 0)):
        return EVERY_PLANE
    depth = (page - 1) // channels
    t, z = divmod(depth, slices) if slices else (0, depth)
    return z, t


def _geometry(roi: Any) -> Any:
    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.ARROW, ROI_SUBTYPE.IMAGE):
        return None
    if roi.multi_coordinates is not None:  # As the brush leaves it, every other ring is a hole.
        rings = (shapely.Polygon(ring) for ring in _rings(roi.multi_coordinates) if len(ring) > 2)
        areas = (shapely.make_valid(ring).buffer(0) for ring in rings)
        return reduce(shapely.symmetric_difference, areas)
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        whole = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
        x, y, width, height = (roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.widthd else whole
        if roi.roitype == ROI_TYPE.OVAL:
            disc = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=32)
            return affine_transform(disc, [width, 0, 0, height, x, y])
        corner = min(roi.rounded_rect_arc_size, 0.99 * width, 0.99 * height) / 2
        return shapely.box(x, y, x + width, y + height).buffer(-corner).buffer(corner)
    points = np.asarray(roi.coordinates(), float)
    closed = roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
    if roi.options & ROI_OPTIONS.SPLINE_FIT and len(points) > 2:
        points = _spline(np.concat([points, points[:1]]) if closed else points, closed)
    if closed:
        return shapely.Polygon(points) if len(points) > 2 else None
    points = points + 0.5  # Fiji's lines and points count from the first pixel's centre.
    if roi.roitype == ROI_TYPE.POINT or len(points) < 2:
        return shapely.MultiPoint(points)
    line, width = shapely.LineString(points), roi.float_stroke_width or roi.stroke_width
    return line.buffer(width / 2, cap_style="flat") if width > 1 else line


def _spline(nodes: np.ndarray, closed: bool) -> np.ndarray:
    """Return the curve of *Fit Spline*, of which a file stores only the nodes.

    Its parameter grows by the square root of each distance, and it has a point every two pixels.
    """
    distances = np.hypot(*np.diff(nodes, axis=0).T)
    along = np.cumsum([0, *np.sqrt(distances).clip(0.001)])
    curve = CubicSpline(along, nodes, bc_type="periodic" if closed else "natural")
    return curve(np.linspace(0, along[-1], int(np.clip(distances.sum() / 2, 100, 100_000))))


def _rings(path: np.ndarray) -> list[list[Any]]:
    """Flatten the path of a composite ROI, which has Bézier curves where its parts were round."""
    numbers, rings = iter(path.tolist()), list[list[Any]]()
    for step in map(int, numbers):
        points = [tuple(islice(numbers, 2)) for _ in range(_POINTS_IN_STEP[step])]
        if step == 0:
            rings.append([])
        if len(points) > 1:
            curve = BPoly(np.array([rings[-1][-1], *points])[:, None], [0, 1])
            points = curve(np.linspace(0, 1, 33)).tolist()
        rings[-1] += points
    return rings
