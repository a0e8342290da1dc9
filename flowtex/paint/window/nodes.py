"""This tab shows a graph's nodes, with sliders along their dims and controls for parameters."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSlider,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.graph.syntax import parse
from flowtex.paint.graphs import Field, as_typed, graph_fields, node_fields, showable
from flowtex.paint.preview import LayerSource
from flowtex.paint.window.widgets import narrow_list, plain_label, tooltip

NO_NODE = "(none)"
LARGEST_WHOLE = 2**31 - 1
SHORTEST = -128
"""This is `QLocale.FloatingPointShortest`, which the bindings of Qt spell differently."""


class NodeTab(QScrollArea):
    chosen = Signal()
    slid = Signal()
    changed = Signal(str, object)
    """This carries a parameter's name as `--set` has it, and its value."""
    reset = Signal()
    refused = Signal(object)

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self._graph: Graph | None = None
        self._dims: Mapping[str, Sequence[str]] = {}
        self._fields: list[Field] = []
        self.sliders: dict[str, QSlider] = {}
        self.controls: dict[str, QWidget] = {}
        self._title = plain_label()
        self.node = narrow_list()
        self.node.currentTextChanged.connect(self._choose)
        self._about, self._changes = plain_label(), plain_label()
        self._along, self._parameters, top = QFormLayout(), QFormLayout(), QFormLayout()
        top.addRow("Show", self.node)
        self.reset_button = QPushButton("Reset", enabled=False)
        self.reset_button.clicked.connect(self._reset)
        layout = QVBoxLayout(inner := QWidget())
        layout.addWidget(self._title)
        layout.addLayout(top)
        layout.addWidget(self._about)
        layout.addLayout(self._along)
        layout.addLayout(self._parameters)
        layout.addWidget(self._changes)
        layout.addWidget(self.reset_button)
        layout.addStretch()
        self.setWidget(inner)

    @property
    def shown(self) -> LayerSource | None:
        if self.node.currentIndex() < 1:
            return None
        moved = {dim: slider.value() for dim, slider in self.sliders.items() if slider.value()}
        return LayerSource(self.node.currentText(), moved)

    def follow_graph(self, graph: Graph) -> None:
        """A graph that learns nothing has no prediction, so it begins with its first output."""
        names, first = showable(graph), self._graph is None
        was = names[0] if first and names and not graph.trainable else self.node.currentText()
        self._graph = graph
        self._title.setText(f"{graph.name}. Save its files, and the view follows.")
        self.node.blockSignals(True)
        self.node.clear()
        self.node.addItems([NO_NODE, *names])
        self.node.setCurrentText(was)
        self.node.blockSignals(False)
        self._describe()

    def offer_reset(self, changed: Sequence[str]) -> None:
        self.reset_button.setEnabled(bool(changed))
        said = f"Set here, whatever the files say: {', '.join(changed)}"
        self._changes.setText(said if changed else "")

    def slide_along(self, dims: Mapping[str, Sequence[str]]) -> None:
        """A slider keeps its place from node to node."""
        if (dims := {dim: ticks for dim, ticks in dims.items() if ticks[1:]}) == self._dims:
            return
        places = {dim: slider.value() for dim, slider in self.sliders.items()}
        self._dims, self.sliders = dims, {}
        _empty(self._along)
        for dim, ticks in dims.items():
            slider = QSlider(Qt.Orientation.Horizontal, maximum=len(ticks) - 1, pageStep=1)
            slider.setValue(places.get(dim, 0))
            self.sliders[dim], label = slider, plain_label()
            slider.valueChanged.connect(tick := partial(_show_tick, label, dim, ticks))
            slider.valueChanged.connect(lambda _: self.slid.emit())
            tick(slider.value())
            self._along.addRow(label)
            self._along.addRow(slider)

    def _choose(self) -> None:
        if not self.shown:
            self.slide_along({})
        self._describe()
        self.chosen.emit()

    def _reset(self) -> None:
        self._fields = []
        self.reset.emit()

    def _describe(self) -> None:
        assert self._graph
        graph, shown = self._graph, self.shown
        use = shown and graph.uses[graph.select([shown.name])[shown.name].name]
        summary = (use.node.__doc__ or "").partition("\n")[0] if use else ""
        self._about.setText(f"{use.node.name}: {summary}" if use else "")
        fields = [*(node_fields(graph, shown.name) if shown else ()), *graph_fields(graph)]
        if fields != self._fields:
            self._fields, self.controls = fields, {}
            _empty(self._parameters)
            for each in fields:
                self.controls[each.name] = self._control(each)
                self._parameters.addRow(
                    label := plain_label(_title(each.name)), self.controls[each.name]
                )
                about = tooltip(f"{each.about}\n--set {each.name}=...".strip())
                for widget in (label, self.controls[each.name]):
                    widget.setToolTip(about)

    def _control(self, field: Field) -> QWidget:
        tell = partial(self._tell, field.name)
        if field.kind == "flag":
            control = QCheckBox(checked=field.value)
            control.toggled.connect(tell)
        elif field.kind == "choice":
            control = QComboBox()
            control.addItems(list(map(str, field.choices)))
            control.setCurrentIndex(field.choices.index(field.value))
            control.currentIndexChanged.connect(lambda n: tell(field.choices[n]))
        elif field.kind == "text" or abs(field.value) > LARGEST_WHOLE:
            control = QLineEdit(as_typed(field.value))
            control.editingFinished.connect(lambda: self._typed(field.name, control))
        else:
            control = _spin_box(field)
            control.valueChanged.connect(tell)
        return control

    def _typed(self, name: str, control: QLineEdit) -> None:
        if control.isModified():
            control.setModified(False)
            try:
                self._tell(name, parse(control.text(), name))
            except FlowtexError as error:
                self.refused.emit(error)

    def _tell(self, name: str, value: Any) -> None:
        """The control stays as it is when the graph comes back with this value."""
        self._fields = [f._replace(value=value) if f.name == name else f for f in self._fields]
        self.changed.emit(name, value)


class _NumberBox(QDoubleSpinBox):
    """This box shows the digits that a number has, be it 0.00001 or 16."""

    def textFromValue(self, value: float) -> str:
        return self.locale().toString(value, "f", SHORTEST)


def _spin_box(field: Field) -> QSpinBox | QDoubleSpinBox:
    if field.kind == "whole":
        box = QSpinBox()
    else:
        box = _NumberBox(decimals=sys.float_info.dig)
        box.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
    largest, kind = LARGEST_WHOLE, int if field.kind == "whole" else float
    low = -largest if field.low is None else max(field.low, -largest)
    high = largest if field.high is None else min(field.high, largest)
    box.setRange(kind(low), kind(high))
    box.setValue(field.value)
    box.setKeyboardTracking(False)
    return box


def _title(name: str) -> str:
    """A node's own parameters go without its name, and the graph's as YAML refers to them."""
    return name.rpartition(".")[2] if "." in name else f"${name}"


def _show_tick(label: QLabel, dim: str, ticks: Sequence[str], position: int) -> None:
    label.setText(f"{dim}: {ticks[position]}")


def _empty(form: QFormLayout) -> None:
    while form.rowCount():
        form.removeRow(0)
