"""The tab *Outline* and its brush take the place of *Paint* for a graph such as `detect`."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from flowtex.paint.outlines import FINISHED_AREA, OutlineSet
from flowtex.paint.project import Project
from flowtex.paint.stroke_buffer import StrokeBuffer
from flowtex.paint.window.brush import Brush
from flowtex.paint.window.colours import object_colours
from flowtex.paint.window.widgets import Paragraph, button, tab_column

ADVISED_OBJECTS = 100
_ABOUT_OBJECT = "Each polygon or stroke is a new object. To add to one, pick it with the key L."
_ABOUT_AREA = "Only what lies in such areas is learned from. It does not cover the objects."
_ABOUT_TRAINING = "This takes a minute or two. The tab Run shows the command."


class OutlineBrush(Brush):
    strokes: OutlineSet

    def _save(self, buffer: StrokeBuffer) -> None:
        """Keep an area from covering objects, and go on to the next number after a new object.

        In a volume the number stays, as the object has further planes.
        """
        covered = (buffer.ids == FINISHED_AREA) & (buffer.saved > FINISHED_AREA)
        buffer.ids[covered] = buffer.saved[covered]
        number = self.strokes.next_number
        super()._save(buffer)
        if self.layer.selected_label == number and not buffer.section.is_volume:
            self.layer.selected_label = self.strokes.next_number

    def _colour(self) -> None:
        self.layer.colormap = object_colours(self.strokes.next_number, faint=FINISHED_AREA)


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
        tab_column(self, *widgets, stretch=space)

    def refresh(self, label: int, *, may_train: bool) -> None:
        self.object_button.setChecked(label != FINISHED_AREA)
        self.area_button.setChecked(label == FINISHED_AREA)
        self.train_button.setEnabled(may_train)
        self.advice.show_text(self._advice())

    def _advice(self) -> str:
        project, count = self._project, self._outlines.count
        if not count:
            return (
                "Choose a small area, and outline every object in it. Click around an object, and "
                f"end with a double click. About {ADVISED_OBJECTS} objects in a few areas will do."
            )
        message = f"Objects outlined: {count:,} of about {ADVISED_OBJECTS}."
        if lacking := self._outlines.without_area:
            name = project.images[lacking[0]].title
            return f"{message} On {name}, mark the area in which every object is outlined."
        if not project.model_is_current:
            return f"{message} Train, and see what is found."
        return (
            f"{message} Outline another area where there are mistakes, or go on to Objects or Run."
        )

    def _new_object(self) -> None:
        self.chosen.emit(self._outlines.next_number)

    def _new_area(self) -> None:
        self.chosen.emit(FINISHED_AREA)
