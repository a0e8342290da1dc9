"""Batches, `plan`, and the refusal of jobs that cannot fit."""

import gc
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import traceback
import tracemalloc
from functools import wraps
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
import zarr
from threadpoolctl import threadpool_info

import flowtex
from flowtex.contract import registry
from flowtex.run import native
from flowtex.run.budget import Budget
from flowtex.run.session import Session


@pytest.fixture
def peak(graph):
    return graph("peak: {use: toy_max, in: image, with: {radius: 20}}")


@pytest.fixture
def huge():
    shape, names = (100_000, 100_000), ("y", "x")
    zarr.create_array(
        "huge.zarr", shape=shape, chunks=(1024, 1024), dtype="u1", dimension_names=names
    )
    return "huge.zarr"


def test_a_batch_goes_on_and_sums_up(peak, image, cli):
    shutil.copy(image, "other.ome.tif")
    Path("empty.png").touch()
    batch = ["run", peak, image, "empty.png", "other.ome.tif", "-o", "out/{stem}.tif"]
    assert cli(*batch)[0] == 2
    assert not Path("out").exists()
    code, said = cli(*batch, "--keep-going")
    assert code == 2
    assert "2 of 3 images done, 1 failed\nfailed: empty.png" in said
    assert sorted(path.name for path in Path("out").iterdir()) == ["image.tif", "other.tif"]


@pytest.mark.parametrize(
    ("second", "out", "words"),
    [
        ("b.tif", "out.tif", "Put {stem} in the name"),
        ("IMAGE.tiff", "out/{stem}.tif", "would both be written"),
        ("image-out.tif", "{stem}-out.tif", "write over the input"),
    ],
)
def test_outputs_that_collide_are_refused(peak, image, cli, second, out, words):
    shutil.copy(image, second)
    code, said = cli("run", peak, image, second, "-o", out, "--overwrite")
    assert code == 2
    assert words in said


def test_an_output_may_not_be_an_input_by_another_name(peak, image, huge):
    Path("link.tif").hardlink_to(image)
    for source, out in ((image, "link.tif"), (huge, "huge.zarr/inside.tif")):
        with pytest.raises(flowtex.FlowtexError, match="write over the input"):
            flowtex.load(peak).write(source, out, overwrite=True)


def test_plan_tells_halos_and_what_is_cached(peak, image, cli):
    def stage():
        return flowtex.load(peak).plan(image, tile=32).passes[0]

    row = re.search(r"computing \w+(.*)", repr(flowtex.load(peak).plan(image, tile=32)))[1]
    tile, halo, redundant, tasks, cached = map(int, re.findall(r"\d+", row)[:5])
    assert (tile, halo, tasks, cached) == (32, 20, 25, 0)
    assert 1.5 < 1 + redundant / 100 < 72**2 / 32**2
    flowtex.load(peak).write(image, "out.tif", tile=32, roi=(0, 0, 64, 32))
    assert stage().cached == 2
    code, said = cli("plan", peak, image, "--steps")
    assert code == 0
    assert all(words in said for words in ("halo", "peak memory", "cache disk", "output disk"))


def test_a_job_too_large_for_the_disk_is_refused_with_its_size(graph, huge, cli):
    path = graph("bank: {use: gabor, in: image, with: {orientations: 64}}")
    code, said = cli("run", path, huge, "-o", "out.zarr", "--memory", "20GB")
    assert code == 2
    assert "TB on the disk" in said


def test_a_crop_of_a_huge_image_is_quick_work(peak, huge):
    tally = flowtex.load(peak).write(huge, "out.tif", roi=(51_300, 71_700, 100, 100))
    assert tally.tiles == 1
    assert tifffile.imread("out.tif").shape == (100, 100)


def test_a_png_too_large_to_decode_is_refused_with_the_way_out(peak, cli):
    from PIL import Image

    Image.new("L", (9000, 9000)).save("large.png", compress_level=1)
    code, said = cli("run", peak, "large.png", "-o", "out.tif", "--memory", "450MB")
    assert code == 2
    assert "convert it to a tiled TIFF" in said


def test_memory_sets_how_many_tasks_run_at_once():
    running, most = set(), []
    together = threading.Barrier(3, timeout=10)

    def task(item):
        running.add(item)
        together.wait()
        most.append(len(running))
        together.wait()
        running.discard(item)
        return item

    with Session(None, workers=8, memory=Budget(0, 8).base + 400) as session:
        assert list(session.map("", task, (), range(12), 100)) == list(range(12))
    assert max(most) == 3


def test_the_estimate_of_a_task_covers_what_it_allocates(mosaic):
    tifffile.imwrite("image.tif", np.tile(mosaic[0], (8, 7, 1)), tile=(256, 256))
    pipeline = flowtex.load("som")
    ahead = pipeline.plan("image.tif", cache=False)
    tracemalloc.start()
    pipeline.write("image.tif", "out.tif", workers=1, cache=False)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated < max(each.peak for each in ahead.passes) * 1.15 < 3 * allocated


def test_help_imports_no_heavy_library():
    script = (
        "import sys, flowtex.cli; print({'numpy', 'dask', 'xarray', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_run_imports_little_and_says_when_it_compiles(image):
    Path("halve.yaml").write_text(
        "flowtex: 1\ninputs: [image]\noutputs: {half: half}\n"
        "nodes: {half: {use: resample, in: image, with: {step: 2}}}"
    )
    script = (
        "import atexit, sys, flowtex.cli; "
        "spared = {'dask.array', 'pint', 'scipy.linalg', 'scipy.sparse', 'scipy.special'}; "
        "atexit.register(lambda: print('imported', *spared & set(sys.modules), end='.')); "
        "flowtex.cli.main()"
    )
    command = [sys.executable, "-c", script, "run", "halve.yaml", image, "--no-cache", "-o"]
    variables = os.environ | {"NUMBA_CACHE_DIR": "kernels"}
    first, later = (
        subprocess.run([*command, out], env=variables, capture_output=True, text=True, check=True)
        for out in ("first.tif", "later.tif")
    )
    assert first.stderr.count("compiling code that is being used for the first time") == 1
    assert "compiling" not in later.stderr
    assert later.stdout.endswith("imported.")
    np.testing.assert_array_equal(tifffile.imread("first.tif"), tifffile.imread("later.tif"))


def test_a_command_called_from_python_leaves_the_process_alone(peak, image, cli, monkeypatch):
    def settings():
        log = logging.getLogger("flowtex")
        pools = [pool["num_threads"] for pool in threadpool_info()]
        return (
            gc.get_threshold(),
            dict(os.environ),
            signal.getsignal(signal.SIGTERM),
            log.handlers[:],
            pools,
        )

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(native, "_GLIBC", allocator := Mock())
    cli("run", peak, image, "-o", "first.tif")  # It may load a library with threads of its own.
    before = settings()
    assert cli("run", peak, image, "-o", "out.tif")[0] == 0
    assert settings() == before
    assert "OMP_NUM_THREADS" not in os.environ
    assert not allocator.mallopt.called


def test_a_tile_reaches_its_node_in_ten_calls(graph, noise, monkeypatch):
    node, stacks = registry.find("toy_grey"), []
    grey = node.function

    @wraps(grey)
    def watched(image):
        stacks.append(
            [
                f.name
                for f in traceback.extract_stack()
                if f.filename.startswith(flowtex.__path__[0])
            ]
        )
        return grey(image)

    monkeypatch.setattr(node, "function", watched)
    flowtex.load(graph("grey: {use: toy_grey, in: image}")).write(noise, "out.tif", workers=1)
    assert stacks[-1] == [
        *("write", "execute", "map", "_make_tile", "make_tile"),
        *("_evaluate", "evaluate", "run_step", "call"),
    ]


def test_a_thin_strip_gets_long_tiles(peak):
    strip, square = (
        flowtex.load(peak).plan(np.zeros(s, "u1")) for s in ((50, 200_000), (3162, 3162))
    )
    assert strip.passes[1].tasks < 2 * square.passes[1].tasks


def test_a_negative_seed_is_named(graph):
    path = graph("a: {use: toy_less_sample, in: image}", "params: {seed: -1}")
    with pytest.raises(flowtex.FlowtexError, match=r"graph.yaml:4: seed cannot be -1"):
        flowtex.load(path)


def test_what_python_prints_is_short_and_lists_the_public_names(peak, image):
    ahead = flowtex.load(peak).plan(image)
    assert "computing out" in repr(ahead) and len(repr(ahead)) + len(repr(ahead.job.plan)) < 1000
    assert {"load", "Volume", "node"} <= set(dir(flowtex))
