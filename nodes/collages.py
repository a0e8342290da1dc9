"""Made-up training images that show a classifier what borders look like."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Box, Example, Seed, augment
from flowtex.contract.window import mirrored

SIDE = 512


@augment
def collages(
    examples: list[Example],
    *,
    count: Annotated[int, Field(ge=0, le=256)] = 12,
    piece: Annotated[int, Field(ge=16, le=SIDE // 2)] = 52,
    turn: bool = False,
    gain: float = 0.0,
    seed: Seed = 0,
) -> Iterator[Example]:
    """Train also on patchworks of the training images, with their labels.

    Training images seldom show each class beside each other one, and labels seldom reach up to a
    border. A classifier that has only seen the inside of regions puts borders in the wrong place,
    or a third class along them. Each collage is 512 pixels square and made of random polygons. Each
    polygon shows the surroundings of a labelled pixel, and every class is picked equally often.

    count
        How many collages; 0 for none.
    piece
        The typical width of a polygon, in pixels.
    turn
        Turn and mirror the pieces by quarter turns, for images with no up or down, such as aerial
        ones and micrographs. Leave it off if classes differ by their direction.
    seed
        Picks the polygons and what they show.
    """
    from scipy import ndimage

    random = np.random.default_rng(seed)
    holding: dict[int, list[Example]] = {}
    for example in examples:
        for label in np.unique(example.labels[example.labels > 0]):
            holding.setdefault(label, []).append(example)
    classes = sorted(holding)
    for _ in range(count if classes else 0):
        image = np.empty((len(examples[0].image), SIDE, SIDE), np.float32)
        labels = np.empty((SIDE, SIDE), examples[0].labels.dtype)
        polygons, centres = _voronoi((SIDE // piece + 1) ** 2, random)
        for n, (rows, columns) in enumerate(ndimage.find_objects(polygons)):
            label = random.choice(classes)
            source = holding[label][random.integers(len(holding[label]))]
            source = _turned(source, random) if turn else source
            place = random.choice(np.flatnonzero(source.labels == label))
            down, right = np.unravel_index(place, source.labels.shape) - centres[n]
            box = Box(
                rows.start + down, columns.start + right, rows.stop + down, columns.stop + right
            )
            whole, inside = Box.of(source.labels.shape), polygons[rows, columns] == n + 1
            for made, given in zip(
                (image, labels),
                (source.image * np.exp(gain * random.normal()), source.labels),
                strict=True,
            ):
                np.copyto(
                    made[..., rows, columns], mirrored(given, whole, box, whole), where=inside
                )
        yield Example(image, labels)


def _voronoi(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The nearest of `count` random centres to each pixel, from 1, and their rows and columns."""
    from scipy import ndimage

    centres = np.unravel_index(random.choice(SIDE**2, count, replace=False), (SIDE, SIDE))
    ids = np.zeros((SIDE, SIDE), np.int32)
    ids[centres] = np.arange(1, count + 1)
    nearest = ndimage.distance_transform_edt(ids == 0, return_distances=False, return_indices=True)
    return ids[tuple(nearest)], np.transpose(centres)


def _turned(example: Example, random: np.random.Generator) -> Example:
    quarters, direction = random.integers(4), random.choice([1, -1])
    return Example(*(np.rot90(each[..., ::direction], quarters, (-2, -1)) for each in example))
