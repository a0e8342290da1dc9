"""The features of Fiji's ROIs: one `.roi`, or a set of them as the ROI Manager saves it."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.labels.features import Features, Row
from flowtex.io.labels.shapes import Shapes
from flowtex.io.sources.location import Location

LARGEST_ROI = 2**26
"""Bytes, unpacked."""
_MEMBER = re.compile(r"(?!__MACOSX).*\.roi")
_GIVEN_BY_FIJI = re.compile(r"\d{4,}-\d{4,}(-\d+)*")


def read_rois(location: Location) -> Features:
    from roifile import ImagejRoi

    with location.reading():
        rois = [ImagejRoi.frombytes(content) for content in _contents(location)]
        rois = [part for roi in rois for part in _by_plane(roi)]
        shapes = Shapes.of(np.array([_geometry(roi) for roi in rois], object))
    classes = _classes({roi.name for roi in rois})
    rows = []
    for roi in rois:
        group = roi.group or None
        label = classes.get(roi.name) if classes else group
        rows.append(Row.of([("class", label), ("name", roi.name), ("group", group)], _plane(roi)))
    return Features(shapes, rows, np.arange(len(rows)), None, in_pixels=True)


def _contents(location: Location) -> Iterator[bytes]:
    with location.open() as file:
        if file.read(4) == b"Iout":
            yield b"Iout" + file.read(LARGEST_ROI)
            return
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if _MEMBER.fullmatch(each.filename)]
            if not members:
                raise FlowtexError(f"{location.name}: it holds no ROIs from Fiji. Unpack it first.")
            if max(each.file_size for each in members) > LARGEST_ROI:
                raise FlowtexError(f"{location.name}: a ROI is over {LARGEST_ROI:,} bytes long.")
            yield from map(archive.read, members)


def _by_plane(roi: Any) -> list[Any]:
    """The multi-point tool keeps a plane for each point."""
    if roi.counter_positions is None or not roi.counter_positions.any():
        return [roi]
    points, places = roi.coordinates(), roi.counter_positions
    return [
        replace(
            roi, subpixel_coordinates=points[places == n], position=n, z_position=0, t_position=0
        )
        for n in np.unique(places).tolist()
    ]


def _classes(names: set[str]) -> dict[str, str]:
    """Of each name that the user gave. Fiji numbers a name's repeats, and so do people."""
    given = {name for name in names if name and not _GIVEN_BY_FIJI.fullmatch(name)}
    stems = {name: re.sub(r"-\d+$", "", name) for name in given}
    repeated = given.intersection(stems[name] for name in given if stems[name] != name)
    numbered = Counter(stems[name] for name in given - repeated if stems[name] != name)
    # With just one, `type-1` and `type-2` may well be two classes.
    plain = repeated | (numbered.keys() if sum(n > 1 for n in numbered.values()) > 1 else set())
    return {n: stems[n] if stems[n] in plain and n not in repeated else n for n in given}


def _plane(roi: Any) -> tuple[int, int] | None:
    """Fiji counts from 1. A lone `position` runs along a plain stack, whatever its axis is."""
    if roi.z_position or roi.t_position:
        return max(roi.z_position - 1, 0), max(roi.t_position - 1, 0)
    named = re.fullmatch(r"(\d{4,})-\d{4,}-\d{4,}(-\d+)?", roi.name)  # Slice, y and x.
    position = roi.position or (int(named[1]) if named else 0)
    return (position - 1, -1) if position else None


def _geometry(roi: Any) -> Any:
    import shapely
    from roifile import ROI_SUBTYPE, ROI_TYPE
    from shapely.affinity import affine_transform

    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.ARROW, ROI_SUBTYPE.IMAGE):
        return None
    if roi.multi_coordinates is not None:  # As the brush leaves it: every other ring is a hole.
        rings = (ring for ring in roi.coordinates(multi=True) if len(ring) > 2)
        return reduce(shapely.symmetric_difference, (shapely.Polygon(r).buffer(0) for r in rings))
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        x, y, width, height = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
        if roi.widthd:
            x, y, width, height = roi.xd, roi.yd, roi.widthd, roi.heightd
        if roi.roitype == ROI_TYPE.OVAL:
            disc = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=32)
            return affine_transform(disc, [width, 0, 0, height, x, y])
        corner = min(roi.rounded_rect_arc_size, 0.99 * width, 0.99 * height) / 2
        return shapely.box(x, y, x + width, y + height).buffer(-corner).buffer(corner)
    points = np.asarray(roi.coordinates(), float)
    if roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        return shapely.Polygon(points) if len(points) > 2 else None
    points = points + 0.5  # Fiji's lines and points count from the first pixel's centre.
    if roi.roitype == ROI_TYPE.POINT or len(points) < 2:
        return shapely.MultiPoint(points)
    line, width = shapely.LineString(points), roi.float_stroke_width or roi.stroke_width
    return line.buffer(width / 2, cap_style="flat") if width > 1 else line
