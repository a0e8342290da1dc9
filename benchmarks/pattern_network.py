"""Train the U-Net of `pattern_features`, and write its weights. It needs the extra `deep`.

It sees only generated jobs. For each job, a ridge regression is fitted to the features of a few
pixels of one picture, and is then scored on another picture. The network learns to lower that
loss. On one core with bfloat16 instructions this takes about twenty minutes.
"""

from typing import NamedTuple

import numpy as np
import torch
from generated_jobs import SIDE, Job, Stock
from numpy.random import Generator
from pretraining import optimise, start
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from flowtex_nodes.patterns.network import LAYERS, STEP, WEIGHTS, through_layers

STEPS, JOBS_A_STEP = 22_000, 3
MUON_RATE, ADAM_RATE, DECAY = 0.008, 0.003, 0.02
RIDGE = 0.3
LABELLED, SCORED, SCORED_ANYWHERE = 96, 200, 600
"""How many pixels of a picture are labelled and scored for each class, and scored regardless."""
FEWEST_PIXELS = 60
"""A class is left out of a job unless both pictures show this much of it."""
EDGE = 6
"""Pixels this close to a picture's edge are neither labelled nor scored."""
SURROUNDINGS = np.float32(ndimage.gaussian_filter1d(np.eye(SIDE), 48, axis=0, truncate=2))


class Picture(NamedTuple):
    image: np.ndarray
    rows: Tensor
    columns: Tensor
    classes: Tensor
    labelled: int
    """The first this many of the pixels are labelled, and the others are scored."""


class Network(nn.Module):
    """The network of `pattern_features`, with zeros in place of a halo."""

    def __init__(self) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterDict(), nn.ParameterDict()
        for name, (inputs, units, side, _) in LAYERS.items():
            count = inputs * side**2
            self.weights[name] = torch.randn(units, count) * (1.5 / count) ** 0.5
            self.biases[name] = torch.zeros(units)
        self.log_sharpness = nn.Parameter(torch.tensor(1.5))

    def kernels(self, name: str) -> Tensor:
        inputs, units, side, _ = LAYERS[name]
        weights = self.weights[name]
        if inputs == 1:  # Differences between pixels are small beside their level.
            weights = 3 * weights - 2.5 * weights.mean(1, keepdim=True)
        return weights.view(units, side, side, inputs).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        def layer(name: str, maps: Tensor) -> Tensor:
            kernels, shape = self.kernels(name), LAYERS[name]
            padding = (shape.side - 1) // 2
            sums = functional.conv2d(maps, kernels, self.biases[name], shape.stride, padding)
            sums = sums.contiguous(memory_format=torch.channels_last)
            return sums.relu_() if shape.rectified else sums

        def join(fine: Tensor, coarse: Tensor) -> Tensor:
            return fine + functional.interpolate(coarse, scale_factor=2)

        with torch.autocast("cpu", torch.bfloat16):
            return through_layers(images[:, None], layer, join).float()


def local_contrast(image: np.ndarray, gain: float) -> np.ndarray:
    """Prepare an image as `classify` does. A low gain stands for something stronger nearby."""
    mean, square = (SURROUNDINGS @ each @ SURROUNDINGS.T for each in (image, image**2))
    spread = np.sqrt(np.maximum(square - mean**2, 0)) + 0.05 * image.std()
    contrast = np.float32(gain) * (image - mean) / spread
    return contrast / np.sqrt(1 + abs(contrast))


def sampled(
    image: np.ndarray, truth: np.ndarray, classes: np.ndarray, random: Generator
) -> Picture:
    """Pick the labelled pixels, which like strokes often keep clear of borders, and the scored."""
    width, clearance = len(truth), random.choice([1, 3, 5])
    clear = ndimage.maximum_filter(truth, clearance) == ndimage.minimum_filter(truth, clearance)
    labelled, scored = [], [random.choice(np.flatnonzero(np.isin(truth, classes)), SCORED_ANYWHERE)]
    for label in classes:
        own = np.flatnonzero(truth == label)
        inner = own[clear.flat[own]]
        labelled.append(random.choice(inner if len(inner) > 0.1 * len(own) else own, LABELLED))
        scored.append(random.choice(own, SCORED))
    pixels = np.concatenate(labelled + scored)
    found = pixels // width + EDGE, pixels % width + EDGE, classes.searchsorted(truth.flat[pixels])
    return Picture(image, *map(torch.from_numpy, found), LABELLED * len(classes))


def two_pictures(stock: Stock, random: Generator) -> list[Picture]:
    """Draw jobs until two pictures of one have at least two classes in common."""
    while True:
        job = Job.drawn(stock, random)
        images, truths = zip(*(job.picture(random) for _ in range(2)), strict=True)
        truths = [truth[EDGE:-EDGE, EDGE:-EDGE] for truth in truths]
        counts = np.minimum(*(np.bincount(truth.ravel(), minlength=8) for truth in truths))
        if len(classes := np.flatnonzero(counts >= FEWEST_PIXELS)) > 1:
            break
    gains = random.lognormal(0, 0.1, 2)
    if random.random() < 0.35:
        gains = random.lognormal(random.uniform(-1.5, 0), 0.3, 2)
    return [
        sampled(local_contrast(image, gain), truth, classes, random)
        for image, gain, truth in zip(images, gains, truths, strict=True)
    ]


def features_at(maps: Tensor, picture: Picture) -> Tensor:
    """Interpolate `(feature, y, x)` maps bilinearly at a picture's pixels."""
    width, centre = maps.shape[2], (STEP - 1) / 2
    y, x = (picture.rows - centre) / STEP, (picture.columns - centre) / STEP
    corner, down, across = y.long() * width + x.long(), y.frac(), x.frac()
    cells = torch.stack([corner, corner + 1, corner + width, corner + width + 1], 1)
    shares = (
        torch.stack([1 - down, down], 1)[:, :, None] * torch.stack([1 - across, across], 1)[:, None]
    )
    table = maps.permute(1, 2, 0).flatten(0, 1)
    return functional.embedding_bag(cells, table, per_sample_weights=shares.flatten(1), mode="sum")


def ridge_loss(
    labelled: Tensor, labels: Tensor, scored: Tensor, truth: Tensor, sharpness: Tensor
) -> Tensor:
    """Return the cross-entropy on the scored pixels of a ridge regression on the labelled ones."""
    count, mean, variance = int(labels.max()) + 1, labelled.mean(0), labelled.var(0)
    deviation = (variance + 0.02 * variance.mean() + 1e-6).sqrt()
    labelled, scored = (labelled - mean) / deviation, (scored - mean) / deviation
    targets = functional.one_hot(labels, count).float() - 1 / count
    covariance = labelled.T @ labelled / len(labelled) + RIDGE * torch.eye(len(mean))
    weights = torch.linalg.solve(covariance, labelled.T @ targets / len(labelled))
    prior = torch.log(torch.bincount(truth, minlength=count) / len(truth))
    odds = sharpness * scored @ weights + prior
    return functional.cross_entropy(odds, truth, label_smoothing=0.02)


def loss_of(network: Network, pictures: list[Picture]) -> Tensor:
    """Return the mean loss. Pictures come in pairs, and each is scored by the other's labels."""
    maps = network(torch.from_numpy(np.array([picture.image for picture in pictures])))
    features = [features_at(*each) for each in zip(maps.unbind(), pictures, strict=True)]
    losses = []
    for own, picture in enumerate(pictures):
        other, count = own ^ 1, picture.labelled
        labelled = features[own][:count], picture.classes[:count]
        scored = features[other][count:], pictures[other].classes[count:]
        losses.append(ridge_loss(*labelled, *scored, network.log_sharpness.exp()))
    return torch.stack(losses).mean()


def trained(stock: Stock, steps: int) -> Network:
    torch.manual_seed(0)
    network, random = Network(), np.random.default_rng(0)
    optimisers = [
        torch.optim.Muon(network.weights.values(), MUON_RATE, weight_decay=DECAY, momentum=0.9),
        torch.optim.Adam([*network.biases.values(), network.log_sharpness], ADAM_RATE),
    ]

    def backward() -> Tensor:
        pictures = [each for _ in range(JOBS_A_STEP) for each in two_pictures(stock, random)]
        loss = loss_of(network, pictures)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        return loss

    optimise(optimisers, backward, steps, cooling=0.7)
    return network


def main() -> None:
    steps = start(__doc__, STEPS)
    network, arrays = trained(Stock.made(), steps), {}
    for name in LAYERS:
        arrays[name] = network.kernels(name).detach().contiguous().numpy()
        arrays[f"{name} biases"] = network.biases[name].detach().numpy()
    np.savez(WEIGHTS, **arrays)


if __name__ == "__main__":
    main()
