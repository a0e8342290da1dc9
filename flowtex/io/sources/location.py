"""Bytes at a path or URL, and what goes wrong in getting them."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from flowtex.errors import FlowtexError, suggest

LARGEST_GAP = 4096
VERSION_KEYS = ("ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")
"""What object stores and web servers change when a file changes."""


@dataclass(frozen=True)
class Location:
    name: str
    """As the user gave it."""
    address: str
    """A URL or an absolute path, which means the same on a worker."""

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        name = os.fspath(path)
        local = name.removeprefix("file://")
        return cls(name, name if "://" in local else str(Path(local).expanduser().absolute()))

    @property
    def path(self) -> Path | None:
        return None if "://" in self.address else Path(self.address)

    def is_folder(self) -> bool:
        if self.path:
            return self.path.is_dir()
        # Web servers need not list folders, so there only the name can tell.
        return ".zarr/" in f"{self.address}/" or (
            not self.address.startswith("http") and self._remote().isdir(self.address)
        )

    def size(self) -> int:
        return self.path.stat().st_size if self.path else self._remote().size(self.address)

    def open(self) -> IO[bytes]:
        if self.path:
            return self.path.open("rb")
        return self._remote().open(self.address, block_size=1 << 16, cache_type="blockcache")

    def ranges(self, spans: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        """The bytes at each `(offset, count)`."""
        if not self.path:
            yield from self._remote_ranges(spans)
        elif spans:
            with self.open() as file:
                for offset, count in spans:
                    file.seek(offset)
                    yield file.read(count)

    def _remote_ranges(self, spans: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        """Each request costs a round trip, so neighbours share one and all go out at once."""
        runs: list[list[tuple[int, int]]] = []
        for span in spans:
            if runs and 0 <= span[0] - sum(runs[-1][-1]) < LARGEST_GAP:
                runs[-1].append(span)
            else:
                runs.append([span])
        starts, ends = [run[0][0] for run in runs], [sum(run[-1]) for run in runs]
        replies = self._remote().cat_ranges([self.address] * len(runs), starts, ends)
        for run, start, end, data in zip(runs, starts, ends, replies, strict=True):
            if isinstance(data, Exception):
                raise data
            if len(data) != end - start:
                raise OSError("the server does not send byte ranges; download the file")
            yield from (data[offset - start : offset - start + count] for offset, count in run)

    def version(self) -> list[tuple[Any, ...]]:
        """Facts that change whenever the file, or any file in the folder, does."""
        if self.path:
            files = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
            stats = zip(files, map(Path.stat, files), strict=True)
            return [(str(file), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats]
        store, folder = self._remote(), self.is_folder()
        if folder and self.address.startswith("http"):
            entries = []
        elif folder:
            entries = list(store.find(self.address, detail=True).values())
        else:
            entries = [store.info(self.address)]
        if not entries or not all(entry.keys() & VERSION_KEYS for entry in entries):
            return [(uuid.uuid4().hex,)]  # No change could be noticed, so nothing may be reused.
        return [tuple(map(entry.get, ("name", "size", *VERSION_KEYS))) for entry in entries]

    def _remote(self) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.address, use_listings_cache=False)[0]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report any failure as this file's: decoders raise all kinds of error on bad bytes."""
        try:
            yield
        except FlowtexError:
            raise
        except FileNotFoundError as error:
            raise FlowtexError(f"{self.name}: no such file.{self._nearest()}") from error
        except MemoryError as error:
            raise FlowtexError(f"{self.name}: there is not enough memory to decode it.") from error
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if not self.path or isinstance(error, PermissionError | NotADirectoryError):
                raise FlowtexError(f"{self.name}: cannot be read ({cause}).") from error
            raise damaged(self.name, cause) from error

    def _nearest(self) -> str:
        if not self.path or not self.path.parent.is_dir():
            return ""
        hint = suggest(self.path.name, (file.name for file in self.path.parent.iterdir()))
        return f" {hint}" if hint.startswith("Did") else ""


def damaged(name: str, cause: str) -> FlowtexError:
    return FlowtexError(
        f"{name}: the file is damaged or truncated ({cause}). Copy or export it again."
    )
