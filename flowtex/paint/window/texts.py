"""Widgets for the user's own text, which may be long or look like markup."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QLabel


def plain_label(text: str = "") -> QLabel:
    """Names and messages are the user's text, which Qt would take for HTML."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return label


def narrow_list(**properties: Any) -> QComboBox:
    """A long item does not widen the dock."""
    box = QComboBox(minimumContentsLength=12, maxVisibleItems=30, **properties)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box
