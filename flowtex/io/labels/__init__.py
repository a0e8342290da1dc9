"""Open labels of any kind: label images, shapes and painted strokes."""

from flowtex.io.labels.region import masked, open_region
from flowtex.io.labels.sets import check_by_plane, open_labels, read_labels
from flowtex.io.labels.stored import open_ids, open_prediction

__all__ = [
    "check_by_plane",
    "masked",
    "open_ids",
    "open_labels",
    "open_prediction",
    "open_region",
    "read_labels",
]
