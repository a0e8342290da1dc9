import json
import pickle
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import flowtex
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, Class, ImageInfo, Placement, ReadOptions
from flowtex.io.labels import check_by_plane, open_labels
from flowtex.io.labels.stroke_files import read_strokes
from flowtex.io.labels.strokes import Grid, Strokes
from flowtex.io.sources import open_image
from flowtex.paint import stroke_store
from flowtex.paint.stroke_store import StrokeStore

CLASSES = {1: Class("moss", (0, 128, 0)), 2: Class("stone", (90, 90, 90))}


def image_of(height, width, **more):
    return ImageInfo("image", height, width, ("grey",), np.dtype("u1"), **more)


def strokes_on(image, known=CLASSES):
    return Strokes("strokes", Grid.of(image, ReadOptions()), known)


def dab(strokes, box, label, plane=()):
    return strokes.painted(plane, box, np.full(box.shape, label))


def whole(source):
    return source.read(source.info.box).pixels[0]


def assert_occupied_covers(source):
    ids = whole(source).copy()
    assert ids.any()
    for box in source.occupied():
        assert box == box & source.info.box
        ids[box.slices] = 0
    assert not ids.any()


def test_any_edits_equal_those_of_an_array_in_memory_on_disk_and_to_zarr(tmp_path):
    random, image = np.random.default_rng(0), image_of(700, 900)
    expected = np.zeros((700, 900), int)
    with closing(StrokeStore(tmp_path / "s.zarr", Grid.of(image, ReadOptions()))) as store:
        store.save(replace(store.strokes, known=CLASSES))
        for _ in range(40):
            top, left, height, width = random.integers([0, 0, 1, 1], [700, 900, 400, 400]).tolist()
            box, label = Box(top, left, top + height, left + width), random.integers(3)
            expected[box.slices] = label
            store.save(dab(store.strokes, box, label))
        for labels in (store.strokes, store.path):
            (source,), legend = open_labels([(labels, image)])
            assert legend == CLASSES
            assert (whole(pickle.loads(pickle.dumps(source))) == expected).all()
            assert_occupied_covers(source)
        assert (zarr.open(store.path, mode="r")["0"][:] == expected).all()
        assert store.strokes.pixels == {n: (expected == n).sum() for n in (1, 2)}
        store.save(store.strokes.renumbered({1: 0, 2: 0}))
    assert not read_strokes(store.path).planes


def test_a_snapshot_keeps_its_pixels_and_fingerprint():
    image = image_of(300, 300)
    first = dab(strokes_on(image), Box(0, 0, 9, 9), 1)
    second = dab(first, Box(5, 5, 20, 20), 2)
    undone = second.painted((), image.box, first.read((), image.box))
    marks = [open_labels([(each, image)])[0][0].fingerprint() for each in (first, second, undone)]
    assert first.pixels == {1: 81}
    assert marks[0] == marks[2] != marks[1]


def test_a_hundred_gigapixels_cost_only_their_strokes(tmp_path):
    image, box = image_of(300_000, 300_000), Box(200_000, 100_000, 200_010, 100_030)
    with closing(StrokeStore(tmp_path / "s.zarr", Grid.of(image, ReadOptions()))) as store:
        store.save(dab(store.strokes, box, 1))
    (source,), _ = open_labels([(store.path, image)])
    assert source.occupied() == [box]
    assert sum(file.stat().st_size for file in store.path.rglob("*") if file.is_file()) < 4000


def test_one_painted_class_does_not_make_a_class_of_the_rest():
    image = image_of(40, 40)
    (source,), legend = open_labels([(dab(strokes_on(image), Box(0, 0, 39, 40), 2), image)])
    assert legend == CLASSES
    assert set(np.unique(whole(source))) == {0, 2}


def test_a_class_zero_comes_back_as_one(tmp_path):
    image = image_of(40, 40)
    known = {255: Class("ground", (1, 2, 3), zero=True), **CLASSES}
    with closing(StrokeStore(tmp_path / "s.zarr", Grid.of(image, ReadOptions()))) as store:
        store.save(dab(replace(store.strokes, known=known), Box(0, 0, 5, 5), 255))
    (source,), legend = open_labels([(store.path, image)])
    assert legend == known
    assert (whole(source) == 255).sum() == 25


def test_strokes_follow_their_image_to_other_sizes_of_pixel():
    fine = image_of(1200, 800)
    coarse = image_of(300, 200, placement=Placement().scaled(4, 4))
    for painted_on, read_on, pixels in (fine, coarse, 10 * 5), (coarse, fine, 160 * 80):
        strokes = dab(strokes_on(painted_on), Box(240, 100, 280, 120), 1)
        (source,), _ = open_labels([(strokes, read_on)])
        assert whole(source).sum() == pixels
        assert_occupied_covers(source)
    with pytest.raises(FlowtexError, match="must be the same size"):
        open_labels([(strokes, image_of(500, 500))])


def test_shapes_tell_where_they_lie(tmp_path):
    ring = [[600, 300], [700, 310], [650, 520], [600, 300]]
    shape = {"type": "Polygon", "coordinates": [ring]}
    features = [{"type": "Feature", "geometry": shape, "properties": {"class": "a"}}]
    file = tmp_path / "a.geojson"
    file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    (source,), _ = open_labels([(file, image_of(2000, 2000))])
    assert_occupied_covers(source)
    assert sum(box.area for box in source.occupied()) < 200_000
    assert open_labels([(file, image_of(2000, 2000))], unlabelled="none")[0][0].occupied() is None


def plane_of(z, stack=()):
    return image_of(50, 50, placement=Placement(plane=(("z", z),)), stack=stack)


def test_each_plane_has_its_own_strokes():
    stack = (Axis("z", 3),)
    strokes = dab(strokes_on(plane_of(0, stack)), Box(0, 0, 2, 2), 1, plane=(2,))
    sources, _ = open_labels([(strokes, plane_of(z, stack)) for z in range(3)])
    assert [whole(each).sum() for each in sources] == [0, 0, 4]
    assert whole(open_labels([(strokes, plane_of(2))])[0][0]).sum() == 4
    for other in image_of(50, 50), plane_of(0, (Axis("z", 4),)):
        with pytest.raises(FlowtexError, match="a stack of 3 planes along z"):
            open_labels([(strokes, other)])


def test_strokes_on_a_picked_plane_label_no_other():
    strokes, stack = dab(strokes_on(plane_of(1)), Box(0, 0, 2, 2), 1), (Axis("z", 3),)
    sources, _ = open_labels([(strokes, plane_of(z, stack)) for z in range(3)])
    assert [whole(each).sum() for each in sources] == [0, 4, 0]
    with pytest.raises(FlowtexError, match="--plane z=1"):
        open_labels([(strokes, plane_of(2))])
    with pytest.raises(FlowtexError, match="Say which plane"):
        check_by_plane(strokes_on(image_of(50, 50)), plane_of(0, stack), ReadOptions())


def test_strokes_remember_which_way_up_the_photograph_was(tmp_path):
    tags = Image.Exif()
    tags[274] = 3
    Image.new("RGB", (40, 30)).save(file := tmp_path / "turned.jpg", exif=tags)
    upright = open_image(file).info
    strokes = dab(strokes_on(upright), Box(0, 0, 2, 2), 1)
    assert whole(open_labels([(strokes, upright)])[0][0])[0, 0] == 1
    with pytest.raises(FlowtexError, match="--orientation upright"):
        open_labels([(strokes, open_image(file, ReadOptions(orientation="stored")).info)])


def test_a_store_has_one_writer_and_replaces_nothing(tmp_path):
    grid = Grid(10, 10)
    with closing(StrokeStore(tmp_path / "s.zarr", grid)) as store:
        store.save(store.strokes)
        with pytest.raises(FlowtexError, match="another window"):
            StrokeStore(tmp_path / "s.zarr", grid)
    StrokeStore(tmp_path / "s.zarr", grid).close(keep_empty=False)
    assert not list(tmp_path.iterdir())
    (tmp_path / "s.zarr").write_text("mine")
    with pytest.raises(FlowtexError, match="holds no strokes"):
        StrokeStore(tmp_path / "s.zarr", grid)


def test_a_draft_is_passed_over_and_a_damaged_square_is_named(tmp_path):
    with closing(StrokeStore(tmp_path / "s.zarr", Grid(600, 600))) as store:
        store.save(dab(store.strokes, Box(250, 0, 260, 5), 1))
    (store.path / "0/0/.1.partial").write_bytes(b"cut sho")
    assert read_strokes(store.path).pixels == {1: 50}
    (store.path / "0/1/0").write_bytes(b"")
    with pytest.raises(FlowtexError, match=r"0.1.0: this square"):
        read_strokes(store.path)


@pytest.mark.slow
def test_training_on_strokes_gives_the_model_of_the_same_mask(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 99, (64, 64), "u1")
    pixels[:, 32:] += 150
    tifffile.imwrite(file := tmp_path / "image.tif", pixels)
    image = open_image(file).info
    strokes = dab(dab(strokes_on(image), Box(5, 5, 60, 9), 1), Box(5, 50, 60, 54), 2)
    results = [
        flowtex.load("classify").train([(file, labels)], holdout=False, workers=1).run(file).labels
        for labels in (strokes, strokes.read((), image.box))
    ]
    assert (results[0].values == results[1].values).all()
    assert (results[0][:, 40:] == 2).all()


@pytest.mark.parametrize("written", range(5))
def test_a_kill_leaves_an_edit_whole_or_undone(tmp_path, monkeypatch, written):
    """Half of this one would give some strokes the other class's name."""
    with closing(StrokeStore(tmp_path / "s.zarr", Grid(600, 600))) as store:
        first = dab(dab(store.strokes, Box(0, 0, 5, 300), 1), Box(590, 0, 600, 5), 2)
        store.save(first := replace(first, known=CLASSES))
        swapped = replace(first.renumbered({1: 2, 2: 1}), known={1: CLASSES[2], 2: CLASSES[1]})
        left, write = iter(range(written)), stroke_store._replace

        def until_killed(file, content):
            if next(left, None) is None:
                raise KeyboardInterrupt
            write(file, content)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(stroke_store, "_replace", until_killed)
            store.save(swapped)
    expected = swapped if written else first
    with closing(StrokeStore(tmp_path / "s.zarr", Grid(600, 600))) as store:
        assert (store.strokes.known, store.strokes.planes) == (expected.known, expected.planes)
        store.save(store.strokes)
    stored = zarr.open_array(store.path / "0", mode="r")[:]
    np.testing.assert_array_equal(stored, expected.read((), expected.grid.box))
