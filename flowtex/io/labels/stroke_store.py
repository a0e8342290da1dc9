"""Strokes on disk: an OME-Zarr label image with a file for each painted square.

The files are read and written directly. A square is held in memory as the bytes of its file, and
zarr would ask for every square of a slide to find the few that exist.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, Class, Placement
from flowtex.io.labels.strokes import DTYPE, SIDE, Grid, Plane, Square, Strokes
from flowtex.io.legend import zero_id
from flowtex.io.sinks.palette import colour_of
from flowtex.io.sinks.publish import replacing
from flowtex.io.sources.location import Location
from flowtex.io.units import METRES

KEY = "flowtex_strokes"
VERSION = 1


def is_strokes(labels: Any) -> bool:
    if not isinstance(labels, str | os.PathLike):
        return isinstance(labels, Strokes)
    path = Location.of(labels).path
    try:
        return path is not None and KEY.encode() in (path / ".zattrs").read_bytes()
    except OSError:
        return False


def read_strokes(labels: Strokes | str | os.PathLike[str]) -> Strokes:
    """As they are now. What is painted afterwards does not change the result."""
    if isinstance(labels, Strokes):
        return labels
    location = Location.of(labels)
    assert location.path
    with location.reading():
        attributes = json.loads((location.path / ".zattrs").read_bytes())
        if attributes[KEY]["version"] > VERSION:
            raise FlowtexError(f"{location.name}: a later flowtex painted these. Upgrade it.")
        planes: dict[Plane, dict[tuple[int, int], Square]] = {}
        for place, square in _squares(location.path / "0"):
            planes.setdefault(place[:-2], {})[place[-2], place[-1]] = square
        return Strokes(location.name, _grid(attributes[KEY]), _classes(attributes), planes)


class StrokeStore:
    """Keeps a folder equal to the latest strokes. It has one writer at a time."""

    def __init__(self, path: Path, grid: Grid) -> None:
        """Opens the strokes at `path`, or makes empty ones on `grid`."""
        from filelock import FileLock, Timeout

        self.path = path
        if not os.path.lexists(path):
            with replacing(path) as draft:
                _create(draft, Strokes(str(path), grid))
        elif not is_strokes(path):
            raise FlowtexError(f"{path}: this exists, and holds no strokes. Move it away.")
        self._lock = FileLock(path / ".lock", timeout=0, thread_local=False)
        with self._writing():
            try:
                self._lock.acquire()
            except Timeout:
                raise FlowtexError(f"{path}: another window is painting these strokes.") from None
        self.strokes = read_strokes(path)
        """What is on disk, unless a full disk has interrupted a save."""
        self._interrupted = False

    def save(self, strokes: Strokes) -> None:
        """Write what differs. Each file is renamed into place, so a kill damages none."""
        with self._writing():
            if not (self.path / ".zattrs").exists():  # The folder was moved or deleted.
                _create(self.path, strokes)
                self._interrupted = True
            before = read_strokes(self.path) if self._interrupted else self.strokes
            self._interrupted = True
            if strokes.known != before.known:
                _replace(self.path / ".zattrs", json.dumps(_attributes(strokes)).encode())
            for plane in {*before.planes, *strokes.planes}:
                old, new = before.planes.get(plane, {}), strokes.planes.get(plane, {})
                for place in () if old is new else {*old, *new}:
                    if place not in new:
                        self._file(plane, place).unlink(missing_ok=True)
                    elif new[place] != old.get(place):
                        _replace(self._file(plane, place), new[place].packed)
        self.strokes, self._interrupted = strokes, False

    def close(self, *, keep_empty: bool = True) -> None:
        self._lock.release()
        if not (keep_empty or self.strokes.planes or self._interrupted):
            shutil.rmtree(self.path, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _file(self, plane: Plane, place: tuple[int, int]) -> Path:
        return self.path.joinpath("0", *map(str, (*plane, *place)))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise FlowtexError(f"{self.path}: the strokes cannot be saved ({cause}).") from error


def _replace(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.partial")
    draft.write_bytes(content)
    draft.replace(file)


def _squares(array: Path) -> Iterator[tuple[tuple[int, ...], Square]]:
    for folder, _, names in os.walk(array):
        for file in (Path(folder, name) for name in names if name.isdigit()):
            try:
                square = Square(file.read_bytes())
                painted = bool(square.pixels)
            except FileNotFoundError:  # Erased just now.
                continue
            except (zlib.error, ValueError) as error:
                raise FlowtexError(
                    f"{file}: this square of the strokes is damaged. Delete it to keep the rest."
                ) from error
            if painted:
                yield tuple(map(int, file.relative_to(array).parts)), square


def _create(path: Path, strokes: Strokes) -> None:
    grid = strokes.grid
    array = {
        "zarr_format": 2,
        "shape": [*(axis.size for axis in grid.stack), grid.height, grid.width],
        "chunks": [*(1 for _ in grid.stack), SIDE, SIDE],
        "dtype": DTYPE.str,
        "compressor": {"id": "zlib", "level": 1},
        "fill_value": 0,
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
    }
    files = {".zgroup": {"zarr_format": 2}, ".zattrs": _attributes(strokes), "0/.zarray": array}
    for name, content in files.items():
        _replace(path / name, json.dumps(content).encode())


def _attributes(strokes: Strokes) -> dict[str, Any]:
    """OME-Zarr 0.4's, and under `KEY` what that cannot say."""
    grid, known, placement = strokes.grid, strokes.known, strokes.grid.placement
    unit = {"unit": placement.unit} if placement.unit in METRES else {}
    axes = [
        {"name": axis.name, "type": "time" if axis.role == "t" else "space"}
        | ({"unit": axis.unit} if axis.unit else {})
        for axis in grid.stack
    ]
    axes += [{"name": name, "type": "space", **unit} for name in "yx"]
    scale = [*(axis.step or 1.0 for axis in grid.stack), *placement.pixel_size]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    return {
        "multiscales": [{"version": "0.4", "name": "strokes", "axes": axes, "datasets": [level]}],
        "image-label": {
            "version": "0.4",
            "colors": [{"label-value": n, "rgba": [*colour_of(n, known), 255]} for n in known],
            "properties": [{"label-value": n, "class": each.name} for n, each in known.items()],
        },
        KEY: {
            "version": VERSION,
            "shape": [grid.height, grid.width],
            "placement": asdict(placement),
            "stack": [[axis.name, axis.size, axis.step, axis.unit] for axis in grid.stack],
            "picked": dict(grid.picked),
            "orientation": grid.orientation,
            "zero": zero_id(known),
        },
    }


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
