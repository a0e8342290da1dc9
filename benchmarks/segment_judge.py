"""Fit the network with which `segment` judges two groups of cells, and write its weights.

It sees only mosaics of procedural textures. Each is cut and merged as `segment` would, except that
a wrong merge is never made, and every pair on the way is an example. Run this after changing
`segment`'s features or the judge's evidence. It takes some ten minutes, and on one machine it
always writes the same weights.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import mosaics
import numpy as np
import procedural
import xarray as xr
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import flowtex
from flowtex_nodes.textures import judge_weights
from flowtex_nodes.textures.cells import Cells, means
from flowtex_nodes.textures.evidence import evidence
from flowtex_nodes.textures.finding import POOLING, cells_of
from flowtex_nodes.textures.merging import merged
from flowtex_nodes.textures.pairs import Evidence, pairs
from flowtex_nodes.textures.survey import PATCH, survey

TEXTURES, MOSAICS = 900, 1150
STEP = 8
NETWORKS, UNITS = 3, 21
"""The judge is the mean of several small networks, which is one with all their units."""
RATES = 0.01, 0.01, 0.005, 0.002, 0.0005
"""Of learning, each for a million examples."""


class Examples(NamedTuple):
    """The pairs of one round."""

    measures: Evidence
    differ: np.ndarray
    weights: np.ndarray


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    segment, rounds = flowtex.load("segment"), []
    with threadpool_limits(1):  # The order of a sum would follow the number of threads.
        for image, truth in lessons():
            features = segment.run(image, ["features"], cache=False, workers=1)["features"]
            rounds += examples(*surveyed(features.drop_vars(["y", "x"]).compute(), truth))
        Path(judge_weights.__file__).write_text(source_of(*fitted(rounds)))


def lessons() -> Iterator[mosaics.Mosaic]:
    """Mostly the usual mosaics; also single, flat, small, large and winding ones."""
    tiles = [procedural.texture(seed) for seed in range(TEXTURES)]
    for seed in range(MOSAICS):
        random = np.random.default_rng(seed)
        picked = [np.float32(tiles[n]) for n in random.permutation(TEXTURES)[:12]]
        few = random.integers(2, 7)
        chances, layouts = zip(
            (0.47, {"count": random.integers(3, 13)}),
            (0.12, {"count": few}),
            (0.10, {"count": 1}),
            (0.07, {"count": few, "plain": random.choice([0.7, 1, 1])}),
            (0.10, {"count": few - 1, "side": 256}),
            (0.02, {"count": random.integers(1, 10), "side": 1024}),
            (0.04, {"count": few - 1, "side": 1280}),
            (0.08, {"count": 1 + few // 2, "plain": 0.15, "winding": True}),
            strict=True,
        )
        layout = layouts[random.choice(len(layouts), p=chances)]
        if layout["count"] <= 6 and random.random() < 0.2:
            picked = relatives(picked[:3], random)
        if random.random() < 0.5:
            picked = toned_alike(picked, random)
        textures = mosaics.Textures("tuning", [], picked)
        image, truth = mosaics.mosaic(textures, seed, **layout)
        yield mosaics.Mosaic(in_other_bands(image, random), truth)


def in_other_bands(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Now and then with two bands, or grey and noise in several: bands need not mean colour."""
    chance = random.random()
    if image.ndim == 3:
        return image[..., :2] if chance < 0.06 else image
    if chance < 0.1:
        tinted = image[..., None] * random.uniform(0.6, 1, random.integers(2, 4))
        return np.float32(tinted + random.normal(0, 1, tinted.shape))
    return image


def relatives(tiles: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """Textures that are hard to tell apart: each tile, stretched one way and then the other."""
    found = []
    for tile in tiles:
        scale, stretch = 2 ** random.uniform(-1.2, -0.2), 2 ** random.uniform(0.25, 0.5)
        for factors in ((stretch, 1 / stretch), (1 / stretch, stretch)):
            size = np.round(np.multiply(tile.shape[:2], factors) * scale).astype(int).tolist()
            other = np.dstack([Image.fromarray(band).resize(size) for band in tile.T])
            mean = other.mean(axis=(0, 1))
            gain = random.choice([-1, 1]) * random.uniform(0.5, 1)
            found.append(mean + random.normal(0, 5, 3) + gain * (other - mean))
    return found


def toned_alike(tiles: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """With about one contrast and paler colours, as photographs of one kind of thing have."""
    contrast, saturation = random.uniform(15, 55), random.uniform(0.3, 1)
    found = []
    for tile in tiles:
        grey = tile.mean(axis=2, keepdims=True)
        gain = (contrast / grey.std()) ** 0.8
        found.append(grey.mean() + gain * (grey - grey.mean()) + saturation * (tile - grey))
    return found


def surveyed(features: xr.DataArray, truth: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells and their textures. Of the largest mosaics, only scattered patches are kept."""
    patches = 3 + 2 * int(truth.max()) if len(truth) > 1024 else 32
    kept = survey(features, cells=patches * PATCH**2)
    rows, columns = (kept["place"].data * STEP + STEP // 2).T
    return cells_of(kept, "colour", POOLING / STEP), truth[rows, columns]


def examples(cells: Cells, truth: np.ndarray) -> list[Examples]:
    found = []

    def infallible(cells: Cells, groups: np.ndarray) -> np.ndarray:
        measures, (a, b), sizes = evidence(cells, groups), pairs(groups), np.bincount(groups)
        shares = means(np.eye(truth.max() + 1)[truth], groups)
        differ = shares[a].argmax(axis=1) != shares[b].argmax(axis=1)
        # Each round counts about alike, the last more, and a pair by what is at stake.
        weights = np.sqrt(np.minimum(sizes[a], sizes[b]).clip(max=300)) / len(sizes)
        weights *= 4 if differ.all() else 1
        weights[differ & ((shares[a] * shares[b]).sum(axis=1) > 0.2)] = 0  # Neither is pure.
        found.append(Examples(measures, differ, weights))
        nearness = measures["gap against their drift"] - measures["length of the border"] - 5
        return np.where(differ, 100, np.minimum(nearness, 0))

    merged(cells, infallible, least=1, most=64)
    return found


def fitted(rounds: list[Examples]) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, float]:
    """The hidden units' weights by measure and their biases, and the output's weights and bias."""
    names = list(rounds[0].measures)
    table = np.transpose([np.concatenate([each.measures[n] for each in rounds]) for n in names])
    differ = np.concatenate([each.differ for each in rounds])
    weights = np.concatenate([each.weights for each in rounds])
    centre, spread = table.mean(axis=0), table.std(axis=0)
    table, models = np.float32((table - centre) / spread), []
    for seed in range(NETWORKS):
        random = np.random.default_rng(seed)
        model = MLPClassifier(
            (UNITS,), alpha=0.1, batch_size=1000, max_iter=1, warm_start=True, random_state=seed
        )
        for rate in RATES:
            picks = random.choice(len(table), 1_000_000, p=weights / weights.sum())
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(learning_rate_init=rate).fit(table[picks], differ[picks])
        models.append(model)
    hidden = np.hstack([model.coefs_[0] for model in models]) / spread[:, None]
    return (
        dict(zip(names, hidden, strict=True)),
        np.hstack([model.intercepts_[0] for model in models]) - centre @ hidden,
        np.hstack([model.coefs_[1][:, 0] for model in models]) / NETWORKS,
        float(np.mean([model.intercepts_[1] for model in models])),
    )


def source_of(
    hidden: dict[str, np.ndarray], biases: np.ndarray, output: np.ndarray, bias: float
) -> str:
    def written(opening: str, numbers: np.ndarray, closing: str) -> list[str]:
        indent = " " * (len(opening) - len(opening.lstrip()))
        rows = (", ".join(f"{n:.3f}" for n in row) for row in numbers.reshape(-1, 9))
        return [opening, *(f"{indent}    {row}," for row in rows), indent + closing]

    lines = [
        '"""The weights of the judge, as `benchmarks/segment_judge.py` writes them."""',
        "",
        "# fmt: off",
        "HIDDEN = {",
        *itertools.chain(*(written(f'    "{name}": (', row, "),") for name, row in hidden.items())),
        "}",
        *written("HIDDEN_BIASES = (", biases, ")"),
        *written("OUTPUT = (", output, ")"),
        f"OUTPUT_BIAS = {bias:.3f}",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    main()
