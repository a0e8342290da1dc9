"""This table lists the classes of a set of strokes, and edits them."""

from collections.abc import Callable, Mapping

from qtpy.QtCore import QSignalBlocker, Qt, QTimer, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QColorDialog,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from flowtex.errors import FlowtexError
from flowtex.io.sinks.palette import colour_of, hex_colour
from flowtex.paint.stroke_set import StrokeSet
from flowtex.paint.window.widgets import arrange_as_list, button, column, row, swatch

NAME = 0


class ClassTable(QWidget):
    """Each row has a class's name and some further cells. `columns` maps headings to tooltips."""

    chosen = Signal(int)
    edited = Signal(object)
    """This carries a message about the edit, which may be empty, or an error."""

    def __init__(self, strokes: StrokeSet, columns: Mapping[str, str]) -> None:
        super().__init__()
        self._strokes, self.label = strokes, 0
        self.table = table = QTableWidget(0, 1 + len(columns))
        table.setHorizontalHeaderLabels([strokes.noun.capitalize(), *columns])
        for index, about in enumerate(["The keys 1 to 9 choose one.", *columns.values()]):
            table.horizontalHeaderItem(index).setToolTip(about)
        arrange_as_list(table)
        table.horizontalHeader().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        table.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        table.cellPressed.connect(lambda n, _: self.chosen.emit(list(strokes.classes)[n]))
        table.itemChanged.connect(self._renamed)
        actions = {
            "Add": self._add,
            "Rename": self._rename,
            "Colour": self._colour,
            "Remove": self._remove,
        }
        self.buttons = {text: button(text, action) for text, action in actions.items()}
        column(self, table, row(*self.buttons.values()), stretch=table)

    def refresh(self, chosen: int, *cells: Mapping[int, str]) -> None:
        """Show the classes, and select the `chosen` one. Each of `cells` has one column's texts.

        The table is updated in place, so that a name that is being typed is not disturbed.
        """
        table, classes = self.table, self._strokes.classes
        with QSignalBlocker(table):
            table.setRowCount(len(classes))
            for line, (label, each) in enumerate(classes.items()):
                for index, text in enumerate([each.name, *(own.get(label, "") for own in cells)]):
                    if not table.item(line, index):
                        table.setItem(line, index, _item(index))
                    table.item(line, index).setText(text)
                item, icon = table.item(line, NAME), swatch(hex_colour(label, classes))
                if item.icon().cacheKey() != icon.cacheKey():  # Setting it resets an open editor.
                    item.setIcon(icon)
        self.label = chosen
        if chosen in classes:
            table.selectRow(list(classes).index(chosen))
        else:
            table.clearSelection()
        for text in ("Rename", "Colour", "Remove"):
            self.buttons[text].setEnabled(chosen in classes)

    def _add(self) -> None:
        before = set(self._strokes.classes)
        self._edit(self._strokes.add_class)
        self.chosen.emit(*self._strokes.classes.keys() - before)
        self._rename()

    def _rename(self) -> None:
        self.table.editItem(self.table.item(list(self._strokes.classes).index(self.label), NAME))

    def _renamed(self, item: QTableWidgetItem) -> None:
        label, name = list(self._strokes.classes)[item.row()], item.text()
        # The edit fills the table anew, so it waits until the cell's editor has closed.
        QTimer.singleShot(0, lambda: self._edit(lambda: self._strokes.rename(label, name)))

    def _colour(self) -> None:
        now = QColor(*colour_of(self.label, self._strokes.classes))
        if (colour := QColorDialog.getColor(now, self)).isValid():
            self._edit(lambda: self._strokes.recolour(self.label, colour.getRgb()[:3]))

    def _remove(self) -> None:
        label, name = self.label, self._strokes.classes[self.label].name
        message = f"removed '{name}' and its strokes. Ctrl-Z brings them back."
        self._edit(lambda: self._strokes.remove_class(label), message)

    def _edit(self, change: Callable[[], object], message: str | FlowtexError = "") -> None:
        try:
            change()
        except FlowtexError as error:
            message = error
        self.edited.emit(message)
        if self.label not in (classes := self._strokes.classes) and classes:
            self.chosen.emit(next(iter(classes)))


def _item(index: int) -> QTableWidgetItem:
    item = QTableWidgetItem()
    if index != NAME:
        item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
        item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    return item
