"""Two studies, from their files as shipped: a stack of sections, and a Landsat scene.

python benchmarks/studies.py DATA
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from suites import print_table


def flowtex(*arguments: object) -> str:
    command = [sys.executable, "-m", "flowtex", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def scored(training: list[object], image: object, truth: object) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        model, result = Path(folder, "model.ftx"), Path(folder, "result.tif")
        flowtex("train", "classify", *training, "-o", model, "--no-cache")
        flowtex("run", model, image, "-o", result, "--no-cache")
        scores = json.loads(flowtex("evaluate", result, truth, "--json"))
    return [f"{scores['pixels']:,}", 100 * scores["accuracy"], 100 * scores["mean_iou"]]


def stack(suite: Path) -> list[object]:
    """Strokes on four planes of one stack; every plane of another is scored."""
    image, truth = (suite / kind / "y512-x512.tif" for kind in ("images", "labels"))
    return scored(["--pairs", suite / "train.csv"], image, truth)


def scene(folder: Path) -> list[object]:
    """Five band files and training polygons; independent check points are scored."""
    bands = "+".join(map(str, sorted(folder.glob("lsat7_2000_*.tif"))))
    training = ["--image", bands, "--labels", folder / "landsat96_polygons.shp"]
    return scored(training, bands, folder / "landsat96_points.shp")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds suites/ and files/")
    data = parser.parse_args().data
    rows = [
        ["vnc3d", *stack(data / "suites" / "vnc3d")],
        ["north-carolina", *scene(data / "files" / "north-carolina")],
    ]
    print_table("Studies", ["Study", "Pixels scored", "Accuracy", "Mean IoU"], rows)


if __name__ == "__main__":
    main()
