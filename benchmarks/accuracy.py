"""Score `classify` with its defaults, beside scikit-image's features and a random forest.

With --validate no test image is opened: a third of the training images is left out in turn, and
scored on its full masks. Defaults are chosen by that.
"""

import csv
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from suites import command_line, print_table

import flowtex
from flowtex.scores import Confusion

REAL = "drive cracks ebc membranes monuseg superalloy uhcs glas nuclei naip".split()  # noqa: SIM905
TEXTURES = [
    "two-texture",
    "vistex-10",
    "vistex-30",
    "multitex",
    "multitex-seen",
    "scenes",
    "aerial",
]
BINS = 10
READING = {"axes": "yxc", "cache": False, "workers": 1}

Pair = tuple[np.ndarray, np.ndarray]
"""An image `(y, x, channel)` and its labels."""
Classifier = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]
"""From an image to its labels and, if it has any, their confidence."""


def read(suite: Path, split: str) -> list[Pair]:
    def pixels(path: Path) -> np.ndarray:
        return tifffile.imread(path) if path.suffix == ".tif" else np.array(Image.open(path))

    with (suite / f"{split}.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    return [(np.atleast_3d(pixels(suite / r["image"])), pixels(suite / r["labels"])) for r in rows]


@dataclass
class Result:
    table: Confusion = field(default_factory=Confusion)
    excess: np.ndarray = field(default_factory=lambda: np.zeros(BINS))
    """For each tenth of confidence: its sum, less the number of right pixels."""
    printed: list[float] = field(default_factory=list)
    """The held-out mean recall that training printed."""

    def add(self, classifier: Classifier, tests: list[Pair]) -> None:
        for image, truth in tests:
            labels, confidence = classifier(image)
            self.table += Confusion.of(labels, truth)
            if confidence is not None:
                sure, right = confidence[truth > 0], (labels == truth)[truth > 0]
                tenth = np.minimum(sure * BINS, BINS - 1).astype(int)
                self.excess += np.bincount(tenth, sure - right, BINS)

    @property
    def iou(self) -> float:
        return 100 * self.table.mean_iou

    @property
    def calibration_error(self) -> float:
        return 100 * float(abs(self.excess).sum()) / self.table.total

    @property
    def area_error(self) -> float:
        """The mean over classes of the absolute log of mapped over true area."""
        mapped = dict(zip(self.table.predicted.tolist(), self.table.counts.sum(0), strict=True))
        ratios = [max(mapped.get(n, 0), 1) / true for n, true in self.table.support.items()]
        return float(np.mean(np.abs(np.log(ratios))))


def trained(graph: str, params: dict[str, object], pairs: list[Pair]) -> flowtex.Pipeline:
    return flowtex.load(graph, params).train(pairs, unlabelled=0, **READING)


def classifier_of(pipe: flowtex.Pipeline) -> Classifier:
    def classify(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = pipe.run(image, ["labels", "confidence"], **READING).compute()
        return found.labels.to_numpy(), found.confidence.to_numpy()

    return classify


def forest(pairs: list[Pair], vote: float) -> Classifier:
    """50 trees on 3,000 pixels a class, and then a Gaussian vote among the labels."""

    def features(image: np.ndarray) -> np.ndarray:
        return multiscale_basic_features(image, channel_axis=-1, workers=1)

    random, rows, ids = np.random.default_rng(0), [], []
    totals = sum(np.bincount(labels.ravel(), minlength=256) for _, labels in pairs)
    for image, labels in pairs:
        taken = (labels > 0) & (random.random(labels.shape) * totals[labels] < 3000)
        rows.append(features(image)[taken])
        ids.append(labels[taken])
    trees = RandomForestClassifier(50, random_state=0).fit(np.vstack(rows), np.hstack(ids))

    def classify(image: np.ndarray) -> tuple[np.ndarray, None]:
        planes = features(image)
        raw = trees.predict(planes.reshape(-1, planes.shape[-1])).reshape(planes.shape[:2])
        votes = [ndimage.gaussian_filter(np.float32(raw == n), vote) for n in trees.classes_]
        return trees.classes_[np.argmax(votes, axis=0)], None

    return classify


@dataclass(frozen=True)
class Bench:
    suites: Path
    graph: str
    params: dict[str, object]
    validate: bool
    with_forest: bool

    def splits(self, name: str, labels: str) -> Iterator[tuple[list[Pair], list[Pair]]]:
        training = read(self.suites / name, labels)
        if not self.validate:
            yield training, read(self.suites / name, "test")
            return
        dense = read(self.suites / name, "dense")
        for fold in range(3):
            yield [pair for n, pair in enumerate(training) if n % 3 != fold], dense[fold::3]

    def ours(self, name: str, labels: str = "train") -> Result:
        result = Result()
        for training, tests in self.splits(name, labels):
            pipe = trained(self.graph, self.params, training)
            result.printed.append(100 * pipe.training.held_out.mean_recall)
            result.add(classifier_of(pipe), tests)
        return result

    def peer(self, name: str, vote: float) -> Result | None:
        if not self.with_forest:
            return None
        result = Result()
        for training, tests in self.splits(name, "train"):
            result.add(forest(training, vote), tests)
        return result

    def real_rows(self, names: list[str], dense: bool) -> Iterator[list[object]]:
        rows = []
        for name in names:
            ours, peer = self.ours(name), self.peer(name, vote=2)
            printed, recall = float(np.mean(ours.printed)), 100 * ours.table.mean_recall
            row = [
                peer.iou if peer else np.nan,
                ours.iou,
                self.ours(name, "dense").iou if dense else np.nan,
                peer.area_error if peer else np.nan,
                ours.area_error,
                printed,
                recall,
                abs(printed - recall),
                ours.calibration_error,
            ]
            rows.append(row)
            yield _shown(name, row)
        yield _shown("mean", np.mean(rows, axis=0).tolist())

    def texture_rows(self, names: list[str]) -> Iterator[list[object]]:
        for name in names:
            ours, peer = self.ours(name), self.peer(name, vote=6)
            yield [name, peer and 100 * peer.table.accuracy, 100 * ours.table.accuracy, ours.iou]


def _shown(name: str, row: list[float]) -> list[object]:
    cells = [*row[:3], *(f"{np.exp(each):.2f}" for each in row[3:5]), *row[5:]]
    return [name, *(None if str(cell) == "nan" else cell for cell in cells)]


def main() -> None:
    from ruamel.yaml import YAML

    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", metavar="SUITE", default=REAL + TEXTURES)
    parser.add_argument("--graph", default="classify")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--validate", action="store_true", help="use no test image")
    parser.add_argument("--quick", action="store_true", help="leave out the forest and dense.csv")
    parser.add_argument("--no-forest", action="store_true", help="leave out only the forest")
    given = parser.parse_args()
    settings = (setting.split("=", 1) for setting in given.set)
    params = {name: YAML(typ="safe").load(value) for name, value in settings}
    bench = Bench(
        given.suites, given.graph, params, given.validate, not (given.quick or given.no_forest)
    )
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)
    if real := [name for name in given.only if name not in TEXTURES]:
        header = [
            "Suite",
            "Forest",
            "flowtex",
            "From full masks",
            "Areas: forest",
            "Areas: flowtex",
        ]
        header += ["Recall: printed", "Recall: test", "Gap", "Calibration error"]
        print_table("Real jobs: mean IoU, %", header, bench.real_rows(real, not given.quick))
    if (textures := [name for name in given.only if name in TEXTURES]) and not given.validate:
        header = ["Suite", "Forest", "flowtex", "Mean IoU"]
        print_table("Textures and scenes: pixel accuracy, %", header, bench.texture_rows(textures))


if __name__ == "__main__":
    main()
