"""CSV files that a spreadsheet opens: a header, rows and nothing else."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.io.sinks.palette import name_of
from flowtex.io.sinks.publish import check_place, publishing

if TYPE_CHECKING:
    import xarray as xr


def tail(seal: str) -> bytes:
    """How the tables of flowtex 0.1.0 end, which had their checksum in the last cell."""
    return f"{seal}\r\n".encode()


def as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def write_rows(
    path: Path, header: Sequence[str], rows: Iterable[Iterable[object]], texts: Iterable[str]
) -> None:
    """`texts` are the words in the rows. Excel needs a byte-order mark to read their accents."""
    plain = all(text.isascii() for text in (*header, *texts))
    with path.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(rows)


def check_table(path: str | os.PathLike[str], *, overwrite: bool) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise FlowtexError(f"{path}: this output is a table. Write .csv instead.")
    check_place(path, tail, overwrite=overwrite)


def write_table(
    path: str | os.PathLike[str],
    table: "xr.Dataset",
    legend: Legend,
    *,
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """A column for each coordinate and variable along the one dim. `class` has ids of `legend`."""
    check_table(path, overwrite=overwrite)
    columns: dict[str, Iterable[object]] = {}
    texts: set[str] = set()
    for name in map(str, (*table.coords, *table.data_vars)):
        values = table[name].to_numpy()
        if name == "class" and legend and values.dtype.kind in "iu":
            words = [name_of(label, legend) for label in values.tolist()]
        elif values.dtype.kind in "OSTU":
            words = list(map(str, values.tolist()))
        else:
            columns[name] = values  # NumPy prints each float with no more digits than it has.
            continue
        texts.update(words)
        columns[name] = map(as_text, words)
    with publishing(path, tail, overwrite=overwrite, note=provenance or {}) as draft:
        write_rows(draft, list(columns), zip(*columns.values(), strict=True), texts)
