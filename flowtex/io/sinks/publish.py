"""Put an output under its name whole or not at all, and never over someone else's work.

A draft is made in a hidden folder beside the output, then renamed. Its writer holds a lock there,
which the system releases however the writer ends, so a folder with a free lock is abandoned.
"""

import contextlib
import errno
import functools
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.sinks.seal import Tail, is_sealed, note_beside, note_for, seal

_PREFIX, _SUFFIX = ".flowtex-", ".partial"
_STORE_MARKS = ("zarr.json", ".zgroup", ".zarray")


def check_place(path: str | os.PathLike[str], tail: Tail | None, *, overwrite: bool) -> None:
    """Raise unless an output may be written at `path`. Nothing is made."""
    with _reporting_errors(path):
        target = _target(path)
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir():
            raise FlowtexError(f"{path}: {folder} is a file, not a folder. Choose another place.")
        _prepare(folder, int(time.monotonic()) // 60)
        _check_replaceable(path, tail, overwrite)


@contextlib.contextmanager
def publishing(
    path: str | os.PathLike[str],
    tail: Tail | None,
    *,
    overwrite: bool,
    note: Mapping[str, Any] | None = None,
) -> Iterator[Path]:
    """Give a path to write a draft at, then seal the draft and move it to `path`.

    A `note` is a record to keep beside the file, with the checksum, and not within it.
    """
    check_place(path, tail, overwrite=overwrite)
    with replacing(path) as draft:
        yield draft
        if note is None:
            seal(draft, tail)
        _check_replaceable(path, tail, overwrite)  # Writing may have taken hours.
        if note is not None:
            text = draft.with_name("note")
            text.write_text(note_for(draft, _target(path), note))
            text.replace(note_beside(_target(path)))


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write a draft at, then move the draft over whatever is at `path`."""
    from filelock import FileLock

    target = _target(path)
    with _reporting_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = _new_folder(target.parent)
        try:
            with FileLock(scratch / "lock"):
                draft = scratch / "work" / "draft"
                draft.parent.mkdir()
                yield draft
                _move(draft, target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def is_store(path: Path) -> bool:
    return any((path / mark).is_file() for mark in _STORE_MARKS)


def _new_folder(parent: Path) -> Path:
    """Make a hidden folder that inherits the permissions of `parent`.

    `tempfile` will not do on Windows. What is drafted in its folders stays private to the owner
    once it is moved, and it retries for hours where it may not write.
    """
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex[:12]}{_SUFFIX}"
    folder.mkdir()
    return folder


def _target(path: str | os.PathLike[str]) -> Path:
    if "://" in str(path):
        raise FlowtexError(f"{path}: outputs cannot be URLs. Write to a folder, then upload it.")
    return Path(os.path.realpath(Path(path).expanduser()))


def _check_replaceable(path: str | os.PathLike[str], tail: Tail | None, overwrite: bool) -> None:
    target = _target(path)
    while (before := _identity(target)) is not None:
        try:
            objection = _objection(target, tail, overwrite)
        except FileNotFoundError:
            continue
        # Another run may have swapped in its own output while this one was being read.
        if _identity(target) == before:
            if objection:
                raise FlowtexError(f"{path}: {objection}")
            return


def _identity(target: Path) -> int | None:
    try:
        return target.stat().st_ino
    except FileNotFoundError:
        return None


def _objection(target: Path, tail: Tail | None, overwrite: bool) -> str | None:
    if target.is_dir():
        if tail is None and not any(target.iterdir()):
            return None
        if not is_store(target):
            return "this is a folder and no zarr store, so it is never replaced. Use another name."
    elif not target.is_file():
        return "this is not an ordinary file. Use another name."
    if overwrite:
        return None
    if not target.stat().st_mode & stat.S_IWUSR:  # A rename would take no notice of that.
        return "this is write-protected. Use another name, or --overwrite to replace it."
    if is_sealed(target, tail):
        return None
    return (
        "this exists, and flowtex did not write it or it has been changed since. "
        "Use another name, or --overwrite to replace it."
    )


def _move(draft: Path, target: Path) -> None:
    """Rename a draft into place. An old folder is moved aside first, as it cannot be replaced."""
    if draft.is_file() and not target.is_dir():
        draft.replace(target)
        return
    while True:
        with contextlib.suppress(FileNotFoundError):
            target.rename(_new_folder(draft.parent) / "old")
        try:
            draft.rename(target)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Another run got there first.
                raise


@functools.lru_cache(maxsize=64)
def _prepare(folder: Path, minute: int) -> None:
    """Check that a folder is writable, and remove its abandoned drafts.

    `minute` is only a key of the cache, so that a batch does this once a minute and not for each
    image.
    """
    # Permission bits do not tell of read-only mounts or network shares; trying does.
    _new_folder(folder).rmdir()
    _sweep(folder)


def _sweep(folder: Path) -> None:
    """Remove the drafts of runs that were killed."""
    from filelock import FileLock

    for scratch in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # A lock's Timeout is an OSError too.
            # Until `work` exists, a live writer may not have taken its lock yet.
            if (scratch / "work").exists() or time.time() - scratch.stat().st_mtime > 60:
                with FileLock(scratch / "lock", timeout=0):
                    shutil.rmtree(scratch / "work", ignore_errors=True)
                shutil.rmtree(scratch)


@contextlib.contextmanager
def _reporting_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise FlowtexError(
                f"{path}: the disk is full. Free some space or write elsewhere, then run again; "
                "what is in the cache is not computed twice."
            ) from error
        raise FlowtexError(
            f"{path}: cannot write here ({error.strerror or error}). Choose another place."
        ) from error
