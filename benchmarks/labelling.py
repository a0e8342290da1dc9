"""How `classify` and the forest fare with labels as people draw them, on one image.

A program draws inside the full mask of one training image of each suite, and the rest of that
image is scored. No test image is opened.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from accuracy import REAL, Pair, Result, classifier_of, forest, read, trained
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from suites import command_line, print_table

import flowtex

FEWEST_PIXELS = 100
"""A class with fewer in the image is neither labelled nor scored."""


def interior(region: np.ndarray, margin: float) -> np.ndarray:
    """What lies `margin` pixels inside, or the deepest third of a region that is too thin."""
    depth = ndimage.distance_transform_edt(region)
    return depth >= min(margin, np.percentile(depth[region], 67))


def offsets_from(allowed: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each pixel's rows and columns from a random one of those `allowed`."""
    return np.indices(allowed.shape) - random.choice(np.argwhere(allowed))[:, None, None]


def strokes(truth: np.ndarray, counts: list[int], random: np.random.Generator) -> np.ndarray:
    """Straight ones of 3 by 44 pixels, 3 pixels clear of borders. Classes take `counts` in turn."""
    labels = np.zeros_like(truth)
    for turn, label in enumerate(random.permutation(np.unique(truth[truth > 0]))):
        allowed = interior(truth == label, 3)
        for _ in range(counts[turn % len(counts)]):
            (y, x), angle = offsets_from(allowed, random), random.uniform(0, np.pi)
            on_line = abs(y * np.cos(angle) + x * np.sin(angle)) < 1.5
            labels[allowed & on_line & (np.hypot(y, x) < 22)] = label
    return labels


def plainness(image: np.ndarray, truth: np.ndarray) -> dict[int, np.ndarray]:
    """For each class, how surely colour and grain alone tell it at each place."""
    colour = ndimage.gaussian_filter(np.float32(image), (1, 1, 0))
    grain = np.log1p(ndimage.gaussian_filter(abs(image - colour), (2, 2, 0)))
    table, classes = np.dstack([colour, grain]), np.unique(truth[truth > 0])
    model = LinearDiscriminantAnalysis(priors=np.full(len(classes), 1 / len(classes)))
    model.fit(table[truth > 0][::5], truth[truth > 0][::5])
    chances = model.predict_proba(table.reshape(truth.size, -1)).T.reshape(-1, *truth.shape)
    return dict(zip(classes, ndimage.gaussian_filter(chances, (0, 2, 2)), strict=True))


def polygons(image: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Three to seven rectangles a class, deep inside regions and where the class is plainest."""
    labels, reach = np.zeros_like(truth), max(min(truth.shape) / 40, 6)
    for label, plain in plainness(image, truth).items():
        allowed, centres = interior(truth == label, 2), interior(truth == label, reach / 2)
        centres &= plain >= np.percentile(plain[centres], 70)
        allowed &= plain >= np.percentile(plain[allowed], 35)
        for _ in range(random.integers(3, 8)):
            halves = reach * random.uniform(0.4, 1, (2, 1, 1))
            labels[allowed & (abs(offsets_from(centres, random)) <= halves).all(axis=0)] = label
    return labels


STYLES: dict[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]] = {
    "Strokes": lambda _, truth, random: strokes(truth, [8], random),
    "Pure polygons": polygons,
    "Uneven strokes": lambda _, truth, random: strokes(truth, [1, 8], random),
}


def most_varied(pairs: list[Pair]) -> Pair:
    def evenness(pair: Pair) -> float:
        counts = np.bincount(pair[1].ravel())[1:]
        return float(np.sqrt(counts / counts.sum()).sum())

    image, truth = max(pairs, key=evenness)
    return image, truth * (np.bincount(truth.ravel()) >= FEWEST_PIXELS)[truth]


def rows(suites: Path, names: list[str], graph: str, seed: int) -> Iterator[list[object]]:
    found = []
    for name in names:
        image, truth = most_varied(read(suites / name, "dense"))
        row: list[float] = []
        for draw in STYLES.values():
            labels = draw(image, truth, np.random.default_rng(seed))
            training, rest = [(image, labels)], [(image, truth * (labels == 0))]
            peer, ours = Result(), Result()
            peer.add(forest(training, vote=2), rest)
            ours.add(classifier_of(trained(graph, {}, training)), rest)
            row += [peer.iou, ours.iou, ours.calibration_error]
        found.append(row)
        yield [name, *row]
    yield ["mean", *np.mean(found, axis=0).tolist()]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", metavar="SUITE", default=[*REAL, "landsat"])
    parser.add_argument("--graph", default="classify")
    parser.add_argument("--seed", type=int, default=0, help="picks where the labels lie")
    given = parser.parse_args()
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)
    header = ["Suite"]
    for style in STYLES:
        header += [f"{style}: forest", "flowtex", "Calibration error"]
    found = rows(given.suites, given.only, given.graph, given.seed)
    print_table("Labels on one image: mean IoU, %", header, found)


if __name__ == "__main__":
    main()
