"""The loop without a window: `load(graph).interactive(images)`."""

import zlib
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
from scipy import ndimage, sparse

import flowtex
from flowtex import Box, FlowtexError
from flowtex.run.progress import Progress

LOGGED = """
    grey: {use: toy_grey, in: image}
    logged: {use: toy_logged, in: grey, with: {log: log.txt}}
    centred: {use: toy_centre, in: logged, fit: training}
    peak: {use: toy_max, in: centred, with: {radius: 2}}
    classes: {use: toy_nearest, in: {image: peak, labels: labels}}
    wider: {use: toy_max, in: classes.distance, with: {radius: 3}}
"""
OUTPUTS = "outputs: {labels: classes.labels, wider: wider}"


@pytest.fixture
def pipeline(graph):
    return flowtex.load(graph(LOGGED, OUTPUTS))


@pytest.fixture
def ramp():
    """Brighter to the right, with some noise."""
    noise = np.random.default_rng(0).random((300, 420), np.float32)
    return np.linspace(0, 10, 420, dtype=np.float32) + noise


def dabs(shape, *places):
    """Each place is a class, a row and a column."""
    labels = np.zeros(shape, np.uint8)
    for label, y, x in places:
        labels[y : y + 12, x : x + 12] = label
    return labels


DEEP = pytest.param(
    "classify-deep",
    marks=pytest.mark.skipif(not find_spec("torch"), reason="needs the extra `deep`"),
)
TWO = (1, 20, 20), (2, 200, 380)


def computed():
    return len(Path("log.txt").read_text().splitlines())


@pytest.mark.parametrize("options", [{}, {"cache": False}, {"workers": 1, "memory": "600MB"}])
def test_any_crop_is_what_the_trained_model_gives(pipeline, ramp, options):
    """These learners have no shortcuts, so the two agree exactly."""
    labels, random = dabs(ramp.shape, *TWO, (5, 100, 250)), np.random.default_rng(1)
    with pipeline.interactive(ramp, **options) as live:
        live.fit(dabs(ramp.shape, *TWO)).predict()
        live.fit(labels, classes=["a", "b", "c", "d", "e"])
        whole = live.train().run(ramp, ["labels", "wider", "peak"]).compute()
        for _ in range(8):
            x, y = random.integers(280, size=2).tolist()
            width, height = random.integers(1, (420 - x, 300 - y)).tolist()
            crop = live.predict((x, y, width, height), ["labels", "wider", "peak"])
            expected = whole.isel(y=slice(y, y + height), x=slice(x, x + width))
            xr.testing.assert_equal(crop, expected)
        assert live.predict().attrs["classes"][5] == "e"
    assert pipeline.model.learned == {}


def test_it_saves_the_bytes_that_train_would(pipeline, ramp):
    labels = dabs(ramp.shape, *TWO)
    with pipeline.interactive([ramp + 1, ramp]) as live:
        live.fit([None, labels], classes=["dark", "light"])
        kept, labels[:] = labels.copy(), 0  # Painting on does not change what was fitted.
        live.save("live.ftx")
        with pytest.raises(FlowtexError, match=r"ends in \.ftx"):
            live.save("live.zip")
    pipeline.train([(ramp, kept)], classes=["dark", "light"]).save("trained.ftx")
    assert Path("live.ftx").read_bytes() == Path("trained.ftx").read_bytes()


def test_several_images_are_scored_with_what_is_fitted_to_each(graph, ramp):
    path = graph(
        """
        grey: {use: toy_grey, in: image}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
        centred: {use: toy_centre, in: classes.distance, fit: image}
    """,
        "outputs: {labels: classes.labels, confidence: centred}",
    )
    with flowtex.load(path).interactive([ramp, ramp + 0.1]) as live:
        assert live.fit([dabs(ramp.shape, *TWO)] * 2).score().held_out.accuracy == 1


def test_a_new_stroke_or_class_computes_no_feature(pipeline, ramp):
    with pipeline.interactive(ramp) as live:
        live.prepare()
        before = computed()
        first = live.fit(dabs(ramp.shape, *TWO)).predict()
        second = live.fit(dabs(ramp.shape, *TWO, (3, 150, 200))).predict()
        live.score()
    assert computed() == before > 0
    assert (first[150, 205], second[150, 205]) in [(1, 3), (2, 3)]


def test_features_that_do_not_fit_are_made_again(pipeline, ramp, monkeypatch):
    monkeypatch.setattr("flowtex.api.interactive.FEATURE_BYTES", 150_000)
    with pipeline.interactive(ramp) as live:
        first, before = live.fit(dabs(ramp.shape, *TWO)).predict(), computed()
        xr.testing.assert_equal(live.predict(), first)
        assert computed() > before
        np.testing.assert_array_equal(first, live.train().run(ramp).labels)


def test_erased_labels_are_forgotten(pipeline, ramp):
    fewer = dabs(ramp.shape, *TWO)
    with pipeline.interactive(ramp) as live:
        expected = live.fit(fewer).predict()
        assert not live.fit(dabs(ramp.shape, *TWO, (1, 60, 300))).predict().equals(expected)
        xr.testing.assert_equal(live.fit(fewer).predict(), expected)


@pytest.mark.parametrize("kind", [sparse.lil_array, np.zeros])
def test_only_what_is_painted_or_seen_of_a_huge_image_is_computed(graph, kind):
    path = graph(
        """
        grey: {use: toy_grey, in: image}
        logged: {use: toy_logged, in: grey, with: {log: log.txt}}
        classes: {use: toy_nearest, in: {image: logged, labels: labels}}
    """,
        "outputs: {labels: classes.labels}",
    )
    side, dark, light = 79 * 512, *(zlib.compress(bytes([n]) * 512**2) for n in (0, 200))
    tiles = iter(([dark] * 40 + [light] * 39) * 79)
    options = {"shape": (side, side), "dtype": "uint8", "tile": (512, 512), "compression": "zlib"}
    tifffile.imwrite("slide.tif", tiles, **options)
    strokes = kind((side, side), dtype=np.uint8)
    strokes[3000:3020, 3000:3020], strokes[35_000:35_020, 35_000:35_020] = 1, 2
    with flowtex.load(path).interactive("slide.tif", memory="1GB") as live:
        crop = live.fit(strokes).predict((20_400, 100, 200, 50))
        with pytest.raises(FlowtexError, match="smaller roi"):
            live.predict()
    assert crop[0, [0, -1]].values.tolist() == [1, 2]
    assert computed() == 3


def test_planes_of_a_stack_share_one_fit(pipeline, ramp):
    stack = xr.DataArray(np.stack([ramp, ramp[:, ::-1], ramp]), dims=("z", "y", "x"))
    labels = stack.copy(data=np.zeros(stack.shape, np.uint8))
    labels[0], labels[2] = dabs(ramp.shape, TWO[0]), dabs(ramp.shape, TWO[1])
    with pipeline.interactive(stack) as live:
        found = live.fit(labels).predict(plane={"z": 1})
        assert found[0, [0, -1]].values.tolist() == [2, 1]
        for plane in (None, {"z": 3}, {"t": 0}):
            with pytest.raises(FlowtexError, match="3 along z"):
                live.predict(plane=plane)


def test_class_zero_and_no_data_are_as_in_a_run(pipeline, ramp):
    labels = np.broadcast_to(np.arange(420) >= 210, ramp.shape).astype(np.uint8)
    ramp[:40] = np.nan
    with pipeline.interactive(ramp) as live:
        found = live.fit(labels).predict()
        expected = live.train().run(ramp).labels
    np.testing.assert_array_equal(found, expected)
    assert found[[0, -1], 0].values.tolist() == [expected.attrs["nodata"], 0]


def test_what_needs_no_labels_can_be_seen_before_any(pipeline, ramp):
    with pipeline.interactive(ramp) as live:
        found = live.predict(Box(10, 20, 50, 90), "peak")
        np.testing.assert_array_equal(found, pipeline.run(ramp, "peak").peak[10:50, 20:90])
        for call in (live.predict, live.score, live.train):
            with pytest.raises(FlowtexError, match="Call `fit` first"):
                call()


def test_a_failed_or_cancelled_fit_leaves_the_last_one(pipeline, ramp):
    class Stopping(Progress):
        stops = False

        @contextmanager
        def task(self, title, total):
            if self.stops and title == "learning the classes":
                raise KeyboardInterrupt
            yield lambda: None

    with pipeline.interactive(ramp, progress=(progress := Stopping())) as live:
        first = live.fit(dabs(ramp.shape, *TWO)).predict()
        with pytest.raises(FlowtexError, match="only one class"):
            live.fit(dabs(ramp.shape, TWO[0]), unlabelled=0)
        progress.stops = True
        with pytest.raises(KeyboardInterrupt):
            live.fit(dabs(ramp.shape, *TWO, (3, 150, 200)))
        xr.testing.assert_equal(live.predict(), first)


def test_a_changed_file_is_refused(pipeline, ramp, monkeypatch):
    monkeypatch.setattr("flowtex.store.inputs.QUICK_SECONDS", 60)  # Or a slow look is put off.
    tifffile.imwrite("ramp.tif", ramp)
    with pipeline.interactive("ramp.tif") as live:
        live.fit(dabs(ramp.shape, *TWO)).predict()
        tifffile.imwrite("ramp.tif", ramp[::-1, ::-1], description="another")
        with pytest.raises(FlowtexError, match="has changed"):
            live.predict()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda live, labels: live.fit([labels, labels]), "labels for each"),
        (lambda live, labels: live.fit(None), "labels for each"),
        (lambda live, labels: live.fit(labels[:-50]), "420 x 250"),
        (lambda live, labels: live.fit(labels).predict((400, 0, 50, 50)), "reaches beyond"),
        (lambda live, labels: live.fit(labels).predict(Box(0, 0, 400, 9)), "no crop"),
        (lambda live, labels: live.fit(labels).predict(image=1), "no image 1"),
        (lambda live, labels: live.fit(labels).predict(output="lables"), "labels"),
    ],
)
def test_mistakes_are_named(pipeline, ramp, call, words):
    with pipeline.interactive(ramp) as live, pytest.raises(FlowtexError, match=words):
        call(live, dabs(ramp.shape, *TWO))


def test_a_preview_keeps_to_a_learners_limits(graph, ramp):
    @flowtex.learner(preview={"rounds": 3, "depth": 5})
    def _counting(
        labels: flowtex.LabelSamples, *, rounds: int = 10, depth: int = 2
    ) -> flowtex.Value:
        return xr.Dataset({"work": rounds * depth})

    @flowtex.node(fit=_counting)
    def toy_work(image: flowtex.Planes, work: flowtex.Value) -> flowtex.Planes:
        return xr.full_like(image, work["work"])

    path = graph("work: {use: toy_work, in: {image: image, labels: labels}}")
    with flowtex.load(path).interactive(ramp) as live:
        assert live.fit(dabs(ramp.shape, *TWO)).predict().max() == 6
        assert live.train().run(ramp).out.max() == 20
    with pytest.raises(FlowtexError, match="`preview` limits 'round'"):
        flowtex.learner(preview={"round": 3})(_counting.function)


def test_a_steady_value_is_kept_until_a_class_has_changed_by_half(graph, ramp):
    @flowtex.learner(steady=True)
    def _labelled(distance: flowtex.Samples, labels: flowtex.LabelSamples) -> flowtex.Value:
        return xr.Dataset({"count": labels.size})

    @flowtex.node(fit=_labelled)
    def toy_count(distance: flowtex.Plane, seen: flowtex.Value) -> flowtex.Plane:
        return xr.full_like(distance, seen["count"])

    path = graph(
        """
        grey: {use: toy_grey, in: image}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
        count: {use: toy_count, in: {distance: classes.distance, labels: labels}}
    """,
        "outputs: {labels: classes.labels, distance: classes.distance, count: count}",
    )
    first = [(1, 20 * n, 20) for n in range(5)] + [(2, 20 * n, 380) for n in range(5)]
    more, moved = [*first, (1, 200, 150)], [(3 - label, y, x) for label, y, x in first]
    with flowtex.load(path).interactive(ramp) as live:
        before = live.fit(dabs(ramp.shape, *first)).predict(output=["distance", "count"])
        after = live.fit(dabs(ramp.shape, *more)).predict(output=["distance", "count"])
        assert after["count"].max() == before["count"].max() == 10 * 144
        np.testing.assert_array_equal(after.distance, live.train().run(ramp).distance)
        live.score()
        assert live.predict(output="count").max() == 11 * 144
        assert live.fit(dabs(ramp.shape, *first)).predict(output="count").max() == 11 * 144
        assert live.fit(dabs(ramp.shape, *moved)).predict(output="count").max() == 10 * 144
        live.fit(dabs(ramp.shape, *more), quick=True)
        assert live.predict(output="count").max() == 10 * 144


def test_a_setting_that_follows_the_learners_needs_no_new_fit(pipeline, graph, ramp):
    path = graph(LOGGED, OUTPUTS)
    with pipeline.interactive(ramp) as live:
        before = live.fit(dabs(ramp.shape, *TWO)).predict(output="wider")
        live.train()
        tiles = computed()
        assert not live.adjust(flowtex.load(path, {"peak.radius": 5}))
        assert live.adjust(flowtex.load(path, {"wider.radius": 1}))
        after = live.predict(output="wider")
        assert computed() == tiles and (after < before).any()
        np.testing.assert_array_equal(after, live.train().run(ramp).wider)


@pytest.mark.parametrize("name", ["classify", "som-label", "chromartex", DEEP])
def test_shipped_graphs_preview_what_they_save(name, mosaic):
    image, truth = mosaic
    strokes = np.zeros_like(truth)
    for rows in (np.s_[20:24], np.s_[70:74], np.s_[120:124]):
        strokes[rows, 10:75], strokes[rows, 105:165] = 1, 2
    with flowtex.load(name).interactive(image) as live:
        preview = live.fit(strokes).predict()
        assert live.score().held_out.accuracy > 0.9
        assert (preview == live.train().run(image).labels).mean() > 0.97
    assert (preview == truth).mean() > 0.9


def test_masks_further_inputs_and_clean_up_are_as_in_training(graph, ramp):
    path = graph(
        """
        both: {use: toy_sum, in: {image: image, height: height}}
        grey: {use: toy_grey, in: both}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
    """,
        "inputs: [image, height]\noutputs: {labels: classes.labels}",
    )
    mask = np.ones(ramp.shape, np.uint8)
    mask[100:150] = 0
    reading = {"inputs": {"height": ramp / 2}, "mask": mask}
    with flowtex.load(path).interactive(ramp, min_area=30, **reading) as live:
        found = live.fit(dabs(ramp.shape, *TWO)).predict()
        expected = live.train().run(ramp, **reading).labels
    np.testing.assert_array_equal(found, expected)
    assert not found[100:150].any()
    assert ndimage.label(found == 1)[1] == 2


def test_a_model_answers_as_it_is_until_it_is_fitted_anew(pipeline, ramp):
    pipeline.train([(ramp, dabs(ramp.shape, *TWO))]).save("model.ftx")
    swapped = dabs(ramp.shape, *[(3 - label, y, x) for label, y, x in TWO])
    with flowtex.load("model.ftx").interactive(ramp) as live:
        before = live.predict()
        np.testing.assert_array_equal(before, pipeline.run(ramp).labels)
        np.testing.assert_array_equal(live.fit(swapped).predict(), 3 - before)


def test_labels_that_were_edited_after_the_last_fit_are_not_saved(pipeline, ramp):
    tifffile.imwrite("labels.tif", labels := dabs(ramp.shape, *TWO))
    with pipeline.interactive(ramp) as live:
        live.fit("labels.tif")
        tifffile.imwrite("labels.tif", labels[:, ::-1])
        with pytest.raises(FlowtexError, match="changed since the last fit"):
            live.save("model.ftx")
        live.fit("labels.tif").save("model.ftx")
