"""Pairs files, as spreadsheets and editors save them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, ClassList, class_list
from flowtex.io.text import find_sheet, read_text

COLUMNS = ("image", "labels")
CLASS_LIST = "classes.txt"

Pairs = str | Path | Iterable[tuple[Any, Any]]


def read_pairs(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The `image` and `labels` of each row: URLs, or paths that exist, relative to the file."""
    path = Path(path)
    sheet = find_sheet(path, read_text(path), lambda header: set(COLUMNS) <= set(header))
    if not sheet:
        raise FlowtexError(f"{path}:1: a pairs file starts with the header 'image,labels'.")
    if any(sheet.header.count(column) > 1 for column in COLUMNS):
        raise FlowtexError(f"{path}:{sheet.line}: keep one column each of image and labels.")
    if not sheet.rows:
        raise FlowtexError(f"{path}: it lists no pairs. Add a row for each image and its labels.")
    return [
        (_resolved(path, line, "image", row), _resolved(path, line, "labels", row))
        for line, row in sheet.rows
    ]


def listed(pairs: Pairs, classes: Classes) -> tuple[list[tuple[Any, Any]], ClassList]:
    """The pairs and the class names, from files or as given."""
    if isinstance(pairs, str | Path):
        beside = Path(pairs).with_name(CLASS_LIST)
        pairs, classes = read_pairs(pairs), classes or (beside if beside.is_file() else None)
    pairs = list(pairs)
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise FlowtexError("training takes a pairs file, or a list of (image, labels) pairs")
    return pairs, class_list(classes)


def _resolved(path: Path, line: int, column: str, row: dict[str, str]) -> str:
    if not (cell := row.get(column)):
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
