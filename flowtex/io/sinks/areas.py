"""A CSV table of the area of each class."""

import csv
import io
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.windows import WINDOW, each, walk_memory

_PATCH_METRES, _PATCH_PIXELS = 10_000, 64
"""The longest side of a square within which a pixel's area on the ground is taken as constant."""
_TOLERATED = 0.02
"""A projection that distorts areas by less than this, such as UTM, is taken at its word."""
_EQUAL_AREA = "EPSG:6933"
_EARTH_RADIUS = 6_378_137
_CELL_LIMIT = 32_000
"""Characters; Excel spills a longer cell into the rows below."""


def _ground_areas(info: ResultInfo, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Square metres of ground under a pixel centred on each crossing of `rows` and `columns`."""
    from rasterio import warp

    a, b, c, d, e, f = info.placement.transform
    centres = np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 1, 2)
    column, row = (centres + np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])).reshape(-1, 2).T
    xs, ys = a * column + b * row + c, d * column + e * row + f
    x, y = np.reshape(warp.transform(info.placement.crs, _EQUAL_AREA, xs, ys), (2, -1, 4))
    around = 2 * 17_367_530.445  # the equator's length in this projection, for the date line
    across, down = ((x[:, 1::2] - x[:, ::2] + around / 2) % around - around / 2).T
    areas = np.abs(across * (y[:, 3] - y[:, 2]) - down * (y[:, 1] - y[:, 0]))
    return areas.reshape(len(rows), len(columns))


def _ground_areas_within(info: ResultInfo, box: Box) -> np.ndarray:
    """Those of every pixel, worked out once a patch."""
    a, b, _, d, e, _ = info.placement.transform
    metres = math.sqrt(abs(a * e - b * d)) * _metres_to_a_unit(info)
    side = int(np.clip(_PATCH_METRES / metres, 1, _PATCH_PIXELS))
    rows, columns = (np.append(np.arange(s.start, s.stop, side), s.stop) for s in box.slices)
    areas = _ground_areas(info, (rows[1:] + rows[:-1]) / 2, (columns[1:] + columns[:-1]) / 2)
    return areas.repeat(np.diff(rows), 0).repeat(np.diff(columns), 1)


def _metres_to_a_unit(info: ResultInfo) -> float:
    """For degrees, along the equator."""
    from rasterio.crs import CRS

    crs = CRS.from_user_input(info.placement.crs)
    return crs.units_factor[1] * (_EARTH_RADIUS if crs.is_geographic else 1)


def _pixel_area(info: ResultInfo) -> tuple[float | None, str]:
    """A pixel's area and its unit. None if it varies over the image."""
    a, b, _, d, e, _ = info.placement.transform
    area = abs(a * e - b * d)
    if not info.placement.crs:
        unnamed = "map unit" if info.placement.on_a_map else "pixel"
        return area, f"square {info.placement.unit or unnamed}"

    from rasterio._err import CPLE_BaseError
    from rasterio.crs import CRS

    if CRS.from_user_input(info.placement.crs).is_geographic:
        return None, "square meter"
    area *= _metres_to_a_unit(info) ** 2
    rows, columns = (np.linspace(0.5, size - 0.5, 3) for size in info.shape[-2:])
    try:
        distortion = np.abs(_ground_areas(info, rows, columns) / area - 1).max()
    except CPLE_BaseError:  # a local grid, which has no place on the Earth
        distortion = 0
    return (None if _TOLERATED < distortion < np.inf else area), "square meter"


def _measured(labels: np.ndarray, area: np.ndarray | float) -> Iterator[tuple[int, float, float]]:
    """Each id with its pixels and area. Runs are summed first, as labels come in long ones."""
    flat = labels.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    ids, index = np.unique(flat[starts], return_inverse=True)
    lengths = np.diff(starts, append=flat.size)
    areas = (
        np.add.reduceat(area.ravel(), starts) if isinstance(area, np.ndarray) else lengths * area
    )
    sums = (np.bincount(index, weights).tolist() for weights in (lengths, areas))
    return zip(ids.tolist(), *sums, strict=True)


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    pixel_area, unit = _pixel_area(info)
    pixels: Counter[int] = Counter(dict.fromkeys(info.legend, 0))
    areas: defaultdict[int, float] = defaultdict(float)

    def measure(box: Box) -> Iterator[tuple[int, float, float]]:
        return _measured(read(box), pixel_area or _ground_areas_within(info, box))

    for found in each(measure, Box.of(info.shape).tiles(WINDOW), info, workers):
        for label, count, area in found:
            pixels[label] += int(count)
            areas[label] += area
    labels = sorted(set(pixels) - {0})
    total = sum(areas[label] for label in labels) or 1
    rows = [
        [
            n,
            _as_text(fmt.class_name(info, n)),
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
