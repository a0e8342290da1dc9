"""`classify-deep` on tissue: its speed beside the forest's, and its peak memory by image size.

`accuracy.py --graph classify-deep` measures its accuracy.
"""

import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
import peer
import tifffile
from large import FLOWTEX, TILE, Cost, measured
from suites import command_line, pairs, print_table

import flowtex

SIDES = {16: 4096, 160: 12_650}


def tissue(suite: Path, path: Path, side: int) -> Path:
    """A tiled TIFF of random crops of the slides, so that no two of the network's windows match."""
    slides = [image for image, _ in pairs(suite) if min(image.shape[:2]) >= TILE]
    random = np.random.default_rng(0)

    def crop() -> np.ndarray:
        slide = slides[random.integers(len(slides))]
        top, left = random.integers(np.array(slide.shape[:2]) - TILE + 1)
        return np.rot90(slide[top : top + TILE, left : left + TILE], random.integers(4)).copy()

    tiles = (crop() for _ in range(int(np.ceil(side / TILE)) ** 2))
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype="uint8", tile=(TILE, TILE))
    return path


def trained(suite: Path, path: Path) -> Path:
    """A model that computes every view, as one may drop some and then be faster."""
    pipeline = flowtex.load("classify-deep", {"vote.worth": 0})
    pipeline.train(suite / "train.csv", holdout=False, cache=False, workers=1).save(path)
    steps = flowtex.load(path).plan(next(pairs(suite))[0]).job.plan.steps
    if "network" not in steps or "student" not in steps:
        sys.exit("the model has no use for one of the networks, so its speed would mislead")
    return path


def row(name: str, side: int, cost: Cost, forest: Cost) -> tuple[object, ...]:
    each, theirs = cost.cpu * 1e6 / side**2, forest.cpu * 1e6 / SIDES[16] ** 2
    return name, side, cost.wall, f"{each:.2f}", theirs / each, f"{cost.peak / 1e9:.2f}"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--megapixels", type=int, nargs="+", choices=SIDES, default=list(SIDES))
    given = parser.parse_args()
    suite = given.suites / "glas"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = trained(suite, folder / "deep.ftx")

        def ours(side: int) -> Cost:
            image = tissue(suite, folder / "tissue.tif", side)
            options = "--workers", 2, "--no-cache", "-o", folder / f"{side}.tif"
            return measured(*FLOWTEX, "run", model, image, *options)

        ours(TILE)  # Kernels are compiled once for each installation.
        peer.train(list(pairs(suite, "train")), folder / "forest")
        image = tissue(suite, folder / "tissue.tif", SIDES[16])
        forest = measured(sys.executable, peer.__file__, folder / "forest", image, folder / "f.tif")
        sides = [SIDES[each] for each in given.megapixels]
        print_table(
            "RGB tissue, file to file, with two threads",
            ("", "side", "seconds", "CPU s a megapixel", "times the forest's speed", "peak GB"),
            chain(
                [row("forest", SIDES[16], forest, forest)],
                (row("classify-deep", side, ours(side), forest) for side in sides),
            ),
        )


if __name__ == "__main__":
    main()
