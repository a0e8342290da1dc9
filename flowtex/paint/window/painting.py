"""The tab *Paint* has the classes, advice on what to paint, and the slider for a class's share."""

import math
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QSlider, QWidget

from flowtex.api.pipeline import Pipeline
from flowtex.learn.findings import TrainingReport
from flowtex.paint import advice, doubt
from flowtex.paint.graphs import FAVOUR
from flowtex.paint.project import Project
from flowtex.paint.window.classes import ClassTable
from flowtex.paint.window.widgets import Paragraph, button, row, tab_column, tooltip

STEPS = 16
"""The slider has this many steps each way. Two steps double or halve a class's odds."""
_COLUMNS = {"Pixels": "How many are painted", "Score": "The share of its held-out strokes found"}
_ABOUT_SHARE = f"Make the chosen class rarer or commoner. The model keeps this.\n--set {FAVOUR}=..."
_ABOUT_DOUBT = f"Go to the image and place at which the output `{doubt.OUTPUT}` is lowest. Key: N"


class PaintTab(QWidget):
    favoured = Signal()
    """The slider has changed the project's settings."""
    doubt_asked = Signal()

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self.classes, self.advice = ClassTable(project.strokes, _COLUMNS), Paragraph(lines=5)
        self.share = QSlider(Qt.Orientation.Horizontal, minimum=-STEPS, maximum=STEPS, pageStep=2)
        self.share.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.share.setToolTip(tooltip(_ABOUT_SHARE))
        self.share.valueChanged.connect(self._slider_moved)
        self._share_row = row("Rarer", self.share, "Commoner", stretch=self.share)
        self.doubt_button = button("Where to paint next", self.doubt_asked.emit, _ABOUT_DOUBT)
        widgets = self.advice, self.classes, self._share_row, self.doubt_button
        tab_column(self, *widgets, stretch=self.classes)

    def refresh(self, label: int, pipeline: Pipeline, score: TrainingReport | None) -> None:
        strokes, graph = self._project.strokes, pipeline.graph
        recall = score.held_out.recall if score and score.held_out else {}
        pixels = strokes.pixels
        self.classes.refresh(
            label,
            {label: f"{pixels[label]:,}" for label in strokes.classes},
            {label: f"{share:.0%}" for label, share in recall.items()},
        )
        predicts = strokes.can_train or bool(pipeline.model.learned)
        self._share_row.setVisible(FAVOUR in graph.params)
        self._share_row.setEnabled(predicts)
        self.doubt_button.setEnabled(predicts and doubt.OUTPUT in graph.outputs)
        with QSignalBlocker(self.share):
            self.share.setValue(round(2 * math.log2(self._project.factors.get(label, 1))))
        self.advice.show_text(self._advice(pipeline, score))

    def _advice(self, pipeline: Pipeline, score: TrainingReport | None) -> str:
        strokes, graph = self._project.strokes, pipeline.graph
        if not graph.trainable:
            return f"{graph.name} learns nothing from strokes."
        if not strokes.can_train:
            message = advice.first_steps(strokes.classes, strokes.pixels)
        else:
            message = (
                advice.score_advice(score, strokes.classes) if score else "Held-out score: ..."
            )
        if pipeline.model.learned:
            name = Path(self._project.graph.name).name
            note = advice.trained_model_note(name, replaced=strokes.can_train)
            return f"{note} {message}"
        return message

    def _slider_moved(self, position: int) -> None:
        self._project.favour(self.classes.label, float(f"{2 ** (position / 2):.3g}"))
        self.favoured.emit()
