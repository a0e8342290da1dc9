"""Store strokes on disk, as an OME-Zarr label image with a file for each painted square.

The files are read and written directly. A square is held in memory as the bytes of its file, and
zarr would ask for every square of a slide to find the few that exist.
"""

import json
import os
import re
import zlib
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, Class, Placement
from flowtex.io.labels.sparse import from_sparse, is_sparse
from flowtex.io.labels.strokes import Grid, PlaneIndex, Square, Strokes
from flowtex.io.sources.location import Location

KEY = "flowtex_strokes"
VERSION = 1
PENDING = ".pending"
"""This file holds an edit until all of it is written, so that a kill never leaves half an edit."""
_OWN_FILE = re.compile(r"\.zattrs|0(/[0-9]+)+")


def is_strokes(labels: Any) -> bool:
    if not isinstance(labels, str | os.PathLike):
        return isinstance(labels, Strokes) or is_sparse(labels)
    path = Location.of(labels).path
    try:
        return path is not None and KEY.encode() in (path / ".zattrs").read_bytes()
    except OSError:
        return False


def read_strokes(labels: Any) -> Strokes:
    """Read strokes as they are now. What is painted afterwards does not change the result."""
    if isinstance(labels, Strokes):
        return labels
    if is_sparse(labels):
        return from_sparse(labels)
    location = Location.of(labels)
    assert location.path
    with location.reading():
        files = _files(location.path)
        attributes = json.loads(files.pop(".zattrs"))
        if attributes[KEY]["version"] > VERSION:
            raise FlowtexError(f"{location.name}: a later flowtex painted these. Upgrade it.")
        planes: dict[PlaneIndex, dict[tuple[int, int], Square]] = {}
        for place, square in _squares(location.path, files):
            planes.setdefault(place[:-2], {})[place[-2], place[-1]] = square
        return Strokes(location.name, _grid(attributes[KEY]), _classes(attributes), planes)


def pending_files(path: Path) -> dict[str, bytes]:
    try:
        listed = json.loads((path / PENDING).read_bytes())
    except FileNotFoundError:
        return {}
    return {name: b64decode(text) for name, text in listed.items() if _OWN_FILE.fullmatch(name)}


def _files(path: Path) -> dict[str, bytes]:
    """Return the attributes and squares by name, as they will be once an edit is finished."""
    files = {".zattrs": (path / ".zattrs").read_bytes()}
    for folder, _, names in os.walk(path / "0"):
        for file in (Path(folder, name) for name in names if name.isdigit()):
            with suppress(FileNotFoundError):  # Erased just now.
                files[file.relative_to(path).as_posix()] = file.read_bytes()
    pending = pending_files(path)
    return {name: each for name, each in (files | pending).items() if each or name not in pending}


def _squares(path: Path, files: Mapping[str, bytes]) -> Iterator[tuple[tuple[int, ...], Square]]:
    for name, content in files.items():
        try:
            square = Square(content)
            painted = bool(square.pixels)
        except (zlib.error, ValueError) as error:
            raise FlowtexError(
                f"{path / name}: this square of the strokes is damaged. Delete it to keep the rest."
            ) from error
        if painted:
            yield tuple(map(int, name.split("/")[1:])), square


def _grid(own: dict[str, Any]) -> Grid:
    given, (height, width) = own["placement"], own["shape"]
    placement = Placement(tuple(given["transform"]), given["crs"], given["unit"])
    placement = replace(placement, base=tuple(given["base"]), turned=given["turned"])
    stack = tuple(Axis(*axis) for axis in own["stack"])
    return Grid(height, width, placement, stack, own["picked"], own["orientation"])


def _classes(attributes: dict[str, Any]) -> dict[int, Class]:
    described, zero = attributes["image-label"], attributes[KEY]["zero"]
    colours = {each["label-value"]: tuple(each["rgba"][:3]) for each in described["colors"]}
    names = {each["label-value"]: each["class"] for each in described["properties"]}
    return {label: Class(name, colours[label], label == zero) for label, name in names.items()}
