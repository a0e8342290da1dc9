"""The SOM paper's results beside ours: `python benchmarks/som.py SUITES`."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import suites
import xarray as xr
from threadpoolctl import threadpool_limits

import flowtex
from flowtex.scores import Confusion
from flowtex_nodes.learners.som import batch_som

FEATURE_SETS = ("gabor", "gratings", "colour", "hsi", "real_gabor")

TABLE_1 = {
    "Real Gabor": ("real_gabor",),
    "Smoothed Gabor": ("gabor",),
    "Enhanced grating cells": ("gratings",),
    "Both": ("gabor", "gratings"),
}
PAPER_1 = {
    "brodatz-2": ((4, 2), (69, 97, 89, 97)),
    "brodatz-4": ((4, 4), (34, 85, 72, 90)),
    "brodatz-5": ((8, 7), (42, 85, 67, 89)),
    "brodatz-9": ((8, 9), (25, 81, 59, 86)),
}
TABLE_2 = {
    "COV": ("colour",),
    "HSI": ("hsi",),
    "Texture": ("gabor", "gratings"),
    "COV + texture": ("gabor", "gratings", "colour"),
}
PAPER_2 = {
    "colour-4": ((4, 4), (75, 76, 89, 92)),
    "colour-5": ((4, 4), (74, 69, 89, 94)),
    "colour-9": ((4, 4), (53, 49, 83, 91)),
}


def only(kept: tuple[str, ...]) -> dict[str, object]:
    """The settings that leave `som` with just these feature sets."""
    weights = {name: 0 for name in FEATURE_SETS if name not in kept}
    weights |= {name: 1 for name in ("hsi", "real_gabor") if name in kept}
    if "real_gabor" in kept:  # Means over a coarser grid would smooth it.
        weights["step"] = 1
    return {f"features.{name}": value for name, value in weights.items()}


def purity_table(title: str, folder: Path, columns: dict, paper: dict) -> None:
    def row(suite: str) -> list[str]:
        (wide, high), theirs = paper[suite]
        size = {"columns": wide, "rows": high}
        runs = (
            suites.segmented("som", folder / suite, size | only(kept), "units")
            for kept in columns.values()
        )
        cells = (
            f"{suites.purity(run):.1f} ({figure})" for run, figure in zip(runs, theirs, strict=True)
        )
        return [suite, f"{wide} x {high}", *cells]

    suites.print_table(
        f"{title}: purity, ours (paper)", ["Suite", "Map", *columns], map(row, paper)
    )


def table_1(folder: Path) -> None:
    purity_table("Table 1", folder, TABLE_1, PAPER_1)


def table_2(folder: Path) -> None:
    purity_table("Table 2", folder, TABLE_2, PAPER_2)


def defaults(folder: Path) -> None:
    def row(suite: str) -> list:
        told = suites.segmented("som", folder / suite)
        untold = list(suites.segmented("som", folder / suite, {"classes": None}))
        right = np.mean([len(table.predicted) == len(table.truth) for table in untold])
        return [suite, suites.matched_accuracy(told), suites.matched_accuracy(untold), 100 * right]

    rows = [row(suite) for suite in suites.MOSAICS]
    rows += [["mean of the seven", *np.mean([each[1:] for each in rows], axis=0)], row("outex-5")]
    header = ["Suite", "`classes` given", "not given", "count chosen rightly"]
    suites.print_table("`som` with its defaults: matched accuracy", header, rows)


def scenes(folder: Path) -> None:
    def row(name: str, table: Confusion) -> list:
        means = (np.mean(list(scores.values())) for scores in (table.precision, table.recall))
        return [name, 100 * table.accuracy, *(100 * mean for mean in means)]

    suite = folder / "scenes"
    stages = {
        "labels": "ours",
        "voted": "without merging blobs",
        "unsegmented": "without segmentation",
    }
    pipe, tables = suites.trained("som-label", suite), dict.fromkeys(stages, Confusion())
    for image, truth in suites.pairs(suite):
        result = pipe.run(image, outputs=list(stages), cache=False).compute()
        tables = {name: t + Confusion.of(result[name].data, truth) for name, t in tables.items()}
    childless = suites.trained("som-label", suite, {"probabilities.purity": 0})
    rows = [
        *(row(stages[name], table) for name, table in tables.items()),
        row("without child maps", suites.pooled(childless, suite)),
        ["paper", None, 89, 86],
        ["paper, without segmentation", None, 72, None],
    ]
    header = ["", "Pixel accuracy", "Precision, mean of classes", "Recall, mean of classes"]
    suites.print_table("`som-label` on scenes", header, rows)


def training_speed(folder: Path) -> None:
    """An 8 x 9 map on 16,384 real feature vectors, on one thread."""
    from minisom import MiniSom
    from scipy.spatial.distance import cdist

    image, _ = next(suites.pairs(folder / "colour-9"))
    features = suites.predict(flowtex.load("som"), image, "scaled")[:, 2::4, 2::4]
    table = np.ascontiguousarray(features.reshape(len(features), -1))
    points = np.random.default_rng(0).permutation(table.T).astype(np.float64)

    def ours() -> np.ndarray:
        return batch_som(xr.DataArray(table, dims=("feature", "sample")))["codebook"].data

    def theirs(batch: bool) -> np.ndarray:
        som = MiniSom(8, 9, len(table), sigma=3, topology="hexagonal", random_seed=0)
        som.pca_weights_init(points)
        if batch:
            som.train_batch_offline(points, 15)
        else:
            som.train(points, 1, use_epochs=True)
        return som.get_weights().reshape(-1, len(table))

    def timed(train: Callable[[], np.ndarray]) -> tuple[float, float]:
        start = time.process_time()
        codebook = train()
        return time.process_time() - start, cdist(points, codebook).min(axis=1).mean()

    with threadpool_limits(1):
        results = {
            "`batch_som`, 15 epochs": timed(ours),
            "minisom, batch, 15 epochs": timed(lambda: theirs(batch=True)),
            "minisom, online, 1 epoch": timed(lambda: theirs(batch=False)),
        }
    least = next(iter(results.values()))[0]
    rows = ([n, f"{t:.3f}", t / least, f"{error:.3f}"] for n, (t, error) in results.items())
    suites.print_table("SOM training", ["", "CPU s", "Times ours", "Quantisation error"], rows)


PARTS = {part.__name__: part for part in (table_1, table_2, defaults, scenes, training_speed)}

if __name__ == "__main__":
    parser = suites.command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    for name in arguments.only:
        PARTS[name](arguments.suites)
