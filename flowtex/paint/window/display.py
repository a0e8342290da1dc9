"""This module shows the image itself in napari, and works out which of its pixels are in view."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import napari
import numpy as np

from flowtex.contract.window import Box
from flowtex.io.labels.strokes import PlaneIndex
from flowtex.io.units import METRES, SECONDS
from flowtex.paint.crops import Crop
from flowtex.paint.pyramid import Pyramid
from flowtex.paint.reader import ImageReader
from flowtex.paint.sections import Section
from flowtex.paint.window.threads import new_worker
from flowtex.paint.worker import Updates

TINTS = ("magenta", "green", "cyan", "yellow", "red", "blue")
SHOWN_AT_FIRST = 3
REDRAW_SECONDS = 0.25
FIRST_ZOOM = 0.97
"""The image takes this share of the canvas at first."""


class View(NamedTuple):
    plane: PlaneIndex
    box: Box
    """These pixels of the plane are on screen. There may be none."""


class ImageDisplay:
    def __init__(
        self,
        viewer: napari.Viewer,
        reader: ImageReader,
        section: Section,
        failed: Callable[[BaseException | None], None],
    ) -> None:
        self._viewer, self.reader, self.section, self._failed = viewer, reader, section, failed
        self._pyramid, self._worker = Pyramid(reader, section), new_worker()
        self._size = np.array(section.pixel_size)
        self._extent = self._size * section.box.shape
        self._middle = (self._extent - self._size) / 2
        self._fitted: tuple[int, int] | None = None
        """This is the size of the canvas, for as long as the whole image is fitted to it."""
        self._fetched: tuple[PlaneIndex, Crop] | None = None
        self.layers = list(self._add_layers(reader.title))
        viewer.canvas.overlays.scale_bar.visible = section.unit != "pixel"
        self.go_to(tuple(axis.size // 2 for axis in section.stack))
        self._show_all()

    @property
    def idle(self) -> bool:
        return self._worker.idle

    def close(self) -> None:
        self._worker.close()

    def placement(self, crop: Crop) -> dict[str, Any]:
        """Return the properties that lay a layer which holds `crop` over the image."""
        # napari positions a layer by the centre of its first cell.
        corner = np.array([crop.box.top, crop.box.left]) + (crop.stride - 1) / 2
        scale, units = self._size * crop.stride, (self.section.unit,) * 2
        return {"scale": scale, "translate": corner * self._size, "units": units}

    def position(self, layer: napari.layers.Layer, crop: Crop) -> None:
        """Move a layer that now holds `crop` to its place over the image."""
        for name, value in self.placement(crop).items():
            setattr(layer, name, value)

    def view(self) -> View:
        viewer, camera, stack = self._viewer, self._viewer.scene.camera, self.section.stack
        centre = np.array(camera.center[-2:]) / self._size + 0.5
        reach = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / self._size / 2
        box = Box(*map(math.floor, centre - reach), *map(math.ceil, centre + reach))
        along = viewer.dims.point[-len(stack) - 2 : -2]
        plane = tuple(
            min(max(round(place / (axis.step or 1)), 0), axis.size - 1)
            for axis, place in zip(stack, along, strict=True)
        )
        return View(plane, box & self.section.box)

    def go_to(self, plane: PlaneIndex) -> None:
        dims, stack = self._viewer.dims, self.section.stack
        for index, (axis, n) in enumerate(zip(stack, plane, strict=True), -len(stack) - 2):
            dims.set_point(dims.ndim + index, n * (axis.step or 1))

    def look_at(self, row: int, column: int, side: float) -> None:
        """Put a pixel in the middle of the view, with `side` pixels across its shorter side."""
        camera, self._fitted = self._viewer.scene.camera, None
        camera.center = tuple(self._size * (row, column))
        camera.zoom = min(self._viewer.canvas.size) / (side * self._size[1])

    def keep_fitted(self) -> None:
        """Fit the image to the window whenever that is resized, until the user pans or zooms."""
        if not self._fitted:
            return
        camera, canvas = self._viewer.scene.camera, self._viewer.canvas.size
        filled = camera.zoom / min(canvas / self._extent)
        if not np.allclose(camera.center[-2:], self._middle):
            self._fitted = None
        elif canvas != self._fitted:
            self._show_all()
        elif not np.isclose(filled, FIRST_ZOOM, rtol=0.01):
            self._fitted = None

    def follow(self, view: View) -> None:
        """Start to load the view at the zoom that napari is drawing."""
        stride = 2 ** self.layers[0].data_level
        wanted = view.plane, Crop(view.box.coarsened(stride).aligned(64), stride)
        if view.box.area and wanted != self._fetched:
            self._fetched = wanted
            self._worker.submit(lambda: self._fetch(*wanted), self._redraw, self._failed)

    def _fetch(self, plane: PlaneIndex, crop: Crop) -> Updates:
        """Load a crop, and yield True whenever it is time to redraw."""
        drawn = time.monotonic()
        for _ in self._pyramid.fetch(plane, crop):
            due = time.monotonic() > drawn + REDRAW_SECONDS
            drawn = time.monotonic() if due else drawn
            yield due or None
        yield True

    def _redraw(self, _: bool) -> None:
        for layer in self.layers:
            layer.data[-1].update_thumbnail()
            layer.refresh(extent=False)

    def _show_all(self) -> None:
        camera, canvas = self._viewer.scene.camera, self._viewer.canvas.size
        camera.center, camera.zoom = tuple(self._middle), FIRST_ZOOM * min(canvas / self._extent)
        self._fitted = canvas

    def _add_layers(self, name: str) -> Iterator[napari.layers.Image]:
        pyramid, reader, stack = self._pyramid, self.reader, self.section.stack
        known = {*METRES, *SECONDS}
        common = {
            "multiscale": True,
            "projection_mode": "none",
            "scale": [*(axis.step or 1 for axis in stack), *self._size],
            "units": [
                *(a.unit if a.unit in known else "pixel" for a in stack),
                *[self.section.unit] * 2,
            ],
            "axis_labels": [*(axis.name for axis in stack), *self.section.axis_names],
        }
        if reader.in_colour:
            levels, limits = pyramid.levels(slice(3)), reader.limits[0]
            yield self._viewer.add_image(
                levels, name=name, rgb=True, contrast_limits=limits, **common
            )
        several = len(reader.bands) > 1
        for n in range(3 * reader.in_colour, len(reader.bands)):
            yield self._viewer.add_image(
                pyramid.levels(n),
                name=reader.info.channels[reader.bands[n]] if several else name,
                rgb=False,
                contrast_limits=reader.limits[n],
                colormap=TINTS[n % len(TINTS)] if several else "gray",
                blending="additive" if n else "translucent",
                visible=n < SHOWN_AT_FIRST,
                **common,
            )
