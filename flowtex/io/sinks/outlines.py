"""Trace the 4-connected regions of a label image window by window, and join them at the seams."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numba
import numpy as np

from flowtex.contract.window import Box
from flowtex.io.result import Reader

Holes = TypeVar("Holes")


@dataclass(frozen=True)
class Outline(Generic[Holes]):
    label: int
    pixels: int
    shell: np.ndarray
    """A closed ring of pixel corners, `(point, x and y)`."""
    holes: list[Holes]


def regions(
    whole: Box, read: Reader, keep: Callable[[list[np.ndarray]], Holes], side: int
) -> Iterator[Outline[Holes]]:
    """Yield each region but those of 0, as soon as the sweep has passed it.

    A background region can have millions of holes, and those within a window never change. So they
    are handed to `keep` at once, and only what it returns is held.
    """
    from scipy.cluster.hierarchy import DisjointSet

    unfinished: dict[int, list[Outline[Holes]]] = {}
    serial = 0
    above = np.zeros((2, whole.right), np.int64)  # the label and piece of each pixel
    for top in range(0, whole.bottom, side):
        joined = DisjointSet(unfinished)
        left = np.zeros((2, min(side, whole.bottom - top)), np.int64)
        for box in (Box(top, 0, top + side, whole.right) & whole).tiles(side):
            labels = read(box).reshape(box.shape)
            parts, pieces = _trace(labels, box, keep)
            north, south, west, east = (
                np.stack([labels[edge], parts[edge].astype(np.int64) + serial])
                for edge in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1])
            )
            at_edge = set(np.hstack([north, south, west, east])[1].tolist())
            for part, piece in pieces:
                if serial + part in at_edge:
                    unfinished[serial + part] = [piece]
                    joined.add(serial + part)
                else:
                    yield piece
            for here, there in ((north, above[:, box.slices[1]]), (west, left)):
                same = (here[0] == there[0]) & (here[0] != 0)
                for pair in np.unique([here[1, same], there[1, same]], axis=1).T.tolist():
                    joined.merge(*pair)
            above[:, box.slices[1]], left = south, east
            serial += int(parts.max()) + 1

        groups: dict[int, list[Outline[Holes]]] = {}
        for key, members in unfinished.items():
            groups.setdefault(joined[key], []).extend(members)
        filled = above[0] != 0
        above[1, filled] = [joined[key] for key in above[1, filled].tolist()]
        going_on = set(above[1, filled].tolist()) if top + side < whole.bottom else set()
        unfinished = {key: members for key, members in groups.items() if key in going_on}
        yield from (_union(group, keep) for key, group in groups.items() if key not in going_on)


def _trace(
    labels: np.ndarray, box: Box, keep: Callable[[list[np.ndarray]], Holes]
) -> tuple[np.ndarray, Iterator[tuple[int, Outline[Holes]]]]:
    """Return a window's connected parts, numbered from 1, and the outline of each."""
    from skimage import measure

    parts = measure.label(labels, connectivity=1).astype(np.int32)
    # At worst each pixel is a ring of five points. Memory that is never used costs nothing.
    points, rings = np.empty((5 * parts.size, 2), np.int32), np.empty((parts.size, 4), np.int32)
    rings = rings[: _follow_rings(np.pad(parts, 1), points, rings)]
    y, x, starts, stops = rings[np.argsort(parts[*rings.T[:2]], kind="stable")].T
    points = points[: stops.max(initial=0)] + np.array([box.left, box.top], np.int32)
    sizes = np.bincount(parts.ravel()).tolist()

    def pieces() -> Iterator[tuple[int, Outline[Holes]]]:
        listed = np.column_stack([parts[y, x], labels[y, x], starts, stops]).astype(np.int64)
        for (part, label), own in itertools.groupby(listed.tolist(), lambda ring: ring[:2]):
            shell, *holes = (points[start:stop] for _, _, start, stop in own)
            yield part, Outline(label, sizes[part], shell.copy(), [keep(holes)] if holes else [])

    return parts, pieces()


@numba.njit(nogil=True, cache=True)
def _follow_rings(parts: np.ndarray, points: np.ndarray, rings: np.ndarray) -> int:
    """Follow the borders of the parts, which have a margin of 0, and return how many there are.

    Each row of `rings` gets the y and x of a pixel of its part, and its start and stop in `points`.
    A part's shell comes before its holes. Where a part touches itself at a corner, the border turns
    towards it, so that no ring touches itself.
    """
    followed, count, stop = np.zeros(parts.shape, np.bool_), 0, 0
    for top, left in np.ndindex(parts.shape):
        part = parts[top, left]
        if not part or part == parts[top, left - 1] or followed[top, left]:
            continue
        # It sets off down the pixel's left side, and keeps the part on its left hand.
        y, x, down, across, start = top, left, 1, 0, stop
        points[start, 0], points[start, 1] = x - 1, y - 1
        while stop == start or y != top or x != left:
            followed[y, x] |= down == 1
            y, x = y + down, x + across
            if parts[y + (down + across - 1) // 2, x + (across - down - 1) // 2] == part:
                down, across = across, -down
            elif parts[y + (down - across - 1) // 2, x + (across + down - 1) // 2] != part:
                down, across = -across, down
            else:
                continue
            stop += 1
            points[stop, 0], points[stop, 1] = x - 1, y - 1
        rings[count, 0], rings[count, 1] = top - 1, left - 1
        rings[count, 2], rings[count, 3] = start, stop + 1
        count, stop = count + 1, stop + 1
    return count


def _union(
    pieces: list[Outline[Holes]], keep: Callable[[list[np.ndarray]], Holes]
) -> Outline[Holes]:
    import shapely

    if len(pieces) == 1:
        return pieces[0]
    polygon = shapely.union_all([shapely.Polygon(piece.shell) for piece in pieces])
    shell, *gaps = (_corners(shapely.get_coordinates(ring)) for ring in shapely.get_rings(polygon))
    holes = list(itertools.chain.from_iterable(piece.holes for piece in pieces))
    pixels = sum(piece.pixels for piece in pieces)
    return Outline(pieces[0].label, pixels, shell, [*holes, keep(gaps)] if gaps else holes)


def _corners(ring: np.ndarray) -> np.ndarray:
    """Drop the points that the seams left on straight edges."""
    points = ring[:-1].astype(np.int32)
    turns = (np.roll(points, 1, 0) != np.roll(points, -1, 0)).all(1)
    return np.vstack([points[turns], points[turns][:1]])
