"""The labelling jobs on which `classify` is scored: the tests, and the validation jobs.

Defaults are chosen on the validation jobs, which open no test label. They are made from the
suites' training images and their full masks, by labelling those again in each of the users' ways.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import labelling
import numpy as np
import pyogrio
import rasterio
import shapely
import tifffile
from PIL import Image
from rasterio.features import rasterize
from rasterio.warp import transform_geom
from scipy import ndimage

REAL = "drive cracks ebc membranes monuseg superalloy uhcs glas nuclei naip".split()  # noqa: SIM905
TEXTURES = "two-texture vistex-10 vistex-30 multitex multitex-seen scenes aerial".split()  # noqa: SIM905
CROPS = [
    ("drive", 1),
    ("drive", 2),
    ("cracks", 1),
    ("membranes", 1),
    ("nuclei", 5),
    ("nuclei", 9),
    ("monuseg", 5),
    ("superalloy", 1),
    ("glas", 1),
]
"""The suites that are scribbled on, each with the factor by which its crop is enlarged."""

Pair = tuple[np.ndarray, np.ndarray]
"""An image `(y, x, channel)` and its labels."""


class Job(NamedTuple):
    group: str
    name: str
    training: list[Pair]
    scored: list[Pair]
    forest_vote: float = 2
    """The sigma of the Gaussian vote among the forest's labels."""
    by_accuracy: bool = False
    """Whether the score is the pixel accuracy, and not the mean IoU."""


def read(suite: Path, split: str) -> list[Pair]:
    def pixels(path: Path) -> np.ndarray:
        return tifffile.imread(path) if path.suffix == ".tif" else np.array(Image.open(path))

    with (suite / f"{split}.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    return [(np.atleast_3d(pixels(suite / r["image"])), pixels(suite / r["labels"])) for r in rows]


def test_jobs(suites: Path) -> Iterator[Job]:
    for name in REAL:
        training, scored = read(suites / name, "train"), read(suites / name, "test")
        yield Job("several images", name, training, scored)
        fullest = max(training, key=lambda pair: len(np.unique(pair[1])))
        yield Job("one image", name, [fullest], scored[:4])
    for group in ("drawn", "land"):
        for folder in sorted((suites / group).iterdir()):
            yield Job(group, folder.name, read(folder, "train"), read(folder, "test"), 1)
    if (folder := suites.parent / "files" / "north-carolina").is_dir():
        yield _north_carolina(folder)
    for name in TEXTURES:
        pairs = read(suites / name, "train"), read(suites / name, "test")
        yield Job("textures", name, *pairs, forest_vote=6, by_accuracy=True)


def _north_carolina(folder: Path) -> Job:
    """Read five band files, training polygons and independent check points into arrays."""
    bands = []
    for path in sorted(folder.glob("lsat7_2000_*.tif")):
        with rasterio.open(path) as file:
            bands.append(file.read(1, masked=True).astype(np.float32).filled(np.nan))
            grid, crs = file.transform, file.crs
    image, pairs = np.dstack(bands), []
    for name in ("polygons", "points"):
        about, _, shapes, (ids,) = pyogrio.raw.read(
            folder / f"landsat96_{name}.shp", columns=["id"]
        )
        placed = transform_geom(about["crs"], crs, list(shapely.from_wkb(shapes)))
        labels = rasterize(zip(placed, ids, strict=True), image.shape[:2], transform=grid)
        pairs.append([(image, np.uint8(labels) * np.isfinite(image).all(axis=2))])
    return Job("check points", folder.name, *pairs, forest_vote=1, by_accuracy=True)


def validation_jobs(suites: Path, seed: int) -> Iterator[Job]:
    """The seed picks the images that are left out, and where the labels are drawn."""
    random = np.random.default_rng(seed)
    dense = {name: read(suites / name, "dense") for name in [*REAL, "landsat"]}
    for name in REAL:
        strokes, masks = read(suites / name, "train"), dense[name]
        kept = [pair for n, pair in enumerate(strokes) if n % 3 != seed % 3]
        yield Job("several images", name, kept, masks[seed % 3 :: 3])
        order = sorted(range(len(strokes)), key=lambda n: -len(np.unique(strokes[n][1])))
        first = order.pop(seed % 3)
        yield Job("one image", name, [strokes[first]], [masks[n] for n in order[:3]])
        image, truth = _most_varied([_cropped(pair, 512, 1) for pair in masks])
        yield _on_itself("polygons", name, image, truth, labelling.polygons(image, truth, random))
        yield _on_itself("uneven", name, image, truth, labelling.strokes(truth, [1, 8], random))
    for name, factor in CROPS:
        image, truth = _cropped(dense[name][2 + seed % 3], 256, factor)
        labels = labelling.scribbles(truth, random.choice([2, 6]), 90, random)
        yield _on_itself("scribbles", f"{name} x{factor}", image, truth, labels)
    photos = [_without_specks(pair, 3000) for pair in read(suites / "scenes", "train")]
    photos = [(image, truth) for image, truth in photos if len(np.unique(truth[truth > 0])) > 1]
    for number in random.choice(len(photos), 4, replace=False):
        labels = labelling.scribbles(photos[number][1], 2, 120, random)
        yield _on_itself("scribbles", f"photo {number}", *photos[number], labels)
    coarse = [(_shrunk(image), truth[2::4, 2::4]) for image, truth in dense["naip"][:4]]
    for number, pair in enumerate(dense["landsat"] + coarse):
        image, truth = _without_specks(pair, 100)
        labels = labelling.points(truth, random.choice([10, 25]), random)
        yield _on_itself("points", f"scene {number}", image, truth, labels)


def _on_itself(
    group: str, name: str, image: np.ndarray, truth: np.ndarray, labels: np.ndarray
) -> Job:
    return Job(group, name, [(image, labels)], [(image, truth * (labels == 0))], forest_vote=1)


def _most_varied(pairs: list[Pair]) -> Pair:
    def evenness(pair: Pair) -> float:
        counts = np.bincount(pair[1].ravel())[1:]
        return float(np.sqrt(counts / max(counts.sum(), 1)).sum())

    return _without_specks(max(pairs, key=evenness), 100)


def _without_specks(pair: Pair, fewest: int) -> Pair:
    """Unlabel the classes that have fewer pixels than `fewest`."""
    image, truth = pair
    return image, truth * (np.bincount(truth.ravel()) >= fewest)[truth]


def _cropped(pair: Pair, side: int, factor: int) -> Pair:
    """Cut out the square with the most even classes, and enlarge it to `side` by `factor`."""
    (height, width), size = pair[1].shape, side // factor
    tops, lefts = (range(0, max(each - size, 0) + 1, size // 4) for each in (height, width))
    boxes = [np.s_[top : top + size, left : left + size] for top in tops for left in lefts]
    image, truth = _most_varied([(pair[0][box], pair[1][box]) for box in boxes])
    if factor == 1:
        return image, truth
    shares = [ndimage.zoom(np.float32(truth == n), factor, order=1) for n in range(truth.max() + 1)]
    return ndimage.zoom(image, (factor, factor, 1), order=1), np.uint8(np.argmax(shares, axis=0))


def _shrunk(image: np.ndarray) -> np.ndarray:
    height, width, bands = image.shape
    return np.uint8(image.reshape(height // 4, 4, width // 4, 4, bands).mean(axis=(1, 3)))
