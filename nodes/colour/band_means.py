"""Average neighbouring bands, so that filters have fewer to work on."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import node, rewrap

from ..filters.passes import mix
from .spaces import Colours


def mean_weights(bands: int, most: int) -> np.ndarray:
    """Return the matrix that averages neighbouring bands until at most `most` are left."""
    runs = np.array_split(np.arange(bands), min(bands, most))
    return np.array([np.isin(np.arange(bands), run) / len(run) for run in runs])


@node(scratch=0)
def band_means(image: Colours, *, most: Annotated[int, Field(ge=1)] = 16) -> Colours:
    """Average neighbouring bands until at most `most` are left. Fewer bands pass unchanged.

    Neighbouring bands of a hyperspectral image differ by little but noise, and the work of every
    filter grows with their number.

    most
        The largest number of bands in the result.
    """
    if len(image) <= most:
        return image
    weights = mean_weights(len(image), most)
    names = [f"bands {run[0] + 1} to {run[-1] + 1}" for run in map(np.flatnonzero, weights)]
    return rewrap(image, mix(image.data, weights), coords={"channel": names})
