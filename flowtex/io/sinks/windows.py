"""Go through a result window by window, in bounded memory, building its pyramid on the way."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import product
from typing import TypeVar

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import planes_of
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks.format import band_count

WINDOW = 1024
"""The side of a read, which is that of the cache's chunks."""
TILE = 512
"""The side of a stored tile, and of the windows of a pyramid's coarser levels."""
_IN_FLIGHT = 12_000_000
"""The most bytes of windows that are worked on at once, unless a single one is larger."""

T = TypeVar("T")
Item = TypeVar("Item")


def window_side(info: ResultInfo) -> int:
    """Return `WINDOW`, or more for a thin strip, so that a window still holds about as much."""
    times = max(1, WINDOW // min(info.shape[-2:]))
    return WINDOW * min(16, 1 << times.bit_length() - 1)


def _window_bytes(info: ResultInfo) -> int:
    side = window_side(info)
    return band_count(info) * (Box.of(info.shape) & Box(0, 0, side, side)).area * 4


def walk_memory(info: ResultInfo, depth: int = 1) -> int:
    """Estimate the memory for writing a result with `depth` levels.

    Each window in flight is held three times: as read, assembled and encoded. Each coarser level
    also holds a tile.
    """
    window, whole = _window_bytes(info), 4 * math.prod(info.shape)
    in_flight = min(max(window, _IN_FLIGHT), whole * math.prod(axis.size for axis in info.stack))
    return 3 * in_flight + depth * window // 2


def map_ahead(
    work: Callable[[Item], T], parts: Iterable[Item], info: ResultInfo, workers: int
) -> Generator[T, None, None]:
    """Do as `map` does on several threads, which run only a few items ahead of the caller."""
    threads = min(workers, _IN_FLIGHT // _window_bytes(info))
    if threads <= 1:
        yield from map(work, parts)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[T]] = deque()
        for part in parts:
            waiting.append(pool.submit(work, part))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def summarise_windows(
    summary: Callable[[np.ndarray], T], info: ResultInfo, read: Reader, workers: int
) -> Iterator[T]:
    """Call `summary` on each window of each plane, and yield the results."""
    windows, height = list(Box.of(info.shape).tiles(window_side(info))), info.shape[-2]
    boxes = (box.moved(n * height, 0) for n in range(len(planes_of(info.stack))) for box in windows)
    return map_ahead(lambda box: summary(read(box)), boxes, info, workers)


def largest_label(info: ResultInfo, read: Reader, workers: int) -> int:
    """Return the largest of the labels that occur, are in the legend or mean no data."""
    found = summarise_windows(lambda labels: int(labels.max()), info, read, workers)
    return max([*found, *info.legend, info.nodata])


def pyramid_levels(info: ResultInfo) -> list[Box]:
    """Return the extent of each level, halving until one tile holds it."""
    levels = [Box.of(info.shape)]
    while max(levels[-1].shape) > TILE:
        levels.append(levels[-1].coarsened(2))
    return levels


def walk(
    levels: list[Box],
    store: Callable[[dict[str, int], int, Box, np.ndarray], None],
    info: ResultInfo,
    read: Reader,
    workers: int,
) -> None:
    """Read the result once, and call `store(place, level, box, data)` for every level's windows.

    `place` is the plane's position in the stack. Within a plane the order is a quadtree's, so each
    level has one window unfinished at a time.
    """
    side, places, top = window_side(info), planes_of(info.stack), len(levels) - 1

    def below(level: int, box: Box) -> Iterator[Box]:
        return (box.refined(2) & levels[level - 1]).tiles(side // 2 if level > 1 else side)

    def leaves(level: int, box: Box) -> Iterable[Box]:
        if level == 0:
            return box.tiles(side)
        return (leaf for part in below(level, box) for leaf in leaves(level - 1, part))

    def finest(window: tuple[int, Box]) -> np.ndarray | None:
        plane, box = window
        data = read(box.moved(plane * info.shape[-2], 0))
        store(places[plane], 0, box, data)
        return halved(data) if top else None

    def coarser(place: dict[str, int], level: int, box: Box) -> np.ndarray:
        data = np.empty(info.shape[:-2] + box.shape, info.dtype)
        for part in below(level, box):
            half = halved(coarser(place, level - 1, part)) if level > 1 else next(halves)
            data[..., *part.coarsened(2).within(box)] = half
        store(place, level, box, data)
        return data

    windows = product(range(len(places)), leaves(top, levels[top]))
    # No thread may still be writing when a failed draft is cleared away.
    with closing(map_ahead(finest, windows, info, workers)) as halves:
        for place in places if top else ():
            coarser(place, top, levels[top])
        deque(halves, maxlen=0)


def halved(data: np.ndarray) -> np.ndarray:
    """Return each 2 x 2 block's commonest label, or the mean of its floats that are not NaN."""
    height, width = data.shape[-2:]
    if height % 2 or width % 2:
        data = np.pad(data, [(0, 0)] * (data.ndim - 2) + [(0, height % 2), (0, width % 2)], "edge")
    a, b, c, d = (data[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
    if data.dtype.kind == "u":
        a, b, c = a.copy(), b.copy(), c.copy()  # comparisons vectorise only when contiguous
        return np.where((a == b) | (a == c), a, np.where(b == c, b, d))
    mean = (a + b + c + d) / 4
    if (holes := np.isnan(mean)).any():
        corners = np.stack([corner[holes] for corner in (a, b, c, d)])
        with np.errstate(invalid="ignore"):
            mean[holes] = np.nansum(corners, 0) / (~np.isnan(corners)).sum(0)
    return mean
