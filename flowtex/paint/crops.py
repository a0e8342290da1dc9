"""A layer holds only a crop of the image: the part in view, at about the screen's resolution."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flowtex.contract.window import Box

LARGEST_SIDE = 2048
"""A crop of the view is at most this many cells across."""


@dataclass(frozen=True)
class Crop:
    """A crop is a rectangle of cells, on a grid that is `stride` times coarser than the image."""

    cells: Box
    stride: int = 1

    @classmethod
    def over(cls, box: Box) -> Self:
        """Return the finest crop in which `box` is at most `LARGEST_SIDE` cells across."""
        stride = 1
        while max(box.shape) > LARGEST_SIDE * stride:
            stride *= 2
        return cls(box.coarsened(stride), stride)

    @property
    def box(self) -> Box:
        """The same rectangle in the image's pixels. It may reach past the image's edge."""
        return self.cells.refined(self.stride)

    def paste(self, target: np.ndarray, source: "Crop", data: np.ndarray) -> None:
        """Copy `data`, the array of the crop `source`, into `target`, the array of this crop.

        Only their overlap is copied. Each cell takes the value at its top left pixel.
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
