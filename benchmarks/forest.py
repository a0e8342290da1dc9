"""The speed of `forest`'s kernel beside scikit-learn's `predict_proba`, on the same trees.

The features are those of the usual recipe in `peer.py`. Each library gets them in its own layout.
"""

import time
from collections.abc import Callable

import numpy as np
import peer
from sklearn.ensemble import RandomForestClassifier
from suites import command_line, pairs, print_table

from flowtex_nodes.learners.trees import mean_votes, stored_trees

JOBS = ("drive", "monuseg", "glas")
SIDE, SAMPLES, TREES = 384, 4000, 100


def timed(function: Callable[..., np.ndarray], *arguments: object) -> tuple[float, np.ndarray]:
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def row(name: str, labelled: tuple[np.ndarray, np.ndarray], other: np.ndarray) -> tuple:
    image, labels = labelled
    places = np.random.default_rng(0).permutation(np.flatnonzero(labels))[:SAMPLES]
    table = peer.features(np.atleast_3d(image)).reshape(labels.size, -1)
    fitted = RandomForestClassifier(TREES, random_state=0).fit(table[places], labels.flat[places])
    trees = stored_trees([each.tree_ for each in fitted], table.shape[1], fitted.classes_)

    features = np.float32(peer.features(np.atleast_3d(other)[:SIDE, :SIDE]))
    planes = np.ascontiguousarray(features.transpose(2, 0, 1))
    rows = np.ascontiguousarray(features.reshape(-1, len(planes)))
    mean_votes(planes[:, :8, :8], trees)  # The kernels are compiled once for each installation.
    (ours, found), (theirs, expected) = (
        timed(mean_votes, planes, trees),
        timed(fitted.predict_proba, rows),
    )
    error = np.abs(found.reshape(len(found), -1).T - expected).max()
    each = (f"{seconds * 1e6 / len(rows):.2f}" for seconds in (theirs, ours))
    return name, *each, theirs / ours, f"{error:.0e}"


def main() -> None:
    suites = command_line(__doc__).parse_args().suites
    print_table(
        f"{TREES} trees of unlimited depth, in CPU s a megapixel",
        ("", "predict_proba", "forest", "times as fast", "greatest difference"),
        (
            row(job, next(pairs(suites / job, "train")), next(pairs(suites / job))[0])
            for job in JOBS
        ),
    )


if __name__ == "__main__":
    main()
