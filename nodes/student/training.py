"""Fitting the student's weights to batches, in PyTorch."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from ..pretrained.pytorch import Tensor, one_thread, quickest_type
from .batches import Crop
from .network import LAYERS, PHASES, Weights, through_layers

KERNEL_RATE, OTHER_RATE = 0.04, 0.02
DECAY = 0.03
WARMING, COOLING = 20, 0.7
"""The rates rise for this many steps, and fall to 0 over this share of them all."""
MOST_SCORES = 600_000
"""The loss takes about this many pixels times classes from a batch, and skips rows to do so."""


def first_weights(bands: int, classes: int, random: np.random.Generator) -> Weights:
    """Return the weights of an untrained network, which finds every class equally likely."""
    weights, inputs = {}, bands
    for name, (units, side, _) in LAYERS.items():
        limit = (inputs * side**2) ** -0.5
        weights[name] = random.uniform(-limit, limit, (units, inputs, side, side))
        weights[f"{name} biases"], inputs = np.zeros(units), units
    weights["last"] = np.zeros((classes * PHASES, inputs, 1, 1))
    weights["last biases"] = np.zeros(classes * PHASES)
    return {name: each.astype(np.float32) for name, each in weights.items()}


class Trainee:
    """The network as it is trained: with zeros around its maps, and batch normalisation."""

    def __init__(self, weights: Weights) -> None:
        import torch

        # Muon takes matrices, and convolutions are quickest with the inputs last.
        flat = {name: weights[name].transpose(0, 2, 3, 1) for name in LAYERS}
        self.kernels = {n: torch.tensor(k).flatten(1).requires_grad_() for n, k in flat.items()}
        self.norms = {name: torch.nn.BatchNorm2d(layer.units) for name, layer in LAYERS.items()}
        self.last = [torch.tensor(weights[n], requires_grad=True) for n in ("last", "last biases")]

    def __call__(self, bands: Tensor, rows: slice = slice(None)) -> Tensor:
        """Return `(crop, class, phase, y, x)` log odds, on some `rows` of the grid of step 2."""
        from torch.nn.functional import conv2d, interpolate

        def layer(name: str, maps: Tensor) -> Tensor:
            sums = conv2d(maps, self._kernel(name), stride=LAYERS[name].stride, padding=1)
            return self.norms[name](sums).relu_()

        def join(fine: Tensor, coarse: Tensor) -> Tensor:
            return fine + interpolate(coarse, scale_factor=2)

        maps = through_layers(bands, layer, join)
        return conv2d(maps[:, :, rows], *self.last).unflatten(1, (-1, PHASES))

    def weights(self) -> Weights:
        """Return the weights, with each batch normalisation folded into its convolution."""
        from torch.nn.utils import fuse_conv_bn_weights

        found = {"last": self.last[0], "last biases": self.last[1]}
        for name, norm in self.norms.items():
            statistics: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            fused = fuse_conv_bn_weights(self._kernel(name), None, *statistics)
            found[name], found[f"{name} biases"] = fused
        return {name: each.detach().contiguous().numpy() for name, each in found.items()}

    def _kernel(self, name: str) -> Tensor:
        units, side, _ = LAYERS[name]
        return self.kernels[name].view(units, side, side, -1).permute(0, 3, 1, 2)


def trained(weights: Weights, batches: Iterable[Crop], steps: int) -> tuple[Weights, np.ndarray]:
    """Return the weights after `steps` batches, and each class's share of the pixels' weight.

    Muon, which moves a layer as far in each of its directions, needs a third of Adam's steps.
    """
    import torch
    from torch.nn.functional import cross_entropy, pixel_unshuffle
    from torch.optim.lr_scheduler import LambdaLR

    network, classes = Trainee(weights), len(weights["last"]) // PHASES
    others = [*network.last, *(p for norm in network.norms.values() for p in norm.parameters())]
    optimisers = [
        torch.optim.Muon(network.kernels.values(), KERNEL_RATE, DECAY, momentum=0.9),
        torch.optim.AdamW(others, OTHER_RATE, weight_decay=DECAY, fused=True),
    ]
    schedules = [
        LambdaLR(each, lambda step: min((step + 1) / WARMING, 1, (1 - step / steps) / COOLING))
        for each in optimisers
    ]
    halved, seen = quickest_type("cpu") == torch.bfloat16, np.ones(classes)
    with one_thread(), torch.enable_grad():
        for batch in islice(batches, steps):
            seen += np.bincount(batch.classes.ravel(), batch.weights.ravel(), classes)
            rows = slice(None, None, 1 + batch.classes.size * classes // MOST_SCORES)
            bands, *wanted = map(torch.from_numpy, batch)
            right, heed = (pixel_unshuffle(each[:, None], 2)[:, :, rows] for each in wanted)
            with torch.autocast("cpu", torch.bfloat16, enabled=halved):
                odds = network(bands.contiguous(memory_format=torch.channels_last), rows)
            losses = cross_entropy(odds.float(), right.long(), reduction="none")
            (heed * losses).mean().backward()
            for optimiser, schedule in zip(optimisers, schedules, strict=True):
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
    return network.weights(), seen / seen.sum()
