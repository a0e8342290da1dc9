from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from numpy.testing import assert_allclose

import flowtex
from flowtex import FlowtexError
from flowtex_nodes.colour.bands import band_index, bands, indices


@pytest.fixture
def image():
    values = np.random.default_rng(0).random((4, 5, 6), np.float32) + 0.1
    values[:, 0, 0] = 0
    return xr.DataArray(values, {"channel": ["red", "green", "blue", "nir"]}, ("channel", "y", "x"))


def test_bands_go_by_name_or_by_number_from_one(image):
    xr.testing.assert_identical(bands(image, keep=("nir", 1, "2")), image[[3, 0, 1]])
    xr.testing.assert_identical(bands(image, keep=(4,)), image[3:])


@pytest.mark.parametrize(("band", "way_out"), [("gren", "'green'"), (0, "1 to 4"), (5, "1 to 4")])
def test_an_unknown_band_is_refused(image, band, way_out):
    with pytest.raises(FlowtexError, match=way_out):
        bands(image, keep=(band,))


def test_vegetation_indices(image):
    red, green, blue, nir = image.data
    terms = {"numerator": {"nir": 1, "red": -1}, "denominator": {4: 1, 1: 1}}
    assert_allclose(band_index(image, **terms), (nir - red) / (nir + red).clip(1e-9), atol=1e-6)
    savi = band_index(image, **terms, offset=0.5)
    assert_allclose(savi, (nir - red) / (nir + red + 0.5), atol=1e-6)
    excess_green = band_index(image, numerator={"green": 2, "red": -1, "blue": -1})
    assert_allclose(excess_green, 2 * green - red - blue, atol=1e-6)


def test_an_offset_needs_a_denominator(image):
    with pytest.raises(FlowtexError, match="denominator"):
        band_index(image, offset=1)


def named(image, *names):
    return image[: len(names)].assign_coords(channel=list(names))


@pytest.mark.parametrize(
    ("names", "how"),
    [
        (["Red", "green", "swir2", "NIR"], {}),
        (["B04", "B03", "B12", "B08"], {"sensor": "sentinel-2"}),
        (["SR_B4", "SR_B3", "SR_B7", "SR_B5"], {"sensor": "landsat-8"}),
        (["B3", "B2", "B7", "B4"], {"sensor": "landsat-7"}),
        (list("abcd"), {"bands": {"red": 1, "green": "b", "swir2": 3, "nir": 4}}),
    ],
)
def test_indices_by_name(image, names, how):
    found = indices(named(image, *names), add=("NDVI", "ndwi", "nbr"), **how)
    red, green, swir2, nir = image.data
    pairs = (nir, red), (green, nir), (nir, swir2)
    assert found.channel.values.tolist() == [*names, "ndvi", "ndwi", "nbr"]
    assert_allclose(found, [*image.data, *((a - b) / (a + b).clip(1e-9) for a, b in pairs)])


def test_a_false_colour_image_has_no_green_just_because_it_has_three_bands(image):
    with pytest.raises(FlowtexError, match="which band is 'green'"):
        indices(image[:3], add=("ndwi",), bands={"nir": 1, "red": 2})


def test_a_formula_is_arithmetic_on_reflectances(image):
    text = "-2 * sqrt(abs(nir - red))^3 / max(band_3, 0.5) + log(exp(green))"
    found = indices(
        named(image, "red", "green", "band 3", "nir"), formulas={"mine": text}, gain=2, offset=-0.1
    )
    red, green, third, nir = 2 * image.data - 0.1
    expected = -2 * np.abs(nir - red) ** 1.5 / np.maximum(third, 0.5) + green
    assert_allclose(found.sel(channel="mine"), expected, atol=1e-5)
    assert not indices(image, formulas={"undefined": "log(-red) + 1 / 0"})[-1].any()


@pytest.mark.parametrize(
    "text",
    ["open('made', 'w')", "red.T", "red[0]", "max(red)", "(red", "red if 1 else 0", "-" * 999],
)
def test_anything_else_is_a_mistake_in_the_graph(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = f'{{use: indices, in: image, with: {{formulas: {{a: "{text}"}}}}}}'
    Path("a.yaml").write_text(f"flowtex: 1\nnodes:\n  more: {node}\noutputs: {{out: more}}\n")
    with pytest.raises(FlowtexError, match=r"a.yaml:3.*formula"):
        flowtex.load("a.yaml")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("crs", "transform", "down", "across"),
    [
        ("EPSG:32633", rasterio.Affine(10, 0, 5e5, 0, -30, 4e6), 30, 10),
        ("EPSG:32633", rasterio.Affine(6, 8, 5e5, 8, -6, 4e6), 10, 10),
        ("EPSG:2264", rasterio.Affine(100, 0, 2e6, 0, -100, 7e5), 30.48, 30.48),
        ("EPSG:4326", rasterio.Affine(1e-4, 0, 10, 0, -1e-4, 60), 11.141, 5.580),
    ],
)
def test_slope_is_measured_on_the_ground(crs, transform, down, across, tmp_path):
    rows, columns = np.mgrid[:90, :110].astype(np.float32)
    with rasterio.open(
        tmp_path / "dem.tif", "w", "GTiff", 110, 90, 1, crs, transform, "float32"
    ) as file:
        file.write(rows**2 / 20 + 2 * columns, 1)
    node = "{use: slope, in: image, with: {keep_heights: false}}"
    (tmp_path / "a.yaml").write_text(f"flowtex: 1\nnodes: {{s: {node}}}\noutputs: {{s: s}}\n")
    flowtex.load(tmp_path / "a.yaml").write(tmp_path / "dem.tif", tmp_path / "s.tif", tile=64)
    expected = np.degrees(np.arctan(np.hypot(rows / 10 / down, 2 / across)))
    assert_allclose(
        tifffile.imread(tmp_path / "s.tif")[1:-1, 1:-1], expected[1:-1, 1:-1], rtol=1e-3
    )


def test_a_sensor_that_finds_no_band_is_not_asked_for_again():
    unnamed = xr.DataArray(np.ones((2, 4, 4)), {"channel": ["1", "2"]}, ("channel", "y", "x"))
    with pytest.raises(FlowtexError, match="`sensor` finds only bands with names"):
        indices(unnamed, sensor="sentinel-2", add=("ndvi",))
