import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.labels.stroke_files import read_strokes
from flowtex.paint import stroke_store
from flowtex.paint.opening import open_project
from flowtex.paint.stroke_paths import default_path

WHOLE = Box(0, 0, 60, 80)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Image.new("RGB", (80, 60)).save(f"{name}.png")
    return tmp_path


def dab(project, box, label, image=0, plane=()):
    project.strokes.paint(
        image, "a dab", lambda each: each.painted(plane, box, np.full(box.shape, label))
    )


def names(classes):
    return {label: each.name for label, each in classes.items()}


def test_each_edit_and_each_undo_is_on_disk_at_once():
    def saved():
        strokes = read_strokes("a.png.strokes.zarr")
        return dict(strokes.pixels), names(strokes.known)

    with open_project(["a.png"]) as project:
        states = [({}, {1: "class 1", 2: "class 2"})]
        for edit in (
            lambda: dab(project, Box(0, 0, 4, 5), 1),
            lambda: dab(project, Box(10, 0, 12, 5), 7),
            lambda: project.strokes.rename(1, "  wet   moss "),
            lambda: project.strokes.rename(7, "Wet Moss"),
            lambda: project.strokes.remove_class(1),
        ):
            edit()
            states.append(saved())
        assert states[2] == ({1: 20, 7: 10}, {1: "class 1", 2: "class 2", 7: "class 7"})
        assert states[4] == ({1: 30}, {1: "wet moss", 2: "class 2"})
        assert states[5] == ({}, {2: "class 2"})
        for state in states[-2::-1]:
            assert project.strokes.undo() and saved() == state
        assert project.strokes.undo() is None
        for state in states[1:]:
            assert project.strokes.redo() and saved() == state


def test_strokes_and_classes_come_back_and_looking_leaves_no_litter(folder):
    with open_project(["a.png", "b.png"]):
        assert sorted(each.name for each in folder.iterdir()) == ["a.png", "b.png"]
    with open_project(["a.png", "b.png"], classes="moss,stone") as project:
        project.strokes.recolour(2, (1, 2, 3))
        dab(project, Box(0, 0, 4, 5), project.strokes.add_class(), image=1)
    assert [each.name for each in folder.glob("*.zarr")] == ["b.png.strokes.zarr"]
    with open_project(["b.png"]) as project:
        assert names(project.strokes.classes) == {1: "moss", 2: "stone", 3: "class 3"}
        assert (project.strokes.classes[2].colour, project.strokes.pixels) == ((1, 2, 3), {3: 20})


def test_images_from_two_sittings_agree_by_name():
    for image, listed in ("a.png", "moss,stone"), ("b.png", "stone,sky,Moss"):
        with open_project([image], classes=listed) as project:
            for label in project.strokes.classes:
                dab(project, Box(label, 0, label + 1, label), label)
    with open_project(["a.png", "b.png"]) as project:
        second = {
            project.strokes.classes[n].name: size
            for n, size in project.strokes.by_image[1].pixels.items()
        }
        assert second == {"stone": 1, "sky": 2, "moss": 3}
        assert project.strokes.by_image[0].pixels == {1: 1, 2: 2}


def test_a_mask_is_copied_once_and_never_changed(folder):
    mask = np.zeros((60, 80), "u1")
    mask[:5], mask[-2:] = 1, 2
    Image.fromarray(mask).save("mask.png")
    before = (folder / "mask.png").read_bytes()
    with open_project(["a.png"]) as project:
        dab(project, Box(0, 0, 1, 80), 2)
    with open_project(["a.png"], ["mask.png"], classes="moss,stone") as project:
        assert (project.strokes.pixels, names(project.strokes.classes)) == (
            {1: 320, 2: 240},
            {1: "moss", 2: "stone"},
        )
        dab(project, Box(0, 0, 5, 80), 0)
    shutil.copy("mask.png", "moved.png")
    with open_project(["a.png"], ["moved.png"]) as project:
        assert project.strokes.pixels == {2: 160}
    assert (folder / "mask.png").read_bytes() == before


def test_a_full_mask_keeps_its_class_zero():
    Image.fromarray(np.repeat([[0], [255]], 30, 0).repeat(80, 1).astype("u1")).save("mask.png")
    for _ in range(2):
        with open_project(["a.png"], ["mask.png"]) as project:
            assert list(project.strokes.by_image[0].plane_for(None, ReadOptions()).legend) == [
                0,
                255,
            ]
            assert project.strokes.by_image[0].read((), WHOLE).all()


def test_shapes_bring_their_names(folder):
    shape = {"type": "Polygon", "coordinates": [[[0, 0], [10, 0], [10, 4], [0, 4], [0, 0]]]}
    features = [{"type": "Feature", "geometry": shape, "properties": {"class": "tumour"}}]
    (folder / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    with open_project(["a.png"], ["a.geojson"]) as project:
        assert (names(project.strokes.classes), project.strokes.pixels) == ({1: "tumour"}, {1: 40})


def test_a_stack_of_masks_goes_to_its_planes():
    masks = np.zeros((3, 60, 80), "u1")
    masks[2, :2], masks[0, :1] = 1, 2
    for name in ("stack.tif", "masks.tif"):
        tifffile.imwrite(name, masks, imagej=True, metadata={"axes": "ZYX"})
    with open_project(["stack.tif"], ["masks.tif"]) as project:
        assert all(
            (project.strokes.by_image[0].read((z,), WHOLE) == masks[z]).all() for z in range(3)
        )
    with open_project(["stack.tif"], plane="z=1") as project:
        assert project.strokes.path(0).name == "stack.tif.z1.strokes.zarr"


def test_strokes_of_another_pixel_size_are_refused_or_carried_over(folder):
    with open_project(["a.png"]) as project:
        dab(project, Box(0, 0, 20, 20), 1)
    coarse = {"stated_pixel_size": "1um", "pixel_size": "2um"}
    with pytest.raises(FlowtexError, match=r"painted on 80 x 60 pixels.*read as 40 x 30"):
        open_project(["a.png"], **coarse)
    (folder / "a.png.strokes.zarr").rename("fine.zarr")
    with open_project(["a.png"], ["fine.zarr"], **coarse) as project:
        assert project.strokes.pixels == {1: 100}
    assert read_strokes("fine.zarr").pixels == {1: 400}


def test_a_stroke_that_the_disk_refused_is_written_with_the_next(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with open_project(["a.png"]) as project:
        with monkeypatch.context() as patch, pytest.raises(FlowtexError, match="disk is full"):
            patch.setattr(stroke_store, "_replace", full)
            dab(project, Box(0, 0, 2, 2), 1)
        assert not project.strokes.saved
        project.strokes.rename(1, "moss")
        assert project.strokes.saved and read_strokes("a.png.strokes.zarr").pixels == {1: 4}
        shutil.rmtree("a.png.strokes.zarr")
        project.strokes.rename(1, "lichen")
    assert read_strokes("a.png.strokes.zarr").pixels == {1: 4}


def test_where_strokes_are_kept(folder):
    assert str(default_path("in/a.png", {})).startswith("a.png.")  # There is no such folder.
    urls = (f"https://example.org/{each}/a.tif?signature=1" for each in "xy")
    assert len({default_path(url, {}) for url in urls}) == 2
    with open_project(["a.png"], ["mine/own.strokes.zarr"]) as project:
        dab(project, Box(0, 0, 2, 2), 1)
    assert read_strokes(folder / "mine/own.strokes.zarr").pixels == {1: 4}


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (["a.png", "a.png"], [], "given twice"),
        (["a.png", "b.png"], ["a.png"], "one --labels for each"),
        (["a.png"], ["absent.png"], "no such file"),
        (["a.png", "absent.png"], [], "no such file"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(images, labels, cause, folder):
    with pytest.raises(FlowtexError, match=cause):
        open_project(images, labels)
    assert not list(folder.glob("*.zarr"))


def test_a_class_list_never_changes_what_a_stroke_means():
    Image.fromarray(np.eye(60, 80, dtype="u1") + 2 * np.eye(60, 80, 40, "u1")).save("mask.png")
    with open_project(["a.png"], classes="moss,stone") as project:
        dab(project, Box(0, 0, 2, 2), 1)
    with open_project(["a.png"], classes="stone,moss,sky") as project:
        assert names(project.strokes.classes) == {1: "moss", 2: "stone", 3: "sky"}
    with pytest.raises(FlowtexError, match="Number the classes alike"):
        open_project(["a.png"], ["mask.png"], classes="stone,moss")


def test_a_second_window_does_not_overwrite_strokes_that_were_made_since_it_opened():
    with open_project(["a.png"]) as second:
        with open_project(["a.png"]) as first:
            dab(first, Box(0, 0, 2, 2), 1)
        with pytest.raises(FlowtexError, match="another window has painted"):
            dab(second, Box(0, 0, 9, 9), 2)
        assert not second.strokes.saved
    assert read_strokes("a.png.strokes.zarr").pixels == {1: 4}
