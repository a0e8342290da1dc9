"""The canvas is the panel's side of napari's viewer: which image it shows, and where it looks."""

from dataclasses import replace
from functools import partial
from typing import Any

import napari
from qtpy.QtCore import QObject, QTimer, Signal

from flowtex.io.labels.strokes import PlaneIndex
from flowtex.paint.objects import FoundObjects, part_around
from flowtex.paint.preview import Solid
from flowtex.paint.project import Project
from flowtex.paint.sections import XY, XZ, YZ, Section
from flowtex.paint.window.layers import MARKER, ImageLayers
from flowtex.paint.window.picture import View
from flowtex.paint.window.solid import SolidLayers

SOLID = "3-D"
VIEWS = XY, XZ, YZ, SOLID
SETTLE_MS = 60
"""The view counts as at rest once it has not moved for this long."""
LEAST_SIDE = 160
"""The view of a place is at least this many pixels across, so that its surroundings show."""


class Canvas(QObject):
    settled = Signal()
    """The view has come to rest, or what its layers should show has changed."""
    rebuilt = Signal()
    """The layers are new, for another image or another way of looking at it."""
    edited = Signal(object)
    """The strokes have changed. This carries a message, which may be empty, or an error."""
    dropped = Signal(str)
    """napari has opened this file."""
    warned = Signal(str)
    failed = Signal(object)

    def __init__(self, viewer: napari.Viewer, project: Project) -> None:
        super().__init__()
        self._viewer, self._project, self._closed = viewer, project, False
        self._timer = QTimer(singleShot=True, interval=SETTLE_MS)
        self._timer.timeout.connect(self._look)
        self.image, self.view_name = project.first_image, XY
        self.solid: SolidLayers | None = None
        self._build(project.images[self.image].section)
        camera, layers = viewer.scene.camera, viewer.layers
        self._links = [
            (camera.events.center, self.wake),
            (camera.events.zoom, self.wake),
            (viewer.canvas.events.size, self.wake),
            (viewer.dims.events, self._dims_changed),
            (layers.events.inserted, self._layer_inserted),
        ]
        for event, callback in self._links:
            event.connect(callback)

    @property
    def idle(self) -> bool:
        return self.layers.picture.idle and not self._timer.isActive()

    @property
    def section(self) -> Section:
        return self.layers.picture.section

    @property
    def own_layers(self) -> list[napari.layers.Layer]:
        return [*self.layers.all, *(self.solid.all if self.solid else ())]

    @property
    def middle(self) -> tuple[PlaneIndex, tuple[int, int, int]]:
        """The frame in view, and the z, y and x of the voxel in the middle of the view."""
        plane, box = self.view
        part = self.section.subimage(plane, box if box.area else self.section.box)
        z, y, x = ((each.start + each.stop) // 2 for each in part.box.slices)
        return part.frame, (z, y, x)

    def close(self) -> None:
        """Stop following the viewer. The layers stay, as napari may be closing too."""
        self._closed = True
        self._timer.stop()
        for event, callback in self._links:
            event.disconnect(callback)
        self.layers.picture.close()

    def remove_layers(self) -> None:
        if self.solid:
            self.solid.close()
        self.solid = None
        self.layers.close()

    def show(self, image: int, view_name: str | None = None) -> None:
        """Show an image in one of `VIEWS`. Within one volume, the view keeps its middle."""
        reader, old = self._project.images[image], self.layers
        same_image, (frame, voxel) = reader is old.picture.reader, self.middle
        if not same_image:
            old.picture.reader.forget()
        view_name = (view_name or self.view_name) if reader.section.is_volume else XY
        self.image, self.view_name, dims = image, view_name, self._viewer.dims
        with dims.events.blocker(self._dims_changed):
            self.remove_layers()
            dims.update({"ndisplay": 2, "order": tuple(range(dims.ndim))})
            self._build(replace(reader.section, name=XY if view_name == SOLID else view_name))
            for new, was in (self.layers.brush, old.brush), (self.layers.clicks, old.clicks):
                new.layer.selected_label = was.layer.selected_label
                new.layer.brush_size = was.layer.brush_size
            if same_image:
                self.layers.picture.go_to(self.section.locate(frame, voxel)[0])
            self._follow()
            if view_name == SOLID:
                for layer in self.layers.all:
                    layer.visible = False
                part = part_around(self.section.frame(self.view.plane), voxel)
                self.solid = SolidLayers(self._viewer, reader, part)
                dims.ndisplay = 3
        self.rebuilt.emit()

    def point_at(self, image: int, frame: PlaneIndex, voxel: tuple[int, ...], radius: int) -> None:
        """Go to a voxel, and draw a ring of `radius` pixels around it."""
        if image != self.image or self.solid:
            self.show(image, XY if self.solid else None)
        plane, (row, column) = self.section.locate(frame, voxel)
        self.layers.picture.go_to(plane)
        self.layers.picture.look_at(row, column, max(8 * radius, LEAST_SIDE))
        self._follow()
        self.layers.ring(row, column, radius)

    def show_objects(self, objects: FoundObjects) -> None:
        if self.solid:
            self.solid.show_objects(objects, self._project.clicks.classes)
        else:
            self.layers.outline(objects)

    def show_solid(self, solid: Solid, *, with_class: bool) -> None:
        if self.solid:
            self.solid.show_image(solid)
            if with_class and solid.labels is not None:
                label = self.layers.brush.layer.selected_label
                self.solid.show_class(solid.labels, label, self._project.strokes.classes)

    def wake(self, _: Any = None) -> None:
        """Look at the viewer soon. Events come in bursts, and one look serves them all."""
        if not (self._timer.isActive() or self._closed):
            self._timer.start()

    def _build(self, section: Section) -> None:
        self.layers = ImageLayers(
            self._viewer, self._project, self.image, section, self.edited.emit, self.failed.emit
        )
        self.view: View = self.layers.picture.view()
        self.layers.picture.layers[0].events.set_data.connect(self.wake)  # It has another zoom.
        self.layers.brush.layer.events.selected_label.connect(self.wake)
        self.layers.clicks.layer.events.selected_label.connect(self.wake)
        self.wake()

    def _follow(self) -> None:
        """Bring the picture and the brushes to what is in view."""
        layers = self.layers
        layers.picture.keep_fitted()
        before, self.view = self.view, layers.picture.view()
        layers.picture.follow(self.view)
        for brush in (layers.brush, layers.clicks):
            brush.follow(self.view)
        if self.view.plane != before.plane:
            layers.drop(MARKER)
            layers.clear()

    def _look(self) -> None:
        if self._closed:
            return
        before = self.view
        if not self.solid:
            self._follow()
        if self.view != before or self.layers.brush.in_use or self.layers.clicks.in_use:
            self.wake()
        else:
            self.settled.emit()

    def _dims_changed(self, event: Any) -> None:
        """napari's own buttons for 3-D and for turning the axes choose among `VIEWS` too."""
        dims = self._viewer.dims
        turned = dims.ndisplay == 2 and dims.displayed != (dims.ndim - 2, dims.ndim - 1)
        if (dims.ndisplay == 3) != bool(self.solid):
            QTimer.singleShot(0, partial(self._turn, XY if self.solid else SOLID))
        elif turned:
            QTimer.singleShot(0, partial(self._turn, {XY: XZ, XZ: YZ}.get(self.view_name, XY)))
        elif event.type == "point":  # At once, or a quick stroke would land on the last plane.
            QTimer.singleShot(0, self._look)

    def _turn(self, view_name: str) -> None:
        if self._closed or (view_name == self.view_name and view_name != XY):
            return
        if not self.section.is_volume:
            self.warned.emit("Only a volume can be turned: a stack whose voxel size is known.")
        self.show(self.image, view_name)

    def _layer_inserted(self, event: Any) -> None:
        """Wait until the layer's maker is done, as only then is it known whether it is ours."""
        event.value.events.visible.connect(self.wake)
        if isinstance(event.value, napari.layers.Image):
            QTimer.singleShot(0, partial(self._take_in, event.value))

    def _take_in(self, layer: napari.layers.Image) -> None:
        """Let no other image cover the one that the strokes go onto."""
        if self._closed or layer not in self._viewer.layers or layer in self.own_layers:
            return
        if layer.source.path:
            self._viewer.layers.remove(layer)
            self.dropped.emit(layer.source.path)
        else:
            layer.visible = False
            self.warned.emit(
                f"'{layer.name}' is hidden, as strokes would go onto the image under it. "
                "To paint on it, save it and open the file."
            )
