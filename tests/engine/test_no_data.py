from pathlib import Path

import numpy as np
import pytest
import tifffile

import flowtex
from flowtex.store import holes


def result(path, image, **options):
    return flowtex.load(path).run(image, **options)["out"].values


def test_a_straight_border_acts_as_the_images_own_edge(graph, noise):
    path = graph(
        "peak: {use: toy_max, in: image, with: {radius: 9}}\nb: {use: toy_centre, in: peak}"
    )
    framed = np.pad(noise, ((30, 5), (200, 17)), constant_values=np.nan)
    found = result(path, framed, tile=70)[0]
    np.testing.assert_array_equal(np.isnan(found), np.isnan(framed))
    np.testing.assert_allclose(found[30:-5, 200:-17], result(path, noise)[0], atol=1e-6)


def test_no_data_enters_no_sample(graph, noise, fitted_values):
    noise[:, 50:] = np.nan
    path = graph("at: {use: toy_column, in: image}\nb: {use: toy_less_sample, in: at}")
    (value,) = fitted_values(path, noise).values()
    assert value.sizes["sample"] == 500
    assert 48 < value["seen"].max() < 50


def test_the_fill_does_not_depend_on_the_window():
    random = np.random.default_rng(0)
    valid = np.kron(random.random((15, 15)) < 0.25, np.ones((90, 90), bool))
    valid &= random.random(valid.shape) < 0.999
    pixels = random.random((1, *valid.shape), np.float32)
    box = flowtex.Box(600, 620, 700, 740)
    around = box.grown(holes.MARGIN)
    part = holes.filled(pixels[:, *around.slices], valid[around.slices])
    whole = holes.filled(pixels, valid)
    np.testing.assert_array_equal(part[:, *box.within(around)], whole[:, *box.slices])
    np.testing.assert_array_equal(whole[:, valid], pixels[:, valid])


@pytest.mark.parametrize("cache", ["false", "true"])
def test_tiles_of_no_data_are_not_computed(graph, noise, cache):
    noise[32:] = noise[:, 64:] = np.nan
    path = graph(f"""
        seen: {{use: toy_logged, in: image, with: {{log: log.txt}}, cache: {cache}}}
        same: {{use: toy_sum, in: {{a: seen}}}}
    """)
    flowtex.load(path).write(noise, "out.tif", tile=32)
    assert len(Path("log.txt").read_text().splitlines()) == 2
    np.testing.assert_array_equal(tifffile.imread("out.tif"), noise)


def test_a_halo_may_reach_into_a_stored_tile_of_no_data(graph, noise):
    noise[:, :64] = np.nan
    path = graph("""
        stored: {use: toy_max, in: image, cache: true}
        moved: {use: toy_shift, in: stored, with: {by: 20}}
    """)
    flowtex.load(path).write(noise, "out.tif", tile=32)
    np.testing.assert_array_equal(tifffile.imread("out.tif"), result(path, noise, cache=False)[0])


@pytest.mark.parametrize("node", ["toy_centre", "toy_less_sample"])
def test_an_image_of_no_data_cannot_be_fitted(graph, node):
    with pytest.raises(flowtex.FlowtexError, match=r"^the array: every pixel is no data"):
        result(graph(f"a: {{use: {node}, in: image}}"), np.full((9, 9), np.nan))
