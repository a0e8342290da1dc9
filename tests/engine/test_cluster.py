"""A real scheduler and two workers, as separate programs on the loopback address."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import distributed
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

import flowtex
from flowtex.graph import document
from flowtex.run import cluster as cluster_module
from flowtex.store.cache import Cache
from flowtex.store.environment import Environment

FITTED = """
    seen: {use: toy_logged, in: image, with: {log: $log, pause: $pause}, cache: true}
    centred: {use: toy_centre, in: seen}
    fitted: {use: toy_less_sample, in: centred}
    smooth: {use: gaussian, in: fitted, with: {sigma: 3}}
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", folder / "scheduler.json"]
    worker = ["worker", *common, "--nthreads", "1", "--no-nanny"]
    with ExitStack() as stack:
        for command in (["scheduler", *common, "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *command]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
        with distributed.Client(scheduler_file=folder / "scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            found = client.scheduler.address
        yield found


@pytest.fixture
def fitted(graph, tmp_path):
    return graph(FITTED, f"params: {{log: {tmp_path}/log.txt, pause: 0}}")


def process_ids():
    return [int(line.split(";")[1]) for line in Path("log.txt").read_text().splitlines()]


def test_every_scheduler_gives_the_same_bits(fitted, image, address, cli):
    for number, scheduler in enumerate(["threads", "processes", address]):
        options = ["--scheduler", scheduler, "--tile", 40, "--workers", 2, "--no-cache"]
        assert cli("run", fitted, image, *options, "-o", f"{number}.tif")[0] == 0
    assert Path("0.tif").read_bytes() == Path("1.tif").read_bytes() == Path("2.tif").read_bytes()
    assert len(set(process_ids())) >= 3


@pytest.mark.parametrize(
    "name",
    sorted(
        document.shipped().keys()
        - {"measure", "change", "classify-deep", "classify-objects", "detect-deep"}
    ),
)
def test_the_shipped_graphs_give_the_same_bits_on_a_cluster(name, trained, blended, address):
    pipeline = trained(name)
    outputs = list(pipeline.graph.outputs)
    for out, scheduler in ("here.zarr", "threads"), ("there.zarr", address):
        pipeline.write(blended, out, outputs, tile=100, scheduler=scheduler, cache=False)
    here, there = (xr.open_zarr(out, consolidated=False) for out in ("here.zarr", "there.zarr"))
    for output in outputs:
        np.testing.assert_array_equal(there[output], here[output], output, strict=True)


def test_a_plugin_with_windows_and_a_cached_model_runs_on_a_cluster(graph, image, address):
    Path("cached.py").write_text(
        textwrap.dedent("""
            from functools import cache
            from scipy import ndimage
            from flowtex import Channels, Objects, node, rewrap

            @cache
            def model(level):
                return lambda plane: ndimage.label(plane > level)[0]

            @node(window=64, overlap=16)
            def cached_segmenter(image: Channels) -> Objects:
                return rewrap(image, model(0.7)(image.data[0]), ("y", "x"))
        """)
    )
    pipeline = flowtex.load(graph("out: {use: cached_segmenter, in: image}"), plugins="cached.py")
    pipeline.write(image, "there.tif", scheduler=address, cache="there")
    pipeline.write(image, "here.tif")
    np.testing.assert_array_equal(tifffile.imread("there.tif"), tifffile.imread("here.tif"))


def test_the_python_interface_uses_the_active_client_and_sends_no_pixels(fitted, address):
    array = np.random.default_rng(0).random((700, 700), np.float32)
    expected = flowtex.load(fitted).run(array, cache=False)["out"].values
    Path("log.txt").unlink()
    with distributed.Client(address):
        lazy = flowtex.load(fitted).run(array, tile=400)["out"]
        graph = distributed.protocol.pickle.dumps(dict(lazy.data.dask))
        np.testing.assert_array_equal(lazy.values, expected)
    assert len(graph) < array.nbytes / 10
    assert os.getpid() not in process_ids()


def test_training_on_a_cluster_gives_the_same_model(graph, mosaic, address):
    path = graph(
        "g: {use: toy_grey, in: image}\nc: {use: toy_nearest, in: {image: g, labels: labels}}"
    )
    flowtex.load(path).train([mosaic], cache=False).save("here.ftx")
    flowtex.load(path).train([mosaic], scheduler=address).save("there.ftx")
    assert Path("here.ftx").read_bytes() == Path("there.ftx").read_bytes()


def test_a_worker_with_other_node_code_is_reported_first(fitted, image, address, monkeypatch):
    pipeline = flowtex.load(fitted)
    monkeypatch.setattr(pipeline.graph.uses["smooth"].node, "source_digest", "edited")
    with pytest.raises(flowtex.FlowtexError, match="other code for the node 'gaussian'"):
        pipeline.write(image, "out.tif", scheduler=address)
    assert not Path("log.txt").exists()


def test_what_workers_compute_is_not_taken_for_our_own(fitted, image, address):
    pipeline = flowtex.load(fitted)
    for scheduler, reused in (address, False), (address, True), ("threads", False):
        assert bool(pipeline.write(image, "out.tif", scheduler=scheduler).tiles_reused) == reused


def test_a_worker_that_joins_with_other_libraries_is_refused(fitted, image, address, monkeypatch):
    older = Environment("older libraries", "the same processor")
    monkeypatch.setattr("flowtex.store.cache.environment", lambda: older)
    monkeypatch.setattr(cluster_module, "environments_of", lambda *_: {older})
    with pytest.raises(flowtex.FlowtexError, match="has other libraries"):
        flowtex.load(fitted).write(image, "out.tif", scheduler=address)


def test_a_volume_gives_the_same_bits_on_a_cluster(graph, address):
    path = graph("""
        blur: {use: gaussian_3d, in: image, with: {sigma: 2}}
        bright: {use: threshold, in: blur, with: {level: 0.5}}
        regions: {use: connected_regions, in: bright}
    """)
    voxels = np.random.default_rng(0).random((30, 140, 50), np.float32)
    zarr.create_array("in.zarr", data=voxels, chunks=(8, 32, 32), dimension_names=list("zyx"))
    options = {"stated_pixel_size": "1um,1um,1um", "tile": 24}
    flowtex.load(path).write("in.zarr", "there.tif", scheduler=address, **options)
    flowtex.load(path).write("in.zarr", "here.tif", cache=False, **options)
    np.testing.assert_array_equal(tifffile.imread("there.tif"), tifffile.imread("here.tif"))
    assert tifffile.imread("here.tif").max() > 2


def test_a_worker_without_the_shared_folder_is_reported_first(fitted, image, address, monkeypatch):
    monkeypatch.setattr(Cache, "save", lambda *_: None)  # As if it went to this machine's own disk.
    with pytest.raises(flowtex.FlowtexError, match="does not share the folder"):
        flowtex.load(fitted).write(image, "out.tif", scheduler=address)
    assert not Path("log.txt").exists()


def test_a_scheduler_that_does_not_answer_is_a_clear_error(fitted, image, monkeypatch):
    import socket

    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(flowtex.FlowtexError, match="no Dask scheduler answers"):
            flowtex.load(fitted).write(
                image, "o.tif", scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}"
            )


def test_a_killed_worker_changes_nothing(graph, image, noise, address, tmp_path):
    """The last to use the cluster, which it leaves one worker short."""
    path = graph(
        f"seen: {{use: toy_logged, in: image, with: {{log: {tmp_path}/log.txt, pause: 0.1}}}}"
    )

    def kill_one():
        for _ in range(3000):
            if Path("log.txt").exists() and len(process_ids()) > 5:
                os.kill(process_ids()[-1], signal.SIGKILL)
                return
            time.sleep(0.02)

    killer = threading.Thread(target=kill_one)
    killer.start()
    flowtex.load(path).write(image, "out.tif", tile=32, scheduler=address)
    killer.join()
    assert len(process_ids()) > 25
    np.testing.assert_array_equal(tifffile.imread("out.tif"), noise)
