"""The two ways in: `flowtex paint`, and napari's menu."""

import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QComboBox, QFileDialog, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from flowtex.graph.document import shipped
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.preview import Previewer, Step
from flowtex.paint.project import Project
from flowtex.paint.window.errands import Errand, Errands
from flowtex.paint.window.panel import Panel
from flowtex.paint.window.status import Status
from flowtex.paint.window.texts import plain_label

USUAL_GRAPH = "classify"
WINDOW = 1400, 860


def show(
    project: Project, previewer: Previewer, choice: GraphChoice, model: Path | None, overwrite: bool
) -> None:
    """Returns when the window is closed."""
    # Qt would swallow the exception that the command line makes of it, and nothing is unsaved.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    del sys.argv[1:]  # Qt would take `--plugin` for its own.
    viewer = napari.Viewer(title="flowtex paint")
    left, top, width, height = viewer.window.geometry()
    viewer.window.set_geometry(left, top, max(width, WINDOW[0]), max(height, WINDOW[1]))
    start = Start(viewer)
    start.hold(panel := Panel(viewer, project, previewer, choice, model, overwrite))
    viewer.window.add_dock_widget(start, name="flowtex", add_vertical_stretch=False)
    try:
        napari.run()
    finally:
        panel.close_project()


class Start(QWidget):
    """Asks for a graph and images, and then holds the panel."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # A plugin gets a proxy, which would wrap each layer anew at every look.
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._errands, self._status = Errands(), Status()
        self.panel: Panel | None = None
        self.graph = QComboBox(editable=True)
        self.graph.addItems(list(shipped()))
        self.graph.setCurrentText(USUAL_GRAPH)
        self.layers_button = QPushButton("Paint on the selected layers")
        self.files_button = QPushButton("Paint on files...")
        self.layers_button.clicked.connect(self._from_layers)
        self.files_button.clicked.connect(self._from_files)
        self._form = QWidget()
        form = QVBoxLayout(self._form)
        form.addWidget(plain_label("A graph's name, or the path of your own:"))
        for widget in (self.graph, self.layers_button, self.files_button, self._status):
            form.addWidget(widget)
        form.addStretch()
        self._status.show_step(Step(""), cancellable=False)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._form)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def hold(self, panel: Panel) -> None:
        self.panel = panel
        self._form.hide()
        self.layout().addWidget(panel)

    def event(self, event: QEvent) -> bool:
        """napari orphans a widget whose dock is closed."""
        if event.type() == QEvent.Type.ParentChange and not self.parent() and self.panel:
            panel, self.panel = self.panel, None
            panel.close_project()
            panel.stage.close()
        return super().event(event)

    def _from_files(self) -> None:
        if names := QFileDialog.getOpenFileNames(self, "Images to paint on")[0]:
            self._open(names, [])

    def _from_layers(self) -> None:
        """Open the selected layers' files, since the model must read them without napari."""
        everything = [e for e in self._viewer.layers if isinstance(e, napari.layers.Image)]
        if panel := self._open_panel():
            everything = [each for each in everything if each not in panel.stage.layers]
        layers = [each for each in everything if each in self._viewer.layers.selection]
        if not layers and not panel:
            self._status.say("Select an image layer first, or choose files.")
            return
        names = [layer.source.path or self._saved(layer) for layer in layers]
        if all(names):
            copies = [each for each in everything if each in layers or each.source.path in names]
            self._open(list(dict.fromkeys(names)), copies)

    def _saved(self, layer: napari.layers.Image) -> str:
        title = f"'{layer.name}' has no file. Save it as"
        name = QFileDialog.getSaveFileName(self, title, f"{layer.name}.tif", "TIFF (*.tif)")[0]
        return layer.save(name)[0] if name else ""

    def _open_panel(self) -> Panel | None:
        """Return the viewer's panel, if it has one. It never has two."""
        return self._viewer.window._qt_window.findChild(Panel)

    def _hand_over(
        self, panel: Panel, images: list[str], copies: list[napari.layers.Image]
    ) -> None:
        """Let the images join the open panel, and show its dock in place of this one."""
        for layer in copies:
            layer.visible = False
        for image in images:
            panel.join(image)
        self.parent().hide()
        panel.parent().parent().show()

    def _open(self, images: list[str], copies: list[napari.layers.Image]) -> None:
        if panel := self._open_panel():
            self._hand_over(panel, images, copies)
            return
        graph = self.graph.currentText().strip()

        def work() -> Iterator[tuple[Project, Previewer, GraphChoice]]:
            choice, previewer = GraphChoice(graph).current(), Previewer(images, {})
            previewer.load(choice)
            try:
                project = Project(images, model_classes=previewer.model_classes)
            except BaseException:
                previewer.close()
                raise
            yield project, previewer, choice

        def opened(parts: tuple[Project, Previewer, GraphChoice]) -> None:
            for layer in copies:
                layer.visible = False
            self.hold(Panel(self._viewer, *parts))

        def ended(error: BaseException | None) -> None:
            self._form.setEnabled(True)
            self._status.show_step(Step(""), cancellable=False)
            self._status.failed(error)

        self._form.setEnabled(False)
        self._status.say("")
        self._status.show_step(Step("Opening"), cancellable=False)
        self._errands.add(Errand(work, opened, ended))
