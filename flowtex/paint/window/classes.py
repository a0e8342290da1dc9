"""The table of classes."""

from collections.abc import Callable, Mapping

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QColorDialog,
    QHBoxLayout,
    QHeaderView,
    QPushButton,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from flowtex.errors import FlowtexError
from flowtex.io.sinks.palette import colour_of
from flowtex.paint.project import Project

NAME, PAINTED, FOUND = range(3)
SWATCH = 16


class ClassTable(QWidget):
    chosen = Signal(int)
    edited = Signal(str)
    """The signal carries a message about the edit, which may be empty."""

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project, self._label = project, 0
        self.table = table = QTableWidget(0, 3)
        table.setHorizontalHeaderLabels(["Class", "Pixels", "Score"])
        table.horizontalHeaderItem(FOUND).setToolTip(
            "The share of its held-out strokes that is found"
        )
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        table.horizontalHeader().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        table.verticalHeader().hide()
        table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        table.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Space and Ctrl-Z are for the canvas.
        table.cellPressed.connect(lambda row, _: self.chosen.emit(list(project.classes)[row]))
        # Queued, as the table is drawn anew and its editor must have closed by then.
        table.itemChanged.connect(self._renamed, Qt.ConnectionType.QueuedConnection)
        buttons, self.buttons = QHBoxLayout(), {}
        actions = {
            "Add": self._add,
            "Rename": self._rename,
            "Colour": self._colour,
            "Remove": self._remove,
        }
        for text, action in actions.items():
            self.buttons[text] = button = QPushButton(text, focusPolicy=Qt.FocusPolicy.NoFocus)
            button.clicked.connect(action)
            buttons.addWidget(button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(table)
        layout.addLayout(buttons)

    def fill(self, recall: Mapping[int, float]) -> None:
        """Items are changed in place, so that a name that is being typed is not disturbed."""
        table, classes, pixels = self.table, self._project.classes, self._project.pixels
        table.blockSignals(True)
        table.setRowCount(len(classes))
        for row, (label, each) in enumerate(classes.items()):
            found = f"{recall[label]:.0%}" if label in recall else ""
            for column, text in enumerate((each.name, f"{pixels[label]:,}", found)):
                if not table.item(row, column):
                    table.setItem(row, column, _item(column))
                table.item(row, column).setText(text)
            _swatch(table.item(row, NAME), QColor(*colour_of(label, classes)))
        table.blockSignals(False)
        self.select(self._label)

    def select(self, label: int) -> None:
        self._label, known = label, label in self._project.classes
        if known:
            self.table.selectRow(list(self._project.classes).index(label))
        else:
            self.table.clearSelection()
        for text in ("Rename", "Colour", "Remove"):
            self.buttons[text].setEnabled(known)

    def _add(self) -> None:
        before = set(self._project.classes)
        self._edit(self._project.add_class)
        self.chosen.emit(*self._project.classes.keys() - before)
        self._rename()

    def _rename(self) -> None:
        self.table.editItem(self.table.item(list(self._project.classes).index(self._label), NAME))

    def _renamed(self, item: QTableWidgetItem) -> None:
        label, name = list(self._project.classes)[item.row()], item.text()
        self._edit(lambda: self._project.rename(label, name))

    def _colour(self) -> None:
        now = QColor(*colour_of(self._label, self._project.classes))
        if (colour := QColorDialog.getColor(now, self)).isValid():
            self._edit(lambda: self._project.recolour(self._label, colour.getRgb()[:3]))

    def _remove(self) -> None:
        label, name = self._label, self._project.classes[self._label].name
        said = f"removed '{name}' and its strokes. Ctrl-Z brings them back."
        self._edit(lambda: self._project.remove_class(label), said)

    def _edit(self, change: Callable[[], object], said: str = "") -> None:
        try:
            change()
        except FlowtexError as error:
            said = str(error)
        self.edited.emit(said)
        if self._label not in (classes := self._project.classes) and classes:
            self.chosen.emit(next(iter(classes)))


def _item(column: int) -> QTableWidgetItem:
    item = QTableWidgetItem()
    if column != NAME:
        item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
        item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    return item


def _swatch(item: QTableWidgetItem, colour: QColor) -> None:
    if item.data(Qt.ItemDataRole.UserRole) != colour:
        item.setData(Qt.ItemDataRole.UserRole, colour)
        square, icon = QPixmap(SWATCH, SWATCH), QIcon()
        square.fill(colour)
        for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):  # Or selection would tint it.
            icon.addPixmap(square, mode)
        item.setIcon(icon)
