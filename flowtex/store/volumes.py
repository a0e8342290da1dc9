"""The adapter that makes a volume of planes, so that every reader stays two-dimensional."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo
from flowtex.io.volume import VolumeInfo
from flowtex.store.inputs import PlaneInput


@dataclass(eq=False)
class VolumeInput:
    """Planes along z, read by cuboid as a `PlaneInput` is read by box."""

    planes: Sequence[PlaneInput]
    info: ImageInfo

    def __post_init__(self) -> None:
        self.cache, self.legend = self.planes[0].cache, self.planes[0].legend
        self.key = digest([plane.key for plane in self.planes])

    def check_unchanged(self, *, thorough: bool = False) -> None:
        """Look at one plane, whose identity covers all the files that the stack is read from."""
        self.planes[0].check_unchanged(thorough=thorough)

    def occupied(self) -> list[Box]:
        planes = enumerate(self.planes)
        return [box.through(z, z + 1) for z, plane in planes for box in plane.occupied()]

    def valid(self, box: Box) -> np.ndarray | None:
        def of_plane(plane: PlaneInput) -> np.ndarray:
            valid = plane.valid(box.plane)
            return np.ones(box.plane.shape, bool) if valid is None else valid

        maskable = any(self.planes[z].info.maskable for z in box.planes)
        return self._stacked(box, of_plane) if maskable else None

    def pixels(self, box: Box) -> np.ndarray:
        return self._stacked(box, lambda plane: plane.pixels(box.plane))

    def intensities(self, box: Box) -> np.ndarray:
        return self._stacked(box, lambda plane: plane.intensities(box.plane))

    def labels(self, box: Box, dtype: np.dtype) -> np.ndarray:
        return self._stacked(box, lambda plane: plane.labels(box.plane, dtype))

    def _stacked(self, box: Box, read: Callable[[PlaneInput], np.ndarray]) -> np.ndarray:
        first = read(self.planes[box.planes[0]])
        stack = np.empty((*first.shape[:-2], *box.shape), first.dtype)
        for index, z in enumerate(box.planes):
            stack[..., index, :, :] = read(self.planes[z]) if index else first
        return stack


AnyInput = PlaneInput | VolumeInput


def join_planes(planes: Sequence[PlaneInput], in_volume: bool) -> AnyInput:
    """Return all the planes as a volume, or else the only one."""
    if not in_volume:
        return planes[0]
    info = replace(planes[0].info, maskable=any(plane.info.maskable for plane in planes))
    return VolumeInput(planes, VolumeInfo.of(info, len(planes)))
