"""These tests open the real window under Xvfb. What is done at it is in `scenarios.py`."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image
from skimage import data

import flowtex

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("napari"), reason="needs the extra `napari`"),
    pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run for a display"),
]

HERE = Path(__file__).parent
# On a reset, after its last client, the server signals xvfb-run, which may lose the exit code.
SCREEN = ["xvfb-run", "-a", "-s", "-screen 0 1440x900x24 -noreset"]
QUICK = """\
flowtex: 1
nodes:
  smooth: {use: gaussian, in: image, with: {sigma: 2}}
  features: {use: stack, in: {colour: smooth}}
  odds: {use: discriminant, in: {features: features, labels: labels}}
  decision: {use: argmax, in: odds}
outputs: {labels: decision.labels}
"""
MINE = """\
flowtex: 1
params: {gain: 1.0}
outputs: {out: louder}
nodes:
  grey: {use: luminance, in: image}
  bank: {use: gabor, in: grey, with: {wavelengths: [4, 8], orientations: 4}}
  energy: {use: magnitude, in: bank}
  louder: {use: amplified, in: energy, with: {gain: $gain}}
"""
PLUGIN = '''\
import flowtex

@flowtex.node
def amplified(planes: flowtex.Planes, *, gain: float) -> flowtex.Planes:
    """Multiplies."""
    return planes * gain
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, mosaic):
    monkeypatch.chdir(tmp_path)
    photo = mosaic[0].copy()
    photo[105:, 105:] = data.gravel()[:45, :68, None] * [0.5, 0.6, 1]
    Image.fromarray(photo).save("photo.png")
    Path("quick.yaml").write_text(QUICK)


def play(scenario, *arguments, killed=False):
    """napari keeps its settings in the test's folder, and not the user's."""
    own = {"XDG_CONFIG_HOME": str(Path("config").absolute()), "XDG_CACHE_HOME": str(Path.cwd())}
    driver = [sys.executable, HERE / "driver.py", f"{HERE / 'scenarios.py'}:{scenario}", *arguments]
    ended = subprocess.run(
        [*SCREEN, *driver],
        env=os.environ | own | {"QT_QPA_PLATFORM": "xcb"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert ended.returncode == (128 + signal.SIGKILL if killed else 0), ended.stdout
    assert "Traceback" not in ended.stdout and (killed or "played" in ended.stdout), ended.stdout


def test_paint_correct_kill_reopen_save_and_run(cli):
    command = "paint", "photo.png", "--set", "student=0", "-o", "model.ftx"
    play("until_killed", *command, killed=True)
    play("after_the_kill", *command)
    assert cli("run", "model.ftx", "photo.png", "-o", "line.tif")[0] == 0
    labels = tifffile.imread("line.tif")
    assert (labels == tifffile.imread("model-results/photo.tif")).all()
    assert (labels == np.load("preview.npy")).mean() > 0.9
    assert labels[125, 140] == int(Path("patch.txt").read_text())

    saved = Path("model.ftx").read_bytes()
    for name in ("model.ftx", "model-results/photo.tif"):
        Path(name).unlink()
    for line in Path("commands.txt").read_text().split("\n\n")[1:]:  # The first line is `cd`.
        code, said = cli(*shlex.split(line)[1:])
        assert code == 0, said
    assert Path("model.ftx").read_bytes() == saved
    assert (labels == tifffile.imread("model-results/photo.tif")).all()


def test_a_gigapixel_slide(mosaic):
    group, datasets = zarr.create_group("slide.zarr", zarr_format=2), []
    for step in (1, 8, 32):
        shape = 3, 32_000 // step, 40_000 // step
        level = group.create_array(str(step), shape=shape, dtype="u1", chunks=(3, 512, 512))
        part = np.moveaxis(mosaic[0][::step, ::step], -1, 0)
        top, left = 20_480 // step, 30_208 // step
        level[:, top : top + part.shape[1], left : left + part.shape[2]] = part
        scale = {"type": "scale", "scale": [1, step / 2, step / 2]}
        datasets.append({"path": str(step), "coordinateTransformations": [scale]})
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "unit": "micrometer"} for n in "yx")]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    play("on_a_slide", "paint", "slide.zarr", "--graph", "quick.yaml")


def test_two_stacks_train_one_model(mosaic):
    plane = np.moveaxis(mosaic[0][..., :2], -1, 0).astype("u2") * 16
    for name in ("a.tif", "b.tif"):
        notes = {"axes": "ZCYX", "spacing": 3, "unit": "um"}
        planes = np.stack([plane[..., ::-1], plane, plane])
        tifffile.imwrite(name, planes, imagej=True, resolution=(2, 2), metadata=notes)
    play("on_two_stacks", "paint", "a.tif", "b.tif", "--graph", "quick.yaml")


def test_a_graph_is_seen_as_it_is_written():
    Path("mine.yaml").write_text(MINE)
    Path("mine.py").write_text(PLUGIN)
    play("writing_a_graph", "paint", "photo.png", "--graph", "mine.yaml", "--plugin", "mine.py")
    Path("plain.yaml").write_text(MINE.replace("out: louder", "out: energy").split("  louder")[0])
    energy = flowtex.load("plain.yaml").run("photo.png").out
    assert np.isclose(np.load("shown.npy"), energy.isel(scale=1, orientation=2)[100, 100])


def test_a_trained_model_keeps_its_names_and_is_not_replaced_unasked(mosaic):
    labels = np.zeros(mosaic[0].shape[:2], "u1")
    labels[10:80, 20:30], labels[10:80, 140:150] = 1, 2
    model = flowtex.load("quick.yaml").train([(mosaic[0], labels)], classes=["brick", "grass"])
    for name in ("wall.ftx", "kept.ftx"):
        model.save(name)
    play("with_a_trained_model", "paint", "photo.png", "--graph", "wall.ftx", "-o", "kept.ftx")


def test_opened_images_join_the_one_panel(mosaic):
    Image.fromarray(mosaic[0] // 2).save("dark.png")
    Image.fromarray(mosaic[0][::-1]).save("third.png")
    bands = np.moveaxis(mosaic[0][..., [0, 1, 2, 0, 1]], -1, 0)
    tifffile.imwrite("five.tif", bands, imagej=True, metadata={"axes": "CYX"})
    play("opening_more_images", "paint", "photo.png", "--graph", "quick.yaml")


def test_from_an_empty_window_to_counts_of_two_kinds(discs):
    Image.fromarray(discs[0]).save("discs.png")
    Image.fromarray(discs[0][:60]).save("fewer.png")
    Path("folder").mkdir()
    for name, rows in {"a": 150, "b": 30}.items():
        Image.fromarray(discs[0][:rows]).save(f"folder/{name}.png")
    play("counting_objects", "paint")
    counts = pd.read_csv("study-results/counts.csv")
    assert counts["count"].tolist() == [16, 9, 3, 2] and set(counts["unit"]) == {
        "square micrometer"
    }


def test_a_saved_project_is_confirmed_and_reopens_elsewhere_with_its_report(mosaic, monkeypatch):
    Path("lab").mkdir()
    for name in ("a", "b"):
        Image.fromarray(mosaic[0]).save(f"lab/{name}.png")
    play("saving_and_running", "paint", "lab/a.png", "lab/b.png", "--graph", "quick.yaml")
    assert pd.read_csv("lab/maps/areas.csv")["image"].unique().tolist() == ["a.png", "b.png"]
    monkeypatch.chdir("lab")
    play("reopening", "paint", "study.flowtex")


def test_outlined_objects_train_a_detector(discs):
    Image.fromarray(discs[0]).save("discs.png")
    detect = ("--graph", "detect", "--set", "steps=40")
    play("outlining_objects", "paint", "discs.flowtex", "discs.png", *detect)
    assert "outlines: discs.png.outlines.zarr" in Path("discs.flowtex").read_text()


def test_from_naparis_menu():
    play("from_the_menu")


def test_a_display_that_does_not_answer_is_named(cli, monkeypatch):
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setenv("DISPLAY", "malformed")
    code, said = cli("paint", "photo.png")
    assert code == 2 and "the display malformed does not answer" in said
