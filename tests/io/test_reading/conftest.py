import pickle

import numpy as np
import pytest

from flowtex.contract.window import Box
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import StackError
from flowtex.io.sources.colours import as_measured


def _valid(patch):
    return np.ones(patch.pixels.shape[1:], bool) if patch.valid is None else patch.valid


@pytest.fixture
def read():
    """`(pixels, valid, info)` of an image, once every way of reading it has been seen to agree."""

    def read(image, interpret=as_measured, **options):
        source = open_image(image, ReadOptions(**options), interpret)
        info, whole = source.info, source.read(source.info.box)
        assert whole.pixels.shape == (len(info.channels), info.height, info.width)
        assert whole.pixels.dtype == info.dtype and info.dtype.isnative
        assert info.maskable or whole.valid is None

        rng = np.random.default_rng(0)
        parts = list(source.pieces(info.height // 5 + 1))
        assert sum(box.area for box, _ in parts) == info.box.area
        copy = pickle.loads(pickle.dumps(source))
        for _ in range(3):
            top, bottom = sorted(rng.integers(0, info.height, 2).tolist())
            left, right = sorted(rng.integers(0, info.width, 2).tolist())
            box = Box(top, left, bottom + 1, right + 1)
            parts.append((box, copy.read(box)))
        for box, patch in parts:
            np.testing.assert_array_equal(patch.pixels, whole.pixels[:, *box.slices])
            np.testing.assert_array_equal(_valid(patch), _valid(whole)[box.slices])
        return whole.pixels, _valid(whole), info

    return read


@pytest.fixture
def noise():
    """Random values that fill their type, so that a lost bit or a swapped axis shows."""

    def noise(*shape, dtype="uint8"):
        rng = np.random.default_rng(1)
        if np.dtype(dtype).kind == "f":
            return rng.normal(size=shape).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return noise


@pytest.fixture
def geotiff(tmp_path):
    """Writes `(band, y, x)` with GDAL, at 10 m a pixel."""
    import rasterio

    def geotiff(data, name="map.tif", edit=lambda dataset: None, **options):
        count, height, width = data.shape
        profile = {
            "driver": "GTiff",
            "crs": "EPSG:32633",
            "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000),
            **options,
        }
        size = {"count": count, "height": height, "width": width, "dtype": data.dtype}
        with rasterio.open(tmp_path / name, "w", **size, **profile) as dataset:
            dataset.write(data)
            edit(dataset)
        return tmp_path / name

    return geotiff


@pytest.fixture
def blur(tmp_path):
    """The path of a graph that costs next to nothing, for tests that go through the engine."""
    (tmp_path / "blur.yaml").write_text(
        "flowtex: 1\ninputs: [image]\noutputs: {soft: soft}\n"
        "nodes: {soft: {use: gaussian, in: image, with: {sigma: 1}}}\n"
    )
    return tmp_path / "blur.yaml"


@pytest.fixture
def stack():
    """The axes along which a file has planes, with their spacing."""

    def stack(image, **options):
        with pytest.raises(StackError) as refusal:
            open_image(image, ReadOptions(**options))
        return refusal.value.stack

    return stack
