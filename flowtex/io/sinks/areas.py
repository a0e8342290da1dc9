"""A CSV table of the area of each class."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.windows import WINDOW, each, walk_memory

_PATCH = 64
"""The side of the squares within which a pixel's area on the ground is taken as constant."""
_TOLERATED = 0.02
"""A projection that distorts areas by less than this, such as UTM, is taken at its word."""
_EQUAL_AREA = "EPSG:6933"
_CELL_LIMIT = 32_000
"""Characters; Excel spills a longer cell into the rows below."""


def _ground_areas(info: ResultInfo, boxes: list[Box]) -> np.ndarray:
    """Square metres of ground under the pixel at each box's centre."""
    from rasterio import Affine, warp

    centres = np.array([(b.left + b.right, b.top + b.bottom) for b in boxes]) / 2
    cross = centres[:, None] + [(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)]
    xs, ys = Affine(*info.placement.transform) * tuple(cross.reshape(-1, 2).T)
    x, y = np.reshape(warp.transform(info.placement.crs, _EQUAL_AREA, xs, ys), (2, -1, 4))
    around = 2 * 17_367_530.445  # the equator's length in this projection, for the date line
    across, down = ((x[:, 1::2] - x[:, ::2] + around / 2) % around - around / 2).T
    return np.abs(across * (y[:, 3] - y[:, 2]) - down * (y[:, 1] - y[:, 0]))


def _pixel_area(info: ResultInfo) -> tuple[float | None, str]:
    """A pixel's area and its unit. None if it varies over the image."""
    a, b, _, d, e, _ = info.placement.transform
    area = abs(a * e - b * d)
    if not info.placement.crs:
        unnamed = "map unit" if fmt.on_a_map(info.placement) else "pixel"
        return area, f"square {info.placement.unit or unnamed}"

    from rasterio._err import CPLE_BaseError
    from rasterio.crs import CRS

    crs = CRS.from_user_input(info.placement.crs)
    if crs.is_geographic:
        return None, "square meter"
    area *= crs.units_factor[1] ** 2
    height, width = info.shape[-2:]
    spots = [Box(y, x, y, x) for y in (0, height // 2, height) for x in (0, width // 2, width)]
    try:
        distortion = np.abs(_ground_areas(info, spots) / area - 1).max()
    except CPLE_BaseError:  # a local grid, which has no place on the Earth
        distortion = 0
    return (None if _TOLERATED < distortion < np.inf else area), "square meter"


def _counted(labels: np.ndarray) -> dict[int, int]:
    """Pixels by id. Runs are counted rather than pixels, as labels come in long ones."""
    flat = labels.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    ids, index = np.unique(flat[ends], return_inverse=True)
    counts = np.bincount(index, np.diff(ends, prepend=-1)).astype(np.int64)
    return dict(zip(ids.tolist(), counts.tolist(), strict=True))


def _measurer(
    info: ResultInfo, read: Reader, area: float | None
) -> Callable[[Box], list[tuple[dict[int, int], float]]]:
    def measure(box: Box) -> list[tuple[dict[int, int], float]]:
        labels = read(box).reshape(box.shape)
        if area is not None:
            return [(_counted(labels), area)]
        patches = list(box.tiles(_PATCH))
        counts = [_counted(labels[patch.within(box)]) for patch in patches]
        return list(zip(counts, _ground_areas(info, patches).tolist(), strict=True))

    return measure


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    pixel_area, unit = _pixel_area(info)
    pixels: Counter[int] = Counter(dict.fromkeys(info.legend, 0))
    areas: defaultdict[int, float] = defaultdict(float)
    windows = Box.of(info.shape).tiles(WINDOW)
    for parts in each(_measurer(info, read, pixel_area), windows, info, workers):
        for counts, area in parts:
            pixels.update(counts)
            for label, count in counts.items():
                areas[label] += count * area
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
    rows[0][-2] = facts if len(facts) < _CELL_LIMIT else facts[:_CELL_LIMIT]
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
