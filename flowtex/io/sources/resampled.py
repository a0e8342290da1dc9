"""An image at a pixel size that lies between the levels of its pyramid, or beyond them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch, Source
from flowtex.io.sources.pyramid import CLOSE, pixel_size, scaled
from flowtex.io.sources.source import digest, row_bands

READ_AT_ONCE = 1024
"""The side of the fine windows, which bounds memory however much the image shrinks."""


def at_pixel_size(fine: Source, size: float) -> Source:
    """`fine` with the whole number of pixels that is nearest to `size`, so its bounds are kept."""
    info = fine.info
    tall, wide = pixel_size(info.placement)
    if size / min(tall, wide) <= CLOSE:
        return fine
    height = max(1, round(info.height * min(tall / size, 1)))
    width = max(1, round(info.width * min(wide / size, 1)))
    placement = scaled(info.placement, info.height / height, info.width / width)
    side = max(READ_AT_ONCE, math.ceil(size / min(tall, wide)))
    memory = info.chunk_bytes + 24 * side**2 * (len(info.channels) + 1)
    return Resampled(
        fine, replace(info, height=height, width=width, placement=placement, chunk_bytes=memory)
    )


@dataclass(frozen=True)
class Resampled:
    """Each pixel is the mean of the valid area it covers, and no data if that is under half."""

    fine: Source
    info: ImageInfo

    def fingerprint(self) -> str:
        return digest(self.fine.fingerprint(), self.info.box)

    def read(self, box: Box) -> Patch:
        pixels = np.empty((len(self.info.channels), *box.shape), self.info.dtype)
        valid = np.empty(box.shape, bool)
        shrink = max(
            self.fine.info.height / self.info.height, self.fine.info.width / self.info.width
        )
        for part in box.tiles(max(1, int(READ_AT_ONCE / shrink))):
            pixels[:, *part.within(box)], valid[part.within(box)] = self._mean(part)
        return Patch(pixels, None if valid.all() else valid)

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self.read(box)) for box in row_bands(self.info.box, rows))

    def _mean(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        whole = self.fine.info
        rows = np.arange(box.top, box.bottom + 1) * whole.height / self.info.height
        columns = np.arange(box.left, box.right + 1) * whole.width / self.info.width
        held = Box(int(rows[0]), int(columns[0]), math.ceil(rows[-1]), math.ceil(columns[-1]))
        pixels, valid = self.fine.read(held)
        if valid is None:
            valid = np.ones(held.shape, bool)
        both = np.concat([np.where(valid, pixels, 0), valid[None]], dtype=np.float32)
        both = _shrunk(_shrunk(both, rows).swapaxes(1, 2), columns).swapaxes(1, 2)
        mean = both[:-1] / np.maximum(both[-1], 0.25)
        return mean if self.info.dtype.kind == "f" else np.rint(mean), both[-1] >= 0.5


def _shrunk(data: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Means of rows between `edges`, summed in an order that does not depend on the window."""
    starts, stops = edges[:-1], edges[1:]
    total = np.zeros((len(data), len(starts), data.shape[2]), np.float32)
    for offset in range(math.ceil((stops - starts).max()) + 1):
        row = np.floor(starts) + offset
        share = (np.minimum(row + 1, stops) - np.maximum(row, starts)).clip(0) / (stops - starts)
        taken = data.take((row - int(edges[0])).astype(int), axis=1, mode="clip")
        total += taken * share.astype(np.float32)[:, None]
    return total
