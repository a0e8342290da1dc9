"""A result layer shows what is computed for the view. It is filled in part by part."""

from typing import Any

import napari
import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Legend
from flowtex.paint.crops import Crop
from flowtex.paint.window.colours import class_colours
from flowtex.paint.window.display import ImageDisplay
from flowtex.view.pictures import value_range

EMPTY = Crop(Box(0, 0, 1, 1))


class ResultLayer:
    """This layer holds labels or floats, and `style` has napari's keywords for it.

    If `style` gives no contrast limits, they follow the values.
    """

    def __init__(
        self, viewer: napari.Viewer, display: ImageDisplay, name: str, *, labels: bool, **style: Any
    ) -> None:
        self._display, self.labels, self._crop = display, labels, EMPTY
        self._fits_limits = not labels and "contrast_limits" not in style
        self._limits: tuple[float, float] | None = None
        self._group: object = None
        self._colours: tuple[tuple[int, ...], Legend] | None = None
        add = viewer.add_labels if labels else viewer.add_image
        style = style | ({"contrast_limits": (0, 1)} if self._fits_limits else {})
        self.layer = add(
            self._blank(EMPTY, np.uint16), name=name, **style, **display.placement(EMPTY)
        )
        self.layer.editable = False

    def clear(self) -> None:
        self._limits = None
        if self._crop is not EMPTY:
            self._set_data(EMPTY, self._blank(EMPTY, np.uint16))

    def set_limits_group(self, group: object) -> None:
        """Name the group of planes that share contrast limits. A new group resets the limits."""
        if group != self._group:
            self._group, self._limits = group, None

    def put(self, source: Crop, part: np.ndarray, region: Box) -> None:
        """Show one piece of `region`. The rest keeps its old content, so that nothing flickers."""
        crop, values = Crop.over(region), self.layer.data
        if crop != self._crop or self._crop is EMPTY:
            values = self._blank(crop, np.promote_types(part.dtype, np.uint16))
            crop.paste(values, self._crop, self.layer.data)
        crop.paste(values, source, part)
        if self._fits_limits:
            self._widen_limits(*value_range(part))
        if values is self.layer.data:
            self.layer.refresh(extent=False)
        else:
            self._set_data(crop, values)

    def colour(self, labels: tuple[int, ...], classes: Legend) -> None:
        if self.labels and (labels, classes) != self._colours:
            self._colours = labels, classes
            self.layer.colormap = class_colours(labels, classes, dark=self._display.reader.is_dark)

    def _blank(self, crop: Crop, ids: Any) -> np.ndarray:
        shape = crop.cells.shape
        return np.zeros(shape, ids) if self.labels else np.full(shape, np.nan, np.float32)

    def _set_data(self, crop: Crop, values: np.ndarray) -> None:
        self._crop, self.layer.data = crop, values
        self._display.position(self.layer, crop)
        self.layer.editable = False

    def _widen_limits(self, low: float, high: float) -> None:
        """Widen the limits. They never narrow, so that places can be compared."""
        if self._limits:
            low, high = min(low, self._limits[0]), max(high, self._limits[1])
        if (low, high) != self._limits:
            self._limits = low, high
            limits = low, high if high > low else low + 1
            self.layer.contrast_limits_range = self.layer.contrast_limits = limits
