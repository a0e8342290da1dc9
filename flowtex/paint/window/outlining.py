"""The first tab and its brush outline objects one by one, for a graph such as `detect`."""

from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from flowtex.paint.outlines import AREA, OutlineSet
from flowtex.paint.project import Project
from flowtex.paint.stroke_buffer import StrokeBuffer
from flowtex.paint.window.brush import Brush
from flowtex.paint.window.colours import object_colours
from flowtex.paint.window.widgets import Paragraph, button, column

ADVISED = 100
_ABOUT_OBJECT = "Each polygon or stroke is a new object. To add to one, pick it with the key L."
_ABOUT_AREA = "Only what lies in such areas is learned from. It does not cover the objects."
_ABOUT_TRAINING = "This takes a minute or two. The tab Run shows the command."


class OutlineBrush(Brush):
    strokes: OutlineSet

    def _save(self, buffer: StrokeBuffer) -> None:
        """Keep an area from covering objects, and go on to the next number after a new object.

        In a volume the number stays, as the object has further planes.
        """
        covered = (buffer.ids == AREA) & (buffer.saved > AREA)
        buffer.ids[covered] = buffer.saved[covered]
        number = self.strokes.next_number
        super()._save(buffer)
        if self.layer.selected_label == number and not buffer.section.is_volume:
            self.layer.selected_label = self.strokes.next_number

    def _colour(self) -> None:
        self.layer.colormap = object_colours(self.strokes.next_number, faint=AREA)


class OutlineTab(QWidget):
    chosen = Signal(int)
    """This carries the id to draw with."""
    training_asked = Signal()

    def __init__(self, project: Project, outlines: OutlineSet) -> None:
        super().__init__()
        self._project, self._outlines = project, outlines
        self.advice, space = Paragraph(lines=5), QWidget()
        self.object_button = button("Outline a new object", self._new_object, _ABOUT_OBJECT)
        self.area_button = button("Mark a finished area", self._new_area, _ABOUT_AREA)
        self.train_button = button("Train", self.training_asked.emit, _ABOUT_TRAINING)
        for each in (self.object_button, self.area_button):
            each.setCheckable(True)
        widgets = self.advice, self.object_button, self.area_button, self.train_button, space
        column(self, *widgets, stretch=space).setContentsMargins(6, 8, 6, 6)

    def fill(self, label: int, *, may_train: bool) -> None:
        self.object_button.setChecked(label != AREA)
        self.area_button.setChecked(label == AREA)
        self.train_button.setEnabled(may_train)
        self.advice.show_text(self._advice())

    def _advice(self) -> str:
        project, count = self._project, self._outlines.count
        if not count:
            return (
                "Choose a small area, and outline every object in it. Click around an object, and "
                f"end with a double click. About {ADVISED} objects in a few areas will do."
            )
        said = f"Objects outlined: {count:,} of about {ADVISED}."
        if lacking := self._outlines.without_area:
            name = Path(project.names[lacking[0]]).name
            return f"{said} On {name}, mark the area in which every object is outlined."
        if not project.model_is_current:
            return f"{said} Train, and see what is found."
        return f"{said} Outline another area where there are mistakes, or go on to Objects or Run."

    def _new_object(self) -> None:
        self.chosen.emit(self._outlines.next_number)

    def _new_area(self) -> None:
        self.chosen.emit(AREA)
