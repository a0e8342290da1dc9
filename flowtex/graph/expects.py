"""Record what a model's training images were like, so that new images can be checked."""

from dataclasses import dataclass
from typing import Literal

Spread = tuple[tuple[float, float, float], ...]
"""The 5th, 50th and 99th percentiles of each band of one image."""


@dataclass(frozen=True)
class Expects:
    """This records what the training images of one input were like."""

    channels: tuple[str, ...]
    dtype: str
    range: tuple[float, float]
    pixel: tuple[float, str] | None = None
    """The size of the pixels that the nodes saw, and its unit, if the files stated it."""
    spreads: tuple[Spread, ...] = ()
    """The percentiles of the training images, from the dimmest image to the brightest."""

    # The options that they were read with.
    bands: tuple[str, ...] = ()
    level: int | None = None
    pixel_size: float | None = None
    axes: str | None = None
    nodata: float | Literal["none"] | None = None
    orientation: Literal["upright", "stored"] | None = None
    as_shown: bool = False
    """Whether flowtex 0.1.0 read the training images. See `flowtex.graph.migrations`."""
    aspect: float | None = None
    """A voxel's depth divided by its width. It is set only if the model learned from depth."""
