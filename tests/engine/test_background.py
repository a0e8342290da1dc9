import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import flowtex
from flowtex.compute.block_statistics import SIDE, statistics_of
from flowtex.contract.window import BLOCK, Box
from flowtex.run import background

SHAPE = 1500, 1700
GLASS, TISSUE = 1, 2


@pytest.fixture(autouse=True)
def _small_images_count_as_large(monkeypatch):
    monkeypatch.setattr(background, "FEWEST_PIXELS", 1000**2)


@pytest.fixture
def slide():
    random = np.random.default_rng(0)
    pixels = random.normal(100, 2, SHAPE)
    pixels[200:500, 300:700] = random.normal(200, 20, (300, 400))
    return np.uint8(pixels.clip(0, 255).round())


@pytest.fixture
def model(graph):
    """Trains a model that calls a pixel tissue if any pixel near it is over `level`."""

    def train(level=150, cache="false"):
        path = graph(f"""
            grey: {{use: toy_grey, in: image}}
            seen: {{use: toy_logged, in: grey, with: {{log: log.txt}}, cache: {cache}}}
            feature: {{use: toy_max, in: seen, with: {{radius: 5}}}}
            classes: {{use: toy_nearest, in: {{image: feature, labels: labels}}}}
        """, "outputs: {labels: classes.labels, distance: classes.distance}")  # fmt: skip
        pairs = [
            (np.full((20, 20), value, np.uint8), np.full((20, 20), label, np.uint8))
            for value, label in ((level - 10, GLASS), (level + 10, TISSUE))
        ]
        return flowtex.load(path).train(pairs, holdout=False)

    return train


def labels(model, image, **options):
    """Returns the labels, and how many times the model's first node was called."""
    Path("log.txt").write_text("")
    found = model.run(image, ["labels"], cache=False, **options)["labels"].values
    return found, len(Path("log.txt").read_text().splitlines())


@pytest.mark.parametrize("cache", ["false", "true"])
def test_the_background_is_not_computed_and_gets_the_models_label(model, slide, cache):
    trained = model(cache=cache)
    expected, all_calls = labels(trained, slide, tile=128, every_pixel=True)
    found, calls = labels(trained, slide, tile=128)
    np.testing.assert_array_equal(found, expected)
    assert set(np.unique(found)) == {GLASS, TISSUE}
    assert calls < all_calls / 2


def test_noise_almost_never_passes_for_a_spot():
    pixels = np.random.default_rng(0).normal(240, 1.5, (3, 2048, 2048)).round().astype(np.uint8)
    blocks = statistics_of(pixels)
    alike = [background.are_within(blocks, *background.bounds_around(row[:8])) for row in blocks]
    assert np.mean(alike) > 0.998


def test_run_says_how_much_it_skipped(model, slide, cli):
    model().save("model.ftx")
    np.save("slide.npy", slide)
    command = "run", "model.ftx", "slide.npy", "--tile", "128", "--no-cache"
    (share,) = re.findall(r"skipped (\d+)% as plain background", cli(*command, "-o", "a.tif")[1])
    assert 70 < int(share) <= 81  # The blocks within reach of the tissue cover 19%.
    assert "skipped" not in cli(*command, "--every-pixel", "-o", "b.tif")[1]
    assert "plain background" in cli("plan", *command[1:])[1]
    assert "plain background" not in cli("plan", *command[1:], "--every-pixel")[1]


def test_a_faint_spot_in_the_background_is_found(model, slide):
    places = (1000, 1200), (1023, 300), (1499, 1699)
    for place in places:
        slide[place] = 114  # That is seven deviations of the noise.
    found, _ = labels(model(level=112), slide)
    assert [found[place] for place in places] == [TISSUE] * 3
    assert found[1027, 300] == TISSUE  # It lies in the next block, within the model's reach.


def test_another_plain_colour_is_computed(model, slide):
    slide[896:, 896:] += 15
    found, _ = labels(model(level=112), slide)
    np.testing.assert_array_equal(found, labels(model(level=112), slide, every_pixel=True)[0])
    assert (found[900:, 900:] == TISSUE).all()


def test_nothing_is_skipped_if_the_model_sees_two_classes_in_the_background(model, slide):
    trained = model(level=105)
    found, _ = labels(trained, slide)
    np.testing.assert_array_equal(found, labels(trained, slide, every_pixel=True)[0])
    assert set(np.unique(found[1000:])) == {GLASS, TISSUE}


def test_no_data_in_the_background_stays_blank(model, slide):
    slide[1100:1110, 1000:1010] = 0
    found, _ = labels(model(), slide, nodata=0)
    np.testing.assert_array_equal(found == 0, slide == 0)


def test_neither_the_tile_nor_the_other_outputs_change_what_is_skipped(model, slide):
    # A few pixels of the noise pass this level, so skipping changes the labels.
    slide[:, :] = np.minimum(slide, np.where(slide < 120, 108, 255))
    slide[40::200, 1650] = 109
    trained = model(level=108.5)
    found, _ = labels(trained, slide)
    assert (found != labels(trained, slide, every_pixel=True)[0]).any()
    for tile in (97, 4096):
        np.testing.assert_array_equal(labels(trained, slide, tile=tile)[0], found)
    trained.write(slide, "both.zarr", ["labels", "distance"])
    np.testing.assert_array_equal(xr.open_zarr("both.zarr")["labels"], found)


def test_a_smoother_patch_of_the_same_colour_is_computed(model, slide):
    random = np.random.default_rng(0)
    slide[:] = random.integers(92, 109, SHAPE)
    slide[1152:, 1280:] = random.integers(94, 107, (348, 420))
    slide[:128, :128] = 255  # Beside something this bright, both textures look plain.
    found, calls = labels(model(level=106.5), slide, tile=128)
    assert (found[1160:, 1290:] == GLASS).all() and (found[200:1000] == TISSUE).all()
    assert calls < slide.size / 128**2 / 2


def test_a_faint_texture_is_unlike_the_same_texture_turned():
    stripes = np.sin(np.arange(256) * 0.7) + np.random.default_rng(0).normal(100, 0.3, (1024, 256))
    stripes = np.float32(stripes[None])
    bounds = background.bounds_around(statistics_of(stripes)[:, 0])
    assert background.are_within(statistics_of(stripes[..., 128:]), *bounds).all()
    assert not background.are_within(statistics_of(stripes.swapaxes(1, 2)), *bounds).any()


def test_the_frames_of_a_stack_each_have_their_own_background(graph, slide):
    path = graph("""
        grey: {use: toy_grey, in: image}
        seen: {use: toy_logged, in: grey, with: {log: log.txt}}
        classes: {use: toy_nearest, in: {image: seen, labels: labels}}
    """, "outputs: {labels: classes.labels}")  # fmt: skip
    frames = np.array([slide, 255 - slide], np.uint16) * 200
    pairs = [(frames[0], np.uint8(np.where(slide > 125, TISSUE, GLASS)))]
    trained = flowtex.load(path).train(pairs, holdout=False)
    stack = xr.DataArray(frames, dims=("t", "y", "x"))
    expected, all_calls = labels(trained, stack, tile=256, every_pixel=True)
    found, calls = labels(trained, stack, tile=256)
    np.testing.assert_array_equal(found, expected)
    assert found[:, -1, -1].tolist() == [GLASS, TISSUE]
    assert calls < all_calls


def test_a_crop_has_the_labels_of_the_whole(model, slide):
    slide[:, :] = np.minimum(slide, np.where(slide < 120, 108, 255))
    slide[40::200, 1650] = 109
    trained = model(level=108.5)
    crop = labels(trained, slide, roi=(1500, 30, 200, 1300))[0]
    np.testing.assert_array_equal(crop, labels(trained, slide)[0][30:1330, 1500:])


def test_a_blockwise_node_reaches_across_its_whole_block(graph, slide):
    path = graph("""
        grey: {use: toy_grey, in: image}
        feature: {use: toy_block_maximum, in: grey}
        classes: {use: toy_nearest, in: {image: feature, labels: labels}}
    """, "outputs: {labels: classes.labels}")  # fmt: skip
    pairs = [(np.full((20, 20), 75 + 50 * n, np.uint8), np.full((20, 20), n)) for n in (1, 2)]
    job = flowtex.load(path).train(pairs, holdout=False).plan(slide).job
    assert list(job.skippable.values()) == [BLOCK - SIDE]


def test_specks_at_opposite_corners_of_a_tile_are_computed_apart():
    skipped = np.ones((8, 8), bool)
    skipped[:2, :2] = skipped[5:, 7] = False
    boxes = background.boxes_to_compute(Box(1024, 0, 2048, 1000), skipped, 1)
    assert boxes == [Box(1024, 0, 1280, 256), Box(1664, 896, 2048, 1000)]


@pytest.mark.parametrize("seed", range(20))
def test_every_block_that_is_not_skipped_is_computed_once(seed):
    random, tile = np.random.default_rng(seed), Box(100, 300, 1200, 1100)
    skipped = random.random(tile.coarsened(128).shape) > random.random() ** 3
    times = np.zeros((1280, 1280), int)
    for box in background.boxes_to_compute(tile, skipped, seed % 3):
        times[box.slices] += 1
    needed = np.kron(~skipped, np.ones((128, 128), int))[tile.within(tile.aligned(128))]
    assert (times[tile.slices] >= needed).all() and times.max() <= 1
    assert times.sum() == times[tile.slices].sum()


@pytest.mark.parametrize("kind", ["floats", "bytes", "interleaved bytes"])
def test_the_statistics_are_those_of_numpy(kind):
    pixels = np.random.default_rng(0).random((250, 384, 3), np.float32).transpose(2, 0, 1) * 255
    pixels = (
        pixels if kind == "floats" else pixels.astype(np.uint8, "C" if kind == "bytes" else "K")
    )
    found = statistics_of(pixels)
    np.testing.assert_array_equal(statistics_of(pixels[:, :128]), found[:1])
    pixels = np.pad(np.float64(pixels), [(0, 0), (0, 6), (0, 0)], "symmetric")
    for row, column, band in np.ndindex(2, 3, 3):
        block = pixels[band].reshape(2, 128, 3, 128)[row, :, column]
        means = [block.reshape(128 // n, n, 128 // n, n).mean(axis=(1, 3)) for n in (1, 2, 4, 8)]
        contrast = [abs(each - block.mean()).max() for each in means]
        shifts = (0, -1), (-1, 0), (-1, -1), (-1, 1)
        texture = [abs(m - np.roll(m, s, (0, 1)))[:-1, 1:-1].mean() for m in means for s in shifts]
        expected = [block.mean(), *contrast, *texture]
        np.testing.assert_allclose(found[row, column, band], expected, rtol=1e-4)
