"""Present a URL as a seekable file, for the libraries that parse headers."""

from collections.abc import Callable
from functools import lru_cache

from fsspec.spec import AbstractBufferedFile

from flowtex.io.sources.location import Location

READ_AHEAD = 2**16


class RemoteFile(AbstractBufferedFile):
    """This is a remote file that reads ahead. Those with the same `header` share small reads."""

    # rasterio keeps its open files in a dict, and fsspec would take any two of one URL as equal.
    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, location: Location, header: Callable[..., bytes] | None = None) -> None:
        self.location, self.header = location, header or lru_cache(maxsize=64)(self._request)
        super().__init__(None, location.name, block_size=READ_AHEAD, size=location.size())

    def _fetch_range(self, start: int, end: int) -> bytes:
        return (self.header if end - start <= 2 * READ_AHEAD else self._request)(start, end)

    def _request(self, start: int, end: int) -> bytes:
        return next(self.location.ranges([(start, end - start)]))
