"""A crop is the part of a plane that a layer holds, which is little more than a screen shows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flowtex.contract.window import Box

SIDE = 2048
"""What is in view is held in at most this many cells across."""


@dataclass(frozen=True)
class Crop:
    """A crop is some cells of a grid that is `stride` times coarser than the image."""

    cells: Box
    stride: int = 1

    @classmethod
    def over(cls, box: Box) -> Self:
        """Return the finest crop in which `box` is at most `SIDE` cells across."""
        stride = 1
        while max(box.shape) > SIDE * stride:
            stride *= 2
        return cls(box.coarsened(stride), stride)

    @property
    def box(self) -> Box:
        """The box counts pixels. The last cells may overhang the image."""
        return self.cells.refined(self.stride)

    def paste(self, target: np.ndarray, source: "Crop", data: np.ndarray) -> None:
        """Copy `data`, which holds `source`, to where it overlaps `target`, which holds this.

        Each cell takes the value at its first pixel.
        """
        shared = (source.box.coarsened(self.stride)) & self.cells
        if not shared.area:
            return
        rows, columns = (
            np.arange(part.start, part.stop) * self.stride // source.stride - first
            for part, first in zip(
                shared.slices, (source.cells.top, source.cells.left), strict=True
            )
        )
        picked = data.take(rows, axis=-2, mode="clip").take(columns, axis=-1, mode="clip")
        target[..., *shared.within(self.cells)] = picked
