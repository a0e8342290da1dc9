"""Draw the objects of a table for its report, as outlines over the image and as thumbnails."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.io.image import Legend
from flowtex.io.sinks.palette import palette
from flowtex.run.job import Job
from flowtex.view import pictures
from flowtex.view.result import around

THUMBNAIL = 112
PLAIN = 255, 200, 0
"""Objects that have no classes get this colour."""
_OTHERS = 255, 255, 255
_ZONES = 0, 170, 60, 255
_BACKGROUND, _FILLED = 28, 110
"""Where there is no image, the background and the objects get these greys."""
_SMALLEST_OUTLINED = 5
"""Objects that are fewer pixels across in a picture are tinted, as outlines would cover them."""
_MOST_THUMBNAIL_PIXELS = 4096


@dataclass(frozen=True)
class Illustration:
    image: str
    outlines: str
    """This picture has the same size, and is transparent except for the outlines."""
    width: int
    caption: str


@dataclass
class Scene:
    """A scene is one frame, with its numbered objects and their table."""

    job: Job
    objects: Ref
    table: xr.Dataset
    legend: Legend
    """The classes that colour the outlines. It is empty if the objects are all alike."""

    @cached_property
    def places(self) -> np.ndarray:
        """Each centroid's plane, row and column."""
        axes = (self.table.get(name, 0 * self.table["id"]) for name in ("_z", "_y", "_x"))
        return np.rint(np.column_stack(list(axes))).astype(np.int32)

    @cached_property
    def diameters(self) -> np.ndarray:
        """Each object's equivalent diameter, in pixel widths."""
        pixels, aspect = self.table["pixels"].data, self.job.plan.aspect
        return 1.24 * np.cbrt(pixels * aspect) if aspect < math.inf else 1.13 * np.sqrt(pixels)

    @cached_property
    def plane(self) -> int:
        """The plane of a volume that holds the median of the objects' centroids."""
        planes = np.sort(self.places[:, 0])
        return int(planes[len(planes) // 2]) if len(planes) else len(self.job.main.planes) // 2

    def views(self, side: int) -> list[Illustration]:
        """Return the whole image and, if that hides the outlines, a part where objects crowd."""
        whole = self.job.main.info.box.plane
        where = f"Plane {self.plane}" if self.job.plan.in_volume else "The whole image"
        views = [self._picture(whole, self.plane, side, where)]
        usual = float(np.median(self.diameters)) if len(self.diameters) else math.inf
        if usual * side < 3 * _SMALLEST_OUTLINED * max(whole.shape):
            span = max(round(usual * side / (6 * _SMALLEST_OUTLINED)), side // 8)
            near = self.places[abs(self.places[:, 0] - self.plane) <= usual / 2, 1:]
            _, first, counts = np.unique(near // span, True, return_counts=True, axis=0)
            row, column = near[first[counts.argmax()]] // span * span + span // 2
            if (part := around(int(row), int(column), span, whole)) != whole:
                views.append(self._picture(part, self.plane, side, f"A closer look at {part}"))
        return views

    def thumbnail(self, row: int) -> Illustration:
        """Return one object in its own colour, among its neighbours in white."""
        own = self.table.isel(row=row)
        length = self.diameters[row] * max(float(own["major_axis"] / own["diameter"]), 1)
        z, y, x = self.places[row].tolist()
        span = int(np.clip(1.6 * length, 16, _MOST_THUMBNAIL_PIXELS))
        box = around(y, x, span, self.job.main.info.box.plane)
        return self._picture(box, z, THUMBNAIL, "", int(own["id"]))

    def _picture(self, box: Box, z: int, side: int, caption: str, only: int = 0) -> Illustration:
        numbers, image = self._numbers(box, z, side), self._image(box, z, side)
        if image is None:
            image = np.where(numbers > 0, np.uint8(_FILLED), np.uint8(_BACKGROUND))
        shrunk = max(box.shape) / max(numbers.shape)
        zoom = max(side // max(numbers.shape), 1)
        numbers, image = (each.repeat(zoom, 0).repeat(zoom, 1) for each in (numbers, image))
        across = np.median(self.diameters) * zoom / shrunk if numbers.any() else math.inf
        borders = _borders(numbers, 1 + bool(only or across > 4 * _SMALLEST_OUTLINED))
        opacity = (borders & (numbers > 0)) * np.uint8(255)
        ids, index = np.unique(numbers, return_inverse=True)
        colours = self._colours(ids)
        if only:
            colours[ids != only] = _OTHERS
            opacity[numbers != only] //= 3
        elif across < _SMALLEST_OUTLINED:
            opacity = (numbers > 0) * np.uint8(150)
        outlines = np.dstack([colours[index] * (opacity > 0)[..., None], opacity])
        if not only and (zones := self._zones(box, z, side)) is not None:
            outlines[_borders(zones.repeat(zoom, 0).repeat(zoom, 1), 1)] = _ZONES
        embedded = pictures.embedded(image), pictures.embedded(outlines, exact=True)
        return Illustration(*embedded, numbers.shape[1], caption)

    def _colours(self, ids: np.ndarray) -> np.ndarray:
        if not (self.legend and self.table.sizes["row"]):
            return np.tile(np.array(PLAIN, np.uint8), (len(ids), 1))
        rows = self.table["id"].data.searchsorted(ids).clip(max=self.table.sizes["row"] - 1)
        classes, index = np.unique(self.table["class"].data[rows], return_inverse=True)
        return palette(classes, self.legend)[index]

    def _numbers(self, box: Box, z: int, side: int) -> np.ndarray:
        job, program = self.job, self.job.plan.program_for([self.objects])

        def read(part: Box) -> np.ndarray:
            window = part.through(z, z + 1) if job.plan.in_volume else part
            return job.compute(program, window)[self.objects].data.reshape(part.shape)

        return pictures.overview(box, read, side)

    def _zones(self, box: Box, z: int, side: int) -> np.ndarray | None:
        if "zones" not in self.job.plan.graph.label_inputs:
            return None
        plane = self.job.inputs["zones"].planes[z]
        return pictures.overview(box, lambda part: plane.labels(part, np.dtype(np.uint32)), side)

    def _image(self, box: Box, z: int, side: int) -> np.ndarray | None:
        if (channels := self._channels(box, z, side)) is None:
            return None
        return pictures.photograph(channels, self._display_range)

    @cached_property
    def _display_range(self) -> pictures.Range | None:
        """The values that are shown as black and as white, alike in every picture."""
        whole = self.job.main.info.box.plane
        row, column = (
            self.places[len(self.places) // 2, 1:].tolist() if len(self.places) else (0, 0)
        )
        sample = self._channels(around(row, column, 2048, whole), self.plane, 512)
        return None if sample is None else pictures.value_range(sample)

    def _channels(self, box: Box, z: int, side: int) -> np.ndarray | None:
        """Read the first input that is not labels, if there is one."""
        graph = self.job.plan.graph
        if not (names := [name for name in graph.inputs if name not in graph.label_inputs]):
            return None
        plane = self.job.inputs[names[0]].planes[z]
        bands = len(plane.info.channels)
        return pictures.overview(box, lambda part: plane.intensities(part)[:3], side, bands)


def _borders(ids: np.ndarray, width: int) -> np.ndarray:
    """Mark the pixels that have another id this many pixels above, below or beside them."""
    padded, (rows, columns) = np.pad(ids, width, "edge"), ids.shape
    corners = (0, width), (2 * width, width), (width, 0), (width, 2 * width)
    return np.any([ids != padded[y : y + rows, x : x + columns] for y, x in corners], axis=0)
