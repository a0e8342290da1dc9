"""Train the U-Net of `texture_network`, and write its weights. It needs the extra `deep`.

It sees only mosaics of procedural textures. On one core with bfloat16 instructions it takes half
an hour. Run `segment_judge.py` after it.
"""

import numpy as np
import torch
from pretraining import optimise, start
from quick_mosaics import Stock
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from flowtex_nodes.textures.network import STEP, WEIGHTS, first_planes

LAYERS = {
    "first": (24, 3, 3, 6),
    "down4": (32, 3, 3, 24),
    "down8": (48, 3, 3, 32),
    "again8": (48, 3, 3, 48),
    "down16": (64, 3, 3, 48),
    "again16": (64, 3, 3, 64),
    "up16": (48, 3, 3, 64),
    "up8": (32, 3, 3, 48),
    "up4": (16, 3, 3, 32),
    "traits": (16, 1, 1, 48),
    "borders": (2, 3, 3, 16),
    "hints": (1, 1, 1, 32),
}
"""Units, rows, columns and inputs. A name ends in its step. `hints` only guide the training."""
STEPS, BATCH = 40_000, 3
RATE, ADAM_RATE, DECAY = 0.008, 0.003, 0.02
GAIN = 20
"""Of the first layer for differences, which are small beside the levels."""
LOSS_WEIGHTS = torch.tensor([6, 0.5, 0.7])
"""Of the borders, the hints and the traits."""


class Network(nn.Module):
    """`texture_network`, with zeros in place of a halo."""

    def __init__(self) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterDict(), nn.ParameterDict()
        for name, (units, *inputs) in LAYERS.items():
            self.weights[name] = torch.randn(units, np.prod(inputs)) / np.prod(inputs) ** 0.5
            self.biases[name] = torch.full([units], -3.0 if name == "borders" else 0.0)
        self.levels = nn.Parameter(0.5 * torch.randn(LAYERS["first"][0], 3, 1, 1))

    def kernels(self, name: str) -> Tensor:
        kernels = self.weights[name].view(LAYERS[name]).permute(0, 3, 1, 2)
        if name != "first":
            return kernels
        grey, colour = kernels[:, :4], kernels[:, 4:]
        grey = GAIN * (grey - grey.mean((1, 2, 3), keepdim=True)) + self.levels[:, :1] / 9
        colour = GAIN * (colour - colour.mean((2, 3), keepdim=True)) + self.levels[:, 1:]
        return torch.cat([grey, colour], 1).contiguous(memory_format=torch.channels_last)

    def forward(self, planes: Tensor) -> list[Tensor]:
        def linear(name: str, planes: Tensor) -> Tensor:
            return functional.conv2d(planes, self.kernels(name), self.biases[name], padding="same")

        def layer(name: str, planes: Tensor) -> Tensor:
            return linear(name, planes).relu_()

        halved, doubled = nn.AvgPool2d(2), nn.Upsample(scale_factor=2)
        with torch.autocast("cpu", torch.bfloat16):
            fine = layer("down4", halved((layer("first", planes) + 0.25).sqrt_() - 0.5))
            middle = layer("again8", layer("down8", halved(fine)))
            coarse = layer("again16", layer("down16", halved(middle)))
            middle = middle + doubled(layer("up16", coarse))
            rising = layer("up8", middle)
            fine = layer("up4", fine + doubled(rising))
            results = linear("borders", fine), linear("hints", rising), linear("traits", middle)
        return [each.float() for each in results]


def losses(
    network: Network, images: list[np.ndarray], truth: np.ndarray, random: np.random.Generator
) -> Tensor:
    planes = torch.from_numpy(np.array([first_planes(image) for image in images]))
    borders, hints, traits = network(planes.contiguous(memory_format=torch.channels_last))
    changes = np.zeros((len(truth), 2, *truth.shape[1:]), np.float32)
    changes[:, 0, :-STEP] = truth[:, STEP:] != truth[:, :-STEP]
    changes[:, 1, :, :-STEP] = truth[:, :, STEP:] != truth[:, :, :-STEP]
    crossed = functional.avg_pool2d(torch.from_numpy(changes), STEP)
    near = functional.max_pool2d(crossed.amax(1, keepdim=True), 2).ceil()
    centres = truth[:, STEP :: 2 * STEP, STEP :: 2 * STEP]
    likeness = sum(likeness_loss(*each, random) for each in zip(traits, centres, strict=True))
    return torch.stack(
        [cross_entropy(borders, crossed), cross_entropy(hints, near), likeness / BATCH]
    )


def likeness_loss(traits: Tensor, truth: np.ndarray, random: np.random.Generator) -> Tensor:
    """A grid cuts the regions into pieces. Their mean traits must tell which share a region."""
    places = np.indices(truth.shape) + random.integers(16, size=(2, 1, 1))
    rows, columns = places // random.choice([3, 5, 8, 14])
    keys = np.ravel_multi_index((truth, rows, columns), (256, 32, 32)).ravel()
    found = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    _, firsts, pieces, sizes = map(torch.from_numpy, found)
    sums = torch.zeros(len(sizes), len(traits)).index_add(0, pieces, traits.flatten(1).T)
    means, regions = sums / sizes[:, None], torch.from_numpy(truth.ravel())[firsts]
    lengths, noise = means.square().sum(1), 2 / sizes.sqrt()
    gaps = (lengths[:, None] + lengths - 2 * means @ means.T).clamp(min=0)
    odds = 4 * torch.log((gaps + 0.1) / (1 + noise[:, None] + noise))
    weights = torch.outer(sizes, sizes).float().fill_diagonal_(0)
    return cross_entropy(odds, (regions[:, None] != regions).float(), weights / weights.mean())


def trained(stock: Stock, steps: int) -> Network:
    torch.manual_seed(0)
    network, random = Network(), np.random.default_rng(0)
    inner = [each for name, each in network.weights.items() if name not in ("borders", "hints")]
    rest = [each for each in network.parameters() if not any(each is own for own in inner)]
    optimisers = [
        torch.optim.Muon(inner, RATE, weight_decay=DECAY, momentum=0.9),
        torch.optim.Adam(rest, ADAM_RATE),
    ]

    def backward() -> Tensor:
        images, truths = zip(*(stock.mosaic(random) for _ in range(BATCH)), strict=True)
        found = losses(network, list(images), np.array(truths), random)
        (found @ LOSS_WEIGHTS).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2)
        return found

    optimise(optimisers, backward, steps, cooling=1)
    return network


def main() -> None:
    steps = start(__doc__, STEPS)
    network, arrays = trained(Stock.made(), steps), {}
    for name in [name for name in LAYERS if name != "hints"]:
        arrays[name] = network.kernels(name).detach().contiguous().numpy()
        arrays[f"{name} biases"] = network.biases[name].detach().numpy()
    np.savez(WEIGHTS, **arrays)


if __name__ == "__main__":
    main()
