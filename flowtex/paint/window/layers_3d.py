"""These layers show a volume in 3-D, with one class of its prediction or with its objects."""

import napari
import numpy as np

from flowtex.io.image import Legend
from flowtex.paint.objects import FoundObjects
from flowtex.paint.preview import VolumeData
from flowtex.paint.reader import ImageReader
from flowtex.paint.sections import Subimage
from flowtex.paint.window.colours import class_colours

TINTS = "red", "green", "blue"
ANGLES = -20, 35, 15
"""The camera starts at an angle, as a volume looks flat from the front."""


class Layers3D:
    def __init__(self, viewer: napari.Viewer, reader: ImageReader, part: Subimage) -> None:
        self._viewer, self._reader, self.part = viewer, reader, part
        self._images: list[napari.layers.Image] = []
        self.result: napari.layers.Labels | None = None
        corner, voxel = (part.box.front, part.box.top, part.box.left), reader.section.voxel
        self._placement = {"scale": voxel, "translate": np.multiply(corner, voxel)}
        self._placement["units"] = (reader.section.unit,) * 3

    @property
    def all(self) -> list[napari.layers.Layer]:
        return [*self._images, *([self.result] if self.result else [])]

    def close(self) -> None:
        for layer in self.all:
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def show_image(self, volume: VolumeData) -> None:
        if self._images:
            return
        for band, pixels in enumerate(volume.pixels):
            layer = napari.layers.Image(
                np.nan_to_num(pixels),
                name=f"{self._reader.info.channels[self._reader.bands[band]]} in 3-D",
                colormap=TINTS[band] if len(volume.pixels) > 1 else "gray",
                contrast_limits=self._reader.limits[band],
                blending="additive",
                opacity=0.35,
                **self._placement,
            )
            self._images.append(self._viewer.add_layer(layer))
        self._viewer.reset_view()
        diagonal = np.linalg.norm(np.multiply(self.part.box.shape, self._reader.section.voxel))
        camera = self._viewer.scene.camera
        camera.angles, camera.zoom = ANGLES, min(self._viewer.canvas.size) / diagonal

    def show_class(self, labels: np.ndarray, label: int, classes: Legend) -> None:
        """Show only one class, as the outermost would hide the others."""
        colours = class_colours([label], classes, dark=True)
        name = classes[label].name if label in classes else "no class"
        self._show((labels == label) * np.uint16(label), f"{name} in 3-D", colormap=colours)

    def show_objects(self, objects: FoundObjects, kinds: Legend) -> None:
        if objects.is_sorted:
            colours = class_colours(kinds, kinds, dark=True)
            self._show(objects.kinds[objects.numbers], "kinds in 3-D", colormap=colours)
        else:
            self._show(objects.numbers, "objects in 3-D")

    def _show(self, ids: np.ndarray, name: str, **style: object) -> None:
        if self.result in self._viewer.layers:
            self._viewer.layers.remove(self.result)
        self.result = napari.layers.Labels(ids, name=name, opacity=1, **style, **self._placement)
        self.result.editable = False
        self._viewer.add_layer(self.result)
