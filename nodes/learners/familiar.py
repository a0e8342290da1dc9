"""Warning of an image that is unlike all the training images."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import FeatureSamples, Value, learner, node

from ..planes.stacking import AnyRaster
from .scaling import gains

KEPT = 256
"""How many of the training images' places a model remembers."""
REACH_PERCENTILE = 99
"""The reach is this percentile of the training places' distances from the nearest kept place."""
LEAST_REACH = 0.25
"""The least reach, in standard deviations, keeps rounding from setting flat images apart."""


def nearest_distances(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the distance from each row of `points` to the nearest row of `known`."""
    squares = (known**2).sum(axis=1) - 2 * points @ known.T
    return np.sqrt(np.maximum(squares.min(axis=1) + (points**2).sum(axis=1), 0))


def kept_and_others(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split a random sample into the places that a model keeps, and others to compare with them."""
    kept = min(KEPT, (len(points) + 1) // 2)
    return points[:kept], points[min(kept, len(points) - 1) :]


@learner(samples=4000, anywhere=True)
def known_looks(look: FeatureSamples) -> Value:
    """Remember what the training images look like, for `check_familiar`. Give it `fit: training`.

    It keeps 256 places from anywhere in them, and how far the others lie from the nearest of those.
    """
    table = look.data.T.astype(np.float64)
    origin = table.mean(axis=0)
    gain = gains(origin, table.std(axis=0))
    places, others = kept_and_others((table - origin) * gain)
    reach = max(np.percentile(nearest_distances(others, places), REACH_PERCENTILE), LEAST_REACH)
    arrays = {"origin": ("feature", origin), "gain": ("feature", gain), "reach": reach}
    return xr.Dataset(arrays | {"places": (("place", "feature"), np.float32(places))})


@learner(samples=500)
def _share_unlike(
    look: FeatureSamples,
    known: Value,
    *,
    tolerance: Annotated[float, Field(gt=0)] = 1.5,
    share: Annotated[float, Field(gt=0, le=1)] = 0.5,
) -> Value:
    arrays = {name: each.data for name, each in known.variables.items()}
    points = (look.data.T - arrays["origin"]) * arrays["gain"]
    unlike = np.mean(nearest_distances(points, arrays["places"]) > tolerance * arrays["reach"])
    verdict = xr.Dataset({"unlike": unlike})
    if unlike > share:
        verdict.attrs["notice"] = (
            f"{unlike:.0%} of it is unlike the training images, so its labels and their confidence "
            "may be wrong. Check its exposure and pixel size, or label some of it and train again."
        )
    return verdict


@node(fit=_share_unlike, scratch=0)
def check_familiar(result: AnyRaster, verdict: Value) -> AnyRaster:
    """Pass a result on unchanged, and warn if most of the image is unlike the training images.

    `look` is a few planes that describe a place, and `known` is their `known_looks`.

    tolerance
        A place is unlike them if it lies this many times as far from what is known as 99% of the
        training images' places do.
    share
        It warns when more than this share of the image is unlike them.
    """
    return result
