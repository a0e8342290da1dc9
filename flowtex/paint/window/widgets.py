"""These are the small widgets that the tabs share."""

import html
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from qtpy.QtCore import QRectF, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QMouseEvent, QPainter, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLayout,
    QPushButton,
    QSizePolicy,
    QTableView,
    QTextEdit,
    QVBoxLayout,
    QWidget,
)

from flowtex.paint.window.colours import ACCENT, FAINT, GOOD

ROW_HEIGHT = 24


def plain_label(text: str = "", *, wraps: bool = True) -> QLabel:
    """Return a label that shows text as it is. Qt would take a user's text for HTML."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wraps)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return label


def tooltip(text: str) -> str:
    """Return a tooltip that wraps, and in which the user's text stays text."""
    return f"<p>{html.escape(text)}</p>".replace("\n", "<br>")


def button(text: str, action: Callable[[], object], about: str = "") -> QPushButton:
    """Return a button that leaves the keyboard to the canvas, which needs Space and Ctrl-Z."""
    made = QPushButton(text, focusPolicy=Qt.FocusPolicy.NoFocus)
    made.setToolTip(tooltip(about) if about else "")
    made.clicked.connect(lambda: action())
    return made


def narrow_list(**properties: Any) -> QComboBox:
    """Return a list whose long items do not widen the dock."""
    box = QComboBox(minimumContentsLength=10, maxVisibleItems=30, **properties)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box


def row(*items: QWidget | str, stretch: QWidget | None = None) -> QWidget:
    """Return widgets and captions side by side."""
    _fill(QHBoxLayout(made := QWidget()), items, stretch)
    return made


def column(parent: QWidget, *items: QWidget | str, stretch: QWidget | None = None) -> QLayout:
    """Lay out widgets and captions down `parent`."""
    _fill(layout := QVBoxLayout(parent), items, stretch)
    return layout


def tab_column(tab: QWidget, *items: QWidget | str, stretch: QWidget) -> None:
    """Lay out widgets and captions down a tab, with a margin around them."""
    column(tab, *items, stretch=stretch).setContentsMargins(6, 8, 6, 6)


def keep_space_when_hidden(widget: QWidget) -> None:
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)


def arrange_as_list(table: QTableView) -> None:
    """Make a table compact, and let a click select one whole row of it."""
    table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
    table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
    table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
    table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Space and Ctrl-Z are for the canvas.
    table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    table.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
    table.verticalHeader().hide()


@cache
def swatch(colour: str, *, as_dot: bool = False) -> QIcon:
    """Return a dot of a colour, or a square with a white rim that shows against a dark theme."""
    picture, icon = QPixmap(16, 16), QIcon()
    picture.fill(QColor("transparent" if as_dot else "white"))
    margin, radius = (3, 5) if as_dot else (1, 0)
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colour))
        painter.drawRoundedRect(
            picture.rect().adjusted(margin, margin, -margin, -margin), radius, radius
        )
    for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):  # Qt would tint it in a selected row.
        icon.addPixmap(picture, mode)
    return icon


def _fill(layout: QLayout, items: Sequence[QWidget | str], stretch: QWidget | None) -> None:
    layout.setContentsMargins(0, 0, 0, 0)
    for item in items:
        widget = plain_label(item, wraps=False) if isinstance(item, str) else item
        layout.addWidget(widget, stretch=int(item is stretch))


class Paragraph(QTextEdit):
    """This shows text in a fixed number of lines, so nothing around it moves. More text scrolls."""

    def __init__(self, lines: int) -> None:
        super().__init__(readOnly=True, focusPolicy=Qt.FocusPolicy.NoFocus)
        self.document().setDocumentMargin(0)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + 6)
        self.colour: str | None = "unset"
        self.show_text("")

    def text(self) -> str:
        return self.toPlainText()

    def show_text(self, text: str, colour: str | None = None) -> None:
        if colour != self.colour:
            self.colour, tint = colour, f"color: {colour};" if colour else ""
            self.setStyleSheet(f"QTextEdit {{background: transparent; padding: 0; {tint}}}")
        if text != self.text():
            self.setPlainText(text)


class BarChart(QWidget):
    """This is a row of bars, with a caption under each end. One bar may be marked as current."""

    clicked = Signal(int)

    def __init__(self, height: int) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self.values, self._ends, self._current = np.zeros(0), ("", ""), -1

    def show_bars(self, values: np.ndarray, ends: tuple[str, str], current: int = -1) -> None:
        self.values, self._ends, self._current = values, ends, current
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Report the nearest bar that is not empty, as a bar may be thinner than a pixel."""
        if (filled := np.flatnonzero(self.values)).size:
            place = event.position().x() / self.width() * len(self.values) - 0.5
            self.clicked.emit(int(filled[np.abs(filled - place).argmin()]))

    def paintEvent(self, _: Any) -> None:
        if not len(self.values):
            return
        painter, step = QPainter(self), self.width() / len(self.values)
        base = self.height() - self.fontMetrics().height() * any(self._ends) - 1
        width = max(step - 1, 2)
        painter.fillRect(QRectF(0, base, self.width(), 1), QColor(FAINT))
        if self._current >= 0:
            painter.fillRect(QRectF(self._current * step, 0, width, base), QColor(FAINT))
        for index in np.flatnonzero(self.values):
            height = max(base * self.values[index] / self.values.max(), 3)
            colour = QColor(GOOD if index == self._current else ACCENT)
            painter.fillRect(QRectF(index * step, base - height, width, height), colour)
        sides = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight
        for text, side in zip(self._ends, sides, strict=True):
            painter.drawText(self.rect(), side | Qt.AlignmentFlag.AlignBottom, text)
