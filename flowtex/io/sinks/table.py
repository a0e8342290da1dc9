"""Write a table, either as a plain CSV or as polygons that each carry a row."""

import codecs
import csv
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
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
"""This gives the label image whose ids are the `id`s of a table's rows."""
_WITH_OUTLINES = {
    ".geojson": (geojson.GEOJSON, geojson.write),
    ".gpkg": (geopackage.GEOPACKAGE, geopackage.write),
}
_AT_ONCE = 2**12


def tail(seal: str) -> bytes:
    """Return the end of a table from flowtex 0.1.0, which had its checksum in the last cell."""
    return f"{seal}\r\n".encode()


def escape_formula(name: str) -> str:
    """Escape a cell that a spreadsheet would take for a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    _write_lines(path, header, map(_line, rows))


def _line(cells: Iterable[object]) -> str:
    """Return one line of a CSV. `writerow` returns whatever its file's `write` returns."""
    return csv.writer(SimpleNamespace(write=str)).writerow(cells)


def _write_lines(path: Path, header: Sequence[str], lines: Iterable[str]) -> None:
    """Write a CSV. One with any accent gets the byte-order mark that Excel needs to read it."""
    plain, is_ascii = path.with_name("rows"), True
    with plain.open("w", encoding="utf-8", newline="") as file:
        for line in chain([_line(map(escape_formula, header))], lines):
            is_ascii &= line.isascii()
            file.write(line)
    with plain.open("rb") as source, path.open("wb") as target:
        target.write(b"" if is_ascii else codecs.BOM_UTF8)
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
    with publishing(path, tail, overwrite=overwrite, note=note) as draft:
        _write_lines(draft, list(rows.columns), _lines(list(rows.columns.values())))


def _lines(columns: list[np.ndarray]) -> Iterator[str]:
    """Yield a table's lines, many at a time. This is six times as fast as `csv.writer`."""
    for start in range(0, len(columns[0]), _AT_ONCE):
        cells = (_cells(column[start : start + _AT_ONCE]) for column in columns)
        lines = map(",".join, zip(*cells, strict=True))
        yield "\r\n".join([line or '""' for line in lines]) + "\r\n"  # Readers skip blank lines.


def _cells(values: np.ndarray) -> Iterable[str]:
    if values.dtype == np.float64:  # Twelve digits place a millimetre on any map.
        return ("%.12g," * len(values) % tuple(values.tolist())).replace("nan", "").split(",")[:-1]
    if values.dtype.kind in "OSTU":
        cells = values.tolist()
        texts = {
            cell: escape_formula(cell) if isinstance(cell, str) else cell for cell in set(cells)
        }
        quoted = {cell: _line([text, ""]).removesuffix(",\r\n") for cell, text in texts.items()}
        return map(quoted.__getitem__, cells)
    # NumPy prints a shorter float with no more digits than it has.
    return map(str, values.tolist() if values.dtype.kind in "biu" else values)
