"""The tab *Run* saves the model and runs it, by the commands that it shows."""

from pathlib import Path

from qtpy.QtCore import Qt, QUrl, Signal
from qtpy.QtGui import QDesktopServices, QFontDatabase, QGuiApplication
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QPlainTextEdit, QWidget

from flowtex.api.pipeline import Pipeline
from flowtex.errors import FlowtexError
from flowtex.graph import model as model_files
from flowtex.paint import batch, project_file
from flowtex.paint.batch import MAP_FORMATS, Script
from flowtex.paint.commands import Finding
from flowtex.paint.project import Project
from flowtex.paint.window.colours import GOOD, WARNING
from flowtex.paint.window.status import Status
from flowtex.paint.window.threads import new_worker
from flowtex.paint.window.widgets import Paragraph, button, column, narrow_list, row
from flowtex.paint.worker import Activity, Notice

ALL, THIS, FOLDER = "All the images", "This image", "A folder of images..."
_UNASKED = QFileDialog.Option.DontConfirmOverwrite


class RunTab(QWidget):
    changed = Signal()
    """The project has been saved, or a command has started or ended."""

    def __init__(self, project: Project, status: Status) -> None:
        super().__init__()
        self._project, self._status, self._worker = project, status, new_worker()
        self._pipeline: Pipeline
        self._image, self._folder_images = 0, list[str]()
        self._report: Path | None = None
        self.model_state = Paragraph(lines=2)
        self.save_button = button("Save model", self._save, "Train in full, as `train` does.")
        self.scope = narrow_list(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.scope.addItems([ALL, THIS, FOLDER])
        self.scope.activated.connect(self._choose_scope)
        self.folder = QLineEdit()
        self.folder.textChanged.connect(lambda _: self._show_commands())
        self.format = narrow_list(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.format.addItems(list(MAP_FORMATS))
        self.format.activated.connect(lambda _: self._show_commands())
        self.run_button = button("Run", self._run, "Save the model, and write the results.")
        self.cancel_button = button("Cancel", self._worker.cancel)
        self.report_button = button("Open the report", self._open_report)
        self.commands = QPlainTextEdit(readOnly=True)
        self.commands.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        layout = column(
            self,
            row(self.model_state, self.save_button, stretch=self.model_state),
            row("Run on", self.scope, stretch=self.scope),
            row("Results in", self.folder, button("...", self._choose_folder), stretch=self.folder),
            row("Maps as", self.format, stretch=self.format),
            row(self.run_button, self.cancel_button, self.report_button),
            row("These commands do the same", copy := button("Copy", self._copy)),
            self.commands,
            stretch=self.commands,
        )
        copy.setMaximumWidth(60)
        layout.setContentsMargins(6, 8, 6, 6)

    @property
    def idle(self) -> bool:
        return self._worker.idle

    def close_worker(self) -> None:
        self._worker.close()

    def fill(self, pipeline: Pipeline, image: int, *, loaded: bool) -> None:
        """`loaded` says that the pipeline has the project's present settings."""
        project, self._pipeline, self._image = self._project, pipeline, image
        learns, ready = bool(pipeline.graph.trainable), loaded and self.idle
        self.save_button.setEnabled(ready and self._trains)
        self.run_button.setEnabled(
            ready and (self._trains or not learns or bool(pipeline.model.learned))
        )
        self.cancel_button.setEnabled(not self.idle)
        self.report_button.setEnabled(bool(self._report))
        self.folder.setPlaceholderText(str(self._usual_folder))
        name = project.model_path.name
        if not self._trains:
            self.model_state.show_text("There is too little to learn from yet." if learns else "")
        elif not self.idle:
            self.model_state.show_text("You can paint on meanwhile.")
        elif project.model_is_current:
            self.model_state.show_text(f"{name} is up to date.", GOOD)
        elif project.model_is_outdated:
            self.model_state.show_text(f"{name} is older than the strokes or settings.", WARNING)
        else:
            self.model_state.show_text("The model is not saved yet.")
        self._show_commands()

    def save_project(self) -> bool:
        """Give the project a file if it has none. Return whether it has one then."""
        project = self._project
        if project.path:
            return True
        path: Path | None = project.suggested_path
        if not project.model or project.suggested_path.exists():
            path = self._ask_for_name("Save the project", project.suggested_path)
        if path and (not path.exists() or self._may_replace(path, "its list of images")):
            try:
                project.save_as(path)
            except FlowtexError as error:
                self._status.failed(error)
            self.changed.emit()
        return bool(project.path)

    @property
    def _trains(self) -> bool:
        return bool(self._pipeline.graph.trainable) and self._project.strokes.can_teach

    @property
    def _usual_folder(self) -> Path:
        path = self._project.suggested_path
        return path.with_name(f"{path.stem}-results")

    def _batch(self) -> Script:
        project, scope = self._project, self.scope.currentText()
        images = {ALL: project.names, THIS: [project.names[self._image]]}
        folder = Path(self.folder.text().strip() or self._usual_folder).expanduser()
        chosen, suffix = (
            images.get(scope, self._folder_images),
            MAP_FORMATS[self.format.currentText()],
        )
        return batch.running(project, self._pipeline.graph, chosen, folder, suffix)

    def _show_commands(self) -> None:
        if (text := str(self._batch())) != self.commands.toPlainText():
            self.commands.setPlainText(text)

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.commands.toPlainText())

    def _choose_scope(self) -> None:
        if self.scope.currentIndex() == 2:
            folder, self._folder_images = QFileDialog.getExistingDirectory(self, "Run on"), []
            try:
                if folder:
                    self._folder_images = batch.images_in(Path(folder), self._project.names)
            except (FlowtexError, OSError) as error:
                self._status.failed(error)
            found = len(self._folder_images)
            self.scope.setItemText(2, f"{found} in {Path(folder).name}" if found else FOLDER)
            self.scope.setCurrentIndex(2 if found else 0)
        self._show_commands()

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Write the results in"):
            self.folder.setText(folder)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(Path(str(self._report)).resolve())))

    def _save(self) -> None:
        if self._name_model():
            self._start(batch.training(self._project))

    def _run(self) -> None:
        if not self._trains or self._name_model():
            self._start(self._batch())

    def _name_model(self) -> bool:
        """Settle the files of the project and the model. Return False if the user gives up."""
        project = self._project
        if not self.save_project():
            return False
        path: Path | None = project.model_path
        foreign = project.model_is_foreign
        while path and foreign and not self._may_replace(path, "what it learned from other images"):
            path = self._ask_for_name("Save the model", path)
            foreign = bool(path and path.exists())
        if path:
            project.use_model(path)
        return bool(path)

    def _ask_for_name(self, title: str, usual: Path) -> Path | None:
        suffix = project_file.SUFFIX if project_file.is_project(usual) else model_files.SUFFIX
        name = QFileDialog.getSaveFileName(self, title, str(usual), f"*{suffix}", "", _UNASKED)[0]
        return Path(name if name.lower().endswith(suffix) else name + suffix) if name else None

    def _may_replace(self, path: Path, loss: str) -> bool:
        box = QMessageBox(QMessageBox.Icon.Warning, "Replace it?", "", parent=self)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(f"{path} exists. If you replace it, {loss} will be lost.")
        replace = box.addButton("Replace it", QMessageBox.ButtonRole.DestructiveRole)
        box.setDefaultButton(box.addButton("Keep it", QMessageBox.ButtonRole.RejectRole))
        box.exec()
        return box.clickedButton() is replace

    def _start(self, planned: Script) -> None:
        warnings, outcome = list[str](), [planned.outcome]

        def updated(update: Activity | Notice | Finding) -> None:
            if isinstance(update, Notice):
                warnings.append(update.text)
            elif isinstance(update, Finding):
                outcome.append(update.text)
            else:
                self._status.working(update)

        def ended(error: BaseException | None) -> None:
            self._report = planned.report if planned.report and not error else self._report
            self.changed.emit()
            if error:
                self._status.failed(error)
            elif warnings:
                self._status.warn(f"{'; '.join(outcome)}. But {' '.join(warnings)}")
            else:
                self._status.succeeded("; ".join(outcome))

        self._status.say("")
        self._worker.submit(planned.run, updated, ended)
        self.changed.emit()
