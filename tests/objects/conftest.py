import numpy as np
import pytest
from scipy import ndimage

from flowtex.plan import steps


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLOWTEX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def blocks(monkeypatch):
    """Sets the side of the engine's blocks, so that a small image has many."""

    def set_side(side):
        monkeypatch.setattr(steps, "BLOCK", side)
        monkeypatch.setattr(steps, "CUBE", side)
        steps._windows.cache_clear()

    return set_side


@pytest.fixture
def blobs():
    """Regions of the labels 0 to 2, of all sizes, with holes."""

    def make(seed, shape=(70, 90), sigma=1.5):
        noise = np.random.default_rng(seed).normal(size=(3, *shape))
        return ndimage.gaussian_filter(noise, (0, *[sigma] * len(shape))).argmax(0).astype(np.uint8)

    return make
