"""Arrays from Python, `.npy` and zarr."""

import json

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from flowtex.errors import FlowtexError
from flowtex.io.sources import open_image

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")


@pytest.fixture(params=["numpy", "dask", "xarray", "npy", "fortran npy", "zarr 2", "zarr 3"])
def store(request, tmp_path):
    """Puts an array, with no names for its axes, in each kind of container."""

    def store(data):
        kind = request.param
        if "npy" in kind:
            np.save(tmp_path / "a.npy", np.asfortranarray(data) if "fortran" in kind else data)
            return tmp_path / "a.npy"
        if "zarr" in kind:
            layout = {"chunks": (16,) * data.ndim, "zarr_format": int(kind[-1])}
            zarr.create_array(tmp_path / "a.zarr", data=data, overwrite=True, **layout)
            return tmp_path / "a.zarr"
        return {"numpy": data, "dask": da.from_array(data, 16), "xarray": xr.DataArray(data)}[kind]

    return store


def test_channels_come_last(store, read, noise):
    data = noise(20, 30, 8, dtype="uint16")
    assert_array_equal(read(store(data.astype(">u2")))[0], data.transpose(2, 0, 1), strict=True)
    assert_array_equal(read(store(data), bands=("8", "2"))[0], [data[..., 7], data[..., 1]])
    assert_array_equal(read(store(data[None, None, ..., 0]))[0], [data[..., 0]])


def test_other_orders_need_axes(store, read, noise):
    data = noise(3, 20, 30)
    with pytest.raises(FlowtexError, match=r"\(3, 20, 30\).*--axes cyx"):
        read(store(data))
    with pytest.raises(FlowtexError, match="--axes yx does not fit"):
        read(store(data), axes="yx")
    assert_array_equal(read(store(data), axes="cxy")[0], data.swapaxes(1, 2))
    assert_array_equal(read(store(data), axes="zyx", plane={"z": 1})[0], data[1:2])


def test_nan_is_no_data(store, read):
    data = np.array([[1, np.nan], [np.inf, -2]], "float16")
    assert read(store(data))[1].tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(
    "data,message",
    [
        (np.zeros(5), "two axes"),
        (np.zeros((0, 5)), "empty"),
        (np.zeros((5, 5), complex), "real numbers"),
        ([[1, 2], [3, 4]], "not a list"),
    ],
)
def test_what_is_not_an_image(data, message):
    with pytest.raises(FlowtexError, match=message):
        open_image(data)


def test_masked_and_boolean_arrays(read):
    pixels, valid, _ = read(np.ma.array([[True, False, True]], mask=[[False, False, True]]))
    assert pixels.tolist() == [[[1, 0, 1]]] and valid.tolist() == [[True, True, False]]


def test_opening_computes_nothing():
    def fail(block):
        raise AssertionError("computed")

    lazy = da.zeros((40, 50), chunks=16).map_blocks(fail, meta=np.empty((0, 0)))
    for image in lazy, xr.DataArray(lazy, dims=("y", "x")):
        info = open_image(image).info
        assert (info.height, info.width, info.windowed) == (40, 50, False)


def test_an_array_is_fingerprinted_by_content(noise):
    data = noise(20, 30)
    first = open_image(data).fingerprint()
    assert open_image(da.from_array(data.copy(), 7)).fingerprint() == first
    others = [data.reshape(30, 20), data.view("int8"), np.ma.array(data, mask=data > 9), data ^ 1]
    assert len({first, *(open_image(other).fingerprint() for other in others)}) == 5


@pytest.mark.parametrize("where", ["memory", "dask", "store 2", "store 3", "array in a store 2"])
def test_xarray_names_coordinates_and_nodata(tmp_path, read, noise, where):
    from rasterio.crs import CRS

    data = noise(2, 2, 6, 8, dtype="float32")
    data[1, 0, 0, 0] = -9999
    coords = {
        "band": ["nir", "swir"],
        "y": 95.0 - 10 * np.arange(6),
        "x": 205.0 + 10 * np.arange(8),
        "spatial_ref": ((), 0, {"crs_wkt": CRS.from_epsg(32633).to_wkt()}),
    }
    image = xr.DataArray(data, coords, ("time", "band", "y", "x"), "scene", {"_FillValue": -9999})
    if "store" in where:
        image.to_zarr(tmp_path / "a.zarr", zarr_format=int(where[-1]))
        image = tmp_path / ("a.zarr/scene" if "array" in where else "a.zarr")
    elif where == "dask":
        image = image.chunk(4)
    with pytest.raises(FlowtexError, match="--plane time=0"):
        read(image)
    pixels, valid, info = read(image, plane={"time": 1})
    assert_array_equal(pixels, data[1])
    assert info.channels == ("nir", "swir") and np.flatnonzero(~valid).tolist() == [0]
    assert info.placement.transform == (10, 0, 200, 0, -10, 100) and "33N" in info.placement.crs


@pytest.mark.parametrize("version", ["0.4", "0.5", "bioformats2raw"])
def test_ome_zarr(tmp_path, read, noise, version):
    levels = noise(1, 2, 3, 32, 48, dtype="uint16"), noise(1, 2, 3, 16, 24, dtype="uint16")
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=3 if version == "0.5" else 2)
    if version == "bioformats2raw":
        group.attrs["bioformats2raw.layout"] = 3
        group = group.create_group("0")
    datasets = []
    for n, level in enumerate(levels):
        shards = (1, 1, 1, 16, 16) if version == "0.5" else None
        group.create_array(f"s{n}", data=level, chunks=(1, 1, 1, 8, 8), shards=shards)
        steps = [
            {"type": "scale", "scale": [1, 1, 1, 2**n, 2**n]},
            {"type": "translation", "translation": [0, 0, 0, 10, 20]},
        ]
        datasets.append({"path": f"s{n}", "coordinateTransformations": steps})
    axes = [{"name": "t", "type": "time"}, {"name": "stain", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    overall = [{"type": "scale", "scale": [1, 1, 1, 3, 3]}]
    attrs = {
        "multiscales": [{"axes": axes, "datasets": datasets, "coordinateTransformations": overall}],
        "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    }
    group.attrs.update({"ome": {"version": "0.5", **attrs}} if version == "0.5" else attrs)

    with pytest.raises(FlowtexError, match=r"along z \(3\)\. .*--plane z=0"):
        read(tmp_path / "a.zarr")
    pixels, _, info = read(tmp_path / "a.zarr", plane={"z": 2}, pixel_size=6)
    assert_array_equal(pixels, levels[1][0, :, 2])
    assert info.channels == ("DAPI", "GFP") and info.windowed
    assert (info.placement.transform, info.placement.unit) == ((6, 0, 60, 0, 6, 30), "nanometer")


def test_a_store_of_several_images_lists_them(tmp_path, noise):
    group = zarr.create_group(tmp_path / "a.zarr")
    for name in "before", "after":
        group.create_array(name, data=noise(4, 4))
    with pytest.raises(FlowtexError, match=r"after, before.*a\.zarr/after"):
        open_image(tmp_path / "a.zarr")


def test_a_rewritten_or_damaged_chunk_is_noticed(tmp_path, noise):
    array = zarr.create_array(tmp_path / "a.zarr", data=noise(32, 32), chunks=(16, 16))
    source = open_image(tmp_path / "a.zarr")
    before = source.fingerprint()
    array[20:, 20:] = 0
    assert source.fingerprint() != before
    (tmp_path / "a.zarr/c/1/1").write_bytes(b"nonsense")
    with pytest.raises(FlowtexError, match="damaged"):
        source.read(source.info.box)


def test_nothing_is_unpickled(tmp_path, noise):
    np.save(tmp_path / "a.npy", np.array([[None, {}]]))
    with pytest.raises(FlowtexError, match="these are object"):
        open_image(tmp_path / "a.npy")
    zarr.create_array(tmp_path / "a.zarr", data=noise(4, 4), zarr_format=2)
    header = tmp_path / "a.zarr/.zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(FlowtexError, match="pickle"):
        open_image(tmp_path / "a.zarr")
