"""Pooling turns a filter's energy into a texture feature."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Pixels, Planes, node, rewrap

from .smoothing import blur, reach

TRUNCATE = 2.5
CACHED_CELLS = 100_000
"""`log_energy` works on about this many cells at a time, so that they stay in the cache."""


@node(halo=lambda sigma: reach(sigma, TRUNCATE), crops=True, scratch=0.1)
def log_energy(
    energy: Planes, *, sigma: Pixels = 4.0, floor: Annotated[float, Field(gt=0)] = 0.002
) -> Planes:
    """Pool each plane with a Gaussian and take the logarithm: log(floor + |G * energy|).

    Energy scatters in proportion to its level. Its logarithm scatters about as much in a faint
    texture as in a strong one, and a change of contrast only shifts it.

    sigma
        The Gaussian's standard deviation, in pixels. It ends at 2.5 sigma. 0 does not pool.
    floor
        Energy well below this is ignored, so that noise in flat regions is not amplified. The
        default is half a grey level of a normalised 8-bit image.
    """
    pooled = blur(energy.data, sigma, TRUNCATE)
    data = np.empty(pooled.shape, np.float32) if pooled is energy.data else pooled
    planes, cells = (each.reshape(-1, *each.shape[-2:]) for each in (pooled, data))
    together = max(CACHED_CELLS // cells[0].size, 1)
    for first in range(0, len(cells), together):
        some = np.abs(planes[first : first + together], out=cells[first : first + together])
        some += np.float32(floor)
        np.log(some, out=some)
    return rewrap(energy, data)
