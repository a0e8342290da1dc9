"""netCDF and HDF5, as xarray, GDAL and h5py write them."""

import json

import h5py
import numpy as np
import pyproj
import pytest
import rasterio.shutil
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, ReadOptions
from flowtex.io.sources import open_image

UTM = pyproj.CRS(32633)


@pytest.fixture(params=["scipy", "h5netcdf"])
def save(request, tmp_path):
    def save(dataset, **encoding):
        dataset.to_netcdf(tmp_path / "a.nc", engine=request.param, encoding=encoding)
        return tmp_path / "a.nc"

    return save


def test_a_packed_series_on_the_globe(save, read, noise, stack):
    heat = 280 + noise(3, 6, 8, dtype="float32")
    heat[1, 2, 3] = np.nan
    coords = {
        "time": np.array(["2024-01-01", "2024-02-01", "2024-03-01"], "M8[ns]"),
        "lat": ("lat", 40.25 + 0.5 * np.arange(6), {"units": "degrees_north", "bounds": "edges"}),
        "lon": ("lon", 10.25 + 0.5 * np.arange(8), {"units": "degrees_east"}),
    }
    arrays = {"heat": (("time", "lat", "lon"), heat), "edges": (("lat", "side"), np.ones((6, 2)))}
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    path = save(xr.Dataset(arrays, coords), heat=packing)
    ((name, size, (days, _)),) = [(axis.name, axis.size, axis.listed) for axis in stack(path)]
    assert (name, size, days.tolist()) == ("time", 3, [0, 31, 60])
    pixels, valid, info = read(path, plane={"time": 1})
    assert_array_equal(valid, np.isfinite(heat[1]))
    assert_allclose(pixels[0][valid], heat[1][valid], atol=0.006)
    assert info.windowed and info.placement.transform == (0.5, 0, 10, 0, 0.5, 40)
    assert pyproj.CRS(info.placement.crs).to_epsg() == 4326


def test_a_cf_projection_in_kilometres_under_other_names(save, read, noise):
    mapping = {key: value for key, value in UTM.to_cf().items() if key != "crs_wkt"}
    coords = {
        "northing": ("northing", 3999.5 - np.arange(6), {"units": "km", "axis": "Y"}),
        "easting": ("easting", 500.5 + np.arange(8), {"units": "km", "axis": "X"}),
    }
    data = noise(8, 6, dtype="int16")
    arrays = {
        "a": (("easting", "northing"), data, {"grid_mapping": "crs"}),
        "crs": ((), 0, mapping),
    }
    pixels, _, info = read(save(xr.Dataset(arrays, coords)))
    assert_array_equal(pixels[0], data.T, strict=True)
    assert info.placement.transform == (1000, 0, 500_000, 0, -1000, 4_000_000)
    assert pyproj.CRS(info.placement.crs).to_epsg(25) == 32633


def test_a_variable_is_named_after_its_file(save, read, noise):
    red, nir = noise(2, 6, 8, dtype="int16")
    path = save(xr.Dataset({"red": (("y", "x"), red), "nir": (("y", "x"), nir)}))
    for name in path, path / "blue":
        with pytest.raises(FlowtexError, match=r"holds nir, red\. Name one, such as .*a\.nc/nir\."):
            open_image(name)
    assert_array_equal(read(path, plane={"series": 1})[0][0], red)
    pixels, _, info = read(f"{path}/red+{path}/nir")
    assert_array_equal(pixels, [red, nir])
    assert info.channels == ("red", "nir") and set(info.files) == {str(path)}
    assert open_image(path / "red").fingerprint() != open_image(path / "nir").fingerprint()


def test_named_bands_and_a_depth(save, read, noise, stack):
    data = noise(3, 4, 6, 8, dtype="int16")
    coords = {"band": ["a", "b", "c"], "z": ("z", 2.5 * np.arange(4), {"units": "um"})}
    path = save(xr.DataArray(data, coords, ("band", "z", "y", "x")).to_dataset(name="image"))
    assert stack(path) == (Axis("z", 4, 2.5, "micrometer"),)
    assert_array_equal(read(path, plane={"z": 3}, bands=("c", "a"))[0], data[[2, 0], 3])


@pytest.mark.parametrize("version", ["NC", "NC4"])
@pytest.mark.parametrize("dtype,nodata", [("uint8", 255), ("float32", -9999)])
def test_gdals_netcdf_lies_where_its_geotiff_does(geotiff, read, noise, version, dtype, nodata):
    data = noise(1, 20, 30, dtype=dtype)
    data[0, 3, 4] = nodata
    tiff = geotiff(data, nodata=nodata)
    rasterio.shutil.copy(tiff, path := tiff.with_suffix(".nc"), driver="netCDF", format=version)
    pixels, valid, info = read(path)
    assert_array_equal(pixels, data[:, ::-1], strict=True)  # GDAL writes the southern row first.
    assert_array_equal(valid, data[0, ::-1] != nodata)
    assert info.placement.transform == (10, 0, 500_000, 0, 10, 3_999_800)
    assert pyproj.CRS(info.placement.crs).to_epsg() == 32633


def test_what_netcdf_never_wrote_is_no_data(tmp_path, read):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.create_dataset("a", (2, 2), "f4", fillvalue=9.96921e36)[0] = 1
    assert read(tmp_path / "a.nc")[1].tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("layout", [{}, {"chunks": (1, 16, 16, 2), "compression": "gzip"}])
def test_ilastiks_export(tmp_path, read, noise, layout):
    data = noise(3, 40, 50, 2, dtype="uint16")
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("volume/exported_data", data=data.astype(">u2"), **layout)
        dataset.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "zyxc"]})
        file["notes"], file["table"] = ["a", "b"], np.zeros((3, 3), "u1,f4")
    for name in path, path / "volume/exported_data":
        pixels, _, info = read(name, plane={"z": 1})
        assert_array_equal(pixels, data[1].transpose(2, 0, 1), strict=True)
        assert info.windowed
    source = open_image(path, ReadOptions(plane={"z": 1}))
    source.read(source.info.box)
    h5py.File(path, "w").close()  # Nothing holds it open.


def test_fijis_voxel_size_and_h5pys_labels(tmp_path, read, noise, stack):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["fiji"] = file["bare"] = file["labelled"] = noise(5, 40, 50)
        file["fiji"].attrs["element_size_um"] = np.float32([2, 0.65, 0.65])
        for dim, label in zip(file["labelled"].dims, "cyx", strict=True):
            dim.label = label
    assert stack(path / "fiji") == (Axis("z", 5, 2, "micrometer"),)
    assert read(path / "fiji", plane={"z": 0})[2].placement.pixel_size == (0.65, 0.65)
    assert_array_equal(read(path / "labelled")[0], noise(5, 40, 50))
    with pytest.raises(FlowtexError, match="--axes"):
        open_image(path / "bare")


@pytest.mark.parametrize("virtual", [False, True])
def test_pixels_in_another_file_count_for_the_identity(tmp_path, read, noise, virtual):
    def write_other(data):
        with h5py.File(tmp_path / "other.h5", "w") as file:
            file["data"] = data

    write_other(noise(6, 8))
    with h5py.File(path := tmp_path / "main.h5", "w") as file:
        layout = h5py.VirtualLayout((6, 8), "u1")
        layout[:] = h5py.VirtualSource("other.h5", "data", (6, 8))
        if virtual:
            file.create_virtual_dataset("data", layout)
        else:
            file["data"] = h5py.ExternalLink("other.h5", "data")
    assert_array_equal(read(path)[0][0], noise(6, 8))
    before = open_image(path).fingerprint()
    write_other(noise(6, 8) ^ 1)
    assert open_image(path).fingerprint() != before


def test_a_truncated_file_is_refused(save, read, noise):
    path = save(xr.Dataset({"a": (("y", "x"), noise(60, 80, dtype="int16"))}))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(FlowtexError, match="damaged or truncated"):
        read(path)
