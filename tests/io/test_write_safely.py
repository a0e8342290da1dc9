"""An output appears only when whole, and never at the cost of someone else's file."""

import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from PIL import Image
from rasterio.crs import CRS

from flowtex import FlowtexError
from flowtex.io import sinks
from flowtex.io.image import Placement
from flowtex.io.result import ResultInfo

FILES = [".png", ".tif", ".ome.tif", ".geojson", ".csv"]
STORES = [".zarr", ".ome.zarr"]
INFO = ResultInfo("labels", ("y", "x"), (600, 1100), np.dtype("uint16"))


def write(path, label=1, **options):
    sinks.write(path, INFO, lambda box: np.full(box.shape, label, np.uint16), **options)
    return path


def contents(path):
    files = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    return [file.read_bytes() for file in files]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_kept(path, **options):
    before = contents(path)
    with pytest.raises(FlowtexError, match=path.name) as error:
        sinks.check(path, INFO, overwrite=options.get("overwrite", False))
    with pytest.raises(FlowtexError):
        write(path, 2, **options)
    assert contents(path) == before
    return str(error.value)


@pytest.mark.parametrize("suffix", [each for each in FILES + STORES if each != ".csv"])
def test_our_own_output_is_replaced_even_after_a_move(tmp_path, suffix):
    path = write(tmp_path / "new" / "folders" / f"a{suffix}").rename(
        tmp_path / f"B{suffix.upper()}"
    )
    assert contents(write(path, 2)) == contents(write(tmp_path / f"c{suffix}", 2))
    assert names(tmp_path) == [path.name, f"c{suffix}", "new"]


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_a_write_protected_output_is_kept(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}")
    path.chmod(0o555)
    assert "write-protected" in assert_kept(path)
    path.chmod(0o755)


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize(
    "edit",
    [
        lambda data: b"",
        lambda data: b"my only copy",
        lambda data: data + b"\n",
        lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:],
    ],
    ids=["empty", "foreign", "added to", "changed"],
)
def test_any_other_file_needs_overwrite(tmp_path, suffix, edit):
    path = write(tmp_path / f"a{suffix}")
    ours = path.read_bytes()
    path.write_bytes(edit(ours))
    assert "--overwrite" in assert_kept(path)
    assert write(path, overwrite=True).read_bytes() == ours


@pytest.mark.parametrize("suffix", STORES)
@pytest.mark.parametrize(
    "edit",
    [
        lambda path, group: group.attrs.update(note="mine"),
        lambda path, group: group.create_array("mine", data=np.arange(3)),
        lambda path, group: group["0" if "0" in group else "labels"].__setitem__((0, 0), 9),
        lambda path, group: (path / "notes.txt").write_text("mine"),
    ],
    ids=["attribute", "array", "pixel", "file"],
)
def test_a_store_that_was_added_to_or_painted_on_needs_overwrite(tmp_path, suffix, edit):
    path = write(tmp_path / f"a{suffix}")
    ours = contents(path)
    edit(path, zarr.open_group(path, use_consolidated=False))
    assert "--overwrite" in assert_kept(path)
    assert contents(write(path, overwrite=True)) == ours


def test_a_file_managers_litter_does_not_make_a_store_foreign(tmp_path):
    (write(tmp_path / "a.zarr") / ".DS_Store").write_bytes(b"view")
    assert zarr.open_group(write(tmp_path / "a.zarr", 2))["labels"][0, 0] == 2


@pytest.mark.parametrize("name", ["a.zarr", "a.png"])
def test_a_folder_that_is_no_store_is_never_replaced(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.txt").write_text("mine")
    assert "never replaced" in assert_kept(tmp_path / name, overwrite=True)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    def read(box):
        (tmp_path / "a.png").write_text("mine")
        return np.ones(box.shape, np.uint16)

    with pytest.raises(FlowtexError, match="--overwrite"):
        sinks.write(tmp_path / "a.png", INFO, read)
    assert (tmp_path / "a.png").read_text() == "mine"


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.png").symlink_to(write(tmp_path / "a.png"))
    assert write(tmp_path / "link.png", 2).is_symlink()
    with Image.open(tmp_path / "a.png") as image:
        assert image.getpixel((0, 0)) == 2


def test_places_that_cannot_be_written_are_refused_and_checking_makes_nothing(tmp_path):
    (tmp_path / "file").touch()
    for path, words in [
        (tmp_path / "file" / "deep" / "a.png", "is a file, not a folder"),
        (tmp_path / f"{'a' * 300}.png", "cannot write here"),
        ("s3://bucket/a.zarr", "URLs"),
    ]:
        with pytest.raises(FlowtexError, match=words):
            sinks.check(path, INFO, overwrite=True)
    sinks.check(tmp_path / "new" / "a.png", INFO, overwrite=False)
    assert names(tmp_path) == ["file"]


@pytest.mark.parametrize("suffix", FILES + STORES)
@pytest.mark.parametrize(
    ("failure", "raised", "words"),
    [
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop"),
        (OSError(errno.ENOSPC, "No space"), FlowtexError, "disk is full"),
    ],
)
def test_a_failure_leaves_the_old_output_and_no_litter(tmp_path, suffix, failure, raised, words):
    def read(box):
        if box.left:
            raise failure
        return np.full(box.shape, 2, np.uint16)

    path = write(tmp_path / f"a{suffix}")
    before, files = contents(path), names(tmp_path)
    with pytest.raises(raised, match=words):
        sinks.write(path, INFO, read, workers=2)
    assert contents(path) == before
    assert names(tmp_path) == files


@pytest.mark.parametrize("share", [0.3, 0.9, 0.99])
def test_gdal_running_out_of_room_is_an_error_not_a_short_file(tmp_path, monkeypatch, share):
    import rasterio.shutil

    resource = pytest.importorskip("resource")
    data = np.random.default_rng(0).integers(1, 9, (600, 600), np.uint8)
    placement = Placement((1, 0, 0, 0, -1, 0), CRS.from_epsg(32618).to_wkt())
    info = ResultInfo("labels", ("y", "x"), data.shape, data.dtype, placement=placement)
    sinks.write(tmp_path / "whole.tif", info, lambda box: data[box.slices])
    copy, limits = rasterio.shutil.copy, resource.getrlimit(resource.RLIMIT_FSIZE)

    def cramped(*args, **options):
        room = int(share * (tmp_path / "whole.tif").stat().st_size)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            copy(*args, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(rasterio.shutil, "copy", cramped)
    with pytest.raises(FlowtexError, match=r"disk.* full"):
        sinks.write(tmp_path / "a.tif", info, lambda box: data[box.slices])
    assert names(tmp_path) == ["whole.tif"]


KILLED = """
import os, sys, numpy as np
from flowtex.io import sinks
from flowtex.io.result import ResultInfo

def read(box):
    if box.left:
        os.kill(os.getpid(), 9)
    return np.full(box.shape, 2, np.uint16)

sinks.write(sys.argv[1], ResultInfo("labels", ("y", "x"), (600, 1100), np.dtype("uint16")), read)
"""


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_the_rerun_clears_what_a_kill_left(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    assert subprocess.run([sys.executable, "-c", KILLED, path], check=False).returncode != 0
    assert names(tmp_path) and not path.exists()
    write(path)
    assert names(tmp_path) == [path.name]


@pytest.mark.parametrize("suffix", [".png", ".zarr"])
def test_runs_at_once_leave_one_whole_output(tmp_path, suffix):
    path, together = tmp_path / "out" / f"a{suffix}", threading.Barrier(3)
    whole = [contents(write(tmp_path / f"{label}{suffix}", label)) for label in (1, 2, 3)]

    def run(label):
        together.wait()
        for _ in range(8):
            write(path, label)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, (1, 2, 3)))
    assert contents(path) in whole
    assert names(path.parent) == [path.name]


def test_an_output_has_the_permissions_of_any_new_file(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    assert write(tmp_path / "a.png").stat().st_mode == (tmp_path / "file").stat().st_mode
    assert write(tmp_path / "a.zarr").stat().st_mode == (tmp_path / "folder").stat().st_mode


def test_a_draft_is_made_in_an_ordinary_folder(tmp_path):
    """On Windows a file keeps the access list of the folder that it was made in."""
    modes = set()

    def read(box):
        modes.update(each.stat().st_mode for each in tmp_path.iterdir())
        return np.ones(box.shape, np.uint16)

    (tmp_path / "folder").mkdir()
    sinks.write(tmp_path / "a.png", INFO, read)
    assert modes == {(tmp_path / "folder").stat().st_mode}
