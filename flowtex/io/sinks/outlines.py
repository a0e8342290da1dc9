"""Trace the 4-connected regions of a label image window by window, and join them at the seams."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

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
    from rasterio import Affine, features
    from skimage import measure

    parts = measure.label(labels, connectivity=1).astype(np.int32)
    sizes = np.bincount(parts.ravel())
    label_of = np.zeros(sizes.size, labels.dtype)
    label_of[parts] = labels

    def pieces() -> Iterator[tuple[int, Outline[Holes]]]:
        corner = Affine.translation(box.left, box.top)
        for polygon, value in features.shapes(parts, parts != 0, transform=corner):
            part = int(value)
            shell, *holes = map(_array, polygon["coordinates"])
            kept = [keep(holes)] if holes else []
            yield part, Outline(int(label_of[part]), int(sizes[part]), shell, kept)

    return parts, pieces()


def _array(ring: list[tuple[float, float]]) -> np.ndarray:
    flat = np.fromiter(itertools.chain.from_iterable(ring), float, 2 * len(ring))
    return flat.astype(np.int32).reshape(-1, 2)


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
