"""A stack is a volume if its voxel size is known. This module finds its depth and frames."""

from dataclasses import dataclass, fields

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Axis, ImageInfo, Stack
from flowtex.io.units import METRES, Length


@dataclass(frozen=True)
class VolumeInfo(ImageInfo):
    """This describes all the planes of a volume together. `stack` still lists the z axis."""

    depth: int = 1

    @classmethod
    def of(cls, plane: ImageInfo, depth: int) -> "VolumeInfo":
        return cls(**{each.name: getattr(plane, each.name) for each in fields(plane)}, depth=depth)

    @property
    def box(self) -> Box:
        return super().box.through(0, self.depth)


def depth_axis(info: ImageInfo) -> Axis | None:
    """Return the axis that makes a stack a volume: that along z, if its spacing is known."""
    spaced = (axis for axis in info.stack if axis.step and axis.unit in METRES)
    known = info.placement.unit in METRES
    return next((axis for axis in spaced if known and _may_be_depth(axis)), None)


def _may_be_depth(axis: Axis) -> bool:
    """Tell whether an axis could be z. One with its own coordinate, such as wavelength, is not."""
    return axis.role == "z" or (axis.role is None and axis.listed is None)


def spacing_of(info: ImageInfo) -> float | None:
    """Return the distance between a volume's planes, in the unit of its pixel size."""
    axis = depth_axis(info)
    return Length(abs(axis.step), axis.unit).to(info.placement.unit) if axis and axis.step else None


def aspect_of(info: ImageInfo) -> float | None:
    """Return a voxel's depth divided by its width, rounded so that equal sizes give just 1."""
    spacing = spacing_of(info)
    return float(f"{spacing / info.placement.pixel_size[1]:.6g}") if spacing else None


def frame_axes(info: ImageInfo) -> Stack:
    """Return the axes that separate a stack's frames, which are all but a volume's z."""
    joined = depth_axis(info) if isinstance(info, VolumeInfo) else None
    return tuple(axis for axis in info.stack if axis is not joined)


def planes_by_frame(info: ImageInfo, in_volume: bool) -> list[list[int]]:
    """Return the numbers of each frame's planes, counted as `planes_of` lists them."""
    sizes = [axis.size for axis in info.stack]
    numbers = np.arange(np.prod(sizes, dtype=int)).reshape(sizes)
    if not (in_volume and (axis := depth_axis(info))):
        return numbers.reshape(-1, 1).tolist()
    return np.moveaxis(numbers, info.stack.index(axis), -1).reshape(-1, axis.size).tolist()
