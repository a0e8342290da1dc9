import itertools
import json

import numpy as np
import pytest
import tifffile
import typer
from PIL import Image
from sklearn import metrics
from typer.testing import CliRunner

from flowtex import FlowtexError, scores
from flowtex.cli.evaluate import evaluate
from flowtex.io import sinks
from flowtex.io.image import Class
from flowtex.io.labels import read_labels
from flowtex.io.legend import for_nodes
from flowtex.io.result import ResultInfo
from flowtex.scores import Confusion, confusion


def noisy(seed, shape=(40, 50)):
    random = np.random.default_rng(seed)
    truth = random.choice(np.uint16([0, 1, 2, 5, 300]), shape)
    guesses = random.choice(np.uint16([0, 1, 2, 7, 300]), shape)
    return np.where((random.random(shape) < 0.6) & (truth != 5), truth, guesses), truth


@pytest.mark.parametrize("seed", range(3))
def test_scores_agree_with_scikit_learn(seed):
    predicted, truth = noisy(seed)
    table, pair = Confusion.of(predicted, truth), (truth[truth > 0], predicted[truth > 0])
    each = {"labels": [1, 2, 5, 300], "average": None}
    assert table.accuracy == pytest.approx(metrics.accuracy_score(*pair))
    assert list(table.iou) == each["labels"]
    for ours, theirs in [
        (table.iou, metrics.jaccard_score(*pair, **each)),
        (table.recall, metrics.recall_score(*pair, **each)),
        (table.precision, metrics.precision_score(*pair, **each, zero_division=np.nan)),
    ]:
        np.testing.assert_allclose(list(ours.values()), theirs)
    assert table.mean_iou == pytest.approx(metrics.jaccard_score(*pair, **each).mean())
    assert table.mean_recall == pytest.approx(metrics.recall_score(*pair, **each).mean())


@pytest.mark.parametrize("seed", range(3))
def test_matching_is_the_best_of_all_pairings(seed):
    predicted, truth = np.random.default_rng(seed).integers(0, [[5], [4]], (2, 60))
    best = max(
        np.mean(np.array([0, *order])[predicted[truth > 0]] == truth[truth > 0])
        for order in itertools.permutations([0, 1, 2, 3])
    )
    assert Confusion.of(predicted, truth).matched().accuracy == pytest.approx(best)


def test_a_predicted_zero_is_wrong_by_every_measure():
    table = Confusion.of([0, 0, 3, 4, 4, 9], [1, 1, 2, 2, 2, 0])
    assert table.total == 5
    assert table.purity == 3 / 5
    assert table.matched().accuracy == 2 / 5


def test_tables_add_up_whatever_ids_each_has():
    predicted, truth = noisy(0, (30, 3))
    whole = Confusion.of(predicted, truth)
    summed = sum(map(Confusion.of, predicted, truth), Confusion())
    for part in ("truth", "predicted", "counts"):
        np.testing.assert_array_equal(getattr(summed, part), getattr(whole, part))


def test_nothing_to_score_is_nan():
    table = Confusion.of([1, 2], [0, 0])
    assert np.isnan([table.accuracy, table.purity, table.mean_iou, table.matched().accuracy]).all()


def test_a_table_too_large_to_hold_is_refused():
    with pytest.raises(FlowtexError, match="If they number objects"):
        Confusion.of(np.arange(5000), np.arange(5000))


def result(path, labels, **legend):
    classes = for_nodes({n: Class(name, colour) for name, (n, colour) in legend.items()})
    info = ResultInfo("labels", ("y", "x"), labels.shape, labels.dtype, legend=classes)
    sinks.write(path, info, lambda box: labels[box.slices])
    return path


@pytest.mark.parametrize("suffix", [".png", ".tif", ".zarr", ".ome.zarr", ".ome.tif"])
def test_files_are_scored_piece_by_piece(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(scores, "_SIDE", 16)
    monkeypatch.setattr(scores, "_BAND_PIXELS", 350)
    predicted, truth = noisy(0)
    paths = result(tmp_path / f"a{suffix}", predicted), result(tmp_path / "truth.tif", truth)
    sources, _ = read_labels([(path, None) for path in paths], legend={})
    np.testing.assert_array_equal(confusion(*sources).counts, Confusion.of(predicted, truth).counts)


def run(*arguments):
    app = typer.Typer()
    app.command()(evaluate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


HALVES = np.repeat(np.uint8([[1, 2]]), 10, 1).repeat(20, 0)
CLASSES = {"water": (1, (0, 0, 200)), "[bold]land": (2, (0, 90, 0))}


def test_evaluate_pairs_clusters_with_classes(tmp_path):
    clusters = 3 - HALVES
    clusters[0] = 3
    Image.fromarray(HALVES).save(tmp_path / "truth.png")
    files = result(tmp_path / "a.png", clusters), tmp_path / "truth.png"
    assert "add --match" in run(*files)
    assert "accuracy  95.00% of 400" in run(*files, "--match")
    report = json.loads(run(*files, "--match", "--json"))
    assert report["matching"] == {"1": 2, "2": 1}
    assert (report["accuracy"], report["purity"]) == (0.95, 0.975)
    assert report["confusion"]["counts"] == [[10, 190, 0], [10, 0, 190]]


def test_evaluate_reads_a_coloured_truth_by_the_results_colours(tmp_path):
    Image.fromarray(np.uint8([[0, 0, 0], [0, 0, 200], [0, 90, 0]])[HALVES]).save(tmp_path / "t.png")
    printed = run(result(tmp_path / "a.tif", HALVES, **CLASSES), tmp_path / "t.png")
    assert "accuracy  100.00%" in printed
    assert "2 [bold]land" in printed


def test_evaluate_reads_polygons_by_the_results_class_names(tmp_path):
    ring = [[5, 0], [20, 0], [20, 20], [5, 20], [5, 0]]
    feature = {
        "type": "Feature",
        "properties": {"kind": "water", "by": "survey"},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }
    truth = tmp_path / "t.geojson"
    truth.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    predicted = result(tmp_path / "a.png", HALVES, **CLASSES)
    report = json.loads(run(predicted, truth, "--class-field", "kind", "--json"))
    assert report["accuracy"] == pytest.approx(1 / 3)
    assert report["classes"][0]["name"] == "water"


@pytest.mark.parametrize(
    ("truth", "words"), [(HALVES * 0, "nothing to score"), (HALVES[:7], "20 x 7")]
)
def test_evaluate_refuses_a_truth_that_does_not_fit(tmp_path, truth, words):
    tifffile.imwrite(tmp_path / "t.tif", truth)
    with pytest.raises(FlowtexError, match=words):
        run(result(tmp_path / "a.png", HALVES), tmp_path / "t.tif")


def test_evaluate_takes_a_plane_of_the_truth(tmp_path):
    stack = np.stack([3 - HALVES, HALVES])
    tifffile.imwrite(tmp_path / "t.tif", stack, metadata={"axes": "ZYX"})
    files = result(tmp_path / "a.png", HALVES), tmp_path / "t.tif"
    assert "accuracy  100.00%" in run(*files, "--plane", "z=1")
    assert "accuracy  0.00%" in run(*files, "--plane", "z=0")


def test_zero_can_be_a_class_of_two_arrays():
    table = Confusion() + Confusion.of([0, 0, 1, 255, 1], [0, 1, 1, 1, 255], unlabelled=255)
    assert (table.accuracy, table.mapped().accuracy, table.purity) == (2 / 4, 2 / 3, 2 / 4)
    assert Confusion.of([1, 1, 0], [0, 0, 1], unlabelled=None).matched().accuracy == 1


def saved(path, labels):
    Image.fromarray(np.uint8(labels)).save(path)
    return path


def test_evaluate_scores_only_what_was_mapped_and_says_what_it_left_out(tmp_path):
    predicted, truth = HALVES.copy(), HALVES.copy()
    predicted[:5], truth[:, :2] = 0, 0
    files = result(tmp_path / "a.tif", predicted, **CLASSES), saved(tmp_path / "t.png", truth)
    report = json.loads(run(*files, "--json"))
    assert (report["accuracy"], report["mean_recall"], report["pixels"]) == (1, 1, 270)
    assert report["left_out"] == {"unlabelled": 40, "no_data": 90}
    assert "90 labelled pixels (25.00%) where the result has no data" in run(*files)


def test_another_programs_zero_is_an_answer_and_not_a_gap(tmp_path):
    files = saved(tmp_path / "a.png", HALVES % 2), saved(tmp_path / "t.png", HALVES)
    assert json.loads(run(*files, "--json"))["accuracy"] == 0.5
    assert json.loads(run(*files, "--json", "--match"))["matching"] == {"0": 2, "1": 1}


@pytest.mark.parametrize("value", [1, 255])
def test_calling_everything_foreground_is_no_perfect_score(tmp_path, value):
    everything = saved(tmp_path / "a.png", HALVES * 0 + value)
    report = json.loads(run(everything, saved(tmp_path / "t.png", HALVES % 2 * value), "--json"))
    assert {each["id"]: each["iou"] for each in report["classes"]} == {0: 0, value: 0.5}


def test_a_results_classes_say_what_the_truths_zero_and_255_mean(tmp_path):
    truth = HALVES - 1
    truth[0] = 255
    inner = np.uint8([0, 255, 1])[HALVES]
    predicted = result(tmp_path / "a.png", inner, sea=(0, None), land=(1, None))
    report = json.loads(run(predicted, saved(tmp_path / "t.png", truth), "--json"))
    assert (report["accuracy"], report["pixels"]) == (1, 380)
    assert [(each["id"], each["name"]) for each in report["classes"]] == [(0, "sea"), (1, "land")]


def test_evaluate_stops_where_nothing_says_what_is_unlabelled(tmp_path):
    truth = HALVES.copy()
    truth[0] = 255
    files = saved(tmp_path / "a.png", HALVES), saved(tmp_path / "t.png", truth)
    with pytest.raises(FlowtexError, match="--unlabelled 255"):
        run(*files)
    assert "mean IoU  100.00%" in run(*files, "--unlabelled", "255")


@pytest.mark.parametrize("value,words", [(1, "--unlabelled none"), (255, "none of its classes")])
def test_a_binary_truth_is_not_scored_against_classes_one_and_two(tmp_path, value, words):
    predicted = result(tmp_path / "a.png", HALVES, **CLASSES)
    truth = saved(tmp_path / "t.png", HALVES % 2 * value)
    with pytest.raises(FlowtexError, match=words):
        run(predicted, truth)
    assert "accuracy  100.00% of 400" in run(predicted, truth, "--match")


def test_named_shapes_against_a_result_without_names(tmp_path, cli):
    def square(name, x):
        ring = [[x, 0], [x + 5, 0], [x + 5, 5], [x, 5], [x, 0]]
        shape = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "properties": {"class": name}, "geometry": shape}

    shapes = {"type": "FeatureCollection", "features": [square("stone", 15), square("moss", 0)]}
    (truth := tmp_path / "t.geojson").write_text(json.dumps(shapes))
    code, said = cli("evaluate", saved(tmp_path / "a.png", HALVES), truth)
    assert code == 0 and "accuracy  100.00%" in said and "order: 1 moss, 2 stone" in said
    code, said = cli("evaluate", saved(tmp_path / "b.png", HALVES * 50), truth)
    assert code == 2 and "none of its classes (moss, stone)" in said and "--match" in said
