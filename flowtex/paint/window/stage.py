"""All the layers of the image that is being painted."""

from collections.abc import Callable
from typing import Any

import napari

from flowtex.contract.window import Box
from flowtex.graph.graph import Graph
from flowtex.io.legend import file_id
from flowtex.paint.preview import Piece, Shown
from flowtex.paint.project import Project
from flowtex.paint.window.brush import Brush
from flowtex.paint.window.picture import Picture
from flowtex.paint.window.results import Result

PREDICTION, PROBABILITY, DOUBT, NODE = "prediction", "probability", "doubt", "node"
_ORDER = PREDICTION, NODE, PROBABILITY, DOUBT
_OUTPUTS = {PROBABILITY: "probabilities", DOUBT: "confidence"}
_STYLES: dict[str, dict[str, Any]] = {
    PROBABILITY: {"colormap": "viridis", "contrast_limits": (0, 1), "opacity": 0.8},
    DOUBT: {"colormap": "inferno", "contrast_limits": (0, 0.5), "opacity": 0.8},
}
_LABELS_OPACITY = 0.4


class Stage:
    def __init__(
        self,
        viewer: napari.Viewer,
        project: Project,
        sheet: int,
        edited: Callable[[str], None],
        failed: Callable[[BaseException | None], None],
    ) -> None:
        self._viewer, self._project, self.sheet = viewer, project, sheet
        self.picture = Picture(viewer, project.sheets[sheet], failed)
        self.brush = Brush(viewer, self.picture, project, sheet, edited)
        self.results: dict[str, Result] = {}
        for layer in (*self.picture.layers, self.brush.layer):
            _pin(layer)

    @property
    def layers(self) -> list[napari.layers.Layer]:
        results = (each.layer for each in self.results.values())
        return [self.brush.layer, *results, *self.picture.layers]

    def close(self) -> None:
        self.picture.close()
        for layer in self.layers:
            self._remove(layer)

    def take_brush(self, label: int) -> None:
        """Make ready to paint a class, whichever layer or tool was in hand."""
        layer = self.brush.layer
        if layer not in self._viewer.layers:
            self._viewer.add_layer(layer)
        self._viewer.layers.selection.active = layer
        layer.visible, layer.selected_label = True, label
        if layer.mode not in ("paint", "fill", "polygon"):
            layer.mode = "paint"

    def suit(self, graph: Graph) -> None:
        """Have a hidden layer for each of the graph's probabilities and confidence."""
        for role, output in _OUTPUTS.items():
            if output not in graph.outputs:
                self.drop(role)
            elif role not in self.results:
                self._add(role, labels=False, visible=False, **_STYLES[role])

    def wanted(self, graph: Graph, node: Shown | None) -> dict[str, Shown]:
        """What is hidden is not computed."""
        label = file_id(self.brush.layer.selected_label, self._project.classes)
        wanted = {role: Shown(_OUTPUTS[role]) for role in _OUTPUTS if role in self.results}
        if PROBABILITY in wanted:
            wanted[PROBABILITY] = Shown(_OUTPUTS[PROBABILITY], class_id=label)
        if graph.trainable:
            wanted[PREDICTION] = Shown(next(iter(graph.outputs)))
        if node:
            wanted[NODE] = node
        hidden = {role for role, each in self.results.items() if not each.layer.visible}
        return {role: shown for role, shown in wanted.items() if role not in hidden}

    def put(self, piece: Piece, shown: Shown, region: Box) -> None:
        role, labels, classes = piece.layer, piece.values.dtype.kind == "u", self._project.classes
        old = self.results.get(role)
        if not old or old.labels != labels or old.layer not in self._viewer.layers:
            self.drop(role)
            style = {"opacity": _LABELS_OPACITY} if labels else {"colormap": "magma"}
            self._add(role, labels=labels, **(style if labels else _STYLES.get(role, style)))
        result = self.results[role]
        if role == DOUBT:
            piece = piece._replace(values=1 - piece.values)
        result.compare_within({dim: n for dim, n in shown.position.items() if dim != "orientation"})
        result.colour(piece.classes, classes)
        result.put(piece, region)
        names = {file_id(label, classes): each.name for label, each in classes.items()}
        if role == NODE:
            result.layer.name = f"node: {shown.name}"
        elif role == PROBABILITY:
            result.layer.name = f"probability: {names.get(shown.class_id or 0, 'no class')}"

    def clear(self, *roles: str) -> None:
        """Empty the layers of these roles, or all of them if none is named."""
        for role in self.results.keys() & (roles or self.results):
            self.results[role].clear()

    def drop(self, role: str) -> None:
        if result := self.results.pop(role, None):
            self._remove(result.layer)

    def _add(self, role: str, **style: Any) -> None:
        """Add a layer under the strokes, without taking the brush out of the user's hand."""
        layers, strokes = self._viewer.layers, self.brush.layer
        active, mode = layers.selection.active, strokes.mode
        self.results[role] = Result(self._viewer, self.picture, role, **style)
        roles = _ORDER[_ORDER.index(role) + 1 :]
        above = [*(self.results[each].layer for each in roles if each in self.results), strokes]
        if places := [layers.index(each) for each in above if each in layers]:
            layers.move(len(layers) - 1, min(places))
        layers.selection.active, strokes.mode = active, mode

    def _remove(self, layer: napari.layers.Layer) -> None:
        layers = self._viewer.layers
        if layer in layers:
            layer.locked = False
            active = layers.selection.active
            layers.remove(layer)
            if active in layers:
                layers.selection.active = active


def _pin(layer: napari.layers.Layer) -> None:
    """Strokes count the image's pixels, so neither may be deleted or dragged from the other."""

    def refuse_to_move(_: Any) -> None:
        if layer.mode == "transform":
            layer.mode = "pan_zoom"

    layer.locked = True
    layer.events.mode.connect(refuse_to_move)
