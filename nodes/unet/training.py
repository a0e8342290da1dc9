"""Fitting a U-Net's weights to batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from .gradients import EPSILON, Backward, convolution, joining, rectified_norm
from .layers import UNet, Weights

DECAY = 0.03
MOMENTUM, SQUARES_MOMENTUM = 0.9, 0.99
WARMING, COOLING = 20, 0.7
"""The rates rise for this many steps, and fall to 0 over this share of them all."""
MOMENTS_BATCHES = 30
"""The trained network normalises by the means and variances of about this many last batches."""


class Batch(NamedTuple):
    inputs: Sequence[np.ndarray]
    """Each is float32 `(plane, crop, y, x)`, and holds whole cells of the coarsest layer."""
    gradient: Callable[[np.ndarray], np.ndarray]
    """A function from the network's last maps to the gradient of the loss with respect to them."""


@dataclass
class _TrainingMaps:
    data: np.ndarray
    gradient: np.ndarray | None = None
    is_input: bool = False


class Trainee:
    """A network as it is trained, with zeros around its maps and with batch normalisation."""

    def __init__(self, network: UNet, random: np.random.Generator) -> None:
        self.network, self.parameters = network, Weights()
        self._moments: dict[str, np.ndarray] = {}
        self._batches = 0
        for name, (inputs, units, side, rectified) in network.layers.items():
            limit = (inputs * side**2) ** -0.5 if rectified else 0
            kernels = random.uniform(-limit, limit, (units, inputs, side, side))
            self.parameters[name] = kernels.astype(np.float32)
            self.parameters[f"{name} biases"] = np.zeros(units, np.float32)
            if rectified:
                self.parameters[f"{name} gains"] = np.ones(units, np.float32)
                self._moments[name] = np.array([[0] * units, [1] * units], np.float32)

    def gradients(self, batch: Batch) -> Weights:
        """Return the gradient of the batch's loss for each parameter."""
        self._batches += 1
        tape: list[tuple[_TrainingMaps, Backward, Sequence[str | _TrainingMaps]]] = []

        def recorded(
            data: np.ndarray, backward: Backward, *arguments: str | _TrainingMaps
        ) -> _TrainingMaps:
            tape.append((_TrainingMaps(data), backward, arguments))
            return tape[-1][0]

        def layer(name: str, maps: _TrainingMaps) -> _TrainingMaps:
            kernels, gains, biases = name, f"{name} gains", f"{name} biases"
            made = convolution(maps.data, self.parameters[kernels], to_maps=not maps.is_input)
            sums = recorded(*made, kernels, maps)
            if not self.network.layers[name].rectified:
                data = sums.data + self.parameters[biases][:, None, None, None]
                return recorded(data, lambda given: (given.sum((1, 2, 3)), given), biases, sums)
            data, backward, moments = rectified_norm(
                sums.data, self.parameters[gains], self.parameters[biases]
            )
            weight = 1 / min(self._batches, MOMENTS_BATCHES)
            self._moments[name] += weight * (moments - self._moments[name])
            return recorded(data, backward, gains, biases, sums)

        def join(fine: _TrainingMaps, coarse: _TrainingMaps) -> _TrainingMaps:
            return recorded(*joining(fine.data, coarse.data), fine, coarse)

        inputs = (_TrainingMaps(each, is_input=True) for each in batch.inputs)
        last, found = self.network.wiring(*inputs, layer, join), Weights()
        last.gradient = batch.gradient(last.data)
        while tape:
            result, backward, arguments = tape.pop()
            assert result.gradient is not None
            for argument, gradient in zip(arguments, backward(result.gradient), strict=False):
                if isinstance(argument, str):
                    found[argument] = gradient
                else:
                    known = argument.gradient
                    argument.gradient = gradient if known is None else known + gradient
        return found

    def weights(self) -> Weights:
        """Return the weights, with each batch normalisation folded into its convolution."""
        weights = {name: each.copy() for name, each in self.parameters.items()}
        for name, (means, variances) in self._moments.items():
            scales = weights.pop(f"{name} gains") / np.sqrt(variances + np.float32(EPSILON))
            weights[name] *= scales[:, None, None, None]
            weights[f"{name} biases"] -= scales * means
        return weights


def trained(
    network: UNet,
    batches: Iterable[Batch],
    steps: int,
    random: np.random.Generator,
    muon_rate: float = 0.04,
    adam_rate: float = 0.02,
    advance: Callable[[], None] = lambda: None,
    start: Weights | None = None,
) -> Weights:
    """Return a network's weights after `steps` batches. Linear layers start at zero.

    The kernels of rectified layers are moved by Muon, which needs about a third of Adam's steps.
    The other parameters are moved by Adam. `advance` is called after each step. `start` has the
    parameters of a `Trainee` to go on from, in place of random ones.
    """
    trainee = Trainee(network, random)
    trainee.parameters |= {name: each.copy() for name, each in (start or {}).items()}
    means = {name: np.zeros_like(each) for name, each in trainee.parameters.items()}
    squares = {name: np.zeros_like(each) for name, each in trainee.parameters.items()}
    for step, batch in enumerate(islice(batches, steps), 1):
        pace = min(step / WARMING, 1, (1 - (step - 1) / steps) / COOLING)
        for name, gradient in trainee.gradients(batch).items():
            means[name] += (1 - MOMENTUM) * (gradient - means[name])
            if name in network.layers and network.layers[name].rectified:
                ahead = gradient + MOMENTUM * (means[name] - gradient)
                rate, move = muon_rate, _orthogonalised(ahead)
            else:
                squares[name] += (1 - SQUARES_MOMENTUM) * (gradient**2 - squares[name])
                spread = np.sqrt(squares[name] / (1 - SQUARES_MOMENTUM**step)) + 1e-8
                rate, move = adam_rate, means[name] / (1 - MOMENTUM**step) / spread
            trainee.parameters[name] -= pace * rate * (move + DECAY * trainee.parameters[name])
        advance()
    return trainee.weights()


def _orthogonalised(gradient: np.ndarray) -> np.ndarray:
    """Bring the singular values of a layer's gradient near 1, by Muon's Newton-Schulz iteration."""
    matrix = gradient.reshape(len(gradient), -1)
    matrix = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix.reshape(gradient.shape)
