"""The cache folder: its entries, who is using them, and eviction.

An entry is a folder named by its key, holding a zarr array or a file of values. A run lists its
keys in a lease and holds that lease's lock, which the system frees however the run ends.

Whoever writes adds one byte to a ledger for each 4 kB, so the ledger's length tells how full the
cache is, with no lock and no look at the entries.
"""

import errno
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import xarray as xr
from filelock import FileLock, Timeout

from flowtex.contract.window import cells
from flowtex.errors import FlowtexError
from flowtex.graph import archive
from flowtex.io.memory import LRUCache
from flowtex.store.environment import Environment, environment

VALUES = "values.npz"
_LEDGER_UNIT = 4096
_LOW_WATER = 0.9
"""The share of the limit that a full cache is pruned to, so that few runs have to prune."""

_KEY = re.compile(r"[0-9a-f]{32}")
_OWN_FILE = re.compile(r"zarr\.json|values\.npz|c(\.\d+)+|.*\.[0-9a-f]{32}\.partial")
_SCRATCH = "flowtex-scratch-"


@dataclass(frozen=True)
class Entry:
    key: str
    files: tuple[Path, ...]
    size: int
    used: float


@dataclass(frozen=True)
class Cache:
    root: Path
    limit: int | None = None
    environments: tuple[Environment, ...] = field(default_factory=lambda: (environment(),))
    """The libraries and processors of all the machines that compute. They are part of every key."""
    features: LRUCache | None = None
    """A preview keeps its features in this memory, as most take longer to write than to make."""
    samples: LRUCache | None = None
    """It keeps their sampled values apart, so that viewing a large region does not evict them."""

    @classmethod
    def at(cls, folder: str | os.PathLike[str] | None = None, limit: int | None = None) -> "Cache":
        folder = folder or os.environ.get("FLOWTEX_CACHE") or platformdirs.user_cache_dir("flowtex")
        return cls(Path(folder).expanduser().absolute(), limit)

    def entry(self, key: str) -> Path:
        return self.root / "entries" / key

    def has(self, key: str) -> bool:
        return (self.entry(key) / VALUES).exists()

    def load(self, key: str) -> list[xr.Dataset] | None:
        """Return the values under a key, or None if they are absent or damaged."""
        try:
            return archive.unpack(self.entry(key) / VALUES)
        except (OSError, *archive.UNPACK_ERRORS):
            return None

    def save(self, key: str, values: Sequence[xr.Dataset]) -> None:
        self.put(key, VALUES, lambda draft: archive.write(draft, {}, values))

    def put(self, key: str, name: str, write: Callable[[Path], object]) -> None:
        """Add a file to an entry. `write` fills a draft, which is renamed once it is whole."""
        draft = self.entry(key) / f"{name}.{uuid.uuid4().hex}.partial"
        with self.writing():
            draft.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # Evicted at once, or there is no ledger yet.
                write(draft)
                size = draft.stat().st_size
                draft.replace(draft.with_name(name))
                with os.fdopen(os.open(self._ledger, os.O_WRONLY | os.O_APPEND), "wb") as ledger:
                    ledger.write(bytes(cells(size, _LEDGER_UNIT)))

    def trim(self, spare: Collection[str] = ()) -> None:
        """Prune if the cache may have outgrown its limit."""
        if self.limit is None:
            return
        with suppress(FileNotFoundError):
            if self._ledger.stat().st_size * _LEDGER_UNIT <= self.limit:
                return
        self.prune(int(self.limit * _LOW_WATER), spare)

    @property
    def _ledger(self) -> Path:
        return self.root / "leases" / "ledger"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn any `OSError` in the block into a message that says what to do about the cache."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise FlowtexError(
                    f"{self.root}: the cache's disk is full ({error.strerror}). Free some space "
                    "and run the same command to resume, or choose another folder with --cache."
                ) from None
            raise FlowtexError(
                f"{self.root}: cannot write the cache here ({error.strerror}). "
                "Choose another folder with --cache."
            ) from None

    @contextmanager
    def lease(self) -> Iterator["Lease"]:
        """Give a run a lease, whose keys no process evicts until the block ends."""
        listing = self.root / "leases" / f"{uuid.uuid4().hex}.keys"
        lock = FileLock(listing.with_suffix(".lock"), thread_local=False)
        with self.writing(), self.exclusive():
            listing.touch()
            lock.acquire()
        try:
            yield Lease(self, listing)
        finally:
            lock.release()
            with suppress(OSError):
                listing.unlink()
                listing.with_suffix(".lock").unlink()

    def entries(self) -> list[Entry]:
        """List the entries, least recently used first, without files that are not flowtex's."""
        found = []
        for folder in (self.root / "entries").glob("*"):
            if _KEY.fullmatch(folder.name) and not folder.is_symlink():
                with suppress(OSError):
                    own = [file for file in os.scandir(folder) if _OWN_FILE.fullmatch(file.name)]
                    size = sum(file.stat().st_size for file in own)
                    files = tuple(Path(file.path) for file in own)
                    found.append(Entry(folder.name, files, size, folder.stat().st_mtime))
        return sorted(found, key=lambda entry: entry.used)

    def prune(self, limit: int, spare: Collection[str] = ()) -> list[Entry]:
        """Evict until at most `limit` bytes are left, sparing what any run is using."""
        evicted: list[Entry] = []
        if not (self.root / "entries").is_dir():
            return evicted
        with self.writing(), self.exclusive():
            leased, entries = self._leased().union(spare), self.entries()
            size = sum(entry.size for entry in entries)
            for entry in entries:
                if (size > limit or limit == 0) and entry.key not in leased:
                    for file in entry.files:
                        file.unlink(missing_ok=True)
                    with suppress(OSError):  # Someone else's file is in it.
                        self.entry(entry.key).rmdir()
                    size -= entry.size
                    evicted.append(entry)
            self._ledger.write_bytes(bytes(cells(size, _LEDGER_UNIT)))
        return evicted

    def exclusive(self) -> FileLock:
        (self.root / "leases").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "leases" / "flowtex.lock")

    def _leased(self) -> set[str]:
        """Return the keys of live runs. The leases of killed ones are removed."""
        keys: set[str] = set()
        for listing in (self.root / "leases").glob(f"{'[0-9a-f]' * 32}.keys"):
            try:
                with FileLock(listing.with_suffix(".lock"), timeout=0):
                    listing.unlink(missing_ok=True)
                listing.with_suffix(".lock").unlink(missing_ok=True)
            except (Timeout, PermissionError):
                with suppress(FileNotFoundError):
                    keys |= set(listing.read_text().split())
        return keys


@dataclass(frozen=True)
class Lease:
    cache: Cache
    listing: Path
    keys: set[str] = field(default_factory=set)

    def hold(self, keys: Iterable[str]) -> None:
        """Mark keys as just used, and keep them from eviction."""
        if new := set(keys) - self.keys:
            self.keys.update(new)
            with self.cache.writing(), self.cache.exclusive(), self.listing.open("a") as file:
                for key in new:
                    print(key, file=file)
                    with suppress(FileNotFoundError):
                        os.utime(self.cache.entry(key))

    def clear(self) -> None:
        self.keys.clear()
        with suppress(FileNotFoundError):
            os.truncate(self.listing, 0)


@contextmanager
def scratch_cache() -> Iterator[Cache]:
    """Make a cache for one run. Those that killed runs left behind are swept up first."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*/held"):
        with suppress(OSError):
            FileLock(lock.with_name("lock"), timeout=0).acquire().lock.release()
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, "lock"), thread_local=False),
    ):
        Path(folder, "held").touch()
        yield Cache(Path(folder))
