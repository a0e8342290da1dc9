"""The graph `classify-objects`, and the trees that it learns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from scipy import ndimage
from sklearn.ensemble import ExtraTreesClassifier

import flowtex
from flowtex_nodes.objects import features, tables, trees

SIDE = 12


def bricks(seed, count=8):
    """Touching squares that are smooth or grainy, but alike in their mean and deviation."""
    random = np.random.default_rng(seed)
    kinds = random.permutation(count**2).reshape(count, count) % 2 + 1
    numbers = np.arange(1, count**2 + 1, dtype=np.uint16).reshape(count, count)
    numbers, classes = (each.repeat(SIDE, 0).repeat(SIDE, 1) for each in (numbers, kinds))
    noise = random.normal(size=numbers.shape)
    image = np.where(classes == 1, ndimage.gaussian_filter(noise, 1.5), noise)
    for each in (image[box] for box in ndimage.find_objects(numbers)):
        each[:] = 120 + 20 * (each - each.mean()) / each.std()
    return image.astype(np.uint8), numbers, classes.astype(np.uint8)


def clicks(classes, count=6):
    """One pixel in the middle of every other square, `count` for each class."""
    labels, middles = np.zeros_like(classes), np.s_[SIDE // 2 :: SIDE, SIDE // 2 :: SIDE]
    for kind in (1, 2):
        rows, columns = np.nonzero(classes[middles] == kind)
        step = len(rows) // count
        labels[middles][rows[::step][:count], columns[::step][:count]] = kind
    return labels


def trained(image, numbers, labels, **options):
    pairs = [(image, labels, {"objects": numbers})]
    return flowtex.load("classify-objects").train(pairs, unlabelled=0, **options)


def test_from_clicks_to_counts_with_touching_objects_apart(cli, blocks):
    blocks(40)
    (image, numbers, classes), (other, _, truth) = bricks(0), bricks(1)
    for name, pixels in {"image": image, "other": other, "objects": numbers}.items():
        tifffile.imwrite(f"{name}.tif", pixels)
    points = [
        {
            "type": "Feature",
            "properties": {"class": ["smooth", "grainy"][classes[y, x] - 1]},
            "geometry": {"type": "Point", "coordinates": [x + 0.5, y + 0.5]},
        }
        for y, x in np.argwhere(clicks(classes)).tolist()
    ]
    Path("clicks.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": points}))
    given = "--input objects=objects.tif"
    for command in (
        f"train classify-objects --image image.tif --labels clicks.geojson {given} -o m.ftx",
        f"run m.ftx other.tif {given} --tile 50 -o kinds.tif",
        f"run m.ftx other.tif {given} --output objects -o own.csv -o own.geojson",
        "run measure kinds.tif --output objects --output counts -o {output}.csv",
    ):
        code, said = cli(*command.split())
        assert code == 0, said
        assert not command.startswith("train") or "100.0% on 12 objects" in said, said
    found, names = pd.read_csv("objects.csv"), np.array(["smooth", "grainy"])
    assert found["pixels"].tolist() == [SIDE**2] * 64
    assert found["class"].tolist() == names[truth[::SIDE, ::SIDE].ravel() - 1].tolist()
    assert found["class"].tolist() == pd.read_csv("own.csv")["class"].tolist()
    assert pd.read_csv("counts.csv")["count"].tolist() == [32, 32]


def test_a_ring_with_a_unit_gives_what_its_pixels_give():
    (image, numbers, classes), size = bricks(0), {"stated_pixel_size": "0.5um"}
    numbers[::SIDE], numbers[1::SIDE], numbers[2::SIDE] = 0, 0, 0
    inputs, found = {"objects": numbers}, []
    for ring in ("1um", 2, 1):
        model = flowtex.load("classify-objects", {"ring": ring})
        model.train([(image, clicks(classes), inputs)], unlabelled=0, **size).save("m.ftx")
        found.append(flowtex.load("m.ftx").table(image, inputs=inputs, **size)["confidence"])
    assert found[0].equals(found[1]) and not found[0].equals(found[2])


def test_the_score_is_near_chance_if_the_labels_mean_nothing():
    image, numbers, _ = bricks(0, 12)
    unrelated = bricks(5, 12)[2]
    dabs = ndimage.grey_dilation(clicks(unrelated, 24), 5)
    found = trained(image, numbers, dabs).training
    assert (found.unit, found.held_out.total) == ("objects", 48)
    assert found.held_out.mean_recall < 0.7


def test_spills_strays_and_disputes():
    image, numbers, classes = bricks(0)
    numbers[-SIDE:, -SIDE:] = 0
    labels = clicks(classes)
    assert labels[-SIDE:, -SIDE:].max() == 0
    labels[-3, -3] = 1
    y, x = np.argwhere(labels == 2)[0]
    labels[y - 2 : y + 2, x : x + SIDE // 2 + 1] = 2  # Its last column lies on the next square.
    labels[y + 4, x - 4] = 1
    found = trained(image, numbers, labels).training
    assert found.pixels == {1: 6, 2: 6}
    assert "no object, and are not used: 1" in found.notices[0]
    assert "most pixels: 1" in found.notices[0]


def tissue_map(classes, names=None):
    """Save glass, stroma and a nucleus in each square, with the ids 1 to 3."""
    tissue, middles = np.ones_like(classes), np.zeros(classes.shape, bool)
    tissue[:, 30:], middles[SIDE // 2 :: SIDE, SIDE // 2 :: SIDE] = 2, True
    tissue[ndimage.binary_dilation(middles, iterations=3)] = 3
    if not names:
        return tissue
    rule = {name: f"mean_grey == {label}" for label, name in names.items()}
    path = f"{'-'.join(rule)}.tif"
    measure = flowtex.load("measure", {"rule": rule, "classes": list(names)})
    measure.write(tissue, path, "labels", inputs={"image": tissue})
    return path


def test_only_the_clicked_classes_of_a_map_are_objects():
    image, _, classes = bricks(0)
    labels, names = clicks(classes), {1: "glass", 2: "stroma", 3: "nuclei"}
    labels[0, 50] = 1  # This click has missed.
    model = trained(image, tissue_map(classes, names), labels)
    assert "no object, and are not used: 1" in model.training.notices[0]
    model.save("m.ftx")
    other_ids = {"objects": tissue_map(classes, dict(reversed(names.items())))}
    assert flowtex.load("m.ftx").table(image, inputs=other_ids)["pixels"].tolist() == [25] * 64
    labels[0, 40:50:2] = 1
    with pytest.raises(flowtex.FlowtexError, match=r"50% on stroma, 50% on nuclei.*--set"):
        trained(image, tissue_map(classes, names), labels)


def test_a_map_is_refused_where_nothing_tells_its_background():
    image, numbers, classes = bricks(0)
    labels, tissue = clicks(classes), tissue_map(classes)
    with pytest.raises(flowtex.FlowtexError, match=r"map of 3 classes.*--set classes="):
        trained(image, tissue, labels)
    with pytest.raises(flowtex.FlowtexError, match=r"map of 3 classes.*--set classes="):
        trained(image, numbers, labels).table(image, inputs={"objects": tissue})
    model = flowtex.load("classify-objects", {"classes": 3})
    model.train([(image, labels, {"objects": tissue})], unlabelled=0)
    assert len(model.table(image, inputs={"objects": tissue})) == 64


def test_labels_that_miss_the_objects_are_refused():
    image, numbers, classes = bricks(0)
    with pytest.raises(flowtex.FlowtexError, match="only one class has labels that lie on an"):
        trained(image, numbers * (classes == 1), clicks(classes))


def test_a_class_0_several_images_and_another_range():
    sets = [bricks(seed) for seed in range(3)]
    pairs = [(i, np.where(clicks(c), c - 1, 9), {"objects": n}) for i, n, c in sets]
    model = flowtex.load("classify-objects").train(pairs, unlabelled=9)
    assert model.training.held_out.total == 36 and "whole images" in model.training.held_as
    image, numbers, classes = bricks(3)
    options = {"inputs": {"objects": numbers}, "range": (0, 4080)}
    labels = model.run(image * np.uint16(16), "labels", **options)["labels"]
    np.testing.assert_array_equal(labels, classes - 1)
    model.write(image, "kinds.tif", inputs={"objects": numbers})
    found = flowtex.load("measure").table("kinds.tif")
    assert found["class"].astype(int).tolist() == (classes[::SIDE, ::SIDE].ravel() - 1).tolist()
    assert found["on_edge"].sum() == 28


def test_a_volume():
    def deep(picture):
        return np.stack([picture] * 3)

    (image, numbers, classes), (other, _, truth) = bricks(0), bricks(1)
    labels = deep(clicks(classes)) * np.uint8([0, 1, 0])[:, None, None]
    options = {"axes": "zyx", "stated_pixel_size": "2um,1um,1um"}
    model = trained(deep(image), deep(numbers), labels, **options)
    found = model.run(deep(other), "labels", inputs={"objects": deep(numbers)}, **options)
    np.testing.assert_array_equal(found["labels"], deep(truth))


def test_a_model_is_a_node_and_takes_an_image_with_no_objects():
    image, numbers, classes = bricks(0)
    (model := trained(image, numbers, clicks(classes))).save("kinds.ftx")
    Path("all.yaml").write_text(
        """flowtex: 1
inputs: [image, map]
nodes:
  found: {use: measure, in: {map: map}}
  kinds: {use: kinds.ftx, in: {image: image, objects: found.numbers}}
  table: {use: measure, in: {map: kinds}}
outputs: {counts: table.counts}"""
    )
    assert flowtex.load("all.yaml").table(image, inputs={"map": numbers})["count"].sum() == 64
    with pytest.raises(flowtex.FlowtexError, match="give the option to `measure`"):
        model.table(image, "counts", inputs={"objects": numbers}, leave_out=1)
    with pytest.warns(flowtex.FlowtexWarning, match="no objects"):
        found = model.table(image, "counts", inputs={"objects": 0 * numbers})
    assert found["count"].tolist() == [0, 0]


def test_textures_against_their_definitions():
    image, numbers, _ = bricks(0, 2)
    objects = xr.DataArray(numbers, dims=("y", "x"))
    bands = xr.DataArray(np.float32([image]), {"channel": ["grey"]}, ("channel", "y", "x"))
    table = tables.measure_objects(objects, objects, 0.0 * objects, 0 * objects, image=bands)
    found = features.object_textures(objects, bands, table)["textures"].data[3, 0]
    away = image[SIDE:, SIDE:] - image[SIDE:, SIDE:].mean()
    pairs = [(away[:, 1:], away[:, :-1]), (away[1:], away[:-1])]
    pairs += [(away[1:, 1:], away[:-1, :-1]), (away[1:, :-1], away[:-1, 1:])]
    variogram = [np.mean((one - other) ** 2) / 2 for one, other in pairs]
    moments = [np.mean(away**power) / away.std() ** power for power in (3, 4)]
    np.testing.assert_allclose(found[:2], moments, 1e-5)
    np.testing.assert_allclose(found[4] ** 2, (min(variogram) + max(variogram)) / 2, 1e-5)


def test_the_trees_vote_as_scikit_learn_s_do():
    random = np.random.default_rng(0)
    points, unseen = random.normal(size=(2, 150, 10)).astype(np.float32)
    classes = (points[:, 0] > 0) + (points[:, 1] > 0.5).astype(int)
    theirs = ExtraTreesClassifier(400, max_features=5, class_weight="balanced", random_state=0)
    ours = trees.votes(trees.grow_forest(points, classes, 400, 0, best=(None,)), unseen, 3)
    assert abs(ours - theirs.fit(points, classes).predict_proba(unseen)).mean() < 0.03
