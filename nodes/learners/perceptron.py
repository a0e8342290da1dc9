"""A small multilayer perceptron."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Features, FeatureSamples, LabelSamples, Scores, Seed, Value, learner, node

from .layers import probabilities, stored

BATCH = 256
RATES = np.linspace(3e-3, 0, 10, endpoint=False)
"""Adam's learning rate in each tenth of the steps."""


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
    from sklearn.neural_network import MLPClassifier

    classes, index, counts = np.unique(labels.data, return_inverse=True, return_counts=True)
    if len(classes) == 1:
        return stored([(np.zeros((1, len(features))), np.zeros(1))], classes)
    table, random = np.ascontiguousarray(features.data.T), np.random.default_rng(seed)
    odds = 1 / (counts[index] * len(classes))
    spread = np.float32(noise * np.sqrt(12)) * table.std(axis=0)
    network = MLPClassifier(hidden, alpha=0.01, batch_size=BATCH, shuffle=False, random_state=seed)
    batches = -(-min(steps, len(table)) // len(RATES))
    for rate in RATES:
        for done in range(0, batches, 100):
            drawn = random.choice(len(table), min(batches - done, 100) * BATCH, p=odds)
            shaken = table[drawn]
            shaken += (random.random(shaken.shape, np.float32) - np.float32(0.5)) * spread
            # scikit-learn has no schedule for Adam, and copies the rate at the first call.
            getattr(network, "_optimizer", network).learning_rate_init = float(rate)
            network.partial_fit(shaken, index[drawn], classes=np.arange(len(classes)))
            if not network.n_iter_:  # scikit-learn swallows Ctrl-C, and keeps what it had.
                raise KeyboardInterrupt
    layers = [(w.T, b) for w, b in zip(network.coefs_, network.intercepts_, strict=True)]
    if len(classes) == 2:  # Then there is one output, the log odds of the second class.
        weights, biases = layers.pop()
        layers.append((np.pad(weights, [(1, 0), (0, 0)]), np.pad(biases, (1, 0))))
    return stored(layers, classes)


@node(fit=_fit_perceptron, scratch=1.5)
def perceptron(features: Features, network: Value) -> Scores:
    """Class probabilities from a small network of rectified units, fitted to `labels`.

    scikit-learn fits it, by Adam with a falling rate. The weights are kept as plain arrays, so
    applying them needs no scikit-learn. Every class weighs the same, however much of it is
    labelled. Put `standardise` in front.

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
        Picks the starting weights, the batches and the noise.
    """
    return probabilities(features, network)
