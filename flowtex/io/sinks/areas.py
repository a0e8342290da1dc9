"""A CSV table of the area of each class."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.runs import runs
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks import ground
from flowtex.io.sinks.palette import name_of
from flowtex.io.sinks.windows import WINDOW, each, walk_memory

_CELL_LIMIT = 32_000
"""Characters; Excel spills a longer cell into the rows below."""


def _measured(labels: np.ndarray, area: np.ndarray | float) -> Iterator[tuple[int, float, float]]:
    """Each id with its pixels and area."""
    flat = labels.ravel()
    starts, lengths = runs(flat)
    ids, index = np.unique(flat[starts], return_inverse=True)
    areas = (
        np.add.reduceat(area.ravel(), starts) if isinstance(area, np.ndarray) else lengths * area
    )
    sums = (np.bincount(index, weights).tolist() for weights in (lengths, areas))
    return zip(ids.tolist(), *sums, strict=True)


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    pixel_area, unit = ground.pixel_area(info)
    pixels: Counter[int] = Counter(dict.fromkeys(info.legend, 0))
    areas: defaultdict[int, float] = defaultdict(float)

    def measure(box: Box) -> Iterator[tuple[int, float, float]]:
        return _measured(read(box), pixel_area or ground.areas_within(info, box))

    for found in each(measure, Box.of(info.shape).tiles(WINDOW), info, workers):
        for label, count, area in found:
            pixels[label] += int(count)
            areas[label] += area
    labels = sorted(set(pixels) - {0})
    total = sum(areas[label] for label in labels) or 1
    rows = [
        [
            n,
            _as_text(name_of(n, info.legend)),
            pixels[n],
            f"{areas[n]:.12g}",
            unit,
            f"{areas[n] / total:.6f}",
            "",
            "",
        ]
        for n in labels
    ] or [[0, "no data", pixels[0], f"{areas[0]:.12g}", unit, "", "", ""]]
    facts = json.dumps(fmt.record(info))
    rows[0][-2] = facts[:_CELL_LIMIT]
    table = io.StringIO()
    header = ["id", "class", "pixels", "area", "unit", "share", "flowtex", "checksum"]
    csv.writer(table).writerows([header, *rows])
    # The last cell is left open for the checksum. Excel needs the mark to read accents.
    mark = "" if table.getvalue().isascii() else "\ufeff"
    path.write_bytes((mark + table.getvalue().removesuffix("\r\n")).encode())


def _needs(info: ResultInfo) -> fmt.Needs:
    rows = min(Box.of(info.shape).area, 256 if info.dtype.itemsize < 4 else 1_000_000)
    return fmt.Needs(2 * walk_memory(info) + 600 * rows, 100_000 + 100 * rows)


CSV = fmt.Format(fmt.unless_one_label_plane, _needs, _write, lambda seal: f"{seal}\r\n".encode())
