import numpy as np
import pytest
import xarray as xr

from flowtex.contract.window import Box
from flowtex.io.image import Class
from flowtex.io.sinks.windows import halved
from flowtex.view import pictures
from flowtex.view.lattice import lattices
from flowtex.view.sheet import MOST_PLANES, sheet


@pytest.mark.parametrize(
    "box", [Box(0, 0, 2500, 1300), Box(1001, 7, 2050, 1290), Box(3, 0, 4, 999)]
)
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_an_overview_does_not_depend_on_the_windows(box, dtype):
    data, asked = np.random.default_rng(0).integers(1, 9, (2500, 1300)).astype(dtype), []
    small = pictures.overview(box, lambda part: asked.append(part) or data[part.slices], 100)
    stride = -(-max(box.shape) // 200)
    np.testing.assert_array_equal(small, halved(data[box.slices][::stride, ::stride]))
    assert 80 < max(small.shape) <= 100
    assert max(part.area for part in asked) <= 1024**2


def test_dim_data_looks_like_bright_data():
    image = np.random.default_rng(0).integers(0, 256, (3, 20, 20)).astype(np.float32)
    np.testing.assert_array_equal(pictures.photograph(image), pictures.photograph(image / 1024))


def test_signed_values_are_white_at_zero_and_no_data_is_grey():
    plane = np.float32([[-1, 0, 4, np.nan]])
    blue, white, red, grey = pictures.shaded(plane, pictures.value_range(plane))[0].astype(int)
    assert blue[2] > blue[0] and red[0] > red[2] and white.min() > 240
    assert grey.tolist() == [224] * 3


def raster(coords, **sizes):
    data = np.random.default_rng(0).random((*sizes.values(), 6, 6), np.float32)
    return xr.DataArray(data, coords, (*sizes, "y", "x"))


def test_orientations_go_across_and_scales_down():
    coords = {"scale": [4, 8.5], "orientation": [0, 60, 120], "phase": ["even", "odd"]}
    laid = sheet(raster(coords, scale=2, orientation=3, phase=2), {})
    assert laid.columns == ["orientation 0", "orientation 60", "orientation 120"]
    assert [row.title for row in laid.rows[:3]] == [
        "even, scale 4",
        "even, scale 8.5",
        "odd, scale 4",
    ]
    assert len({cell.picture for row in laid.rows for cell in row.cells}) == laid.shown == 12


def test_a_long_dim_wraps_and_is_cut_short():
    laid = sheet(raster({"feature": [f"f{n}" for n in range(200)]}, feature=200), {})
    assert (laid.planes, laid.shown) == (200, MOST_PLANES)
    assert laid.rows[1].cells[0].caption == "f8"


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_featureless_raster_can_be_drawn(value):
    assert sheet(raster({}, orientation=2) * 0 + value, {}).shown == 2


def test_a_map_is_drawn_once_for_each_variable_of_its_units():
    value = xr.Dataset(
        {
            "position": (("unit", "axis"), [[0, 0], [1, 0]]),
            "codebook": (("unit", "feature"), np.ones((2, 3))),
            "u_matrix": ("unit", [0.5, 2.0]),
            "probability": (("class", "unit"), [[0.2, 1.0], [0.8, 0.0]]),
        },
        {"class": [3, 7]},
    )
    distances, classes = lattices(value, {7: Class("sky", (0, 0, 255))})
    assert (distances.title, list(distances.key)) == ("U-matrix", ["0.5", "2"])
    assert [hexagon.text for hexagon in classes.hexagons] == ["sky (80%)", "3 (100%)"]
    assert classes.key["sky"] == "#0000ff"
    assert lattices(value.drop_vars("position"), {}) == []
