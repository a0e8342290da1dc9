"""Turn a result's regions into polygons in the output's coordinates, for GeoJSON and the like."""

import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, size_text
from flowtex.io.image import Transform
from flowtex.io.legend import is_ignored, swap_with_zero
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.outlines import regions
from flowtex.io.sinks.spool import Spool
from flowtex.io.sinks.windows import summarise_windows

_SIDE = 1024
_CORNERS_AT_ONCE = 20_000
"""Windows are made smaller if any has more corners, because all of a window's rings are held."""
_LEAST_CORNER_BYTES = 20

Encoder = Callable[[np.ndarray, bool], bytes]
"""An encoder takes a closed ring as `(point, x and y)`, and whether that is a hole."""


class Polygon(NamedTuple):
    label: int
    pixels: int
    rings: int
    parts: Iterable[bytes]
    """The encoded rings, shell first. They can be read once, until the next batch is asked for."""


def transform_of(info: ResultInfo) -> Transform:
    """Return the transform onto the map or, for QuPath, into the file's finest pixels."""
    return info.placement.transform if info.placement.on_a_map else info.placement.base


def place_rings(rings: list[np.ndarray], info: ResultInfo, *, holes: bool) -> list[np.ndarray]:
    """Transform rings from cell corners to the output's coordinates, and orient them."""
    a, b, c, d, e, f = transform = transform_of(info)
    corners, ends = np.concat(rings).astype(np.int64), np.cumsum(list(map(len, rings)))
    starts = np.append(0, ends[:-1])
    (x, y), turns = corners.T, np.zeros(len(corners), np.int64)
    turns[:-1] = x[:-1] * y[1:] - x[1:] * y[:-1]
    turns[ends - 1] = 0
    # Anticlockwise around a region and clockwise around a hole, as RFC 7946 asks.
    backwards = (np.add.reduceat(turns, starts) * (a * e - b * d) < 0) != holes
    left, top, right, bottom = info.bounds
    x, y = x.clip(left, right), y.clip(top, bottom)
    points = np.column_stack([a * x + b * y + c, d * x + e * y + f])
    if all(float(term).is_integer() for term in transform) and not (points % 1).any():
        points = points.astype(np.int64)
    pieces = zip(starts.tolist(), ends.tolist(), backwards.tolist(), strict=True)
    return [points[start:end][:: -1 if back else 1] for start, end, back in pieces]


def batches(
    draft: Path, info: ResultInfo, read: Reader, workers: int, encode: Encoder
) -> Iterator[list[Polygon]]:
    """Yield a polygon for each 4-connected region, except of no data and of ignored classes."""
    ignored = [label for label in info.legend if is_ignored(label, info.legend)]

    def outlined(box: Box) -> np.ndarray:
        """Read labels for tracing, in which 0 gets no polygon. A class 0 takes the no-data id."""
        labels = read(box)
        kept = ~np.isin(info.class_ids(labels), ignored) if ignored else True
        return swap_with_zero(labels, info.nodata) * kept

    side = _window_side(draft, info, read, workers)
    with closing(Spool(draft)) as spool:

        def keep(holes: list[np.ndarray]) -> tuple[int, tuple[int, int]]:
            rings = place_rings(holes, info, holes=True)
            return len(rings), spool.put(b"".join(encode(ring, True) for ring in rings))

        found = regions(Box.of(info.shape), outlined, keep, side)
        while batch := list(itertools.islice(found, 256)):
            shells = place_rings([region.shell for region in batch], info, holes=False)
            yield [
                Polygon(
                    0 if region.label == info.nodata else info.class_ids(region.label),
                    region.pixels,
                    1 + sum(count for count, _ in region.holes),
                    itertools.chain(
                        [encode(shell, False)], (spool.get(*place) for _, place in region.holes)
                    ),
                )
                for region, shell in zip(batch, shells, strict=True)
            ]


def _window_side(path: Path, info: ResultInfo, read: Reader, workers: int) -> int:
    """Choose a window that suits the most speckled part. Raise if the disk is too small."""

    def corners(labels: np.ndarray) -> int:
        """Count the regions' upper left corners, which are about a sixth of all corners."""
        here, above, before = labels[..., 1:, 1:], labels[..., :-1, 1:], labels[..., 1:, :-1]
        return int(np.count_nonzero((here != above) & (here != before)))

    counts = list(summarise_windows(corners, info, read, workers))
    least, free = sum(counts) * _LEAST_CORNER_BYTES, shutil.disk_usage(path.parent).free
    if least > free:
        raise FlowtexError(
            f"'{info.name}' is so speckled that its outlines would take over {size_text(least)}, "
            f"and {size_text(free)} are free. Write a .tif, or clean it up with --min-area."
        )
    return _SIDE if max(counts) < _CORNERS_AT_ONCE else _SIDE // 4


def memory(info: ResultInfo) -> int:
    return 60_000_000 + 2_000 * sum(info.shape[-2:])


def refusal(info: ResultInfo) -> str | None:
    if info.placement.turned:
        return (
            "the image was turned upright, and QuPath shows it as it is stored, so the shapes fit "
            "only with --orientation stored"
        )
    return fmt.unless_one_label_band(info)
