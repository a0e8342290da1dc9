import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image

import flowtex
from flowtex.run.progress import Progress

NEAREST = """
    grey: {use: toy_grey, in: image}
    peak: {use: toy_max, in: grey, with: {radius: $radius}}
    classes: {use: toy_nearest, in: {image: peak, labels: labels}, with: {margin: $margin}}
"""


@pytest.fixture
def nearest(graph):
    return graph(NEAREST, "params: {radius: 0, margin: 0}")


@pytest.fixture
def pair():
    """Dark on the left, class 3, and bright on the right, class 700."""
    labels = np.broadcast_to(np.where(np.arange(256) < 192, 3, 700), (192, 256)).astype(np.uint16)
    image = np.where(labels == 3, 40, 200).astype(np.uint8)
    Image.fromarray(image).save("image.png")
    Image.fromarray(labels).save("labels.png")
    return image, labels


@pytest.fixture
def model(nearest, pair):
    flowtex.load(nearest).train([pair], holdout=False).save("model.ftx")
    return "model.ftx"


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(files["flowtex.json"])
    change(header, files)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"flowtex.json": json.dumps(header)}).items():
            archive.writestr(name, content)


def test_a_model_stands_alone_and_writes_the_ids_it_was_taught(nearest, pair, cli):
    Path("pairs.csv").write_text("image,labels\nimage.png,labels.png\n")
    Path("classes.txt").write_text("sea\nsky\n[bold]land\n")
    code, said = cli("train", nearest, "--pairs", "pairs.csv", "-o", "model.ftx")
    assert code == 0
    assert "held-out accuracy: 100.0%" in said
    assert "[bold]land" in said
    assert "too few labels for class 1 (sea): it has no labels" in said
    Path(nearest).unlink()
    assert cli("run", "model.ftx", "image.png", "-o", "out.png")[0] == 0
    np.testing.assert_array_equal(Image.open("out.png"), pair[1])


def test_samples_are_balanced_and_the_saved_model_uses_all_labels(nearest, pair):
    image, labels = pair[0], pair[1].copy()
    labels[1:, 192:] = 0
    labels[100, 200:210] = 700
    pipeline = flowtex.load(nearest).train([(image, labels)], unlabelled=0)
    (value,) = pipeline.model.learned.values()
    assert value["count"].values.tolist() == [2000, 74]
    assert pipeline.training.too_few == {700: "it has only 74 pixels of the 100 that are advised"}


def test_only_a_learner_that_asks_gets_unlabelled_samples(graph, pair):
    path = graph("""
        grey: {use: toy_grey, in: image}
        asks: {use: toy_remember, in: {image: grey, labels: labels}}
        classes: {use: toy_nearest, in: {image: asks, labels: labels}}
    """)
    image, labels = pair[0].copy(), pair[1].copy()
    image[50:60], labels[50:60] = 0, 0
    learned = flowtex.load(path).train([(image, labels)], unlabelled=0).model.learned
    asked = learned["asks", None]
    assert sorted(asked["labels"].values[:100]) == [3] * 50 + [700] * 50
    assert asked["labels"].values[100:].tolist() == asked["seen"].values[100:].tolist() == [0] * 30
    assert learned["classes", None]["class"].values.tolist() == [3, 700]


@pytest.fixture
def near_labels(graph):
    nodes = """
        grey: {use: toy_grey, in: image}
        classes: {use: toy_near_labels, in: {image: grey, labels: labels}}
    """
    return graph(nodes, name="near.yaml")


@pytest.mark.parametrize("classes", [2, 7, 150])
def test_a_reduce_near_labels_gets_a_bounded_area_with_every_class(near_labels, classes):
    random, labels = np.random.default_rng(classes), np.zeros((1500, 2100), np.uint8)
    for label in [1] * 200 + list(range(2, classes + 1)):
        labels[random.integers(1500), random.integers(2100)] = label
    pipeline = flowtex.load(near_labels).train([(labels, labels)], unlabelled=0, holdout=False)
    blocks = pipeline.model.learned["classes", None]
    assert 500_000 <= blocks["pixels"].sum() < 500_000 + blocks["pixels"].max()
    assert blocks["counts"].any("id").all()
    assert blocks["counts"].any("block").sum() == classes
    assert (blocks["counts"].sum("block") <= np.bincount(labels.ravel(), minlength=256)[1:]).all()


def test_a_reduce_near_labels_must_read_them(graph):
    with pytest.raises(flowtex.FlowtexError, match="must read 'labels'"):
        flowtex.load(graph("classes: {use: toy_near_labels, in: {image: image, labels: image}}"))


@pytest.mark.parametrize("learner", ["nearest", "near_labels"])
def test_held_out_labels_are_unseen(learner, request):
    """Each square has a brightness and a class of its own, which only leaking could predict."""
    squares = np.kron(np.arange(64).reshape(8, 8), np.ones((64, 64), np.uint8)).astype(np.uint8)
    pipeline = flowtex.load(request.getfixturevalue(learner))
    pipeline.train([(squares * 4, squares % 32 + 1)])
    assert pipeline.training.held_out.total == 32 * 64 * 64
    assert pipeline.training.held_out.accuracy < 0.1


def test_only_blocks_that_hold_labels_are_computed(graph):
    path = graph("""
        grey: {use: toy_grey, in: image}
        seen: {use: toy_logged, in: grey, with: {log: log.txt}}
        classes: {use: toy_nearest, in: {image: seen, labels: labels}}
    """)
    labels = np.zeros((2100, 2100), np.uint8)
    labels[10:20, 30:40], labels[1500:1510, 1700:1705] = 1, 2
    flowtex.load(path).train([(labels * 9, labels)], holdout=False, unlabelled=0)
    boxes = sorted(line.split(";")[0] for line in Path("log.txt").read_text().splitlines())
    assert boxes == ["x 1700..1705, y 1500..1510", "x 30..40, y 10..20"]


@pytest.mark.parametrize(("fit", "means"), [("image", [-40, 120]), ("training", [-40, 120])])
def test_a_fit_above_the_learner_is_per_image_or_frozen(graph, pair, fit, means):
    path = graph(f"""
        grey: {{use: toy_grey, in: image}}
        centred: {{use: toy_centre, in: grey, fit: {fit}}}
        classes: {{use: toy_nearest, in: {{image: centred, labels: labels}}}}
    """)
    image, labels = pair
    pipeline = flowtex.load(path).train([(image - 20, labels), (image + 20, labels)])
    np.testing.assert_allclose(pipeline.model.learned["classes", None]["mean"], means, atol=2)
    centred = pipeline.run(image + 50, ["centred"])["centred"]
    assert float(centred.mean()) == pytest.approx(0 if fit == "image" else 50, abs=1e-3)


def test_made_up_examples_join_the_training_set(graph, pair):
    path = graph(
        "more: {use: toy_relabel, in: image}\n" + "grey: {use: toy_grey, in: more}\n"
        "classes: {use: toy_nearest, in: {image: grey, labels: labels}}"
    )
    pipeline = flowtex.load(path).train([pair])
    assert pipeline.model.learned["classes", None]["class"].values.tolist() == [3, 9, 700]
    np.testing.assert_array_equal(pipeline.run(pair[0])["out"], pair[1])


@pytest.mark.parametrize("fold", [0, 1, 2])
def test_the_held_out_score_is_of_a_fit_with_the_made_up_examples(graph, pair, fold, monkeypatch):
    """These are so misleading that the model loses a class, and the score must say so."""
    monkeypatch.setattr("flowtex.learn.folds.Folds.fullest_fold", lambda folds: fold)
    path = graph("""
        more: {use: toy_relabel, in: image, with: {label: 3}}
        grey: {use: toy_grey, in: more}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
    """)
    pipeline = flowtex.load(path).train([(pair[0] + n, pair[1]) for n in range(3)])
    assert (pipeline.run(pair[0])["out"] == 700).all()
    assert pipeline.training.held_out.recall == {3: 0, 700: 1}


def test_the_same_training_gives_the_same_file(nearest, pair, model):
    flowtex.load(nearest).train([pair], holdout=False, workers=1, cache=False).save("again.ftx")
    assert Path("again.ftx").read_bytes() == Path(model).read_bytes()


def test_a_retrained_model_is_not_served_from_the_cache(nearest, pair, model):
    image, labels = pair
    flowtex.load(model).write(image, "out.png")
    flowtex.load(nearest).train([(image, 703 - labels)]).save(model)
    flowtex.load(model).write(image, "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), 703 - labels)


def test_a_setting_may_not_undo_the_training(model, pair):
    distance = flowtex.load(model, {"margin": 5}).run(pair[0], ["classes.distance"])
    assert (distance["classes.distance"] == 5).all()
    with pytest.raises(flowtex.FlowtexError, match=r"trained with peak\.radius = 0"):
        flowtex.load(model, {"radius": 5})


def test_another_type_of_image_needs_its_range(model, pair):
    deep = pair[0].astype(np.uint16) * 16
    with pytest.raises(flowtex.FlowtexError, match=r"uint16.*uint8.*0 to 255.*--range"):
        flowtex.load(model).run(deep)
    found = flowtex.load(model).run(deep, ["classes", "grey"], range=(0, 4080))
    np.testing.assert_array_equal(found["classes"], pair[1])
    np.testing.assert_array_equal(found["grey"], pair[0])


def test_a_model_knows_the_bits_that_its_images_used(nearest, pair):
    pipeline = flowtex.load(nearest).train([(pair[0].astype(np.uint16) * 16, pair[1])])
    np.testing.assert_array_equal(pipeline.run(pair[0], range=(0, 255))["out"], pair[1])


def test_a_model_reads_bands_and_scale_as_it_was_trained(nearest, pair):
    def slide(name, micrometres):
        fine = pair[0].repeat(round(2 / micrometres), 0).repeat(round(2 / micrometres), 1)
        sizes = {"axes": "CYX", "PhysicalSizeX": micrometres, "PhysicalSizeY": micrometres}
        tifffile.imwrite(name, np.stack([255 - fine, fine]), metadata=sizes)
        return name

    pairs = [(slide("a.ome.tif", 1), pair[1])]
    flowtex.load(nearest).train(pairs, bands="2", pixel_size=2).save("model.ftx")
    np.testing.assert_array_equal(
        flowtex.load("model.ftx").run(slide("b.ome.tif", 0.5))["out"], pair[1]
    )
    native = flowtex.load(nearest).train([(slide("c.ome.tif", 2), pair[1])], bands="2")
    with pytest.raises(flowtex.FlowtexError, match="--pixel-size 2"):
        native.run("b.ome.tif")
    assert native.run("b.ome.tif", level=0)["out"].shape == (768, 1024)


def test_mistakes_in_training_are_named(nearest, pair, model, graph):
    image, labels = pair
    rgb = np.dstack([image] * 3)
    for attempt, words in [
        (lambda: flowtex.load(nearest).run(image), "is not trained"),
        (lambda: flowtex.load(nearest).save("m.ftx"), "is not trained"),
        (lambda: flowtex.load(model).save("m.zip"), r"ends in \.ftx"),
        (lambda: flowtex.load(model).run(rgb), "has 3 channels .* trained on 1 channel"),
        (lambda: flowtex.load(nearest).train([(image, labels[5:])]), "187"),
        (lambda: flowtex.load(nearest).train([(image, labels * 0 + 4)]), "only one class, 4"),
        (lambda: flowtex.load(nearest).train([(image, labels * 0)]), "no valid pixel has a label"),
        (lambda: flowtex.load(nearest).train([pair, (rgb, labels)]), "same channels and type"),
        (lambda: flowtex.load(nearest).train([pair], classes="a,b"), "line n names id n"),
        (lambda: flowtex.load("som").train([pair]), "nothing to train"),
    ]:
        with pytest.raises(flowtex.FlowtexError, match=words):
            attempt()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda header, files: header.update(format=99), "Upgrade flowtex"),
        (lambda header, files: header.pop("classes"), "damaged"),
        (lambda header, files: files.pop("0.npy"), "damaged"),
        (
            lambda header, files: header["plugins"].update(gone="the plugin mine.py"),
            "'gone' from the plugin mine.py",
        ),
    ],
)
def test_a_model_that_cannot_be_used_says_why(model, change, words):
    rewritten(model, change)
    with pytest.raises(flowtex.FlowtexError, match=words):
        flowtex.load(model)


def test_any_damage_to_a_model_is_an_error_or_harmless(model, pair):
    whole, random = Path(model).read_bytes(), np.random.default_rng(0)
    expected = flowtex.load(model).model
    for place in random.integers(0, len(whole), 150):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        Path("bad.ftx").write_bytes(flipped if place % 3 else whole[:place])
        try:
            found = flowtex.load("bad.ftx").model
        except flowtex.FlowtexError:
            continue
        assert found.graph.as_data() == expected.graph.as_data()
        assert found.learned["classes", None].identical(expected.learned["classes", None])


def test_loading_a_model_runs_no_pickle(model):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    content = io.BytesIO()
    np.save(content, np.array([Trap()], object))
    for trap in (content.getvalue(), pickle.dumps(Trap())):
        rewritten(model, lambda header, files, trap=trap: files.update({"0.npy": trap}))
        with pytest.raises(flowtex.FlowtexError, match="damaged"):
            flowtex.load(model)
    assert not Path("sprung").exists()


def test_a_training_is_reused_only_while_all_that_picks_its_samples_is_the_same(graph, noise):
    calls = []

    @flowtex.augment
    def toy_brighter(examples, *, gain: float = 1):
        for image, labels in examples:
            yield flowtex.Example(image * gain, labels)

    @flowtex.learner(samples=50)
    def _total(image: flowtex.Samples, labels: flowtex.LabelSamples) -> flowtex.Value:
        return xr.Dataset({"total": image.sum()})

    @flowtex.node(fit=_total)
    def toy_learned_sum(image: flowtex.Planes, total: flowtex.Value) -> flowtex.Planes:
        return image * 0 + total["total"]

    class Counting(Progress):
        def task(self, title, total):
            calls.append(title)
            return super().task(title, total)

    nodes = """
        more: {use: toy_brighter, in: image, with: {gain: $gain}}
        total: {use: toy_learned_sum, in: {image: more, labels: labels}}
    """
    path, labels = graph(nodes, "params: {gain: 1, seed: 0}"), np.uint8(noise > 0.5) + 1

    def learned(params, labels, **options):
        calls.clear()
        model = flowtex.load(path, params).train([(noise, labels)], progress=Counting(), **options)
        return next(iter(model.model.learned.values()))["total"].item()

    first = learned({}, labels)
    assert learned({}, labels) == first and "learning the classes" not in calls
    for change in ({"gain": 2}, labels), ({"seed": 1}, labels), ({}, labels[::-1]):
        assert learned(*change) == learned(*change, cache=False) != first
