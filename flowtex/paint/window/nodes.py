"""This tab shows a graph's nodes, with sliders along their dims and controls for parameters."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QLabel,
    QLineEdit,
    QScrollArea,
    QSlider,
    QSpinBox,
    QWidget,
)

from flowtex.contract.manual import node_summary
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.graph.syntax import parse
from flowtex.paint.graphs import (
    ControlSpec,
    as_setting_text,
    graph_controls,
    node_controls,
    viewable_names,
)
from flowtex.paint.preview import LayerSource
from flowtex.paint.window.status import Status
from flowtex.paint.window.widgets import button, narrow_list, plain_label, row, tab_column, tooltip

NO_NODE = "(none)"
LARGEST_INTEGER = 2**31 - 1
SHORTEST = -128
"""This is `QLocale.FloatingPointShortest`, which the bindings of Qt spell differently."""


class NodeTab(QScrollArea):
    chosen = Signal()
    slider_moved = Signal()
    changed = Signal(str, object)
    """This carries a parameter's name, in the form that `--set` takes, and its new value."""
    reset = Signal()

    def __init__(self, status: Status) -> None:
        super().__init__(widgetResizable=True)
        self._status = status
        self._graph: Graph | None = None
        self._dims: Mapping[str, Sequence[str]] = {}
        self._specs: list[ControlSpec] = []
        self.sliders: dict[str, QSlider] = {}
        self.controls: dict[str, QWidget] = {}
        self._title = plain_label()
        self.node = narrow_list()
        self.node.currentTextChanged.connect(self._choose)
        self._about, self._changes = plain_label(), plain_label()
        along, parameters, inner, space = (QWidget() for _ in range(4))
        self._along, self._parameters = QFormLayout(along), QFormLayout(parameters)
        self.reset_button = button("Reset", self._reset)
        above = self._title, row("Show", self.node, stretch=self.node), self._about
        below = self._changes, self.reset_button, space
        tab_column(inner, *above, along, parameters, *below, stretch=space)
        self.setWidget(inner)

    @property
    def shown(self) -> LayerSource | None:
        if self.node.currentIndex() < 1:
            return None
        moved = {dim: slider.value() for dim, slider in self.sliders.items() if slider.value()}
        return LayerSource(self.node.currentText(), moved)

    def follow_graph(self, graph: Graph) -> None:
        """List a graph's nodes. If the graph learns nothing, show its first output at the start."""
        names, first = viewable_names(graph), self._graph is None
        was = names[0] if first and names and not graph.trainable else self.node.currentText()
        self._graph = graph
        self._title.setText(f"{graph.name}. Save its files, and the view follows.")
        with QSignalBlocker(self.node):
            self.node.clear()
            self.node.addItems([NO_NODE, *names])
            self.node.setCurrentText(was)
        self._describe()

    def offer_reset(self, changed: Sequence[str]) -> None:
        self.reset_button.setEnabled(bool(changed))
        message = f"These settings override the graph's files: {', '.join(changed)}"
        self._changes.setText(message if changed else "")

    def show_sliders(self, dims: Mapping[str, Sequence[str]]) -> None:
        """Show a slider for each dim. One that was there for the last node keeps its position."""
        if (dims := {dim: ticks for dim, ticks in dims.items() if ticks[1:]}) == self._dims:
            return
        positions = {dim: slider.value() for dim, slider in self.sliders.items()}
        self._dims, self.sliders = dims, {}
        _empty(self._along)
        for dim, ticks in dims.items():
            slider = QSlider(Qt.Orientation.Horizontal, maximum=len(ticks) - 1, pageStep=1)
            slider.setValue(positions.get(dim, 0))
            self.sliders[dim], label = slider, plain_label()
            slider.valueChanged.connect(tick := partial(_show_tick, label, dim, ticks))
            slider.valueChanged.connect(lambda _: self.slider_moved.emit())
            tick(slider.value())
            self._along.addRow(label)
            self._along.addRow(slider)

    def _choose(self) -> None:
        if not self.shown:
            self.show_sliders({})
        self._describe()
        self.chosen.emit()

    def _reset(self) -> None:
        self._specs = []
        self.reset.emit()

    def _describe(self) -> None:
        assert self._graph
        graph, shown = self._graph, self.shown
        use = shown and graph.uses[graph.select([shown.name])[shown.name].name]
        self._about.setText(f"{use.node.name}: {node_summary(use.node)}" if use else "")
        specs = [*(node_controls(graph, shown.name) if shown else ()), *graph_controls(graph)]
        if specs != self._specs:
            self._specs, self.controls = specs, {}
            _empty(self._parameters)
            for each in specs:
                self.controls[each.name] = self._control(each)
                self._parameters.addRow(
                    label := plain_label(_title(each.name)), self.controls[each.name]
                )
                about = tooltip(f"{each.about}\n--set {each.name}=...".strip())
                for widget in (label, self.controls[each.name]):
                    widget.setToolTip(about)

    def _control(self, spec: ControlSpec) -> QWidget:
        announce = partial(self._emit_change, spec.name)
        if spec.kind == "flag":
            control = QCheckBox(checked=spec.value)
            control.toggled.connect(announce)
        elif spec.kind == "choice":
            control = QComboBox()
            control.addItems(list(map(str, spec.choices)))
            control.setCurrentIndex(spec.choices.index(spec.value))
            control.currentIndexChanged.connect(lambda n: announce(spec.choices[n]))
        elif spec.kind == "text" or abs(spec.value) > LARGEST_INTEGER:
            control = QLineEdit(as_setting_text(spec.value))
            control.editingFinished.connect(lambda: self._typed(spec.name, control))
        else:
            control = _spin_box(spec)
            control.valueChanged.connect(announce)
        return control

    def _typed(self, name: str, control: QLineEdit) -> None:
        if control.isModified():
            control.setModified(False)
            try:
                self._emit_change(name, parse(control.text(), name))
            except FlowtexError as error:
                self._status.failed(error)

    def _emit_change(self, name: str, value: Any) -> None:
        """Announce a new value. Record it too, so that reloading the graph keeps the control."""
        self._specs = [f._replace(value=value) if f.name == name else f for f in self._specs]
        self.changed.emit(name, value)


class _NumberBox(QDoubleSpinBox):
    """This box shows as many decimals as its number needs, whether that is 0.00001 or 16."""

    def textFromValue(self, value: float) -> str:
        return self.locale().toString(value, "f", SHORTEST)


def _spin_box(spec: ControlSpec) -> QSpinBox | QDoubleSpinBox:
    if spec.kind == "integer":
        box = QSpinBox()
    else:
        box = _NumberBox(decimals=sys.float_info.dig)
        box.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
    largest, kind = LARGEST_INTEGER, int if spec.kind == "integer" else float
    low = -largest if spec.low is None else max(spec.low, -largest)
    high = largest if spec.high is None else min(spec.high, largest)
    box.setRange(kind(low), kind(high))
    box.setValue(spec.value)
    box.setKeyboardTracking(False)
    return box


def _title(name: str) -> str:
    """Return a control's caption, which is `sigma` for `blur.sigma` and `$gain` for `gain`."""
    return name.rpartition(".")[2] if "." in name else f"${name}"


def _show_tick(label: QLabel, dim: str, ticks: Sequence[str], position: int) -> None:
    label.setText(f"{dim}: {ticks[position]}")


def _empty(form: QFormLayout) -> None:
    while form.rowCount():
        form.removeRow(0)
