"""Read the CSV files of `--pairs`, which list training images and their labels."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, ClassList, class_list
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.location import Location
from flowtex.io.text import find_sheet, read_text

COLUMNS = ("image", "labels")
MASK = "mask"
CLASS_LIST = "classes.txt"

TrainingPairs = str | Path | Iterable[tuple[Any, ...]]


def read_pairs(path: str | os.PathLike[str], further: Iterable[str] = ()) -> list[tuple[Any, ...]]:
    """Return the `image` and `labels` of each row. They are URLs, or paths relative to the file.

    If it has a column for any of the `further` inputs, or `mask`, a third item holds those by name.
    """
    path = Path(path)
    sheet = find_sheet(path, read_text(path), lambda header: set(COLUMNS) <= set(header))
    if not sheet:
        raise FlowtexError(f"{path}:1: a pairs file starts with the header 'image,labels'.")
    names = [name for name in further if name.lower() in set(sheet.header) - set(COLUMNS)]
    if any(sheet.header.count(column.lower()) > 1 for column in (*COLUMNS, *names, MASK)):
        listed = ", ".join((*names, *{MASK} & set(sheet.header), "image"))
        raise FlowtexError(f"{path}:{sheet.line}: keep one column each of {listed} and labels.")
    if not sheet.rows:
        raise FlowtexError(f"{path}: it lists no pairs. Add a row for each image and its labels.")
    pairs = []
    for line, row in sheet.rows:
        pair = tuple(_resolved(path, line, column, row) for column in COLUMNS)
        filled = [*names, MASK] if row.get(MASK) else names
        own = {name: _resolved(path, line, name.lower(), row) for name in filled}
        pairs.append((*pair, own) if own else pair)
    return pairs


def pairs_and_classes(
    pairs: TrainingPairs, classes: Classes, further: Iterable[str] = ()
) -> tuple[list[tuple[Any, ...]], ClassList]:
    """Return the pairs and the class names, read from their files if they are not given."""
    if isinstance(pairs, str | Path):
        beside = Path(pairs).with_name(CLASS_LIST)
        classes = classes or (beside if beside.is_file() else None)
        pairs = read_pairs(pairs, further)
    pairs = list(pairs)
    if not pairs or not all(map(_is_pair, pairs)):
        raise FlowtexError("training takes a pairs file, or a list of (image, labels) pairs")
    return pairs, class_list(classes)


def own_inputs(pair: tuple[Any, ...]) -> Mapping[str, Any]:
    return pair[2] if len(pair) > 2 else {}


def _is_pair(pair: Any) -> bool:
    whole = isinstance(pair, tuple | list) and len(pair) in (2, 3)
    return whole and isinstance(own_inputs(pair), Mapping)


def _resolved(path: Path, line: int, column: str, row: dict[str, str]) -> str:
    if not (cell := row.get(column)):
        raise FlowtexError(f"{path}:{line}: '{column}' is empty. Fill it in, or remove the row.")
    cells = files_in(cell.replace("\\", "/"), path.parent)
    return "+".join(_existing(path, line, each) for each in (cells if cells[1:] else [cell]))


def _existing(path: Path, line: int, cell: str) -> str:
    if "://" in cell:
        return cell
    file = path.parent / cell.replace("\\", "/")
    if not os.path.exists(Location.of(file).address):  # noqa: PTH110, as Path may raise
        raise FlowtexError(
            f"{path}:{line}: there is no file '{cell}' (looked for {file}). "
            "Paths are relative to the pairs file."
        )
    return str(file.resolve())
