"""Read the lists of class names that `--classes` gives, and match the names to ids."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowtex.errors import FlowtexError
from flowtex.io.image import Class, Legend
from flowtex.io.legend import name_key
from flowtex.io.sources.record import parse_colour
from flowtex.io.text import Spreadsheet, find_sheet, read_text

LONGEST_LINE = 1000

_COLOURED = re.compile(r"(.+?)[\s,;]+#([0-9a-fA-F]{6})")
_ID_FIRST = re.compile(r"(?P<id>\d{1,5})(?:\s*[,;:=]|\.\s|\s+-\s|\s)\s*(?P<name>\S.*)")
_ID_LAST = re.compile(r"(?P<name>.+?)\s*[,;:=\t]\s*(?P<id>\d{1,5})(?P<colour>[\s,;]+#\w{6})?")
_HEADING = re.compile(
    r"sep=.|# .*|.*:|(class[ _]?)?(class|name|label)|.*(classes|names|labels|legend)"
)
_ID_COLUMNS = "id", "class_id", "class id", "classid", "value", "pixel value", "code", "index"
_NAME_COLUMNS = "name", "class_name", "class name", "classname", "class", "label"
_COLOUR_COLUMNS = "colour", "color", "hex"
_NO_CLASS = "unlabelled", "unlabeled"


@dataclass(frozen=True)
class ClassList:
    classes: Legend = field(default_factory=dict)
    """The classes by id if the list is `numbered`, and otherwise by their place from 1."""
    numbered: bool = False
    """Whether the list gives ids.

    If not, it counts from 1, or from 0 if the labels have a class 0.
    """
    file: str | None = None
    heading: str | None = None
    """The first line, if it was skipped as a heading."""

    @property
    def where(self) -> str:
        return self.file or "--classes"

    @property
    def length(self) -> int:
        return max(self.classes, default=0)

    def naming(self, ids: Collection[int]) -> Legend:
        """Return the classes by id, given the `ids` that occur in the labels."""
        classes = self.classes
        if classes and not self.numbered:
            classes = self._from_zero(sorted(ids)) if 0 in ids else classes
            if unnamed := [n for n in ids if min(classes) < n < max(classes) and n not in classes]:
                raise self._blank_line(min(unnamed))
            if 1 in ids and min(classes) > 1:
                raise self._blank_line(1)
            if self.heading and max(ids, default=0) > max(classes):
                raise FlowtexError(
                    f"{self.where}: '{self.heading}' looks like a heading, but then the id "
                    f"{max(ids)} has no name. Write each name after its id, as in '1 water'."
                )
        if classes and ids and not classes.keys() & ids:
            raise FlowtexError(
                f"{self.where}: the names are for the ids {list(classes)[:8]}, but the labels hold "
                f"{sorted(ids)[:8]}. In a class list, line n names id n, unless each name follows "
                f"its id, as in '{min(ids)} {next(iter(classes.values())).name}'."
            )
        return classes

    def _from_zero(self, ids: list[int]) -> Legend:
        if len(ids) == len(self.classes):  # The ids may be 0, 1 and 2, but also 0 and 255.
            return dict(zip(ids, self.classes.values(), strict=True))
        if len(ids) == 2 and self.length == 1:
            return {ids[1]: self.classes[1]}
        if ids[-1] >= self.length:
            raise FlowtexError(
                f"{self.where}: there are {len(self.classes)} names, but 0 is a class, so the "
                f"labels hold the {len(ids)} ids {ids[:8]}. Name each, or give --unlabelled 0."
            )
        return {place - 1: each for place, each in self.classes.items()}

    def _blank_line(self, label: int) -> FlowtexError:
        return FlowtexError(
            f"{self.where}: the labels hold the id {label}, and its line is blank, so the names "
            "below it may be one off. Remove the blank line, or write a name on it."
        )


Classes = str | Path | Sequence[str] | Mapping[int, str] | ClassList | None


def class_list(given: Classes) -> ClassList:
    """Read a class list from a file, from names with commas between them, or a list or dict."""
    if isinstance(given, ClassList):
        return given
    if isinstance(given, Mapping):
        named = [(f"classes[{n}]", int(n), str(name)) for n, name in given.items()]
        return ClassList(_classes(named), numbered=True)
    if isinstance(given, str) and "," in given and not Path(given).is_file():
        given = given.split(",")
    if isinstance(given, str | Path):
        return read_classes(given) if given else ClassList()
    names = [str(name).strip() for name in given or ()]
    return _from_entries([("--classes", n, name) for n, name in enumerate(names, 1) if name], None)


def read_classes(path: str | Path) -> ClassList:
    """Read a spreadsheet, or a file with a name on each line, with or without its id."""
    text = read_text(Path(path))
    if found := re.search(rf"(?m)^.{{{LONGEST_LINE + 1}}}", text):
        number = text.count("\n", 0, found.start()) + 1
        raise FlowtexError(
            f"{path}:{number}: this line has over {LONGEST_LINE:,} characters. "
            "Write the name of class n on line n."
        )
    if (sheet := find_sheet(Path(path), text, _is_header)) and sheet.rows:
        return _of_sheet(sheet, str(path))
    lines = [_without_quotes(line) for line in text.split("\n")]
    filled = [(number, line) for number, line in enumerate(lines, 1) if line]
    if not filled:
        raise FlowtexError(f"{path}: the file is empty. Write the name of class n on line n.")
    if len(filled) == 1 and "," in filled[0][1] and not _with_id(filled[0][1]):
        raise FlowtexError(f"{path}:{filled[0][0]}: write each name on a line of its own.")
    headings = _count_headings([line for _, line in filled])
    # Blank lines keep their ids, but not those that set a heading apart.
    first = filled[headings][0] if headings else 1
    entries = [(f"{path}:{n}", n - first + 1, line) for n, line in filled[headings:]]
    return replace(_from_entries(entries, str(path)), heading=filled[0][1] if headings else None)


def _is_header(cells: list[str]) -> bool:
    others = {*_ID_COLUMNS, *_COLOUR_COLUMNS, "r", "red"}
    return not set(cells).isdisjoint(_NAME_COLUMNS) and not others.isdisjoint(cells)


def _of_sheet(sheet: Spreadsheet, file: str) -> ClassList:
    ids, names, colours = (
        next((column for column in columns if column in sheet.header), None)
        for columns in (_ID_COLUMNS, _NAME_COLUMNS, _COLOUR_COLUMNS)
    )
    parts = next(
        (each for each in ("rgb", ("red", "green", "blue")) if {*each} <= {*sheet.header}), ()
    )
    entries = []
    for place, (line, row) in enumerate(sheet.rows, 1):
        where = f"{file}:{line}"
        if not (name := " ".join(row.get(names or "", "").split())):
            raise FlowtexError(f"{where}: '{names}' is empty. Fill it in, or remove the row.")
        if parts:
            name += " #" + bytes(_number(where, row, part, 255) for part in parts).hex()
        elif colours and (colour := row.get(colours)):
            name += " #" + colour.removeprefix("#")
            if not _COLOURED.fullmatch(name):
                raise FlowtexError(f"{where}: a colour is written like #ff8000, not '{colour}'.")
        entries.append((where, _number(where, row, ids, 65_535) if ids else place, name))
    return ClassList(_without_unlabelled(_classes(entries)), True, file)


def _number(where: str, row: dict[str, str], column: str, most: int) -> int:
    found = re.fullmatch(r"(\d{1,5})([.,]0*)?", cell := row.get(column, ""))
    if not found or int(found[1]) > most:
        raise FlowtexError(f"{where}: '{column}' is '{cell}', not a whole number up to {most:,}.")
    return int(found[1])


def _without_quotes(line: str) -> str:
    """Strip a spreadsheet's quotes and empty cells from a line."""
    line = line.strip().strip(",;").strip()
    if '"' in line:
        separator = next((each for each in ";\t" if each in line), ",")
        line = separator.join(next(csv.reader([line], delimiter=separator)))
    return line


def _count_headings(lines: list[str]) -> int:
    """Count the lines that come before the first class."""
    numbered = [bool(_with_id(line)) for line in lines]
    if sum(numbered) > 1 and all(numbered[numbered.index(True) :]):
        return numbered.index(True)
    titles = [bool(_HEADING.fullmatch(name_key(line))) for line in lines]
    return titles.index(False) if not all(titles) else 0


def _with_id(line: str) -> tuple[int, str] | None:
    if found := _ID_FIRST.fullmatch(line):
        return int(found["id"]), found["name"]
    if found := _ID_LAST.fullmatch(line):
        return int(found["id"]), found["name"] + (found["colour"] or "")
    return None


def _from_entries(entries: list[tuple[str, int, str]], file: str | None) -> ClassList:
    """Make a class list. Each entry has its file and line, its place from 1 and its text."""
    with_ids = [(where, *found) for where, _, text in entries if (found := _with_id(text))]
    numbered = len(with_ids) == len(entries) > 0
    if numbered:
        entries = with_ids
    elif entries and name_key(entries[0][2].partition("#")[0].strip(" ,;")) in _NO_CLASS:
        entries, numbered = [(where, n - 1, text) for where, n, text in entries], True
    elif len(with_ids) > max(1, len(entries) / 2):
        where, _, text = next(entry for entry in entries if not _with_id(entry[2]))
        raise FlowtexError(f"{where}: '{text}' has no id, and most of the other names have one.")
    classes = _without_unlabelled(_classes(entries))
    # A list with colours is matched to a mask by colour, so its ids must not shift.
    return ClassList(classes, numbered or any(each.colour for each in classes.values()), file)


def _without_unlabelled(classes: Legend) -> Legend:
    return {n: each for n, each in classes.items() if name_key(each.name) not in _NO_CLASS}


def _classes(entries: list[tuple[str, int, str]]) -> dict[int, Class]:
    classes: dict[int, Class] = {}
    ids: dict[str, int] = {}
    for where, label, text in entries:
        found = _COLOURED.fullmatch(text)
        new = Class(found[1], parse_colour(found[2])) if found else Class(text)
        if label in classes:
            raise FlowtexError(f"{where}: the id {label} is already '{classes[label].name}'.")
        if (earlier := ids.setdefault(name_key(new.name), label)) != label:
            raise FlowtexError(
                f"{where}: '{new.name}' is already the name of class {earlier}. "
                "Give each class its own name."
            )
        classes[label] = new
    return classes
