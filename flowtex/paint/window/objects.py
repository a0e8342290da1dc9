"""The tab *Objects* counts and measures one class of the prediction, and sorts it into kinds."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QCheckBox, QLineEdit, QTableView, QWidget

from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.io.legend import for_files
from flowtex.io.units import SYMBOLS
from flowtex.paint.objects import FoundObjects
from flowtex.paint.project import Project
from flowtex.paint.project_file import ObjectSettings
from flowtex.paint.window.classes import ClassTable
from flowtex.paint.window.status import Status
from flowtex.paint.window.widgets import (
    ROW_HEIGHT,
    BarChart,
    Paragraph,
    arrange_as_list,
    narrow_list,
    row,
    tab_column,
    tooltip,
)
from flowtex.view.distributions import rounded

_NO_CLASS = "(choose a class)"
_ABOUT_AREA = "Smaller specks and holes are removed. Give pixels, or an area: 50um2.\n--min-area"
_ABOUT_SPLIT = "Cut touching objects apart at their necks.\nmeasure --set split=true"
_ABOUT_KINDS = "Choose a kind, and click a few objects of it.\nflowtex train classify-objects"


class _Rows(QAbstractTableModel):
    """This gives Qt the cells that are in view, so a table of any length is shown at once."""

    def __init__(self) -> None:
        super().__init__()
        self.table = pd.DataFrame()
        self._order = 0, True

    def show(self, table: pd.DataFrame) -> None:
        self.beginResetModel()
        index, rising = self._order
        if index < table.shape[1]:
            table = table.sort_values(table.columns[index], ascending=rising, kind="stable")
        self.table = table
        self.endResetModel()

    def sort(self, index: int, order: Qt.SortOrder) -> None:
        self._order = index, order == Qt.SortOrder.AscendingOrder
        self.show(self.table)

    def rowCount(self, _: Any = None) -> int:
        return len(self.table)

    def columnCount(self, _: Any = None) -> int:
        return self.table.shape[1]

    def headerData(self, index: int, along: Qt.Orientation, role: int) -> str | None:
        shown = role == Qt.ItemDataRole.DisplayRole and along == Qt.Orientation.Horizontal
        return self.table.columns[index] if shown else None

    def data(self, index: QModelIndex, role: int) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self.table.iat[index.row(), index.column()]
        return rounded(float(value)) if isinstance(value, float | np.floating) else str(value)


class ObjectsTab(QWidget):
    changed = Signal()
    """The project's settings for objects have changed."""
    picked = Signal(int)
    """This carries the number of the object whose row was clicked."""

    def __init__(self, project: Project, status: Status) -> None:
        super().__init__()
        self._project, self._status, settings = project, status, project.objects or ObjectSettings()
        self.found: FoundObjects | None = None
        self.of_class = narrow_list(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.of_class.activated.connect(self._settings_edited)
        self.min_area = QLineEdit(settings.min_area, placeholderText="none")
        self.min_area.setToolTip(tooltip(_ABOUT_AREA))
        self.min_area.editingFinished.connect(self._settings_edited)
        self.split = _tick_box("Split touching", _ABOUT_SPLIT, settings.split)
        self.split.toggled.connect(self._settings_edited)
        self.summary, self.histogram = Paragraph(lines=2), BarChart(height=70)
        self.rows, self.table = _Rows(), QTableView()
        self._arrange_table()
        self.sorting = _tick_box("Sort them into kinds", _ABOUT_KINDS, settings.sort)
        self.sorting.toggled.connect(self._settings_edited)
        self.kinds = ClassTable(project.clicks, {"Objects": "How many are of this kind"})
        self.kinds.setFixedHeight(4 * ROW_HEIGHT + 20)
        self._choice = row("Objects of", self.of_class, stretch=self.of_class)
        self._clean_up_row = row("Least size", self.min_area, self.split, stretch=self.min_area)
        results = self.summary, self.histogram, self.table, self.sorting, self.kinds
        tab_column(self, self._choice, self._clean_up_row, *results, stretch=self.table)
        if project.learns_objects:
            self._choice.hide()
            self.split.hide()

    def refresh(self, kind: int) -> None:
        """Show the project's classes and kinds as they are now, and select `kind`."""
        settings, choice = self._project.objects, self.of_class
        classes = {} if self._project.learns_objects else for_files(self._project.strokes.classes)
        items = [(_NO_CLASS, None), *((each.name, label) for label, each in classes.items())]
        if items != [(choice.itemText(n), choice.itemData(n)) for n in range(choice.count())]:
            choice.clear()
            for item in items:
                choice.addItem(*item)
        choice.setCurrentIndex(max(choice.findData(settings.class_id), 0) if settings else 0)
        self.sorting.setEnabled(bool(settings))
        self.kinds.setVisible(self.is_sorting)
        counts = self.found.counts if self.found else {}
        self.kinds.refresh(kind, {label: f"{count:,}" for label, count in counts.items()})
        self.summary.show_text(self._summary())

    @property
    def is_sorting(self) -> bool:
        return bool(self._project.objects and self._project.objects.sort)

    def show_objects(self, found: FoundObjects | None) -> None:
        if found is self.found:
            return
        self.found, rows = found, pd.DataFrame()
        self.histogram.show_bars(np.zeros(0), ("", ""))
        if found and len(table := found.table):
            unit = _unit(table)
            size, power = ("volume", "³") if "volume" in table else ("area", "²")
            columns = {"id": "id", size: f"{size}, {unit}{power}", "diameter": f"diameter, {unit}"}
            rows = table[list(columns)].rename(columns=columns)
            if found.is_sorted:
                names = {label: each.name for label, each in self._project.clicks.classes.items()}
                rows["kind"] = pd.Series(found.kinds[table["id"]]).map(names).fillna("")
            if chart := found.diameter_chart:
                low, high = map(rounded, chart.ends)
                scale = ", on a log scale" if chart.is_log else ""
                self.histogram.show_bars(chart.heights, (low, f"{high} {unit}{scale}"))
        self.rows.show(rows)
        self.refresh(self.kinds.label)

    def _summary(self) -> str:
        if not self._project.objects:
            return "Choose the class whose objects you want to count and measure."
        if not (found := self.found):
            return "The objects appear once there is a prediction."
        where = "this image" if found.is_whole else "this part of the image"
        message = f"{len(found.table):,} objects in {where}."
        if self.is_sorting and not found.is_sorted:
            return f"{message} Choose a kind, and click a few objects of it. Then do another kind."
        if chart := found.diameter_chart:
            median = f"{chart.deciles[1]} {_unit(found.table)}"
            return f"{message} Those that no edge cuts have a median diameter of {median}:"
        return message

    def _arrange_table(self) -> None:
        table = self.table
        table.setModel(self.rows)
        table.horizontalHeader().setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        table.setSortingEnabled(True)
        arrange_as_list(table)
        table.horizontalHeader().setStretchLastSection(True)
        table.setToolTip("Click a row to go to its object, or a heading to sort.")
        table.pressed.connect(lambda at: self.picked.emit(int(self.rows.table.iat[at.row(), 0])))

    def _settings_edited(self) -> None:
        label, area = self.of_class.currentData(), self.min_area.text().strip() or None
        try:
            Options.of(min_area=area)
            ticked = {"split": self.split.isChecked(), "sort": self.sorting.isChecked()}
            settings = ObjectSettings(class_id=label, min_area=area, **ticked)
            is_off = label is None and not self._project.learns_objects
            self._project.set_objects(None if is_off else settings)
        except FlowtexError as error:
            self._status.failed(error)
        else:
            self.changed.emit()


def _tick_box(text: str, about: str, checked: bool) -> QCheckBox:
    box = QCheckBox(text, checked=checked, focusPolicy=Qt.FocusPolicy.NoFocus)
    box.setToolTip(tooltip(about))
    return box


def _unit(table: pd.DataFrame) -> str:
    return SYMBOLS.get(table["unit"].iloc[0], "px").replace("u", "\N{MICRO SIGN}")
