"""Pool ChromARTex's signals over channels and scales, and over patches of the image."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Dim, FlowtexError, Pixels, Planes, Window, node, rewrap

from ..filters.smoothing import blur, reach


@node(scratch=0.5)
def fuse(
    image: Planes,
    *,
    dim: Dim = "channel",
    weights: tuple[float, ...] | None = None,
    rectify: bool = False,
) -> Planes:
    """Add the planes along a dim, each times its weight, and drop that dim.

    This is ChromARTex's second complex layer, over `channel`, and its scale fusion.

    dim
        The dim to add along.
    weights
        One for each plane along it. By default they are equal and sum to 1.
    rectify
        Add absolute values: the full-wave rectifier of eq 9.
    """
    count = image.sizes[dim]
    weights = (1 / count,) * count if weights is None else weights
    if len(weights) != count:
        raise FlowtexError(f"there are {len(weights)} weights for {count} planes along '{dim}'")
    parts = np.moveaxis(image.data, image.get_axis_num(dim), -3)
    out = np.zeros((*parts.shape[:-3], *parts.shape[-2:]), np.float32)
    for index in np.ndindex(out.shape[:-2]):
        for weight, plane in zip(weights, parts[index], strict=True):
            if weight:
                out[index] += weight * (abs(plane) if rectify else plane)
    return rewrap(image, out, [each for each in image.dims if each != dim])


def _halo(resolution: float) -> int:
    return reach(resolution / math.sqrt(3))


@node(halo=_halo, crops=True)
def lower_resolution(
    image: Planes, *, resolution: Annotated[Pixels, Field(gt=0)] = 8.0, window: Window
) -> Planes:
    """Blur as much as a Gaussian pyramid does on its way to a coarser level (ChromARTex eq 18).

    Halving with sigma 1 at each level adds up to a variance of 1 + 4 + 16 + ..., which is
    (resolution^2 - 1) / 3: 21, 85 and 341 for the paper's resolutions. The grid stays as it is.

    resolution
        The side, in pixels, of the patch that one value stands for.
    """
    sigma = math.sqrt(max(resolution**2 - window.step**-2, 0) / 3)
    needed = window.box.grown(reach(sigma) - _halo(resolution)).within(window.box)
    return rewrap(image, blur(image.data[..., *needed], sigma))
