"""The panel joins the controls, the canvas and the previewer.

After any change it calls `refresh`, which describes what should be shown as a `Request`. The
previewer answers on its worker, and `_receive` hands each answer to the layer or tab that shows it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import napari
from qtpy.QtCore import QFileSystemWatcher
from qtpy.QtWidgets import QApplication, QTabWidget, QWidget

from flowtex.api.pipeline import Pipeline
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.learn.findings import TrainingReport
from flowtex.paint import doubt
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.objects import FoundObjects, ObjectQuery, part_around
from flowtex.paint.outlines import OutlineSet
from flowtex.paint.predictor import Setup, check_compatible
from flowtex.paint.preview import (
    LARGEST_VIEW,
    EmptyLayers,
    ImageWarnings,
    LayerPart,
    Previewer,
    Request,
    VolumeData,
    predicted_region,
)
from flowtex.paint.project import Project
from flowtex.paint.window.canvas import Canvas
from flowtex.paint.window.images import ImageList
from flowtex.paint.window.layers import MARKER, NODE, OBJECTS, PREDICTION
from flowtex.paint.window.nodes import NodeTab
from flowtex.paint.window.objects import ObjectsTab
from flowtex.paint.window.outlining import OutlineTab
from flowtex.paint.window.painting import PaintTab
from flowtex.paint.window.run import RunTab
from flowtex.paint.window.status import Status
from flowtex.paint.window.threads import new_worker
from flowtex.paint.window.widgets import column
from flowtex.paint.worker import Activity, Notice

WIDTH = 350


class Panel(QWidget):
    """The panel closes the project when it is closed itself."""

    def __init__(self, viewer: napari.Viewer, project: Project) -> None:
        super().__init__(minimumWidth=WIDTH)
        self.viewer, self.project, self._closed = viewer, project, False
        self._loaded_graph, self._pipeline = project.graph, project.graph.load()
        self._worker = new_worker()
        self._previewer = Previewer(self._worker)
        self._last_request: Request | None = None
        self._last_failed = False
        self.score: TrainingReport | None = None
        """The score of the present strokes, once it is known."""
        self._notices: dict[str, list[str]] = {}
        self._visited: tuple[doubt.DoubtfulPlace, ...] = ()
        self._finding_doubt = False
        self._files = QFileSystemWatcher(self)
        self.status = status = Status()
        self.canvas = Canvas(viewer, project, status)
        self.images, self.tabs = ImageList(project), QTabWidget()
        self.painting, self.objects = self._first_tab(), ObjectsTab(project, status)
        self.running, self.nodes = RunTab(project, status), NodeTab(status)
        titles = {
            "1 Outline" if project.learns_objects else "1 Paint": self.painting,
            "2 Objects": self.objects,
            "3 Run": self.running,
        }
        for title, tab in (titles | {"Graph": self.nodes}).items():
            self.tabs.addTab(tab, title)
        self.tabs.setCurrentWidget(self.painting if self._pipeline.graph.trainable else self.nodes)
        layout = column(self, self.images, self.tabs, self.status, stretch=self.tabs)
        layout.setContentsMargins(6, 6, 6, 2)
        self.nodes.follow_graph(self._pipeline.graph)
        strokes = project.strokes
        brush = self.canvas.layers.brush.layer
        if isinstance(strokes, OutlineSet):
            brush.selected_label = strokes.next_number
        else:
            brush.selected_label = next(iter(strokes.classes))
        self._connect()
        self._watch_files()
        self._layers_rebuilt()

    @property
    def idle(self) -> bool:
        return self._worker.idle and self.running.idle and self.canvas.idle

    def close_project(self) -> None:
        """Wait for the workers to stop. The strokes and the project are saved already."""
        if not self._closed:
            self._closed = True
            for key in ("T", "N"):
                self.viewer.bind_key(key, None, overwrite=True)
            self.canvas.close()
            self.running.close_worker()
            self._worker.close()
            self._previewer.close()
            self.project.close()

    def _first_tab(self) -> PaintTab | OutlineTab:
        if isinstance(strokes := self.project.strokes, OutlineSet):
            outlining = OutlineTab(self.project, strokes)
            outlining.chosen.connect(self._choose_class)
            outlining.training_asked.connect(lambda: self.running.save_button.click())
            return outlining
        painting = PaintTab(self.project)
        painting.classes.chosen.connect(self._choose_class)
        painting.classes.edited.connect(self._classes_edited)
        painting.favoured.connect(self.refresh)
        painting.doubt_asked.connect(self._find_doubt)
        self.viewer.bind_key("N", lambda _: painting.doubt_button.click(), overwrite=True)
        return painting

    def _connect(self) -> None:
        canvas, images = self.canvas, self.images
        canvas.view_settled.connect(self.refresh)
        canvas.rebuilt.connect(self._layers_rebuilt)
        canvas.edited.connect(self._edited)
        canvas.dropped.connect(lambda image: self.add_images([image]))
        images.chosen.connect(self._show_image)
        images.added.connect(self.add_images)
        images.removed.connect(self._remove_image)
        images.pixel_size_typed.connect(self._state_pixel_size)
        images.view_chosen.connect(lambda name: canvas.show(canvas.image, name))
        images.planes.clicked.connect(self._go_to_plane)
        images.save_asked.connect(self.running.save_project)
        self.tabs.currentChanged.connect(self._activate_brush)
        self.objects.changed.connect(self._activate_brush)
        self.objects.picked.connect(self._go_to_object)
        self.objects.kinds.chosen.connect(self._choose_kind)
        self.objects.kinds.edited.connect(self._classes_edited)
        self.running.changed.connect(self.refresh)
        self.nodes.chosen.connect(self._node_chosen)
        self.nodes.changed.connect(lambda *given: self._use_graph(self.project.graph.set(*given)))
        self.nodes.slider_moved.connect(self.refresh)
        self.nodes.reset.connect(self._reset)
        self._files.fileChanged.connect(canvas.schedule_update)
        self._files.directoryChanged.connect(canvas.schedule_update)
        self.viewer.bind_key("T", lambda _: canvas.layers.toggle_prediction(), overwrite=True)
        # Qt would drop a connection to a method of the very object that it is destroying.
        self.destroyed.connect(lambda: self.close_project())
        QApplication.instance().aboutToQuit.connect(self.close_project)

    # These methods do what the user asks for.

    def add_images(self, images: Sequence[str]) -> None:
        """Add those images that the project lacks, and go to the first of them."""
        project, count, errors = self.project, len(self.project.images), []
        for image in (each for each in images if project.index_of(each) is None):
            try:
                check_compatible(self._pipeline.graph, [project.names[0], image], project.options)
                project.add(image)
            except FlowtexError as error:
                errors.append(str(error))
        known = (index for index in map(project.index_of, images) if index is not None)
        self._show_image(next(known, self.canvas.image))
        if errors:
            self.status.failed(FlowtexError("\n".join(errors)))
        elif added := [image.title for image in project.images[count:]]:
            self.status.succeeded(
                f"Added {len(added)} images." if added[1:] else f"Added {added[0]}."
            )

    def _show_image(self, image: int) -> None:
        self.canvas.show(image)
        self.status.warn(" ".join(self._notices.get(self.project.names[image], ())))

    def _remove_image(self) -> None:
        image = self.canvas.image
        name = self.project.images[image].title
        self.project.remove(image)
        self._show_image(min(image, len(self.project.images) - 1))
        self.status.succeeded(f"Removed {name} from the project. Its strokes stay on the disk.")

    def _state_pixel_size(self, text: str) -> None:
        try:
            self.project.state_pixel_size(text)
        except FlowtexError as error:
            self.status.failed(error)
            self.refresh()
        else:
            self._show_image(self.canvas.image)

    def _go_to_plane(self, position: int) -> None:
        plane = list(self.canvas.view.plane)
        plane[self.canvas.section.main_axis] = position
        self.canvas.layers.display.go_to(tuple(plane))

    def _go_to_object(self, number: int) -> None:
        if found := self.objects.found:
            voxel, radius = found.place_of(number)
            self.canvas.point_at(self.canvas.image, found.part.frame, voxel, radius)

    def _choose_class(self, label: int) -> None:
        self.canvas.layers.brush.layer.selected_label = label
        self._activate_brush()

    def _choose_kind(self, label: int) -> None:
        self.canvas.layers.clicks.layer.selected_label = label
        self._activate_brush()

    def _activate_brush(self) -> None:
        """Select the brush for clicks while objects are being sorted, and otherwise the strokes."""
        layers, on_objects = self.canvas.layers, self.tabs.currentWidget() is self.objects
        if not self.canvas.layers_3d:
            if on_objects and self.objects.is_sorting:
                layers.activate(layers.clicks)
            else:
                layers.hide_clicks()
                if self._pipeline.graph.trainable:
                    layers.activate(layers.brush)
        self.refresh()

    def _layers_rebuilt(self) -> None:
        self._last_request = None
        self.canvas.layers.follow_graph(self._pipeline.graph)
        self.objects.show_objects(None)
        self._activate_brush()

    def _edited(self, message: str | FlowtexError) -> None:
        self.refresh()
        self.canvas.layers.drop(MARKER)
        if isinstance(message, FlowtexError):
            self.status.failed(message)
        else:
            self.status.say(message)

    def _classes_edited(self, message: str | FlowtexError) -> None:
        self.canvas.layers.brush.show()
        self.canvas.layers.clicks.show()
        self._edited(message)

    def _find_doubt(self) -> None:
        self._finding_doubt = True
        self.refresh()

    def _node_chosen(self) -> None:
        self.canvas.layers.drop(NODE)
        self.refresh()

    def _reset(self) -> None:
        self._use_graph(replace(self.project.graph, settings={}))
        self.nodes.follow_graph(self._pipeline.graph)

    def _use_graph(self, graph: GraphChoice) -> None:
        self.project.graph = graph
        self.status.say("")
        self.refresh()

    # These methods keep what is shown up to date.

    def refresh(self) -> None:
        """Ask for whatever is out of date, and then show the state of the project."""
        if self._closed:
            return
        if (graph := self.project.graph.current()) is not self.project.graph:
            self.project.graph = graph
            self._watch_files()
        old, request = self._last_request, self._request()
        if request != old:
            self._last_request = request
            work = partial(self._previewer.answer, request)
            self._worker.submit(work, partial(self._receive, request), self._ended)
            if old and (old.strokes, old.setup) != (request.strokes, request.setup):
                self.score = None
            self._clear_unwanted_layers(request)
        self._show_state()

    def _request(self) -> Request:
        project, canvas = self.project, self.canvas
        (plane, box), section = canvas.view, canvas.section
        region = predicted_region(box, section.box) if box.area else Box(0, 0, 0, 0)
        layers = (
            {} if canvas.layers_3d else canvas.layers.wanted(self._pipeline.graph, self.nodes.shown)
        )
        objects = None
        if project.objects and (
            project.learns_objects or self.tabs.currentWidget() is self.objects
        ):
            part = part_around(section.frame(plane), canvas.middle[1])
            if (found := self.objects.found) and found.part.holds(*canvas.middle):
                part = found.part  # Its rows keep their numbers while the view stays in it.
            part = canvas.layers_3d.part if canvas.layers_3d else part
            objects = ObjectQuery(project.objects, part, project.clicks.by_image)
            layers.pop(PREDICTION, None)  # Its colours would hide what the outlines surround.
        return Request(
            Setup(project.graph, tuple(project.images), project.options, project.trained_detector),
            project.strokes.by_image,
            canvas.image,
            section,
            plane,
            region,
            layers,
            objects,
            (canvas.layers_3d.part, canvas.layers.brush.layer.selected_label)
            if canvas.layers_3d
            else None,
            self._visited if self._finding_doubt else None,
            canvas.layers.brush.latest,
        )

    def _clear_unwanted_layers(self, request: Request) -> None:
        """Empty the layers that are not asked for, as they would be out of date when next shown."""
        layers = self.canvas.layers
        for role in layers.results.keys() - {*request.layers, OBJECTS, MARKER}:
            layers.clear(role)
        if not request.objects:
            layers.drop(OBJECTS)
            self.objects.show_objects(None)

    def _receive(self, request: Request, update: Any) -> None:
        """Show one of the previewer's results.

        A result for earlier strokes or another zoom is shown too, until a newer one replaces it.
        """
        now, layers = self._last_request, self.canvas.layers
        if not now or request.setup != now.setup:
            return
        same_view = all(
            getattr(request, k) == getattr(now, k) for k in ("image", "section", "plane")
        )
        match update:
            case Activity() if self.running.idle:
                self.status.show_activity_soon(update) if update.text else self._show_idle()
            case Notice():
                self.status.warn(update.text)
            case Pipeline():
                self._graph_loaded(update, request.setup.graph)
            case TrainingReport() if request.strokes == now.strokes:
                self.score = update
                self._show_state()
            case ImageWarnings():
                self._notices[update.image] = update.notices
                self._show_state()
                if update.notices and update.image == self.project.names[now.image]:
                    self.status.warn(" ".join(update.notices))
            case doubt.DoubtfulPlace() if self._finding_doubt:
                self._finding_doubt, self._visited = False, (*self._visited, update)
                self.canvas.point_at(update.image, update.frame, update.voxel, doubt.PATCH)
                self.status.say(f"The model is only {1 - update.doubt:.0%} sure within the ring.")
            case EmptyLayers() if same_view:
                for role in update.layers:
                    layers.clear(role)
                if NODE in update.layers:
                    self.status.warn("This node learns from strokes. Paint two classes to see it.")
            case LayerPart(role) if same_view and now.layers.get(role) == request.layers[role]:
                if now.region.area:
                    layers.put(update, request.layers[role], now.region)
                if role == NODE:
                    self.nodes.show_sliders(update.dims)
            case FoundObjects() if same_view and request.objects == now.objects:
                self.objects.show_objects(update)
                self.canvas.show_objects(update)
            case VolumeData() if same_view and request.volume == now.volume:
                self.canvas.show_3d(update, with_class=not now.objects)

    def _graph_loaded(self, pipeline: Pipeline, choice: GraphChoice) -> None:
        if choice != self._loaded_graph:
            self._pipeline, self._loaded_graph = pipeline, choice
            self.project.graph = choice.with_files_as_paths(pipeline.graph)
            self.project.confirm_settings()
            self.nodes.follow_graph(pipeline.graph)
            self.canvas.layers.follow_graph(pipeline.graph)
            self.canvas.layers.clear(NODE)
            if not self.nodes.shown:
                self.canvas.layers.drop(NODE)
            self.refresh()

    def _ended(self, error: BaseException | None) -> None:
        if error:  # Clear the old results, or they would be taken for new ones.
            self._finding_doubt = False
            self.canvas.layers.clear()
            self.objects.show_objects(None)
        elif self._last_failed:
            self.status.say("")
        self._last_failed = bool(error)
        self._show_state()
        self.status.failed(error)

    def _watch_files(self) -> None:
        """Watch the files and their folders, since an editor may save a file by replacing it."""
        files = self.project.graph.file_states
        paths = {str(path) for file in files for path in (file, file.parent) if path.exists()}
        self._files.addPaths(list(paths))

    def _show_state(self) -> None:
        project, canvas, layers = self.project, self.canvas, self.canvas.layers
        self.images.refresh(canvas.image, self._notices)
        self.images.show_view(canvas.image, canvas.section, canvas.view_name, canvas.view.plane)
        self.objects.refresh(layers.clicks.layer.selected_label)
        self.running.refresh(
            self._pipeline, canvas.image, loaded=self._loaded_graph == project.graph
        )
        label = layers.brush.layer.selected_label
        if isinstance(self.painting, PaintTab):
            self.painting.refresh(label, self._pipeline, self.score)
        else:
            self.painting.refresh(label, may_train=self.running.save_button.isEnabled())
        self.nodes.offer_reset(list(project.graph.settings))
        if self._worker.idle and self.running.idle:
            self._show_idle()

    def _show_idle(self) -> None:
        project, area = self.project, self.canvas.view.box.area
        if not (project.strokes.saved and project.clicks.saved):
            text = "The edit is NOT saved. Check the disk, and edit again."
        elif area > LARGEST_VIEW:
            text = f"Of {area / 1e6:,.0f} megapixels, only the middle is predicted."
        elif project.model_is_outdated:
            text = "The strokes are saved. The model is out of date."
        else:
            text = "The strokes are saved." if project.strokes.pixels else ""
        self.status.show_idle(text)
