"""The window shows one plane at a time. In a volume, that plane may also be cut along xz or yz."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from flowtex.contract.window import Box, Cuboid
from flowtex.io.image import Axis, ImageInfo, Stack
from flowtex.io.labels.strokes import SIDE, PlaneIndex, Strokes
from flowtex.io.units import METRES
from flowtex.io.volume import depth_axis, spacing_of

XY, XZ, YZ = "xy", "xz", "yz"
_CUT_AXIS = {XY: -3, XZ: -2, YZ: -1}
"""Each section fixes one axis of a `(z, y, x)` array."""


@dataclass(frozen=True)
class Subimage:
    """This is a cuboid in one frame of an image. A 2-D image counts as a volume of one plane."""

    frame: PlaneIndex
    """The frame's index along each axis of the stack, with 0 along z."""
    box: Cuboid
    z_axis: int | None = None
    """The position of z among the axes of the stack, if the image is a volume."""

    def planes(self) -> Iterator[PlaneIndex]:
        """Yield the index of each stored plane that the cuboid covers."""
        for z in self.box.planes:
            yield tuple(z if axis == self.z_axis else n for axis, n in enumerate(self.frame))

    def holds(self, frame: PlaneIndex, voxel: tuple[int, ...]) -> bool:
        spans = zip(voxel, self.box.slices, strict=True)
        return frame == self.frame and all(span.start <= n < span.stop for n, span in spans)

    def read(self, read_plane: Callable[[PlaneIndex, Box], np.ndarray]) -> np.ndarray:
        """Read the cuboid plane by plane with `read_plane`. The array's last axes are z, y, x."""
        return np.stack([read_plane(plane, self.box.plane) for plane in self.planes()], axis=-3)


@dataclass(frozen=True)
class Section:
    """A section presents an image as a stack of planes with rows and columns.

    In xz and yz the rows run along z, and y or x takes the place of z among the stack's axes.
    """

    stored: Stack
    """The axes of the stack as the file has them."""
    whole: Cuboid
    """The voxels of one frame."""
    voxel: tuple[float, float, float]
    """The size of a voxel along z, y and x, in `unit`."""
    unit: str
    z_axis: int | None
    name: str = XY

    @classmethod
    def of(cls, info: ImageInfo) -> Self:
        """Return the section in which the planes are stored."""
        tall, wide = info.placement.pixel_size
        unit, depth = info.placement.unit, depth_axis(info)
        if not unit or unit not in METRES:
            tall, wide, unit = 1, wide / tall, "pixel"
        whole = info.box.through(0, depth.size if depth else 1)
        z_axis = info.stack.index(depth) if depth else None
        return cls(info.stack, whole, (spacing_of(info) or 1, tall, wide), unit, z_axis)

    @property
    def is_volume(self) -> bool:
        return self.z_axis is not None

    @property
    def main_axis(self) -> int:
        """The position in the stack of a volume's depth, or else of the last axis."""
        return len(self.stored) - 1 if self.z_axis is None else self.z_axis

    @property
    def box(self) -> Box:
        """The rows and columns of one plane."""
        return Box(0, 0, *self._in_plane(self.whole.shape))

    @property
    def pixel_size(self) -> tuple[float, float]:
        return self._in_plane(self.voxel)

    @property
    def axis_names(self) -> tuple[str, str]:
        return self._in_plane(("z", "y", "x"))

    @property
    def stack(self) -> Stack:
        """The axes that index this section's planes. napari gives each a slider."""
        cut = _CUT_AXIS[self.name]
        across = Axis("zyx"[cut], self.whole.shape[cut], self.voxel[cut], self.unit)
        return tuple(across if n == self.z_axis else axis for n, axis in enumerate(self.stored))

    def frame(self, plane: PlaneIndex) -> Subimage:
        """Return the whole 2-D image or volume that a plane belongs to."""
        position = tuple(0 if axis == self.z_axis else n for axis, n in enumerate(plane))
        return Subimage(position, self.whole, self.z_axis)

    def subimage(self, plane: PlaneIndex, box: Box) -> Subimage:
        """Return where a box on one of its planes lies in the image."""
        n = 0 if self.z_axis is None else plane[self.z_axis]
        cuboids = {
            XY: box.through(n, n + 1),
            XZ: Box(n, box.left, n + 1, box.right).through(box.top, box.bottom),
            YZ: Box(box.left, n, box.right, n + 1).through(box.top, box.bottom),
        }
        return replace(self.frame(plane), box=cuboids[self.name])

    def locate(
        self, frame: PlaneIndex, voxel: tuple[int, ...]
    ) -> tuple[PlaneIndex, tuple[int, int]]:
        """Return the plane, and the row and column, at which a voxel's z, y and x are seen."""
        cut = voxel[_CUT_AXIS[self.name]]
        plane = tuple(cut if axis == self.z_axis else n for axis, n in enumerate(frame))
        return plane, self._in_plane(voxel)

    def flat(self, voxels: np.ndarray) -> np.ndarray:
        """Turn the array of a `subimage` into rows and columns."""
        return voxels.squeeze(_CUT_AXIS[self.name])

    def read(
        self, read_plane: Callable[[PlaneIndex, Box], np.ndarray], plane: PlaneIndex, box: Box
    ) -> np.ndarray:
        """Read a box on one of this section's planes, with a function that reads stored planes."""
        return self.flat(self.subimage(plane, box).read(read_plane))

    def painted(self, strokes: Strokes, plane: PlaneIndex, box: Box, ids: np.ndarray) -> Strokes:
        """Return the strokes with `ids` in a box on one of its planes."""
        part = self.subimage(plane, box)
        voxels = np.expand_dims(ids, _CUT_AXIS[self.name])
        for stored, own in zip(part.planes(), voxels, strict=True):
            strokes = strokes.painted(stored, part.box.plane, own)
        return strokes

    def painted_planes(self, strokes: Strokes, plane: PlaneIndex) -> np.ndarray:
        """Count the painted pixels on each plane along the `main_axis`, through `plane`."""
        axis = self.main_axis
        counts = np.zeros(self.stack[axis].size + SIDE, int)
        for stored, squares in strokes.planes.items():
            if stored[:axis] + stored[axis + 1 :] != plane[:axis] + plane[axis + 1 :]:
                continue
            for (row, column), square in squares.items():
                if self.name == XY:
                    counts[stored[axis]] += square.pixels.total()
                else:
                    start, along = (row * SIDE, 1) if self.name == XZ else (column * SIDE, 0)
                    counts[start : start + SIDE] += np.count_nonzero(square.ids, along)
        return counts[:-SIDE]

    def _in_plane(self, triple: tuple[Any, ...]) -> tuple[Any, Any]:
        rows, columns = (each for n, each in enumerate(triple, -3) if n != _CUT_AXIS[self.name])
        return rows, columns
