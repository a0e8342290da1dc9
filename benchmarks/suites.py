"""What the accuracy scripts share: reading a suite, scoring a pipeline on it, printing a table.

A suite is a folder with `test.csv`, and `train.csv` if it is supervised. Scores are in percent.
"""

import argparse
import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import flowtex
from flowtex.scores import Confusion

MOSAICS = ("brodatz-2", "brodatz-4", "brodatz-5", "brodatz-9", "colour-4", "colour-5", "colour-9")


def command_line(description: str) -> argparse.ArgumentParser:
    """A parser that takes the suites' folder as `suites`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("suites", type=_folder, help="the folder that holds the suites")
    return parser


def _folder(text: str) -> Path:
    if not any(Path(text).glob("*/test.csv")):
        raise argparse.ArgumentTypeError(f"{text} holds no suite, which is a folder with test.csv")
    return Path(text)


def pairs(suite: Path, split: str = "test") -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each image, `(y, x)` or `(y, x, channel)`, with its labels."""
    with (suite / f"{split}.csv").open(newline="") as table:
        for row in csv.DictReader(table):
            image, truth = (np.array(Image.open(suite / row[key])) for key in ("image", "labels"))
            yield image, truth


def class_count(truth: np.ndarray) -> int:
    return np.count_nonzero(np.unique(truth))


def trained(graph: str, suite: Path, params: dict | None = None) -> "flowtex.Pipeline":
    return flowtex.load(graph, params=params or {}).train(
        suite / "train.csv", holdout=False, workers=1
    )


def predict(pipe: "flowtex.Pipeline", image: np.ndarray, output: str = "labels") -> np.ndarray:
    return pipe.run(image, outputs=[output], cache=False)[output].to_numpy()


def pooled(pipe: "flowtex.Pipeline", suite: Path, output: str = "labels") -> Confusion:
    """One table over all the test images, as supervised suites are scored."""
    tables = (Confusion.of(predict(pipe, image, output), truth) for image, truth in pairs(suite))
    return sum(tables, Confusion())


def segmented(
    graph: str, suite: Path, params: dict | None = None, output: str = "labels"
) -> Iterator[Confusion]:
    """A table for each test image. `classes` is its number of textures, unless `params` sets it."""
    for image, truth in pairs(suite):
        pipe = flowtex.load(graph, params={"classes": class_count(truth), **(params or {})})
        yield Confusion.of(predict(pipe, image, output), truth)


def matched_accuracy(tables: Iterable[Confusion]) -> float:
    """One segment to one texture, averaged over images, as unsupervised suites are scored."""
    return 100 * float(np.mean([table.matched().accuracy for table in tables]))


def purity(tables: Iterable[Confusion]) -> float:
    return 100 * float(np.mean([table.purity for table in tables]))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> list:
    """Print a Markdown table, each row as soon as it is known, and return the rows.

    Floats get one decimal. None and NaN leave their cell blank.
    """
    print(f"\n### {title}\n")
    _print_row(header)
    _print_row(["---"] * len(header))
    printed = []
    for row in rows:
        _print_row(row)
        printed.append(row)
    return printed


def _print_row(row: Sequence[object]) -> None:
    cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
    print(
        f"| {' | '.join('' if cell in ('None', 'nan') else cell for cell in cells)} |", flush=True
    )
