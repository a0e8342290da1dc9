"""The strokes that are in view, as a plain array for a brush to change.

napari cannot paint on a pyramid, and it reads the whole of any other layer to draw it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.labels.strokes import DTYPE, SIDE, Plane, Square, Strokes
from flowtex.paint.frames import Frame

MARGIN = 256
"""Cells around the view, so that a short pan needs no new frame."""
LARGEST_EDIT = 4096**2
"""Pixels that one stroke may label. Training would have to read them all."""


@dataclass(frozen=True)
class Brushwork:
    plane: Plane
    frame: Frame
    whole: Box
    """The image's pixels."""
    ids: np.ndarray
    """The brush paints on this array."""
    known: np.ndarray
    """What the strokes hold."""

    @classmethod
    def of(cls, strokes: Strokes, plane: Plane, view: Box) -> Self:
        whole, seen = strokes.grid.box, Frame.over(view)
        frame = Frame(seen.cells.grown(MARGIN) & whole.coarsened(seen.stride), seen.stride)
        if (entire := Frame.over(whole)).stride == frame.stride:
            frame = entire
        ids = _shrunk(strokes, plane, frame)
        return cls(plane, frame, whole, ids, ids.copy())

    def suits(self, plane: Plane, view: Box) -> bool:
        covered = view & self.frame.box == view
        return covered and (plane, Frame.over(view).stride) == (self.plane, self.frame.stride)

    def changed(self) -> Box | None:
        """The cells around all that the brush has changed."""
        differs = self.ids != self.known
        if not differs.any():
            return None
        return Box.around(differs).moved(self.frame.cells.top, self.frame.cells.left)

    def check(self, changed: Box, *, filled: bool) -> None:
        """Refuse what was surely not meant."""
        own, everything = self.frame.cells, self.whole.coarsened(self.frame.stride)
        added = np.count_nonzero((self.ids != self.known) & (self.ids > 0)) * self.frame.stride**2
        reach = changed.grown(1) & everything
        if filled and added and reach & own != reach:
            raise FlowtexError("that fill runs out of view. Close its outline, or zoom out.")
        if added > LARGEST_EDIT:
            raise FlowtexError(
                f"that would label {added / 1e6:,.0f} megapixels at once, and a few strokes teach "
                "as much. Zoom in, or take a smaller brush."
            )

    def applied(self, strokes: Strokes, changed: Box) -> Strokes:
        """Each changed cell gives its id to all its pixels. The others keep their finer detail."""
        stride = self.frame.stride
        for cells in changed.tiles(max(1, 4 * SIDE // stride)):
            part = cells.within(self.frame.cells)
            if (differs := self.ids[part] != self.known[part]).any():
                new, box = _enlarged(self.ids[part], stride), cells.refined(stride)
                old = strokes.read(self.plane, box)
                ids = np.where(_enlarged(differs, stride), new, old)
                strokes = strokes.painted(self.plane, box, ids)
        return strokes


def _enlarged(cells: np.ndarray, factor: int) -> np.ndarray:
    return cells.repeat(factor, 0).repeat(factor, 1)


def _shrunk(strokes: Strokes, plane: Plane, frame: Frame) -> np.ndarray:
    """Each cell shows its highest id, so that no stroke is too thin to be seen."""
    ids = np.zeros(frame.cells.shape, DTYPE)
    for (row, column), square in strokes.planes.get(plane, {}).items():
        own = Box(row, column, row + 1, column + 1).refined(SIDE).coarsened(frame.stride)
        if (shared := own & frame.cells).area:
            target = ids[shared.within(frame.cells)]
            np.maximum(target, _highest(square, own.shape[0])[shared.within(own)], out=target)
    return ids


def _highest(square: Square, side: int) -> np.ndarray:
    if side == 1 or SIDE**2 in square.pixels.values():
        return np.full((side, side), max(square.pixels), DTYPE)
    rows = square.ids.reshape(side, -1, SIDE).max(1)
    return rows.reshape(side, side, -1).max(2)
