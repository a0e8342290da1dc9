"""These tests check the project's file, `flowtex train` on it, and the commands of the tab Run."""

import shutil
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import flowtex
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.paint import batch
from flowtex.paint.commands import CommandLine, execute
from flowtex.paint.opening import open_project
from flowtex.paint.project_file import ObjectSettings

QUICK = """\
flowtex: 1
params: {favour: {}}
nodes:
  features: {use: stack, in: {colour: image}}
  odds: {use: discriminant, in: {features: features, labels: labels}}
  favoured: {use: favour_classes, in: odds, with: {factors: $favour}}
  decision: {use: argmax, in: favoured}
outputs: {labels: decision.labels}
"""
PLUGIN = '''\
from flowtex import Asset, Planes, node

@node
def gain_from_file(image: Planes, *, gain: Asset, note: str = "") -> Planes:
    """Multiply by the number in a file."""
    return image * float(gain.path.read_text())
'''
STUDY = "lab/study.flowtex"


def dab(strokes, box, label, image=0):
    strokes.paint(image, "a dab", lambda each: each.painted((), box, np.full(box.shape, label)))


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch, discs):
    """Make a project of two images, of which the first is painted."""
    monkeypatch.chdir(tmp_path)
    Path("lab/images").mkdir(parents=True)
    Path("lab/quick.yaml").write_text(QUICK)
    for name, pixels in {"a": discs[0], "b": discs[0][:60]}.items():
        Image.fromarray(pixels).save(f"lab/images/{name}.png")
    files = [STUDY, "lab/images/a.png", "lab/images/b.png"]
    with open_project(
        files, graph="lab/quick.yaml", classes="ground,disc", memory="1GB"
    ) as project:
        dab(project.strokes, Box(0, 0, 100, 3), 1)
        dab(project.strokes, Box(10, 15, 20, 25), 2)
        project.state_pixel_size("2um")


def test_the_file_is_small_and_readable():
    assert Path(STUDY).read_text() == (
        "flowtex_project: 1\n"
        "graph: quick.yaml\n"
        "options: {stated_pixel_size: 2um}\n"
        "classes:\n"
        "- {id: 1, name: ground, colour: '#3b7dd8'}\n"
        "- {id: 2, name: disc, colour: '#f28e2b'}\n"
        "images:\n"
        "- {image: images/a.png, strokes: images/a.png.strokes.zarr}\n"
        "- {image: images/b.png}\n"
    )


def test_a_moved_project_opens_and_trains_and_knows_when_its_model_is_old(cli):
    with open_project([STUDY]) as project:
        project.favour(2, 1.2)
        project.confirm_settings()
        project.set_objects(ObjectSettings(class_id=2, split=True))
    assert cli("train", STUDY)[0] == 0
    shutil.move("lab", "sent")
    with open_project(["sent/study.flowtex"]) as project:
        assert project.strokes.pixels == {1: 300, 2: 100} and project.objects.split
        assert project.images[1].section.pixel_size == (2, 2)
        assert project.model_is_current and not project.model_needs_confirmation
        project.remove(1)
        assert project.model_is_current
        dab(project.strokes, Box(0, 0, 1, 9), 1)
        assert project.model_is_outdated and not project.model_needs_confirmation
        project.strokes.undo()
        assert project.model_is_current
    model = flowtex.load("sent/study.ftx")
    assert model.graph.params["favour"] == {"2": 1.2} and model.legend[2].name == "disc"
    assert model.run("sent/images/b.png").labels[15, [2, 20]].values.tolist() == [1, 2]


def test_a_model_continues_from_its_own_strokes_where_they_are_at_hand(cli, discs):
    Image.fromarray(discs[0][::-1]).save("new.png")
    assert cli("train", STUDY)[0] == 0
    before = Path(STUDY).read_text()
    with open_project(["new.png"], graph="lab/study.ftx") as project:
        assert len(project.images) == 3 and project.strokes.can_train and not project.path
        assert project.first_image == 2 and project.stated_pixel_size == "2um"
    with open_project(["new.png"], graph="lab/study.ftx", stated_pixel_size="2.1um") as project:
        assert len(project.images) == 1 and project.strokes.classes[2].name == "disc"
    assert Path(STUDY).read_text() == before
    with open_project(["new.png"], model=Path("lab/study.ftx")) as project:
        assert project.path == Path(STUDY) and len(project.images) == 3
        assert not project.model_needs_confirmation
    shutil.copy("lab/study.ftx", "apart.ftx")
    with open_project(["new.png"], model=Path("apart.ftx")) as project:
        assert len(project.images) == 1 and project.model_needs_confirmation


def test_favouring_a_class_keeps_the_factors_that_were_given_by_name():
    with open_project([STUDY]) as project:
        project.graph = project.graph.set("favour", {"Disc": 3, "unpainted": 0.5})
        assert project.factors == {2: 3, "unpainted": 0.5}
        project.favour(1, 2)
        assert project.graph.settings["favour"] == {"1": 2, "2": 3, "unpainted": 0.5}


def test_settings_that_do_not_load_or_whose_class_is_gone_are_not_kept():
    with open_project([STUDY]) as project:
        project.favour(2, 4)
        project.confirm_settings()
        project.set_objects(ObjectSettings(class_id=2))
        project.strokes.remove_class(2)
        assert not project.graph.settings and not project.objects
        project.graph = project.graph.set("nothing", 1)
        project.strokes.add_class()
    assert "nothing" not in Path(STUDY).read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("images/b.png", "images/c.png", r"study.flowtex:9: there is no 'images/c.png'"),
        ("a.png.strokes", "c.strokes", r"study.flowtex:8: there is no 'images/c.strokes.zarr'"),
        ("{image: images/b", "{imag: images/b", r"study.flowtex:9: images.1.image"),
        ("'#3b7dd8'", "blue", r"study.flowtex:5: classes.0.colour"),
        ("stated_pixel_size", "scheduler", r"study.flowtex:3: unknown key 'scheduler'"),
        ("graph:", "plugins: [x.py]\ngraph:", r"study.flowtex:2: unknown key 'plugins'"),
        ("project: 1", "project: 2", "a later flowtex"),
        ("flowtex_project", "flowtex", "not a project"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(old, new, cause):
    Path(STUDY).write_text(text := Path(STUDY).read_text().replace(old, new))
    with pytest.raises(FlowtexError, match=cause):
        open_project([STUDY])
    assert Path(STUDY).read_text() == text


def test_an_edited_file_reads_alike():
    text = Path(STUDY).read_text().replace("images/", "images\\").replace("\n", "\r\n")
    Path(STUDY).write_bytes(f"\ufeff# My notes\r\n{text}".encode())
    with open_project([STUDY]) as project:
        assert project.strokes.pixels == {1: 300, 2: 100}
    assert b"My notes" in Path(STUDY).read_bytes()


def run_here(planned, cli):
    """Run a script's commands in this process, which saves starting others."""
    list(batch.Script(planned.folder, [], planned.graphs, "").run())
    for command in planned.commands:
        with chdir(planned.folder):
            code, said = cli(*command.arguments)
        assert code == 0, said


def test_a_batch_gives_maps_one_table_and_a_report_with_the_kinds(cli, discs):
    _, centres, radii = discs
    with open_project([STUDY]) as project:
        graph, images = project.graph.load().graph, batch.images_in(Path("lab/images"), ["x.png"])
        run_here(batch.running_script(project, graph, images, Path("maps"), ".tif"), cli)
        assert len(pd.read_csv("maps/areas.csv")) == 4 and Path("maps/b.html").exists()

        project.set_objects(ObjectSettings(class_id=2, min_area="20", sort=True))
        project.clicks.rename(1, "small")
        project.clicks.rename(2, "large")
        for (y, x), radius in zip(centres[:8].tolist(), radii, strict=False):
            dab(project.clicks, Box(y, x, y + 1, x + 1), 1 + (radius > 8))
        run_here(planned := batch.running_script(project, graph, images, Path("out"), ".tif"), cli)
    counts = pd.read_csv("out/counts.csv").set_index(["image", "class"])["count"]
    assert counts.to_numpy().tolist() == [16, 9, 6, 4] and counts.index[0][1] == "small"
    objects = pd.read_csv("out/objects.csv")
    assert len(objects) == 35 and abs(objects["diameter"].max() - 44) < 2
    assert planned.report.exists() and tifffile.imread("out/b.tif").shape == (60, 173)


def test_the_tables_name_the_images_alike_wherever_the_window_was_started(cli, discs, tmp_path):
    Image.fromarray(discs[0][:30]).save("outside.png")
    Image.fromarray(np.full(discs[0].shape[:2], 255, "u1")).save("lab/-mask.png")
    open_project([STUDY], mask="lab/-mask.png").close()
    scripts = set()
    for start, lab in (".", "lab"), ("lab", "."), ("lab/images", ".."), ("/", tmp_path / "lab"):
        with chdir(start), open_project([f"{lab}/study.flowtex"], cache=f"{lab}/kept") as project:
            graph, results = project.graph.load().graph, Path(lab, "results")
            images = [*project.names, f"{lab}/../outside.png"]
            scripts.add(str(batch.running_script(project, graph, images, results, ".tif")))
    assert len(scripts) == 1 and "--mask ./-mask.png --cache kept" in scripts.pop()

    with open_project([STUDY]) as project:
        project.remove(1)
        images = [*project.names, shutil.copy("lab/images/a.png", "outside.png")]
        run_here(batch.running_script(project, graph, images, Path("lab/results"), ".tif"), cli)
    names = pd.read_csv("lab/results/areas.csv")["image"].unique().tolist()
    assert names == ["images/a.png", (tmp_path / "outside.png").as_posix()]


@pytest.mark.parametrize("gain", ["lab/gain.txt", "outside.txt"])
def test_a_setting_that_names_a_file_holds_when_the_project_has_moved(cli, gain):
    (plugin := Path("mine.py").absolute()).write_text(PLUGIN)
    first = "nodes:\n  gained: {use: gain_from_file, in: image}\n"
    Path("lab/mine.yaml").write_text(
        QUICK.replace(": image", ": gained").replace("nodes:\n", first)
    )
    Path(gain).write_text("2")
    settings, plugins = {"gained.gain": gain, "gained.note": "lab"}, [plugin]
    open_project([STUDY], graph="lab/mine.yaml", settings=settings, plugins=plugins).close()
    assert cli("train", STUDY, "--plugin", plugin)[0] == 0
    Path(STUDY).write_text(text := f"# A note\n{Path(STUDY).read_text()}")
    Path("sent").mkdir()
    shutil.move("lab", "sent/lab")
    with chdir("sent"), open_project([STUDY], plugins=plugins) as project:
        assert project.graph.settings["gained.note"] == "lab"
        assert project.graph.settings["gained.gain"].read_text() == "2"
        assert project.model_is_current and Path(STUDY).read_text() == text
        graph = project.graph.load().graph
        run_here(batch.running_script(project, graph, project.names, Path("maps"), ".tif"), cli)
    assert tifffile.imread("sent/maps/b.tif")[15, [2, 20]].tolist() == [1, 2]
    plugin.write_text("")  # This takes its node out of the registry.
    flowtex.load("segment", plugins=plugins)


def test_a_command_that_fails_gives_its_message_and_one_that_is_closed_stops():
    with pytest.raises(FlowtexError, match=r"^absent.flowtex: No such file"):
        list(execute([CommandLine("training", ["train", "absent.flowtex"])], Path()))
    with closing(execute([CommandLine("training", ["train", STUDY])], Path())) as updates:
        next(updates), next(updates)
    assert not Path("lab/study.ftx").exists()
