"""The bottom of the panel shows the latest message, and the progress of any work."""

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QProgressBar, QSizePolicy, QWidget

from flowtex.errors import FlowtexError, NodeError
from flowtex.paint.window.colours import ACCENT, BAD, GOOD, WARNING
from flowtex.paint.window.widgets import Paragraph, column, keep_space_when_hidden, plain_label
from flowtex.paint.worker import Activity, Interrupted

DELAY_MS = 300
"""Work shows only after this long, so that the panel does not flicker at every stroke."""


class Status(QWidget):
    """This widget has a fixed height, so that the buttons above it stay where they are."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.state = Paragraph(lines=3), plain_label(" ", wraps=False)
        self.state.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.bar = QProgressBar(textVisible=False, maximumHeight=6, visible=False)
        self.bar.setStyleSheet(f"QProgressBar::chunk {{background: {ACCENT}}}")
        keep_space_when_hidden(self.bar)
        column(self, self.message, self.state, self.bar).setSpacing(2)
        self._activity = Activity("")
        self._timer = QTimer(self, singleShot=True, interval=DELAY_MS)
        self._timer.timeout.connect(self._show_activity)

    def say(self, text: str, colour: str | None = None) -> None:
        """Show a message until the next thing that the user does."""
        self.message.show_text(_capitalised(text), colour)

    def succeeded(self, text: str) -> None:
        self.say(text, GOOD)

    def warn(self, text: str) -> None:
        self.say(text, WARNING)

    def failed(self, error: BaseException | None) -> None:
        """Show an error, if there is one. An unexpected one is raised again, for napari to log."""
        if isinstance(error, Interrupted):
            self.warn("Cancelled. What was computed is kept, so doing it again goes on from there.")
        elif isinstance(error, FlowtexError | NodeError | OSError):
            self.say(str(error), BAD)
        elif error:
            self.say(f"{type(error).__name__}: {error}", BAD)
            raise error

    def show_activity_soon(self, activity: Activity) -> None:
        self._activity = activity
        if not self._timer.isActive():
            self._timer.start()

    def show_idle(self, text: str) -> None:
        self._timer.stop()
        self.state.setText(text or " ")
        self.bar.hide()

    def _show_activity(self) -> None:
        text, done, total = self._activity
        self.state.setText(_capitalised(text) + (f": {done} of {total}" if total > 1 else "..."))
        # With no total, Qt would animate the bar, and redraw the whole window for each frame.
        self.bar.setRange(0, max(total, 1))
        self.bar.setValue(done)
        self.bar.show()


def _capitalised(text: str) -> str:
    """Capitalise the first word, unless it may be a file's name."""
    first = text.partition(" ")[0]
    return text.replace(first, first.capitalize(), first.isalpha())
