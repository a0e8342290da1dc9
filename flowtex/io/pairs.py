"""Pairs files and class lists, as spreadsheets and editors save them."""

import csv
import io
import os
from pathlib import Path

from flowtex.errors import FlowtexError

COLUMNS = ("image", "labels")


def read_pairs(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The `image` and `labels` of each row: URLs, or paths that exist, relative to the file."""
    path = Path(path)
    text = _text(path)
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


def read_classes(path: str | os.PathLike[str]) -> dict[int, str]:
    """Line `n` names id `n`. A blank line leaves its id without a name."""
    ids: dict[str, int] = {}
    for number, line in enumerate(_text(Path(path)).split("\n"), 1):
        if (name := line.strip()) and ids.setdefault(name, number) != number:
            raise FlowtexError(
                f"{path}:{number}: '{name}' is already the name of class {ids[name]}. "
                "Give each class its own name."
            )
    if not ids:
        raise FlowtexError(f"{path}: the file is empty. Write the name of class n on line n.")
    return {number: name for name, number in ids.items()}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FlowtexError(f"{path}: cannot be read ({error.strerror}).") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FlowtexError(
            f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from error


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
