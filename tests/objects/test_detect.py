"""`detect` and `detect-deep`, and scoring objects."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import roifile
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import measure

import flowtex
from flowtex.api.outlines import says_complete
from flowtex.scores import ObjectScore
from flowtex_nodes.pretrained.backbone import PACKAGES

VOXELS = {"axes": "zyx", "stated_pixel_size": "2um,1um,1um"}


def balls(shape, radius, seed, tries=None):
    """Return an image of bright discs or balls, many of which touch, and their numbers."""
    random, scale = np.random.default_rng(seed), np.array([2, 1, 1])[-len(shape) :]
    centres = []
    for _ in range(tries or int(np.prod(scale * shape / radius) / 5)):
        centre = random.uniform(0, shape) * scale
        if all(np.linalg.norm(centre - other) > 1.7 * radius for other in centres):
            centres.append(centre)
    places = np.moveaxis(np.indices(shape), 0, -1) * scale
    away = np.array([np.linalg.norm(places - centre, axis=-1) for centre in centres]) / radius
    numbers = np.where(away.min(0) < 1, away.argmin(0) + 1, 0).astype(np.uint16)
    image = 30 + (numbers > 0) * (180 - 70 * away.min(0) ** 2) + random.normal(0, 6, shape)
    return image.clip(0, 255).astype(np.uint8), numbers


def trained(pairs, steps=0, graph="detect", holdout=False, **options):
    pipeline = flowtex.load(graph, {"steps": steps})
    return pipeline.train(pairs, holdout=holdout, **options)


def found_by(pipeline, image, **options):
    return pipeline.run(image, "objects", **options)["objects"].to_numpy()


def outlines(numbers):
    for region in measure.regionprops(numbers):
        ring = max(measure.find_contours(np.pad(numbers == region.label, 1), 0.5), key=len)
        yield ring[:, ::-1] - 0.5


def save_shapes(path, rings, names=None):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [np.asarray(ring).tolist()]},
            "properties": {"objectType": "annotation"}
            | ({"classification": {"name": names[n]}} if n in (names or {}) else {}),
        }
        for n, ring in enumerate(rings)
    ]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def crop():
    return balls((128, 128), 7, 0)


@pytest.fixture(scope="module")
def model(crop):
    return trained([crop], 50, holdout=True)


def test_it_parts_objects_that_touch(model):
    image, truth = balls((120, 150), 7, 1)
    assert ObjectScore.of(measure.label(truth > 0), truth).f1 < 0.8
    score = ObjectScore.of(found_by(model, image), truth)
    assert score.f1 > 0.93
    assert abs(score.count_error) < 0.08


def test_training_measures_the_objects_and_scores_a_held_out_part(model, crop):
    assert model.graph.params["diameter"] == pytest.approx(14, abs=1)
    assert model.training.outlined == crop[1].max()
    assert 5 < model.training.objects.true < crop[1].max() / 2
    assert model.training.objects.f1 > 0.8


def test_a_stored_model_still_finds_its_objects():
    folder = Path(__file__).parents[1] / "stored/0.3.0/detect"
    image, then = (np.array(Image.open(folder / name)) for name in ("image.png", "objects.png"))
    score = ObjectScore.of(found_by(flowtex.load(folder / "detect.ftx"), image), then)
    assert score.f1 == 1
    assert score.mean_iou > 0.99


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_the_pretrained_network_needs_few_steps(bands, crop):
    (image, numbers), (other, truth) = crop, balls((100, 100), 7, 1)
    image, other = (np.dstack([each] * bands).squeeze() for each in (image, other))
    assert ObjectScore.of(found_by(trained([(image, numbers)], 8), other), truth).f1 > 0.85


def test_tiny_objects_are_parted_at_shallower_valleys():
    (image, numbers), (other, truth) = (balls((64, 64), 3, seed) for seed in (0, 1))
    pipeline = trained([(image, numbers)], 100)
    assert pipeline.model.learned["separated", None]["valley"] < 0.2
    assert ObjectScore.of(found_by(pipeline, other), truth).f1 > 0.9


def test_lobed_objects_are_not_cut_at_their_necks():
    y, x = np.indices((96, 144))
    lobes = np.hypot(y % 24 - 12, abs(x % 36 - 18) - 6.5) < 7.5
    image = np.random.default_rng(0).normal(30 + 150 * lobes, 6).astype(np.uint8)
    numbers = measure.label(lobes)
    pipeline = trained([(image, numbers)], 60)
    assert pipeline.model.learned["separated", None]["valley"] > 0.22
    assert ObjectScore.of(found_by(pipeline, image), numbers).f1 == 1


@pytest.mark.parametrize("is_outlined", [True, False])
def test_training_picks_the_threshold_that_counts_the_outlined_objects(is_outlined):
    y, x = np.indices((64, 128))
    hills = (1 - (np.hypot(y % 16 - 8, x % 16 - 8) / 6) ** 2).clip(0)
    is_low = x >= 96
    depth = np.float32(hills * np.where(is_low, 0.55, 0.9))
    numbers = measure.label((hills > 0) & (is_outlined | ~is_low))
    nodes = {
        "depth": {"use": "luminance", "in": "image"},
        "inside": {"use": "luminance", "in": "found"},
        "parts": {
            "use": "separate_objects",
            "in": {"inside": "inside", "depth": "depth", "labels": "labels"},
        },
        "objects": {"use": "connected_regions", "in": {"labels": "parts.found"}},
    }
    graph = {"flowtex": 1, "inputs": ["image", "found"], "nodes": nodes}
    pipeline = flowtex.load(graph | {"outputs": {"objects": "objects"}})
    options = {"inputs": {"found": np.float32(hills > 0)}}
    pipeline.train([(depth, numbers)], unlabelled="none", holdout=False, **options)
    assert found_by(pipeline, depth, **options).max() == numbers.max()


def test_an_empty_field_has_no_objects(model):
    noise = np.random.default_rng(0).normal(30, 6, (90, 90)).astype(np.uint8)
    assert not found_by(model, noise).any()


def test_any_tile_gives_the_same_objects_also_across_blocks(model):
    image, truth = balls((40, 1100), 7, 2)
    whole = found_by(model, image, tile=4096, cache=False)
    np.testing.assert_array_equal(found_by(model, image, tile=150, cache=False), whole)
    shifted = found_by(model, image[:, 512:])
    assert ObjectScore.of(whole[:, 1000:1050], shifted[:, 488:538]).f1 == 1
    assert ObjectScore.of(whole, truth).f1 > 0.85


def test_from_outlines_to_a_table_and_a_score(model, cli):
    image, truth = balls((100, 100), 7, 3)
    tifffile.imwrite("image.tif", image)
    tifffile.imwrite("truth.tif", truth.astype(np.uint32) * 70_001)
    model.save("m.ftx")
    assert cli("run", "m.ftx", "image.tif", "-o", "found.tif")[0] == 0
    found = tifffile.imread("found.tif")
    assert len(flowtex.load("measure").table("found.tif")) == found.max()
    save_shapes("truth.geojson", outlines(truth))
    for name in ("truth.tif", "truth.geojson"):
        scores = json.loads(cli("evaluate", "found.tif", name, "--json")[1])
        assert (scores["true"], scores["found"]) == (truth.max(), found.max())
        assert scores["f1"] == pytest.approx(ObjectScore.of(found, truth).f1)
    tifffile.imwrite("left.tif", np.uint8(np.indices(truth.shape)[1] < 50))
    said = cli("evaluate", "truth.tif", "truth.geojson", "--objects", "--mask", "left.tif")[1]
    assert "100.00%" in said
    assert f"for {len(np.unique(truth[:, :50])) - 1} true" in said
    tifffile.imwrite("mask.tif", np.uint8(truth > 0))
    assert "Number them first" in cli("evaluate", "found.tif", "mask.tif")[1]


@pytest.mark.parametrize("form", ["wide ids", "colours", "qupath", "fiji"])
def test_any_form_of_outlines_teaches_the_same(form, crop):
    image, numbers = crop
    if form == "wide ids":
        labels = numbers.astype(np.int64) << 16
    elif form == "colours":
        colours = np.random.default_rng(0).integers(40, 256, (numbers.max() + 1, 3), np.uint8)
        Image.fromarray(colours[numbers] * (numbers > 0)[..., None]).save(labels := "colours.png")
    elif form == "qupath":
        save_shapes(labels := "cells.geojson", outlines(numbers), {0: "Tumor"})
    else:
        rois = map(roifile.ImagejRoi.frompoints, outlines(numbers))
        roifile.roiwrite(labels := "RoiSet.zip", list(rois), name=map(str, range(numbers.max())))
    ours, plain = (trained([(image, each)], 2).model.learned for each in (labels, numbers))
    assert ours["maps", None].equals(plain["maps", None])


def test_some_outlines_in_a_larger_image_need_a_mask():
    image, numbers = balls((200, 200), 7, 4)
    corner = np.zeros(image.shape, np.uint8)
    corner[:90, :120] = 1
    for some in (numbers * corner, numbers * (numbers % 6 == 0)):
        with pytest.raises(flowtex.FlowtexError, match=r"only some of the objects.*--mask"):
            trained([(image, some)])
    assert trained([(image, numbers * corner)], unlabelled="none").training.outlined
    inside, anywhere = (trained([(image, e)], 2, mask=corner) for e in (numbers * corner, numbers))
    assert inside.model.learned["maps", None].equals(anywhere.model.learned["maps", None])


def test_a_few_objects_on_plain_ground_need_no_mask():
    image, numbers = balls((200, 200), 7, 5, tries=4)
    assert trained([(image, numbers)]).training.outlined == numbers.max()


def test_an_image_with_no_outlines_is_not_taken_for_background(crop, caplog):
    trained([crop, (crop[0][::-1], np.zeros_like(crop[1]))])
    assert "outlines nothing, so it is left out" in caplog.text


def test_frames_with_no_outlines_are_left_out_though_one_mask_serves_all(crop):
    image, numbers = crop
    movie, some = np.stack([image, image[::-1]]), np.stack([numbers, 0 * numbers])
    for name, data in {"movie": movie, "some": some}.items():
        tifffile.imwrite(f"{name}.tif", data, imagej=True, metadata={"axes": "TYX"})
    save_shapes("cells.geojson", outlines(numbers))
    options = {"steps": 2, "mask": np.ones(image.shape, np.uint8)}
    for labels in "some.tif", "cells.geojson":
        pipeline = trained([("movie.tif", labels)], **options)
        assert pipeline.training.outlined == numbers.max()
        told = trained([("movie.tif", labels)], unlabelled="none", **options)
        assert not pipeline.model.learned["maps", None].equals(told.model.learned["maps", None])


def test_a_frame_around_outlines_is_a_mask_and_no_object(crop):
    image, numbers = crop
    frame = [(0, 0), (128, 0), (128, 128), (0, 128), (0, 0)]
    save_shapes("cells.geojson", [frame, *outlines(numbers)])
    with pytest.raises(flowtex.FlowtexError, match=r"add --mask cells\.geojson"):
        trained([(image, "cells.geojson")])
    found = trained([(image, "cells.geojson")], mask="cells.geojson").training
    assert found.outlined == numbers.max()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda image, numbers: numbers * 0, "no object is outlined"),
        (lambda image, numbers: image, "clicks or a picture"),
        (lambda image, numbers: np.uint8(ndimage.minimum_filter(numbers, 5) == 0), "not to be 0"),
        (lambda image, numbers: np.pad(np.ones((60, 80), int), ((9, 59), (9, 39))), "rectangles"),
        (lambda image, numbers: numbers.astype(int) - 1, "holds -1"),
    ],
)
def test_labels_that_are_no_outlines_are_refused(mistake, message, crop):
    with pytest.raises(flowtex.FlowtexError, match=message):
        trained([(crop[0], mistake(*crop))])


def test_large_objects_are_found_on_a_coarser_grid():
    (image, numbers), (other, truth) = (balls((300, 300), 24, seed) for seed in (6, 7))
    pipeline = trained([(image, numbers)], 40)
    result = pipeline.run(other, ["depth"])
    assert result["depth"].shape == (150, 150)
    assert ObjectScore.of(found_by(pipeline, other), truth).f1 > 0.85


def test_objects_are_followed_through_a_volume():
    (image, numbers), (other, truth) = (balls((16, 48, 48), 7, seed, 60) for seed in (8, 9))
    pipeline = trained([(image, numbers)], 40, **VOXELS)
    assert pipeline.graph.params["diameter"] == pytest.approx(13, abs=1.5)
    found = found_by(pipeline, other, **VOXELS)
    assert ObjectScore.of(found, truth).f1 > 0.85
    np.testing.assert_array_equal(found_by(pipeline, other, tile=32, cache=False, **VOXELS), found)


@pytest.mark.skipif(not all(map(find_spec, PACKAGES)), reason="needs the extra `pretrained`")
def test_the_pretrained_network_hints_at_the_objects(crop):
    pipeline = trained([crop], 40, "detect-deep")
    image, truth = balls((100, 170), 7, 10)
    hint = pipeline.run(image, "hints")["hints"][0].to_numpy()
    assert np.corrcoef(hint.ravel(), truth.ravel() > 0)[0, 1] > 0.5
    found = found_by(pipeline, image)
    assert ObjectScore.of(found, truth).f1 > 0.85
    np.testing.assert_array_equal(found_by(pipeline, image, tile=70, cache=False), found)


@pytest.mark.parametrize("seed", range(3))
def test_the_score_is_that_of_comparing_every_pair(seed):
    truth = balls((60, 60), 6, seed)[1]
    found = np.roll(truth, seed + 2, axis=1) // (1 + seed % 2) * 3
    masks = [[each == n for n in np.unique(each)[1:]] for each in (found, truth)]
    ious = np.array([[(a & b).sum() / (a | b).sum() for a in masks[0]] for b in masks[1]])
    score = ObjectScore.of(found, truth)
    assert (score.true, score.found, score.matched) == (*ious.shape, (ious > 0.5).sum())
    assert score.iou_sum == pytest.approx(ious[ious > 0.5].sum())


def test_training_shows_its_progress(crop, cli):
    for name, data in zip(("image.tif", "numbers.tif"), crop, strict=True):
        tifffile.imwrite(name, data)
    given = "--image", "image.tif", "--labels", "numbers.tif", "--set", "steps=2", "--no-holdout"
    said = cli("train", "detect", *given, "-o", "m.ftx")[1]
    assert "training the network: 2 parts" in said
    assert "classes" not in cli("plan", "detect", "image.tif")[1]


def test_class_names_are_passed_over_with_a_warning(caplog):
    assert not says_complete(None, None, None)
    assert not caplog.text
    says_complete(["cell"], None, None)
    assert "--classes is passed over" in caplog.text
