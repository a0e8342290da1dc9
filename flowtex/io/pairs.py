"""Pairs files, as spreadsheets and editors save them."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, ClassList, class_list
from flowtex.io.text import read_text

COLUMNS = ("image", "labels")
CLASS_LIST = "classes.txt"

Pairs = str | Path | Iterable[tuple[Any, Any]]


def read_pairs(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The `image` and `labels` of each row: URLs, or paths that exist, relative to the file."""
    path = Path(path)
    text = read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise FlowtexError(f"{path}:{reader.line_num}: {error}.") from error
        for position, (line, row) in enumerate(rows):
            header = [cell.lower() for cell in row]
            if set(COLUMNS) <= set(header):
                if any(header.count(column) > 1 for column in COLUMNS):
                    raise FlowtexError(f"{path}:{line}: keep one column each of image and labels.")
                return _pairs(path, header, rows[position + 1 :])
    raise FlowtexError(f"{path}:1: a pairs file starts with the header 'image,labels'.")


def listed(pairs: Pairs, classes: Classes) -> tuple[list[tuple[Any, Any]], ClassList]:
    """The pairs and the class names, from files or as given."""
    if isinstance(pairs, str | Path):
        beside = Path(pairs).with_name(CLASS_LIST)
        pairs, classes = read_pairs(pairs), classes or (beside if beside.is_file() else None)
    pairs = list(pairs)
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise FlowtexError("training takes a pairs file, or a list of (image, labels) pairs")
    return pairs, class_list(classes)


def _pairs(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]]
) -> list[tuple[str, str]]:
    pairs = []
    for line, row in rows:
        if any(row):
            cells = dict(zip(header, row, strict=False))
            image, labels = (_resolved(path, line, name, cells.get(name)) for name in COLUMNS)
            pairs.append((image, labels))
    if not pairs:
        raise FlowtexError(f"{path}: it lists no pairs. Add a row for each image and its labels.")
    return pairs


def _resolved(path: Path, line: int, column: str, cell: str | None) -> str:
    if not cell:
        raise FlowtexError(f"{path}:{line}: '{column}' is empty. Fill it in, or remove the row.")
    if "://" in cell:
        return cell
    file = path.parent / cell.replace("\\", "/")
    if not os.path.exists(file):  # noqa: PTH110, since Path.exists raises on an overlong name
        raise FlowtexError(
            f"{path}:{line}: there is no file '{cell}' (looked for {file}). "
            "Paths are relative to the pairs file."
        )
    return str(file.resolve())


def read_classes(path: str | Path) -> dict[int, str]:
    return {label: each.name for label, each in class_list(Path(path)).classes.items()}
