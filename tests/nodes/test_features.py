import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from flowtex import FlowtexError
from flowtex_nodes.planes.stacking import stack


@pytest.fixture
def parts():
    values = np.random.default_rng(0).random((2, 2, 3, 4), np.float32)
    coords = {"orientation": [0.0, 90.0], "scale": [2.8284, 8.0]}
    return {
        "energy": xr.DataArray(values, coords, ("orientation", "scale", "y", "x")),
        "grey": xr.DataArray(values[0, 0] + 1, dims=("y", "x")),
    }


def test_stack_names_weighs_and_groups_its_features(parts):
    found = stack(**parts, weights={"grey": 3})
    assert found.feature[-1] == "grey"
    assert_array_equal(found.sel(feature="grey"), 3 * parts["grey"])
    one = found.sel(feature="energy[orientation=90,scale=2.828]")
    assert_array_equal(one, parts["energy"][1, 0])
    assert list(found.weight) == [1, 1, 1, 1, 3]
    assert list(found.group) == [0, 1, 0, 1, 2]
    assert list(found.turn) == [0, 0, 1, 1, -1]


def test_a_weight_of_zero_switches_a_part_off(parts):
    assert list(stack(**parts, weights={"energy": 0}).feature) == ["grey"]
    assert stack.unused(weights={"energy": 0, "grey": 2}) == ["energy"]
    with pytest.raises(FlowtexError, match="nothing to stack"):
        stack(**parts, weights={"energy": 0, "grey": 0})


def test_a_weight_for_no_part_names_the_nearest(parts):
    with pytest.raises(FlowtexError, match="Did you mean 'grey'"):
        stack(**parts, weights={"gray": 2})


def test_a_stack_of_stacks_keeps_weights_and_turns(parts):
    inner = stack(**parts, weights={"grey": 3})
    found = stack(first=parts["grey"], inner=inner, weights={"inner": 2})
    assert_array_equal(found[1:], 2 * inner)
    assert list(found.weight) == [1, 2, 2, 2, 2, 6]
    assert list(found.group) == [0, 1, 2, 1, 2, 3]
    assert list(found.turn) == [-1, 0, 0, 1, 1, -1]
