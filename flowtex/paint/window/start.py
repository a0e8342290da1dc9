"""This module opens the panel, from `flowtex paint` or from napari's menu of plugins."""

import signal
import sys
from collections.abc import Mapping
from typing import Any

import napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QComboBox, QFileDialog, QSizePolicy, QWidget

from flowtex.graph.document import shipped
from flowtex.paint.opening import open_project
from flowtex.paint.project import Project
from flowtex.paint.project_file import DEFAULT_GRAPH, SUFFIX, is_project
from flowtex.paint.window.panel import WIDTH, Panel
from flowtex.paint.window.status import Status
from flowtex.paint.window.threads import new_worker
from flowtex.paint.window.widgets import button, column, plain_label, row
from flowtex.paint.worker import Activity, Updates

WINDOW = 1400, 860
_ABOUT_GRAPHS = (
    "With classify, you paint a few strokes of each class. With detect, you outline some objects, "
    "and it finds the others even where they touch."
)
_NEED_FURTHER_INPUTS = "change", "classify-objects", "measure"


def show(project: Project | None, open_options: Mapping[str, Any]) -> None:
    """Open the window, and return when it is closed.

    Without a project the window asks for one, and passes `open_options` to `open_project`.
    """
    # The command line turns SIGTERM into an exception, which Qt would swallow. Nothing is unsaved.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    del sys.argv[1:]  # Qt would take `--plugin` for its own.
    viewer = napari.Viewer(title="flowtex paint")
    left, top, width, height = viewer.window.geometry()
    viewer.window.set_geometry(left, top, max(width, WINDOW[0]), max(height, WINDOW[1]))
    start = Start(viewer, open_options)
    if project:
        start.show_panel(Panel(viewer, project))
    viewer.window.add_dock_widget(start, name="flowtex", add_vertical_stretch=False)
    try:
        napari.run()
    finally:
        if start.panel:
            start.panel.close_project()


class Start(QWidget):
    """This asks for images or a project, and then holds the panel."""

    def __init__(
        self, napari_viewer: napari.Viewer, open_options: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(minimumWidth=WIDTH)
        # A plugin gets a proxy of the viewer, which would wrap each layer anew at every access.
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._open_options = dict(open_options or {})
        self._worker, self.status = new_worker(), Status()
        self.panel: Panel | None = None
        self.graph = QComboBox(editable=True, toolTip="A shipped graph, or the path of your own")
        self.graph.addItems([name for name in shipped() if name not in _NEED_FURTHER_INPUTS])
        self.graph.setCurrentText(self._open_options.get("graph") or DEFAULT_GRAPH)
        self.files_button = button("Open images...", self._from_files)
        self.project_button = button("Open a project...", self._from_project)
        self.layers_button = button("Paint on the selected layers", self._from_layers)
        self._form, space = QWidget(), QWidget()
        buttons = self.files_button, self.project_button, self.layers_button
        choice = row("Graph", self.graph, stretch=self.graph)
        widgets = *buttons, choice, plain_label(_ABOUT_GRAPHS), self.status, space
        column(self._form, *widgets, stretch=space).setContentsMargins(9, 9, 9, 9)
        column(self, self._form)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def show_panel(self, panel: Panel) -> None:
        self.panel = panel
        self._form.hide()
        self.layout().addWidget(panel)

    def event(self, event: QEvent) -> bool:
        """Close the project when the dock is closed. napari then removes this widget's parent."""
        if event.type() == QEvent.Type.ParentChange and not self.parent() and self.panel:
            panel, self.panel = self.panel, None
            panel.close_project()
            panel.canvas.remove_layers()
        return super().event(event)

    def _from_files(self) -> None:
        if names := QFileDialog.getOpenFileNames(self, "Images to paint on")[0]:
            self._open(names, [])

    def _from_project(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a project", "", f"*{SUFFIX}")[0]:
            self._open([name], [])

    def _from_layers(self) -> None:
        """Open the selected layers' files, since the model must read them without napari."""
        everything = [e for e in self._viewer.layers if isinstance(e, napari.layers.Image)]
        if panel := self._existing_panel():
            everything = [each for each in everything if each not in panel.canvas.own_layers]
        layers = [each for each in everything if each in self._viewer.layers.selection]
        if not layers and not panel:
            self.status.warn("Select an image layer first, or choose files.")
            return
        names = [layer.source.path or self._save_layer(layer) for layer in layers]
        if all(names):
            duplicates = [
                each for each in everything if each in layers or each.source.path in names
            ]
            self._open(list(dict.fromkeys(names)), duplicates)

    def _save_layer(self, layer: napari.layers.Image) -> str:
        title = f"'{layer.name}' has no file. Save it as"
        name = QFileDialog.getSaveFileName(self, title, f"{layer.name}.tif", "TIFF (*.tif)")[0]
        return layer.save(name)[0] if name else ""

    def _existing_panel(self) -> Panel | None:
        """Return the viewer's panel, if it has one. It never has two."""
        return self._viewer.window._qt_window.findChild(Panel)

    def _add_to_open_panel(
        self, panel: Panel, images: list[str], duplicates: list[napari.layers.Image]
    ) -> None:
        """Let the images join the open panel, and show its dock in place of this one."""
        for layer in duplicates:
            layer.visible = False
        panel.add_images(images)
        self.parent().hide()
        panel.parent().parent().show()

    def _open(self, files: list[str], duplicates: list[napari.layers.Image]) -> None:
        """Open the files, and hide the `duplicates`, which are napari's own layers of them."""
        if (panel := self._existing_panel()) and is_project(files[0] if files else ""):
            self.status.warn("A window holds one project. Close its panel first.")
            return
        if panel:
            self._add_to_open_panel(panel, files, duplicates)
            return
        graph = {} if is_project(files[0]) else {"graph": self.graph.currentText().strip()}

        def work() -> Updates:
            yield open_project(files, **self._open_options | graph)

        def opened(project: Project) -> None:
            for layer in duplicates:
                layer.visible = False
            self.show_panel(Panel(self._viewer, project))

        def ended(error: BaseException | None) -> None:
            self._form.setEnabled(True)
            self.status.show_idle("")
            self.status.failed(error)

        self._form.setEnabled(False)
        self.status.say("")
        self.status.show_activity_soon(Activity("opening"))
        self._worker.submit(work, opened, ended)
