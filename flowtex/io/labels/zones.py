"""Read shapes as zones, such as parcels or cores. Each feature is one zone, whatever its class."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import Class, ImageInfo, Legend, ReadOptions, Source
from flowtex.io.labels.drawing import QUPATH_FIELDS, Drawing, read_drawing
from flowtex.io.labels.features import Attributes, Classification
from flowtex.io.labels.fit import check_orientation
from flowtex.io.labels.polygons import PolygonSource, polygon_source
from flowtex.io.legend import name_key
from flowtex.io.shared import once
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import Recipe

FIRST_OVERLAP = 2**31
"""The ids of the places where zones overlap start here, far above any feature's number."""
MOST_OVERLAPS = 100_000

OverlapIds = dict[tuple[int, ...], int]
"""The id of each set of zones that overlap somewhere. A set lists the smallest zone first."""


@dataclass(frozen=True)
class Zone(Class):
    fields: Mapping[str, Any] = field(default_factory=dict)
    within: tuple[int, ...] = ()
    """An overlap lists the numbers of its zones, and has the name and fields of the smallest."""


def open_zones(
    given: Any, image: ImageInfo, reading: ReadOptions, overlapping: bool = False
) -> tuple[Source, Legend]:
    """Number the features from 1 in the order of the file, and name each by its field `name`.

    With `overlapping`, a place in several zones gets an id of its own. Otherwise it has the
    number of the smallest.
    """
    location = Location.of(given)
    check_orientation(location.name, image, reading)
    drawing = read_drawing(location, image, None, classed=False, apart=True)
    drawing.warn_of_skipped()
    legend = {number: _zone(number, row) for number, row in drawing.rows.items()}
    # A set of zones keeps its id from plane to plane.
    overlaps: OverlapIds = once(image.shared, ("overlaps", location), dict)
    source = _source(location, image, overlaps if overlapping else None, drawing)
    own = (zones for zones in overlaps if zones[0] in legend)
    return source, legend | {overlaps[z]: replace(legend[z[0]], within=z) for z in own}


def _source(
    location: Location,
    image: ImageInfo,
    overlaps: OverlapIds | None,
    drawing: Drawing | None = None,
) -> PolygonSource:
    """Rasterise the zones. Each newly found set of overlapping zones is added to `overlaps`."""
    drawing = drawing or read_drawing(location, image, None, classed=False, apart=True)
    drawing = drawing if overlaps is None else _cut_apart(drawing, overlaps)
    source = polygon_source(location, image, None, {n: int(n) for n in drawing.classes}, drawing)
    return replace(source, recipe=Recipe(_source, (location, image, overlaps)))


def _cut_apart(drawing: Drawing, overlaps: OverlapIds) -> Drawing:
    """Cut the zones that overlap by more than a pixel's width along each other's outlines."""
    import shapely

    geometries, numbers = drawing.geometries, np.array(drawing.classes)[drawing.owners]
    insides = shapely.buffer(geometries, -0.5, quad_segs=1)
    first, second = shapely.STRtree(insides).query(insides, "intersects")
    if np.count_nonzero(first < second) > MOST_OVERLAPS:
        raise FlowtexError(
            f"{drawing.name}: over {MOST_OVERLAPS:,} pairs of its zones overlap. Measure them in "
            "several files."
        )
    if not (cut := np.unique(first[first != second])).size:
        return drawing
    cut = cut[np.argsort(shapely.area(geometries[cut]), kind="stable")]
    outlines = shapely.union_all(shapely.boundary(shapely.get_parts(geometries[cut])))
    pieces = shapely.get_parts(shapely.polygonize([outlines]))
    zones_of = defaultdict(list)
    held = shapely.STRtree(shapely.point_on_surface(pieces)).query(geometries[cut], "contains")
    for zone, piece in held.T.tolist():
        zones_of[piece].append(int(numbers[cut[zone]]))
    ids = [
        overlaps.setdefault(tuple(zones), FIRST_OVERLAP + len(overlaps)) if zones[1:] else zones[0]
        for zones in zones_of.values()
    ]
    classes = [*np.delete(numbers, cut).tolist(), *ids]
    geometries = np.concat([np.delete(geometries, cut), pieces[list(zones_of)]])
    return replace(drawing, geometries=geometries, owners=np.arange(len(classes)), classes=classes)


def _zone(number: int, row: Attributes) -> Zone:
    fields = {
        key: value.name if isinstance(value, Classification) else value
        for key, value in row.fields
        if name_key(key) not in QUPATH_FIELDS
    }
    named = next((key for key in fields if name_key(key) == "name"), None)
    return Zone(str(fields.pop(named) if named else number), fields=fields)
