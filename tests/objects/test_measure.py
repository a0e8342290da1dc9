"""The graph `measure`, against scikit-image, pyproj and the polygons that it writes."""

import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
import tifffile
import xarray as xr
from PIL import Image
from rasterio.features import rasterize
from skimage import draw, measure

import flowtex
from flowtex.contract.window import Box
from flowtex.graph import archive
from flowtex_nodes.objects.tables import measure_objects

THEIRS = {
    "pixels": "num_pixels",
    "area": "area",
    "diameter": "equivalent_diameter_area",
    "y": "centroid-0",
    "x": "centroid-1",
    "major_axis": "axis_major_length",
    "minor_axis": "axis_minor_length",
    "eccentricity": "eccentricity",
    "perimeter": "perimeter",
}
HEADER = "id,class,pixels,area,diameter,perimeter,y,x,major_axis,minor_axis,eccentricity,on_edge"


def table(labels, params=None, **options):
    return flowtex.load("measure", params).table(labels, **options)


def assert_agrees(found, labels, image=None, spacing=(1, 1)):
    columns = {n: c for n, c in THEIRS.items() if n != "perimeter" or spacing[0] == spacing[1]}
    asked = {column.partition("-")[0] for column in columns.values()}
    if image is not None:
        asked.add("intensity_mean")
        columns["mean_grey"] = "intensity_mean"
    regions = measure.label(labels, connectivity=1)
    expected = pd.DataFrame(measure.regionprops_table(regions, image, asked, spacing=spacing))
    expected = expected.rename(columns={theirs: ours for ours, theirs in columns.items()})
    boxes = measure.regionprops(regions)
    expected["class"] = [labels[tuple(each.coords[0])] for each in boxes]
    expected["on_edge"] = [
        0 in b.bbox[:2] or any(np.equal(b.bbox[2:], labels.shape)) for b in boxes
    ]
    found, expected = (
        each.loc[each.round(5).sort_values(["y", "x", "pixels"]).index]
        for each in (found, expected)
    )
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-6, 1e-5, err_msg=name)


@pytest.mark.parametrize(("seed", "side"), [(0, 1024), (1, 16), (2, 23)])
def test_objects_are_whole_across_blocks(blobs, blocks, seed, side):
    blocks(side)
    labels, image = blobs(seed), np.random.default_rng(seed).integers(0, 4096, (70, 90), np.uint16)
    found = table(labels, inputs={"image": image})
    assert found["id"].tolist() == list(range(1, len(found) + 1))
    assert_agrees(found, labels, image)
    numbers = flowtex.load("measure").run(labels, tile=31)["numbers"].values
    np.testing.assert_array_equal(np.bincount(numbers.ravel())[1:], found["pixels"])


def test_the_nuclei_suite_at_any_tile(shared):
    for path in sorted((shared / "suites/nuclei/labels").iterdir())[:3]:
        found = table(path, {"classes": 2})
        assert_agrees(found, np.where(np.array(Image.open(path)) == 2, 2, 0))
        pd.testing.assert_frame_equal(table(path, {"classes": 2}, tile=50, cache=False), found)


@pytest.mark.parametrize("spacing", [(0.25, 0.25), (0.5, 0.2)])
def test_physical_units(blobs, spacing):
    size = {"resolution": (1 / spacing[1], 1 / spacing[0]), "metadata": {"unit": "um"}}
    tifffile.imwrite("a.tif", blobs(3), imagej=True, **size)
    found = table("a.tif")
    assert set(found["unit"]) == {"micrometer"}
    assert_agrees(found, blobs(3), spacing=spacing)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", (2e-4, 0, 10, 0, -1e-4, 60)),
        ("EPSG:3857", (20, 0, 1e6, 0, -20, 8e6)),
        ("EPSG:2264", (30, 0, 2e6, 0, -30, 7e5)),
    ],
)
def test_a_round_pond_is_round_on_any_map(crs, transform):
    transform = rasterio.Affine(*transform)
    x, y = transform @ tuple(np.indices((150, 150))[::-1] + 0.5)
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
    middle = (np.full_like(x, each) for each in to_degrees(x[75, 75], y[75, 75]))
    pond = pyproj.Geod(ellps="WGS84").inv(*middle, *to_degrees(x, y))[2] < 500
    with rasterio.open("a.tif", "w", "GTiff", 150, 150, 1, crs, transform, "uint8") as file:
        file.write(pond.astype(np.uint8), 1)
    row = table("a.tif").iloc[0]
    assert row["unit"] == "meter"
    assert [row.diameter, row.major_axis, row.minor_axis] == pytest.approx([1000] * 3, rel=0.01)
    assert row.perimeter == pytest.approx(1000 * np.pi, rel=0.05)
    assert (row.x, row.y) == pytest.approx((x[75, 75], y[75, 75]), abs=transform.a / 10)


def test_no_objects_give_a_header_and_empty_layers(cli):
    tifffile.imwrite("a.tif", np.zeros((20, 30), np.uint8))
    for name in ("a.csv", "a.geojson", "a.gpkg"):
        code, said = cli("run", "measure", "a.tif", "-o", name)
        assert code == 0, said
    assert Path("a.csv").read_text().split() == [f"{HEADER},unit"]
    assert (
        pyogrio.read_info("a.geojson")["features"] == pyogrio.read_info("a.gpkg")["features"] == 0
    )


def test_a_mask_cuts_objects_and_marks_them():
    labels, mask = np.zeros((20, 30), np.uint8), np.ones((20, 30), np.uint8)
    labels[2:6, 2:6] = labels[10:14, 20:28] = labels[2:4, 26:28] = 7
    mask[:, 25:] = 0
    found = table(labels, mask=mask)
    assert found[["pixels", "on_edge"]].values.tolist() == [[16, False], [20, True]]


def test_an_image_of_numbered_objects_keeps_their_numbers():
    labels = (np.arange(1, 601).reshape(20, 30) * 1000).repeat(2, 0).repeat(2, 1)
    tifffile.imwrite("a.tif", labels.astype(np.int32))
    assert table("a.tif")["class"].tolist() == list(range(1000, 600_001, 1000))
    tifffile.imwrite("b.tif", (labels - 2000).astype(np.int32))
    with pytest.raises(flowtex.FlowtexError, match="below 0"):
        table("b.tif")
    assert len(table("b.tif", nodata=-1000)) == 598
    tifffile.imwrite("c.tif", np.uint8([[1, 255, 2]]))
    assert table("c.tif", nodata=255)["class"].tolist() == [1, 2]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_outlines_carry_their_rows(blobs, blocks, cli, suffix):
    blocks(32)
    tifffile.imwrite("a.tif", blobs(4))
    for name in ("a.csv", f"a.{suffix}", f"b.{suffix}", f"b.{suffix}"):
        code, said = cli("run", "measure", "a.tif", "-o", name)
        assert code == 0, said
    assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()
    about, _, geometries, fields = pyogrio.raw.read(f"a.{suffix}")
    found, shapes = dict(zip(about["fields"], fields, strict=True)), shapely.from_wkb(geometries)
    rows = pd.read_csv("a.csv").set_index("id", drop=False).loc[found["id"]]
    assert len(rows) == rows["id"].max() and shapely.is_valid(shapes).all()
    for name in HEADER.split(","):
        np.testing.assert_allclose(found[name].astype(float), rows[name], atol=1e-9, err_msg=name)
    np.testing.assert_array_equal(shapely.area(shapes), rows["pixels"])
    centres = shapely.get_coordinates(shapely.centroid(shapes))
    centres[:, 1] *= -1 if suffix == "gpkg" else 1  # QGIS hangs a picture below y = 0.
    np.testing.assert_allclose(centres - 0.5, rows[["x", "y"]], atol=1e-6)
    if suffix == "geojson":
        first = json.loads(Path("a.geojson").read_text())["features"][0]["properties"]
        assert (first["objectType"], first["measurements"]["area"]) == ("detection", first["area"])


def save_zones(path, shapes, **fields):
    columns = [np.array(values) for values in fields.values()]
    columns = [each.astype(object) if each.dtype.kind == "U" else each for each in columns]
    kind = {"geometry_type": "Polygon", "crs": "EPSG:32633"}
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(fields), **kind)


@pytest.fixture
def farm():
    """Class 1 in the left 30 columns, a patch of class 2, and pixels of 10 m."""
    labels = np.zeros((40, 60), np.uint8)
    labels[:, :30], labels[10:20, 36:46] = 1, 2
    transform = rasterio.Affine(10, 0, 500_000, 0, -10, 400)
    with rasterio.open("a.tif", "w", "GTiff", 60, 40, 1, "EPSG:32633", transform, "uint8") as file:
        file.write(labels, 1)
    return [shapely.box(500_000 + 200 * n, 0, 500_200 + 200 * n, 400) for n in range(3)]


@pytest.mark.parametrize("zones", ["zones.gpkg", "zones.shp", "zones.geojson"])
def test_each_class_in_each_zone(farm, blocks, cli, zones):
    blocks(16)
    save_zones(zones, farm, name=["=west", "mid", "mid"], area=[1.5, 2, 3], plot=[90001, 5, 5])
    code, said = cli("run", "measure", "a.tif", "--input", f"zones={zones}", "-o", "a.csv")
    assert (code, "overlap" in said) == (0, False), said
    found = pd.read_csv("a.csv")
    assert found["zone"].tolist() == ["'=west"] * 2 + ["mid"] * 4
    assert found["zone_plot"].tolist() == [90001] * 2 + [5] * 4
    assert found["area"].tolist() == [80_000, 0, 40_000, 4_000, 0, 6_000]
    assert found["share"].tolist() == pytest.approx([1, 0, 10 / 11, 1 / 11, 0, 1])
    assert found["coverage"].tolist() == [1, 0, 0.5, 0.05, 0, 0.075]
    objects = table("a.tif", output="objects", inputs={"zones": zones})
    assert objects["zone_area"].tolist() == [1.5, 3]


def test_zones_from_a_raster_with_the_bands_means(blobs):
    labels, zones, image = blobs(5), blobs(6, sigma=9) * 3, blobs(7).astype(np.float32)
    found = table(labels, inputs={"zones": zones, "image": image})
    assert len(found) == 4
    for row in found.to_dict("records"):
        chosen = (zones == row["zone"]) & (labels == row["class"])
        assert row["pixels"] == chosen.sum()
        assert row["coverage"] == pytest.approx(chosen.sum() / (zones == row["zone"]).sum())
        assert row["mean_grey"] == pytest.approx(image[chosen].mean())


def test_worker_processes_give_the_same_table(farm):
    save_zones("zones.gpkg", farm, name=list("abc"))
    options = {"inputs": {"zones": "zones.gpkg"}, "min_area": "0.5ha", "cache": False}
    there = table("a.tif", output="objects", scheduler="processes", workers=1, **options)
    pd.testing.assert_frame_equal(there, table("a.tif", output="objects", **options))


def test_a_stack_is_cleaned_and_measured_plane_by_plane(blobs):
    planes = np.stack([blobs(8), blobs(9)])
    tifffile.imwrite("a.tif", planes, imagej=True, metadata={"axes": "ZYX"})
    for z, found in table("a.tif", min_area=20).groupby("z"):
        assert found["pixels"].tolist() == table(planes[z], min_area=20)["pixels"].tolist()


def test_zones_that_miss_the_image_are_told(farm, cli):
    save_zones("z.gpkg", [*farm, shapely.box(0, 0, 100, 100)], name=list("abcd"))
    code, said = cli("run", "measure", "a.tif", "--input", "zones=z.gpkg", "-o", "a.csv")
    assert code == 0 and "1 outside the image" in said


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_a_pixel_counts_for_every_zone_around_it(farm, scheduler):
    centres = np.random.default_rng(0).uniform([500_000, 0], [500_600, 400], (12, 2))
    buffers = shapely.buffer(shapely.points(centres), 123.4)
    zones = [*farm, farm[1].buffer(-50), *buffers, buffers[0], buffers[1] - buffers[1].buffer(-40)]
    save_zones("z.gpkg", zones, name=[f"zone {n}" for n in range(len(zones))])
    image = np.random.default_rng(1).random((40, 60), np.float32)
    inputs = {"zones": "z.gpkg", "image": image}
    found = table("a.tif", inputs=inputs, scheduler=scheduler, workers=1)
    with rasterio.open("a.tif") as file:
        labels, transform = file.read(1), file.transform
    assert len(found) == 2 * len(zones)
    for row in found.to_dict("records"):
        inside = rasterize([zones[int(row["zone"][5:])]], labels.shape, transform=transform) > 0
        chosen = inside & (labels == row["class"])
        assert row["pixels"] == chosen.sum()
        assert row["coverage"] == pytest.approx(chosen.sum() / inside.sum())
        assert not chosen.any() or row["mean_grey"] == pytest.approx(image[chosen].mean())


def test_an_object_in_nested_zones_has_the_inner_one(farm):
    save_zones("z.gpkg", [shapely.union_all(farm), farm[2].buffer(50)], name=["outer", "inner"])
    found = table("a.tif", output="objects", inputs={"zones": "z.gpkg"})
    assert found["zone"].tolist() == ["outer", "inner"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-o b.tif", ".csv, .geojson or .gpkg"),
        ("--output areas -o b.csv", "--input zones="),
        ("--input zone=a.tif -o b.csv", "zones"),
        ("--input zones=a.tif -o b.gpkg", "Write .csv"),
        ("--set classes=wood -o b.csv", "no names"),
        ("--set classes=1.5 -o b.csv", "name or id"),
    ],
)
def test_mistakes(farm, cli, arguments, words):
    code, said = cli("run", "measure", "a.tif", *arguments.split())
    assert code == 2 and words in said, said


def test_a_picture_in_place_of_labels_is_told(cli):
    tifffile.imwrite("a.tif", np.random.default_rng(0).integers(0, 50, (30, 30), np.uint16))
    assert "holds measurements and not labels" in cli("run", "measure", "a.tif", "-o", "a.csv")[1]


def test_too_many_objects_stop_short_of_the_memory():
    speckle = np.indices((1024, 1024), np.uint16).sum(0, np.uint16) % 2 + 1
    with pytest.raises(flowtex.FlowtexError, match=r"more regions than fit.*at least.*--memory"):
        table(speckle, memory="600MB")


def test_the_table_takes_no_more_memory_than_its_node_declares():
    numbers = np.arange(1, 512**2 + 1, dtype=np.uint32).reshape(512, 512)
    objects = xr.DataArray(numbers, dims=("y", "x"))
    window = flowtex.Window(Box.of(numbers.shape), Box.of(numbers.shape), 1)
    given = objects, objects, 0.0 * objects, 0 * objects, objects > 0
    block = measure_objects.function(*given, window=window)
    tracemalloc.start()
    table = measure_objects.combine(block.assign(key=block["key"] + (n << 50)) for n in range(3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.sizes["row"] == 3 * numbers.size and table.nbytes < 110 * table.sizes["row"]
    assert peak < measure_objects.keeps * 3 * block.nbytes


def test_a_table_is_not_copied_between_steps():
    table = xr.Dataset({"a": ("row", np.arange(4.0)), "b": ("row", np.arange(8)[::2])})
    kept, read = archive.as_stored(table), archive.unpack(io.BytesIO(archive.pack({}, [table])))[0]
    xr.testing.assert_identical(kept, read)
    assert kept["a"].data is table["a"].data and kept["b"].data.flags.c_contiguous


def test_the_rows_of_zeros_count_against_the_memory(blocks):
    blocks(64)  # Each block sees only one of the classes.
    y, x = np.indices((1024, 1024), np.uint16)
    labels, zones = (y // 64 * 16 + x // 64) % 200 + 1, np.uint32(y // 4) * 256 + x // 4 + 1
    with pytest.raises(flowtex.FlowtexError, match=r"more regions than fit.*--memory"):
        table(labels, inputs={"zones": zones}, memory="600MB")


def discs(shape, *circles):
    labels = np.zeros(shape, np.uint8)
    for y, x, radius in circles:
        labels[draw.disk((y, x), radius, shape=shape)] = 1
    return labels


@pytest.mark.parametrize("angle", np.linspace(0, np.pi, 7)[:-1])
def test_two_discs_are_cut_at_their_neck_and_an_ellipse_is_not(angle):
    down, across = 11 * np.sin(angle), 11 * np.cos(angle)
    labels = discs((70, 140), (35 - down, 35 - across, 14), (35 + down, 35 + across, 14))
    labels[draw.ellipse(35, 105, 8, 30, rotation=angle)] = 1
    found = table(labels, {"split": True}).sort_values("x")
    assert (len(table(labels)), len(found), found["pixels"].sum()) == (2, 3, labels.sum())
    assert found["pixels"].iloc[0] == pytest.approx(found["pixels"].iloc[1], rel=0.08)


def test_the_watershed_has_no_seams(blocks):
    circles = np.random.default_rng(0).uniform([0, 0, 5], [150, 200, 11], (90, 3))
    labels = discs((150, 200), *circles)
    pipeline = flowtex.load("measure", {"split": True, "cuts.reach": 40})
    whole = pipeline.run(labels, cache=False)["numbers"].values
    blocks(37)
    tiled = pipeline.run(labels, tile=50, cache=False)["numbers"].values
    assert whole.max() == tiled.max() > 1.5 * measure.label(labels).max()
    assert len(set(zip(whole.flat, tiled.flat, strict=True))) == whole.max() + 1


def test_pinholes_do_not_shatter_an_object():
    labels = discs((120, 200), (60, 60, 45), (60, 135, 45))
    for y, x in np.random.default_rng(0).integers([30, 30], [90, 165], (40, 2)):
        labels[y : y + 1 + y % 2, x : x + 1 + x % 2] = 0
    assert len(table(labels, {"split": True, "cuts.pinhole": 0})) > 12
    found = table(labels, {"split": True})
    assert len(found) == 2 and found["pixels"].sum() == labels.sum()


@pytest.mark.parametrize("seed", range(3))
def test_no_part_under_the_least_area_is_cut_off(blobs, blocks, seed):
    blocks(40)
    labels, params = blobs(seed, sigma=2.5), {"split": True}
    assert table(labels, params)["pixels"].min() < 90
    found = table(labels, params, min_area=90)
    assert found["pixels"].min() >= 90 and len(found) > len(table(labels, min_area=90))


@pytest.mark.parametrize("side", [1024, 16])
def test_a_numbered_object_is_one_row_whatever_its_parts(blocks, cli, side):
    blocks(side)
    y, x = np.indices((96, 96))
    cells = ((y % 24 - 12) ** 2 + (x % 24 - 12) ** 2 <= 49) * (y // 24 * 4 + x // 24 + 1) * 5
    cells[1, 1], cells[90, 1], cells[36, :48] = 80, 5, 0
    tifffile.imwrite("a.tif", cells.astype(np.uint16))
    code, said = cli("run", "measure", "a.tif", "-o", "a.csv")
    assert code == 0 and "16 ids lie in 20 regions" in said, said
    found, asked = pd.read_csv("a.csv"), {name.partition("-")[0] for name in THEIRS.values()}
    expected = measure.regionprops_table(cells, properties=["label", *asked])
    for ours, theirs in (THEIRS | {"class": "label"}).items():
        np.testing.assert_allclose(found[ours], expected[theirs], atol=1e-5, err_msg=ours)
    assert cli("run", "measure", "a.tif", "--output", "numbers", "-o", "b.tif")[0] == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif"), cells // 5)
    assert len(table("a.tif", {"numbered": False})) == 20


def test_a_few_ids_in_a_few_regions_are_classes_and_the_doubt_is_told(cli):
    cells = np.zeros((20, 20), np.uint16)
    cells[:4, :4], cells[8:, :4], cells[:4, 8:12], cells[:4, 14:] = 1, 2, 3, 3
    tifffile.imwrite("a.tif", cells)
    assert "--set numbered=true" in cli("run", "measure", "a.tif", "-o", "a.csv")[1]
    assert len(pd.read_csv("a.csv")) == 4
    assert table("a.tif", {"numbered": True})["pixels"].tolist() == [16, 48, 40]


def test_eight_neighbours_keep_a_thin_fibre_whole(blocks):
    blocks(16)
    fibre = np.pad(np.eye(50, dtype=np.uint8), 7)
    assert len(table(fibre)) == 50
    for min_area, pixels in (None, [50]), (10, [50]), (51, []):
        assert table(fibre, {"neighbours": 8}, min_area=min_area)["pixels"].tolist() == pixels


def test_no_data_in_the_image_changes_a_mean_and_never_a_count():
    labels = discs((30, 60), (15, 15, 8), (15, 45, 8))
    image = np.random.default_rng(0).random(labels.shape, np.float32)
    image[:, 15], image[:, 30:] = np.nan, np.nan
    found = table(labels, inputs={"image": image})
    pd.testing.assert_frame_equal(found.drop(columns="mean_grey"), table(labels))
    expected = [np.nanmean(image[labels > 0]), np.nan]
    np.testing.assert_allclose(found["mean_grey"], expected, rtol=1e-6)


@pytest.mark.parametrize("radius", [4, 12, 50])
def test_with_no_depth_pairs_of_any_size_are_cut_and_rods_are_not(radius):
    pair = discs(
        (3 * radius, 5 * radius), *((1.5 * radius, n * radius, radius) for n in (1.6, 3.4))
    )
    assert len(table(pair)) == 1 and len(table(pair, {"split": True})) == 2
    y, x = np.mgrid[-4 * radius : 4 * radius, -4 * radius : 4 * radius] + 0.3
    turned = [(y + 1j * x) * np.exp(1j * angle) for angle in (0.03, 0.2, 0.5, 0.77)]
    rods = [np.hypot((abs(z.real) - 3 * radius).clip(0), z.imag) < radius / 1.7 for z in turned]
    assert len(table(np.hstack(rods).astype(np.uint8), {"split": True})) == 4
