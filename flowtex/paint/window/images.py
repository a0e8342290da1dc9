"""The top of the panel lists the project's images, with their pixel size and a choice of view."""

from collections.abc import Mapping
from functools import partial

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QButtonGroup, QFileDialog, QLineEdit, QListWidget, QSizePolicy, QWidget

from flowtex.io.labels.strokes import PlaneIndex
from flowtex.io.sources.joined import display_name
from flowtex.io.units import Length
from flowtex.paint.project import Project
from flowtex.paint.sections import Section
from flowtex.paint.window.canvas import VIEWS
from flowtex.paint.window.colours import FAINT, GOOD, WARNING
from flowtex.paint.window.widgets import (
    BarChart,
    button,
    column,
    keep_space_when_hidden,
    plain_label,
    row,
    swatch,
    tooltip,
)

ROWS = 4
_ABOUT_SIZE = (
    "For files that give none, such as 5.8nm. For a volume give Z,Y,X, such as "
    "47nm,4.6nm,4.6nm. It holds for all the images.\n--stated-pixel-size"
)


class ImageList(QWidget):
    chosen = Signal(int)
    added = Signal(list)
    removed = Signal()
    pixel_size_typed = Signal(str)
    """This carries the pixel size that was typed."""
    view_chosen = Signal(str)
    """This carries the name of a view, such as xz."""
    save_asked = Signal()

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self.title = plain_label(wraps=False)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        about = "Keep the images, options and model in one file, which every change then updates."
        self.save_button = button("Save project...", self.save_asked.emit, about)
        self.list = QListWidget(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.list.setStyleSheet(f"QListWidget::item:selected {{background: {FAINT}}}")
        self.list.currentRowChanged.connect(self.chosen)
        self.add_button = button("Add...", self._add, "Add images. You can also drop them here.")
        about = "Take this image out of the project. Its file and its strokes stay."
        self.remove_button = button("Remove", self.removed.emit, about)
        self.size = QLineEdit(toolTip=tooltip(_ABOUT_SIZE))
        self.size.editingFinished.connect(self._pixel_size_typed)
        self.views = {name: button(name, partial(self.view_chosen.emit, name)) for name in VIEWS}
        group = QButtonGroup(self)
        for each in self.views.values():
            each.setCheckable(True)
            group.addButton(each)
        self._views = row("View", *self.views.values())
        self.planes = BarChart(height=34)
        self.planes.setToolTip("The planes that have strokes. Click to go to the nearest.")
        tools = row(self.add_button, self.remove_button, "Pixel size", self.size, stretch=self.size)
        heading = row(self.title, self.save_button, stretch=self.title)
        keep_space_when_hidden(self.save_button)
        column(self, heading, self.list, tools, self._views, self.planes)

    def refresh(self, current: int, notices: Mapping[str, list[str]]) -> None:
        """Mark the images that are painted, and those about which the model has `notices`."""
        project, items = self._project, self.list
        self.title.setText(project.path.name if project.path else "No project file yet")
        self.save_button.setVisible(not project.path)
        self.remove_button.setEnabled(len(project.images) > 1)
        with QSignalBlocker(items):
            if items.count() != len(project.images):
                items.clear()
                items.addItems(project.names)
            for index, image in enumerate(project.images):
                mark, colour, about = "", "transparent", [display_name(image.name)]
                if project.strokes.by_image[index].planes:
                    mark, colour = "  (painted)", GOOD
                elif notices.get(image.name):
                    mark, colour, about = "  (needs strokes)", WARNING, notices[image.name]
                items.item(index).setText(image.title + mark)
                items.item(index).setIcon(swatch(colour, as_dot=True))
                items.item(index).setToolTip(tooltip("\n".join(about)))
            items.setCurrentRow(current)
        items.setFixedHeight(min(items.count(), ROWS) * items.sizeHintForRow(0) + 6)

    def show_view(self, image: int, section: Section, view_name: str, plane: PlaneIndex) -> None:
        self._views.setVisible(section.is_volume)
        self.views[view_name].setChecked(True)
        self.planes.setVisible(bool(section.stack))
        if section.stack:
            counts = section.painted_planes(self._project.strokes.by_image[image], plane)
            axis, painted = section.stack[section.main_axis], (counts > 0).sum()
            ends = f"{painted} of {axis.size} planes along {axis.name} have strokes", ""
            self.planes.show_bars(counts, ends, plane[section.main_axis])
        if not self.size.isModified():
            sides = section.voxel if section.is_volume else section.voxel[2:]
            own = ",".join(str(Length(float(f"{each:.4g}"), section.unit)) for each in sides)
            self.size.setPlaceholderText("unknown" if section.unit == "pixel" else own)
            self.size.setText(self._project.stated_pixel_size)

    def _add(self) -> None:
        folder = str(self._project.suggested_path.parent)
        if names := QFileDialog.getOpenFileNames(self, "Images to add", folder)[0]:
            self.added.emit(names)

    def _pixel_size_typed(self) -> None:
        if self.size.isModified():
            self.size.setModified(False)
            self.size.clearFocus()
            self.pixel_size_typed.emit(self.size.text())
