"""A buffer holds the strokes that are in view as a plain array, for a brush to change.

napari cannot paint on a pyramid, and it reads the whole of any other layer to draw it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.labels.strokes import DTYPE, SIDE, Grid, PlaneIndex, Square, Strokes
from flowtex.paint.crops import Crop
from flowtex.paint.sections import XY, Section

MARGIN = 256
"""The buffer reaches this many cells beyond the view, so that a short pan needs no new one."""
LARGEST_EDIT = 4096**2
"""One stroke may label this many pixels. Training has to read them all."""


@dataclass(frozen=True)
class StrokeBuffer:
    section: Section
    plane: PlaneIndex
    crop: Crop
    ids: np.ndarray
    """The brush paints on this array."""
    saved: np.ndarray
    """This is what `ids` held when the strokes were last brought up to date."""

    @classmethod
    def of(cls, strokes: Strokes, section: Section, plane: PlaneIndex, view: Box) -> Self:
        whole, seen = section.box, Crop.over(view)
        crop = Crop(seen.cells.grown(MARGIN) & whole.coarsened(seen.stride), seen.stride)
        if (entire := Crop.over(whole)).stride == crop.stride:
            crop = entire
        if section.name == XY:
            ids = _downsampled(strokes, plane, crop)
        else:
            box = crop.box & whole
            cut = section.read(strokes.read, plane, box)
            ids = _downsampled(Strokes("", Grid(*whole.shape)).painted((), box, cut), (), crop)
        return cls(section, plane, crop, ids, ids.copy())

    def covers(self, plane: PlaneIndex, view: Box) -> bool:
        covered = view & self.crop.box == view
        return covered and (plane, Crop.over(view).stride) == (self.plane, self.crop.stride)

    def changed(self) -> Box | None:
        """Return the cells around all that the brush has changed."""
        differs = self.ids != self.saved
        if not differs.any():
            return None
        return Box.around(differs).moved(self.crop.cells.top, self.crop.cells.left)

    def check(self, changed: Box, *, filled: bool) -> None:
        """Refuse an edit that is surely a slip: a fill that leaks out of view, or a huge stroke."""
        own, everything = self.crop.cells, self.section.box.coarsened(self.crop.stride)
        added = np.count_nonzero((self.ids != self.saved) & (self.ids > 0)) * self.crop.stride**2
        reach = changed.grown(1) & everything
        if filled and added and reach & own != reach:
            raise FlowtexError("that fill runs out of view. Close its outline, or zoom out.")
        if added > LARGEST_EDIT:
            raise FlowtexError(
                f"that would label {added / 1e6:,.0f} megapixels at once, and a few strokes teach "
                "as much. Zoom in, or take a smaller brush."
            )

    def applied(self, strokes: Strokes, changed: Box) -> Strokes:
        """Return the strokes with the brush's changes.

        Every pixel of a changed cell gets that cell's id. Other cells keep their finer detail.
        """
        stride, section = self.crop.stride, self.section
        for cells in changed.tiles(max(1, 4 * SIDE // stride)):
            part = cells.within(self.crop.cells)
            if (differs := self.ids[part] != self.saved[part]).any():
                box = cells.refined(stride) & section.box
                new, differs = Crop(box).resampled(
                    Crop(cells, stride), np.stack([self.ids[part], differs])
                )
                ids = np.where(differs, new, section.read(strokes.read, self.plane, box))
                strokes = section.painted(strokes, self.plane, box, ids)
        return strokes


def _downsampled(strokes: Strokes, plane: PlaneIndex, crop: Crop) -> np.ndarray:
    """Return the strokes in a crop. Each cell takes its highest id, so thin strokes still show."""
    ids = np.zeros(crop.cells.shape, DTYPE)
    for (row, column), square in strokes.planes.get(plane, {}).items():
        own = Box(row, column, row + 1, column + 1).refined(SIDE).coarsened(crop.stride)
        if (shared := own & crop.cells).area:
            target = ids[shared.within(crop.cells)]
            np.maximum(target, _block_maxima(square, own.shape[0])[shared.within(own)], out=target)
    return ids


def _block_maxima(square: Square, side: int) -> np.ndarray:
    if side == 1 or SIDE**2 in square.pixels.values():
        return np.full((side, side), max(square.pixels), DTYPE)
    rows = square.ids.reshape(side, -1, SIDE).max(1)
    return rows.reshape(side, side, -1).max(2)
