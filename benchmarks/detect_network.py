"""Pretrain the U-Net of `object_maps`, and write its parameters. It needs the extra `deep`.

It sees only generated pictures, and learns the same two maps from them as it later does from a
user's outlines. On one core with bfloat16 instructions this takes about two minutes.
Nine times as many steps on four times as many pictures gave no better a start.
"""

import numpy as np
import torch
import xarray as xr
from generated_heaps import SIDE, picture, textures
from numpy.random import Generator
from pretraining import optimise, start
from torch import Tensor, nn
from torch.nn import functional

from flowtex.contract.window import Window, whole_of
from flowtex_nodes.detect.batches import DEPTH_WEIGHT
from flowtex_nodes.detect.network import PRETRAINED, unet
from flowtex_nodes.detect.targets import targets_of

TEXTURES, PICTURES = 90, 450
STEPS, CROPS, CROP_SIDE = 2500, 8, 112
MUON_RATE, ADAM_RATE, DECAY = 0.02, 0.01, 0.03
MOMENTUM = 0.9


class Network(nn.Module):
    """The network of `object_maps`, as flowtex's own training holds it."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = unet(3)
        self.weights, self.gains, self.biases = (nn.ParameterDict() for _ in range(3))
        for name, (inputs, units, side, rectified) in self.unet.layers.items():
            count = inputs * side**2
            self.weights[name] = torch.randn(units, count) * rectified * count**-0.5
            self.biases[name] = torch.zeros(units)
            if rectified:
                self.gains[name] = torch.ones(units)

    def kernels(self, name: str) -> Tensor:
        inputs, units, side, _ = self.unet.layers[name]
        return self.weights[name].view(units, side, side, inputs).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        def layer(name: str, maps: Tensor) -> Tensor:
            kernels, biases, shape = self.kernels(name), self.biases[name], self.unet.layers[name]
            if not shape.rectified:
                return functional.conv2d(maps, kernels, biases)
            sums = functional.conv2d(maps, kernels, None, shape.stride, 1)
            return functional.batch_norm(sums, None, None, self.gains[name], biases, True).relu_()

        def join(fine: Tensor, coarse: Tensor) -> Tensor:
            return fine + functional.interpolate(coarse, scale_factor=2)

        with torch.autocast("cpu", torch.bfloat16):
            return functional.pixel_shuffle(self.unet.wiring(images, layer, join), 2).float()

    def arrays(self) -> dict[str, np.ndarray]:
        named = {name: self.kernels(name) for name in self.weights}
        named |= {f"{name} gains": each for name, each in self.gains.items()}
        named |= {f"{name} biases": each for name, each in self.biases.items()}
        return {name: each.detach().contiguous().half().numpy() for name, each in named.items()}


def examples(count: int) -> np.ndarray:
    """Return `(picture, y, x, plane)`. The planes are three colours, and then the three targets."""
    tiles, random, box = textures(TEXTURES), np.random.default_rng(0), whole_of((SIDE, SIDE))
    made = np.empty((count, SIDE, SIDE, 6), np.float16)
    for each in made:
        image, numbers = picture(tiles, random)
        labels = xr.DataArray(numbers, dims=("y", "x"))
        inside, depth, weight, _ = targets_of(labels, labels >= 0, Window(box, 1, box, 1))
        each[:] = np.dstack([image.clip(-0.3, 1.5), inside[0], depth[0], weight[0]])
    return made


def batch(pictures: np.ndarray, random: Generator) -> tuple[Tensor, Tensor]:
    """Return the images and the targets of crops that are mirrored, recoloured and exposed anew."""
    crops = []
    for number in random.integers(len(pictures), size=CROPS):
        top, left = random.integers(SIDE - CROP_SIDE + 1, size=2)
        crop = torch.from_numpy(pictures[number, top : top + CROP_SIDE, left : left + CROP_SIDE])
        crop = crop.flip([axis for axis in (0, 1) if random.random() < 0.5])
        crops.append(crop.transpose(0, 1) if random.random() < 0.5 else crop)
    planes = torch.stack(crops).float()
    order = np.eye(3)[np.argsort(random.random((CROPS, 3)))]
    saturation = random.lognormal(-0.1, 0.35, (CROPS, 1, 1))
    mixing = (1 / 3 + saturation * (order - 1 / 3)) * random.lognormal(-0.1, 0.3, (CROPS, 1, 1))
    offsets = random.normal(0, 0.08, (CROPS, 1, 1)) + random.normal(0, 0.03, (CROPS, 1, 3))
    offsets += (1 - mixing.sum(axis=1, keepdims=True)) * random.uniform(0, 0.6, (CROPS, 1, 1))
    images = planes[..., :3].flatten(1, 2) @ Tensor(mixing) + Tensor(offsets)
    images = images.view(CROPS, CROP_SIDE, CROP_SIDE, 3).permute(0, 3, 1, 2)
    return images, planes[..., 3:].permute(0, 3, 1, 2)


def trained(pictures: np.ndarray, steps: int) -> Network:
    torch.manual_seed(0)
    network, random = Network(), np.random.default_rng(0)
    hidden = [network.weights[name] for name in network.gains]
    others = [network.weights["last2"], *network.gains.values(), *network.biases.values()]
    optimisers = [
        torch.optim.Muon(hidden, MUON_RATE, weight_decay=DECAY, momentum=MOMENTUM),
        torch.optim.AdamW(others, ADAM_RATE, weight_decay=DECAY, fused=True),
    ]

    def backward() -> Tensor:
        images, targets = batch(pictures, random)
        weights = targets[:, 2:] * Tensor([1, DEPTH_WEIGHT])[:, None, None]
        loss = functional.binary_cross_entropy_with_logits(network(images), targets[:, :2], weights)
        loss.backward()
        return loss

    optimise(optimisers, backward, steps, cooling=0.8)
    return network


def main() -> None:
    steps = start(__doc__, STEPS)
    np.savez(PRETRAINED, **trained(examples(PICTURES), steps).arrays())


if __name__ == "__main__":
    main()
