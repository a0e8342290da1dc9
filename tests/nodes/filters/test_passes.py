import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from flowtex_nodes.filters import passes


def plain(data, taps):
    return np.array([signal.correlate2d(plane.astype(float), taps, "valid") for plane in data])


@pytest.mark.parametrize("width", [1, 7, 8, 9, 31, 33, 63, 64, 65, 130])
@pytest.mark.parametrize("stride", [1, 2, 3, 8])
def test_separable_matches_a_plain_correlation(width, stride):
    rng = np.random.default_rng([width, stride])
    down, across = (rng.normal(size=rng.integers(1, 12)) for _ in range(2))
    for height in (1, 3, 4, 5, 11):
        shape = 2, (height - 1) * stride + len(down), (width - 1) * stride + len(across)
        data = rng.random(shape, np.float32)
        expected = plain(data, np.outer(down, across))[:, ::stride, ::stride]
        assert_allclose(passes.separable(data, down, across, stride), expected, atol=2e-5)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1:, 3:-2, 5:-7],
        lambda a: a[::2, ::2],
        lambda a: a[::-1, ::-1],
        lambda a: a[..., ::2],
        lambda a: a.transpose(1, 0, 2),
        lambda a: a.astype(float),
        lambda a: np.broadcast_to(a[0], a.shape),
    ],
)
def test_any_layout_gives_the_same_bits_from_one_compiled_kernel(view):
    rng = np.random.default_rng(0)
    data, taps = view(rng.random((5, 20, 90), np.float32)), rng.normal(size=(3, 4))
    tidy = np.array(data, np.float32, order="C")
    assert_array_equal(passes.correlate(data, taps), passes.correlate(tidy, taps))
    assert_array_equal(passes.separable(data, *taps[:2]), passes.separable(tidy, *taps[:2]))
    assert len(passes._sparse.signatures) == len(passes._separable.signatures) == 1


@pytest.mark.parametrize("size", [1, 5, 20, 70])
def test_a_pixel_has_the_same_bits_in_any_window(size):
    rng = np.random.default_rng(size)
    data, taps = rng.random((150, 150), np.float32), rng.normal(size=9)
    whole = passes.separable(data, taps, taps)
    part = passes.separable(data[3 : 11 + size, 6 : 14 + size], taps, taps)
    assert_array_equal(part, whole[3 : 3 + size, 6 : 6 + size])


@pytest.mark.parametrize("gap", [2, 3, 8])
@pytest.mark.parametrize("stride", [1, 2])
def test_separable_with_gaps_in_its_taps(gap, stride):
    rng = np.random.default_rng(gap)
    taps = np.zeros(2 * gap + 1)
    taps[::gap] = rng.normal(size=3)
    for height in range(1, 5 * gap):
        data = rng.random((1, (height - 1) * stride + len(taps), 30), np.float32)
        expected = plain(data, np.outer(taps, taps))[:, ::stride, ::stride]
        assert_allclose(passes.separable(data, taps, taps, stride), expected, atol=2e-5)


def test_correlate_with_gaps_in_its_taps():
    rng = np.random.default_rng(1)
    data = rng.random((2, 30, 80), np.float32)
    taps = rng.normal(size=(5, 9)) * (rng.random((5, 9)) < 0.3)
    assert_allclose(passes.correlate(data, taps), plain(data, taps), atol=1e-5)
    assert not passes.correlate(data, np.zeros((3, 3))).any()


def test_taps_larger_than_the_data_are_refused():
    with pytest.raises(ValueError, match="cannot hold"):
        passes.separable(np.ones((4, 9), np.float32), np.ones(5), np.ones(5))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 700), (36, 40, 9)])
def test_a_dense_layer_is_numpys_and_gives_the_same_bits_on_a_crop(shape):
    random = np.random.default_rng(0)
    data, weights = random.random(shape, np.float32), random.normal(size=(7, shape[0]))
    biases = random.normal(size=7)
    expected = np.maximum(np.tensordot(weights, data, 1) + biases[:, None, None], 0)
    found = passes.mix(data, weights, biases, least=0)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    crop = np.s_[:, :, shape[2] // 3 :]
    np.testing.assert_array_equal(passes.mix(data[crop], weights, biases, 0), found[crop])


@pytest.mark.parametrize(("shape", "parts"), [((1, 1), 1), ((3, 700), 3), ((40, 9), 11)])
def test_a_network_has_the_bits_of_its_layers_one_by_one(shape, parts):
    random = np.random.default_rng(0)
    given = [
        random.random((2, 50, 800), np.float32)[:, : shape[0], : shape[1]] for _ in range(parts)
    ]
    sizes = [(7, 2 * parts), (9, 7), (3, 9)]
    layers = [(random.normal(size=size), random.normal(size=size[0])) for size in sizes]
    data = np.concatenate(given)
    for layer, least in zip(layers, (0, 0, -np.inf), strict=True):
        data = passes.mix(data, *layer, least)
    assert_array_equal(passes.apply_layers(given, layers, -2), np.maximum(data - data.max(0), -2))
