"""What a model remembers of its training images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Expects:
    """What the training images were like."""

    channels: tuple[str, ...]
    dtype: str
    range: tuple[float, float]
    pixel: tuple[float, str] | None = None
    """A pixel's side as the nodes saw it, and its unit, if the files told."""
    bands: tuple[str, ...] = ()
    level: int | None = None
    pixel_size: float | None = None
    """With `bands` and `level`: the options that they were read with."""
