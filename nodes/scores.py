"""From scores to labels."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex import Labels, Plane, Scores, node


class Decision(NamedTuple):
    labels: Labels
    confidence: Plane


@node(grid=1)
def argmax(scores: Scores) -> Decision:
    """The class with the highest score at each pixel, and that score, at full resolution."""
    labels = scores["class"].data.astype(np.uint16)[scores.data.argmax(0)]
    return Decision(*(xr.DataArray(a, dims=("y", "x")) for a in (labels, scores.data.max(0))))
