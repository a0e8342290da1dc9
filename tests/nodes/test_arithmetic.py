import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from flowtex import FlowtexError
from flowtex_nodes.planes.arithmetic import FUNCTIONS, arithmetic, collapse, pointwise


def raster(**coords):
    shape = (*map(len, coords.values()), 4, 5)
    values = np.random.default_rng(shape).random(shape, np.float32) + 0.1
    return xr.DataArray(values, coords, (*coords, "y", "x"))


def row(*values):
    return xr.DataArray(np.float32([values]), dims=("y", "x"))


@pytest.mark.parametrize(
    ("op", "expected"),
    {"add": 8, "subtract": 4, "multiply": 12, "divide": 3, "power": 36, "min": 2, "max": 6}.items(),
)
def test_operations_take_an_input_or_a_constant(op, expected):
    assert arithmetic(row(6), row(2), op=op) == arithmetic(row(6), op=op, value=2) == expected


def test_dims_pair_up_by_name():
    a = raster(channel=["red", "green"], orientation=[0, 60, 120])
    for b in (
        raster(),
        raster(orientation=[0, 60, 120], channel=["red", "green"]),
        raster(k=[1, 2]),
    ):
        expected = (a - b).transpose(..., "y", "x")
        xr.testing.assert_identical(arithmetic(a, b, op="subtract"), expected)


def test_planes_pair_up_by_position_and_a_single_one_repeats():
    nir, both = raster(channel=["nir"]), raster(channel=["red", "green"])
    assert list(arithmetic(nir, both).channel) == ["red", "green"]
    assert_array_equal(arithmetic(nir, both), nir.data + both.data)
    assert_array_equal(arithmetic(nir, both[:1]), nir.data + both.data[:1])
    with pytest.raises(FlowtexError, match="2 planes along 'channel'"):
        arithmetic(both, raster(channel=[1, 2, 3]))


@pytest.mark.parametrize("given", [{}, {"b": row(1), "value": 1}])
def test_there_is_exactly_one_right_hand_side(given):
    with pytest.raises(FlowtexError, match="either"):
        arithmetic(row(1), **given)


@pytest.mark.filterwarnings("error")
def test_results_stay_finite():
    assert_array_equal(arithmetic(row(1, 0), row(0, 0), op="divide"), 0)
    assert_array_equal(arithmetic(row(-4, 4), op="power", value=0.5), [[0, 2]])
    for function in FUNCTIONS:
        assert np.isfinite(pointwise(row(-1e6, 0, 1e6), function=function)).all()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_pointwise_applies_gain_then_offset_then_the_function(function):
    image = raster(channel=["red", "green"])
    twins = {"linear": np.positive, "rectify": lambda x: x.clip(0), "sigmoid": special.expit}
    offset = 1 if function in ("log", "sqrt") else -1
    expected = (twins.get(function) or getattr(np, function))(2 * image + offset)
    found = pointwise(image, function=function, gain=2, offset=offset)
    xr.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min", "std"])
def test_collapse_matches_xarray(how):
    image = raster(channel=["red", "green"], orientation=[0, 60, 120])
    expected = getattr(image, how)("orientation")
    xr.testing.assert_allclose(collapse(image, dim="orientation", how=how), expected)


def test_collapse_to_a_norm_and_not_along_the_image():
    image = raster(channel=["red", "green"])
    assert_allclose(collapse(image, how="norm"), np.hypot(*image.data), rtol=1e-6)
    with pytest.raises(FlowtexError, match="not among"):
        collapse(image, dim="x")
