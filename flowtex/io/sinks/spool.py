"""Setting bytes aside, for formats that want them in another order than they are made in."""

import threading
from typing import BinaryIO


class Spool:
    """A file that any thread may add to or read from."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()

    def put(self, data: bytes | bytearray) -> tuple[int, int]:
        with self._lock:
            start = self._file.seek(0, 2)
            self._file.write(data)
        return start, len(data)

    def get(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)
