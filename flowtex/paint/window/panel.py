"""The dock. It looks at the viewer many times a second, and asks for whatever is out of date."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QTabWidget, QVBoxLayout, QWidget

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.io.sources.joined import name_of
from flowtex.learn.findings import Training
from flowtex.paint import advice
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.preview import (
    LARGEST_VIEW,
    News,
    Piece,
    Previewer,
    Request,
    Step,
    Untaught,
    classes_painted,
    region_for,
)
from flowtex.paint.project import Project
from flowtex.paint.window.classes import ClassTable
from flowtex.paint.window.errands import Errand, Errands
from flowtex.paint.window.exports import Exports
from flowtex.paint.window.nodes import NodeTab
from flowtex.paint.window.picture import View
from flowtex.paint.window.stage import NODE, Stage
from flowtex.paint.window.status import Status
from flowtex.paint.window.texts import narrow_list, plain_label

LOOK_MS, FILES_MS = 60, 400
WIDTH = 330


class Panel(QWidget):
    """`previewer` has loaded `choice`. The panel closes both it and the project."""

    def __init__(
        self,
        viewer: napari.Viewer,
        project: Project,
        previewer: Previewer,
        choice: GraphChoice,
        model: Path | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__(minimumWidth=WIDTH)
        self.viewer, self.project, self._previewer = viewer, project, previewer
        self._choice, self._graph = choice, previewer.load(choice)
        self._first_settings, self._loaded = choice.settings, choice
        self._errands = Errands(previewer.watch)
        self._asked: Request | None = None
        self._seen: View | None = None
        self._step, self._exporting, self._broken = Step(""), False, False
        self.score: Training | None = None
        """The score of the present strokes, once it is known."""
        self.images = narrow_list(focusPolicy=Qt.FocusPolicy.NoFocus)
        self.classes, self.nodes, self.status = ClassTable(project), NodeTab(), Status()
        self.exports = Exports(project, previewer, model, overwrite)
        self.advice, self.tabs = plain_label(), QTabWidget()
        self._arrange()
        self._open_sheet(0)
        self._connect()
        self._show_state()

    @property
    def idle(self) -> bool:
        return self._errands.idle and self.stage.picture.idle and self._request() == self._asked

    def close_project(self) -> None:
        """Waits for the workers. The strokes are saved already."""
        if not self._timers:
            return
        while self._timers:
            self._timers.pop().stop()
        self.viewer.dims.events.disconnect(self._dims_changed)
        self.viewer.layers.events.inserted.disconnect(self._layer_inserted)
        self._errands.close()
        self.stage.picture.close()
        self._previewer.close()
        self.project.close()

    def join(self, image: str) -> None:
        """Go to an image, which joins the project unless it is part of it already."""
        try:
            if self.project.sheet_of(image) is None:
                self._previewer.check_joins(image)
                self.project.add(image)
                self.status.say(f"Added {Path(image).name}. The list above has all the images.")
        except FlowtexError as error:
            self.status.say(str(error))
        for sheet in self.project.sheets[self.images.count() :]:
            self._previewer.add(sheet.name)
        self._list_images()
        if (number := self.project.sheet_of(image)) is not None:
            self.images.setCurrentIndex(number)
        if self._graph.trainable:
            self.stage.take_brush(self.stage.brush.layer.selected_label)

    def _list_images(self) -> None:
        sheets = self.project.sheets
        self.images.addItems([name_of(sheet.name) for sheet in sheets[self.images.count() :]])
        self.images.setVisible(len(sheets) > 1)

    def _arrange(self) -> None:
        painting = QVBoxLayout(page := QWidget())
        painting.addWidget(self.classes, stretch=1)
        painting.addWidget(self.advice)
        self.tabs.addTab(page, "Paint")
        self.tabs.addTab(self.nodes, "Graph")
        self.tabs.setCurrentIndex(0 if self._graph.trainable else 1)
        self.nodes.suit(self._graph)
        layout = QVBoxLayout(self)
        for widget in (self.images, self.tabs, self.status, self.exports):
            layout.addWidget(widget, stretch=widget is self.tabs)
        self._list_images()

    def _connect(self) -> None:
        self.images.currentIndexChanged.connect(self._change_sheet)
        self.classes.chosen.connect(lambda label: self.stage.take_brush(label))
        self.classes.edited.connect(self._classes_edited)
        self.nodes.chosen.connect(lambda: self.stage.drop(NODE))
        self.nodes.changed.connect(lambda *given: self._choose(self._choice.set(*given)))
        self.nodes.reset.connect(self._reset)
        self.nodes.refused.connect(self.status.say)
        self.exports.asked.connect(self._export)
        self.status.cancel.clicked.connect(self._errands.cancel)
        self.viewer.dims.events.connect(self._dims_changed)
        self.viewer.layers.events.inserted.connect(self._layer_inserted)
        # Qt would drop a connection to a method of the very object that it is destroying.
        self.destroyed.connect(lambda: self.close_project())
        QApplication.instance().aboutToQuit.connect(self.close_project)
        self._timers = [QTimer(interval=each) for each in (LOOK_MS, FILES_MS)]
        self._timers[0].timeout.connect(self._look)
        self._timers[1].timeout.connect(lambda: self._choose(self._choice.current()))
        for timer in self._timers:
            timer.start()

    # What the user does.

    def _open_sheet(self, sheet: int) -> None:
        self.stage = Stage(self.viewer, self.project, sheet, self._edited, self.status.failed)
        self.stage.suit(self._graph)
        layer = self.stage.brush.layer
        layer.events.selected_label.connect(lambda _: self.classes.select(layer.selected_label))
        if self._graph.trainable:
            self.stage.take_brush(next(iter(self.project.classes), 1))
        self.classes.select(layer.selected_label)
        self._show_classes()

    def _change_sheet(self, sheet: int) -> None:
        old = self.stage.brush.layer
        self._errands.hurry()
        with self.viewer.dims.events.blocker(self._dims_changed):
            self.stage.close()
            self._open_sheet(sheet)
        self.stage.brush.layer.selected_label = old.selected_label
        self.stage.brush.layer.brush_size = old.brush_size
        self._asked = None

    def _layer_inserted(self, event: Any) -> None:
        """Wait until the layer's maker is done, as only then does the stage know its own."""
        if isinstance(event.value, napari.layers.Image):
            QTimer.singleShot(0, partial(self._take_in, event.value))

    def _take_in(self, layer: napari.layers.Image) -> None:
        """Let no other image cover the one that the strokes go onto."""
        if not self._timers or layer not in self.viewer.layers or layer in self.stage.layers:
            return
        if layer.source.path:
            self.viewer.layers.remove(layer)
            self.join(layer.source.path)
        else:
            layer.visible = False
            self.status.say(
                f"'{layer.name}' is hidden, as strokes would go onto the image under it. "
                "To paint on it, save it and open the file."
            )

    def _dims_changed(self, event: Any) -> None:
        dims = self.viewer.dims
        if dims.ndisplay == 3 or dims.displayed != (dims.ndim - 2, dims.ndim - 1):
            self.status.say("flowtex works on the planes of y and x, so the view stays on them.")
            upright = {"ndisplay": 2, "order": tuple(range(dims.ndim))}
            QTimer.singleShot(0, lambda: dims.update(upright))
        elif event.type == "point":  # At once, or a quick stroke would land on the last plane.
            QTimer.singleShot(0, self._look)

    def _edited(self, said: str) -> None:
        self.status.say(said)
        if self._asked and self._asked.strokes != self.project.strokes:
            self.score = None
        self._show_classes()
        for result in self.stage.results.values():
            result.recolour(self.project.classes)
        self._ask()

    def _classes_edited(self, said: str) -> None:
        self.stage.brush.show()
        self._edited(said)

    def _reset(self) -> None:
        self._choose(replace(self._choice, settings=self._first_settings))
        self.nodes.suit(self._graph)

    def _choose(self, choice: GraphChoice) -> None:
        if choice != self._choice:
            self._choice, self.score = choice, None
            first = self._first_settings.items()
            self.nodes.offer_reset(
                [each[0] for each in choice.settings.items() if each not in first]
            )
            self.status.say("")
            self._errands.hurry()
            self._show_classes()
            self._ask()

    def _export(self, work: Callable[[], Iterator[News]], done: str) -> None:
        def ended(error: BaseException | None) -> None:
            self._exporting, self._asked = False, None
            self.status.say(done)
            self.status.failed(error)

        self._exporting = True
        self.status.say("")
        self._errands.hurry()
        self._errands.add(Errand(work, self._stepped, ended, gives_way=False))
        self._show_state()

    # Keeping up.

    def _look(self) -> None:
        self.stage.picture.keep_fitted()
        stage, view = self.stage, self.stage.picture.view()
        stage.picture.follow(view)
        stage.brush.follow(view)
        if self._seen and view.plane != self._seen.plane:
            stage.clear()
            self._asked = None
        if view == self._seen:  # Not for each place that a pan passes through.
            self._ask()
        self._seen = view
        self._show_state()

    def _request(self) -> Request:
        stage, info, view = self.stage, self.stage.picture.info, self.stage.picture.view()
        plane = {axis.name: n for axis, n in zip(info.stack, view.plane, strict=True)}
        region = region_for(view.box, info.box) if view.box.area else Box(0, 0, 0, 0)
        layers, strokes = stage.wanted(self._graph, self.nodes.shown), self.project.strokes
        return Request(
            self._choice, strokes, stage.sheet, plane, region, layers, stage.brush.latest
        )

    def _ask(self) -> None:
        if (request := self._request()) == self._asked:
            return
        # What a hidden layer holds would be out of date by the time it is shown again.
        for role in self.stage.results.keys() - request.layers.keys():
            self.stage.clear(role)
        self._asked = request
        work = partial(self._previewer.follow, request)
        self._errands.add(Errand(work, partial(self._hear, request), self._ended))

    def _hear(self, request: Request, news: News) -> None:
        """News for older strokes or another zoom is still the best there is. The rest is stale."""
        now = self._asked
        if isinstance(news, Step):
            self._stepped(news)
        elif not now or request.graph != now.graph:
            return
        elif isinstance(news, Graph):
            self._graph_loaded(news, request.graph)
        elif isinstance(news, Training) and request.strokes == now.strokes:
            self.score = news
            self._show_classes()
        elif (request.image, request.plane) != (now.image, now.plane):
            return
        elif isinstance(news, Untaught):
            for role in news.layers:
                self.stage.clear(role)
            if NODE in news.layers:
                self.status.say("This node learns from strokes. Paint two classes to see it.")
        elif isinstance(news, Piece) and now.layers.get(news.layer) == request.layers[news.layer]:
            if now.region.area:
                self.stage.put(news, request.layers[news.layer], now.region)
            if news.layer == NODE:
                self.nodes.slide_along(news.dims)

    def _stepped(self, step: Step) -> None:
        self._step = step
        self._show_state()

    def _graph_loaded(self, graph: Graph, choice: GraphChoice) -> None:
        if choice != self._loaded or graph is not self._graph:
            self._graph, self._loaded = graph, choice
            self.nodes.suit(graph)
            self.stage.suit(graph)
            self.stage.clear(NODE)
            if not self.nodes.shown:
                self.stage.drop(NODE)

    def _ended(self, error: BaseException | None) -> None:
        self._step = Step("Stopped." if error else "")
        if error:  # Nothing on show may pass for the answer.
            self.stage.clear()
        elif self._broken:
            self.status.say("")
        self._broken = bool(error)
        self.status.failed(error)

    def _show_classes(self) -> None:
        project, score = self.project, self.score
        self.classes.fill(score.held_out.recall if score and score.held_out else {})
        taught = classes_painted(project.strokes) >= 2
        if not self._graph.trainable:
            said = f"{self._graph.name} learns nothing from strokes."
        elif not taught:
            said = advice.next_step(project.classes, project.pixels)
        else:
            said = advice.verdict(score, project.classes) if score else "Held-out score: ..."
        if self._graph.trainable and self._previewer.model_classes:
            name = Path(self._choice.name).name
            said = f"{advice.about_model(name, replaced=taught)}\n\n{said}"
        self.advice.setText(said)

    def _show_state(self) -> None:
        watch, step = self._previewer.watch, self._step
        if watch.warnings:
            self.status.say(watch.warnings.pop(0))
        if (doing := watch.doing) and step.text and (self._exporting or doing.total > 8):
            step = doing._replace(text=f"{step.text}: {doing.text}")
        elif not step.text:
            step = Step(self._at_rest())
        self.status.show_step(step, cancellable=self._exporting)
        ready = self._loaded == self._choice and not self._exporting
        learns = bool(self._graph.trainable)
        self.exports.suit(self._choice, self.stage.sheet, learns=learns, ready=ready)

    def _at_rest(self) -> str:
        if not self.project.saved:
            return "The last edit is NOT saved. Mend the disk, and the next edit saves both."
        if not self.stage.picture.idle:
            return "Reading the image"
        if self._seen and self._seen.box.area > LARGEST_VIEW:
            size = f"{self._seen.box.area / 1e6:,.0f} megapixels"
            return f"Of the {size} in view, only the middle is computed. Zoom in or pan for more."
        return "The strokes are saved." if self.project.pixels else ""
