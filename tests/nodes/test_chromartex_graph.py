from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import flowtex

PLAIN = {
    "cos.coarse.step": 1,
    "bcs.levels.max_step": 1,
    "bcs.complex1.stride": 1,
    "diffusion.filled.tolerance": 1e-3,
    "smoothed.coarsen": False,
    "patches.tolerance": 1e-3,
    "artmap.lattice": 1,
}
"""Every shortcut switched off."""


def strips(top, tinted=True):
    """Brick, grass and gravel side by side, and their labels."""
    crops = [
        texture()[top : top + 128, 100:164] for texture in (data.brick, data.grass, data.gravel)
    ]
    if tinted:
        tints = [(1, 0.7, 0.6), (0.8, 1, 0.6), (0.9, 0.9, 1)]
        crops = [np.uint8(crop[..., None] * tint) for crop, tint in zip(crops, tints, strict=True)]
    return np.hstack(crops), np.tile(np.uint8([1, 2, 3]).repeat(64), (128, 1))


def trained(params=None, tinted=True):
    pipe = flowtex.load("chromartex", params=params or {})
    return pipe.train([strips(0, tinted), strips(128, tinted)], holdout=False, workers=1)


def outputs(pipe, image, *names):
    return pipe.run(image, outputs=names or None, cache=False).compute()


@pytest.fixture(scope="module")
def result():
    return outputs(trained(), strips(300)[0])


def test_it_labels_unseen_texture(result):
    assert (result["labels"] == strips(300)[1]).mean() > 0.97


def test_a_grey_image_goes_through():
    image, truth = strips(300, tinted=False)
    grey = outputs(trained(tinted=False), image)
    assert (grey["labels"] == truth).mean() > 0.8
    assert all(np.isfinite(plane).all() for plane in grey.values())


def test_the_shortcuts_change_under_two_percent_of_labels(result):
    plain = outputs(trained(PLAIN), strips(300)[0])
    assert (plain["labels"] != result["labels"]).mean() < 0.02
    for colour in ("red_green", "blue_yellow"):
        assert abs(plain[colour] - result[colour]).mean() < 0.03 * np.ptp(plain[colour].values)


def test_the_colours_come_through_the_loop(result):
    unlooped = outputs(trained({"passes": 0}), strips(300)[0], "red_green")["red_green"]
    assert abs(unlooped - result["red_green"]).max() > 0.01 * np.ptp(unlooped.values)


@pytest.mark.parametrize(
    ("params", "features"),
    [({"colour_weight": 0}, 24), ({"width": 0.375, "wavelengths": [21.3, 32, 40]}, 26)],
)
def test_the_papers_variants_are_a_parameter_away(params, features):
    assert outputs(trained(params), strips(300)[0], "pattern").sizes["feature"] == features


def test_the_probabilities_sum_to_one_and_favour_the_label(result):
    probabilities = result["probabilities"]
    assert probabilities.dims == ("class", "y", "x")
    np.testing.assert_allclose(probabilities.sum("class"), 1, atol=1e-5)
    assert (probabilities.argmax("class") + 1 == result["labels"]).mean() > 0.99


def test_filling_in_the_loop_and_bounded_pooling_each_gain_on_mosaics(shared):
    suite = shared / "suites" / "multitex"

    def accuracy(params):
        pipe = flowtex.load("chromartex", params).train(suite / "train.csv", holdout=False)
        right = (
            outputs(pipe, path, "labels")["labels"].data
            == np.array(Image.open(suite / "test-labels" / path.name))
            for path in (suite / "test").glob("*.png")
        )
        return np.mean(list(right))

    whole = accuracy({})
    assert whole > 0.95
    for less in ({"diffusion.spread": 0}, {"passes": 0}, {"patches.threshold": 9}):
        assert whole > accuracy(less), less


@pytest.mark.parametrize("graph", ["chromartex", "chromartex-paper"])
def test_what_needs_no_labels_runs_untrained(graph):
    names = "boundaries", "contours", "red_green", "blue_yellow"
    found = outputs(flowtex.load(graph), strips(0)[0], *names)
    assert found["boundaries"].dims == ("scale", "y", "x")
    np.testing.assert_allclose(found["contours"], found["boundaries"][2], atol=0.15)
    red, green = found["red_green"].data[:, :60], found["red_green"].data[:, 70:120]
    assert abs(red.mean() - green.mean()) > 3 * max(red.std(), green.std())


def test_the_paper_graph_has_the_printed_constants():
    uses = flowtex.load("chromartex-paper").graph.uses
    simple = uses["bcs.simple"].params
    np.testing.assert_allclose(
        np.multiply(simple["wavelengths"], simple["width"]), [8, 12, 15], 1e-4
    )
    assert uses["pattern"].params["weights"] is None
    assert uses["patches"].node.name == "lower_resolution"
    assert not {"line_ends", "texture_borders"} & {use.node.name for use in uses.values()}


RELEASED_PARTS = """
flowtex: 1
nodes:
  rgb: {use: normalise, in: image}
  cos: {use: parts/chromartex-opponents.yaml, in: rgb}
  bcs: {use: parts/chromartex-boundaries.yaml, in: {on: cos.type1_on, off: cos.type1_off}}
  diffusion:
    use: parts/chromartex-diffusion.yaml
    in: {on: cos.type2_on, off: cos.type2_off, boundaries: bcs.boundaries}
outputs: {colour: diffusion}
"""


def test_a_users_graph_gets_from_the_parts_what_the_first_release_gave_it(tmp_path):
    (tmp_path / "mine.yaml").write_text(RELEASED_PARTS)
    then = flowtex.load(Path(__file__).parents[1] / "stored/0.1.0/chromartex.ftx").graph.uses
    for name, use in flowtex.load(tmp_path / "mine.yaml").graph.uses.items():
        assert (use.node, use.inputs) == (then[name].node, then[name].inputs)
        assert use.params == then[name].params
