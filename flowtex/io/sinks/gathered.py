"""One CSV of many tables: those of a stack's planes, and of a batch's images."""

import csv
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    """The parts of a table. They wait on disk until all are known, as any may add a column."""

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

        are_counts = counts.is_counts(own)
        classes = counts.classes_of(_rows(path) for _, path in self.parts) if are_counts else []

        def rows() -> Iterator[list[object]]:
            for cells, path in self.parts:
                start = [table.escape_formula(str(cells.get(name, ""))) for name in leading]
                lines = counts.completed(_rows(path), classes) if are_counts else _rows(path)
                header = next(lines)
                places = [header.index(name) if name in header else None for name in own]
                for line in lines:
                    yield [*start, *("" if place is None else line[place] for place in places)]

        table.write_rows(draft, [*leading, *own], rows())


def _rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.reader(file)
