"""ChromARTex beside its paper: illusory contours, Tables 1 to 3, Figure 9, ablations, and more.

python benchmarks/chromartex.py SUITES [--only defaults table1 ...]
"""

import itertools
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import illusions
import numpy as np
import xarray as xr
from PIL import Image
from scipy import ndimage
from suites import command_line, pairs, predict, print_table

import flowtex
from flowtex.scores import Confusion
from flowtex_nodes.chromartex.artmap import artmap
from flowtex_nodes.chromartex.artmap_learning import artmap_categories

Pair = tuple[np.ndarray, np.ndarray]

PROTOCOLS = {
    "8 x 8, 300 samples x 5 epochs": {"samples": 300, "epochs": 5},
    "8 x 8, 1000 x 1": {},
    "16 x 16, 1000 x 1": {"resolution": 16},
    "32 x 32, 1000 x 1": {"resolution": 32},
}
ABLATIONS = {
    "defaults": {},
    "no colour features": {"colour_weight": 0},
    "colour at weight 1": {"colour_weight": 1},
    "no filling-in of colour": {"diffusion.spread": 0},
    "colour diffuses through boundaries": {"diffusion.blocking": 0},
    "texture is pooled through boundaries": {"patches.blocking": 0, "patches.discount": 0},
    "no loop": {"passes": 0},
    "no texture borders": {"bcs.weighted.gain": 0},
    "printed Gabor sigmas": {"width": 0.375, "wavelengths": (21.3, 32, 40)},
    "no shortcuts": {
        "cos.coarse.step": 1,
        "bcs.levels.max_step": 1,
        "bcs.complex1.stride": 1,
        "diffusion.tolerance": 1e-3,
        "patches.tolerance": 1e-3,
        "smoothed.coarsen": False,
        "artmap.lattice": 1,
    },
}
PRINTED = {"graph": "chromartex-paper"}
"""Among the parameters, it picks the graph."""
BORDER = 5
"""Pixels this near another texture count as its border."""


def examples(suite: Path, split: str, classes: int | None) -> list[Pair]:
    """All the images, or those of the first `classes` textures."""
    return [pair for pair in pairs(suite, split) if not classes or pair[1].max() <= classes]


@cache
def _model(suite: Path, classes: int | None, params: frozenset) -> flowtex.Pipeline:
    settings = dict(params)
    pipe = flowtex.load(settings.pop("graph", "chromartex"), settings)
    return pipe.train(examples(suite, "train", classes), unlabelled=0, holdout=False, workers=1)


def model(suite: Path, params: dict, classes: int | None = None) -> flowtex.Pipeline:
    return _model(suite, classes, frozenset(params.items()))


@cache
def _accuracy(
    pipe: flowtex.Pipeline, suite: Path, classes: int | None, change: Callable[..., Pair] | None
) -> float:
    tests = (change(*pair) if change else pair for pair in examples(suite, "test", classes))
    tables = (Confusion.of(predict(pipe, image), truth) for image, truth in tests)
    return 100 * sum(tables, Confusion()).accuracy


def score(
    suite: Path, params: dict, classes: int | None = None, change: Callable[..., Pair] | None = None
) -> float:
    """Pixel accuracy, after `change` has altered each test image and its labels."""
    return _accuracy(model(suite, params, classes), suite, classes, change)


def away_from_borders(image: np.ndarray, truth: np.ndarray) -> Pair:
    side = 2 * BORDER + 1
    alone = ndimage.minimum_filter(truth, side) == ndimage.maximum_filter(truth, side)
    return image, truth * alone


def quarter_turn(image: np.ndarray, truth: np.ndarray) -> Pair:
    return np.rot90(image), np.rot90(truth)


def turned_middle(image: np.ndarray, truth: np.ndarray, degrees: float) -> Pair:
    """The square that stays inside the image at any angle."""
    turn = partial(ndimage.rotate, angle=degrees, reshape=False, mode="reflect")
    margin = int(np.ceil(len(truth) * (1 - 0.5**0.5) / 2))
    middle = np.s_[margin:-margin, margin:-margin]
    image = turn(image.astype(float), order=5).round().clip(0, 255).astype(image.dtype)
    return image[middle], turn(truth, order=0)[middle]


def contours(suites: Path) -> None:
    def kanizsa(gap: int) -> tuple:
        kinds = itertools.product((16, 24, 32), (True, False), (0, 45))
        scores = [illusions.kanizsa_scores(illusions.Kanizsa(gap, *kind)) for kind in kinds]
        closed, inside, discs = np.transpose(scores)
        return gap, *(f"{x:.2f}" for x in (closed.min(), inside.max(), discs.max()))

    def gratings(period: int) -> tuple:
        image = illusions.abutting_gratings(period)
        planes = (illusions.boundaries(image, n)[illusions.SMALL, 24:-24] for n in (0, None))
        lines = [illusions.along_middle(plane) for plane in planes]
        return period, *(f"{how(line):.2f}" for how in (np.min, np.mean) for line in lines)

    def border(name: str, image: np.ndarray, passes: int | None) -> tuple:
        plane = illusions.boundaries(illusions.with_equal_means(image), passes)[illusions.LARGE]
        line = illusions.along_middle(plane)
        figures = line.min(), line.mean(), illusions.elsewhere(plane), illusions.leak(plane)
        return name, "without" if passes == 0 else "with", *(f"{x:.2f}" for x in figures)

    header = ["Gap, px", "Weakest in the gaps", "Strongest inside", "Between whole discs"]
    print_table("Kanizsa figures", header, map(kanizsa, (16, 32, 48)))
    header = ["Period, px", "Weakest, no loop", "with it", "Mean, no loop", "with it"]
    print_table("Abutting gratings", header, map(gratings, range(8, 25, 4)))
    images = {
        "two-texture": np.array(Image.open(suites / "two-texture" / "test" / "pair.png")),
        "drawn weave and brick": illusions.weave_and_brick(),
    }
    print_table(
        "Two textures with equal mean colours",
        ["Image", "Loop", "Weakest on the border", "Mean", "95% elsewhere", "Leak"],
        (border(*each, passes) for each in images.items() for passes in (0, None)),
    )


def defaults(suites: Path) -> None:
    paper = {"two-texture": 96.8, "vistex-10": 98.0, "vistex-30": 97.5, "multitex-seen": 95.9}
    names = [*paper, "multitex", "scenes"]
    rows = ((n, paper.get(n), score(suites / n, {}), score(suites / n, PRINTED)) for n in names)
    print_table("With the defaults", ["Suite", "Paper", "`chromartex`", "`chromartex-paper`"], rows)


def _library(title: str, suite: Path, paper: list[float]) -> None:
    rows = (
        (name, printed, score(suite, params))
        for (name, params), printed in zip(PROTOCOLS.items(), paper, strict=True)
    )
    print_table(title, ["Resolution and training", "Paper", "Ours"], rows)


def table1(suites: Path) -> None:
    _library("Table 1: vistex-10", suites / "vistex-10", [98.799, 97.973, 98.343, 98.561])


def table2(suites: Path) -> None:
    _library("Table 2: vistex-30", suites / "vistex-30", [96.515, 97.4513, 95.8807, 96.606])


def table3(suites: Path) -> None:
    paper = {8: (95.89, 88.01), 16: (96.67, 87.95), 32: (97.30, 86.35)}
    seen = suites / "multitex-seen"

    def row(side: int) -> tuple:
        params = {} if side == 8 else {"resolution": side}
        return (
            f"{side} x {side}",
            paper[side][0],
            score(seen, params),
            score(seen, params, change=away_from_borders),
            score(suites / "multitex", params),
            paper[side][1],
            score(seen, {**params, "colour_weight": 0}),
        )

    header = ["Resolution", "Paper", "Ours", f"over {BORDER} px from a border", "multitex"]
    print_table(
        "Table 3: multitex-seen", [*header, "Paper, no colour", "Ours, no colour"], map(row, paper)
    )


def figure9(suites: Path) -> None:
    rows = (
        (count or 30, *(score(suites / "vistex-30", each, count) for each in PROTOCOLS.values()))
        for count in (5, 10, 15, 20, 25, None)
    )
    print_table("Figure 9: the first textures of vistex-30", ["Textures", *PROTOCOLS], rows)


def ablations(suites: Path) -> None:
    names = ["multitex-seen", "multitex"]
    rows = (
        (title, *(score(suites / n, params) for n in names)) for title, params in ABLATIONS.items()
    )
    print_table("Ablations", ["", *names], rows)


def shortcuts(suites: Path) -> None:
    def agreement(suite: Path, params: dict) -> str:
        quick, plain = model(suite, {}), model(suite, params)
        same = [predict(quick, image) == predict(plain, image) for image, _ in pairs(suite)]
        return f"{100 * np.mean(same):.2f}"

    names = ["vistex-10", "multitex"]
    plain = {"the lattice": {"artmap.lattice": 1}, "all": ABLATIONS["no shortcuts"]}
    rows = ((title, *(agreement(suites / n, each) for n in names)) for title, each in plain.items())
    print_table("Labels that stay the same without shortcuts", ["Switched off", *names], rows)


def turns(suites: Path) -> None:
    changes = {
        "upright": None,
        "90 degrees": quarter_turn,
        "middle, upright": partial(turned_middle, degrees=0),
        "middle, 45 degrees": partial(turned_middle, degrees=45),
    }
    runs = {
        "vistex-10": ("vistex-10", {}),
        "vistex-30": ("vistex-30", {}),
        "multitex": ("multitex", {}),
        "vistex-10, without eq 10's shifts": ("vistex-10", {"artmap.invariant": False}),
    }
    rows = (
        (title, *(score(suites / name, params, change=change) for change in changes.values()))
        for title, (name, params) in runs.items()
    )
    print_table("Turned test images", ["Suite", *changes], rows)


def _timed(call: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    """The labels, and the least CPU microseconds a label in three runs."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        labels = np.ravel(call())
        seconds.append(time.process_time() - start)
    return labels, 1e6 * min(seconds) / labels.size


def speed(suites: Path) -> None:
    """Both predict one mosaic from the same categories. artlib has no weights and no shifts."""
    from artlib import FuzzyARTMAP

    suite = suites / "multitex"
    pipe = model(suite, {"colour_weight": 1})

    def pattern(image: np.ndarray) -> xr.DataArray:
        return pipe.run(image, outputs=["pattern"], cache=False)["pattern"].compute()

    images, truths = zip(*pairs(suite, "train"), strict=True)
    planes = [pattern(image).drop_vars(["y", "x"], errors="ignore") for image in images]
    shuffled = np.random.default_rng(0).permutation(sum(truth.size for truth in truths))
    table = np.hstack([plane.data.reshape(len(plane), -1) for plane in planes])[:, shuffled]
    labels = np.concatenate([truth.ravel() for truth in truths])[shuffled]
    features = xr.DataArray(table, planes[0].coords, ("feature", "sample"))
    plain, invariant = (
        artmap_categories(features, xr.DataArray(labels, dims="sample"), invariant=shifts)
        for shifts in (False, True)
    )

    mosaic = pattern(next(pairs(suite))[0])
    rows = mosaic.data.reshape(len(mosaic), -1).T.astype(float).clip(0, 1)
    coded = np.hstack([rows, 1 - rows])
    peer = FuzzyARTMAP(rho=0.9, alpha=0.05, beta=1.0).fit(coded[:2], np.arange(2))
    peer.module_a.W = list(np.hstack([plain["low"], 1 - plain["high"]]).astype(float))
    peer.map = dict(enumerate(plain["label"].values.tolist()))
    expected, slow = _timed(lambda: peer.predict(coded))

    def ours(title: str, categories: xr.Dataset, lattice: int) -> tuple:
        found, fast = _timed(lambda: artmap(mosaic, categories, lattice=lattice).labels.data)
        same = f"{100 * (found == expected).mean():.2f}" if categories is plain else None
        return title, categories.sizes["category"], f"{fast:.2f}", slow / fast, same

    print_table(
        "ARTMAP prediction",
        ["", "Categories", "CPU microseconds a pixel", "Times artlib's speed", "Same labels, %"],
        [
            ("artlib, C++", plain.sizes["category"], f"{slow:.2f}", 1.0, None),
            ours("ours, every pixel", plain, 1),
            ours("ours, on the lattice", plain, 8),
            ours("ours, four shifts, every pixel", invariant, 1),
            ours("ours, four shifts, on the lattice", invariant, 8),
        ],
    )


ALL = contours, defaults, table1, table2, table3, figure9, ablations, shortcuts, turns, speed
SECTIONS = {section.__name__: section for section in ALL}

if __name__ == "__main__":
    parser = command_line(__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    for name in arguments.only:
        SECTIONS[name](arguments.suites)
