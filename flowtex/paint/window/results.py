"""A result layer shows what is computed for the view. It is filled in part by part."""

from typing import Any

import napari
import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Legend
from flowtex.paint.crops import Crop
from flowtex.paint.window.colours import class_colours
from flowtex.paint.window.picture import Picture
from flowtex.view.pictures import value_range

NOWHERE = Crop(Box(0, 0, 1, 1))


class ResultLayer:
    """It holds labels or values. `style` is napari's. Without limits there, they are fitted."""

    def __init__(
        self, viewer: napari.Viewer, picture: Picture, name: str, *, labels: bool, **style: Any
    ) -> None:
        self._picture, self.labels, self._crop = picture, labels, NOWHERE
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
        if self._crop is not NOWHERE:
            self._hold(NOWHERE, self._blank(NOWHERE, np.uint16))

    def compare_within(self, group: object) -> None:
        """The limits are fitted anew for another group of planes."""
        if group != self._group:
            self._group, self._limits = group, None

    def put(self, source: Crop, part: np.ndarray, region: Box) -> None:
        """What the layer held of `region` stays until a part replaces it, so nothing flickers."""
        crop, values = Crop.over(region), self.layer.data
        if crop != self._crop or self._crop is NOWHERE:
            values = self._blank(crop, np.promote_types(part.dtype, np.uint16))
            crop.paste(values, self._crop, self.layer.data)
        crop.paste(values, source, part)
        if self._fits_limits:
            self._widen(*value_range(part))
        if values is self.layer.data:
            self.layer.refresh(extent=False)
        else:
            self._hold(crop, values)

    def colour(self, labels: tuple[int, ...], classes: Legend) -> None:
        if self.labels and (labels, classes) != self._colours:
            self._colours = labels, classes
            self.layer.colormap = class_colours(labels, classes, dark=self._picture.reader.is_dark)

    def recolour(self, classes: Legend) -> None:
        if self._colours:
            self.colour(self._colours[0], classes)

    def _blank(self, crop: Crop, ids: Any) -> np.ndarray:
        shape = crop.cells.shape
        return np.zeros(shape, ids) if self.labels else np.full(shape, np.nan, np.float32)

    def _hold(self, crop: Crop, values: np.ndarray) -> None:
        self._crop, self.layer.data = crop, values
        for name, value in self._picture.placed(crop).items():
            setattr(self.layer, name, value)
        self.layer.editable = False

    def _widen(self, low: float, high: float) -> None:
        """Widen the limits. They never narrow, so that places can be compared."""
        if self._limits:
            low, high = min(low, self._limits[0]), max(high, self._limits[1])
        if (low, high) != self._limits:
            self._limits = low, high
            limits = low, high if high > low else low + 1
            self.layer.contrast_limits_range = self.layer.contrast_limits = limits
