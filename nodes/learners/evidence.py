"""A small cross-validated network gives each class's log odds from one view of an image."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import (
    CrossValidation,
    Dims,
    Groups,
    GroupSamples,
    LabelSamples,
    Scores,
    Seed,
    Value,
    learner,
    node,
    rewrap,
)

from ..planes.stacking import GridStep, Part
from .descent import NOISE_ROWS, Noise, descend
from .layers import DenseLayer, log_odds
from .places import count_places
from .scaling import gains

PartSamples = Annotated[xr.DataArray, Dims(..., "scale?", "sample")]

LEARNING_RATE = 0.01
MOST_RATE_FACTOR = 2
"""The learning rate rises by up to this factor when `most_steps` cuts a fit short."""
FEWEST_STEPS, MOST_STEPS = 400, 3000
MOST_DRIFTS = 16
"""The shifts between images or strokes are modelled by this many principal components."""
UNLABELLED = 3000
LOG_ODDS_LIMIT = 7.0
"""Log odds are clipped at minus this, so that one view's confident mistake can be outvoted."""


@learner(
    samples=lambda samples: samples,
    unlabelled=UNLABELLED,
    grid=lambda step: step,
    trial={"most_steps": 1},
    preview={"most_steps": 200},
)
def _fit_networks(
    labels: LabelSamples,
    groups: GroupSamples,
    *,
    hidden: Annotated[int, Field(ge=1, le=1024)] = 16,
    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 40,
    most_steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = MOST_STEPS,
    noise: Annotated[float, Field(ge=0)] = 0.35,
    drift: Annotated[float, Field(ge=0)] = 1.0,
    variety: Annotated[float, Field(ge=0)] = 0.7,
    exposure: Annotated[float, Field(ge=0, le=1)] = 0.0,
    made_up: bool = False,
    samples: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000,
    step: GridStep | None = None,
    seed: Seed = 0,
    **parts: PartSamples,
) -> Value:
    labelled = labels.data > 0
    classes = np.unique(labels.data[labelled])
    index = np.searchsorted(classes, labels.data)
    validation = CrossValidation(groups)
    used = labelled & (made_up | ~validation.made_up())
    table, origin, gain = _standardised(parts.values(), labelled)
    random = np.random.default_rng(seed)

    noises = np.float32(noise) * random.standard_normal((NOISE_ROWS, table.shape[1]), np.float32)
    # The factors act on the inputs as they were before they were standardised.
    logs = np.float32(exposure) * random.standard_normal((NOISE_ROWS, len(parts)), np.float32)
    factors = np.exp(logs).repeat([part.size // len(index) for part in parts.values()], axis=1)
    noises += (factors - 1) * (origin * gain)
    variations = _variations(table[~labelled], random)
    varieties = variety / np.sqrt(count_places(labels.data, groups.data, classes), dtype=np.float32)
    full_steps = min(max(steps * len(classes), FEWEST_STEPS), MOST_STEPS)

    def fitted(rows: np.ndarray) -> list[DenseLayer]:
        drifts = np.float32(drift) * _drifts(table, index, groups.data, rows)
        shifts = noises + random.standard_normal((NOISE_ROWS, len(drifts)), np.float32) @ drifts
        return descend(
            table,
            index,
            [hidden, len(classes)],
            random,
            steps=min(full_steps, most_steps),
            rate=LEARNING_RATE * min(max(full_steps / most_steps, 1), MOST_RATE_FACTOR),
            noise=Noise(shifts, factors, variations, varieties),
            rows=rows,
        )

    whole = fitted(np.flatnonzero(used))
    networks = []
    for fold in range(validation.count):
        held = used & (validation.folds() == fold)
        # A class that lies in one fold cannot be held out.
        held &= np.isin(index, index[used & ~held])
        networks.append(fitted(np.flatnonzero(used & ~held)) if held.any() else whole)
    networks.append(whole)
    first, biases = (np.array([each[0][n] for each in networks]) for n in range(2))
    last, offsets = (np.array([each[1][n] for each in networks]) for n in range(2))
    first *= gain
    return xr.Dataset(
        {
            "origin": ("feature", origin),
            "first": (("network", "unit", "feature"), first),
            "biases": (("network", "unit"), biases),
            "last": (("network", "class", "unit"), last),
            "offsets": (("network", "class"), offsets),
        },
        {"class": classes},
    )


def _standardised(
    parts: Iterable[xr.DataArray], labelled: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every plane in one `(sample, feature)` table, and the origins and gains applied to it.

    The gains also depend on the variance of the unlabelled samples. A feature that hardly varies
    within a few strokes would otherwise take huge values everywhere else.
    """
    planes = [part.data.reshape(-1, part.shape[-1]).T for part in parts]
    table = np.empty((len(labelled), sum(each.shape[1] for each in planes)), np.float32)
    np.concatenate(planes, axis=1, out=table)
    origin = table.mean(axis=0, dtype=np.float64, where=labelled[:, None]).astype(np.float32)
    table -= origin
    variance = np.einsum("s,sf,sf->f", labelled / labelled.sum(), table, table)
    if not labelled.all():
        variance = (variance + table[~labelled].var(axis=0, dtype=np.float64)) / 2
    gain = gains(origin, np.sqrt(variance))
    table *= gain
    return table, origin, gain


def _variations(unlabelled: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw differences between an unlabelled sample and their mean, with random signs."""
    if not len(unlabelled):
        return np.zeros((NOISE_ROWS, unlabelled.shape[1]), np.float32)
    differences = random.choice(unlabelled, NOISE_ROWS) - unlabelled.mean(axis=0)
    return differences * random.choice(np.array([-1, 1], np.float32), (NOISE_ROWS, 1))


def _drifts(
    table: np.ndarray, index: np.ndarray, groups: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the principal components of how the groups' features differ, class for class.

    A group is an image or a stroke. Its offset is its mean, less the mean that its mixture of
    classes would predict. Each component is scaled by its standard deviation.
    """
    from scipy import sparse

    def means(keys: np.ndarray) -> sparse.csr_array:
        """Return the matrix that takes each key's mean over `rows`."""
        _, place, counts = np.unique(keys[rows], return_inverse=True, return_counts=True)
        return sparse.csr_array(
            (np.float32(1 / counts[place]), (place, rows)), (len(counts), len(keys))
        )

    of_classes, of_groups = means(index), means(groups)
    mixes = of_groups @ (of_classes > 0).T.astype(np.float32)
    offsets = of_groups @ table - mixes @ (of_classes @ table)
    _, lengths, directions = np.linalg.svd(
        offsets / np.float32(len(offsets) ** 0.5), full_matrices=False
    )
    return (lengths[:, None] * directions)[:MOST_DRIFTS]


def _unused_inputs(in_volumes: tuple[str, ...], in_volume: bool) -> tuple[str, ...]:
    return () if in_volume else in_volumes


@node(fit=_fit_networks, unused=_unused_inputs, grid=lambda step: step, scratch=0.2)
def class_evidence(
    networks: Value,
    groups: Groups | None = None,
    *,
    step: GridStep | None = None,
    in_volumes: tuple[str, ...] = (),
    **parts: Part,
) -> Scores:
    """Give each class's log odds against the likeliest, from a small network on all the planes.

    This is one view for `learned_vote`. Wire `labels`, and any number of inputs, named as you like;
    it standardises them itself. Every class weighs the same, and the odds stop at -7.

    It is cross-validated. A model applies the network that was fitted on all the labels, and one
    more is fitted without each fold of them. In training, a labelled pixel is classified by the
    network that was fitted without its fold.

    step
        The grid that the inputs meet on, in pixels; by default the finest among them.
    in_volumes
        The inputs that count only in a volume. On 2-D images they are never computed.
    hidden
        The number of units in the hidden layer, which uses ReLU.
    steps, most_steps
        A network learns from `steps` batches of 256 samples for each class. The total is raised to
        400 if it is less, and then limited to `most_steps`.
    noise
        Training adds this much noise to every feature, in standard deviations of that feature. Many
        features need more of it, or the network overfits the strokes.
    drift
        The features of a class shift from one image or stroke to another. Training adds random
        shifts of that kind, multiplied by this, which makes exposure and stain matter less.
    variety
        A few strokes show only a part of how a class looks. So in training its samples are also
        varied as the unlabelled pixels vary, by this factor over the square root of the number of
        images or strokes that the class is labelled in.
    exposure
        In training, each input of a sample is multiplied by a factor, whose logarithm has this
        standard deviation. It suits features that grow with the image's contrast.
    made_up
        Also learn from the synthetic images of an `@augment` node, such as `collages`.
    samples
        How many pixels of each class to learn from.
    seed
        It picks the starting weights, the batches and the noise.
    """
    arrays = {name: variable.data for name, variable in networks.variables.items()}
    planes = [part.data for part in parts.values()]

    def predict(network: int) -> np.ndarray:
        first, last = arrays["first"][network], arrays["last"][network]
        biases = arrays["biases"][network] - first.astype(np.float64) @ arrays["origin"]
        return log_odds(
            planes, [(first, biases), (last, arrays["offsets"][network])], -LOG_ODDS_LIMIT
        )

    if groups is None:
        data = predict(-1)
    else:
        chosen = CrossValidation(groups).folds()
        first_fold, *others = np.flatnonzero(np.bincount(chosen.ravel())).tolist()
        data = predict(first_fold)
        for network in others:
            np.copyto(data, predict(network), where=chosen == network)
    return rewrap(next(iter(parts.values())), data, ("class", "y", "x"), {"class": arrays["class"]})
