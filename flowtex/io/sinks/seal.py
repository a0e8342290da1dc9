"""A seal is a checksum inside an output, which shows that flowtex wrote it and nobody changed
it.

It travels with the output and needs no list kept elsewhere. A file ends in it, wrapped in whatever
its format allows there. A zarr store has it among its root attributes. A CSV or GeoPackage has no
such place, and gets a hidden note beside it.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Tail = Callable[[str], bytes]
"""A tail turns a seal into a file's last bytes. Their length must be the same for every seal."""

_PREFIX = "flowtex-checksum:"
BLANK = _PREFIX + "0" * 16
"""What a store's root attributes hold until it is sealed."""
_SEAL = re.compile(_PREFIX.encode() + rb"[0-9a-f]{16}")
_ATTRIBUTES = ("zarr.json", ".zattrs")
_FILE_MANAGERS_FILES = (".DS_Store", "Thumbs.db")


def seal(path: Path, tail: Tail | None) -> None:
    """Add the checksum to a finished draft, and flush it to the disk in case of a power cut."""
    if tail:
        with path.open("ab") as file:
            file.write(tail(_of_file(path)))
    else:
        root = next(path / name for name in _ATTRIBUTES if (path / name).exists())
        root.write_bytes(root.read_bytes().replace(BLANK.encode(), _of_store(path).encode()))
    for part in [path] if tail else filter(Path.is_file, path.rglob("*")):
        with part.open("ab") as file:
            os.fsync(file.fileno())


def note_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def note_for(draft: Path, target: Path, record: Mapping[str, Any]) -> str:
    """Return the text of a draft's note.

    It also lists the old file at `target`, which remains if the run is killed before the rename.
    """
    with draft.open("ab") as file:
        os.fsync(file.fileno())
    files = [draft, target] if _is_noted(target) else [draft]
    seals = {_of_file(each) for each in files}
    return json.dumps({"flowtex": record, "checksums": sorted(seals)})


def _is_noted(path: Path) -> bool:
    note = note_beside(path)
    return path.is_file() and note.is_file() and _of_file(path).encode() in note.read_bytes()


def is_sealed(path: Path, tail: Tail | None) -> bool:
    """Return whether `path` is just as flowtex left it."""
    if tail is None:
        roots = [path / name for name in _ATTRIBUTES if (path / name).is_file()]
        found = _SEAL.search(roots[0].read_bytes()) if roots else None
        return found is not None and found[0].decode() == _of_store(path)
    if _is_noted(path):
        return True
    length = len(tail(BLANK))
    if not path.is_file() or path.stat().st_size < length:
        return False
    with path.open("rb") as file:
        file.seek(-length, os.SEEK_END)
        ending = file.read()
    return _SEAL.search(ending) is not None and ending == tail(_of_file(path, length))


def seal_of(content: bytes) -> str:
    """Return the seal of a file that holds `content`."""
    return _PREFIX + hashlib.sha256(content).hexdigest()[:16]


def _of_file(path: Path, less: int = 0) -> str:
    """Return the seal of a file without its last `less` bytes."""
    digest, length = hashlib.sha256(), path.stat().st_size - less
    with path.open("rb") as file:
        while block := file.read(min(length - file.tell(), 1 << 20)):
            digest.update(block)
    return _PREFIX + digest.hexdigest()[:16]


def _of_store(path: Path) -> str:
    digest = hashlib.sha256()
    for name in sorted(part.relative_to(path).as_posix() for part in path.rglob("*")):
        part = path / name
        if part.name in _FILE_MANAGERS_FILES:
            continue
        digest.update(os.fsencode(name))
        if name in _ATTRIBUTES:
            digest.update(_SEAL.sub(b"", part.read_bytes()))
        elif part.is_file():
            digest.update(_of_file(part).encode())
    return _PREFIX + digest.hexdigest()[:16]
