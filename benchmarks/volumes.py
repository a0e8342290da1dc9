"""Volumes: `classify` beside a forest on ilastik's 3-D features, speed, and a volume beyond memory.

With --validate no test volume is opened. Each training volume is then scored against its full mask,
on the planes that are at least three from any stroke.
"""

import csv
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import tifffile
import volume_peers
import zarr
from large import FLOWTEX, Cost, measured
from scipy import ndimage
from suites import command_line, print_table

import flowtex
from flowtex.scores import Confusion

JOBS = ("brain", "cortex", "plant", "vessels")
PEERS = (sys.executable, volume_peers.__file__)
SIGMA = 4
BLUR = f"""flowtex: 1
nodes:
  blurred: {{use: gaussian_3d, in: image, with: {{sigma: {SIGMA}}}}}
outputs: {{blurred: blurred}}
"""


class Example(NamedTuple):
    path: Path
    image: np.ndarray
    labels: np.ndarray
    aspect: float
    """A voxel's depth over its width."""


def read(job: Path, split: str) -> Iterator[Example]:
    with (job / f"{split}.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    for row in rows:
        with tifffile.TiffFile(job / row["image"]) as file:
            aspect = file.imagej_metadata["spacing"] * file.pages.first.resolution[0]
            yield Example(
                job / row["image"], file.asarray(), tifffile.imread(job / row["labels"]), aspect
            )


def scored(job: Path, validate: bool) -> Iterator[Example]:
    if not validate:
        yield from read(job, "test")
        return
    for strokes, dense in zip(read(job, "train"), read(job, "dense"), strict=True):
        dense.labels[ndimage.binary_dilation(strokes.labels.any((1, 2)), iterations=2)] = 0
        yield dense


def our_score(job: Path, graph: str, seed: int, validate: bool, by_plane: bool = False) -> float:
    options = {"cache": False, "workers": 1, "by_plane": by_plane}
    model = flowtex.load(graph, {"seed": seed}).train(job / "train.csv", holdout=False, **options)
    tables = (
        Confusion.of(model.run(each.path, "labels", **options)["labels"].values, each.labels)
        for each in scored(job, validate)
    )
    return 100 * sum(tables, Confusion()).mean_iou


def forest_score(job: Path, validate: bool) -> float:
    forest = volume_peers.train([each[1:] for each in read(job, "train")])
    tables = (
        Confusion.of(volume_peers.classified(forest, each.image, each.aspect), each.labels)
        for each in scored(job, validate)
    )
    return 100 * sum(tables, Confusion()).mean_iou


def accuracy(suites: Path, graph: str, seeds: int, validate: bool) -> Iterator[list[object]]:
    rows = []
    for job in (suites / "volumes" / name for name in JOBS):
        ours = [
            np.mean([our_score(job, graph, seed, validate, by_plane) for seed in range(seeds)])
            for by_plane in (False, True)
        ]
        rows.append([*ours, forest_score(job, validate)])
        yield [job.name, *rows[-1]]
    yield ["Mean", *np.mean(rows, axis=0)]


def large_volume(suites: Path, path: Path, side: int) -> Path:
    """Write the cortex volume, mirrored out to a cube, as an OME-Zarr with chunks of 128 voxels."""
    small = tifffile.imread(suites / "volumes/cortex/image-1.tif")
    places = [np.pad(np.arange(n), (0, max(side - n, 0)), "symmetric")[:side] for n in small.shape]
    scale = {"type": "scale", "scale": [0.65] * 3}
    multiscale = {
        "version": "0.4",
        "axes": [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"],
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    attributes = {"multiscales": [multiscale]}
    group = zarr.create_group(path, zarr_format=2, attributes=attributes, overwrite=True)
    array = group.create_array("0", shape=(side,) * 3, dtype="uint8", chunks=(128,) * 3)
    for front in range(0, side, 128):
        array[front : front + 128] = small[np.ix_(places[0][front : front + 128], *places[1:])]
    return path


def cortex_model(suites: Path, folder: Path, graph: str) -> Path:
    if not (path := folder / "cortex.ftx").exists():
        pairs = suites / "volumes/cortex/train.csv"
        flowtex.load(graph).train(pairs, holdout=False, cache=False).save(path)
    return path


def ours(graph: object, image: Path, out: Path, *more: object) -> Cost:
    return measured(*FLOWTEX, "run", graph, image, "--no-cache", "--workers", 2, *more, "-o", out)


def speed(suites: Path, folder: Path, graph: str, side: int) -> Iterator[list[object]]:
    (blur := folder / "blur.yaml").write_text(BLUR)
    examples = [each[1:] for each in read(suites / "volumes/cortex", "train")]
    joblib.dump(volume_peers.train(examples), forest := folder / "forest.joblib")
    contests = {
        "A model": (cortex_model(suites, folder, graph), "forest", forest, side),
        f"Gaussian, sigma {SIGMA}": (blur, "gaussian", SIGMA, 2 * side),
    }
    for name, (pipeline, method, setting, size) in contests.items():
        image, out = folder / "volume.ome.zarr", folder / "out.zarr"
        ours(pipeline, large_volume(suites, image, 32), out)  # Kernels compile once for all time.
        cost = ours(pipeline, large_volume(suites, image, size), out)
        shutil.rmtree(out)
        peer = measured(*PEERS, method, image / "0", out, setting)
        shutil.rmtree(out)
        peaks = cost.peak // 10**6, peer.peak // 10**6
        yield [name, f"{size}^3", cost.cpu, peer.cpu, peer.cpu / cost.cpu, *peaks]


def beyond_memory(suites: Path, folder: Path, graph: str, side: int) -> Iterator[list[object]]:
    image, classes = folder / "volume.ome.zarr", folder / "classes.ome.zarr"
    model, limit = cortex_model(suites, folder, graph), ("--memory", "2GB")
    cost = ours(model, large_volume(suites, image, side), classes, *limit)
    yield ["Classify", f"{side}^3", cost.cpu, cost.peak // 10**6]
    cost = ours("measure", classes, table := folder / "objects.csv", *limit)
    with table.open() as file:
        count = sum(1 for _ in file) - 1
    yield [f"Measure {count:,} objects", f"{side}^3", cost.cpu, cost.peak // 10**6]


def main() -> None:
    parser = command_line(__doc__)
    parts = ["accuracy", "speed", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--graph", default="classify")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--speed-side", type=int, default=256, help="the Gaussian's is twice this")
    parser.add_argument("--memory-side", type=int, default=1024)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tables = {
            "accuracy": (
                "Job|Mean IoU|With --by-plane|Forest",
                accuracy(given.suites, given.graph, given.seeds, given.validate),
            ),
            "speed": (
                "Work|Voxels|CPU s|Peer's CPU s|Times faster|Peak MB|Peer's peak MB",
                speed(given.suites, Path(folder), given.graph, given.speed_side),
            ),
            "memory": (
                "Work|Voxels|CPU s|Peak MB",
                beyond_memory(given.suites, Path(folder), given.graph, given.memory_side),
            ),
        }
        for name in given.only:
            header, rows = tables[name]
            print_table(name, header.split("|"), rows)


if __name__ == "__main__":
    main()
