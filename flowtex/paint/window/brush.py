"""A brush is the layer that is painted on. It holds what is in view, and moves with it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QTimer

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.io.labels.strokes import DTYPE
from flowtex.paint.stroke_buffer import StrokeBuffer
from flowtex.paint.stroke_set import StrokeSet
from flowtex.paint.window.colours import class_colours
from flowtex.paint.window.display import ImageDisplay, View

BRUSH_SHARE, BRUSH_SIZES = 1 / 70, (3, 15)
"""The brush starts at this share of the view's side, within these limits."""


class Labels(napari.layers.Labels):
    """This layer undoes and redoes through the project's history.

    napari's own history would refer to arrays that have been replaced as the view moved. The class
    must be called `Labels`, because napari tells the type of a layer by that name.
    """

    undo_or_redo: Callable[[bool], None]

    def undo(self) -> None:
        self.undo_or_redo(False)

    def redo(self) -> None:
        self.undo_or_redo(True)


class Brush:
    """A brush saves each edit to `strokes`, and then calls `edited` with a message or an error."""

    def __init__(
        self,
        display: ImageDisplay,
        strokes: StrokeSet,
        image: int,
        name: str,
        edited: Callable[[str | FlowtexError], None],
    ) -> None:
        self._display, self.strokes, self._image, self._edited = display, strokes, image, edited
        self._view, self._dragging = display.view(), False
        self._buffer: StrokeBuffer | None = None
        self._classes: Legend | None = None
        self.latest: Box | None = None
        """The last stroke was made here."""
        self.layer = Labels(np.zeros((1, 1), DTYPE), name=name, opacity=1)
        self.layer.undo_or_redo = self._undo_or_redo
        self.show()
        self.layer.brush_size = np.clip(max(self.layer.data.shape) * BRUSH_SHARE, *BRUSH_SIZES)
        self.layer.events.paint.connect(self._painted)
        self.layer.mouse_drag_callbacks.append(self._drag)
        for position in range(9):
            self.layer.bind_key(str(position + 1), partial(self._choose, position), overwrite=True)

    def follow(self, view: View) -> None:
        """Move the buffer to the view, unless a stroke is in progress."""
        if not view.box.area or self.in_use:
            return
        if (corners := self._corners()).size:  # Keep an unfinished polygon within the buffer.
            around = Box(*map(int, corners.min(0)), *map(int, corners.max(0))).grown(2)
            view = view._replace(box=(view.box | around) & self._display.section.box)
        self._view = view
        if not (self._buffer and self._buffer.covers(*view)):
            self._commit()
            self.show()

    def show(self) -> None:
        """Draw the strokes and classes as they are saved."""
        layer, corners = self.layer, self._corners()
        self._buffer = StrokeBuffer.of(
            self.strokes.by_image[self._image], self._display.section, *self._view
        )
        layer.data, crop = self._buffer.ids, self._buffer.crop
        self._display.position(layer, crop)
        if corners.size:
            cells = corners / crop.stride - (crop.cells.top, crop.cells.left)
            layer._overlays["polygon"].points = cells.tolist()
        layer.brush_size = layer.brush_size  # This redraws the cursor at the new scale.
        self._colour()

    @property
    def in_use(self) -> bool:
        """Whether a stroke is in progress. The buffer must not move until it ends."""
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
            self.layer.colormap = class_colours(classes, classes, dark=self._display.reader.is_dark)
            names = [each.name for each in classes.values()]
            self.layer.features = {"index": [0, *classes], "class": ["", *names]}

    def _painted(self, _: Any) -> None:
        """Save the edit now and again shortly, as napari announces a polygon before drawing it."""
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
            self.strokes.paint(self._image, f"a stroke on {self._location(buffer)}", edit)

    def _location(self, buffer: StrokeBuffer) -> str:
        planes = (
            f", {a.name}={n}" for a, n in zip(buffer.section.stack, buffer.plane, strict=True)
        )
        return self._display.reader.title + "".join(planes)

    def _choose(self, position: int, _: Labels) -> None:
        if position < len(self.strokes.classes):
            self.layer.selected_label = list(self.strokes.classes)[position]

    def _undo_or_redo(self, forwards: bool) -> None:
        if self.in_use:
            return
        message: str | FlowtexError
        try:
            what = self.strokes.redo() if forwards else self.strokes.undo()
            message = f"{'redid' if forwards else 'undid'} {what}." if what else ""
        except FlowtexError as error:
            message = error
        self.show()
        self._edited(message)
