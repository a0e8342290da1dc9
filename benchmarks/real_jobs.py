"""The speed of whole commands on real jobs: models beside the forest, training, and start-up.

`accuracy.py` measures the same graphs' accuracy.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, starmap
from pathlib import Path

import numpy as np
import peer
import tifffile
from large import FLOWTEX, TILE, Cost, crops, measured
from PIL import Image
from suites import command_line, pairs, print_table

JOBS = ("drive", "monuseg", "glas")
OPTIONS = ("--workers", 2, "--no-cache")
TISSUE_SHARE = 0.2
GLASS, GLASS_NOISE = 242, 1.5


@dataclass(frozen=True)
class Bench:
    suites: Path
    folder: Path
    """It keeps the images, models and forests, so that a second run need not make them."""
    side: int

    def model(self, graph: str, job: str) -> Path:
        if not (path := self.folder / f"{graph}-{job}.ftx").exists():
            training = "--pairs", self.suites / job / "train.csv"
            measured(*FLOWTEX, "train", graph, *training, *OPTIONS, "-o", path)
        return path

    def image(self, job: str, tissue_share: float = 1) -> Path:
        """Return a tiled TIFF of random crops of the job's test images, with glass around them."""
        if (path := self.folder / f"{job}-{self.side}-{tissue_share}.tif").exists():
            return path
        random, radius = np.random.default_rng(0), self.side * np.sqrt(tissue_share / np.pi)
        tissue = crops(self.suites / job, random)

        def tile(top: int, left: int) -> np.ndarray:
            y, x = np.ogrid[top : top + TILE, left : left + TILE]
            outside = np.hypot(y - 0.45 * self.side, x - 0.4 * self.side) > radius
            if tissue_share == 1 or not outside.any():
                return np.ascontiguousarray(next(tissue))
            glass = GLASS + GLASS_NOISE * random.standard_normal((TILE, TILE, 3), np.float32)
            return np.where(outside[..., None], np.uint8(glass.round()), next(tissue))

        corners = product(range(0, self.side, TILE), repeat=2)
        shape = self.side, self.side, next(tissue).shape[2]
        layout = {"tile": (TILE, TILE), "photometric": "rgb", "bigtiff": True}
        tifffile.imwrite(path, starmap(tile, corners), shape=shape, dtype="uint8", **layout)
        return path

    def run(self, model: Path, image: Path) -> Cost:
        return measured(*FLOWTEX, "run", model, image, *OPTIONS, "-o", self.folder / "out.tif")

    def forest(self, job: str) -> Cost:
        if not (path := self.folder / f"{job}.joblib").exists():
            peer.train(list(pairs(self.suites / job, "train")), path)
        out = self.folder / "forest.tif"
        return measured(sys.executable, peer.__file__, path, self.image(job), out)

    def small_image(self) -> Path:
        Image.fromarray(next(pairs(self.suites / "glas"))[0][:64, :64]).save(
            path := self.folder / "small.png"
        )
        return path


def models(bench: Bench, deep: bool) -> Iterator[tuple[object, ...]]:
    for job in JOBS:
        forest = bench.forest(job)
        for graph in ("classify", "classify-deep")[: 1 + (deep and job == "glas")]:
            model = bench.model(graph, job)
            bench.run(model, bench.image(job))  # Kernels are compiled once for each installation.
            cost = bench.run(model, bench.image(job))
            each = f"{cost.cpu * 1e6 / bench.side**2:.2f}"
            peak = f"{cost.peak / 1e9:.2f}"
            yield f"`{graph}`, {job}", each, peak, forest.wall / cost.wall, forest.cpu / cost.cpu


def _ratio(name: str, first: Cost, second: Cost) -> tuple[object, ...]:
    return name, first.cpu, second.cpu, f"{first.cpu / second.cpu:.2f}"


def slides(bench: Bench, deep: bool) -> Iterator[tuple[object, ...]]:
    for graph in ("classify", "classify-deep")[: 1 + deep]:
        model = bench.model(graph, "glas")
        costs = (bench.run(model, bench.image("glas", share)) for share in (TISSUE_SHARE, 1))
        yield _ratio(f"`{graph}`", *costs)


def ratios(bench: Bench) -> Iterator[tuple[object, ...]]:
    image, labels = (each[:512, :512] for each in next(pairs(bench.suites / "monuseg", "train")))
    Image.fromarray(image).save(bench.folder / "image.png")
    Image.fromarray(labels).save(bench.folder / "labels.png")
    train = *FLOWTEX, "train", "classify", *OPTIONS, "-o", bench.folder / "trained.ftx"
    one_image = "--image", bench.folder / "image.png", "--labels", bench.folder / "labels.png"
    with tempfile.TemporaryDirectory() as kernels:
        fresh = "env", f"NUMBA_CACHE_DIR={kernels}"
        first, later = (measured(*fresh, *train, *one_image) for _ in range(2))
    yield _ratio("The first training after installing, against a later one", first, later)
    pines = measured(*train, "--pairs", bench.suites / "land" / "pines" / "train.csv")
    yield _ratio("Training on `land/pines`, against one image of 512 px", pines, later)
    small = bench.run(bench.model("classify", "glas"), bench.small_image())
    yield _ratio("A model on a 64 px image, against that training", small, later)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--side", type=int, default=6144, help="a multiple of 512")
    parser.add_argument("--keep", type=Path, help="a folder that keeps images and models")
    parts = ["models", "glass", "training"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--deep", action="store_true", help="time `classify-deep` too")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.suites, given.keep or Path(scratch), given.side)
        if "models" in given.only:
            header = (
                "Model",
                "CPU s a megapixel",
                "Peak GB",
                "Times the forest's speed",
                "In CPU time",
            )
            title = f"{given.side} x {given.side} px, file to file, with two threads"
            print_table(title, header, models(bench, given.deep))
        if "glass" in given.only:
            header = "Model", "80% glass", "Full of tissue", "Ratio"
            print_table(f"CPU seconds at {given.side} px", header, slides(bench, given.deep))
        if "training" in given.only:
            print_table("CPU seconds", ("", "The first", "The second", "Ratio"), ratios(bench))


if __name__ == "__main__":
    main()
