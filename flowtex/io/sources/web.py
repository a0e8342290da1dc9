"""Read files over HTTP, with retries. Signed URLs are sent unchanged, and kept out of errors."""

import asyncio
import atexit
import errno
from typing import Any
from urllib.parse import quote

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

PAUSES = (0.2, 0.5, 1.5, 4.0)
"""The seconds to wait before each further try."""
VERSIONS = ("ETag", "Last-Modified")
TRANSIENT = (408, 429, 500, 502, 503, 504)


class Reply(bytes):
    facts: dict[str, Any]
    """The size and version of the whole file."""


async def _client(**options: Any) -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=60)
    session = aiohttp.ClientSession(timeout=timeout, **options)
    atexit.register(HTTPFileSystem.close_session, None, session)  # zarr would leave it open.
    return session


class WebFiles(HTTPFileSystem):
    """These are files on a web server. `query` goes with every request, as a signed URL needs."""

    def __init__(self, query: str = "", **options: Any) -> None:
        super().__init__(encoded=True, get_client=_client, **options)
        self.query = query

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        # HEAD would fail on a URL that is signed for GET.
        return {"name": url, "type": "file", **(await self._cat_file(url, 0, 1)).facts}

    async def _cat_file(self, url: str, start: Any = None, end: Any = None, **_: Any) -> Reply:
        for pause in (*PAUSES, 0):
            try:
                return await self._request(url, start, end)
            except ConnectionError as error:
                cause = error.strerror or str(error)
            except (aiohttp.ClientError, TimeoutError) as error:  # Their text may quote the URL.
                cause = getattr(error, "strerror", None) or type(error).__name__
            await asyncio.sleep(pause)
        raise OSError(f"{cause}, in {len(PAUSES) + 1} tries")

    async def _request(self, url: str, start: int | None, end: int | None) -> Reply:
        headers = {"Accept-Encoding": "identity"}
        if start is not None and start < 0:
            headers["Range"] = f"bytes={start}"
        elif start is not None:
            headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
        url = quote(f"{url}?{self.query}" if self.query else url, safe="%/:?#[]@!$&'()*+,;=~")
        async with (await self.set_session()).get(self.encode_url(url), headers=headers) as reply:
            answer = f"the server answers {reply.status} {reply.reason}"
            if reply.status in TRANSIENT:
                raise ConnectionError(answer)
            if reply.status in (401, 403):
                raise PermissionError(f"{answer}; a signed link may have expired")
            if reply.status >= 400 and reply.status != 416:
                raise OSError(errno.ENOENT if reply.status == 404 else errno.EIO, answer)
            whole = reply.status == 200
            if whole and (start or (end and reply.content_length is None)):
                raise OSError("the server does not send byte ranges; download the file")
            size = reply.content_length if whole else reply.headers["Content-Range"].split("/")[1]
            count = end and min(end, int(size or end)) if whole else None
            data = Reply(await (reply.content.readexactly(count) if count else reply.read()))
            version = {key: reply.headers[key] for key in VERSIONS if key in reply.headers}
            data.facts = version | {"size": int(size or 0)}
            return data
