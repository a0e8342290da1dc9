"""The loop without a window: how soon a stroke shows, and how like the saved model the preview is.

python benchmarks/interactive.py SUITES FOLDER [--only delay agreement correction] [--graph G]
"""

import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from jobs import REAL
from large import large_image
from peer import features
from scipy import ndimage
from skimage.morphology import skeletonize
from sklearn.ensemble import RandomForestClassifier
from suites import command_line, print_table

import flowtex
from flowtex import Box
from flowtex.io.image import Class
from flowtex.io.labels.strokes import Grid, Strokes
from flowtex.io.pairs import read_pairs
from flowtex.io.sources import open_image

VIEW, TIMED, SLIDE, ELSEWHERE = 512, 10, 32768, 30
Loop = Callable[[np.ndarray], object]


def read(path: str) -> np.ndarray:
    source = open_image(path)
    return np.moveaxis(source.read(source.info.box).pixels, 0, -1)


def labelled(suite: Path, split: str = "train") -> tuple[list[str], list[np.ndarray]]:
    pairs = read_pairs(suite / f"{split}.csv")
    return [image for image, _ in pairs], [read(labels)[..., 0] for _, labels in pairs]


def stroke_by_stroke(labels: np.ndarray) -> list[np.ndarray]:
    """The labels as they are before each of their last strokes, and after the last."""
    numbered, count = ndimage.label(labels, np.ones((3, 3)))
    order = np.r_[0, np.random.default_rng(0).permutation(count) + 1][numbered]
    return [np.where(order <= n, labels, 0) for n in range(count - TIMED, count + 1)]


def without_some(labels: np.ndarray) -> np.ndarray:
    """Less the lowest fifth of each class, so that the next fit keeps values from fewer labels."""
    fewer = labels.copy()
    for label in np.unique(labels[labels > 0]):
        places = np.flatnonzero(labels == label)
        fewer.flat[places[len(places) * 4 // 5 :]] = 0
    return fewer


def delays(loop: Loop, stages: list[np.ndarray]) -> list[str]:
    """The median and the longest, after a first round that is not timed."""
    seconds = []
    for labels in stages:
        began = time.perf_counter()
        loop(labels)
        seconds.append(time.perf_counter() - began)
    return [f"{np.median(seconds[1:]):.2f}", f"{max(seconds[1:]):.2f}"]


def forest_loop(image: np.ndarray) -> Loop:
    """With its features at hand, and on both cores."""
    planes = features(image)

    def loop(labels: np.ndarray) -> object:
        trees = RandomForestClassifier(50, random_state=0, n_jobs=2)
        trees.fit(planes[labels > 0], labels[labels > 0])
        return trees.predict(planes.reshape(-1, planes.shape[-1]))

    return loop


def on_micrographs(suite: Path, graph: str, count: int | None) -> list[str]:
    images, labels = (each[:count] for each in labelled(suite))
    with flowtex.load(graph).interactive(images, cache=False) as live:
        found = delays(
            lambda own: live.fit([own, *labels[1:]]).predict(), stroke_by_stroke(labels[0])
        )
    return [*found, peak()]


def on_slide(slide: Path, suite: Path, graph: str) -> list[str]:
    """The micrograph's strokes in the view, and short ones in many other places."""
    random, labels = np.random.default_rng(0), labelled(suite)[1][0]
    classes = {label: Class(str(label)) for label in np.unique(labels)[1:].tolist()}
    strokes = Strokes("strokes", Grid(SLIDE, SLIDE), classes)
    for top, left in random.integers(SLIDE - VIEW, size=(ELSEWHERE, 2)).tolist():
        line = ndimage.binary_dilation(np.eye(100), iterations=2) * random.choice([*classes])
        strokes = strokes.painted((), Box.of(line.shape).moved(top, left), line)
    view = Box(0, 0, VIEW, VIEW).moved(SLIDE // 2 + 100, SLIDE // 2 + 200)
    with flowtex.load(graph).interactive(slide, cache=False) as live:
        found = delays(
            lambda own: live.fit(strokes.painted((), view, own)).predict(view),
            stroke_by_stroke(labels),
        )
    return [*found, peak()]


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}"


def delay_rows(suites: Path, folder: Path, graphs: list[str]) -> Iterator[list[object]]:
    suite, slide = suites / "superalloy", large_image(suites, folder, SLIDE)
    for graph in graphs:
        cases = {
            "One micrograph": (on_micrographs, suite, graph, 1),
            "All the suite's micrographs": (on_micrographs, suite, graph, None),
            "A gigapixel": (on_slide, slide, suite, graph),
        }
        for title, call in cases.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as own:  # For its peak memory.
                yield [title, f"`{graph}`", *own.submit(*call).result()]
    images, labels = labelled(suite)
    found = delays(forest_loop(read(images[0])), stroke_by_stroke(labels[0]))
    yield ["One micrograph", "Forest", *found, None]


def agreement_rows(suites: Path, graph: str) -> Iterator[list[object]]:
    rows = []
    for name in REAL:
        row = []
        for count in (1, None):
            images, labels = (each[:count] for each in labelled(suites / name))
            with flowtex.load(graph).interactive(images) as live:
                live.fit([without_some(each) for each in labels])
                previews = [live.fit(labels).predict().to_numpy()]
                live.score()
                previews.append(live.predict().to_numpy())
                saved = live.train().run(images[0], "labels").labels.to_numpy()
            row += [100 * float(np.mean(preview == saved)) for preview in previews]
        rows.append(row)
        yield [name, *row]
    yield ["Mean", *np.mean(rows, axis=0).tolist()]


def correction_rows(suite: Path, graph: str) -> Iterator[list[object]]:
    """On each image by itself, a stroke along the middle of the largest mistake."""
    for image, labels, truth in zip(*labelled(suite), labelled(suite, "dense")[1], strict=True):
        with flowtex.load(graph).interactive(image) as live:
            wrong = (live.fit(labels).predict().to_numpy() != truth) & (truth > 0) & (labels == 0)
            mistakes, _ = ndimage.label(wrong)
            largest = mistakes == np.argmax(np.bincount(mistakes[wrong]))
            stroke = ndimage.binary_dilation(skeletonize(largest)) & largest
            after = live.fit(np.where(stroke, truth, labels)).predict().to_numpy()
        yield [Path(image).name, int(stroke.sum()), 100 * float(np.mean((after == truth)[stroke]))]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, help="where the gigapixel image is made, and kept")
    parts = ["delay", "agreement", "correction"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--graph", nargs="+", default=["classify", "classify-deep"])
    given = parser.parse_args()
    if "delay" in given.only:
        header = ["Labelled", "Graph", "Median, s", "Longest, s", "Peak, GB"]
        rows = delay_rows(given.suites, given.folder, given.graph)
        print_table("From a stroke to new labels", header, rows)
    for graph in given.graph if "agreement" in given.only else ():
        header = ["Suite", "One image: at once", "completed", "All images: at once", "completed"]
        print_table(f"{graph}: preview like saved, %", header, agreement_rows(given.suites, graph))
    for graph in given.graph if "correction" in given.only else ():
        rows = correction_rows(given.suites / "superalloy", graph)
        print_table(f"{graph}: a stroke over a mistake", ["Image", "Pixels", "Corrected, %"], rows)


if __name__ == "__main__":
    main()
