"""The promises, kept by each shipped graph that labels an image."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import tifffile
import xarray as xr

from flowtex.compute import evaluate
from flowtex.compute.seams import same
from flowtex.graph import document
from flowtex.plan import cost, stages
from flowtex.scores import Confusion

ON_IMAGES = [
    name
    for name in document.shipped()
    if name not in ("measure", "change", "classify-objects", "detect")
    and not name.endswith("-deep")
]
"""The others need an extra or make no map of classes, and have tests of their own."""
pytestmark = pytest.mark.parametrize("graph", ON_IMAGES)


def test_it_tells_two_textures_apart(graph, trained, mosaic):
    image, truth = (each[::-1, ::-1] for each in mosaic)
    table = Confusion.of(trained(graph).run(image)["labels"].values, truth)
    assert (table if trained(graph).model.learned else table.matched()).accuracy > 0.9


def agree_across_tiles(pipeline, image, monkeypatch):
    """Fits ignore the tile, so a small image's features would too, were it not taken for large."""
    with monkeypatch.context() as patched:
        patched.setattr(stages, "SMALL_PIXELS", 0)
        tiled = pipeline.run(image, tile=300, cache=False).compute()
    whole = pipeline.run(image, tile=4096, cache=False).compute()
    tolerances = {name: 0 if whole[name].dtype.kind == "u" else 1e-4 for name in whole}
    return all(same(tiled[n].values, whole[n].values, each) for n, each in tolerances.items())


@pytest.fixture(params=["wide", "tall"])
def strip(request, mosaic):
    """Longer than any graph's halos."""
    wide = np.concatenate([np.roll(mosaic[0], 17 * n, (0, 1))[:45] for n in range(11)], axis=1)
    return wide if request.param == "wide" else wide.swapaxes(0, 1)


def test_no_seams(graph, trained, strip, monkeypatch):
    assert agree_across_tiles(trained(graph), strip, monkeypatch)


def test_no_costly_step_runs_twice_for_a_tile(graph, trained, mosaic, monkeypatch, tmp_path):
    pipeline, calls = trained(graph), Counter()
    job = pipeline.plan(mosaic[0], tile=100).job
    costly = {s for s in job.plan.steps.values() if s.node and (s.node.cost or 0) > cost.STORE_COST}
    run_step = evaluate.run_step
    monkeypatch.setattr(
        evaluate, "run_step", lambda step, *rest: calls.update([step]) or run_step(step, *rest)
    )
    pipeline.write(mosaic[0], tmp_path / "out.tif", tile=100, workers=1, cache=False)
    assert costly
    assert max(calls[step] for step in costly) in (1, 4)  # A stage for fits has one tile.
    large = job.plan.only(job.plan.outputs, stages.Layout()).stages.values()
    assert (
        max(Counter(s for stage in set(large) for s in stage.program.steps if s in costly).values())
        == 1
    )


def test_the_same_bits_cold_or_warm_on_any_workers_and_in_a_fresh_process(
    graph, trained, blended, tmp_path
):
    pipeline, image = trained(graph), tmp_path / "image.tif"
    tifffile.imwrite(image, blended)
    # The SOM graphs have only labels for outputs, so their features are compared too.
    outputs = [*pipeline.graph.outputs, *["features"] * (graph in ("som", "som-paper"))]
    for out in ("cold.zarr", "warm.zarr"):
        pipeline.write(
            image, tmp_path / out, outputs, tile=100, workers=2, cache=tmp_path / "cache"
        )
    command = [graph, "--set", "classes=2"]
    if pipeline.model.learned:
        pipeline.save(*(command := [tmp_path / "model.ftx"]))
    options = ["--tile", "100", "--workers", "1", "--memory", "1GB", "--no-cache"]
    options += [f"--output={name}" for name in outputs]
    flowtex = [sys.executable, "-m", "flowtex", "run"]
    subprocess.run([*flowtex, *command, image, *options, "-o", tmp_path / "fresh.zarr"], check=True)
    cold, warm, fresh = (
        xr.open_zarr(tmp_path / f"{name}.zarr", consolidated=False).load()
        for name in ("cold", "warm", "fresh")
    )
    assert any(each.dtype.kind == "f" for each in cold.values())  # Labels would hide the last bits.
    xr.testing.assert_equal(warm, cold)
    xr.testing.assert_equal(fresh, cold)


def test_a_grey_image_goes_through(graph, trained, mosaic):
    grey = mosaic[0][..., 1]
    labels = trained(graph, grey=True).run(grey)["labels"]
    assert Confusion.of(labels.values, mosaic[1]).matched().accuracy > 0.85
