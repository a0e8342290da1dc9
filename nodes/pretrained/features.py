"""A pretrained network's feature maps, on an image of any size."""

from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from pydantic import AfterValidator, Field

from flowtex import Device, Features, FlowtexError, Value, Window, node

from ..colour.bands import Band
from ..colour.bands import bands as pick_bands
from ..colour.levels import stretch_bands
from ..colour.spaces import Colours
from .backbone import Backbone
from .network import FeatureExtractor
from .plain import average_plain_cells

CELL = 16
"""An output cell is at most this many input cells wide. A larger step takes a coarser input."""
RGB = ("red", "green", "blue")


class Maps(NamedTuple):
    features: Features
    halfway: Features


def _factor(step: int) -> int:
    """Return how many input cells lie along the side of an output cell."""
    while step > CELL:
        step //= 2
    return step


def _halves_evenly(step: int) -> int:
    if step // (step & -step) not in (1, 3):
        raise ValueError("should be a power of two, or three times one")
    return step


def _overlap(step: int, side: int, overlap: int) -> int:
    if 2 * overlap > side:
        raise FlowtexError(f"an overlap of {overlap} cells is more than half of the side, {side}")
    return overlap * _factor(step)


CellStep = Annotated[int, Field(ge=2, le=256), AfterValidator(_halves_evenly)]


@node(
    grid=lambda step: step // _factor(step),
    coarsen=_factor,
    window=lambda step, side: side * _factor(step),
    overlap=_overlap,
    cost=100,
    extra="pretrained",
)
def pretrained(
    image: Colours,
    ranges: Value | None = None,
    *,
    backbone: Backbone = "facebook/dinov2-small",  # type: ignore[assignment]
    bands: tuple[Band, Band, Band] | None = None,
    step: CellStep = 24,
    stage: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, lt=1)] | None = None,
    side: Annotated[int, Field(ge=2, le=36)] = 18,
    overlap: Annotated[int, Field(ge=0)] = 1,
    device: Device = "cpu",
    window: Window,
) -> Maps:
    """Compute the feature maps of a pretrained network, on a coarse grid.

    DINOv2 needs the extra `pretrained`. Other networks run in PyTorch, and need the extra `deep`.

    The image should run from about 0 to 1, as `stretch_bands` leaves it. Or wire that node's
    `ranges`, which is quicker, as the image is then stretched after it has been shrunk.

    A transformer sees all of what it is given, so the network runs on overlapping windows that are
    anchored at the image's origin, and these are blended. The result does not depend on the tiles.
    In a window of plain background, the features are averaged, or its outline would show.

    `features` are those of `stage`, and say more about what things are. `halfway` are those of the
    stage at half that depth, on the same grid, and say more about colour and texture.

    backbone
        A model on the Hugging Face Hub, as `NAME` or `NAME@REVISION`, or a folder with its
        `config.json` and `model.safetensors`. A trained model accepts only the same weights.
    bands
        The bands that the network sees as red, green and blue, by name or by number from 1. By
        default they are the bands with those names, or else the first three of four. Any other
        number of bands is split into three groups, and each group is averaged.
    step
        The side of a cell, in pixels: a power of two, or three times one. The image is resized so
        that a cell is one of the network's patches. Halving it takes four times as long.
    stage
        The transformer's block or the ConvNet's stage that the features come from, counted from 1.
        By default, the last whose stride is at most 16. A fraction, such as 0.5, takes that share
        of a transformer's blocks, and leaves a ConvNet at its default.
    side, overlap
        The windows' side and their overlap, in cells.
    device
        `cuda` runs the network on a GPU.
    """
    backbone = Backbone(backbone) if isinstance(backbone, str) else backbone  # In a direct call.
    image = image if ranges is None else stretch_bands.function(image, ranges)
    groups, factor = _colour_bands(image, bands), _factor(step)
    backbone.check_pin()
    network = backbone.load(FeatureExtractor, stage, device, backbone.preprocessed)

    # An image that is smaller than a window is mirrored out, but the network sees only the image.
    every = window.box.coarsened(factor)
    cells = every & window.whole.coarsened(factor)
    rows, columns = cells.refined(factor).within(window.box)
    colours = np.stack([sum(group[:, rows, columns]) / len(group) for group in groups])
    # Far beyond the range that it was trained on, one value would upset a whole window.
    np.clip(colours, -0.25, 1.25, out=colours)
    found = average_plain_cells(network(colours, cells.shape), colours)
    data = np.zeros((len(found), *every.shape), np.float32)
    data[:, *cells.within(every)] = found
    parts = np.split(data, [network.features])
    return Maps(*(xr.DataArray(part, dims=("feature", "y", "x")) for part in parts))


def _colour_bands(image: xr.DataArray, bands: tuple[Band, ...] | None) -> list[np.ndarray]:
    """Return the planes whose mean is shown as each of red, green and blue."""
    if bands or set(RGB) <= set(image.get_index("channel")):
        return [pick_bands(image, keep=(band,)).data for band in bands or RGB]
    if len(image) < 3:
        return [image.data[:1], image.data[-1:], image.data]
    # Of four, the last is mostly near infrared, and the network knows true colours best.
    return np.array_split(image.data[:3] if len(image) == 4 else image.data, 3)
