"""How often the margins of estimated areas hold, and what sampling a map costs.

python benchmarks/areas.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
from large import FLOWTEX, measured
from scipy import ndimage

from flowtex.api.options import Options
from flowtex.cli.survey.assessment import Census, assess
from flowtex.cli.survey.class_map import ClassMap
from flowtex.cli.survey.design import Avoided, SamplingFrame
from flowtex.cli.survey.points import Points

SHARES = 0.55, 0.3, 0.1, 0.04, 0.01
SIDE, SAMPLES = 1024, 1000
UTM = "EPSG:32633", rasterio.Affine(10, 0, 300_000, 0, -10, 4_000_000)
DEGREES = "EPSG:4326", rasterio.Affine(1e-3, 0, 0, 0, -1e-3, 60)
READ_EVERY_BLOCK = """
import rasterio, sys
with rasterio.Env(GDAL_CACHEMAX=64), rasterio.open(sys.argv[1]) as file:
    for _, window in file.block_windows(1):
        file.read(1, window=window)
"""


def truth_and_map() -> tuple[np.ndarray, np.ndarray]:
    """Make patches of five classes, and a map in which a fifth of the ground is labelled anew."""
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(3, SIDE, SIDE)), (0, 6, 6)
    )
    truth, other = (np.digitize(n, np.quantile(n, np.cumsum(SHARES[:-1]))) + 1 for n in noise[:2])
    return truth, np.where(noise[2] > np.quantile(noise[2], 0.8), other, truth).astype(np.uint8)


def save(path: Path, ids: np.ndarray, copies: int, place: tuple) -> Path:
    side, names = SIDE * copies, {n: f"class {n}" for n in range(1, 6)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", side, side, 1, *place, "uint8", 0, **layout) as file:
        record = {"classes": names, "colours": dict.fromkeys(names, "#808080")}
        file.update_tags(flowtex=json.dumps(record))
        for top in range(0, side, SIDE):
            file.write(np.tile(ids, copies), 1, window=((top, top + SIDE), (0, side)))
    return path


def coverage(path: Path, truth: np.ndarray, standard_error: float) -> None:
    classes = ClassMap.open(str(path), Options())
    frame = SamplingFrame.of(classes, Avoided())
    counts, found = frame.allocation(standard_error, 0.8, 50), []
    for seed in range(SAMPLES):
        strata, rows, columns = frame.draw(counts, seed).T
        fields = [{}] * len(rows)
        points = Points("", rows, columns, truth[rows, columns], classes.legend, False, fields)
        table = assess(classes, points, Census(frame.mapped, strata, strata, 1))["classes"]
        found.append([[row["area"], row["area_margin"], row["too_few_points"]] for row in table])
    areas, margins, marked = np.moveaxis(found, -1, 0)
    covered = np.abs(areas - 100 * np.bincount(truth.ravel())[1:]) <= margins
    print(f"\n{sum(counts.values())} points, for classes of {SHARES} of the ground")
    print("covered:", covered.mean(0).round(3), "marked as too few:", marked.mean(0).round(3))
    print("missed and not marked:", (~covered & (marked == 0)).mean(0).round(3))


def cost(path: Path) -> None:
    points = path.with_suffix(".gpkg")
    costs = {"sample": measured(*FLOWTEX, "sample", path, "-o", points, "--overwrite")}
    about, _, shapes, columns = pyogrio.raw.read(points)
    columns[0] = columns[1].astype(str).astype(object)
    points.unlink()
    layer = {"crs": about["crs"], "geometry_type": "Point"}
    pyogrio.raw.write(points, shapes, columns, about["fields"], **layer)
    costs["evaluate"] = measured(*FLOWTEX, "evaluate", path, points, "--areas")
    costs["rasterio's read"] = measured(sys.executable, "-c", READ_EVERY_BLOCK, path)
    print(
        path.stem, *(f"{name} {c.cpu:.1f} s, {c.peak / 1e6:.0f} MB;" for name, c in costs.items())
    )


if __name__ == "__main__":
    folder, (truth, mapped) = Path(sys.argv[1]), truth_and_map()
    small = save(folder / "small.tif", mapped, 1, UTM)
    cost(small)
    cost(save(folder / "large.tif", mapped, 32, UTM))
    cost(save(folder / "large-in-degrees.tif", mapped, 32, DEGREES))
    for standard_error in 0.02, 0.01:
        coverage(small, truth, standard_error)
