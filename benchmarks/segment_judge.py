"""Fit the network with which `segment` judges two groups of cells, and write its weights.

It sees only the tuning half of the mosaics' textures. Each mosaic is cut and merged as `segment`
would, except that a wrong merge is never made, and every pair on the way is an example. Run this
after changing `segment`'s features or the judge's evidence.
"""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import mosaics
import numpy as np
import xarray as xr
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from suites import command_line

import flowtex
from flowtex_nodes.textures import judge_weights
from flowtex_nodes.textures.cells import Cells, sums
from flowtex_nodes.textures.evidence import Evidence, evidence, pairs
from flowtex_nodes.textures.finding import POOLING, cells_of
from flowtex_nodes.textures.merging import merged
from flowtex_nodes.textures.survey import survey

STEP = 8
NETWORKS, UNITS = 3, 12
"""The judge is the mean of several small networks, which is one with all their units."""
EPOCHS = 80


class Examples(NamedTuple):
    """The pairs of one round."""

    measures: Evidence
    differ: np.ndarray
    weights: np.ndarray


def main() -> None:
    textures = mosaics.Textures.of(command_line(__doc__).parse_args().suites, "tuning")
    rounds = []
    for image, truth in lessons(textures):
        rounds += examples(*surveyed(features_of(image), truth))
    Path(judge_weights.__file__).write_text(source_of(*fitted(rounds)))


def lessons(textures: mosaics.Textures) -> Iterator[mosaics.Mosaic]:
    """The usual mosaics; then single, flat, small, large, related and winding ones."""
    for seed in range(240):
        yield mosaics.mosaic(textures, seed)
    for seed in range(1000, 1024):
        yield mosaics.mosaic(textures, seed, count=1, plain=0.2)
    for seed in range(2000, 2040):
        yield mosaics.mosaic(textures, seed, count=2 + seed // 2 % 5, plain=0.9)
    for seed in range(3000, 3060):
        yield mosaics.mosaic(textures, seed, count=1 + seed // 2 % 5, side=256)
    for seed in range(4000, 4036):
        side = 1024 if seed % 3 else 1280
        yield mosaics.mosaic(textures, seed, count=1 + seed // 2 % 9, side=side)
    for seed in range(5000, 5200):
        yield mosaics.mosaic(relatives(textures, seed), seed, count=2 + seed // 2 % 6, plain=0)
    for seed in range(6000, 6080):
        yield mosaics.mosaic(textures, seed, count=2 + seed // 2 % 3, plain=0.15, winding=True)


def relatives(textures: mosaics.Textures, seed: int) -> mosaics.Textures:
    """Textures that are more alike than the suites': a few, each stretched and toned in turn."""
    random = textures.random(seed)

    def varied(tiles: list[np.ndarray]) -> list[np.ndarray]:
        found = []
        for pick in random.permutation(len(tiles))[:4]:
            scale, stretch = 2 ** random.uniform(-1.2, -0.2), 2 ** random.uniform(0.25, 0.5)
            for sides in ((scale * stretch, scale / stretch), (scale / stretch, scale * stretch)):
                bands = np.moveaxis(tiles[pick], 2, 0)
                size = [round(n * side) for n, side in zip(bands.shape[:0:-1], sides, strict=True)]
                tile = np.dstack([Image.fromarray(band).resize(size) for band in np.float32(bands)])
                mean = tile.mean(axis=(0, 1))
                gain = random.choice([-1, 1]) * random.uniform(0.5, 1)
                found.append(mean + random.normal(0, 5, mean.shape) + gain * (tile - mean))
        return found

    if seed % 2:
        return mosaics.Textures("tuning", varied(textures.choices(in_colour=False)), [])
    return mosaics.Textures("tuning", [], varied(textures.colour))


def features_of(image: np.ndarray) -> xr.DataArray:
    result = flowtex.load("segment").run(image, outputs=["features"], cache=False, workers=1)
    return result["features"].drop_vars(["y", "x"]).compute()


def surveyed(features: xr.DataArray, truth: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells and their textures. Of the largest mosaics, only scattered patches are kept."""
    kept = survey(features, cells=12 * 32**2 if len(truth) > 1024 else 2**15)
    rows, columns = (kept["place"].data * STEP + STEP // 2).T
    return cells_of(kept, "colour", POOLING / STEP), truth[rows, columns]


def examples(cells: Cells, truth: np.ndarray) -> list[Examples]:
    found = []

    def infallible(cells: Cells, groups: np.ndarray) -> np.ndarray:
        measures, (a, b), sizes = evidence(cells, groups), pairs(groups), np.bincount(groups)
        shares = sums(np.eye(truth.max() + 1)[truth], groups) / sizes[:, None]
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
    models = []
    for seed in range(NETWORKS):
        picks = np.random.default_rng(seed).choice(len(table), 200_000, p=weights / weights.sum())
        model = MLPClassifier(
            (UNITS,),
            alpha=0.3,
            batch_size=4000,
            learning_rate_init=0.01,
            max_iter=EPOCHS,
            n_iter_no_change=EPOCHS,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models.append(model.fit(np.float32((table[picks] - centre) / spread), differ[picks]))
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
