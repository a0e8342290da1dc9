"""This module keeps all the layers of the image that is being painted."""

from collections.abc import Callable
from typing import Any

import napari
import numpy as np
from skimage.draw import ellipse_perimeter

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.io.image import Class
from flowtex.io.legend import file_id
from flowtex.paint.crops import Crop
from flowtex.paint.objects import FoundObjects
from flowtex.paint.preview import LayerPart, LayerSource
from flowtex.paint.project import Project
from flowtex.paint.sections import Section
from flowtex.paint.window.brush import Brush
from flowtex.paint.window.display import ImageDisplay
from flowtex.paint.window.outlining import OutlineBrush
from flowtex.paint.window.results import ResultLayer

PREDICTION, PROBABILITY, DOUBT, NODE = "prediction", "probability", "doubt", "node"
OBJECTS, MARKER = "objects", "marker"
_ORDER = PREDICTION, NODE, PROBABILITY, DOUBT, OBJECTS, MARKER
_OUTPUTS = {PROBABILITY: "probabilities", DOUBT: "confidence"}
_STYLES: dict[str, dict[str, Any]] = {
    PROBABILITY: {"colormap": "viridis", "contrast_limits": (0, 1), "opacity": 0.8},
    DOUBT: {"colormap": "inferno", "contrast_limits": (0, 0.5), "opacity": 0.8},
}
_LABELS_OPACITY = 0.4
_CLICK_SIZE = 5


class ImageLayers:
    """These are the image, its brushes and its results. Each result has a role, such as `DOUBT`."""

    def __init__(
        self,
        viewer: napari.Viewer,
        project: Project,
        image: int,
        section: Section,
        edited: Callable[[str | FlowtexError], None],
        failed: Callable[[BaseException | None], None],
    ) -> None:
        self._viewer = viewer
        self.display = ImageDisplay(viewer, project.images[image], section, failed)
        kind, name = (OutlineBrush, "outlines") if project.learns_objects else (Brush, "strokes")
        self.brush = kind(self.display, project.strokes, image, name, edited)
        self.clicks = Brush(self.display, project.clicks, image, "clicks", edited)
        """This layer is in the viewer only while objects are being sorted."""
        self.clicks.layer.brush_size = _CLICK_SIZE
        self.results: dict[str, ResultLayer] = {}
        viewer.add_layer(self.brush.layer)
        for layer in self.all:
            _lock_in_place(layer)

    @property
    def all(self) -> list[napari.layers.Layer]:
        results = (each.layer for each in self.results.values())
        return [self.clicks.layer, self.brush.layer, *results, *self.display.layers]

    def close(self) -> None:
        self.display.close()
        for layer in self.all:
            self._remove(layer)

    def activate(self, brush: Brush) -> None:
        """Select a brush's layer and a painting tool, whatever was selected before."""
        layer = brush.layer
        if layer not in self._viewer.layers:
            self._viewer.add_layer(layer)
        self._viewer.layers.selection.active = layer
        layer.visible = True
        if layer.mode not in ("paint", "fill", "polygon"):
            layer.mode = "polygon" if isinstance(brush, OutlineBrush) else "paint"

    def hide_clicks(self) -> None:
        if self.clicks.layer in self._viewer.layers:
            self._remove(self.clicks.layer)
            self.activate(self.brush)

    def follow_graph(self, graph: Graph) -> None:
        """Add a hidden layer for the graph's probabilities, and one for its confidence."""
        for role, output in _OUTPUTS.items():
            if output not in graph.outputs:
                self.drop(role)
            elif role not in self.results:
                self._add(role, labels=False, visible=False, **_STYLES[role])

    def wanted(self, graph: Graph, node: LayerSource | None) -> dict[str, LayerSource]:
        """Return what each layer should show. What is hidden is not computed."""
        label = file_id(self.brush.layer.selected_label, self.brush.strokes.classes)
        wanted = {role: LayerSource(_OUTPUTS[role]) for role in _OUTPUTS if role in self.results}
        if PROBABILITY in wanted:
            wanted[PROBABILITY] = LayerSource(_OUTPUTS[PROBABILITY], class_id=label)
        if graph.trainable and not graph.learns_objects:
            wanted[PREDICTION] = LayerSource(next(iter(graph.outputs)))
        if node:
            wanted[NODE] = node
        hidden = {role for role, each in self.results.items() if not each.layer.visible}
        return {role: shown for role, shown in wanted.items() if role not in hidden}

    def put(self, part: LayerPart, source: LayerSource, region: Box) -> None:
        """Show a newly computed piece of `region` in its layer."""
        role, labels = part.layer, part.values.dtype.kind == "u"
        classes = self.brush.strokes.classes
        style = {"opacity": _LABELS_OPACITY} if labels else _STYLES.get(role, {"colormap": "magma"})
        result = self._layer(role, labels, style)
        result.set_limits_group({k: n for k, n in source.position.items() if k != "orientation"})
        if part.classes:
            result.colour(part.classes, classes)
        result.put(Crop(part.box), 1 - part.values if role == DOUBT else part.values, region)
        names = {file_id(label, classes): each.name for label, each in classes.items()}
        if role == NODE:
            result.layer.name = f"node: {source.name}"
        elif role == PROBABILITY:
            result.layer.name = f"probability: {names.get(source.class_id or 0, 'no class')}"

    def show_outlines(self, objects: FoundObjects) -> None:
        """Draw the outlines of the objects on the plane in view, in the colours of their kinds."""
        found = objects.outlines(self.display.section, self.display.view().plane)
        if found:
            kinds = self.clicks.strokes.classes
            result = self._layer(OBJECTS, True, {"opacity": 1})
            result.colour(tuple(kinds), kinds)
            result.put(*found, found[0].box)
        else:
            self.clear(OBJECTS)

    def show_ring(self, row: int, column: int, radius: int) -> None:
        """Draw a ring around a pixel. The radius is in pixel widths."""
        tall, wide = self.display.section.pixel_size
        down = max(round(radius * wide / tall), 1)
        ids = np.zeros((2 * down + 1, 2 * radius + 1), np.uint16)
        ids[ellipse_perimeter(down, radius, down, radius, shape=ids.shape)] = 1
        crop = Crop(Box.of(ids.shape).moved(row - down, column - radius))
        result = self._layer(MARKER, True, {"opacity": 1})
        result.colour((1,), {1: Class("ring", (255, 255, 255))})
        result.put(crop, ids, crop.box)

    def toggle_prediction(self) -> None:
        for role in self.results.keys() & {PREDICTION, OBJECTS}:
            self.results[role].layer.visible = not self.results[role].layer.visible

    def clear(self, *roles: str) -> None:
        """Empty the layers of these roles, or all of them if none is named."""
        for role in self.results.keys() & (roles or self.results):
            self.results[role].clear()

    def drop(self, role: str) -> None:
        if result := self.results.pop(role, None):
            self._remove(result.layer)

    def _layer(self, role: str, labels: bool, style: dict[str, Any]) -> ResultLayer:
        """Return the layer of a role. It is made anew if it is of the wrong kind, or is gone."""
        old = self.results.get(role)
        if not old or old.labels != labels or old.layer not in self._viewer.layers:
            self.drop(role)
            self._add(role, labels=labels, **style)
        return self.results[role]

    def _add(self, role: str, **style: Any) -> None:
        """Add a layer under the strokes, and leave the selected layer and tool as they are."""
        layers, strokes = self._viewer.layers, self.brush.layer
        active = layers.selection.active
        mode = active.mode if active else None
        self.results[role] = ResultLayer(self._viewer, self.display, role, **style)
        roles = _ORDER[_ORDER.index(role) + 1 :]
        above = [*(self.results[each].layer for each in roles if each in self.results), strokes]
        if positions := [layers.index(each) for each in above if each in layers]:
            layers.move(len(layers) - 1, min(positions))
        layers.selection.active = active
        if active:
            active.mode = mode

    def _remove(self, layer: napari.layers.Layer) -> None:
        layers = self._viewer.layers
        if layer in layers:
            layer.locked = False
            active = layers.selection.active
            layers.remove(layer)
            if active in layers:
                layers.selection.active = active


def _lock_in_place(layer: napari.layers.Layer) -> None:
    """Keep the user from deleting or moving a layer, as the strokes must stay on their pixels."""

    def refuse_to_move(_: Any) -> None:
        if layer.mode == "transform":
            layer.mode = "pan_zoom"

    layer.locked = True
    layer.events.mode.connect(refuse_to_move)
