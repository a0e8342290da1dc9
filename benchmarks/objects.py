"""`measure`: its agreement with scikit-image, its speed and memory, and the objects it counts.

Counts are of the test images, by models trained on strokes. The clean-up is chosen for each model
on its training images, whose full masks say how many objects there are.
"""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from accuracy import forest
from jobs import read
from large import FLOWTEX, TILE, measured
from scipy import ndimage
from skimage import draw, measure
from suites import command_line, print_table

import flowtex

COLUMNS = {
    "pixels": "num_pixels",
    "area": "area",
    "diameter": "equivalent_diameter_area",
    "perimeter": "perimeter",
    "y": "centroid-0",
    "x": "centroid-1",
    "major_axis": "axis_major_length",
    "minor_axis": "axis_minor_length",
    "eccentricity": "eccentricity",
}
PROPERTIES = ["label", "bbox", *dict.fromkeys(name.split("-")[0] for name in COLUMNS.values())]
PEER = f"""
import sys, pandas, tifffile
from skimage.measure import label, regionprops_table
regions = label(tifffile.imread(sys.argv[1]), connectivity=1)
pandas.DataFrame(regionprops_table(regions, properties={PROPERTIES})).to_csv(sys.argv[2])
"""
FURTHER = {
    "solidity": "solidity",
    "feret_max": "feret_diameter_max",
    "orientation": "orientation",
    **{
        f"{statistic}_{band}": f"intensity_{statistic}-{index}"
        for statistic in ("mean", "median", "std", "min", "max")
        for index, band in enumerate(("red", "green", "blue"))
    },
}
EVERY = [*PROPERTIES, *dict.fromkeys(name.split("-")[0] for name in FURTHER.values())]
FULL_PEER = f"""
import sys, pandas, tifffile
from skimage.measure import label, regionprops_table
regions, image = label(tifffile.imread(sys.argv[1]), connectivity=1), tifffile.imread(sys.argv[2])
pandas.DataFrame(regionprops_table(regions, image, {EVERY})).to_csv(sys.argv[3])
"""
COUNTED = {"nuclei": (2, "nuclei"), "superalloy": (3, "small precipitates")}
MIN_AREAS = (0, 4, 8, 16, 32, 64)
PERIOD = 3 * TILE


def agreement(suites: Path) -> Iterator[list[object]]:
    truths = [truth for _, truth in read(suites / "nuclei", "test")]
    regions = (measure.label(truth == 2, connectivity=1) for truth in truths)
    theirs = pd.concat(
        pd.DataFrame(measure.regionprops_table(r, None, PROPERTIES)) for r in regions
    )
    pipeline = flowtex.load("measure", {"classes": 2})
    for tile in (37, 200, None):
        ours = pd.concat(pipeline.table(truth, tile=tile, cache=False) for truth in truths)
        apart = np.abs(ours[list(COLUMNS)].to_numpy() - theirs[list(COLUMNS.values())].to_numpy())
        yield [tile or "default", len(ours), len(theirs), f"{apart.max():.0e}"]


def ellipses() -> np.ndarray:
    """One for every 1,024 pixels, of two classes, on a square that repeats without a seam."""
    random, labels = np.random.default_rng(0), np.zeros((PERIOD, PERIOD), np.uint8)
    for y, x in itertools.product(range(16, PERIOD, 32), repeat=2):
        radii, turn = random.uniform(4, 14, 2), random.uniform(0, np.pi)
        labels[draw.ellipse(y, x, *radii, rotation=turn)] = random.integers(1, 3)
    return np.roll(labels, (13, 19), (0, 1))


def patches() -> np.ndarray:
    """Three classes that fill the square, as on a map of land cover."""
    noise = np.random.default_rng(0).normal(size=(3, PERIOD, PERIOD))
    return ndimage.gaussian_filter(noise, (0, 24, 24), mode="wrap").argmax(0).astype(np.uint8) + 1


def repeated(square: np.ndarray, side: int, path: Path) -> Path:
    corners = itertools.product(np.arange(0, side, TILE) % PERIOD, repeat=2)
    tiles = (square[y : y + TILE, x : x + TILE].copy() for y, x in corners)
    layout = {"tile": (TILE, TILE), "compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(path, tiles, shape=(side, side, *square.shape[2:]), dtype="uint8", **layout)
    return path


def ours(image: Path, *more: object) -> tuple[int, float, int]:
    """The objects, CPU seconds and peak bytes of one run, with nothing cached."""
    out = image.with_suffix(".csv")
    cost = measured(*FLOWTEX, "run", "measure", image, "--no-cache", *more, "-o", out)
    with out.open() as file:
        return sum(1 for _ in file) - 1, cost.cpu, cost.peak


def speed(folder: Path) -> Iterator[list[object]]:
    ours(repeated(ellipses(), TILE, folder / "warm.tif"))  # Kernels compile once for all time.
    for make in (ellipses, patches):
        image = repeated(make(), 8192, folder / f"{make.__name__}.tif")
        count, seconds, peak = ours(image)
        peer = measured(sys.executable, "-c", PEER, image, folder / "peer.csv")
        costs = [seconds, peer.cpu, peer.cpu / seconds, peak // 10**6, peer.peak // 10**6]
        yield [make.__name__, f"{count:,}", *costs]


def with_every_column(folder: Path, side: int) -> list[object]:
    """Time both with a colour image and all their columns, and compare the tables."""
    noise = np.random.default_rng(0).integers(0, 60, (PERIOD, PERIOD, 3), np.uint8)
    path = repeated(labels := ellipses(), side, folder / "labels.tif")
    image = repeated(noise + 90 * labels[..., None], side, folder / "image.tif")
    count, seconds, peak = ours(path, "--input", f"image={image}", "--set", "columns=all")
    peer = measured(sys.executable, "-c", FULL_PEER, path, image, folder / "peer.csv")
    columns = COLUMNS | FURTHER
    own = pd.read_csv(path.with_suffix(".csv"))[list(columns)]
    theirs = pd.read_csv(folder / "peer.csv")[list(columns.values())].set_axis(own.columns, axis=1)
    own, theirs = (each.loc[each.round(5).sort_values(["y", "x"]).index] for each in (own, theirs))
    apart = own.reset_index(drop=True) - theirs.reset_index(drop=True)
    # A round object has no orientation, and half a turn changes none.
    apart["orientation"] = np.sin(apart["orientation"]) * (own["eccentricity"].to_numpy() > 1e-3)
    costs = [seconds, peer.cpu, peer.cpu / seconds, peak // 10**6, peer.peak // 10**6]
    return [side, f"{count:,}", *costs, f"{np.abs(apart.to_numpy()).max():.0e}"]


def every_column(folder: Path) -> Iterator[list[object]]:
    with_every_column(folder, TILE)  # Kernels compile once for all time.
    yield from (with_every_column(folder, side) for side in (4096, 8192))


def gigapixel(folder: Path) -> Iterator[list[object]]:
    count, seconds, peak = ours(repeated(ellipses(), 32768, folder / "huge.tif"), "--memory", "2GB")
    yield [f"{count:,}", seconds, peak // 10**6]


def millions(folder: Path) -> Iterator[list[object]]:
    """Measure five million squares of 3 x 3 pixels, on a colour image, within 2 GB."""
    y, x = np.indices((PERIOD, PERIOD)) % 6 < 3
    labels = repeated(np.uint8(y & x), 13_416, folder / "squares.tif")
    image = repeated(np.uint8(np.dstack([y, x, y & x])), 13_416, folder / "colours.tif")
    for output in ("objects", "counts"):
        options = "--input", f"image={image}", "--output", output, "--memory", "2GB"
        rows, seconds, peak = ours(labels, *options)
        yield [output, f"{rows:,}", seconds, peak // 10**6]


def count(maps: list[np.ndarray], label: int, min_area: int = 0) -> np.ndarray:
    pipeline, options = flowtex.load("measure", {"classes": label}), {"cache": False, "workers": 1}
    return np.array([len(pipeline.table(m, min_area=min_area or None, **options)) for m in maps])


def counts(suites: Path) -> Iterator[list[object]]:
    for name, (label, things) in COUNTED.items():
        strokes, dense, tests = (read(suites / name, each) for each in ("train", "dense", "test"))
        reading = {"axes": "yxc", "cache": False, "workers": 1}
        model = flowtex.load("classify").train(strokes, unlabelled=0, holdout=False, **reading)
        trees = forest(strokes, vote=2)
        classifiers = {
            "classify": lambda image, m=model, r=reading: m.run(image, "labels", **r).labels.values,
            "forest": lambda image, trees=trees: trees(image)[0],
        }
        known, truth = (count([each for _, each in pairs], label) for pairs in (dense, tests))
        for method, classify in classifiers.items():
            seen, maps = ([classify(image) for image, _ in pairs] for pairs in (dense, tests))
            best = min(MIN_AREAS, key=lambda area: abs(count(seen, label, area) - known).sum())
            found = (count(maps, label, area).sum() for area in (0, best))
            plain, cleaned = (f"{n:,} ({n / truth.sum() - 1:+.0%})" for n in found)
            yield [things, method, f"{truth.sum():,}", plain, best, cleaned]


def main() -> None:
    parser = command_line(__doc__)
    parts = ["agreement", "speed", "columns", "gigapixel", "millions", "counts"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tables = {
            "agreement": (
                "--tile|Objects|regionprops' objects|Largest difference",
                agreement(arguments.suites),
            ),
            "speed": (
                "Labels|Objects|CPU s|Peer's CPU s|Times faster|Peak MB|Peer's peak MB",
                speed(Path(folder)),
            ),
            "columns": (
                "Side|Objects|CPU s|Peer's CPU s|Times faster|Peak MB|Peer's peak MB|Most apart",
                every_column(Path(folder)),
            ),
            "gigapixel": ("Objects|CPU s|Peak MB", gigapixel(Path(folder))),
            "millions": ("--output|Rows|CPU s|Peak MB", millions(Path(folder))),
            "counts": (
                "Objects|Labels by|True|Counted|--min-area|Counted after it",
                counts(arguments.suites),
            ),
        }
        for name in arguments.only:
            header, rows = tables[name]
            print_table(name, header.split("|"), rows)


if __name__ == "__main__":
    main()
