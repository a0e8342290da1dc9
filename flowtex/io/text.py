"""Read the small text files and spreadsheets that users write."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from flowtex.errors import FlowtexError


class Spreadsheet(NamedTuple):
    line: int
    header: list[str]
    """The names of the columns, in lower case."""
    rows: list[tuple[int, dict[str, str]]]
    """The line and cells of each row that is not blank."""


def find_sheet(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> Spreadsheet | None:
    """Return the rows below the first header, trying each of a spreadsheet's separators."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise FlowtexError(f"{path}:{reader.line_num}: {error}.") from error
        for position, (line, row) in enumerate(rows):
            if is_header(header := [cell.lower() for cell in row]):
                below = [each for each in rows[position + 1 :] if any(each[1])]
                cells = [(n, dict(zip(header, each, strict=False))) for n, each in below]
                return Spreadsheet(line, header, cells)
    return None


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FlowtexError(f"{path}: cannot be read ({error.strerror}).") from error
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object.count(b"\n", 0, error.start) + 1) from error
    if "\0" in text:  # This is UTF-16 with no byte-order mark.
        raise _not_utf8(path, 1)
    return text


def _not_utf8(path: Path, line: int) -> FlowtexError:
    return FlowtexError(
        f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
    )
