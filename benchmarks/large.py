"""What the speed and scale scripts share: large images from the suites, and timed commands."""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from suites import pairs

TILE = 512
FLOWTEX = (sys.executable, "-m", "flowtex")
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak: int
    """Resident bytes."""


def large_image(suites: Path, folder: Path, side: int) -> Path:
    """A tiled RGB TIFF of the colour mosaics, each one picked and turned at random."""
    path = folder / f"mosaics-{side}.tif"
    if not path.exists():
        mosaics = [image for suite in sorted(suites.glob("colour-*")) for image, _ in pairs(suite)]
        random = np.random.default_rng(0)
        picks = random.integers(0, (len(mosaics), 4), (int(np.ceil(side / TILE)) ** 2, 2))
        tiles = (np.ascontiguousarray(np.rot90(mosaics[which], turns)) for which, turns in picks)
        shape, tile = (side, side, 3), (TILE, TILE)
        tifffile.imwrite(path, tiles, shape=shape, dtype="uint8", tile=tile, bigtiff=True)
    return path


def crops(suite: Path, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield tiles without end, cut from the suite's test images and turned at random."""
    images = [np.atleast_3d(image) for image, _ in pairs(suite)]
    images = [image for image in images if min(image.shape[:2]) >= TILE]
    while True:
        image = images[random.integers(len(images))]
        top, left = random.integers(np.array(image.shape[:2]) - TILE + 1)
        yield np.rot90(image[top : top + TILE, left : left + TILE], random.integers(4))


def model(suites: Path, folder: Path, graph: str) -> Path:
    """A ten-class model, trained on vistex-10."""
    path = folder / f"{graph}.ftx"
    if not path.exists():
        pairs_file = suites / "vistex-10" / "train.csv"
        measured(
            *FLOWTEX,
            "train",
            graph,
            "--pairs",
            pairs_file,
            "--no-holdout",
            "--no-cache",
            "-o",
            path,
        )
    return path


def measured(*command: object) -> Cost:
    """Run a command to its end, start-up included."""
    # An installed package has its bytecode, so a checkout may keep its own too.
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    # A child inherits its parent's peak memory, so a small process stands between them.
    done = subprocess.run(
        [sys.executable, "-c", _METER, *map(str, command)],
        capture_output=True,
        text=True,
        env=variables,
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    wall, cpu, peak = map(float, done.stdout.split())
    return Cost(wall, cpu, int(peak) * (1 if sys.platform == "darwin" else 1024))
