"""What `pretrained` does without PyTorch: its windows, and its word on the missing extra."""

import numpy as np
import pytest

import flowtex
from flowtex import Box
from flowtex_nodes.pretrained import backbone
from flowtex_nodes.pretrained.windows import blended, covering


@pytest.mark.parametrize("seed", range(30))
def test_any_part_of_a_blend_is_that_part_of_the_whole(seed):
    random = np.random.default_rng(seed)
    image = random.random((2, *random.integers(1, 40, 2)), np.float32)
    whole, side = Box.of(image.shape), int(random.integers(2, 19))
    overlap = int(random.integers(side // 2 + 1))
    rows, columns = (sorted(random.choice(size + 1, 2, replace=False)) for size in whole.shape)
    part = Box(rows[0], columns[0], rows[1], columns[1])

    def centred(window):
        return image[:, *window.slices] - image[:, *window.slices].mean()

    expected = blended(centred, whole, whole, side, overlap)[:, *part.slices]
    np.testing.assert_array_equal(blended(centred, part, whole, side, overlap), expected)
    same = blended(lambda window: image[:, *window.slices], whole, whole, side, overlap)
    np.testing.assert_allclose(same, image, rtol=1e-5)
    reach = part.grown(side - 1) & whole
    assert all(window & reach == window for window in covering(part, whole, side, overlap))


def test_windows_that_disagree_fade_into_each_other():
    whole = Box(0, 0, 1, 16)
    found = blended(lambda window: np.full((1, 1, 10), window.left), whole, whole, 10, 4)
    np.testing.assert_allclose(found[0, 0], [0] * 6 + [0.75, 2.25, 3.75, 5.25] + [6] * 6)


def test_without_the_extra_the_error_gives_the_install_command(mosaic, monkeypatch):
    monkeypatch.setattr(backbone, "find_spec", lambda name: None)
    pipeline = flowtex.load("classify-deep")
    with pytest.raises(flowtex.FlowtexError, match=r"pip install '\.\[pretrained\]'"):
        pipeline.train([mosaic])
