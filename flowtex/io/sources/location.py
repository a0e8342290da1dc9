"""Read bytes from a path or a URL, and turn any failure into a message that names the file."""

import os
import re
import uuid
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, Any, Self

from flowtex.errors import FlowtexError, suggest

LARGEST_GAP = 4096
MOST_NAMED = 12
VERSION_KEYS = ("ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")
"""Object stores and web servers change these items of metadata when a file changes."""


@dataclass(frozen=True)
class Location:
    name: str
    """The name as the user gave it, less a URL's password and query, which may be secret."""
    address: str = field(repr=False)
    """A URL or an absolute path, so that a worker finds the same file."""
    member: str = ""
    """The part of the name that picks something inside the file, as in `scene.nc/ndvi`."""

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        given = local = os.fspath(path)
        if given.startswith("file://"):
            from urllib.request import url2pathname

            local = url2pathname(given.removeprefix("file://"))
        if "://" in local:
            return cls(re.sub(r"(?<=://)[^/]*@", "", given.partition("?")[0]), given)
        whole = Path(local).expanduser().absolute()
        file = next(filter(os.path.isfile, whole.parents), whole)
        return cls(given, str(file), "/".join(whole.parts[len(file.parts) :]))

    @property
    def suffix(self) -> str:
        return PurePath(self.path or self.name.partition("::")[0]).suffix.lower()

    def local(self, kind: str) -> Path:
        """Return the local path, or raise an error that this `kind` of file must be downloaded."""
        if not self.path:
            raise FlowtexError(f"{self.name}: {kind} must be local. Download it.")
        return self.path

    def choose(self, names: Sequence[str], number: int | None = None) -> int:
        """Return which of the file's images or layers is meant, by `member` or else by `number`."""
        if self.member and self.member in names:
            return names.index(self.member)
        if not self.member and (len(names) == 1 if number is None else 0 <= number < len(names)):
            return number or 0
        if not names:
            raise FlowtexError(f"{self.name}: it holds nothing that flowtex can read.")
        file = PurePath(self.name).parents[self.member.count("/")] if self.member else self.name
        listed = ", ".join(names[:MOST_NAMED]) + (" and more" if names[MOST_NAMED:] else "")
        example = str(file).rstrip("/\\") + f"/{names[0]}"
        raise FlowtexError(f"{self.name}: the file holds {listed}. Name one, such as {example}.")

    @cached_property
    def path(self) -> Path | None:
        return None if "://" in self.address else Path(self.address)

    @property
    def on_the_web(self) -> bool:
        return self.address.startswith(("http://", "https://"))

    def is_folder(self) -> bool:
        if self.path:
            return self.path.is_dir()
        # Web servers need not list folders, so there only the name can tell.
        return ".zarr/" in f"{self.name}/" or (not self.on_the_web and self._files.isdir(self._key))

    def sidecars(self) -> tuple[str, ...]:
        """List what GDAL finds beside an image: a world file, an `.aux.xml`, overviews, a mask."""
        if not (path := self.path) or not (suffix := path.suffix):
            return ()
        stem = self.address.removesuffix(suffix)
        worlds = [(stem, end) for end in (".wld", f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w")]
        names = [*worlds, *((self.address, end) for end in (".aux.xml", ".ovr", ".msk"))]
        files = (start + spelt for start, end in names for spelt in (end.lower(), end.upper()))
        return tuple(filter(os.path.isfile, files))

    def size(self) -> int:
        return self.path.stat().st_size if self.path else self._opened["size"]

    def open(self) -> IO[bytes]:
        if self.path:
            return self.path.open("rb")
        from flowtex.io.sources.remote_file import RemoteFile

        return RemoteFile(self)

    def ranges(self, spans: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        """Yield the bytes at each `(offset, count)`."""
        if spans and self.path:
            with self.open() as file:
                for offset, count in spans:
                    file.seek(offset)
                    yield file.read(count)
        elif spans:
            yield from self._remote_ranges(spans)

    def _remote_ranges(self, spans: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        """Fetch byte ranges from a server. Neighbours share a request, and all go out at once."""
        from fsspec.utils import merge_offset_ranges

        wanted = [self._key] * len(spans), [span[0] for span in spans], list(map(sum, spans))
        keys, starts, ends = merge_offset_ranges(*wanted, max_gap=LARGEST_GAP)
        opened, files = _version(self._opened), self._files
        replies = files.cat_ranges(keys, starts, ends)
        # A web server tells the version with each reply. Others are asked afterwards.
        seen = [reply.facts for reply in replies if hasattr(reply, "facts")]
        if any(_version(facts) != opened for facts in seen or [files.info(self._key)]):
            raise FlowtexError(f"{self.name} changed while it was being read. Run again.")
        for offset, count in spans:
            if isinstance(data := replies[run := bisect(starts, offset) - 1], Exception):
                raise data
            yield data[offset - starts[run] : offset - starts[run] + count]

    def version(self) -> list[tuple[Any, ...]]:
        """Return facts that change whenever the file, or any file in the folder, does."""
        if self.path:
            files = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
            stats = zip(files, map(Path.stat, files), strict=True)
            return [
                (str(f / self.member), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in stats
            ]
        if not self.is_folder():
            entries = [self._opened]
        elif self.on_the_web:
            entries = []
        else:
            entries = list(self._files.find(self._key, detail=True).values())
        if not entries or not all(entry.keys() & VERSION_KEYS for entry in entries):
            return [(self._unique,)]  # No change could be noticed, so no other run may reuse it.
        return [(entry["name"], *_version(entry)) for entry in entries]

    @cached_property
    def _opened(self) -> dict[str, Any]:
        """A remote file's size and version when first asked for. They travel to the workers."""
        return dict(self._files.info(self._key))

    @cached_property
    def _unique(self) -> str:
        return uuid.uuid4().hex

    @property
    def _files(self) -> Any:
        if self.on_the_web:
            from flowtex.io.sources.web import WebFiles

            return WebFiles()
        import fsspec

        return fsspec.url_to_fs(self.address, use_listings_cache=False)[0]

    @property
    def _key(self) -> str:
        """The path within the file system `_files`.

        Of `zip://a.tif::s3://b/a.zip`, it is the start.
        """
        return self.address if self.on_the_web else self.address.partition("::")[0]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn any error within into a message about this file.

        Decoders raise all kinds of exception on damaged bytes.
        """
        try:
            yield
        except FlowtexError:
            raise
        except FileNotFoundError as error:
            raise FlowtexError(f"{self.name}: no such file.{self._similar_name()}") from error
        except ModuleNotFoundError as error:
            raise FlowtexError(
                f"{self.name}: cannot be read ({error}). In flowtex's folder, run: "
                f'pip install ".[{"microscopy" if self.path else "s3"}]"'
            ) from error
        except MemoryError as error:
            raise FlowtexError(f"{self.name}: there is not enough memory to decode it.") from error
        except Exception as error:
            original = error.__cause__ or error if "previous exception" in str(error) else error
            cause = getattr(original, "strerror", None) or str(original) or type(original).__name__
            if not self.path or isinstance(error, PermissionError):
                raise FlowtexError(f"{self.name}: cannot be read ({cause}).") from error
            raise damaged(self.name, cause) from error

    def _similar_name(self) -> str:
        beside = self.path.parent.glob("*") if self.path else ()
        hint = suggest(PurePath(self.name).name, (file.name for file in beside))
        return f" {hint}" if hint.startswith("Did") else ""


def _version(facts: dict[str, Any]) -> tuple[Any, ...]:
    return facts.get("size"), next((facts[key] for key in VERSION_KEYS if key in facts), None)


def damaged(name: str, cause: str) -> FlowtexError:
    return FlowtexError(
        f"{name}: the file is damaged or truncated ({cause}). Copy or export it again."
    )
