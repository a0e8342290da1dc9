"""The tab *Run* saves the model and runs it, by the commands that it shows."""

import os
from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import Qt, QUrl, Signal
from qtpy.QtGui import QDesktopServices, QFontDatabase, QGuiApplication
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QPlainTextEdit, QWidget

from flowtex.api.pipeline import Pipeline
from flowtex.errors import FlowtexError
from flowtex.io.sources.joined import with_stem
from flowtex.paint import batch
from flowtex.paint.batch import MAP_FORMATS, Script
from flowtex.paint.commands import ScoreLine
from flowtex.paint.project import Project
from flowtex.paint.window.colours import GOOD, WARNING
from flowtex.paint.window.status import Status
from flowtex.paint.window.threads import new_worker
from flowtex.paint.window.widgets import Paragraph, button, narrow_list, row, tab_column
from flowtex.paint.worker import Activity, Notice

ALL, THIS, FOLDER = range(3)
SCOPES = "All the images", "This image", "A folder of images..."


class RunTab(QWidget):
    changed = Signal()
    """The project has been saved, or a command has started or ended."""

    def __init__(self, project: Project, status: Status) -> None:
        super().__init__()
        self._project, self._status, self._worker = project, status, new_worker()
        self._pipeline: Pipeline
        self._image, self._folder_images = 0, list[str]()
        self.report: Path | None = None
        """This report of an earlier run exists in the folder of results."""
        self.model_state = Paragraph(lines=2)
        self.save_button = button("Save model", self._save, "Train in full, as `train` does.")
        self.scope = narrow_list(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.scope.addItems(SCOPES)
        self.scope.activated.connect(self._choose_scope)
        self.folder = QLineEdit(str(project.results or ""))
        self.folder.textChanged.connect(lambda _: self._show_commands())
        self.format = narrow_list(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.format.addItems(list(MAP_FORMATS))
        self.format.activated.connect(lambda _: self._show_commands())
        self.run_button = button("Run", self._run, "Save the model, and write the results.")
        self.cancel_button = button("Cancel", self._worker.cancel)
        self.report_button = button("Open the report", self._open_report)
        self.commands = QPlainTextEdit(readOnly=True)
        self.commands.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        tab_column(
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

    @property
    def idle(self) -> bool:
        return self._worker.idle

    def close_worker(self) -> None:
        self._worker.close()

    def refresh(self, pipeline: Pipeline, image: int, *, loaded: bool) -> None:
        """Update the controls. `loaded` says whether `pipeline` has the project's settings yet."""
        project, self._pipeline, self._image = self._project, pipeline, image
        learns, ready = bool(pipeline.graph.trainable), loaded and self.idle
        self.save_button.setEnabled(ready and self._trains)
        self.run_button.setEnabled(
            ready and (self._trains or not learns or bool(pipeline.model.learned))
        )
        self.cancel_button.setEnabled(not self.idle)
        self.folder.setPlaceholderText(str(self._default_folder))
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
            else:
                self._status.succeeded(f"Saved the project as {path}. Each change now updates it.")
            self.changed.emit()
        return bool(project.path)

    @property
    def _trains(self) -> bool:
        return bool(self._pipeline.graph.trainable) and self._project.strokes.can_train

    @property
    def _default_folder(self) -> Path:
        path = self._project.suggested_path
        return path.with_name(f"{path.stem}-results")

    @property
    def _chosen_folder(self) -> Path | None:
        return Path(text).expanduser() if (text := self.folder.text().strip()) else None

    @property
    def _chosen_images(self) -> Sequence[str]:
        names = self._project.names
        by_scope = {ALL: names, THIS: [names[self._image]], FOLDER: self._folder_images}
        return by_scope[self.scope.currentIndex()]

    def _batch(self) -> Script:
        graph, suffix = self._pipeline.graph, MAP_FORMATS[self.format.currentText()]
        folder = self._chosen_folder or self._default_folder
        return batch.running_script(self._project, graph, self._chosen_images, folder, suffix)

    def _show_commands(self) -> None:
        """Show the commands of a run, and offer the report of an earlier one if there is any."""
        script = self._batch()
        if str(script) != self.commands.toPlainText():
            self.commands.setPlainText(str(script))
        images = self._project.names[self._image], *self._chosen_images[:1]
        reports = (Path(with_stem(str(script.report), image)) for image in images if script.report)
        self.report = next(filter(os.path.isfile, reports), None)
        self.report_button.setEnabled(bool(self.report))

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.commands.toPlainText())

    def _choose_scope(self) -> None:
        if self.scope.currentIndex() == FOLDER:
            folder, self._folder_images = QFileDialog.getExistingDirectory(self, "Run on"), []
            try:
                if folder:
                    self._folder_images = batch.images_in(Path(folder), self._project.names)
            except (FlowtexError, OSError) as error:
                self._status.failed(error)
            found = len(self._folder_images)
            text = f"{found} in {Path(folder).name}" if found else SCOPES[FOLDER]
            self.scope.setItemText(FOLDER, text)
            self.scope.setCurrentIndex(FOLDER if found else ALL)
        self._show_commands()

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Write the results in"):
            self.folder.setText(folder)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(Path(str(self.report)).resolve())))

    def _save(self) -> None:
        if self._choose_model_file():
            self._start(batch.training_script(self._project))

    def _run(self) -> None:
        if not self._trains or self._choose_model_file():
            self._project.set_results(self._chosen_folder)
            self._start(self._batch())

    def _choose_model_file(self) -> bool:
        """Make sure that the project and the model have files. Return False if the user cancels."""
        project = self._project
        if not self.save_project():
            return False
        path: Path | None = project.model_path
        must_ask = project.model_needs_confirmation
        while (
            path and must_ask and not self._may_replace(path, "what it learned from other images")
        ):
            path = self._ask_for_name("Save the model", path)
            must_ask = bool(path and path.exists())
        if path:
            project.use_model(path)
        return bool(path)

    def _ask_for_name(self, title: str, usual: Path) -> Path | None:
        suffix = usual.suffix.lower()
        unasked = QFileDialog.Option.DontConfirmOverwrite  # `_may_replace` says what would be lost.
        name = QFileDialog.getSaveFileName(self, title, str(usual), f"*{suffix}", "", unasked)[0]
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

        def updated(update: Activity | Notice | ScoreLine) -> None:
            if isinstance(update, Notice):
                warnings.append(update.text)
            elif isinstance(update, ScoreLine):
                outcome.append(update.text)
            else:
                self._status.show_activity_soon(update)

        def ended(error: BaseException | None) -> None:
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
