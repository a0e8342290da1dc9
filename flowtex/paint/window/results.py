"""Layers of what is computed for the view. Pieces fill them in as they come."""

from typing import Any

import napari
import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Legend
from flowtex.paint.frames import Frame
from flowtex.paint.preview import Piece
from flowtex.paint.window.brush import class_colours
from flowtex.paint.window.picture import Picture
from flowtex.view.pictures import value_range

NOWHERE = Frame(Box(0, 0, 1, 1))


class Result:
    """One layer, of labels or of values. `style` is napari's; without limits they are fitted."""

    def __init__(
        self, viewer: napari.Viewer, picture: Picture, name: str, *, labels: bool, **style: Any
    ) -> None:
        self._picture, self.labels, self._frame = picture, labels, NOWHERE
        self._fits_limits = not labels and "contrast_limits" not in style
        self._limits: tuple[float, float] | None = None
        self._group: object = None
        self._colours: tuple[tuple[int, ...], Legend] | None = None
        add = viewer.add_labels if labels else viewer.add_image
        style = style | ({"contrast_limits": (0, 1)} if self._fits_limits else {})
        self.layer = add(
            self._blank(NOWHERE, np.uint16), name=name, **style, **picture.placed(NOWHERE)
        )
        self.layer.editable = False

    def clear(self) -> None:
        self._limits = None
        if self._frame is not NOWHERE:
            self._hold(NOWHERE, self._blank(NOWHERE, np.uint16))

    def compare_within(self, group: object) -> None:
        """The limits are fitted anew for another group of planes."""
        if group != self._group:
            self._group, self._limits = group, None

    def put(self, piece: Piece, region: Box) -> None:
        """What the layer held of `region` stays until a piece replaces it, so nothing flickers."""
        frame, values = Frame.over(region), self.layer.data
        if frame != self._frame or self._frame is NOWHERE:
            values = self._blank(frame, np.promote_types(piece.values.dtype, np.uint16))
            frame.paste(values, self._frame, self.layer.data)
        frame.paste(values, piece.frame, piece.values)
        if self._fits_limits:
            self._widen(*value_range(piece.values))
        if values is self.layer.data:
            self.layer.refresh(extent=False)
        else:
            self._hold(frame, values)

    def colour(self, labels: tuple[int, ...], classes: Legend) -> None:
        if self.labels and labels and (labels, classes) != self._colours:
            self._colours = labels, classes
            self.layer.colormap = class_colours(labels, classes)

    def recolour(self, classes: Legend) -> None:
        self.colour(self._colours[0] if self._colours else (), classes)

    def _blank(self, frame: Frame, ids: Any) -> np.ndarray:
        shape = frame.cells.shape
        return np.zeros(shape, ids) if self.labels else np.full(shape, np.nan, np.float32)

    def _hold(self, frame: Frame, values: np.ndarray) -> None:
        self._frame, self.layer.data = frame, values
        for name, value in self._picture.placed(frame).items():
            setattr(self.layer, name, value)
        self.layer.editable = False

    def _widen(self, low: float, high: float) -> None:
        """They never narrow, so that places can be compared."""
        if self._limits:
            low, high = min(low, self._limits[0]), max(high, self._limits[1])
        if (low, high) != self._limits:
            self._limits = low, high
            limits = low, high if high > low else low + 1
            self.layer.contrast_limits_range = self.layer.contrast_limits = limits
