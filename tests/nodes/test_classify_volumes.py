"""`classify` sees through depth in a volume, and spends nothing on that in a picture."""

from unittest.mock import create_autospec

import numpy as np
import tifffile

import flowtex
from flowtex.run.job import Job


def rods_and_discs(path, seed):
    """Every plane shows the same dots. Only depth tells the rods, 2, from the flat discs, 3."""
    random, (y, x) = np.random.default_rng(seed), np.indices((64, 64))
    dots, cell = np.hypot(y % 16 - 8, x % 16 - 8) < 4, y // 16 * 4 + x // 16
    is_rod = random.permutation(16)[cell] < 8
    present = is_rod | (np.arange(14)[:, None, None] % 7 == 3)
    truth = np.where(dots & present, np.where(is_rod, 2, 3), 1).astype(np.uint8)
    image = np.uint8(70 + 100 * (truth > 1) + random.normal(0, 5, truth.shape))
    facts = {"axes": "ZYX", "spacing": 1, "unit": "um"}
    tifffile.imwrite(path, image, imagej=True, resolution=(1, 1), metadata=facts)
    return truth


def test_depth_tells_apart_what_no_plane_does(tmp_path, monkeypatch):
    strokes, truth = (rods_and_discs(tmp_path / f"{n}.tif", n) for n in range(2))
    strokes[np.arange(14) % 7 != 3] = 0
    pairs = [(tmp_path / "0.tif", strokes)]
    make_tile = create_autospec(Job.make_tile, side_effect=Job.make_tile)
    monkeypatch.setattr(Job, "make_tile", make_tile)
    model = flowtex.load("classify").train(pairs, holdout=False, unlabelled=0)
    assert make_tile.call_count < 500  # The tiles suit the collages, which dwarf this volume.
    assert ("student", None) not in model.model.learned
    found = model.run(tmp_path / "1.tif", "labels")["labels"].values
    assert min(np.mean(found[truth == label] == label) for label in (1, 2, 3)) > 0.9


def test_a_picture_is_planned_without_the_filters_for_volumes(mosaic, trained):
    nodes = {node.name for node in trained("classify").plan(mosaic[0]).job.plan.nodes}
    assert "gaussian" in nodes and not nodes & {"gaussian_3d", "derivatives_3d"}
