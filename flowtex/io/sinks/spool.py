"""Hold data in a temporary file, for formats that store it in another order than it is made."""

import threading
from pathlib import Path


class Spool:
    """A spool is a temporary file that any thread may add to or read from. Closing removes it."""

    def __init__(self, draft: Path) -> None:
        self._path = draft.with_name("spool")
        self._file, self._lock = self._path.open("w+b"), threading.Lock()

    def put(self, data: bytes | bytearray) -> tuple[int, int]:
        """Add `data`, and return its start and length."""
        with self._lock:
            return self._file.seek(0, 2), self._file.write(data)

    def get(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)

    def close(self) -> None:
        self._file.close()
        self._path.unlink()
