"""Write the area of each class of a map as a CSV table."""

from collections import Counter
from pathlib import Path

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.ground import Ground
from flowtex.io.legend import is_ignored
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.runs import totals
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks import table
from flowtex.io.sinks.palette import name_of
from flowtex.io.sinks.windows import WINDOW, map_ahead, walk_memory

_COLUMNS = "id", "class", "pixels", "area", "unit", "share", "method"
_METHOD = "pixel count"
"""This fills the column `method`, so that nobody takes a count for an unbiased estimate."""


def _covered(info: ResultInfo, box: Box) -> np.ndarray | float:
    """Return the share of each cell that lies on the image, which a coarser grid may overhang."""
    left, top, right, bottom = info.bounds
    rows = np.diff(np.arange(box.top, box.bottom + 1).clip(top, bottom))
    columns = np.diff(np.arange(box.left, box.right + 1).clip(left, right))
    return 1.0 if rows.min() == columns.min() == 1 else np.outer(rows, columns)


def _rows(info: ResultInfo, read: Reader, workers: int) -> list[list[object]]:
    ground = Ground(info.placement, Box.of(info.shape))
    pixels: Counter[int] = Counter(dict.fromkeys(info.legend, 0))
    areas: Counter[int] = Counter()

    def measure(box: Box) -> tuple[dict[int, int], dict[int, float]]:
        labels = info.class_ids(read(box).ravel())
        counts, area = totals(labels), ground.areas(box) * _covered(info, box)
        if isinstance(area, np.ndarray):
            return counts, totals(labels, area.ravel())
        return counts, {label: count * area for label, count in counts.items()}

    for counted, measured in map_ahead(measure, Box.of(info.shape).tiles(WINDOW), info, workers):
        pixels.update(counted)
        areas.update(measured)
    labels = [n for n in sorted(pixels) if n != info.nodata and not is_ignored(n, info.legend)]
    total = sum(areas[label] for label in labels) or 1

    def row(label: int, name: str, share: str) -> list[object]:
        return [
            label,
            table.escape_formula(name),
            pixels[label],
            f"{areas[label]:.12g}",
            f"square {ground.unit}",
            share,
            _METHOD,
        ]

    rows = [row(n, name_of(n, info.legend), f"{areas[n] / total:.6f}") for n in labels]
    return rows or [row(info.nodata, "no data", "")]


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    table.write_rows(path, _COLUMNS, _rows(info, read, workers))


def _needs(info: ResultInfo) -> fmt.Needs:
    Ground(info.placement, Box.of(info.shape))  # It raises before any work if it would later.
    rows = min(Box.of(info.shape).area, 256 if info.dtype.itemsize < 4 else 1_000_000)
    return fmt.Needs(2 * walk_memory(info) + 600 * rows, 100_000 + 100 * rows)


CSV = fmt.Format(fmt.unless_one_label_band, _needs, _write, table.tail, noted=True)
