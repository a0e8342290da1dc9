import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from skimage import data, filters

from flowtex import FlowtexError
from flowtex_nodes.filters.gabor import gabor, gabor_energy, magnitude
from flowtex_nodes.filters.pyramid import pyramid

ALL = ("even", "odd", "envelope")
BANKS = {
    "SOM paper": {"wavelengths": (2.83, 11.3), "aspect": 0.5},
    "ChromARTex": {"wavelengths": (2.67, 10.7), "width": 0.375, "orientations": 4},
    "round, skipping": {"wavelengths": (16.0,), "orientations": 6},
    "slanted, skipping": {"wavelengths": (22.6,), "aspect": 0.5},
    "no factors": {"wavelengths": (3.0,), "aspect": 0.3, "width": 0.4, "orientations": 6},
}
each_bank = pytest.mark.parametrize("bank", BANKS.values(), ids=BANKS)


def plane(values):
    return xr.DataArray(np.float32(values), dims=("y", "x"))


@pytest.fixture(scope="module")
def brick():
    return plane(data.brick()[:72, :88] / 255)


def equation_1(axis, wavelength, degrees, width=0.56, aspect=1.0):
    """The even, odd and envelope kernels, with no shortcut."""
    x, y, angle = axis, axis[:, None], np.radians(degrees)
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    e = np.exp(-(u**2 + (aspect * v) ** 2) / (2 * (width * wavelength) ** 2))
    e /= e.sum()
    g = e * np.exp(2j * np.pi * u / wavelength)
    return np.array([g.real - g.real.sum() * e, g.imag, e])


@pytest.mark.parametrize(("truncate", "bound"), [(3, 0.015), (5, 0.005)])
@pytest.mark.parametrize("seed", range(20))
def test_no_image_could_be_off_by_more_than_the_stated_error(seed, truncate, bound):
    """The summed error of the impulse response bounds the error on any image."""
    rng = np.random.default_rng(seed)
    wavelength, width = 2 ** rng.uniform(1, 4.6), rng.uniform(0.25, 0.8)
    shape = {"width": width, "aspect": rng.choice([1, 0.5, rng.uniform(0.3, 1)])}
    radius = int(7 * width * wavelength / shape["aspect"]) + 2
    impulse = plane(signal.unit_impulse((2 * radius + 1,) * 2, "mid"))
    bank = {"wavelengths": (wavelength,), "orientations": int(rng.integers(1, 13))}
    for found in gabor(impulse, **bank, **shape, phases=ALL, truncate=truncate)[0]:
        axis = np.arange(-radius, radius + 1)
        expected = equation_1(axis, wavelength, float(found.orientation), **shape)
        assert abs(found.data - expected).sum((1, 2)).max() < bound


@pytest.mark.parametrize("aspect", [1, 0.5])
def test_gabor_matches_scikit_image(brick, aspect):
    for found in gabor(brick, wavelengths=(4,), aspect=aspect, truncate=5, phases=ALL)[0]:
        sigmas = {"sigma_x": 0.56 * 4, "sigma_y": 0.56 * 4 / aspect}
        angle = np.radians(float(found.orientation))
        even, odd = filters.gabor(brick.data, 1 / 4, angle, **sigmas, n_stds=5)
        # Theirs keeps the even filter's mean.
        leak = np.exp(-2 * (np.pi * 0.56) ** 2)
        assert_allclose(found[0] + leak * found[2], even, atol=1e-4)
        assert_allclose(found[1], odd, atol=1e-4)


@each_bank
def test_a_flat_image_gives_no_response(bank):
    found = gabor(plane(np.full((1, 1), 0.7)), **bank, phases=ALL)
    assert_allclose(found.sel(phase=["even", "odd"]), 0, atol=1e-6)
    assert_allclose(found.sel(phase="envelope"), 0.7, atol=1e-6)


@each_bank
@pytest.mark.parametrize("stride", [1, 2])
def test_a_quarter_turn_only_shifts_the_orientations(brick, bank, stride):
    energy = gabor_energy(brick, **bank, stride=stride).data
    turned = gabor_energy(plane(np.rot90(brick)), **bank, stride=stride).data
    expected = np.roll(np.rot90(energy, axes=(2, 3)), energy.shape[1] // 2, 1)
    assert_allclose(turned, expected, atol=1e-6)


@each_bank
@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_energy_is_the_magnitude_of_the_pairs(brick, bank, norm):
    image = xr.concat([brick, brick**2], "channel").assign_coords(channel=["a", "b"])
    pairs = gabor(image, **bank)
    energy = gabor_energy(image, **bank, norm=norm)
    xr.testing.assert_allclose(energy, magnitude(pairs, norm=norm), atol=1e-6)
    assert_allclose(energy, np.linalg.norm(pairs, int(norm[1]), axis=3), atol=1e-6)
    assert_array_equal(pairs.sel(channel="b"), gabor(brick**2, **bank))


@each_bank
@pytest.mark.parametrize("phases", [("odd",), ("envelope", "even"), ("envelope",)])
def test_phases_come_in_the_order_asked_for(brick, bank, phases):
    expected = gabor(brick, **bank, phases=ALL).sel(phase=list(phases))
    xr.testing.assert_equal(gabor(brick, **bank, phases=phases), expected)


@pytest.mark.parametrize(("aspect", "stride"), [(1, 2), (0.5, 4), (0.3, 2)])
def test_strided_energy_is_taken_at_the_cells_centres(brick, aspect, stride):
    found = gabor_energy(brick, wavelengths=(4,), aspect=aspect, stride=stride, truncate=5)[0]
    axis = np.arange(-40, 40 + stride) - (stride - 1) / 2
    padded = np.pad(brick.data.astype(float), 40, "symmetric")
    for each in found:
        even, odd, _ = equation_1(axis, 4, float(each.orientation), aspect=aspect)
        expected = abs(signal.fftconvolve(padded, even + 1j * odd, "valid"))
        assert_allclose(each, expected[::stride, ::stride], atol=2e-4)


def test_upright_bars_answer_at_zero_degrees_and_their_wavelength():
    bars = plane([np.cos(2 * np.pi / 8 * (np.arange(64) + 0.5))] * 4)
    energy = gabor_energy(bars, wavelengths=(4, 8, 16), orientations=4).mean(("y", "x"))
    assert list(energy.orientation) == [0, 45, 90, 135]
    assert energy.sel(scale=8, orientation=0) == energy.max() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("cells", "bound"), [(4, 0.02), (2.8, 0.12)])
def test_a_pyramid_level_stands_in_for_full_resolution(cells, bound):
    image = plane(data.grass()[:256, :256] / 255)
    level = pyramid(image, wavelengths=(4 * cells,), cells=cells).isel(scale=0, drop=True)
    coarse = gabor_energy(level, wavelengths=(cells,), aspect=0.5)
    full = gabor_energy(image, wavelengths=(4 * cells,), aspect=0.5, stride=4)
    assert np.linalg.norm(coarse.data - full.data) < bound * np.linalg.norm(full)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"wavelengths": (1.5,)}, "aliases"),
        ({"wavelengths": (1e9,)}, "pyramid"),
        ({"phases": ("odd", "odd")}, "twice"),
    ],
)
def test_impossible_banks_are_refused(brick, params, cause):
    with pytest.raises(FlowtexError, match=cause):
        gabor(brick, **params)


def test_magnitude_needs_both_phases(brick):
    with pytest.raises(FlowtexError, match="even and odd"):
        magnitude(gabor(brick, phases=("even", "envelope")))
