"""Reading from a web server on loopback that checks a signature, and fails when told to."""

import pickle
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.sources import open_image

SIGNATURE = "sig=top%2Fsecret%2b%7E&until=2030"
KINDS = ["tif", "lzw.tif", "masked.tif", "jp2", "png", "zarr", "sharded.zarr"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name, _, query = self.path.partition("?")
        file = server.folder / unquote(name).lstrip("/")
        server.requests += 1
        mishap = server.mishaps.pop() if server.mishaps else None
        if isinstance(mishap, int) or query != SIGNATURE or not file.is_file():
            return self.send_error(mishap or (404 if query == SIGNATURE else 403))
        data = file.read_bytes()
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        start = int(first) if first else len(data) - int(last)
        body = data[start : int(last) + 1 if first and last else None]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'"{hash(data)}"')
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if mishap == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("flowtex.io.sources.web.PAUSES", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.mishaps, server.requests = tmp_path, [], 0
        server.url = lambda name: f"http://127.0.0.1:{server.server_port}/{name}?{SIGNATURE}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def put(server, tmp_path, geotiff):
    def put(kind, data):
        name, tiles = f"é 1.{kind}", {"tiled": True, "blockxsize": 128, "blockysize": 128}
        if kind == "tif":
            tifffile.imwrite(tmp_path / name, data, tile=(128, 128))
        elif kind == "png":
            Image.fromarray(data).save(tmp_path / name)
        elif kind == "jp2":
            geotiff(data[None], name, driver="JP2OpenJPEG", reversible=True, quality=100)
        elif kind == "lzw.tif":
            geotiff(data[None], name, compress="lzw", **tiles)
        elif kind == "masked.tif":
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
                geotiff(data[None], name, lambda file: file.write_mask(data > 9), **tiles)
        else:
            shards = (256, 256) if "sharded" in kind else None
            zarr.create_array(tmp_path / name, data=data, chunks=(128, 128), shards=shards)
        return server.url(name)

    return put


@pytest.mark.parametrize("kind", KINDS)
def test_a_signed_url_is_read_through_passing_failures(server, put, read, noise, kind):
    data = noise(384, 512)
    url = put(kind, data)
    server.mishaps = [503, "cut", 429]
    source = open_image(url)
    server.mishaps = [503, "cut"]
    assert_array_equal(source.read(Box(100, 100, 300, 300)).pixels[0], data[100:300, 100:300])
    assert not server.mishaps
    pixels, valid, info = read(url)
    assert_array_equal(pixels[0], data)
    assert_array_equal(valid, data > 9 if "masked" in kind else True)
    assert "secret" not in info.name and source.fingerprint() == source.fingerprint()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("status,cause", [(503, "503.*4 tries"), (403, "403.*expired")])
def test_a_lasting_failure_is_named_without_the_signature(server, put, noise, kind, status, cause):
    url = put(kind, noise(384, 512))
    source, server.mishaps = open_image(url), [status] * 1000
    for attempt in (lambda: source.read(Box(370, 500, 380, 510))), (lambda: open_image(url)):
        with pytest.raises(FlowtexError, match=cause) as failure:
            attempt()
        assert "secret" not in "".join(traceback.format_exception(failure.value))


def test_a_missing_file_is_named_without_the_password(server):
    with pytest.raises(FlowtexError, match=r"^http://127[\d.:]+/no\.tif: no such file"):
        open_image(server.url("no.tif").replace("://", "://me:secret@"))


@pytest.mark.parametrize("kind", KINDS[:5])
def test_a_file_replaced_while_it_is_read(put, noise, kind):
    source = open_image(put(kind, noise(384, 512)))
    before, sent_to_a_worker = source.fingerprint(), pickle.dumps(source)
    url = put(kind, noise(384, 512) ^ 1)
    with pytest.raises(FlowtexError, match="changed while it was being read"):
        source.read(source.info.box)
    with pytest.raises(FlowtexError, match="changed while it was being read"):
        pickle.loads(sent_to_a_worker)
    assert open_image(url).fingerprint() != before


@pytest.mark.parametrize("kind", KINDS[:3])
def test_neighbouring_tiles_share_a_request(server, put, noise, kind):
    source = open_image(put(kind, noise(1024, 1024)))
    server.requests = 0
    source.read(source.info.box)
    assert 0 < server.requests <= 4
