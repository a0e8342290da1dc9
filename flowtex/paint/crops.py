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

        Only their overlap is copied.
        """
        shared = Crop(source.box.coarsened(self.stride) & self.cells, self.stride)
        if shared.cells.area:
            target[..., *shared.cells.within(self.cells)] = shared.resampled(source, data)

    def resampled(self, source: "Crop", data: np.ndarray) -> np.ndarray:
        """Return this crop's array, given `data`, the array of a crop `source` that covers it.

        Each cell takes the value at its top left pixel.
        """
        rows, columns = (
            np.arange(own.start, own.stop) * self.stride // source.stride - theirs.start
            for own, theirs in zip(self.cells.slices, source.cells.slices, strict=True)
        )
        return data.take(rows, axis=-2, mode="clip").take(columns, axis=-1, mode="clip")
