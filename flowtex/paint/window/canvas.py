"""The canvas controls napari's viewer: which image it shows, in which section, and where."""

from dataclasses import replace
from functools import partial
from typing import Any

import napari
from qtpy.QtCore import QObject, QTimer, Signal

from flowtex.io.labels.strokes import PlaneIndex
from flowtex.paint.objects import FoundObjects, part_around
from flowtex.paint.preview import VolumeData
from flowtex.paint.project import Project
from flowtex.paint.sections import XY, XZ, YZ, Section
from flowtex.paint.window.display import View
from flowtex.paint.window.layers import MARKER, ImageLayers
from flowtex.paint.window.layers_3d import Layers3D
from flowtex.paint.window.status import Status

VIEW_3D = "3-D"
VIEWS = XY, XZ, YZ, VIEW_3D
SETTLE_MS = 60
"""The view counts as at rest once it has not moved for this long."""
LEAST_SIDE = 160
"""The view of a place is at least this many pixels across, so that its surroundings show."""


class Canvas(QObject):
    view_settled = Signal()
    """The view has come to rest, or what its layers should show has changed."""
    rebuilt = Signal()
    """The layers are new, for another image or another way of looking at it."""
    edited = Signal(object)
    """The strokes have changed. This carries a message, which may be empty, or an error."""
    dropped = Signal(str)
    """napari has opened this file by itself, for example because it was dropped on the window."""

    def __init__(self, viewer: napari.Viewer, project: Project, status: Status) -> None:
        super().__init__()
        self._viewer, self._project, self._status, self._closed = viewer, project, status, False
        self._timer = QTimer(singleShot=True, interval=SETTLE_MS)
        self._timer.timeout.connect(self._update)
        self.image, self.view_name = project.first_image, XY
        self.layers_3d: Layers3D | None = None
        self._build(project.images[self.image].section)
        camera, layers = viewer.scene.camera, viewer.layers
        self._links = [
            (camera.events.center, self.schedule_update),
            (camera.events.zoom, self.schedule_update),
            (viewer.canvas.events.size, self.schedule_update),
            (viewer.dims.events, self._dims_changed),
            (layers.events.inserted, self._layer_inserted),
        ]
        for event, callback in self._links:
            event.connect(callback)

    @property
    def idle(self) -> bool:
        return self.layers.display.idle and not self._timer.isActive()

    @property
    def section(self) -> Section:
        return self.layers.display.section

    @property
    def own_layers(self) -> list[napari.layers.Layer]:
        return [*self.layers.all, *(self.layers_3d.all if self.layers_3d else ())]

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
        self.layers.display.close()

    def remove_layers(self) -> None:
        if self.layers_3d:
            self.layers_3d.close()
        self.layers_3d = None
        self.layers.close()

    def show(self, image: int, view_name: str | None = None) -> None:
        """Show an image in one of `VIEWS`. Within one volume, the view keeps its middle."""
        reader, old = self._project.images[image], self.layers
        same_image, (frame, voxel) = reader is old.display.reader, self.middle
        if not same_image:
            old.display.reader.close_planes()
        view_name = (view_name or self.view_name) if reader.section.is_volume else XY
        self.image, self.view_name, dims = image, view_name, self._viewer.dims
        with dims.events.blocker(self._dims_changed):
            self.remove_layers()
            dims.update({"ndisplay": 2, "order": tuple(range(dims.ndim))})
            self._build(replace(reader.section, name=XY if view_name == VIEW_3D else view_name))
            for new, was in (self.layers.brush, old.brush), (self.layers.clicks, old.clicks):
                new.layer.selected_label = was.layer.selected_label
                new.layer.brush_size = was.layer.brush_size
            if same_image:
                self.layers.display.go_to(self.section.locate(frame, voxel)[0])
            self._follow()
            if view_name == VIEW_3D:
                for layer in self.layers.all:
                    layer.visible = False
                part = part_around(self.section.frame(self.view.plane), voxel)
                self.layers_3d = Layers3D(self._viewer, reader, part)
                dims.ndisplay = 3
        self.rebuilt.emit()

    def point_at(self, image: int, frame: PlaneIndex, voxel: tuple[int, ...], radius: int) -> None:
        """Go to a voxel, and draw a ring of `radius` pixels around it."""
        if image != self.image or self.layers_3d:
            self.show(image, XY if self.layers_3d else None)
        plane, (row, column) = self.section.locate(frame, voxel)
        self.layers.display.go_to(plane)
        self.layers.display.look_at(row, column, max(8 * radius, LEAST_SIDE))
        self._follow()
        self.layers.show_ring(row, column, radius)

    def show_objects(self, objects: FoundObjects) -> None:
        if self.layers_3d:
            self.layers_3d.show_objects(objects, self._project.clicks.classes)
        else:
            self.layers.show_outlines(objects)

    def show_3d(self, volume: VolumeData, *, with_class: bool) -> None:
        if self.layers_3d:
            self.layers_3d.show_image(volume)
            if with_class and volume.labels is not None:
                label = self.layers.brush.layer.selected_label
                self.layers_3d.show_class(volume.labels, label, self._project.strokes.classes)

    def schedule_update(self, _: Any = None) -> None:
        """Update the layers shortly. Events come in bursts, and one update serves them all."""
        if not (self._timer.isActive() or self._closed):
            self._timer.start()

    def _build(self, section: Section) -> None:
        self.layers = ImageLayers(
            self._viewer, self._project, self.image, section, self.edited.emit, self._status.failed
        )
        self.view: View = self.layers.display.view()
        # napari sets a layer's data anew when it draws another level of the pyramid.
        self.layers.display.layers[0].events.set_data.connect(self.schedule_update)
        self.layers.brush.layer.events.selected_label.connect(self.schedule_update)
        self.layers.clicks.layer.events.selected_label.connect(self.schedule_update)
        self.schedule_update()

    def _follow(self) -> None:
        """Move the image's layers and the brushes to what is in view."""
        layers = self.layers
        layers.display.keep_fitted()
        before, self.view = self.view, layers.display.view()
        layers.display.follow(self.view)
        for brush in (layers.brush, layers.clicks):
            brush.follow(self.view)
        if self.view.plane != before.plane:
            layers.drop(MARKER)
            layers.clear()

    def _update(self) -> None:
        if self._closed:
            return
        before = self.view
        if not self.layers_3d:
            self._follow()
        if self.view != before or self.layers.brush.in_use or self.layers.clicks.in_use:
            self.schedule_update()
        else:
            self.view_settled.emit()

    def _dims_changed(self, event: Any) -> None:
        """Switch among `VIEWS` when napari's own buttons for 3-D or for the axes are pressed."""
        dims = self._viewer.dims
        turned = dims.ndisplay == 2 and dims.displayed != (dims.ndim - 2, dims.ndim - 1)
        if (dims.ndisplay == 3) != bool(self.layers_3d):
            QTimer.singleShot(0, partial(self._switch_view, XY if self.layers_3d else VIEW_3D))
        elif turned:
            QTimer.singleShot(
                0, partial(self._switch_view, {XY: XZ, XZ: YZ}.get(self.view_name, XY))
            )
        elif event.type == "point":  # At once, or a quick stroke would land on the last plane.
            QTimer.singleShot(0, self._update)

    def _switch_view(self, view_name: str) -> None:
        if self._closed or (view_name == self.view_name and view_name != XY):
            return
        if not self.section.is_volume:
            self._status.warn("Only a volume can be turned: a stack whose voxel size is known.")
        self.show(self.image, view_name)

    def _layer_inserted(self, event: Any) -> None:
        """Look at a new image layer a moment later. By then it is known whether it is our own."""
        event.value.events.visible.connect(self.schedule_update)
        if isinstance(event.value, napari.layers.Image):
            QTimer.singleShot(0, partial(self._adopt, event.value))

    def _adopt(self, layer: napari.layers.Image) -> None:
        """Add a layer that the user opened in napari to the project, or hide it if it has no file.

        Otherwise it would cover the image that the strokes go onto.
        """
        if self._closed or layer not in self._viewer.layers or layer in self.own_layers:
            return
        if layer.source.path:
            self._viewer.layers.remove(layer)
            self.dropped.emit(layer.source.path)
        else:
            layer.visible = False
            self._status.warn(
                f"'{layer.name}' is hidden, as strokes would go onto the image under it. "
                "To paint on it, save it and open the file."
            )
