"""Saving the model and running it on the whole image, and the commands that do the same."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QFontDatabase, QGuiApplication
from qtpy.QtWidgets import (
    QFileDialog,
    QGridLayout,
    QMessageBox,
    QPlainTextEdit,
    QPushButton,
    QWidget,
)

from flowtex.api.opening import local_files
from flowtex.api.training import check_model_path
from flowtex.api.writing import refuse_replacing
from flowtex.graph.model import SUFFIX
from flowtex.io.sources.joined import stem_of
from flowtex.paint.graphs import GraphChoice, file_state, run_command, train_command
from flowtex.paint.preview import News, Previewer, classes_painted
from flowtex.paint.project import Project

FORMATS = "TIFF (*.tif);;OME-Zarr (*.ome.zarr);;PNG (*.png);;Outlines (*.geojson);;Areas (*.csv)"


class Exports(QWidget):
    asked = Signal(object, str)
    """The work to do, and what to say when it is done."""

    def __init__(
        self, project: Project, previewer: Previewer, model: Path | None, overwrite: bool
    ) -> None:
        super().__init__()
        self._project, self._previewer = project, previewer
        self._model = model
        self._replaceable = file_state(model) if model and overwrite else None
        """The state of the model's file when this window wrote it, or was allowed to replace it."""
        self._outs: dict[int, Path] = {}
        self._choice: GraphChoice
        self._sheet, self._learns = 0, True
        unfocused = partial(QPushButton, focusPolicy=Qt.FocusPolicy.NoFocus)
        self.save_button, self.run_button = unfocused("Save model"), unfocused("Run on whole image")
        self.save_button.clicked.connect(self._save)
        self.run_button.clicked.connect(self._run)
        self.command = QPlainTextEdit(readOnly=True, maximumHeight=110)
        self.command.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        copy = unfocused("Copy the commands that do the same")
        copy.clicked.connect(
            lambda: QGuiApplication.clipboard().setText(self.command.toPlainText())
        )
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.save_button, 0, 0)
        layout.addWidget(self.run_button, 0, 1)
        layout.addWidget(self.command, 1, 0, 1, 2)
        layout.addWidget(copy, 2, 0, 1, 2)

    def suit(self, choice: GraphChoice, sheet: int, *, learns: bool, ready: bool) -> None:
        """`ready` is whether the graph is loaded and nothing is being saved or run."""
        self._choice, self._sheet, self._learns = choice, sheet, learns
        taught = classes_painted(self._project.strokes) >= 2
        self.save_button.setEnabled(ready and learns and taught)
        self.run_button.setEnabled(ready and (taught or not learns))
        if (text := self._commands()) != self.command.toPlainText():
            self.command.setPlainText(text)

    def _commands(self) -> str:
        project, choice = self._project, self._choice
        image, out = project.sheets[self._sheet].name, self._out_path
        if not self._learns:
            return run_command(choice, image, out, project.options)
        pairs = [(sheet.name, sheet.store.path) for sheet in project.sheets]
        pairs = [p for p, e in zip(pairs, project.strokes, strict=True) if e.planes] or pairs[:1]
        trained = GraphChoice(str(self._model_path), plugins=choice.plugins)
        training = train_command(choice, pairs, self._model_path, project.options)
        return f"{training}\n\n{run_command(trained, image, out, project.options)}"

    @property
    def _model_path(self) -> Path:
        return self._model or Path(stem_of(self._project.sheets[0].name) + SUFFIX)

    @property
    def _out_path(self) -> Path:
        usual = Path(f"{stem_of(self._project.sheets[self._sheet].name)}-result.tif")
        return self._outs.get(self._sheet, usual)

    def _saving(self) -> Callable[[], Iterator[News]] | None:
        """Return the work of saving the model, or None if the user thinks better of it."""
        path = self._model or self._ask_for_name()
        while path and not self._may_replace(path):
            path = self._ask_for_name()
        if not path:
            return None
        self._model, self._replaceable = path, file_state(path)
        choice, strokes = self._choice, self._project.strokes

        def work() -> Iterator[News]:
            self._model = None  # Unless it can be written, the next click asks again.
            refuse_replacing(local_files([choice.name, *self._project.read]), path)
            check_model_path(path, overwrite=True)
            self._model = path
            yield from self._previewer.save(choice, strokes, path, overwrite=True)
            self._replaceable = file_state(path)

        return work

    def _ask_for_name(self) -> Path | None:
        kind, usual = f"flowtex model (*{SUFFIX})", str(self._model_path)
        unasked = QFileDialog.Option.DontConfirmOverwrite  # `_may_replace` asks, and says more.
        name = QFileDialog.getSaveFileName(self, "Save model", usual, kind, "", unasked)[0]
        if not name:
            return None
        self._replaceable = None
        return Path(name if name.lower().endswith(SUFFIX) else name + SUFFIX)

    def _may_replace(self, path: Path) -> bool:
        """Ask before a model from elsewhere is lost, as it may have learned from other images."""
        if file_state(path) in (None, self._replaceable):
            return True
        box = QMessageBox(QMessageBox.Icon.Warning, "Replace the model?", "", parent=self)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(
            f"{path} exists. The new model learns from the strokes in this window alone, so "
            "whatever that one learned from other images would be lost."
        )
        replace = box.addButton("Replace it", QMessageBox.ButtonRole.DestructiveRole)
        box.setDefaultButton(box.addButton("Keep it", QMessageBox.ButtonRole.RejectRole))
        box.exec()
        return box.clickedButton() is replace

    def _save(self) -> None:
        if work := self._saving():
            self.asked.emit(work, f"wrote {self._model}")

    def _run(self) -> None:
        saving = self._saving() if self._learns else partial(iter, ())
        if not saving:
            return
        name, kind = QFileDialog.getSaveFileName(self, "Run", str(self._out_path), FORMATS)
        if not name:
            return
        confirmed, choice, sheet = bool(Path(name).suffix), self._choice, self._sheet
        out = self._outs[sheet] = Path(name if confirmed else name + kind.rpartition("*")[2][:-1])

        def work() -> Iterator[News]:
            refuse_replacing(local_files([choice.name, *self._project.read]), out)
            yield from saving()
            yield from self._previewer.run(choice, sheet, out, overwrite=confirmed)

        self.asked.emit(work, f"wrote {self._model} and {out}" if self._learns else f"wrote {out}")
