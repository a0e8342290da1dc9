"""The layer that is painted on. It holds what is in view, and moves with it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import napari
import numpy as np
from napari.utils.colormaps import DirectLabelColormap
from qtpy.QtCore import QTimer

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.io.labels.strokes import DTYPE
from flowtex.io.sinks.palette import hex_colour
from flowtex.paint.brushwork import Brushwork
from flowtex.paint.project import Project
from flowtex.paint.window.picture import Picture, View

BRUSH_SHARE, BRUSH_SIZES = 1 / 70, (3, 15)
"""The brush at first: a share of the view's side, within these limits."""


def class_colours(labels: Iterable[int], classes: Legend) -> DirectLabelColormap:
    colours: dict[int | None, str] = {label: hex_colour(label, classes) for label in labels}
    return DirectLabelColormap(color_dict=colours | {0: "transparent", None: "white"})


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
    def __init__(
        self,
        viewer: napari.Viewer,
        picture: Picture,
        project: Project,
        sheet: int,
        edited: Callable[[str], None],
    ) -> None:
        """`edited` is called after each edit, with anything that there is to say of it."""
        self._picture, self._project, self._sheet, self._edited = picture, project, sheet, edited
        self._view, self._dragging = picture.view(), False
        self._work: Brushwork | None = None
        self._classes: Legend | None = None
        self.latest: Box | None = None
        """Where the last stroke was made."""
        self.layer = Labels(np.zeros((1, 1), DTYPE), name="strokes", opacity=1)
        self.layer.step = self._step
        self.show()
        self.layer.brush_size = np.clip(max(self.layer.data.shape) * BRUSH_SHARE, *BRUSH_SIZES)
        self.layer.events.paint.connect(self._painted)
        self.layer.mouse_drag_callbacks.append(self._drag)
        viewer.add_layer(self.layer)

    def follow(self, view: View) -> None:
        if not view.box.area or self._in_use:
            return
        if (corners := self._corners()).size:  # Or the polygon would be cut off.
            around = Box(*map(int, corners.min(0)), *map(int, corners.max(0))).grown(2)
            view = view._replace(box=(view.box | around) & self._picture.info.box)
        self._view = view
        if not (self._work and self._work.suits(*view)):
            self._commit()
            self.show()

    def show(self) -> None:
        """Draw the strokes and classes as the project has them."""
        layer, corners = self.layer, self._corners()
        self._work = Brushwork.of(self._project.strokes[self._sheet], *self._view)
        layer.data, frame = self._work.ids, self._work.frame
        for name, value in self._picture.placed(frame).items():
            setattr(layer, name, value)
        if corners.size:
            cells = corners / frame.stride - (frame.cells.top, frame.cells.left)
            layer._overlays["polygon"].points = cells.tolist()
        layer.brush_size = layer.brush_size  # Which redraws the cursor at the new scale.
        self._colour()

    @property
    def _in_use(self) -> bool:
        """Whether napari is in the midst of a stroke, whose points count this array's cells."""
        return self._dragging or self.layer._overlays["brush_stroke"].active

    def _corners(self) -> np.ndarray:
        """Return the corners of an unfinished polygon, in the image's pixels."""
        if not (self._work and (points := self.layer._overlays["polygon"].points)):
            return np.empty((0, 2))
        frame = self._work.frame
        return np.add(points, (frame.cells.top, frame.cells.left)) * frame.stride

    def _drag(self, layer: Labels, event: Any) -> Iterator[None]:
        self._dragging = layer.mode in ("paint", "erase", "fill")
        try:
            yield
            while event.type == "mouse_move":
                yield
        finally:
            self._dragging = False

    def _colour(self) -> None:
        if (classes := self._project.classes) != self._classes:
            self._classes = classes
            self.layer.colormap = class_colours(classes, classes)
            names = [each.name for each in classes.values()]
            self.layer.features = {"index": [0, *classes], "class": ["", *names]}

    def _painted(self, _: Any) -> None:
        """napari announces a stroke after it has changed the array, but a polygon before."""
        self._commit()
        QTimer.singleShot(0, self._commit_unless_in_use)

    def _commit_unless_in_use(self) -> None:
        if not self._in_use:
            self._commit()

    def _commit(self) -> None:
        if not (work := self._work) or not (changed := work.changed()):
            return
        try:
            work.check(changed, filled=self.layer.mode == "fill")
            self._project.paint(self._sheet, work.plane, partial(work.applied, changed=changed))
        except FlowtexError as error:
            self.show()
            self._edited(str(error))
            return
        work.known[...] = work.ids
        self.latest = changed.refined(work.frame.stride)
        self._colour()
        self._edited("")

    def _step(self, forwards: bool) -> None:
        if self._in_use:
            return
        try:
            what = self._project.redo() if forwards else self._project.undo()
            said = f"{'redid' if forwards else 'undid'} {what}." if what else ""
        except FlowtexError as error:
            said = str(error)
        self.show()
        self._edited(said)
