"""The SOM paper's results beside ours: `python benchmarks/som.py SUITES`."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import suites
import xarray as xr
from threadpoolctl import threadpool_limits

import flowtex
from flowtex.scores import Confusion
from flowtex_nodes.som.maps import batch_som

Pair = tuple[np.ndarray, np.ndarray]

PIECE = 64
"""The side of the squares that a mosaic is scattered in."""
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


def scattered(image: np.ndarray, truth: np.ndarray) -> Pair:
    """A mosaic cut into squares and shuffled, so that no texture lies in one piece."""
    count = len(truth) // PIECE
    order = np.random.default_rng(0).permutation(count**2).reshape(count, count)

    def shuffled(array: np.ndarray) -> np.ndarray:
        pieces = [piece for row in np.vsplit(array, count) for piece in np.hsplit(row, count)]
        return np.vstack([np.hstack([pieces[index] for index in row]) for row in order])

    return shuffled(image), shuffled(truth)


def purities(pipe: flowtex.Pipeline, suite: Path) -> list[tuple[float, float]]:
    """For the mosaics and then for them scattered: the purity, and that which white noise gets.

    Wide blurs make a map's units patches of space, and those are pure wherever regions are large.
    """
    mosaics = list(suites.pairs(suite))
    noise = np.random.default_rng(0).integers(0, 256, mosaics[0][0].shape, np.uint8)
    blind = suites.predict(pipe, noise, "units")
    return [
        (
            suites.purity(Confusion.of(suites.predict(pipe, i, "units"), t) for i, t in layout),
            suites.purity(Confusion.of(blind, truth) for _, truth in layout),
        )
        for layout in (mosaics, [scattered(*pair) for pair in mosaics])
    ]


def purity_table(title: str, folder: Path, columns: dict, paper: dict) -> None:
    def rows(suite: str) -> list[list[str]]:
        (wide, high), theirs = paper[suite]
        size = {"columns": wide, "rows": high}
        pipes = [flowtex.load("som", size | only(kept)) for kept in columns.values()]
        # The last column's features, with none of our weights and blurs.
        last = {name: 0 for name, weight in only([*columns.values()][-1]).items() if not weight}
        pipes.append(flowtex.load("som-paper", size | last))
        layouts = zip(*(purities(pipe, folder / suite) for pipe in pipes), strict=True)
        cells = ([f"{ours:.1f} ({noise:.0f})" for ours, noise in layout] for layout in layouts)
        return [
            [f"{suite}, {wide} x {high}", "paper", *theirs, None],
            ["", "mosaics", *next(cells)],
            ["", "scattered", *next(cells)],
        ]

    suites.print_table(
        f"{title}: purity (of white noise)",
        ["Suite and map", "", *columns, "`som-paper`"],
        (row for suite in paper for row in rows(suite)),
    )


def table_1(folder: Path) -> None:
    purity_table("Table 1", folder, TABLE_1, PAPER_1)


def table_2(folder: Path) -> None:
    purity_table("Table 2", folder, TABLE_2, PAPER_2)


def defaults(folder: Path) -> None:
    def mixed_up(suite: Path) -> Iterator[Confusion]:
        for image, truth in itertools.starmap(scattered, suites.pairs(suite)):
            pipe = flowtex.load("som", {"classes": suites.class_count(truth)})
            yield Confusion.of(suites.predict(pipe, image), truth)

    def row(name: str) -> list:
        suite = folder / name
        untold = list(suites.segmented("som", suite, {"classes": None}))
        right = np.mean([len(table.predicted) == len(table.truth) for table in untold])
        runs = suites.segmented("som", suite), suites.segmented("som-paper", suite)
        return [name, *map(suites.matched_accuracy, (*runs, mixed_up(suite), untold)), 100 * right]

    rows = [row(suite) for suite in suites.MOSAICS]
    rows += [["mean of the seven", *np.mean([each[1:] for each in rows], axis=0)], row("outex-5")]
    header = ["Suite", "`som`", "`som-paper`", "`som`, scattered", "`classes` not given"]
    suites.print_table("Matched accuracy", [*header, "count chosen rightly"], rows)


def class_means(table: Confusion) -> list[float]:
    """Precision and recall, over the classes in the truth; precision over those ever predicted."""
    scores = ([each[k] for k in table.support] for each in (table.precision, table.recall))
    return [100 * float(np.nanmean(each)) if np.isfinite(each).any() else 0.0 for each in scores]


def scenes(folder: Path) -> None:
    def row(name: str, tables: list[Confusion]) -> list:
        whole, by_image = sum(tables, Confusion()), np.array([*map(class_means, tables)])
        random = np.random.default_rng(0)
        draws = [random.choice(by_image, 10, replace=False).mean(0) for _ in range(10_000)]
        spreads = np.percentile(draws, [5, 95], axis=0).T
        cells = (
            f"{mean:.1f} ({low:.0f} to {high:.0f})"
            for mean, (low, high) in zip(by_image.mean(0), spreads, strict=True)
        )
        return [name, 100 * whole.accuracy, *class_means(whole), *cells]

    def tables(params: dict, *outputs: str) -> list[list[Confusion]]:
        pipe, found = suites.trained("som-label", folder / "scenes", params), []
        for image, truth in suites.pairs(folder / "scenes"):
            result = pipe.run(image, outputs=outputs, cache=False).compute()
            found.append([Confusion.of(result[name].data, truth) for name in outputs])
        return [list(each) for each in zip(*found, strict=True)]

    names = "ours", "without merging blobs", "without segmentation", "without child maps"
    runs = tables({}, "labels", "voted", "unsegmented")
    runs += tables({"probabilities.purity": 0}, "labels")
    rows = [
        *map(row, names, runs),
        ["paper", None, None, None, 89, 86],
        ["paper, without segmentation", None, None, None, 72, None],
    ]
    header = ["", "Pixel accuracy", "Precision", "Recall", "Precision by image", "Recall by image"]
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
