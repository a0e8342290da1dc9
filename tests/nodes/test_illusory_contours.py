"""What `chromartex --output boundaries` draws, with no training."""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

illusions = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "illusions.py", run_name=__name__)
)
boundaries, along_middle, Kanizsa = illusions.boundaries, illusions.along_middle, illusions.Kanizsa


@pytest.mark.parametrize(
    ("gap", "dark", "degrees"), list(itertools.product((16, 32, 48), (True, False), (0, 45)))
)
def test_a_kanizsa_square_closes_and_whole_discs_stay_apart(gap, dark, degrees):
    figure = Kanizsa(gap, 20, dark, degrees, side=192)
    closed, inside, between_discs = illusions.kanizsa_scores(figure)
    assert closed >= 0.4
    assert inside < 0.05
    assert between_discs < 0.15


def test_only_the_loop_closes_it_and_not_against_the_images_edge():
    figure = Kanizsa(32, 16, side=112)
    before, after = (boundaries(figure.image(), n)[illusions.MEDIUM] for n in (0, None))
    assert figure.weakest_in_gaps(before) < 0.01
    assert figure.weakest_in_gaps(after) > 0.4
    assert after[:3].max() < 0.01


def test_a_broken_line_is_mended_unless_a_bar_crosses_the_gap():
    image = np.full((96, 160), 50, np.uint8)
    image[47:49, 24:72] = image[47:49, 88:136] = 255
    mended = boundaries(image)[illusions.MEDIUM]
    assert mended[44:52, 72:88].max(0).min() > 0.4
    assert mended[:, :16].max() < 0.01
    image[16:80, 79:81] = 255
    assert boundaries(image)[illusions.MEDIUM, 44:52, 72:88].max(0).min() < 0.15


@pytest.mark.parametrize("dark", [True, False])
@pytest.mark.parametrize("period", [8, 12, 16, 20, 24])
def test_abutting_gratings_give_a_line_that_the_loop_strengthens(period, dark):
    def line(passes, offset=0.5):
        image = illusions.abutting_gratings(period, dark=dark, offset=offset)
        return along_middle(boundaries(image, passes)[illusions.SMALL, 24:-24])

    before, after = line(0), line(None)
    assert after.min() > max(0.5, before.min())
    assert after.mean() > 1.3 * before.mean()
    assert line(None, offset=0).min() < 0.15


def test_a_border_between_textures_of_one_colour_stands_out_and_stops_filling_in():
    image = illusions.with_equal_means(illusions.weave_and_brick())
    before, after = (boundaries(image, n)[illusions.LARGE] for n in (0, None))
    assert np.percentile(along_middle(after), 10) > illusions.elsewhere(after)
    assert illusions.leak(after) < 0.03 < illusions.leak(before)


def test_so_it_does_in_every_row_of_the_photographed_pair(shared):
    image = np.array(Image.open(shared / "suites" / "two-texture" / "test" / "pair.png"))
    image = illusions.with_equal_means(image)
    before, after = (boundaries(image, n)[illusions.LARGE] for n in (0, None))
    assert along_middle(before).min() < illusions.elsewhere(after) < along_middle(after).min()
    assert illusions.leak(after) < 0.03
