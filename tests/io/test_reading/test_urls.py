"""Reading by window from an S3 server that the test starts on loopback."""

import logging
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec.config
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.sources import open_image


class Bucket:
    def __init__(self, endpoint):
        import boto3

        self.endpoint = endpoint
        self.client = boto3.client("s3", endpoint_url=endpoint)
        self.sent = 0

    def put(self, path):
        for file in [path] if path.is_file() else filter(lambda f: f.is_file(), path.rglob("*")):
            key = file.relative_to(path.parent).as_posix()
            self.client.put_object(
                Bucket="images", Key=key, Body=file.read_bytes(), ACL="public-read"
            )
        return f"s3://images/{path.name}"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    pytest.importorskip("moto", reason="needs the dev extra, which has a server for S3")
    import s3fs
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    s3 = create_backend_app("s3")

    def counting(environ, start_response):
        body = b"".join(s3(environ, start_response))
        bucket.sent += len(body)
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counting, threaded=True)
    endpoint = f"http://127.0.0.1:{server.server_port}"
    nowhere = str(tmp_path_factory.mktemp("aws") / "none")
    with pytest.MonkeyPatch.context() as patch:
        # Everything a client could look up is given, so that none asks anyone else.
        for name, value in {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": nowhere,
            "AWS_SHARED_CREDENTIALS_FILE": nowhere,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        patch.delenv("AWS_PROFILE", raising=False)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        bucket = Bucket(endpoint)
        bucket.client.create_bucket(Bucket="images")
        yield bucket
        server.shutdown()
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("kind", ["tif", "zarr"])
@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_window_fetches_little_more_than_itself(bucket, tmp_path, noise, geotiff, kind, scheme):
    data, path = noise(1, 1536, 1536), tmp_path / f"{scheme}.{kind}"
    if kind == "tif":
        geotiff(data, path.name, tiled=True, compress="zstd")
    else:
        zarr.create_array(path, data=data[0], chunks=(384, 384))
    url = bucket.put(path)
    url = url if scheme == "s3" else url.replace("s3:/", bucket.endpoint)

    bucket.sent, box = 0, Box(700, 300, 760, 400)
    source = open_image(url)
    assert_array_equal(source.read(box).pixels, data[:, *box.slices])
    assert source.info.windowed and 0 < bucket.sent < data.nbytes / 5
    assert source.info.placement == open_image(path).info.placement


@pytest.mark.parametrize("kind", ["tif", "png", "zarr"])
def test_a_changed_object_changes_the_fingerprint(bucket, tmp_path, noise, read, kind):
    path, prints = tmp_path / f"changing.{kind}", []
    for data in noise(40, 50), noise(40, 50) ^ 1:
        if kind == "zarr":
            zarr.create_array(path, data=data, compressors=None, overwrite=True)
        elif kind == "tif":
            tifffile.imwrite(path, data, rowsperstrip=1)
        else:
            Image.fromarray(data).save(path)
        url = bucket.put(path)
        assert_array_equal(read(url)[0][0], data)
        prints += [open_image(url).fingerprint(), open_image(url).fingerprint()]
    assert prints[0] == prints[1] != prints[2] == prints[3]


@pytest.mark.parametrize("name,cause", [("no.tif", "no such file"), ("no.zarr", "no zarr store")])
def test_a_missing_object(bucket, name, cause):
    with pytest.raises(FlowtexError, match=f"s3://images/{name}: .*{cause}"):
        open_image(f"s3://images/{name}")


def test_a_file_within_an_archive(tmp_path, noise, read):
    tifffile.imwrite(tmp_path / "a.tif", noise(40, 50), tile=(16, 16))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.tif", "scans/a.tif")
    url = f"zip://scans/a.tif::{(tmp_path / 'a.zip').as_uri()}"
    assert_array_equal(read(url)[0][0], noise(40, 50))


def test_an_unknown_scheme():
    with pytest.raises(FlowtexError, match=r"nowhere://a\.tif: cannot be read"):
        open_image("nowhere://a.tif")


def test_a_server_that_ignores_ranges_is_an_error_not_wrong_pixels(tmp_path, noise):
    tifffile.imwrite(tmp_path / "a.tif", noise(64, 64), tile=(16, 16))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        with pytest.raises(FlowtexError, match="byte ranges"):
            open_image(f"http://127.0.0.1:{server.server_port}/a.tif").read(Box(20, 20, 30, 30))
        server.shutdown()


def test_a_preview_of_a_url_fetches_only_its_surroundings(bucket, cli, tmp_path, noise, blur):
    tifffile.imwrite(tmp_path / "large.tif", noise(3072, 3072), tile=(256, 256))
    url, bucket.sent = bucket.put(tmp_path / "large.tif"), 0
    for image, out in (url, "remote.tif"), (tmp_path / "large.tif", "local.tif"):
        code, printed = cli("run", blur, image, "--roi", "90,80,70,60", "-o", tmp_path / out)
        assert code == 0, printed
    assert_array_equal(*(tifffile.imread(tmp_path / out) for out in ("remote.tif", "local.tif")))
    assert 0 < bucket.sent < 3072**2 / 3
