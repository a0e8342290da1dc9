"""The promises, kept by each shipped graph."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile

from flowtex.compute.seams import same
from flowtex.graph import document
from flowtex.scores import Confusion

pytestmark = pytest.mark.parametrize("graph", list(document.shipped()))


def test_it_tells_two_textures_apart(graph, trained, mosaic):
    image, truth = (each[::-1, ::-1] for each in mosaic)
    table = Confusion.of(trained(graph).run(image)["labels"].values, truth)
    assert (table if trained(graph).model.learned else table.matched()).accuracy > 0.9


def test_no_seams_on_an_image_wider_than_its_halos(graph, trained, mosaic):
    strip = np.concatenate([np.roll(mosaic[0], 17 * n, (0, 1))[:45] for n in range(11)], axis=1)
    whole, tiled = (trained(graph).run(strip, tile=tile).compute() for tile in (4096, 300))
    for name in whole:
        labels = whole[name].dtype.kind == "u"
        assert same(tiled[name].values, whole[name].values, 0 if labels else 1e-4), name


def test_the_same_bits_cold_or_warm_on_any_workers_and_in_a_fresh_process(
    graph, trained, mosaic, tmp_path
):
    pipeline, image = trained(graph), tmp_path / "image.tif"
    tifffile.imwrite(image, mosaic[0])
    for out in ("cold.tif", "warm.tif"):
        pipeline.write(image, tmp_path / out, tile=100, workers=2, cache=tmp_path / "cache")
    command = [graph, "--set", "classes=2"]
    if pipeline.model.learned:
        pipeline.save(*(command := [tmp_path / "model.ftx"]))
    options = ["--tile", "100", "--workers", "1", "--memory", "1GB", "--no-cache"]
    flowtex = [sys.executable, "-m", "flowtex", "run"]
    subprocess.run([*flowtex, *command, image, *options, "-o", tmp_path / "fresh.tif"], check=True)
    cold, warm, fresh = (tifffile.imread(tmp_path / f"{n}.tif") for n in ("cold", "warm", "fresh"))
    np.testing.assert_array_equal(warm, cold)
    np.testing.assert_array_equal(fresh, cold)


def test_a_grey_image_goes_through(graph, trained, mosaic):
    grey = mosaic[0][..., 1]
    labels = trained(graph, grey=True).run(grey)["labels"]
    assert Confusion.of(labels.values, mosaic[1]).matched().accuracy > 0.85
