"""A small multilayer perceptron."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Features, FeatureSamples, LabelSamples, Scores, Seed, Value, learner, node

from .descent import NOISE_ROWS, Noise, descend
from .layers import pack_layers, probabilities

RATE = 3e-3


@learner(samples=lambda samples: samples)
def _fit_perceptron(
    features: FeatureSamples,
    labels: LabelSamples,
    *,
    hidden: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = (96,),
    steps: Annotated[int, Field(ge=10, le=1_000_000)] = 3000,
    noise: Annotated[float, Field(ge=0)] = 0.35,
    samples: Annotated[int, Field(ge=1, le=1_000_000)] = 8000,
    seed: Seed = 0,
) -> Value:
    classes, index = np.unique(labels.data, return_inverse=True)
    table = np.array(features.data.T, np.float32, order="C")
    random = np.random.default_rng(seed)
    noises = random.standard_normal((NOISE_ROWS, table.shape[1]), np.float32)
    layers = descend(
        table,
        index,
        [*hidden, len(classes)],
        random,
        steps=min(steps, len(table)),
        rate=RATE,
        noise=Noise.additive(noises * np.float32(noise) * table.std(axis=0), len(classes)),
    )
    return pack_layers(layers, classes)


@node(fit=_fit_perceptron, scratch=1.5)
def perceptron(features: Features, network: Value) -> Scores:
    """Give class probabilities from a small neural network that is fitted to `labels`.

    Adam fits it, with a falling rate. Every class weighs the same, however much of it is labelled.
    Put `standardise` in front.

    hidden
        The number of units in each hidden layer.
    steps
        How many batches of 256 samples to learn from; never more than there are samples.
    noise
        Added to every feature in training, in standard deviations of that feature. It makes the
        network rely on many features at once, which matters most when labels are few.
    samples
        How many pixels of each class to learn from.
    seed
        It picks the starting weights, the batches and the noise.
    """
    return probabilities(features, network)
