"""A brush is the layer that is painted on. It holds what is in view, and moves with it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QTimer

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.io.labels.strokes import DTYPE
from flowtex.io.sources.joined import display_name
from flowtex.paint.stroke_buffer import StrokeBuffer
from flowtex.paint.stroke_set import StrokeSet
from flowtex.paint.window.colours import class_colours
from flowtex.paint.window.picture import Picture, View

BRUSH_SHARE, BRUSH_SIZES = 1 / 70, (3, 15)
"""The brush starts at this share of the view's side, within these limits."""


class Labels(napari.layers.Labels):
    """This layer uses the project's history, as napari's refers to arrays that have been replaced.

    napari tells a layer's kind by the name of its class.
    """

    step: Callable[[bool], None]

    def undo(self) -> None:
        self.step(False)

    def redo(self) -> None:
        self.step(True)


class Brush:
    """`edited` is called after each edit, with any message or error that comes of it."""

    def __init__(
        self,
        picture: Picture,
        strokes: StrokeSet,
        image: int,
        name: str,
        edited: Callable[[str | FlowtexError], None],
    ) -> None:
        self._picture, self.strokes, self._image, self._edited = picture, strokes, image, edited
        self._view, self._dragging = picture.view(), False
        self._buffer: StrokeBuffer | None = None
        self._classes: Legend | None = None
        self.latest: Box | None = None
        """The last stroke was made here."""
        self.layer = Labels(np.zeros((1, 1), DTYPE), name=name, opacity=1)
        self.layer.step = self._step
        self.show()
        self.layer.brush_size = np.clip(max(self.layer.data.shape) * BRUSH_SHARE, *BRUSH_SIZES)
        self.layer.events.paint.connect(self._painted)
        self.layer.mouse_drag_callbacks.append(self._drag)
        for position in range(9):
            self.layer.bind_key(str(position + 1), partial(self._choose, position), overwrite=True)

    def follow(self, view: View) -> None:
        if not view.box.area or self.in_use:
            return
        if (corners := self._corners()).size:  # Or the polygon would be cut off.
            around = Box(*map(int, corners.min(0)), *map(int, corners.max(0))).grown(2)
            view = view._replace(box=(view.box | around) & self._picture.section.box)
        self._view = view
        if not (self._buffer and self._buffer.covers(*view)):
            self._commit()
            self.show()

    def show(self) -> None:
        """Draw the strokes and classes as they are saved."""
        layer, corners = self.layer, self._corners()
        self._buffer = StrokeBuffer.of(
            self.strokes.by_image[self._image], self._picture.section, *self._view
        )
        layer.data, crop = self._buffer.ids, self._buffer.crop
        for name, value in self._picture.placed(crop).items():
            setattr(layer, name, value)
        if corners.size:
            cells = corners / crop.stride - (crop.cells.top, crop.cells.left)
            layer._overlays["polygon"].points = cells.tolist()
        layer.brush_size = layer.brush_size  # Which redraws the cursor at the new scale.
        self._colour()

    @property
    def in_use(self) -> bool:
        """Whether napari is in the midst of a stroke, whose points count this array's cells."""
        return self._dragging or self.layer._overlays["brush_stroke"].active

    def _corners(self) -> np.ndarray:
        """Return the corners of an unfinished polygon, in the image's pixels."""
        if not (self._buffer and (points := self.layer._overlays["polygon"].points)):
            return np.empty((0, 2))
        crop = self._buffer.crop
        return np.add(points, (crop.cells.top, crop.cells.left)) * crop.stride

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        self._dragging = layer.mode in ("paint", "erase", "fill")
        try:
            yield
            while event.type == "mouse_move":
                yield
        finally:
            self._dragging = False

    def _colour(self) -> None:
        if (classes := self.strokes.classes) != self._classes:
            self._classes = classes
            self.layer.colormap = class_colours(classes, classes, dark=self._picture.reader.is_dark)
            names = [each.name for each in classes.values()]
            self.layer.features = {"index": [0, *classes], "class": ["", *names]}

    def _painted(self, _: Any) -> None:
        """napari announces a stroke after it has changed the array, but a polygon before."""
        self._commit()
        QTimer.singleShot(0, self._commit_unless_in_use)

    def _commit_unless_in_use(self) -> None:
        if not self.in_use:
            self._commit()

    def _commit(self) -> None:
        if not (buffer := self._buffer) or not (changed := buffer.changed()):
            return
        try:
            buffer.check(changed, filled=self.layer.mode == "fill")
            self._save(buffer)
        except FlowtexError as error:
            self.show()
            self._edited(error)
            return
        buffer.saved[...] = buffer.ids
        self.latest = changed.refined(buffer.crop.stride)
        self._colour()
        self._edited("")

    def _save(self, buffer: StrokeBuffer) -> None:
        if changed := buffer.changed():
            edit = partial(buffer.applied, changed=changed)
            self.strokes.paint(self._image, f"a stroke on {self._place(buffer)}", edit)

    def _place(self, buffer: StrokeBuffer) -> str:
        planes = (
            f", {a.name}={n}" for a, n in zip(buffer.section.stack, buffer.plane, strict=True)
        )
        return Path(display_name(self._picture.reader.name)).name + "".join(planes)

    def _choose(self, position: int, _: Labels) -> None:
        if position < len(self.strokes.classes):
            self.layer.selected_label = list(self.strokes.classes)[position]

    def _step(self, forwards: bool) -> None:
        if self.in_use:
            return
        said: str | FlowtexError
        try:
            what = self.strokes.redo() if forwards else self.strokes.undo()
            said = f"{'redid' if forwards else 'undid'} {what}." if what else ""
        except FlowtexError as error:
            said = error
        self.show()
        self._edited(said)
