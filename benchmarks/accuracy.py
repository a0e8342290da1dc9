"""Score `classify` and `segment` with their defaults, beside the peer and the targets.

The peer's figures are those published with the suites: scikit-image's multiscale features and a
random forest, or OpenCV's Gabor energy and k-means, each followed by a Gaussian vote.
"""

from collections.abc import Iterator
from pathlib import Path

from suites import (
    MOSAICS,
    command_line,
    matched_accuracy,
    pooled,
    print_table,
    segmented,
    trained,
)

from flowtex.scores import Confusion

PEER = {
    "two-texture": 99.9,
    "vistex-10": 94.9,
    "vistex-30": 90.3,
    "multitex": 74.8,
    "multitex-seen": 76.9,
    "scenes": 81.0,
    "aerial": 58.2,
    "brodatz-2": 97.3,
    "brodatz-4": 95.1,
    "brodatz-5": 97.7,
    "brodatz-9": 91.8,
    "colour-4": 94.5,
    "colour-5": 91.0,
    "colour-9": 81.2,
    "mean of the seven": 92.7,
    "outex-5": 88.6,
}
TARGET = {
    "vistex-30": 99.3,
    "multitex": 97.5,
    "scenes": 91.0,
    "aerial": 66.0,
    "mean of the seven": 97.5,
    "outex-5": 94.0,
}


def classify_rows(suites: Path, seed: int) -> Iterator[list[object]]:
    for name in PEER:
        if (suites / name / "train.csv").exists():
            table = pooled(trained("classify", suites / name, {"seed": seed}), suites / name)
            yield [name, PEER[name], TARGET.get(name), 100 * table.accuracy, 100 * table.mean_iou]


def segment_rows(suites: Path, seed: int) -> Iterator[list[object]]:
    def scored(name: str, classes: dict[str, None]) -> list[Confusion]:
        return list(segmented("segment", suites / name, {"seed": seed, **classes}))

    def row(name: str, given: list[Confusion], chosen: list[Confusion]) -> list[object]:
        right = sum(len(table.predicted) == len(table.truth) for table in chosen)
        scores = matched_accuracy(given), matched_accuracy(chosen)
        return [name, PEER[name], TARGET.get(name), *scores, f"{right} of {len(chosen)}"]

    all_given, all_chosen = [], []
    for name in MOSAICS:
        given, chosen = scored(name, {}), scored(name, {"classes": None})
        all_given += given
        all_chosen += chosen
        yield row(name, given, chosen)
    yield row("mean of the seven", all_given, all_chosen)
    yield row("outex-5", scored("outex-5", {}), scored("outex-5", {"classes": None}))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=["classify", "segment"], help="score one of the graphs")
    parser.add_argument("--seed", type=int, default=0, help="the graphs' seed")
    given = parser.parse_args()
    if given.only != "segment":
        print_table(
            "`classify`: pixel accuracy, %",
            ["Suite", "Peer", "Target", "flowtex", "Mean IoU"],
            classify_rows(given.suites, given.seed),
        )
    if given.only != "classify":
        print_table(
            "`segment`: matched accuracy, %",
            ["Suite", "Peer", "Target", "Count given", "Count chosen", "Right count"],
            segment_rows(given.suites, given.seed),
        )


if __name__ == "__main__":
    main()
