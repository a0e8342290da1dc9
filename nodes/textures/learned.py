"""What `texture_network` has to say of two groups of cells."""

import numpy as np

from .cells import Cells, sums
from .pairs import Borders, Evidence, of_both, pairs


def traits_apart(cells: Cells, groups: np.ndarray) -> Evidence:
    """The gap between the mean traits, which leave out the cells that a border runs through."""
    (a, b), whole = pairs(groups), np.exp(-4 * cells.crossed)[:, None]
    centres = sums(whole * cells.traits, groups) / sums(whole, groups)
    return {"gap in traits": np.log(np.square(centres[a] - centres[b]).sum(axis=1) + 0.1)}


def borders_seen(cells: Cells, groups: np.ndarray, borders: Borders) -> Evidence:
    """How plain a pair's border is, beside their other borders and their insides."""
    count = groups.max() + 1
    seen = np.minimum(cells.crossed[cells.links].sum(axis=0), 1)
    on_border, owners = seen[borders.crossing], groups[cells.links[0, ~borders.crossing]]
    logs = np.log(seen + 0.01) + 2.5
    inside = np.bincount(owners, logs[~borders.crossing], count) / (
        np.bincount(owners, minlength=count) + 1
    )
    sides = borders.sides.ravel()
    around = (np.bincount(sides, np.tile(on_border, 2), count) + 1) / (
        np.bincount(sides, minlength=count) + 2
    )
    return {
        "border seen": borders.mean(on_border - 0.4),
        "border seen at all": borders.mean(logs[borders.crossing]),
        "length seen": np.sqrt(
            np.bincount(borders.pair, on_border, len(borders.lengths)).clip(max=100)
        ),
        "length unseen": np.sqrt(
            np.bincount(borders.pair, on_border < 0.1, len(borders.lengths)).clip(max=100)
        ),
        **of_both("borders inside", inside),
        **of_both("borders around", around),
    }
