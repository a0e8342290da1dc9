"""Fit the network with which `segment` judges two groups of cells, and write its weights.

It sees only mosaics of procedural textures. Each is cut and merged as `segment` would, except that
a wrong merge is never made, and every pair on the way is an example. Run this after changing
`segment`'s features or the judge's evidence. It takes some ten minutes.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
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
from flowtex_nodes.textures.cells import SurveyCells
from flowtex_nodes.textures.evidence import measure_pairs
from flowtex_nodes.textures.finding import POOLING
from flowtex_nodes.textures.groups import means
from flowtex_nodes.textures.judge import WEIGHTS
from flowtex_nodes.textures.merging import merge_cells
from flowtex_nodes.textures.pairs import Evidence, pairs
from flowtex_nodes.textures.survey import PATCH, survey

TEXTURES, MOSAICS = 900, 1400
STEP = 8
NETWORKS, UNITS = 3, 21
"""The judge is the mean of several small networks, which is one with all their units."""
RATES = 0.01, 0.01, 0.005, 0.002, 0.0005
"""Each of these learning rates is used for a million examples."""


class Examples(NamedTuple):
    """The pairs of one round."""

    measures: Evidence
    differ: np.ndarray
    weights: np.ndarray


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    segment, rounds, random = flowtex.load("segment"), [], np.random.default_rng(0)
    with threadpool_limits(1):  # The order of a sum would follow the number of threads.
        for image, truth in lessons():
            features = segment.run(image, ["features"], cache=False, workers=1)["features"]
            cells, textures = surveyed(features.drop_vars(["y", "x"]).compute(), truth)
            rounds += examples(with_faint_borders(cells, textures, random), textures)
        np.savez(WEIGHTS, **fitted(rounds))


def lessons() -> Iterator[mosaics.Mosaic]:
    """Mostly the usual mosaics; also single, flat, small, large, winding and patchy ones."""
    tiles = [procedural.texture(seed) for seed in range(TEXTURES)]
    for seed in range(MOSAICS):
        random = np.random.default_rng(seed)
        picked = [np.float32(tiles[n]) for n in random.permutation(TEXTURES)[:12]]
        few = random.integers(2, 7)
        chances, layouts = zip(
            (0.35, {"count": random.integers(3, 13)}),
            (0.16, {"count": few}),
            (0.09, {"count": 1}),
            (0.06, {"count": few, "plain": random.choice([0.7, 1, 1])}),
            (0.10, {"count": few - 1, "side": 256}),
            (0.02, {"count": random.integers(1, 5), "side": 1024}),
            (0.08, {"count": random.integers(1, 10), "side": 1280}),
            (0.06, {"count": 1 + few // 2, "plain": 0.15, "layout": mosaics.winding_regions}),
            (0.08, {"count": few, "plain": 0.1, "layout": mosaics.patchwork_regions}),
            strict=True,
        )
        layout = layouts[random.choice(len(layouts), p=chances)]
        if layout["count"] <= 6 and random.random() < 0.25:
            picked = relatives(picked[:3], random)
        if random.random() < 0.5:
            picked = toned_alike(picked, random)
        if layout["count"] <= 3 and random.random() < 0.15:
            picked = [0.3 * picked[0], 0.5 * picked[0] + 60, 0.4 * picked[0] + 150]
        textures = mosaics.Textures("tuning", [], picked)
        fade = random.integers(3, 33) if random.random() < 0.2 else 0
        image, truth = mosaics.mosaic(textures, seed, fade=fade, **layout)
        if random.random() < 0.08:
            image, truth = stitched(image, truth, random)
        yield mosaics.Mosaic(in_other_bands(image, random), truth)


def stitched(image: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> mosaics.Mosaic:
    """Add a seam from side to side, as between two exposures, which is no border."""
    row, shift = random.integers(len(truth) // 5, 4 * len(truth) // 5), random.integers(10, 40)
    lower = (image[row + shift :] * random.normal(1, 0.03)).clip(0, 255).astype(np.uint8)
    return mosaics.Mosaic(
        np.concatenate([image[:row], lower]), np.concatenate([truth[:row], truth[row + shift :]])
    )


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
    """Give the tiles about one contrast and paler colours, as photographs of one subject have."""
    contrast, saturation = random.uniform(15, 55), random.uniform(0.3, 1)
    found = []
    for tile in tiles:
        grey = tile.mean(axis=2, keepdims=True)
        gain = (contrast / grey.std()) ** 0.8
        found.append(grey.mean() + gain * (grey - grey.mean()) + saturation * (tile - grey))
    return found


def surveyed(features: xr.DataArray, truth: np.ndarray) -> tuple[SurveyCells, np.ndarray]:
    """The cells and their textures. Of the largest mosaics, only scattered patches are kept."""
    patches = 3 + 2 * int(truth.max()) if len(truth) > 1024 else 32
    kept = survey(features, cells=patches * PATCH**2)
    rows, columns = np.minimum(kept["place"].data * STEP + STEP // 2, np.subtract(truth.shape, 1)).T
    return SurveyCells.of(kept, POOLING / STEP), truth[rows, columns]


def with_faint_borders(
    cells: SurveyCells, truth: np.ndarray, random: np.random.Generator
) -> SurveyCells:
    """Now and then. In a real image, a border may look just like the edge of an element."""
    if random.random() > 0.3:
        return cells
    ends = cells.links[:, cells.on_border(truth)]
    near = cells.pooled(np.bincount(ends.ravel(), minlength=len(cells))) > 0.1
    factors = 0.02 ** random.uniform(0.2, 1, truth.max() + 1)
    return replace(cells, border_chance=cells.border_chance * np.where(near, factors[truth], 1))


def examples(cells: SurveyCells, truth: np.ndarray) -> list[Examples]:
    found = []

    def infallible(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
        measures, (a, b), sizes = measure_pairs(cells, groups), pairs(groups), np.bincount(groups)
        shares = means(np.eye(truth.max() + 1)[truth], groups)
        differ = shares[a].argmax(axis=1) != shares[b].argmax(axis=1)
        # Each round counts about alike, the last more, and a pair by what is at stake.
        weights = np.sqrt(np.minimum(sizes[a], sizes[b]).clip(max=300)) / len(sizes)
        weights *= 4 if differ.all() else 1
        weights[differ & ((shares[a] * shares[b]).sum(axis=1) > 0.2)] = 0  # Neither is pure.
        weights[differ & unfair(measures)] = 0
        found.append(Examples(measures, differ, weights))
        nearness = measures["gap against their drift"] - measures["length of the border"] - 5
        return np.where(differ, 100, np.minimum(nearness, 0))

    merge_cells(cells, infallible, least=1, most=64)
    return found


def unfair(measures: Evidence) -> np.ndarray:
    """Pairs with no border in sight, and much the same traits and colour.

    To learn that such may differ would be to split every texture that is a little uneven.
    """
    limits = {"greater borders around": 0.35, "gap in traits": 1.2, "brightness": 0.7, "chroma": 0}
    return np.all([measures[name] < limit for name, limit in limits.items()], axis=0)


def fitted(rounds: list[Examples]) -> dict[str, np.ndarray]:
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
    return {
        "measures": np.array(names),
        "hidden": hidden,
        "hidden_biases": np.hstack([model.intercepts_[0] for model in models]) - centre @ hidden,
        "output": np.hstack([model.coefs_[1][:, 0] for model in models]) / NETWORKS,
        "output_bias": np.mean([model.intercepts_[1] for model in models]),
    }


if __name__ == "__main__":
    main()
