import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import flowtex
from flowtex import Cuboid, Pixels, Planes, Volume, node
from flowtex.contract.window import mirrored
from flowtex.testing import check_node

AXES = (-3, -2, -1)


def blur(halo):
    def _blur(image: Volume, *, sigma: Pixels = 1.0) -> Volume:
        return image.copy(data=ndimage.gaussian_filter(image.data, sigma, axes=AXES))

    return node(halo=halo)(_blur)


@pytest.mark.parametrize("seed", range(20))
def test_a_cuboid_is_mirrored_as_numpy_pads(seed):
    random = np.random.default_rng(seed)
    data = random.random((2, *random.integers(1, 6, 3)))
    margin, z = random.integers(0, 12, 2).tolist()
    whole = Cuboid.of(data.shape)
    expected = np.pad(data, [(0, 0), (z, z), (margin, margin), (margin, margin)], "symmetric")
    np.testing.assert_array_equal(mirrored(data, whole, whole.grown(margin, z), whole), expected)


def test_a_direct_call_takes_a_volume_or_a_picture():
    data = np.random.default_rng(0).random((9, 10, 11), np.float32)
    volume, smooth = xr.DataArray(data, dims=("z", "y", "x")), blur(lambda sigma: 4 * sigma)
    np.testing.assert_array_equal(smooth(volume, sigma=2), ndimage.gaussian_filter(data, 2))
    by_axis = ndimage.gaussian_filter(data, (1, 2, 2))
    np.testing.assert_array_equal(smooth(volume, sigma=(1, 2, 2)), by_axis)
    np.testing.assert_array_equal(smooth(volume[0], sigma=2), ndimage.gaussian_filter(data[0], 2))


def test_a_halo_that_is_too_small_in_z_alone_is_found():
    check_node(blur(lambda sigma: 4 * sigma), sigma=2)
    check_node(blur((8, 8, 8)), sigma=2)
    with pytest.raises(flowtex.FlowtexError, match=r"halo in z is 2, .* should be 8:"):
        check_node(blur((2, 8, 8)), sigma=2)


def rounded_by_place(data):
    """As with vectorised code, a wider window rounds alike only if it is wider by whole vectors."""
    lanes = np.arange(data.shape[-1]) % 64 / 64
    return ndimage.uniform_filter(data, 49, axes=(-2, -1)) * (1 + 3e-7 * lanes)


@pytest.mark.parametrize(
    "function",
    [
        lambda data: ndimage.gaussian_filter(data, 6, axes=(-2, -1)),
        lambda data: ndimage.uniform_filter(data, 49, axes=(-2, -1)),
        lambda data: ndimage.maximum_filter(data, 49, axes=(-2, -1)),
        rounded_by_place,
    ],
)
def test_the_halo_that_is_asked_for_is_the_least_that_will_do(function):
    @node
    def _wide(image: Planes) -> Planes:
        return image.copy(data=function(image.data))

    with pytest.raises(flowtex.FlowtexError, match="should be 24:"):
        check_node(_wide)


def test_a_node_that_names_z_runs_on_a_picture(graph, noise):
    @node(halo=1, crops=True)
    def toy_three_planes(image: Volume) -> Volume:
        total = ndimage.correlate(image.data, np.ones((1, 3, 3, 3), np.float32))
        return flowtex.rewrap(image, total[..., 1:-1, 1:-1, 1:-1])

    found = flowtex.load(graph("sum: {use: toy_three_planes, in: image}")).run(noise, tile=50).out
    expected = 3 * ndimage.correlate(noise, np.ones((3, 3), np.float32))
    np.testing.assert_allclose(found[0], expected, rtol=1e-5)
