"""Learning from outlines where objects lie, and how deep inside one each pixel is."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import (
    Dims,
    Features,
    Objects,
    Plane,
    Seed,
    Valid,
    Value,
    Window,
    node,
    progress,
    reduce,
    rewrap,
)

from ..colour.band_means import mean_weights
from ..filters.passes import mix
from ..unet.layers import as_arrays, as_value
from ..unet.training import trained
from .batches import TrainingBlock, batches
from .network import (
    COARSEST,
    HALO,
    NEIGHBOURS,
    Diameter,
    grid_for,
    predicted,
    starting_parameters,
    unet,
)
from .targets import targets_of

Colours3D = Annotated[xr.DataArray, Dims("channel", "z?", "y", "x")]

CELLS = 3_500_000
"""The network learns from at most about this many cells of its grid."""
RATES = 0.012, 0.01
"""These are the learning rates of Muon and of Adam."""
MOST_BANDS = 6
LIMIT = 3
"""Inputs stop at plus and minus this, or one wild value would upset all its surroundings."""


class ObjectMaps(NamedTuple):
    inside: Plane
    depth: Plane


def _bands_and_hints(
    image: xr.DataArray, hints: xr.DataArray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bands, averaged down to `MOST_BANDS`, and the hints, as `(band, z, y, x)`."""
    bands, shape = image.data, (image.sizes.get("z", 1), *image.shape[-2:])
    if len(bands) > MOST_BANDS:
        bands = mix(bands.reshape(len(bands), -1, shape[-1]), mean_weights(len(bands), MOST_BANDS))
    bands = bands.reshape(-1, *shape).clip(-LIMIT, LIMIT)
    return bands, bands[:0] if hints is None else hints.data.reshape(-1, *shape)


def _learn(partials: Iterator[Value], steps: int, seed: int) -> Value:
    blocks, neighbours = [], 0
    for each in partials:
        blocks.append(TrainingBlock(*(each[name].data for name in TrainingBlock._fields)))
        neighbours = each.attrs["neighbours"]
    random = np.random.default_rng(seed)
    start = starting_parameters(len(blocks[0].bands), neighbours, len(blocks[0].hints))
    network, crops = unet(start["down2"].shape[1]), batches(blocks, neighbours, random)
    with progress("training the network", steps) as advance:
        weights = trained(network, crops, steps, random, *RATES, advance, start)
    # Half precision changes no answer that matters, and halves the model's file.
    return as_value({name: each.astype(np.float16) for name, each in weights.items()})


@reduce(combine=_learn, grid=grid_for, near_labels=CELLS, trial={"steps": 0})
def _fit_maps(
    image: Colours3D,
    labels: Objects,
    valid: Valid,
    hints: Features | None = None,
    *,
    diameter: Diameter = None,
    steps: Annotated[int, Field(ge=0, le=1_000_000)] = 500,
    seed: Seed = 0,
    window: Window,
) -> Value:
    targets = targets_of(labels, valid, window)
    bands, guesses = (np.ascontiguousarray(each) for each in _bands_and_hints(image, hints))
    wanted = np.ascontiguousarray(np.stack(targets[:3], dtype=np.float32))
    block = TrainingBlock(bands, guesses, wanted, targets.centres)
    return as_value(block._asdict()).assign_attrs(neighbours=NEIGHBOURS * ("z" in image.dims))


@node(
    fit=_fit_maps,
    grid=grid_for,
    halo=lambda in_volume: (NEIGHBOURS * in_volume, HALO, HALO),
    crops=True,
    align=(1, COARSEST, COARSEST),
    scratch=14,
    cost=150,
)
def object_maps(
    image: Colours3D,
    network: Value,
    hints: Features | None = None,
    *,
    diameter: Diameter = None,
    views: Annotated[int, Field(ge=1, le=4)] = 1,
) -> ObjectMaps:
    """Give each pixel's chance of being `inside` an object, and its `depth` there from 0 to 1.

    Wire `labels`, which number the objects, and an `image` of about 0 to 1. A small U-Net learns
    from crops of them whose direction, size, light and noise vary. The depth is the distance from
    the object's edge, as a share of the greatest in that object, so it has a valley where two
    objects touch. Give the results to `separate_objects`.

    The network starts from weights that ship with flowtex. They were pretrained on generated
    pictures of heaped stones and crowded cells, so it already knows what outlines look like.

    The network sees 77 cells in each direction and, in a volume, 4 planes on each side. Of more
    than six bands it sees the means of six runs. It also reads any `object_hints`.

    diameter
        The width of a typical object, in pixels. From 40 on, the network runs on a grid on which
        that is 20 to 40 cells. Training measures the graph's `diameter` if that is null.
    views
        How many quarter turns of the image the network is run on. The results are averaged.
    steps
        How many batches of six crops, 96 cells wide, the network learns from.
    seed
        Picks the crops.
    """
    weights = {name: each.astype(np.float32) for name, each in as_arrays(network).items()}
    (bands, further), neighbours = _bands_and_hints(image, hints), NEIGHBOURS * ("z" in image.dims)
    planes = []
    for z in range(neighbours, bands.shape[1] - neighbours):
        around = bands[:, z - neighbours : z + neighbours + 1].reshape(-1, *bands.shape[2:])
        inputs = np.concat([around, further[:, z]]) if len(further) else around
        planes.append(predicted(weights, inputs, views))
    maps = np.stack(planes, axis=1) if neighbours else planes[0]
    return ObjectMaps(*(rewrap(image, each, image.dims[1:]) for each in maps))
