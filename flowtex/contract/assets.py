"""Large files that nodes read, such as a network's weights."""

import hashlib
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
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
    """The type of a parameter that names a file or a folder. Keys follow its content, not its path.

    Only the path travels to workers, so it must lie on a disk that they share.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.exists():
            raise ValueError("should name a file or a folder that exists")
        self.content = _content(self.path)

    def load(self, loader: Callable[..., T], *arguments: Hashable) -> T:
        """`loader(path, *arguments)`, called once a process. Threads share what it gives.

        A loader is known by its code, so pass it any setting as one of the `arguments`.
        """
        key = self.content, getattr(loader, "__code__", loader), arguments
        with _loading:
            if key not in _loaded:
                if not self.path.exists() or _content(self.path) != self.content:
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


def _content(path: Path) -> str:
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    stats = ((file, file.stat()) for file in files)
    return digest(
        [
            (
                file.relative_to(path).as_posix(),
                _hashed(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns),
            )
            for file, s in stats
        ]
    )


@lru_cache(maxsize=1024)
def _hashed(file: Path, *version: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
