"""What the speed and scale scripts share: large images from the suites, and timed commands."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from suites import pairs

TILE = 512
FLOWTEX = (sys.executable, "-m", "flowtex")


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
    began = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    said = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{said.decode()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak)
