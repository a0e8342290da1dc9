"""Tables: as CSV, a header and rows and nothing else, or as shapes with a row each."""

import codecs
import csv
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import geojson, geopackage, polygons
from flowtex.io.sinks.publish import check_place, publishing
from flowtex.io.sinks.rows import Rows

if TYPE_CHECKING:
    import xarray as xr

Outlines = tuple[ResultInfo, Reader]
"""Labels that are the `id`s of a table's rows."""
_WITH_OUTLINES = {
    ".geojson": (geojson.GEOJSON, geojson.write),
    ".gpkg": (geopackage.GEOPACKAGE, geopackage.write),
}
_AT_ONCE = 2**14


def tail(seal: str) -> bytes:
    """Return the end of a table from flowtex 0.1.0, which had its checksum in the last cell."""
    return f"{seal}\r\n".encode()


def as_text(name: str) -> str:
    """Escape a cell that a spreadsheet would take for a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV. One with any accent gets the byte-order mark that Excel needs to read it."""
    plain = path.with_name("rows")
    with plain.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([map(as_text, header)], rows))
    with plain.open("rb") as source, path.open("wb") as target:
        is_ascii = all(block.isascii() for block in iter(partial(source.read, 2**20), b""))
        target.write(b"" if is_ascii else codecs.BOM_UTF8)
        source.seek(0)
        shutil.copyfileobj(source, target)


def check_table(path: str | os.PathLike[str], outlines: Outlines | None, *, overwrite: bool) -> int:
    """Return the memory that writing a table's outlines will take. Raise if it cannot be done."""
    suffix = Path(path).suffix.lower()
    if suffix == ".csv":
        check_place(path, tail, overwrite=overwrite)
        return 0
    if not outlines or suffix not in _WITH_OUTLINES:
        able = ".csv, .geojson or .gpkg" if outlines else ".csv"
        raise FlowtexError(f"{path}: this output is a table. Write {able} instead.")
    if reason := polygons.refusal(outlines[0]):
        raise FlowtexError(f"{path}: {reason}. Write .csv instead.")
    check_place(path, _WITH_OUTLINES[suffix][0].tail, overwrite=overwrite)
    return polygons.memory(outlines[0])


def write_table(
    path: str | os.PathLike[str],
    table: "xr.Dataset",
    legend: Legend,
    outlines: Outlines | None = None,
    *,
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """Write a column for each coordinate and variable. The column `class` has ids of `legend`."""
    check_table(path, outlines, overwrite=overwrite)
    rows, note, suffix = Rows.of(table, legend), provenance or {}, Path(path).suffix.lower()
    if outlines and suffix in _WITH_OUTLINES:
        form, write = _WITH_OUTLINES[suffix]
        with publishing(
            path, form.tail, overwrite=overwrite, note=note if form.noted else None
        ) as draft:
            write(draft, *outlines, 1, rows)
        return
    chunks = zip(*(map(_cells, _chunks(column)) for column in rows.columns.values()), strict=True)
    lines = chain.from_iterable(zip(*chunk, strict=True) for chunk in chunks)
    with publishing(path, tail, overwrite=overwrite, note=note) as draft:
        write_rows(draft, list(rows.columns), lines)


def _chunks(column: np.ndarray) -> Iterator[np.ndarray]:
    return (column[start : start + _AT_ONCE] for start in range(0, len(column), _AT_ONCE))


def _cells(values: np.ndarray) -> Iterable[object]:
    if values.dtype == np.float64:  # Twelve digits place a millimetre on any map.
        return ("%.12g," * len(values) % tuple(values.tolist())).replace("nan", "").split(",")[:-1]
    if values.dtype.kind in "OSTU":
        cells = values.tolist()
        texts = {cell: as_text(cell) for cell in set(cells) if isinstance(cell, str)}
        return map(texts.get, cells, cells)
    # NumPy prints a shorter float with no more digits than it has.
    return values.tolist() if values.dtype.kind in "biu" else values
