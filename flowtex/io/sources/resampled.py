"""Resample an image to a coarser or a finer grid than any that its file stores."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch, Source, row_bands
from flowtex.io.sources.pyramid import CLOSE

READ_AT_ONCE = 512
"""Fine pixels are read in windows of this side, so memory is bounded at any reduction."""

Read = Callable[[Box], Patch]


def at_pixel_size(fine: Source, size: float) -> Source:
    """Resample to the whole number of pixels that is nearest to `size`, keeping the bounds."""
    info = fine.info
    tall, wide = info.placement.pixel_size
    if size / min(tall, wide) <= CLOSE:
        return fine
    height = max(1, round(info.height * min(tall / size, 1)))
    width = max(1, round(info.width * min(wide / size, 1)))
    step = info.height / height, info.width / width
    side, bands = max(READ_AT_ONCE, math.ceil(max(step))), len(info.channels) + 1
    rows = 0 if info.windowed else 3 * side * info.width * bands * info.dtype.itemsize
    coarse = replace(
        info,
        height=height,
        width=width,
        placement=info.placement.scaled(*step),
        chunk_bytes=info.chunk_bytes + 24 * side**2 * bands + rows,
    )
    return Resampled(fine, coarse, step)


@dataclass(frozen=True)
class Resampled(Source):
    """Each pixel is the mean of the valid area it covers, and no data if that is under half."""

    fine: Source
    info: ImageInfo
    step: tuple[float, float]
    """The height and width of a coarse pixel, in fine ones."""

    def fingerprint(self) -> str:
        return digest(self.fine.fingerprint(), type(self).__name__, self.info.box, self.step)

    def read(self, box: Box) -> Patch:
        return self._read(box, self.fine.read)

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        read = self.fine.read if self.info.windowed else _streaming_reader(self.fine)
        return ((box, self._read(box, read)) for box in row_bands(self.info.box, rows))

    def _read(self, box: Box, read: Read) -> Patch:
        pixels = np.empty((len(self.info.channels), *box.shape), self.info.dtype)
        valid = np.empty(box.shape, bool)
        for part in box.tiles(max(1, int(READ_AT_ONCE / max(self.step)))):
            pixels[:, *part.within(box)], valid[part.within(box)] = self._part(part, read)
        return Patch.masked(pixels, valid)

    def _part(self, box: Box, read: Read) -> tuple[np.ndarray, np.ndarray | bool]:
        rows = np.arange(box.top, box.bottom + 1) * self.step[0]
        columns = np.arange(box.left, box.right + 1) * self.step[1]
        held = Box(int(rows[0]), int(columns[0]), math.ceil(rows[-1]), math.ceil(columns[-1]))
        pixels, valid = read(held & self.fine.info.box)
        if valid is None:
            valid = np.ones(pixels.shape[1:], bool)
        both = np.concat([np.where(valid, pixels, 0), valid[None]], dtype=np.float32)
        both = _average_rows(_average_rows(both, rows).swapaxes(1, 2), columns).swapaxes(1, 2)
        mean = both[:-1] / np.maximum(both[-1], 0.25)
        return mean if self.info.dtype.kind == "f" else np.rint(mean), both[-1] >= 0.5


def magnified(source: Source, times: int) -> Source:
    """Repeat each pixel some times along y and x."""
    info, step = source.info, (1 / times, 1 / times)
    height, width, placement = info.height * times, info.width * times, info.placement.scaled(*step)
    return _Magnified(source, replace(info, height=height, width=width, placement=placement), step)


class _Magnified(Resampled):
    def _read(self, box: Box, read: Read) -> Patch:
        times = round(1 / self.step[0])
        pixels, valid = read(coarse := box.coarsened(times))

        def repeated(data: np.ndarray) -> np.ndarray:
            return data.repeat(times, -2).repeat(times, -1)[..., *box.within(coarse.refined(times))]

        return Patch(repeated(pixels), None if valid is None else repeated(valid))


def bounding_box(rows: np.ndarray, columns: np.ndarray) -> Box:
    """Return the pixels that hold those places, with a margin for rounding."""
    return Box(int(rows.min()), int(columns.min()), int(rows.max()), int(columns.max())).grown(2)


def _average_rows(data: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average the rows between `edges`, in an order that does not depend on the window."""
    starts, stops = edges[:-1], edges[1:]
    total = np.zeros((len(data), len(starts), data.shape[2]), np.float32)
    for offset in range(math.ceil((stops - starts).max()) + 1):
        row = np.floor(starts) + offset
        share = (np.minimum(row + 1, stops) - np.maximum(row, starts)).clip(0) / (stops - starts)
        share[share < 1e-6] = 0  # Rounding in the edges must not reach for a row outside.
        taken = data.take((row - int(edges[0])).astype(int), axis=1, mode="clip")
        total += taken * share.astype(np.float32)[:, None]
    return total


def _streaming_reader(source: Source) -> Read:
    """Return a function that reads windows from `pieces`. They must come from the top down."""
    pieces = source.pieces(READ_AT_ONCE)
    held: deque[tuple[Box, Patch]] = deque()

    def read(box: Box) -> Patch:
        while not held or held[-1][0].bottom < box.bottom:
            held.append(next(pieces))
        while held[0][0].bottom <= box.top:
            held.popleft()
        return Patch.joined(box, held)

    return read
