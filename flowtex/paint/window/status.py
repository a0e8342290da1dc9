"""What is going on, and what went wrong."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QProgressBar, QPushButton, QWidget

from flowtex.errors import FlowtexError, NodeError
from flowtex.paint.preview import Cancelled, Step
from flowtex.paint.window.texts import plain_label

WARNING = "color: #e8a33d"


class Status(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.state, self.message = plain_label(), plain_label()
        self.message.setStyleSheet(WARNING)
        self.bar = QProgressBar(textVisible=False, maximumHeight=8)
        policy = self.bar.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self.bar.setSizePolicy(policy)
        self.cancel = QPushButton("Cancel", focusPolicy=Qt.FocusPolicy.NoFocus)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.message, 0, 0, 1, 2)
        layout.addWidget(self.state, 1, 0)
        layout.addWidget(self.cancel, 1, 1)
        layout.addWidget(self.bar, 2, 0, 1, 2)
        layout.setColumnStretch(0, 1)
        self.say("")

    def say(self, text: str) -> None:
        """Something that stays until the next thing that the user does."""
        first = text.partition(" ")[0]
        self.message.setText(text.replace(first, first.capitalize(), first.isalpha()))
        self.message.setVisible(bool(text))

    def failed(self, error: BaseException | None) -> None:
        """A fault of flowtex's own goes on to napari, which shows its traceback."""
        if isinstance(error, Cancelled):
            self.say("Cancelled. What was computed is kept, so doing it again goes on from there.")
        elif isinstance(error, FlowtexError | NodeError | OSError):
            self.say(str(error))
        elif error:
            self.say(f"{type(error).__name__}: {error}")
            raise error

    def show_step(self, step: Step, *, cancellable: bool) -> None:
        count = f" {step.done} of {step.total}" if step.total > 1 else ""
        self.state.setText(step.text + count)
        self.bar.setRange(0, max(step.total, 1))
        self.bar.setValue(step.done)
        self.bar.setVisible(step.total > 1)
        self.cancel.setVisible(cancellable)
