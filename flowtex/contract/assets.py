"""Let nodes name large files, such as a network's weights, and load each only once."""

import hashlib
import os
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import CoreSchema, core_schema

from flowtex.contract.fingerprint import digest
from flowtex.errors import FlowtexError

T = TypeVar("T")
MOST_LOADED = 4
_loaded: dict[Hashable, Any] = {}
_loading = threading.Lock()


class Asset:
    """An asset is a parameter that names a file or a folder, such as a network's weights.

    Cache keys depend on its content, not on its path. Only the path is sent to workers, so it must
    lie on a disk that they share. A subclass may find its `path` and `content` lazily, as one that
    is downloaded does.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.exists():
            raise ValueError(
                "should name a file or a folder that exists. If that has moved, give its new path "
                "with --set NODE.PARAMETER=PATH."
            )
        self.content = self.hash_files()

    def files(self) -> list[Path]:
        """Return the files that count as its content."""
        if self.path.is_dir():
            return sorted(filter(Path.is_file, self.path.rglob("*")))
        return [self.path]

    def hash_files(self, files: list[Path] | None = None) -> str:
        """Return a hash of the asset's content.

        Parameters
        ----------
        files
            The files to hash. By default they are those that `files` lists.
        """
        hashes = []
        for file in self.files() if files is None else files:
            stat = file.stat()
            version = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            name = Path(os.path.relpath(file, self.path)).as_posix()
            hashes.append((name, _hashed(file, *version)))
        return digest(hashes)

    def memory(self) -> int:
        """Return the bytes of memory that the asset takes once it is loaded."""
        return sum(file.stat().st_size for file in self.files())

    def pinned(self) -> str | None:
        """Return a parameter value that names exactly this content, such as a name with a hash.

        A model stores that value. If it is None and the model carries no copy, the model stores the
        path, and checks a file with other content by comparing what the node computes from it.
        """
        return None

    def carried_files(self) -> Mapping[str, Traversable]:
        """Return the files of which a model file carries a copy, by name, with the main one first.

        The class must then open a path within that zip, such as `model.ftx/files/1/NAME`.
        """
        return {}

    def pixel_size(self) -> tuple[float, str] | None:
        """Return the pixel size that it was made for, if any, such as `(0.5, "micrometer")`."""
        return None

    def magnification(self) -> int:
        """Return how many times each pixel of the image is repeated along y and x for its node."""
        return 1

    def self_test(self) -> list[str]:
        """Run any test that the files include, and return lines for `flowtex check` to print."""
        return []

    def load(self, loader: Callable[..., T], *arguments: Hashable) -> T:
        """Return `loader(path, *arguments)`, which is called once in each process.

        Threads share the result.

        Parameters
        ----------
        loader
            A function that reads the file. It is recognised by its code, so it must not close over
            any setting.
        *arguments
            Further arguments for the loader.
        """
        key = self.content, getattr(loader, "__code__", loader), arguments
        with _loading:
            if key not in _loaded:
                if not self.path.exists() or self.hash_files() != self.content:
                    raise FlowtexError(f"{self.path} has changed since the graph was loaded")
                _loaded[key] = loader(self.path, *arguments)
                if len(_loaded) > MOST_LOADED:
                    del _loaded[next(iter(_loaded))]
            return _loaded[key]

    def __repr__(self) -> str:
        return f"Asset({self.content})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Asset) and other.content == self.content

    def __hash__(self) -> int:
        return hash(self.content)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


@lru_cache(maxsize=1024)
def _hashed(file: Path, *version: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
