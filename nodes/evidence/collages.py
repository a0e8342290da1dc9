"""Synthetic training images that show a classifier what borders look like."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Example, Seed, augment

SIDE = 512
MANY_BANDS = 32


@augment(preview={"count": 1, "side": 256})
def collages(
    examples: list[Example],
    *,
    count: Annotated[int, Field(ge=0, le=256)] | None = 16,
    side: Annotated[int, Field(ge=SIDE // 2, le=SIDE)] = SIDE,
    piece: Annotated[int, Field(ge=16, le=SIDE // 2)] = 52,
    turned: Annotated[float, Field(ge=0, le=1)] = 0.3,
    seed: Seed = 0,
) -> Iterator[Example]:
    """Train also on patchworks of the training images, with their labels.

    Training images seldom show each class beside each other one, and labels seldom reach up to a
    border. A classifier that has only seen the inside of regions puts borders in the wrong place,
    or a third class along them. Each collage is a square of random polygons. Each polygon shows
    the surroundings of a labelled pixel, and every class is picked equally often.

    count
        The number of collages, which may be 0. `null` makes one for every two classes, from 1 to 8.
        A graph that cross-validates makes this many for each fold.
    side
        The side of a collage, in pixels. With over 32 bands it is 256.
    piece
        The typical width of a polygon, in pixels.
    turned
        The share of polygons that get a random quarter turn and mirroring, so that a texture is
        known in other directions too. While most stay upright, classes that differ only in
        direction are still told apart. Use 1 for images with no up or down.
    seed
        It picks the polygons and what they show.
    """
    random = np.random.default_rng(seed)
    examples_of: dict[int, list[Example]] = {}
    for example in examples:
        for label in np.unique(example.labels[example.labels > 0]):
            examples_of.setdefault(label, []).append(example)
    if count is None:
        count = min(max(len(examples_of) // 2, 1), 8)
    for _ in range(count if examples_of else 0):
        bands = len(examples[0].image)
        side = side if bands <= MANY_BANDS else SIDE // 2
        image = np.empty((bands, side, side), np.float32)
        labels = np.empty((side, side), examples[0].labels.dtype)
        pastes = []
        for centre, (rows, columns) in _voronoi_cells(round(side / piece) ** 2, side, random):
            label = random.choice(sorted(examples_of))
            source = examples_of[label][random.integers(len(examples_of[label]))]
            offsets = np.array([rows, columns]) - centre[:, None]
            if random.random() < turned:
                offsets = random.permutation(offsets) * random.choice([1, -1], (2, 1))
            y, x = _random_placement(source.labels == label, offsets, random)
            labels[rows, columns] = source.labels[y, x]
            pastes.append((rows * side + columns, source.image, y * source.labels.shape[1] + x))
        for band, plane in enumerate(image):  # A plane at a time stays in the cache.
            for places, planes, taken in pastes:
                plane.put(places, planes[band].take(taken))
        yield Example(image, labels)


def _voronoi_cells(
    count: int, side: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, tuple]]:
    """Yield random centres, each with the rows and columns of the pixels that are nearest to it."""
    from scipy import ndimage

    far = np.ones(side**2, bool)
    far[random.choice(side**2, count, replace=False)] = False
    y, x = ndimage.distance_transform_edt(
        far.reshape(side, side), return_distances=False, return_indices=True
    )
    for centre, pixels in ndimage.value_indices(y * side + x).items():
        yield np.array(divmod(centre, side)), pixels


def _random_placement(
    mask: np.ndarray, offsets: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return the rows and columns at `offsets` from a random pixel of `mask`, mirrored at edges."""
    place = np.unravel_index(random.choice(np.flatnonzero(mask)), mask.shape)
    periods = 2 * np.array(mask.shape)[:, None]
    places = (np.array(place)[:, None] + offsets) % periods
    return np.minimum(places, periods - 1 - places)
