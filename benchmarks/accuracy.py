"""Score `classify` with its defaults on every way of labelling, beside two random forests.

One forest has scikit-image's features. The other, on the scenes, has each pixel's bands alone, as
GIS tools do. With --validate no test label is opened: defaults are chosen by that.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jobs import Job, Pair, test_jobs, validation_jobs
from PIL import Image
from scipy import ndimage
from skimage.color import label2rgb
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from suites import command_line, print_table

import flowtex
from flowtex.scores import Confusion

BINS = 10
READING = {"axes": "yxc", "cache": False, "workers": 1}
SCENES = ("land", "check points", "points")
"""The groups on which the forest on the bands alone is tried too."""

Classifier = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]
"""From an image to its labels and, if it has any, their confidence."""


@dataclass
class Result:
    job: Job
    table: Confusion = field(default_factory=Confusion)
    excess: np.ndarray = field(default_factory=lambda: np.zeros(BINS))
    """For each tenth of confidence: its sum, less the number of right pixels."""

    @classmethod
    def of(cls, job: Job, classifier: Classifier) -> "Result":
        result = cls(job)
        for image, truth in job.scored:
            result.add(*classifier(image), truth)
        return result

    def add(self, labels: np.ndarray, confidence: np.ndarray | None, truth: np.ndarray) -> None:
        self.table += Confusion.of(labels, truth)
        if confidence is not None:
            sure, right = confidence[truth > 0], (labels == truth)[truth > 0]
            tenth = np.minimum(sure * BINS, BINS - 1).astype(int)
            self.excess += np.bincount(tenth, sure - right, BINS)

    @property
    def score(self) -> float:
        return 100 * (self.table.accuracy if self.job.by_accuracy else self.table.mean_iou)

    @property
    def calibration_error(self) -> float:
        return 100 * float(abs(self.excess).sum()) / self.table.total


def classifier_of(pipe: flowtex.Pipeline) -> Classifier:
    def classify(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = pipe.run(image, ["labels", "confidence"], **READING).compute()
        return found.labels.to_numpy(), found.confidence.to_numpy()

    return classify


def forest(pairs: list[Pair], vote: float, bands_alone: bool = False) -> Classifier:
    """Fit 50 trees to 3,000 pixels a class. A Gaussian vote among the labels follows."""

    def features(image: np.ndarray) -> np.ndarray:
        image = np.nan_to_num(image)
        return (
            image if bands_alone else multiscale_basic_features(image, channel_axis=-1, workers=1)
        )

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


def forest_scores(job: Job) -> list[float]:
    """Return the score of the forest on features, and that of the forest on the bands alone."""
    usual = Result.of(job, forest(job.training, job.forest_vote)).score
    if job.group not in SCENES:
        return [usual, np.nan]
    return [usual, Result.of(job, forest(job.training, 0, bands_alone=True)).score]


def save_map(path: Path, job: Job, classifier: Classifier) -> None:
    """Save the first scored image, its truth and its map side by side."""
    image, truth = job.scored[0]
    shown = np.nan_to_num(image[..., np.linspace(0, image.shape[2] - 1, 3).astype(int)])
    shown = np.clip(shown / np.percentile(shown, 99.5, axis=(0, 1)), 0, 1)
    colours = label2rgb(np.arange(256)[None])[0]
    panels = np.hstack([shown, colours[truth], colours[classifier(image)[0]]])
    Image.fromarray(np.uint8(255 * panels)).save(path)


def job_rows(
    jobs: Iterable[Job], graph: str, params: dict, with_forests: bool, maps: Path | None
) -> Iterator[list]:
    for job in jobs:
        pipe = flowtex.load(graph, params).train(job.training, unlabelled=0, **READING)
        ours, held_out = Result.of(job, classifier_of(pipe)), pipe.training.held_out
        if maps:
            maps.mkdir(parents=True, exist_ok=True)
            save_map(maps / f"{job.group} {job.name}.png", job, classifier_of(pipe))
        forests = forest_scores(job) if with_forests else [np.nan, np.nan]
        lead = ours.score - float(np.fmax(*forests))
        printed = 100 * held_out.mean_iou if held_out else np.nan
        yield [job.group, job.name, *forests, ours.score, lead, printed, ours.calibration_error]


def group_rows(rows: list[list]) -> Iterator[list]:
    for group in dict.fromkeys(row[0] for row in rows):
        own = [row for row in rows if row[0] == group]
        forest, bands, ours, _, printed, error = np.mean([row[2:] for row in own], axis=0).tolist()
        worst = min(own, key=lambda row: row[5])
        yield [group, len(own), forest, bands, ours, worst[1], worst[5], printed, error]


def main() -> None:
    from ruamel.yaml import YAML

    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="groups or jobs")
    parser.add_argument("--graph", default="classify")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--validate", type=int, metavar="SEED", help="use no test label")
    parser.add_argument("--no-forest", action="store_true")
    parser.add_argument("--maps", type=Path, metavar="FOLDER", help="save a picture of each job")
    given = parser.parse_args()
    settings = (setting.split("=", 1) for setting in given.set)
    params = {name: YAML(typ="safe").load(value) for name, value in settings}
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)

    is_test = given.validate is None
    jobs = test_jobs(given.suites) if is_test else validation_jobs(given.suites, given.validate)
    jobs = (job for job in jobs if not given.only or {job.group, job.name} & set(given.only))
    found = job_rows(jobs, given.graph, params, not given.no_forest, given.maps)
    scores, honesty = ["Forest", "On bands", given.graph], ["Printed IoU", "Calibration error"]
    rows = print_table("Jobs, %", ["Group", "Job", *scores, "Lead", *honesty], found)
    header = ["Group", "Jobs", *scores, "Worst job", "Its lead", *honesty]
    print_table("Groups, %", header, group_rows(rows))


if __name__ == "__main__":
    main()
