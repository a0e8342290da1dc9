"""Bring an image to the exposure and stain of the images that a model was trained on."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Dims, Planes, Samples, Value, learner, node, rewrap

from ..learners.familiar import KEPT, kept_and_others, nearest_distances
from ..learners.scaling import gains
from .opponents import opponent_weights
from .spaces import Colours

BandSamples = Annotated[xr.DataArray, Dims("channel", "sample")]

STEP = 4
"""Images are compared at sampled places, each of which is a cell of this side in pixels."""
COMPARED = 1000
"""This many cells of a new image are searched for matches to those kept from training."""
DECISIVE_MARGINS = 3
"""A change that raises the likeness by this many times `margin` need not reach `least`."""
LEAST_SLOPE = 0.01
"""This is added to slopes before their logarithm is taken. It suits images of 0 to 1."""
STEEPNESS = 4
"""This sets how hard `compress_outliers` compresses. With 4, a value of 11 becomes about 2."""


def _descriptors(bands: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Describe places by their opponent colours and log slopes, as `(sample, feature)`."""
    return np.vstack([opponent_weights(len(bands)) @ bands, np.log(slopes + LEAST_SLOPE)]).T


def _slopes(*parts: xr.DataArray) -> np.ndarray:
    return np.vstack([part.data.reshape(-1, part.sizes["sample"]) for part in parts])


@learner(samples=KEPT + COMPARED, grid=STEP, anywhere=True)
def training_exposure(image: BandSamples, slope: Samples, grain: Samples) -> Value:
    """Remember the training images' exposure, for `match_exposure`. Give it `fit: training`.

    `slope` is the image's `gradient_magnitude`, and `grain` is a `gaussian` of that.
    """
    descriptors = _descriptors(image.data, _slopes(slope, grain))
    scale = gains(descriptors.mean(axis=0), descriptors.std(axis=0))
    places, others = kept_and_others(descriptors * scale)
    return xr.Dataset(
        {
            "mean": ("band", image.data.mean(axis=1)),
            "contrast": image.data.mean(axis=0).std(),
            "scale": ("feature", scale),
            "places": (("place", "feature"), places),
            "distance": ("place", nearest_distances(places, others)),
        }
    )


@learner(samples=COMPARED, grid=STEP)
def _best_change(
    image: BandSamples,
    slope: Samples,
    grain: Samples,
    known: Value,
    *,
    margin: Annotated[float, Field(ge=0)] = 0.1,
    least: Annotated[float, Field(ge=0)] = 0.6,
) -> Value:
    arrays = {name: variable.data for name, variable in known.variables.items()}
    bands, slopes, usual = image.data, _slopes(slope, grain), arrays["distance"].mean() + 1e-3

    def closeness(distances: np.ndarray) -> float:
        return float(np.mean(1 / (1 + (distances / usual) ** 2)))

    def likeness(gain: float, offset: np.ndarray) -> float:
        """Tell how well the changed image matches the kept places. A training image gives 1."""
        descriptors = _descriptors(gain * bands + offset[:, None], gain * slopes) * arrays["scale"]
        return closeness(nearest_distances(arrays["places"], descriptors)) / closeness(
            arrays["distance"]
        )

    best = 1.0, np.zeros(len(bands))
    unchanged = likeness(*best)
    needed = np.clip(least, unchanged + margin, unchanged + DECISIVE_MARGINS * margin)
    contrast = bands.mean(axis=0).std()
    for gain in (1.0, arrays["contrast"] / contrast if contrast else 1.0):
        change = gain, arrays["mean"] - gain * bands.mean(axis=1)
        if (found := likeness(*change)) > needed:
            best, needed = change, found
    return xr.Dataset({"gain": np.float32(best[0]), "offset": ("band", np.float32(best[1]))})


@node(fit=_best_change, scratch=0)
def match_exposure(image: Colours, change: Value) -> Colours:
    """Bring an image to the training images' exposure and stain, if it differs by little else.

    `known` is their `training_exposure`, and `slope` and `grain` are as for that node. Three
    versions of the image are compared: as it is, shifted to the training images' mean colour, and
    also scaled to their contrast. Each is searched for small patches that were kept from the
    training images, by colour and texture alike, and the version with the closest matches is used.
    So an image that only has more of one class, or shows new things too, stays as it is.

    margin
        A changed version must be this much more alike than the image as it is. The likeness is
        about 1 for a training image, and 0 where none of the kept cells is found. A high value,
        such as 2, leaves every image as it is.
    least
        A changed version must also reach this likeness, unless it gains three times the margin.
    """
    gain, offset = (change.variables[name].data for name in ("gain", "offset"))
    if gain == 1 and not offset.any():
        return image
    data = image.data * gain
    data += offset[:, None, None]
    return rewrap(image, data)


@node(scratch=0.5)
def compress_outliers(image: Planes) -> Planes:
    """Let values beyond 0 and 1 grow only as a logarithm, and leave the others as they are.

    A hot pixel then upsets no filter, and a star is still brighter than everything around it.
    """
    data = np.empty(image.shape, np.float32)
    for band in np.ndindex(image.shape[:-2]):  # A plane at a time stays in the cache.
        values, clipped = image.data[band].ravel(), data[band].reshape(-1)
        beyond = np.flatnonzero(values.clip(0, 1, out=clipped) != values)
        excess = values[beyond] - clipped[beyond]
        clipped[beyond] += np.copysign(np.log1p(STEEPNESS * abs(excess)) / STEEPNESS, excess)
    return rewrap(image, data)
