"""The image's own layers, and what of them is in view."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import napari
import numpy as np

from flowtex.contract.window import Box
from flowtex.io.labels.strokes import Plane
from flowtex.io.sources.joined import name_of
from flowtex.io.units import METRES, SECONDS
from flowtex.paint.frames import Frame
from flowtex.paint.project import Sheet
from flowtex.paint.window.errands import Errand, Errands

TINTS = ("magenta", "green", "cyan", "yellow", "red", "blue")
SHOWN_AT_FIRST = 3
REDRAW_SECONDS = 0.25
FILLED = 0.97
"""The share of the canvas that the image takes at first."""


class View(NamedTuple):
    plane: Plane
    box: Box
    """The image's pixels on screen. There may be none."""


class Picture:
    def __init__(
        self, viewer: napari.Viewer, sheet: Sheet, failed: Callable[[BaseException | None], None]
    ) -> None:
        self._viewer, self._pyramid, self._failed = viewer, sheet.pyramid, failed
        self.info = info = sheet.pyramid.info
        measured = info.placement.unit in METRES
        tall, wide = info.placement.pixel_size
        self._size = np.array([tall, wide] if measured else [1, wide / tall])
        self._unit = info.placement.unit if measured else "pixel"
        self._extent = self._size * info.box.shape
        self._middle = (self._extent - self._size) / 2
        self._fitted: tuple[int, int] | None = None
        """The size of the canvas, while the whole image is fitted to it."""
        self._errands = Errands()
        self._fetched: tuple[Plane, Frame] | None = None
        self.layers = list(self._add_layers(Path(name_of(sheet.name)).name))
        viewer.canvas.overlays.scale_bar.visible = measured
        for axis, each in enumerate(info.stack, viewer.dims.ndim - len(info.stack) - 2):
            viewer.dims.set_point(axis, each.size // 2 * (each.step or 1))
        self._show_all()

    @property
    def idle(self) -> bool:
        return self._errands.idle

    def close(self) -> None:
        self._errands.close()
        self._pyramid.clear()

    def placed(self, frame: Frame) -> dict[str, Any]:
        """What puts a layer that holds `frame` over the image. napari places cells by centre."""
        corner = np.array([frame.box.top, frame.box.left]) + (frame.stride - 1) / 2
        scale, units = self._size * frame.stride, (self._unit,) * 2
        return {"scale": scale, "translate": corner * self._size, "units": units}

    def view(self) -> View:
        viewer, camera = self._viewer, self._viewer.scene.camera
        centre = np.array(camera.center[-2:]) / self._size + 0.5
        reach = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / self._size / 2
        box = Box(*map(math.floor, centre - reach), *map(math.ceil, centre + reach))
        along = viewer.dims.point[-len(self.info.stack) - 2 : -2]
        plane = tuple(
            min(max(round(place / (axis.step or 1)), 0), axis.size - 1)
            for axis, place in zip(self.info.stack, along, strict=True)
        )
        return View(plane, box & self.info.box)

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
        elif not np.isclose(filled, FILLED, rtol=0.01):
            self._fitted = None

    def follow(self, view: View) -> None:
        """Fetch what napari is trying to draw."""
        stride = 2 ** self.layers[0].data_level
        wanted = view.plane, Frame(view.box.coarsened(stride).aligned(64), stride)
        if view.box.area and wanted != self._fetched:
            self._fetched = wanted
            self._errands.add(Errand(lambda: self._fetch(*wanted), self._redraw, self._failed))

    def _fetch(self, plane: Plane, frame: Frame) -> Iterator[bool | None]:
        drawn = time.monotonic()
        for _ in self._pyramid.fetch(plane, frame):
            due = time.monotonic() > drawn + REDRAW_SECONDS
            drawn = time.monotonic() if due else drawn
            yield due or None
        yield True

    def _redraw(self, _: bool) -> None:
        for layer in self.layers:
            layer.data[-1].renew()
            layer.refresh(extent=False)

    def _show_all(self) -> None:
        camera, canvas = self._viewer.scene.camera, self._viewer.canvas.size
        camera.center, camera.zoom = tuple(self._middle), FILLED * min(canvas / self._extent)
        self._fitted = canvas

    def _add_layers(self, name: str) -> Iterator[napari.layers.Image]:
        pyramid, stack = self._pyramid, self.info.stack
        known = {*METRES, *SECONDS}
        common = {
            "multiscale": True,
            "projection_mode": "none",
            "scale": [*(axis.step or 1 for axis in stack), *self._size],
            "units": [*(a.unit if a.unit in known else "pixel" for a in stack), *[self._unit] * 2],
            "axis_labels": [*(axis.name for axis in stack), "y", "x"],
        }
        if pyramid.in_colour:
            levels, limits = pyramid.levels(slice(3)), pyramid.limits[0]
            yield self._viewer.add_image(
                levels, name=name, rgb=True, contrast_limits=limits, **common
            )
        several = len(pyramid.bands) > 1
        for n in range(3 * pyramid.in_colour, len(pyramid.bands)):
            yield self._viewer.add_image(
                pyramid.levels(n),
                name=self.info.channels[pyramid.bands[n]] if several else name,
                rgb=False,
                contrast_limits=pyramid.limits[n],
                colormap=TINTS[n % len(TINTS)] if several else "gray",
                blending="additive" if n else "translucent",
                visible=n < SHOWN_AT_FIRST,
                **common,
            )
