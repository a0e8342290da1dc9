"""The loop's nodes, and the plain loop on drawings. `chromartex`'s has its own tests."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import flowtex
from flowtex_nodes.chromartex.boundaries import bipole, competition, end_cuts

GRAPH = """
flowtex: 1
params: {passes: 2}
inputs: [image]
nodes:
  cos: {use: parts/chromartex-opponents.yaml, in: image}
  bcs:
    use: parts/chromartex-boundaries.yaml
    in: {on: cos.type1_on, off: cos.type1_off}
    with: {passes: $passes}
outputs: {oriented: bcs.oriented}
"""
VERTICAL, HORIZONTAL = 0, 90
"""An orientation is a contour's normal."""
LINE, GAP = slice(92, 100), slice(92, 100)


@pytest.fixture(scope="module")
def boundaries(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "bcs.yaml"
    path.write_text(GRAPH)
    pipes = {passes: flowtex.load(path, params={"passes": passes}) for passes in (0, 2, 6)}

    def run(image, orientation, passes=2):
        """At the small and medium scales; the large one blurs these drawings' gaps away."""
        result = pipes[passes].run(image, cache=False)["oriented"]
        return result.sel(orientation=orientation).isel(scale=[0, 1]).to_numpy()

    return run


def broken_line():
    """Two collinear strokes, with a gap of 16 pixels in the middle of the image."""
    image = np.full((192, 192), 0.2, np.float32)
    image[95:97, 48:88] = image[95:97, 104:144] = 1
    return image


def test_a_collinear_gap_closes(boundaries):
    before, after = (boundaries(broken_line(), HORIZONTAL, n)[:, LINE, GAP].max(1) for n in (0, 2))
    assert before.max() < 0.05
    assert after.min() > 0.15


def test_a_free_end_does_not_grow_nor_a_line_thicken(boundaries):
    before, after = (boundaries(broken_line(), HORIZONTAL, n) > 0.05 for n in (0, 6))
    assert after[:, LINE, 60].any(1).all()
    for outside in (np.s_[..., :80], np.s_[..., 112:]):
        assert not (after & ~before)[outside].any()


def test_a_crossing_bar_blocks_completion(boundaries):
    image = broken_line()
    image[56:136, 95:97] = 1
    assert boundaries(image, HORIZONTAL)[:, LINE, GAP].max() < 0.05


def test_abutting_offset_gratings_give_an_illusory_contour(boundaries):
    def gratings(offset):
        image = np.full((200, 192), 0.2, np.float32)
        for y in range(4, 190, 20):
            image[y : y + 2, :96] = image[y + offset : y + offset + 2, 96:] = 1
        return image

    # Lines this far apart are for the medium scale's bipoles to link.
    before, after = (boundaries(gratings(10), VERTICAL, n)[1, 40:160] for n in (0, 2))
    assert before[:, LINE].max(1).min() < 0.07, "only the loop makes the contour unbroken"
    assert after[:, LINE].max(1).min() > 0.15
    assert after[..., :80].max() < 0.02
    assert boundaries(gratings(0), VERTICAL).max() < 0.02


def oriented(data):
    angles = np.arange(len(data)) * 180 / len(data)
    return xr.DataArray(np.float32(data), {"orientation": angles}, ("orientation", "y", "x"))


@pytest.fixture
def clutter():
    return oriented(np.random.default_rng(0).random((4, 30, 41)) ** 4)


def test_competition_matches_its_equation(clutter):
    feedback = clutter.copy(data=clutter.data[::-1])
    u = clutter.data + 0.3 * feedback.data
    shares = np.exp(-0.5 * np.array([0, 1, 2, 1]) ** 2)
    pooled = ndimage.gaussian_filter(u, 2, truncate=3, axes=(1, 2))
    rivals = sum(share * np.roll(pooled, k, 0) for k, share in enumerate(shares / shares.sum()))
    result = competition(clutter, feedback, sigma=2, decay=0.2, gain=0.3)
    np.testing.assert_allclose(result, np.maximum((u - rivals) / (0.2 + u + rivals), 0), atol=1e-5)


def test_competition_makes_a_line_strongest_at_its_ends():
    line = np.zeros((4, 21, 60))
    line[2, 10, 10:50] = 1
    response = competition(oriented(line)).data[2, 10]
    assert response[10] > response[30] > 0


@pytest.mark.parametrize("stage", [end_cuts, competition, bipole])
def test_a_quarter_turn_only_shifts_the_orientations(clutter, stage):
    def turned(contours):
        return oriented(np.roll(np.rot90(contours.data, axes=(1, 2)), 2, 0))

    assert stage(clutter).max() > 0.05
    np.testing.assert_allclose(stage(turned(clutter)), turned(stage(clutter)), atol=1e-4)


def test_a_bipole_needs_both_lobes_on_a_diagonal_too():
    strokes = np.zeros((4, 90, 90))
    along = np.r_[25:42, 49:65]
    strokes[3, along, along] = 1
    fired = bipole(oriented(strokes)).data
    assert fired[3].diagonal()[42:49].min() > 0.3
    assert not fired[3].diagonal()[np.r_[:26, 64:90]].any()
    assert not fired[:3].any()


def test_perpendicular_contours_inhibit_a_bipole():
    scene = np.zeros((4, 41, 80))
    scene[2, 20, np.r_[20:36, 45:60]] = 0.5
    free = bipole(oriented(scene)).data[2, 20, 40]
    scene[0, :, 35:46] = 0.5
    assert free > 0.3
    assert bipole(oriented(scene)).data[2, 20, 40] == 0


def test_under_a_low_ceiling_only_ends_bridge_a_gap():
    strokes, ends = np.zeros((2, 4, 21, 80))
    strokes[2, 10, np.r_[20:36, 45:60]] = ends[2, 10, [35, 45]] = 1
    assert bipole(oriented(strokes)).data[2, 10, 40] > 0.3
    assert bipole(oriented(strokes), ceiling=0.05).max() == 0
    assert bipole(oriented(strokes), oriented(ends), ceiling=0.05, end_gain=5).data[2, 10, 40] > 0.3


@pytest.mark.parametrize("stage", [end_cuts, bipole])
def test_an_odd_number_of_orientations_is_refused(stage):
    with pytest.raises(flowtex.FlowtexError, match="even, not 3"):
        stage(oriented(np.zeros((3, 4, 4))))
