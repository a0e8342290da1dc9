import numpy as np
import pytest


@pytest.fixture(scope="session")
def discs():
    """Return bright discs of two sizes on a dark ground, with their centres and radii."""
    random, (y, x) = np.random.default_rng(0), np.indices((150, 173))
    centres = np.array([(15 + 30 * row, 20 + 33 * n) for row in range(5) for n in range(5)])
    radii = np.where(np.arange(len(centres)) % 3, 6, 11)
    inside = np.hypot(y[..., None] - centres[:, 0], x[..., None] - centres[:, 1]) < radii
    pixels = 30 + 150 * inside.any(-1)[..., None] + random.integers(30, size=(150, 173, 3))
    return pixels.astype("u1"), centres, radii
