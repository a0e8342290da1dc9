"""Find the textures in an image's survey, and say how far each of them can be trusted."""

from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Features, Plane, Scores, Value, node

from ..learners.layers import pack_layers, probabilities
from .cells import SurveyCells
from .counting import group_by_judge, group_into
from .doubt import Doubt
from .groups import fit_discriminant, means

POOLING = 11.0


class Found(NamedTuple):
    rule: Value
    pieces: Value


@node
def find_textures(
    survey: Value,
    *,
    classes: Annotated[int, Field(ge=1, le=64)] | None = None,
    most: Annotated[int, Field(ge=1, le=64)] = 16,
    pooling: Annotated[float, Field(ge=0, le=64)] = POOLING,
    rounds: Annotated[int, Field(ge=0, le=20)] = 2,
) -> Found:
    """Find the textures in a `survey`. `resemblance` takes the `rule`, and `trust` the `pieces`.

    The cells are cut into pieces, which are joined for as long as a judge takes two of them for one
    texture. The judge weighs how far apart they lie against how much they vary, whether a border is
    seen between them, and whether they interlock as a texture's elements do. In a cluttered scene,
    large areas also stay apart if they differ in contrast or colour. After each round the borders
    move to fit, and groups as thin as an edge are shared out. Classes count from 1, largest first.
    A doubtful result comes with a warning that names the segments.

    The judge was fitted to the features of `segment`: a `stack` on a grid of step 8. Its inputs
    must be named `colour`, with weight 6, and `traits` and `borders`, from `texture_network`. Any
    others are taken for logarithmic energies.

    classes
        How many. If not given, it is chosen, and may be 1. If it is clearly more than there are
        textures, the classes are their elements, such as dark and bright. An image with too
        few distinct cells gets fewer.
    most
        The largest number to choose when `classes` is not given.
    pooling
        The sigma, in pixels, at which a texture's elements blur together. Segments narrower than
        about twice this are not kept apart.
    rounds
        How many more times the borders move once the textures are known.
    """
    cells = SurveyCells.of(survey, pooling / int(survey["step"]))
    result = (
        group_by_judge(cells, most, rounds)
        if classes is None
        else group_into(cells, classes, rounds)
    )
    groups = result.groups
    ranks = np.argsort(np.argsort(-np.bincount(groups, survey["weight"].data), kind="stable"))
    rule, doubt = (
        _rule(cells, ranks[groups]),
        Doubt.of(cells, result, count_given=classes is not None),
    )
    if notice := doubt.notice(ids=ranks + 1):
        rule.attrs["notice"] = notice
    sure = means(doubt.trust()[:, None], result.pieces)[:, 0]
    return Found(rule, _rule(cells, result.pieces).assign_coords(trust=("class", sure)))


@node(scratch=0.5)
def resemblance(features: Features, rule: Value) -> Scores:
    """Give the probability of each texture that `find_textures` found, by a linear discriminant."""
    return probabilities(features, rule)


@node
def trust(features: Features, pieces: Value) -> Plane:
    """Give the probability that `find_textures` was right about the texture at each cell.

    It is low where a segment may be part of another, and on a part of a segment that may be a
    texture of its own. It says nothing of where exactly the borders lie.
    """
    likely = probabilities(features, pieces).data
    weighed = (plane * each for plane, each in zip(likely, pieces["trust"].data, strict=True))
    return xr.DataArray(np.minimum(sum(weighed), 1), dims=("y", "x"))


def _rule(cells: SurveyCells, groups: np.ndarray) -> xr.Dataset:
    weights, biases = fit_discriminant(cells.table, groups)
    weights = weights @ cells.basis.T
    ids = np.arange(1, len(biases) + 1, dtype=np.uint16)
    return pack_layers([(weights, biases - weights @ cells.centre)], ids)
