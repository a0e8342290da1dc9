import numpy as np
import xarray as xr
from scipy import ndimage

from flowtex_nodes.filters.edges import bilateral, gradient_magnitude


def planes(data):
    return xr.DataArray(np.float32(data), dims=("plane", "y", "x"))


def slow_down_columns(data, guide, sigma, contrast):
    reach, out = round(2 * sigma), np.empty_like(data)
    margins = [(0, 0), (reach, reach), (0, 0)]
    wide, wide_guide = np.pad(data, margins, "symmetric"), np.pad(guide, margins, "symmetric")
    for y, x in np.ndindex(data.shape[1:]):
        rows = slice(y, y + 2 * reach + 1)
        unlike = np.square(wide_guide[:, rows, x] - guide[:, y, x, None]).sum(0) / contrast**2
        weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2) / (1 + unlike)
        out[:, y, x] = wide[:, rows, x] @ weights / weights.sum()
    return out


def test_bilateral_matches_its_formula():
    random = np.random.default_rng(0)
    data, guide = random.random((3, 11, 21)), random.random((2, 11, 21))
    down = slow_down_columns(data, guide, 2, 0.3)
    expected = slow_down_columns(down.mT, guide.mT, 2, 0.3).mT
    found = bilateral(planes(data), planes(guide), sigma=2, contrast=0.3)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_bilateral_with_a_flat_guide_is_a_gaussian():
    data = np.random.default_rng(0).random((1, 20, 20))
    expected = ndimage.gaussian_filter(data, 3, truncate=2, axes=(1, 2))
    np.testing.assert_allclose(
        bilateral(planes(data), planes(0 * data), sigma=3), expected, atol=1e-5
    )


def test_bilateral_moves_a_border_onto_the_guides_edge():
    columns = np.indices((1, 8, 60))[2]
    smoothed = bilateral(planes(columns >= 33), planes(columns >= 30), sigma=8)
    np.testing.assert_array_equal(smoothed > 0.5, columns >= 30)


def test_gradient_magnitude_adds_the_planes_slopes():
    rows, columns = np.indices((9, 9))
    slope = gradient_magnitude(planes([3 * rows, -4 * columns]))
    np.testing.assert_allclose(slope[1:-1, 1:-1], 5)


def test_bilateral_adds_up_the_borders_between_two_cells():
    random = np.random.default_rng(0)
    data, guide = random.random((2, 19, 23)), random.random((1, 19, 23))
    borders = random.random((2, 19, 23)) ** 4

    def down_columns(data, guide, borders):
        passed = np.cumsum(borders, axis=0) - borders
        return slow_down_columns(data, np.array([*guide, passed]), 2, 0.3)

    down = down_columns(data, guide, borders[0])
    expected = down_columns(down.mT, guide.mT, borders[1].T).mT
    given = xr.DataArray(np.float32(borders), dims=("direction", "y", "x"))
    found = bilateral(planes(data), planes(guide), given, sigma=2, contrast=0.3)
    np.testing.assert_allclose(found[:, 4:-4, 4:-4], expected[:, 4:-4, 4:-4], atol=1e-5)
