"""`detect` and `detect-deep`: how many objects they find, and how quickly.

`validate` reads no test image, and is what the defaults were chosen on. It holds out parts of the
training images of `touching/`, and adds generated grains and the regions of other suites' training
masks. `test` scores the test images. `speed` compares whole commands with those of `classify`.
"""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from generated_objects import grains
from PIL import Image
from skimage import measure, morphology
from suites import command_line, pairs, print_table

import flowtex
from flowtex.scores import ObjectScore

TOUCHING = ("nuclei", "pebbles", "plant")
PLANT = {"axes": "zyx", "stated_pixel_size": "0.2837um,0.1268um,0.1268um"}
DERIVED = {"glas": (2, 4, 1000), "monuseg": (2, 2, 256), "membranes": (1, 1, 512)}
"""For each suite: the class whose regions are objects, how many images train, and their side."""
GENERATED = {"grains-6": (6, 96), "grains-200": (200, 2400)}
"""The objects' diameter and the picture's side."""
HEADER = ["job", "objects", "F1", "its range", "count error, %", "its range", "CPU s a fit"]


class Split(NamedTuple):
    train: list[tuple[Any, Any]]
    scored: list[tuple[Any, np.ndarray]]
    options: dict[str, str]


def read(path: Path) -> np.ndarray:
    return tifffile.imread(path) if path.suffix == ".tif" else np.array(Image.open(path))


def files(suite: Path, split: str) -> list[tuple[Path, Path]]:
    with (suite / f"{split}.csv").open(newline="") as table:
        return [(suite / row["image"], suite / row["labels"]) for row in csv.DictReader(table)]


def validation(suites: Path, job: str) -> Iterator[Split]:
    if job in GENERATED:
        diameter, side = GENERATED[job]
        yield Split([grains(side, diameter, 0)], [grains(side, diameter, n) for n in (1, 2)], {})
    elif job in DERIVED:
        label, count, side = DERIVED[job]
        crops = [(a[:side, :side], b[:side, :side]) for a, b in pairs(suites / job, "dense")]
        masks = (morphology.remove_small_objects(b == label, max_size=9) for _, b in crops)
        known = [
            (a, measure.label(b, connectivity=1)) for (a, _), b in zip(crops, masks, strict=True)
        ]
        yield Split(known[:count], known[count : count + 4], {})
    else:
        known = [(read(a), read(b)) for a, b in files(suites / "touching" / job, "train")]
        if job == "plant":
            known = [tuple(each[..., x : x + 50] for each in known[0]) for x in (0, 50)]
        for n, held in enumerate(known):
            yield Split(known[:n] + known[n + 1 :], [held], PLANT if job == "plant" else {})


def testing(suites: Path, job: str) -> Iterator[Split]:
    suite = suites / "touching" / job
    yield Split(files(suite, "train"), [(a, read(b)) for a, b in files(suite, "test")], {})


def scored(graph: str, params: dict, splits: list[Split], seeds: int) -> list[object]:
    scores, seconds = [ObjectScore()] * seeds, []
    for seed in range(seeds):
        for train, held, options in splits:
            began, pipeline = time.process_time(), flowtex.load(graph, {**params, "seed": seed})
            pipeline.train(train, holdout=False, workers=1, cache=False, **options)
            seconds.append(time.process_time() - began)
            for image, truth in held:
                found = pipeline.run(image, "objects", cache=False, **options)["objects"]
                scores[seed] += ObjectScore.of(found.to_numpy(), truth)
    f1, errors = 100 * np.transpose([(each.f1, each.count_error) for each in scores])
    return [
        scores[0].true,
        f1.mean(),
        f"{f1.min():.1f} to {f1.max():.1f}",
        f"{errors.mean():+.1f}",
        f"{errors.min():+.1f} to {errors.max():+.1f}",
        np.mean(seconds),
    ]


def cpu_seconds(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "flowtex", *map(str, arguments), "--workers", "2"]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def speed(suites: Path, detector: str, job: str, side: int, params: dict) -> list[object]:
    """Run both graphs, trained on the same images, on a mosaic of those images."""
    known = list(pairs(suites / "touching" / job, "train"))
    row = np.concat([image for image, _ in known], axis=1)
    margins = [(0, side - size) for size in row.shape[:2]] + [(0, 0)] * (row.ndim - 2)
    classes = [(image, 1 + (numbers > 0).astype(np.uint8)) for image, numbers in known]
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        image, model, out = (Path(scratch, name) for name in ("in.tif", "model.ftx", "out.tif"))
        tifffile.imwrite(image, np.pad(row, margins, "symmetric"), tile=(512, 512))
        for graph, own, labelled in (("classify", {}, classes), (detector, params, known)):
            pipeline = flowtex.load(graph, own).train(labelled, holdout=False)
            pipeline.save(model, overwrite=True)
            pipeline.write(row, out, overwrite=True, cache=False)  # The kernels compile here.
            seconds.append(cpu_seconds("run", model, image, "-o", out, "--overwrite", "--no-cache"))
    return [job, *seconds, f"{seconds[1] / seconds[0]:.2f}"]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("part", choices=["validate", "test", "speed"])
    parser.add_argument("--graph", default="detect")
    parser.add_argument("--jobs", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=NUMBER")
    given = parser.parse_args()
    params = {name: float(value) for name, value in (each.split("=") for each in given.set)}
    if given.part == "speed":
        jobs = given.jobs or TOUCHING[:2]
        rows = (speed(given.suites, given.graph, job, given.side, params) for job in jobs)
        print_table(
            f"CPU seconds, {given.side} a side", ["job", "classify", given.graph, "ratio"], rows
        )
        return
    splits, jobs = (testing, TOUCHING)
    if given.part == "validate":
        splits, jobs = validation, (*TOUCHING, *DERIVED, *GENERATED)
    rows = (
        [job, *scored(given.graph, params, list(splits(given.suites, job)), given.seeds)]
        for job in given.jobs or jobs
    )
    print_table(f"{given.graph}, {given.part}", HEADER, rows)


if __name__ == "__main__":
    main()
