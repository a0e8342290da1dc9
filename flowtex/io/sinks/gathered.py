"""Gather the tables of a stack's planes, or of a batch's images, into one CSV."""

import csv
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from flowtex.errors import FlowtexError
from flowtex.io.sinks import counts, table
from flowtex.io.sinks.publish import publishing
from flowtex.io.sinks.seal import note_beside


@contextmanager
def gathering(path: str, *, overwrite: bool) -> Iterator["Gathered"]:
    """Collect the parts of a batch's table, and write the table when the block ends."""
    record: dict[str, Any] = {}
    with publishing(path, table.tail, overwrite=overwrite, note=record) as draft:
        yield (gathered := Gathered(path, draft.parent))
        gathered.write(draft)
        # All the parts have the same provenance, apart from where their images lie.
        record |= json.loads(note_beside(gathered.parts[0][1]).read_text())["flowtex"]
        record.pop("placement", None)


@dataclass(frozen=True)
class Gathered:
    """This keeps the parts of a table on disk until all are known, as any may add a column."""

    name: str
    folder: Path
    parts: list[tuple[Mapping[str, object], Path]] = field(default_factory=list)

    @contextmanager
    def part(self, leading: Mapping[str, object]) -> Iterator[Path]:
        """Give a path to write a CSV at. Its rows will start with the `leading` cells."""
        path = self.folder / f"{len(self.parts)}.csv"
        yield path
        self.parts.append((leading, path))

    def discard(self, image: str) -> None:
        self.parts[:] = [part for part in self.parts if part[0].get("image") != image]

    def write(self, draft: Path) -> None:
        leading = list(dict.fromkeys(name for cells, _ in self.parts for name in cells))
        own = list(dict.fromkeys(name for _, path in self.parts for name in next(_rows(path))))
        if both := set(leading) & set(own):
            raise FlowtexError(f"{self.name}: the table has a column '{both.pop()}' of its own.")

        paths = [path for _, path in self.parts if counts.is_counts(own)]
        classes = counts.classes_of(map(_counts, paths))
        for path in paths:
            counts.completed(_counts(path), classes).to_csv(path, index=False, float_format="%.12g")

        def rows() -> Iterator[list[object]]:
            for cells, path in self.parts:
                start = [table.escape_formula(str(cells.get(name, ""))) for name in leading]
                header = next(lines := _rows(path))
                places = [header.index(name) if name in header else None for name in own]
                for line in lines:
                    yield [*start, *("" if place is None else line[place] for place in places)]

        table.write_rows(draft, [*leading, *own], rows())


def _counts(path: Path) -> pd.DataFrame:
    """Read a table of counts, with every column but the amounts as the text that it is."""
    rows = list(_rows(path))
    text = pd.DataFrame(rows[1:], columns=rows[0])
    return text.assign(**text[counts.AMOUNTS].apply(pd.to_numeric))


def _rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.reader(file)
