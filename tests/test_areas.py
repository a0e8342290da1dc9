"""`flowtex sample` and `flowtex evaluate --areas`."""

import json
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import rasterio.warp
import shapely
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

from flowtex.api.options import Options
from flowtex.cli.survey import class_map
from flowtex.cli.survey.design import Avoided, SamplingFrame
from flowtex.estimates import StratifiedSample

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}
PAPER_PIXELS = np.array([200_000, 150_000, 3_200_000, 6_450_000])
PAPER_POINTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
NAMES = {1: "crops", 2: "forêt", 3: "open water"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_map(name, ids, names=None, nodata=0, place=UTM, **layout):
    shape = {"height": ids.shape[0], "width": ids.shape[1], "count": 1, "dtype": ids.dtype}
    with rasterio.open(name, "w", "GTiff", nodata=nodata, **shape, **place, **layout) as dataset:
        dataset.write(ids, 1)
        if names:
            colours = dict.fromkeys(names, "#336699")
            dataset.update_tags(flowtex=json.dumps({"classes": names, "colours": colours}))


def save_points(name, shapes, crs=UTM["crs"], **fields):
    Path(name).unlink(missing_ok=True)
    columns = [np.asarray(each) for each in fields.values()]
    columns = [each.astype(object) if each.dtype.kind == "U" else each for each in columns]
    kind = shapes[0].geom_type
    pyogrio.raw.write(
        name, shapely.to_wkb(shapes), columns, list(fields), geometry_type=kind, crs=crs
    )


def centres(rows, columns):
    return shapely.points(500_015 + 30 * np.asarray(columns), 3_999_985 - 30 * np.asarray(rows))


def points_of(name="points.gpkg", transform=UTM["transform"]):
    about, _, shapes, columns = pyogrio.raw.read(name)
    table = pd.DataFrame(dict(zip(about["fields"], columns, strict=True)))
    xy = shapely.get_coordinates(shapely.from_wkb(shapes))
    rows, columns = rasterio.transform.rowcol(transform, *xy.T)
    return table.assign(row=rows, column=columns)


def fill_in(classes, name="points.gpkg"):
    """Edit the file in place, as QGIS does. Its triggers name functions that GDAL provides."""
    with closing(sqlite3.connect(name)) as file, file:
        for function in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
            file.create_function(f"ST_{function}", 1, lambda _: 0)
        rows = [(each, fid) for fid, each in enumerate(classes, 1)]
        file.executemany("update points set class = ? where fid = ?", rows)


def true_names(truth):
    points = points_of()
    return [NAMES[label] for label in truth[points.row, points.column]]


@pytest.fixture
def estimated(cli):
    def estimated(*arguments):
        code, said = cli("evaluate", *arguments, "--areas", "--json")
        assert code == 0, said
        found = json.loads(said)
        return found | {"classes": pd.DataFrame(found["classes"]).set_index("class")}

    return estimated


@pytest.fixture
def scene(cli):
    """A truth and a map of it that overstates the rare class, with a sample of that map."""
    random = np.random.default_rng(0)
    field, error = ndimage.gaussian_filter(random.normal(size=(2, 300, 400)), (0, 4, 4))
    truth = np.digitize(field / field.std(), [0, 1.3]).astype(np.uint8) + 1
    mapped = np.digitize((field + error / 2) / field.std(), [0.1, 1.1]).astype(np.uint8) + 1
    truth[:20] = mapped[:20] = 0
    save_map("map.tif", mapped, NAMES)
    assert cli("sample", "map.tif", "-o", "points.gpkg")[0] == 0
    return truth, mapped


def test_the_papers_worked_example(cli, estimated):
    ids = np.repeat(np.arange(1, 5, dtype=np.uint8), PAPER_PIXELS).reshape(4000, 2500)
    save_map("map.tif", ids, tiled=True)
    mapped, true = (each.ravel().repeat(PAPER_POINTS.ravel()) for each in np.indices((4, 4)))
    places = (np.cumsum(PAPER_PIXELS) - PAPER_PIXELS)[mapped] + 97 * np.arange(len(mapped))
    save_points("points.gpkg", centres(*np.divmod(places, 2500)), label=true + 1)

    found = estimated("map.tif", "points.gpkg")

    classes = found["classes"]
    assert (classes.area / 10_000).round().tolist() == [21_158, 11_686, 285_770, 581_386]
    assert (classes.area_margin / 10_000).round().tolist() == [6_158, 3_756, 15_510, 16_282]
    assert classes.users_accuracy.round(2).tolist() == [0.88, 0.73, 0.93, 0.96]
    assert classes.producers_accuracy.round(2).tolist() == [0.75, 0.85, 0.93, 0.96]
    assert round(found["overall_accuracy"], 2) == 0.95
    assert found["error_matrix"]["points"] == PAPER_POINTS.tolist()
    assert not classes.too_few_points.any()

    code, said = cli(
        *["evaluate", "map.tif", "points.gpkg", "--areas", "-o", "a.csv", "--report", "a.html"]
    )
    for text in said, Path("a.html").read_text("utf-8"):
        assert code == 0 and "21,158 ± 6,158" in text and "581,386 ± 16,282" in text
    assert_allclose(pd.read_csv("a.csv").area_margin, classes.area_margin)


@pytest.mark.parametrize("seed", range(5))
def test_the_one_estimator_gives_each_of_the_papers_equations(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(0, 9, (4, 4)) + 20 * np.eye(4, dtype=int)
    areas = random.uniform(1, 100, 4)
    mapped, true = (each.ravel().repeat(counts.ravel()) for each in np.indices((4, 4)))
    sample = StratifiedSample(mapped, dict(enumerate(areas)))

    n, weights = counts.sum(1), areas / areas.sum()
    within = counts / n[:, None]
    p = weights[:, None] * within  # equation 4
    spread = within * (1 - within) / (n[:, None] - 1)
    users, producers = np.diag(p) / p.sum(1), np.diag(p) / p.sum(0)  # equations 2 and 3
    overall = p.trace(), 1.96 * np.sqrt(weights**2 @ np.diag(spread))  # equations 1 and 5
    assert_allclose(sample.share(mapped == true, mapped >= 0), overall)
    for j in range(4):
        expected = users[j], 1.96 * np.sqrt(spread[j, j])  # equation 6
        assert_allclose(sample.share(true == j, mapped == j), expected)
        factors = np.where(np.arange(4) == j, 1 - producers[j], producers[j])
        variance = (areas * factors) ** 2 @ spread[:, j] / (areas @ within[:, j]) ** 2  # equation 7
        assert_allclose(sample.share(mapped == j, true == j), (producers[j], 1.96 * variance**0.5))
        share = p[:, j].sum(), 1.96 * np.sqrt(weights**2 @ spread[:, j])  # equations 9 and 10
        assert_allclose(sample.area(true == j), areas.sum() * np.array(share))


@pytest.mark.parametrize("ground", ["equal pixels", "from the equator to 84 degrees north"])
def test_the_margins_of_200_samples_cover_the_true_area_95_times_in_100(scene, ground):
    truth, mapped = (each.copy() for each in scene)
    sizes = np.full(truth.shape, 900.0)
    if ground != "equal pixels":
        truth[:120, ::2] = (
            1  # The map is worse in the north, so a sample by pixels would be biased.
        )
        truth[mapped == 0] = 0
        degrees = rasterio.Affine(0.28, 0, 0, 0, -0.28, 84)
        save_map("map.tif", mapped, place={"crs": "+proj=longlat +R=6371000", "transform": degrees})
        edges = np.sin(np.radians(84 - 0.28 * np.arange(301)))
        sizes[:] = (6371e3**2 * np.radians(0.28) * -np.diff(edges))[:, None]
    frame = SamplingFrame.of(class_map.ClassMap.open("map.tif", Options()), Avoided())
    counts, found = frame.allocation(0.02, 0.8, 50), []
    for seed in range(200):
        strata, rows, columns = frame.draw(counts, seed).T
        sample = StratifiedSample(strata, frame.mapped)
        found.append([sample.area(truth[rows, columns] == label) for label in NAMES])
    values, margins = np.moveaxis(found, -1, 0)
    true_areas = np.bincount(truth.ravel(), sizes.ravel())[1:]

    covered = (np.abs(values - true_areas) <= margins).mean(0)
    assert ((covered >= 0.9) & (covered <= 0.99)).all() and abs(covered.mean() - 0.95) < 0.025
    assert (np.abs(values.mean(0) - true_areas) < 3 * values.std(0) / 200**0.5).all()
    assert abs(frame.mapped[3] - true_areas[2]) > margins[:, 2].mean()  # Counting pixels misses.


@pytest.mark.parametrize("layout", [{"tiled": True}, {"blockysize": 1}])
def test_a_sample_has_its_size_and_spreads_evenly_over_all_windows(cli, layout):
    ids = np.ones((1100, 2200), np.uint8)
    ids[:, 1650:], ids[500:510, 1020:1030], ids[7, 7:10], ids[:5] = 2, 3, 4, 0
    save_map("map.tif", ids, **layout)
    code, said = cli("sample", "map.tif", "-o", "points.gpkg", "--standard-error", 0.01)
    points = points_of()
    assert code == 0 and "1,653 points" in said
    assert points.stratum.value_counts().to_dict() == {1: 1200, 2: 400, 3: 50, 4: 3}
    assert (ids[points.row, points.column] == points.stratum).all()
    assert not points.duplicated(["row", "column"]).any() and points["class"].isna().all()
    assert_allclose(points.stratum_area, 900 * np.bincount(ids.ravel())[points.stratum])
    common = points[points.stratum <= 2]
    quarters = np.histogram2d(common.row, common.column, (2, 4))[0]
    assert np.abs(quarters - 200).max() < 50
    assert points.stratum[:50].nunique() > 1  # The order does not give the class away.


def test_the_seed_alone_decides_and_checked_points_are_never_replaced(cli, scene):
    first = Path("points.gpkg").read_bytes()
    cli("sample", "map.tif", "-o", "points.gpkg")
    cli("sample", "map.tif", "-o", "other.gpkg", "--seed", 1)
    assert Path("points.gpkg").read_bytes() == first
    assert not points_of().equals(points_of("other.gpkg"))
    fill_in(["crops"])
    code, said = cli("sample", "map.tif", "-o", "points.gpkg")
    assert code == 2 and "changed since" in said and points_of()["class"][0] == "crops"


@pytest.mark.parametrize("labels", ["examples.gpkg", "strokes.tif"])
def test_points_keep_away_from_the_training_labels(cli, scene, estimated, labels, monkeypatch):
    monkeypatch.setattr(class_map, "BLOCK", 96)
    drawn = np.zeros_like(scene[0])
    drawn[100:160, 100:200] = 1
    save_map("strokes.tif", drawn)
    save_points(
        "examples.gpkg", [shapely.box(503_000, 3_995_200, 506_000, 3_997_000)], a=[1], b=[2]
    )
    away = "--avoid", labels, "--distance", "0.3km", "--standard-error", 0.005
    assert cli("sample", "map.tif", "-o", "points.gpkg", *away)[0] == 0
    points = points_of()
    assert ndimage.distance_transform_cdt(drawn == 0)[points.row, points.column].min() == 11
    fill_in(true_names(scene[0]))
    (note,) = estimated("map.tif", "points.gpkg")["notes"]
    assert note.startswith(f"{80 * 120 / (280 * 400):.1%} of the map")


@pytest.mark.parametrize("saved_as", ["points.gpkg", "copy.shp", "copy.geojson"])
def test_classes_may_be_typed_and_saved_in_any_way(scene, estimated, saved_as):
    names = true_names(scene[0])
    fill_in(names)
    clean = estimated("map.tif", "points.gpkg")
    assert not clean["notes"]
    spellings = {
        "crops": [" Crops", "1"],
        "forêt": ["FORE\u0302T", "2.0"],
        "open water": ["Open  water "] * 2,
    }
    fill_in([spellings[name][n % 2] for n, name in enumerate(names)])
    if saved_as != "points.gpkg":
        points, short = points_of(), slice(10 if saved_as.endswith("shp") else None)
        xy = shapely.get_coordinates(centres(points.row, points.column))
        degrees = rasterio.warp.transform(UTM["crs"], "EPSG:4326", *xy.T)
        fields = {name[short]: points[name].to_numpy() for name in points.columns[:4]}
        save_points(saved_as, shapely.points(*degrees), "EPSG:4326", **fields)
    typed = estimated("map.tif", saved_as)
    pd.testing.assert_frame_equal(typed["classes"], clean["classes"])


def test_unfilled_points_are_left_out_and_said(cli, scene, estimated):
    code, said = cli("evaluate", "map.tif", "points.gpkg", "--areas")
    assert code == 2 and "no point has its true class yet" in said
    names = true_names(scene[0])
    fill_in([*names[:-3], "", " ", "NULL"])
    found = estimated("map.tif", "points.gpkg")
    assert found["points"] == len(names) - 3 and found["notes"][0].startswith("3 of")
    assert found["classes"].area.sum() == pytest.approx(280 * 400 * 900)


def test_an_unknown_class_is_a_mistake_until_it_is_named(cli, scene, estimated):
    fill_in(["crosp", "=wetland", "=wetland", *true_names(scene[0])[3:]])
    code, said = cli("evaluate", "map.tif", "points.gpkg", "--areas")
    assert code == 2 and "'crosp', at point 1. Did you mean 'crops'?" in said
    assert "'=wetland', at point 2, 3" in said
    fill_in(["<b>"])
    new = "--new-classes", "=Wetland,<b>", "-o", "a.csv", "--report", "a.html"
    row = estimated("map.tif", "points.gpkg", *new)["classes"].loc["=Wetland"]
    assert row.mapped_area == row.producers_accuracy == 0 and np.isnan(row.users_accuracy)
    assert row.area > 0 and row.too_few_points
    assert "'=Wetland" in Path("a.csv").read_text("utf-8")
    assert "&lt;b&gt;" in Path("a.html").read_text("utf-8")


def test_classes_with_too_few_points_are_named(cli, scene, estimated):
    points, names = points_of(), np.array(true_names(scene[0]), object)
    water = np.flatnonzero(points.stratum == 3)
    for kept, note in (5, "too few points for open water"), (1, "few"), (0, "mapped as open water"):
        names[water[kept:]] = None
        fill_in(names)
        found = estimated("map.tif", "points.gpkg", "--report", "a.html")
        row = found["classes"].loc["open water"]
        assert note in " ".join(found["notes"]) and row.too_few_points
        assert np.isnan(row.users_accuracy_margin) == (kept < 2)
        assert np.isnan(row.area) == (kept == 0)


def test_a_sample_of_another_map_keeps_its_own_strata(scene, estimated):
    truth, _ = scene
    fill_in(true_names(truth))
    first = estimated("map.tif", "points.gpkg")
    save_map("perfect.tif", truth, NAMES)
    second = estimated("perfect.tif", "points.gpkg")
    assert "another map" in second["notes"][0] and second["overall_accuracy"] == 1
    columns = ["area", "area_margin"]
    assert_allclose(second["classes"][columns], first["classes"][columns])

    save_map("west.tif", truth[:, :200], NAMES)
    west = estimated("west.tif", "points.gpkg")["classes"]
    assert (np.abs(west.area - west.mapped_area) < 1.5 * west.area_margin).all()


@pytest.mark.parametrize(("nodata", "options"), [(255, []), (None, ["--nodata", 255])])
def test_zero_is_a_class_and_no_data_is_none(cli, estimated, nodata, options):
    ids = np.repeat(np.uint8([0, 0, 1, 255]), 2500).reshape(100, 100)
    save_map("map.tif", ids, nodata=nodata)
    cli("sample", "map.tif", "-o", "points.gpkg", *options)
    fill_in(points_of().stratum.astype(str))
    areas = estimated("map.tif", "points.gpkg", *options)["classes"].area
    assert areas.to_dict() == pytest.approx({"0": 5000 * 900, "1": 2500 * 900})


def test_a_plain_picture_is_sampled_where_qgis_shows_it(cli, scene, estimated):
    Image.fromarray(scene[1][20:]).save("map.png")
    cli("sample", "map.png", "-o", "points.gpkg")
    points = points_of(transform=rasterio.Affine(1, 0, 0, 0, -1, 0))
    fill_in(scene[1][20:][points.row, points.column].astype(str))
    found = estimated("map.png", "points.gpkg")
    assert (found["overall_accuracy"], found["unit"]) == (1, "square pixel")


def test_a_map_of_clusters_is_checked_by_their_numbers(cli, estimated):
    ids = np.repeat(np.uint8([10, 200]), 5000).reshape(100, 100)
    save_map("image.tif", ids)
    nodes = "{grey: {use: luminance, in: image}, halves: {use: otsu, in: grey}}"
    Path("a.yaml").write_text(f"flowtex: 1\nnodes: {nodes}\noutputs: {{out: halves}}\n")
    assert cli("run", "a.yaml", "image.tif", "-o", "map.tif")[0] == 0
    cli("sample", "map.tif", "-o", "points.gpkg")
    fill_in(points_of().stratum.astype(str))
    assert estimated("map.tif", "points.gpkg")["classes"].area.tolist() == pytest.approx(
        [4.5e6] * 2
    )


def test_what_is_no_probability_sample_is_refused(cli, scene):
    places = centres([50, 60, 70], [50, 50, 50])
    files = {
        "no probability sample": (shapely.buffer(places, 90), {}),
        "added by hand": (places, {"stratum": [1, 1, np.nan], "stratum_area": [9, 9, np.nan]}),
        "merged": (places, {"stratum": [1, 1, 1], "stratum_area": [9.0, 9.0, 8.0]}),
        "does not follow the map": (places[[0, 0, 0]], {"stratum": [1, 2, 3]}),
    }
    for cause, (shapes, fields) in files.items():
        save_points("drawn.gpkg", shapes, label=["crops"] * 3, **fields)
        code, said = cli("evaluate", "map.tif", "drawn.gpkg", "--areas")
        assert code == 2 and cause in said
    assert "leave --areas out" in cli("evaluate", "map.tif", "map.tif", "--areas")[1]
    assert "go with --areas" in cli("evaluate", "map.tif", "map.tif", "--report", "a.html")[1]


def test_memory_does_not_follow_the_map(monkeypatch):
    monkeypatch.setattr("flowtex.io.memory.DECODED_BYTES", 0)
    peaks = []
    for rows in (2048, 16_384):
        ids = np.tile(np.arange(2048, dtype=np.uint16) // 700 + 1, (rows, 1)).astype(np.uint8)
        save_map("map.tif", ids, NAMES, tiled=True, compress="deflate")
        tracemalloc.start()
        frame = SamplingFrame.of(class_map.ClassMap.open("map.tif", Options()), Avoided())
        frame.draw(frame.allocation(0.02, 0.8, 50), 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2_000_000
