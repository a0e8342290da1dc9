"""Tell a full mask from strokes by looking at the image, since either may be mostly 0."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import Source
from flowtex.io.labels.rasters import LabelImage, is_cheap, numbers_objects

MOST_IMAGES, MOST_WINDOWS, SIDE = 4, 8, 256
REACH = 5
"""The image is compared at pixels this far apart, on either side of an outline."""
EDGE = 0.9
"""An outline follows an edge if the mean step across it is this many standard deviations."""


def check_zero_is_unlabelled(
    masks: Sequence[LabelImage], images: Sequence[Source], labels: Sequence[Source]
) -> None:
    """Refuse to leave the 0 of `masks` unlabelled if it looks like a background.

    A stroke lies within its class, so the image is much the same on both sides of its outline.
    If no class goes on beyond its outline, whole objects were drawn. `labels` are the masks on the
    grids of their `images`.
    """
    areas = sum((mask.areas for mask in masks), Counter[int]())
    if 2 * areas[0] < areas.total() or numbers_objects(areas):
        return
    drawn = [n for n, mask in enumerate(masks) if len(mask.areas) > 1 and is_cheap(images[n].info)]
    steps = defaultdict(list)
    for n in drawn[:: len(drawn) // MOST_IMAGES + 1]:
        for label, step in _steps_at_outlines(images[n], labels[n]):
            steps[label].append(step)
    pooled = map(np.hstack, steps.values())
    edges = sum((abs(each.mean(1)) > EDGE * each.std(1)).any() for each in pooled)
    if edges >= len(areas) - 1 > 1:
        raise FlowtexError(
            f"{masks[0].name}: 0 covers {areas[0] / areas.total():.0%}, and the outline of every "
            "class follows an edge in the image, so this may be a full mask. If 0 is a background, "
            "give --unlabelled none. If it only has no labels, give --unlabelled 0."
        )


def _steps_at_outlines(image: Source, labels: Source) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a class, and how much each band changes on the way from it to unlabelled pixels."""
    windows = ((box, labels.read(box)) for box in labels.info.box.tiles(SIDE))
    labelled = ((box, ids, drawn) for box, (ids, drawn) in windows if np.any(drawn))
    for box, (ids,), drawn in islice(labelled, MOST_WINDOWS):
        values = image.read(box).with_nan()
        known = np.isfinite(values).all(0)
        for ends in (np.s_[:-REACH, :], np.s_[REACH:, :]), (np.s_[:, :-REACH], np.s_[:, REACH:]):
            for inner, outer in ends, ends[::-1]:
                leaves = (drawn & known)[inner] > (drawn | ~known)[outer]
                step = values[:, *inner][:, leaves] - values[:, *outer][:, leaves]
                classes = ids[inner][leaves]
                yield from ((n, step[:, classes == n]) for n in np.unique(classes).tolist())
