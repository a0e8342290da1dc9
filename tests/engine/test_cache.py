"""Never stale, never half-written, and never someone else's file."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from scipy import ndimage

import flowtex
from flowtex.contract.fingerprint import code_digest
from flowtex.store.cache import Cache
from flowtex.store.environment import environment
from flowtex.store.tiles import USUAL_BYTES, TileStore, recent

LOGGED = """
    seen: {use: toy_logged, in: image, with: {log: log.txt, pause: $pause}, cache: true}
    peak: {use: toy_max, in: seen}
"""


@pytest.fixture
def logged(graph):
    return graph(LOGGED, "params: {pause: 0}")


def tiles_run():
    return len(Path("log.txt").read_text().splitlines()) if Path("log.txt").exists() else 0


def written(path, image, params=None, **options):
    flowtex.load(path, params).write(image, "out.tif", tile=32, **options)
    return tifffile.imread("out.tif")


def chunks():
    return sorted(Path("cache").rglob("c.*[0-9]"))


def test_a_rerun_computes_nothing_and_says_so(logged, image, cli):
    first = written(logged, image)
    code, said = cli("run", logged, image, "--tile", 32, "-o", "out.tif")
    assert (code, tiles_run()) == (0, 25)
    assert "reused 25 of 25 tiles" in said
    np.testing.assert_array_equal(tifffile.imread("out.tif"), first)


def test_a_changed_parameter_recomputes_only_what_follows(logged, image):
    first = written(logged, image)
    assert (written(logged, image, {"peak.radius": 4}) != first).any()
    assert tiles_run() == 25


def test_changing_the_number_of_segments_refits_and_refilters_nothing(mosaic):
    flowtex.load("som", {"classes": 2}).write(mosaic[0], "out.png")
    tally = flowtex.load("som", {"classes": 3}).write(mosaic[0], "out.png")
    assert {"map", "units"} <= tally.reused
    assert not [name for name in tally.seconds if name == "map" or name.startswith("features")]


def test_a_changed_image_is_noticed_even_with_its_size_and_time_kept(logged, noise):
    np.save("image.npy", noise)
    first, before = written(logged, "image.npy"), Path("image.npy").stat()
    np.save("image.npy", noise * 2)
    os.utime("image.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(written(logged, "image.npy"), first * 2)


def test_a_changed_array_is_noticed(logged, noise):
    first = written(logged, noise)
    noise *= 2
    np.testing.assert_array_equal(written(logged, noise), first * 2)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:40] + bytes([b[40] ^ 1]) + b[41:]]
)
def test_whatever_is_damaged_is_made_again(graph, noise, damage):
    path = graph("a: {use: toy_less_sample, in: image, cache: true}\nb: {use: toy_max, in: a}")
    first = written(path, noise)
    for file in filter(Path.is_file, Path("cache/entries").rglob("*")):
        file.write_bytes(damage(file.read_bytes().ljust(41)))
    np.testing.assert_array_equal(written(path, noise), first)


def test_a_chunk_of_zeros_counts_as_done(logged):
    for _ in range(2):
        written(logged, np.zeros((128, 128)))
    assert tiles_run() == 16


def test_a_cached_raster_is_a_plain_zarr_array(graph, image, noise):
    written(graph("same: {use: toy_sum, in: {a: image}}"), image)
    np.testing.assert_array_equal(zarr.open_array(chunks()[0].parent)[0], noise)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_chunks_of_one_value_read_back_beside_others(dtype):
    store = TileStore(Cache.at("cache"), "a" * 32, (2, 50, 70), np.dtype(dtype), 32)
    expected = np.random.default_rng(0).integers(100, size=store.shape).astype(dtype)
    for chunk, value in zip(store.chunks(store.whole), [7, None, 7, 9, 7, None], strict=True):
        data = expected[:, *chunk.slices]
        if value:
            data[...] = value
            data = np.broadcast_to(data.flat[0], data.shape)
        store.put(chunk, data)
    recent.resize(0)
    recent.resize(USUAL_BYTES)
    np.testing.assert_array_equal(store.read(store.whole, pytest.fail), expected, strict=True)
    np.testing.assert_array_equal(zarr.open_array(store.cache.entry(store.key)), expected)


def test_a_full_disk_is_a_clear_error_and_the_rerun_resumes(logged, image, monkeypatch):
    save = Path.write_bytes

    def until_full(*arguments):
        if len(chunks()) >= 10:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", until_full)
        with pytest.raises(flowtex.FlowtexError, match="disk is full"):
            written(logged, image, workers=1)
    assert not Path("out.tif").exists()
    written(logged, image)
    assert tiles_run() == 26


def test_clearing_spares_a_running_job_and_other_peoples_files(logged, image, cli):
    expected = written(logged, image, {"peak.radius": 1})
    strangers = [
        Path("cache/notes.txt"),
        Path("cache/entries/a.txt"),
        chunks()[0].with_name("mine"),
    ]
    for file in strangers:
        file.write_text("mine")

    def clear(run):
        assert cli("cache", "clear")[0] == 0
        assert len(chunks()) == 50

    flowtex.load(logged).write(image, "out.tif", tile=32, then=clear)
    assert cli("cache", "clear")[0] == 0
    assert not chunks()
    assert all(file.exists() for file in strangers)
    np.testing.assert_array_equal(written(logged, image, {"peak.radius": 1}), expected)


def test_a_lazy_result_survives_the_cache_being_cleared(logged, noise):
    lazy = flowtex.load(logged).run(noise, tile=32)["out"]
    first = lazy.values
    Cache.at().prune(0)
    np.testing.assert_array_equal(lazy.values, first)


def test_the_least_recently_used_goes_first():
    cache = Cache.at()
    stores = [TileStore(cache, digit * 32, (4, 4), np.dtype("u1"), 4) for digit in "abc"]
    for age, store in enumerate(stores):
        store.put(flowtex.Box(0, 0, 4, 4), np.ones((4, 4), "u1"))
        os.utime(cache.entry(store.key), (age, age))
    with cache.lease() as lease:
        lease.hold(["a" * 32])
    cache.prune(sum(entry.size for entry in cache.entries()) - 1)
    assert [entry.key[0] for entry in cache.entries()] == ["c", "a"]


def test_a_run_keeps_the_cache_within_its_limit(logged, image):
    written(logged, image, cache_limit="1kB")
    assert sum(entry.size for entry in Cache.at().entries()) <= 1000


def test_no_cache_leaves_nothing(logged, image, monkeypatch, tmp_path):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    written(logged, image, cache=False)
    assert not Path("cache").exists()
    assert not list(Path("tmp").iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("blow", ["SIGKILL", "SIGINT"])
def test_a_killed_run_resumes(logged, image, toy_nodes, blow):
    command = [sys.executable, "-m", "flowtex", "run", logged, image, "--plugin", toy_nodes]
    command += ["--tile", "32", "--workers", "2", "--set", "pause=0.1", "-o", "out.tif"]
    default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=default_interrupt) as process:
        while len(chunks()) < 6 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.Signals[blow])
        assert b"Traceback" not in process.communicate()[1]
    finished, begun = len(chunks()), tiles_run()
    assert process.returncode != 0
    assert not Path("out.tif").exists()
    resumed = written(logged, image, {"pause": 0.1})
    assert tiles_run() - begun == 25 - finished
    np.testing.assert_array_equal(resumed, written(logged, image, cache=False))


def test_two_runs_share_a_cache(logged, image):
    from concurrent.futures import ThreadPoolExecutor

    pipeline = flowtex.load(logged, {"pause": 0.005})
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda out: pipeline.write(image, out, tile=32), ["a.tif", "b.tif"]))
    assert Path("a.tif").read_bytes() == Path("b.tif").read_bytes()
    np.testing.assert_array_equal(tifffile.imread("a.tif"), written(logged, image, cache=False))


def test_only_flowtexs_own_files_are_replaced_unasked(logged, image, cli):
    Path("out.tif").write_text("mine")
    assert cli("run", logged, image, "-o", "out.tif")[0] == 2
    assert (Path("out.tif").read_text(), tiles_run()) == ("mine", 0)
    assert cli("run", logged, image, "-o", "out.tif", "--overwrite")[0] == 0
    assert cli("run", logged, image, "-o", "out.tif")[0] == 0


def test_a_lazy_result_never_stores_old_pixels_under_a_new_files_key(graph, noise):
    path, old = graph("same: {use: toy_sum, in: {a: image}}"), np.uint8(noise * 255)
    Image.fromarray(old).save("scene.png")
    lazy = flowtex.load(path).run("scene.png")["out"]
    np.testing.assert_array_equal(lazy[0], old)
    Image.fromarray(old[::-1]).save("scene.png")
    with pytest.raises(flowtex.FlowtexError, match="has changed since it was opened"):
        lazy.compute()
    np.testing.assert_array_equal(flowtex.load(path).run("scene.png")["out"][0], old[::-1])


def test_nothing_is_stored_once_a_file_has_changed_under_a_run(logged, image, noise, monkeypatch):
    put = TileStore.put

    def put_and_edit(*arguments):
        put(*arguments)
        Path(image).touch()

    monkeypatch.setattr(TileStore, "put", put_and_edit)
    with pytest.raises(flowtex.FlowtexError, match="has changed"):
        written(logged, image, workers=1)
    assert len(chunks()) == 1
    assert not Path("out.tif").exists()


def test_a_lazy_result_keeps_the_cache_within_its_limit(logged, image, noise):
    lazy = flowtex.load(logged).run(image, tile=32, cache_limit="30kB")["out"]
    np.testing.assert_array_equal(lazy[0], ndimage.maximum_filter(noise, 5))
    assert sum(entry.size for entry in Cache.at().entries()) <= 30_000


def test_a_cache_with_room_is_not_scanned_for_each_image(logged, noise, monkeypatch):
    written(logged, noise)
    monkeypatch.setattr(Cache, "entries", scan := Mock(wraps=Cache.at().entries))
    for gain in (2, 3):
        written(logged, noise * gain)
    assert not scan.called


@pytest.mark.parametrize("change", ["library", "instructions", "processor"])
def test_another_library_or_processor_recomputes(logged, image, monkeypatch, change):
    written(logged, image)
    if change == "library":
        Path("site/scipy-99.0.dist-info").mkdir(parents=True)
        monkeypatch.syspath_prepend("site")
    elif change == "instructions":
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    else:
        monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: "another")
    monkeypatch.setattr("flowtex.store.cache.environment", environment.__wrapped__)
    written(logged, image)
    assert tiles_run() == 50


def test_two_libraries_functions_of_one_name_are_told_apart():
    from skimage import filters

    assert code_digest(ndimage.sobel) != code_digest(filters.sobel)


def test_training_honours_cache_true_so_a_new_stroke_recomputes_nothing(graph):
    path = graph("""
        grey: {use: toy_grey, in: image}
        seen: {use: toy_logged, in: grey, with: {log: log.txt}, cache: true}
        classes: {use: toy_nearest, in: {image: seen, labels: labels}}
    """)
    image, labels = np.eye(2100, dtype=np.uint8), np.zeros((2100, 2100), np.uint8)
    for label in (2, 3):
        labels[10, :200], labels[100 * label, :200] = 1, label
        flowtex.load(path).train([(image, labels)])
        assert tiles_run() == 1


def test_a_store_that_is_swapped_under_a_run_leaves_nothing_stale(logged, monkeypatch):
    for name, value in ("in.zarr", 10), ("other.zarr", 200):
        zarr.create_array(name, data=np.full((128, 128), value, "u1"), chunks=(32, 32))
    put = TileStore.put

    def swap():
        for old, new in ("in.zarr", "spare"), ("other.zarr", "in.zarr"), ("spare", "other.zarr"):
            Path(old).rename(new)

    def put_and_swap(*arguments):
        put(*arguments)
        if len(chunks()) == 2:
            swap()

    with monkeypatch.context() as patched:
        patched.setattr("flowtex.store.inputs.QUICK_SECONDS", -1)  # As for a store of many files.
        patched.setattr(TileStore, "put", put_and_swap)
        with pytest.raises(flowtex.FlowtexError, match="has changed"):
            written(logged, "in.zarr", workers=1)
    swap()
    assert len(chunks()) == 2
    assert (written(logged, "in.zarr") == 10).all()
