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
    assert list(result) == ["labels", "confidence", "contours", "red_green", "blue_yellow"]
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


def test_the_border_between_two_textures_stands_out(shared):
    suite = shared / "suites" / "two-texture"
    pipe = flowtex.load("chromartex").train(suite / "train.csv", holdout=False, workers=1)
    maps = outputs(pipe, np.array(Image.open(suite / "test" / "pair.png")))
    contours = maps["contours"].values
    assert contours[:, 60:68].max(1).min() > np.percentile(
        np.c_[contours[:, :56], contours[:, 72:]], 95
    )
    for colour in (maps["red_green"].values, maps["blue_yellow"].values):
        jump = abs(colour[:, 60].mean() - colour[:, 67].mean())
        assert jump > 5 * max(colour[:, :60].std(), colour[:, 68:].std())
