"""What users stored with a release must open, and mean the same, in every later one.

Each folder of `stored/` was made by that release and is never edited: its graphs, its models
trained on the `mosaic` fixture, the labels that each of them gave for that image, and strokes.
"""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import flowtex
from flowtex.io.labels import open_labels, read_labels
from flowtex.paint import project_file
from flowtex.paint.opening import open_project
from flowtex.scores import confusion
from flowtex_nodes.pretrained.backbone import PACKAGES

FILES = sorted(Path(__file__).with_name("stored").glob("*/*"))
STORED = [path for path in FILES if path.suffix in (".ftx", ".yaml")]
STROKES = [path for path in FILES if path.suffix == ".zarr"]


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_still_gives_the_labels_that_it_gave(path, mosaic, tmp_path):
    then = path.with_suffix(".png")
    now = shutil.copy(then, tmp_path)  # Writing over it shows that it is still known as our own.
    flowtex.load(path).write(mosaic[0], now)
    (found, expected), _ = read_labels([(now, None), (then, None)], legend={})
    assert confusion(found, expected).accuracy > 0.99


@pytest.mark.parametrize("path", STROKES, ids=lambda path: path.parent.name)
def test_strokes_keep_their_pixels_and_classes(path):
    (source,), legend = open_labels([(path, None)])
    expected = np.zeros((1, 150, 173))
    expected[0, 20:24, 10:75], expected[0, 70:74, 105:165] = 1, 2
    np.testing.assert_array_equal(source.read(source.info.box).pixels, expected)
    classes = [(label, each.name, each.colour) for label, each in legend.items()]
    assert classes == [(1, "brick", (200, 80, 40)), (2, "grass", (60, 160, 60))]


def test_a_project_opens_whole_and_its_model_is_known_to_be_current(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "0.3.0/study", tmp_path / "s")
    with open_project([str(folder / "study.flowtex")]) as project:
        assert [each.name for each in project.strokes.classes.values()] == ["ground", "square"]
        assert [each.name for each in project.clicks.classes.values()] == ["small", "large"]
        assert (project.strokes.pixels, project.clicks.pixels) == ({1: 96, 2: 16}, {1: 1, 2: 1})
        assert project.images[1].section.pixel_size == (2, 2) and project.model_is_current
        assert (project.factors, project.objects.min_area) == ({2: 1.2}, "8um2")
        labels = flowtex.load(project.model_path).run(project.names[1]).labels
        assert np.count_nonzero(labels == 2) == 6**2 + 12**2
    with open_project([str(folder / "outlined.flowtex")]) as project:
        assert project.strokes.count == 2 and project.strokes.can_train
    settings = project_file.read(folder / "with-files.flowtex").settings
    assert settings == {"backbone": folder / "weights/dinov2"}


@pytest.mark.skipif(not all(map(find_spec, PACKAGES)), reason="needs the extra `pretrained`")
def test_a_deep_model_still_gives_its_labels_and_its_confidence(mosaic):
    """One of its classes has a single stroke, so every term of that release's shares counts."""
    folder = Path(__file__).with_name("stored") / "0.2.0" / "deep"
    found = flowtex.load(folder / "classify-deep.ftx").run(mosaic[0], cache=False).compute()
    assert np.mean(found.labels.data == np.array(Image.open(folder / "classify-deep.png"))) > 0.99
    assert abs(found.confidence.data - np.load(folder / "confidence.npy")).mean() < 0.01


@pytest.mark.parametrize("name", ["model.ftx", "carrying.ftx"])
def test_a_model_with_a_network_still_gives_its_labels(name, mosaic):
    folder = Path(__file__).with_name("stored") / "0.3.0" / "network"
    moved = {"net.network.file": str(folder / "net.onnx")} if name == "model.ftx" else {}
    model = flowtex.load(folder / name, moved)
    found = model.run(mosaic[0], cache=False).labels.to_numpy()
    assert np.mean(found == np.array(Image.open(folder / "labels.png"))) > 0.99


@pytest.mark.parametrize("name", ["classify", "own-view", "classify-deep"])
def test_a_graph_that_learns_still_opens_and_trains(name, mosaic):
    pipeline = flowtex.load(Path(__file__).with_name("stored") / "0.2.0/graphs" / f"{name}.yaml")
    assert "labels" in pipeline.graph.outputs
    if name != "classify-deep":  # It takes a quarter of a minute to train.
        labels = pipeline.train([mosaic], holdout=False).run(mosaic[0], ["labels"]).labels
        assert np.mean(labels.to_numpy() == mosaic[1]) > 0.97


def test_classified_objects_and_their_model_keep_their_classes():
    folder = Path(__file__).with_name("stored") / "0.3.0" / "objects"
    expected, objects = pd.read_csv(folder / "kinds.csv"), folder / "kinds.tif"
    read = flowtex.load("measure").table(objects, cache=False)
    model = flowtex.load(folder / "kinds.ftx")
    again = model.table(folder / "slide.tif", "objects", inputs={"objects": objects}, cache=False)
    assert read["class"].tolist() == again["class"].tolist() == expected["class"].tolist()
    np.testing.assert_allclose(again["confidence"], expected["confidence"], atol=0.04)


def test_a_model_whose_vote_dropped_views_can_be_verified(mosaic):
    pipeline = flowtex.load(Path(__file__).with_name("stored") / "0.2.0/classify.ftx")
    assert not pipeline.model.learned["vote", None]["weight"].all()
    pipeline.verify(mosaic[0][:48, 60:108])
