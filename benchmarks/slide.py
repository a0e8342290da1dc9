"""From a slide that is full of tissue to its counts of nuclei, by `detect` and by `classify`.

The slide is a JPEG-compressed tiled TIFF of crops of the `monuseg` test images.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from large import FLOWTEX, TILE, crops, measured
from scipy import ndimage
from suites import command_line, pairs, print_table

import flowtex

NUCLEUS = 2
OPTIONS = ("--workers", 2, "--memory", "2GB", "--no-cache")
SEPARATING = {"detect": (), "classify": ("--set", f"classes={NUCLEUS}", "--set", "split=true")}
"""What `measure` must be told about each graph's result."""
STAINS = ("--set", "stains=H-E", "--set", "rule=mean_hematoxylin > 0.6")


def slide(suite: Path, folder: Path, side: int) -> Path:
    if not (path := folder / f"slide-{side}.tif").exists():
        tiles = itertools.islice(crops(suite, np.random.default_rng(0)), (side // TILE) ** 2)
        layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (TILE, TILE)}
        contiguous = map(np.ascontiguousarray, tiles)
        tifffile.imwrite(path, contiguous, **layout, compression="jpeg", bigtiff=True)
    return path


def model(suite: Path, folder: Path, graph: str) -> Path:
    if not (path := folder / f"{graph}-nuclei.ftx").exists():
        if graph == "detect":
            dense = pairs(suite, "dense")
            examples = [(image, ndimage.label(mask == NUCLEUS)[0]) for image, mask in dense]
            options = {"unlabelled": "none"}
        else:
            examples, options = suite / "train.csv", {}
        flowtex.load(graph).train(examples, holdout=False, cache=False, **options).save(path)
    return path


def rows(suite: Path, folder: Path, graph: str, side: int) -> Iterator[tuple[object, ...]]:
    trained, found, counts = (
        model(suite, folder, graph),
        folder / "found.tif",
        folder / "counts.csv",
    )

    def commands(image: Path) -> Iterator[tuple[object, ...]]:
        yield trained, image, "-o", found
        inputs = "measure", found, "--input", f"image={image}", *SEPARATING[graph], *STAINS
        yield *inputs, "--output", "counts", "-o", counts

    for length in (TILE, side):  # The first round compiles the kernels.
        image = slide(suite, folder, length)
        costs = [measured(*FLOWTEX, "run", *each, *OPTIONS) for each in commands(image)]
    titles = (
        f"A `{graph}` model",
        f"Counting {pd.read_csv(counts)['count'].sum():,} nuclei by stain",
    )
    for title, cost in zip(titles, costs, strict=True):
        yield (
            title,
            cost.wall,
            cost.cpu,
            f"{cost.cpu * 1e6 / side**2:.2f}",
            f"{cost.peak / 1e9:.2f}",
        )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--side", type=int, default=31_744, help="a multiple of 512")
    parser.add_argument("--keep", type=Path, help="a folder that keeps images and models")
    parser.add_argument("--only", nargs="+", choices=SEPARATING, default=list(SEPARATING))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        suite, folder = given.suites / "monuseg", given.keep or Path(scratch)
        print_table(
            f"{given.side} x {given.side} px, with two threads and `--memory 2GB`",
            ("", "Seconds", "CPU s", "CPU s a megapixel", "Peak GB"),
            (row for graph in given.only for row in rows(suite, folder, graph, given.side)),
        )


if __name__ == "__main__":
    main()
