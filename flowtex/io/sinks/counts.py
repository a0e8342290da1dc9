"""Giving the tables of counts from several frames or images the same classes.

Labels need not name their classes, so one frame cannot know those that only others have.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

ALL = "all"
"""This is the one class of numbered objects, and of labels with no objects and no named classes."""

Lines = Iterator[list[Any]]
"""A header and then rows, as text or as values. Each zone has a row for each class in turn."""


def is_counts(columns: Container[Any]) -> bool:
    return all(name in columns for name in ("class", "count", "share", "density"))


def classes_of(tables: Iterable[Lines]) -> list[Any]:
    """Return the classes that every table is to have.

    If one table counts numbered objects, the few ids of another are numbers too, and not classes.
    """
    found: dict[Any, None] = {}
    for lines in tables:
        header = next(lines)
        at_class, at_count = header.index("class"), header.index("count")
        own: dict[Any, int] = {}
        for row in lines:
            own[row[at_class]] = own.get(row[at_class], 0) + int(row[at_count])
        if own.keys() != {ALL}:
            found |= dict.fromkeys(own)
        elif own[ALL]:
            return [ALL]
    are_ids = all(str(each).isdecimal() for each in found)
    return (sorted(found, key=int) if are_ids else list(found)) or [ALL]


def completed(lines: Lines, classes: Sequence[Any]) -> Lines:
    """Yield a table with a row for each of `classes` in each zone."""
    yield (header := next(lines))
    at_class, zone = header.index("class"), dict[Any, list[Any]]()
    for row in lines:
        if row[at_class] in zone:
            yield from _zone_rows(header, zone, classes)
            zone = {}
        zone[row[at_class]] = row
    yield from _zone_rows(header, zone, classes) if zone else ()


def _zone_rows(header: list[str], rows: dict[Any, list[Any]], classes: Sequence[Any]) -> Lines:
    for name in classes:
        if name in rows:
            yield rows[name]
            continue
        made = dict(zip(header, next(iter(rows.values())), strict=True)) | {"class": name}
        for column, kind in ("count", int), ("share", float), ("density", float):
            if made[column] != "":
                total = sum(kind(row[header.index(column)]) for row in rows.values())
                # An empty cell stays empty, since NaN times 0 is NaN.
                made[column] = kind(f"{total * (name == ALL):.12g}")
        yield list(made.values())


def completed_frames(frames: list["pd.DataFrame"]) -> list["pd.DataFrame"]:
    """Give a stack's DataFrames of counts the same classes. Other tables are returned unchanged."""
    import pandas as pd

    def lines(frame: pd.DataFrame) -> Lines:
        return iter([list(frame), *map(list, frame.itertuples(index=False))])

    if len(frames) < 2 or not is_counts(frames[0]):
        return frames
    classes = classes_of(map(lines, frames))
    tables = (list(completed(lines(frame), classes)) for frame in frames)
    return [pd.DataFrame(rows, columns=header) for header, *rows in tables]
