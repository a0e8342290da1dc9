"""This module writes strokes to their folder as they are painted."""

import json
import os
import shutil
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.labels.stroke_files import (
    KEY,
    PENDING,
    VERSION,
    is_strokes,
    pending_files,
    read_strokes,
)
from flowtex.io.labels.strokes import DTYPE, SIDE, Grid, Strokes
from flowtex.io.legend import zero_id
from flowtex.io.sinks.palette import colour_of
from flowtex.io.sinks.publish import replacing
from flowtex.io.units import METRES

COPIED = ".imported"
"""This file, in a folder of strokes, lists the fingerprints of the labels that were copied in."""


class StrokeStore:
    """A store keeps a folder equal to the latest strokes. It has one writer at a time."""

    def __init__(self, path: Path, grid: Grid) -> None:
        """Open the strokes at `path`. If there are none, the first `save` makes the folder."""
        from filelock import FileLock

        self.path, self.exists = path, os.path.lexists(path)
        self._lock = FileLock(path / ".lock", timeout=0, thread_local=False)
        self.strokes = Strokes(str(path), grid)
        """These strokes are on disk, unless a full disk has interrupted a save."""
        self._interrupted = False
        if self.exists:
            if not is_strokes(path):
                raise FlowtexError(f"{path}: this exists, and holds no strokes. Move it away.")
            self._lock_folder()
            self.strokes = read_strokes(path)

    def save(self, strokes: Strokes) -> None:
        """Write the files that differ from those on the disk.

        They all go into the one file `PENDING` first, so a crash never leaves half of an edit.
        """
        with self._writing():
            if not self.exists:
                self._make_folder()
            if not (self.path / ".zattrs").exists():  # The folder was moved or deleted.
                _create(self.path, strokes)
                self._interrupted = True
            _apply_pending(self.path)
            before = read_strokes(self.path) if self._interrupted else self.strokes
            self._interrupted = True
            if changes := _changes(before, strokes):
                listed = {name: b64encode(content).decode() for name, content in changes.items()}
                _replace(self.path / PENDING, json.dumps(listed).encode())
                _apply_pending(self.path)
        self.strokes, self._interrupted = strokes, False

    def has_copied(self, fingerprint: str) -> bool:
        return (self.path / COPIED).exists() and fingerprint in (self.path / COPIED).read_text()

    def record_copy(self, fingerprint: str) -> None:
        if self.exists:
            with self._writing(), (self.path / COPIED).open("a") as record:
                print(fingerprint, file=record)

    def close(self, *, keep_empty: bool = True) -> None:
        self._lock.release()
        needed = self.strokes.planes or self._interrupted or (self.path / COPIED).exists()
        if self.exists and not (keep_empty or needed):
            shutil.rmtree(self.path, ignore_errors=True)

    def _make_folder(self) -> None:
        if os.path.lexists(self.path):
            raise FlowtexError(
                f"{self.path}: another window has painted these strokes since this one opened "
                "them, so this edit is not saved. Close both, and open the image again."
            )
        with replacing(self.path) as draft:
            _create(draft, self.strokes)
        self._lock_folder()
        self.exists = True

    def _lock_folder(self) -> None:
        from filelock import Timeout

        with self._writing():
            try:
                self._lock.acquire()
            except Timeout:
                message = f"{self.path}: another window is painting these strokes."
                raise FlowtexError(message) from None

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


def _changes(before: Strokes, after: Strokes) -> dict[str, bytes]:
    """Return the new content of each file that differs. It is empty for a file to delete."""
    changes = {}
    if (after.known, after.grid) != (before.known, before.grid):
        changes[".zattrs"] = json.dumps(_attributes(after)).encode()
    for plane in {*before.planes, *after.planes}:
        old, new = before.planes.get(plane, {}), after.planes.get(plane, {})
        for corner in () if old is new else {*old, *new}:
            if new.get(corner) != old.get(corner):
                name = "/".join(map(str, (0, *plane, *corner)))
                changes[name] = new[corner].packed if corner in new else b""
    return changes


def _apply_pending(path: Path) -> None:
    """Write each file of the pending edit to its place, and delete the record of that edit."""
    for name, content in pending_files(path).items():
        if content:
            _replace(path / name, content)
        else:
            (path / name).unlink(missing_ok=True)
    (path / PENDING).unlink(missing_ok=True)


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
    """Return the attributes of OME-Zarr 0.4, with flowtex's own under `KEY`."""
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
