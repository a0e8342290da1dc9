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
    QPushButton,
    QScrollArea,
    QSlider,
    QSpinBox,
    QVBoxLayout,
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
from flowtex.paint.window.widgets import narrow_list, plain_label, tooltip

NO_NODE = "(none)"
LARGEST_WHOLE = 2**31 - 1
SHORTEST = -128
"""This is `QLocale.FloatingPointShortest`, which the bindings of Qt spell differently."""


class NodeTab(QScrollArea):
    chosen = Signal()
    slider_moved = Signal()
    changed = Signal(str, object)
    """This carries a parameter's name, in the form that `--set` takes, and its new value."""
    reset = Signal()
    refused = Signal(object)

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self._graph: Graph | None = None
        self._dims: Mapping[str, Sequence[str]] = {}
        self._specs: list[ControlSpec] = []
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
        """List a graph's nodes. One that has no prediction to show starts with its first output."""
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
        message = f"Set here, whatever the files say: {', '.join(changed)}"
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
        fields = [*(node_controls(graph, shown.name) if shown else ()), *graph_controls(graph)]
        if fields != self._specs:
            self._specs, self.controls = fields, {}
            _empty(self._parameters)
            for each in fields:
                self.controls[each.name] = self._control(each)
                self._parameters.addRow(
                    label := plain_label(_title(each.name)), self.controls[each.name]
                )
                about = tooltip(f"{each.about}\n--set {each.name}=...".strip())
                for widget in (label, self.controls[each.name]):
                    widget.setToolTip(about)

    def _control(self, field: ControlSpec) -> QWidget:
        tell = partial(self._emit_change, field.name)
        if field.kind == "flag":
            control = QCheckBox(checked=field.value)
            control.toggled.connect(tell)
        elif field.kind == "choice":
            control = QComboBox()
            control.addItems(list(map(str, field.choices)))
            control.setCurrentIndex(field.choices.index(field.value))
            control.currentIndexChanged.connect(lambda n: tell(field.choices[n]))
        elif field.kind == "text" or abs(field.value) > LARGEST_WHOLE:
            control = QLineEdit(as_setting_text(field.value))
            control.editingFinished.connect(lambda: self._typed(field.name, control))
        else:
            control = _spin_box(field)
            control.valueChanged.connect(tell)
        return control

    def _typed(self, name: str, control: QLineEdit) -> None:
        if control.isModified():
            control.setModified(False)
            try:
                self._emit_change(name, parse(control.text(), name))
            except FlowtexError as error:
                self.refused.emit(error)

    def _emit_change(self, name: str, value: Any) -> None:
        """Announce a new value. Record it too, so that reloading the graph keeps the control."""
        self._specs = [f._replace(value=value) if f.name == name else f for f in self._specs]
        self.changed.emit(name, value)


class _NumberBox(QDoubleSpinBox):
    """This box shows as many decimals as its number needs, whether that is 0.00001 or 16."""

    def textFromValue(self, value: float) -> str:
        return self.locale().toString(value, "f", SHORTEST)


def _spin_box(field: ControlSpec) -> QSpinBox | QDoubleSpinBox:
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
    """Return a control's caption, which is `sigma` for `blur.sigma` and `$gain` for `gain`."""
    return name.rpartition(".")[2] if "." in name else f"${name}"


def _show_tick(label: QLabel, dim: str, ticks: Sequence[str], position: int) -> None:
    label.setText(f"{dim}: {ticks[position]}")


def _empty(form: QFormLayout) -> None:
    while form.rowCount():
        form.removeRow(0)
