"""Read the shapes of a LabelMe file."""

import base64
import io
from typing import Any

import numpy as np
import shapely
from PIL import Image

from flowtex.io.labels.features import Attributes, FeatureCollection

NO_LABEL = "__ignore__"


def labelme_features(document: dict[str, Any]) -> FeatureCollection:
    shapes = document["shapes"]
    labels = [None if each["label"] == NO_LABEL else each["label"] for each in shapes]
    size = document.get("imageHeight"), document.get("imageWidth")
    return FeatureCollection(
        [_geometry(each) for each in shapes],
        [Attributes.of([("label", label)]) for label in labels],
        in_pixels=True,
        drawn_on=(int(size[0]), int(size[1])) if size[0] and size[1] else None,
    )


def _geometry(shape: dict[str, Any]) -> Any:
    points, kind = np.array(shape["points"], float), shape.get("shape_type") or "polygon"
    match kind:
        case "polygon" | "oriented_rectangle" | "rotation":
            return shapely.Polygon(points) if len(points) > 2 else None
        case "rectangle":
            return shapely.MultiPoint(points).envelope
        case "circle":
            return shapely.Point(points[0]).buffer(np.hypot(*(points[1] - points[0])), quad_segs=32)
        case "line" | "linestrip":
            return shapely.LineString(points)
        case "point" | "points":
            return shapely.MultiPoint(points)
        case "mask":
            return _runs(shape["mask"], *points[0].astype(int))
    raise ValueError(f"LabelMe has no shape '{kind}'")


def _runs(png: str, left: int, top: int) -> Any:
    """Return the outlines of a mask, which the AI tool of LabelMe stores as a picture."""
    inside = np.asarray(Image.open(io.BytesIO(base64.b64decode(png)), formats=["PNG"])) > 0
    rows, columns = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    rows, columns = rows[::2] + top, columns + left
    return shapely.union_all(shapely.box(columns[::2], rows, columns[1::2], rows + 1))
