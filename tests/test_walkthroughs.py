"""The walk-throughs' own commands on small made-up data."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import rasterio.warp
import shapely
import tifffile
import zarr
from PIL import Image
from skimage import data, measure

from flowtex.scores import Confusion

PAGES = Path(__file__).parents[1] / "docs/walkthroughs"
HEIGHT, BAND = 192, 128
TRUTH = np.tile(np.repeat([1, 2, 3], BAND), (HEIGHT, 1)).astype(np.uint8)
"""Three upright bands."""
BRIEFLY = "--set", "collages.count=1"
"""These textures are easy, and a full fit would be most of the tests' time."""


def textures():
    """Grey from 0 to 1: brick, grass and gravel, each in its band of `TRUTH`."""
    photographs = [each()[:HEIGHT, : 3 * BAND] for each in (data.brick, data.grass, data.gravel)]
    return np.choose(TRUTH - 1, photographs) / 255


def patches(top):
    """A rectangle inside each band."""
    return [shapely.box(n * BAND + 20, top, (n + 1) * BAND - 20, top + 60) for n in range(3)]


def save_shapes(name, shapes, properties):
    features = [
        {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": table}
        for shape, table in zip(shapes, properties, strict=True)
    ]
    Path(name).write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def column(name, key):
    with Path(name).open(encoding="utf-8-sig") as file:
        return {row["class"]: float(row[key]) for row in csv.DictReader(file)}


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs every command of a page in an empty folder, and gives what they printed."""
    monkeypatch.chdir(tmp_path)

    def follow(page, holdout=True, after_each=lambda arguments: None):
        text, said = (PAGES / page).read_text("utf-8"), ""
        for name, content in re.findall(r"```yaml file=(\S+)\n(.*?)```", text, re.DOTALL):
            Path(name).write_text(content)
        blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        for line in "".join(blocks).splitlines():
            program, *arguments = shlex.split(line)
            if arguments[:2] == ["train", "classify"]:
                arguments += [*BRIEFLY, *["--no-holdout"] * (not holdout)]
            if arguments[:2] == ["train", "detect"]:
                arguments += ["--set", "steps=100", "--no-holdout"]
            code, printed = cli(*arguments)
            assert (program, code) == ("flowtex", 0), f"{line}\n{printed}"
            said += printed
            after_each(arguments)
        return said

    return follow


def test_land_cover(follow, cli):
    names = np.array(["", "crops", "forest", "town"], object)
    utm = {"crs": "EPSG:32633", "count": 1, "nodata": 0}

    def save(name, pixels, size=10, east=0):
        transform = rasterio.Affine(size, 0, 500_000 + east, 0, -size, 4_000_000)
        layout = {"transform": transform, "dtype": pixels.dtype}
        with rasterio.open(name, "w", "GTiff", *pixels.shape[::-1], **utm, **layout) as dataset:
            dataset.write(pixels, 1)

    def degrees(pixels):
        metres = pixels * [10, -10] + [500_000, 4_000_000]
        return np.column_stack(rasterio.warp.transform("EPSG:32633", "EPSG:4326", *metres.T))

    def save_layer(name, shapes, **fields):
        layer = {"crs": "EPSG:4326", "geometry_type": shapes[0].geom_type}
        shapes = shapely.to_wkb(shapely.transform(shapes, degrees))
        pyogrio.raw.write(name, shapes, list(fields.values()), list(fields), **layer)

    reflectance = np.array([[5, 4, 3, 2], [3, 5, 3, 9], [4, 5, 6, 6]])[TRUTH - 1].transpose(2, 0, 1)
    scene = (1000 + 500 * reflectance * textures()).astype(np.uint16)
    clouds = np.full((HEIGHT // 2, 3 * BAND // 2), 4, np.uint8)
    scene[:, -20:], clouds[-10:] = 9000, 9
    Path("east").mkdir()
    for folder, east, order in (".", 0, 1), ("east", 30 * BAND, -1):
        for band, name in enumerate(["B03", "B04", "B08"]):
            save(f"{folder}/{name}.tif", scene[band, :, ::order], east=east)
        save(f"{folder}/B11.tif", scene[3, ::2, :: 2 * order], 20, east)
        save(f"{folder}/SCL.tif", clouds, 20, east)
    save("dem.tif", (100 + np.indices((HEIGHT // 3, BAND))[1] ** 2 / 40).astype(np.float32), 30)
    earlier = np.maximum(TRUTH, 2)
    save("earlier.tif", earlier)
    save_layer("examples.gpkg", shapely.buffer(patches(10), -18), cover=names[1:])
    halves = [shapely.box(0, 0, 1.5 * BAND, 150), shapely.box(1.5 * BAND, 0, 3 * BAND, 150)]
    save_layer("parcels.gpkg", halves, plot=np.array([70, 71]))
    # The ground has woods that the scene does not show, so the map overstates the crops.
    truth = TRUTH.copy()
    truth[80:170, :50] = 2

    def check_points(arguments):
        if arguments[-1] == "points.gpkg":
            about, _, shapes, columns = pyogrio.raw.read("points.gpkg")
            x, y = shapely.get_coordinates(shapely.from_wkb(shapes)).T
            columns[0] = names[truth[((4e6 - y) // 10).astype(int), ((x - 5e5) // 10).astype(int)]]
            layer = {"crs": about["crs"], "geometry_type": "Point", "layer": "points"}
            pyogrio.raw.write("points.gpkg", shapes, columns, about["fields"], **layer)

    printed = follow("land-cover.md", after_each=check_points)

    with rasterio.open("cover.tif") as cover, rasterio.open("confidence.tif") as confidence:
        assert cover.bounds == confidence.bounds and cover.crs.to_epsg() == 32633
        assert (cover.read(1)[:-20] == TRUTH[:-20]).mean() > 0.93
        assert not cover.read(1)[-20:].any() and np.isnan(confidence.read(1)[-20:]).all()
    areas, true_areas = pd.read_csv("areas.csv"), 100 * np.bincount(truth[:-20].ravel())[1:]
    assert areas["class"].tolist() == names[1:].tolist()
    # A class in whose stratum the sample finds no mistake has no margin, so 30 pixels are allowed.
    assert (abs(areas.area - true_areas) < np.maximum(1.5 * areas.area_margin, 3000)).all()
    assert areas.mapped_area[0] - true_areas[0] > areas.area_margin[0]
    assert "forest" in Path("accuracy.html").read_text("utf-8")
    about, _, _, columns = pyogrio.raw.read("parcels-cover.gpkg")
    parcels = pd.DataFrame(dict(zip(about["fields"], columns, strict=True))).set_index("plot")
    assert parcels.majority.to_dict() == {70: "crops", 71: "town"}
    np.testing.assert_allclose(parcels.filter(like="share") * 3, [[2, 1, 0], [0, 1, 2]], atol=0.25)

    assert (tifffile.imread("terrain.tif")[:-20] == TRUTH[:-20]).mean() > 0.93
    assert "drawn from another map" in printed
    assert cli("check", "terrain.yaml")[0] == cli("check", "terrain.ftx")[0] == 0
    both = np.hstack([TRUTH, TRUTH[:, ::-1]])
    assert (tifffile.imread("both.tif")[:-20] == both[:-20]).mean() > 0.93
    assert column("transitions.csv", "share")["2 to crops"] == pytest.approx(1 / 3, abs=0.05)


def test_tissue(follow):
    stains = np.array([[150, 70, 170], [250, 140, 190], [255, 255, 255]])[TRUTH - 1]
    coarse = (stains * np.where(TRUTH == 3, 0.95, 0.5 + textures() / 2)[..., None]).astype(np.uint8)
    layout = {"tile": (256, 256), "compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter("slide.svs") as file:
        header = "Aperio Image Library\nscan|AppMag = 20|MPP = 0.5"
        file.write(coarse.repeat(4, 0).repeat(4, 1), description=header, **layout)
        file.write(coarse[::4, ::4], description="Aperio Image Library\nthumbnail", metadata=None)
        file.write(coarse, description="Aperio Image Library\nlevel", **layout)
    colours = {"Tumor": [200, 0, 0], "Stroma": [150, 200, 150], "Glass": [220, 220, 220]}
    tables = [
        {"objectType": "annotation", "classification": {"name": name, "color": colour}}
        for name, colour in colours.items()
    ]
    save_shapes("annotations.geojson", shapely.transform(patches(30), lambda xy: 4 * xy), tables)
    cores = [shapely.Point(4 * x, 4 * 96).buffer(4 * 60) for x in (64, 256)]
    save_shapes("cores.geojson", cores, [{"objectType": "annotation", "name": n} for n in "AB"])

    follow("tissue.md", holdout=False)

    regions = json.loads(Path("regions.geojson").read_text())["features"]
    for band, table in enumerate(tables[:2]):
        point = shapely.Point(4 * (band + 0.5) * BAND, 4 * 150)
        (under,) = [
            each for each in regions if shapely.geometry.shape(each["geometry"]).contains(point)
        ]
        assert under["properties"]["classification"] == table["classification"]
    each = BAND * HEIGHT * 4
    assert column("areas.csv", "area") == pytest.approx({"Tumor": each, "Stroma": each}, rel=0.15)
    shares = pd.read_csv("cores.csv").pivot(index="zone", columns="class", values="coverage")
    np.testing.assert_allclose(shares[["Tumor", "Stroma"]], [[1, 0], [0, 0.5]], atol=0.1)
    (nest,) = json.loads(Path("nests.geojson").read_text())["features"]
    assert shapely.geometry.shape(nest["geometry"]).area == pytest.approx(4 * each, rel=0.15)
    assert nest["properties"]["measurements"]["area"] == pytest.approx(each, rel=0.15)
    assert tifffile.imread("tissue.ome.tif").shape == TRUTH.shape


def test_micrograph(follow):
    alloy = textures()
    size = {"imagej": True, "resolution": (5, 5), "metadata": {"unit": "um"}}
    tifffile.imwrite("alloy.tif", np.rint(alloy * 4095).astype(np.uint16), **size)
    Image.fromarray(np.rint(alloy * 255).astype(np.uint8)).save("export.png")
    strokes = np.isin(np.arange(HEIGHT) // 4, [8, 24, 40])[:, None]
    inside = np.abs(np.arange(3 * BAND) % BAND - BAND / 2) < 45
    tifffile.imwrite("scribbles.tif", TRUTH * (strokes & inside))
    (names,) = re.findall(
        r"```text file=phases.txt\n(.*?)```",
        (PAGES / "micrograph.md").read_text("utf-8"),
        re.DOTALL,
    )
    Path("phases.txt").write_text(names)

    follow("micrograph.md", holdout=False)

    assert Confusion.of(np.array(Image.open("segments.png")), TRUTH).matched().accuracy > 0.85
    phases = zarr.open("phases.ome.zarr", mode="r")["0"][:]
    assert (phases == TRUTH).mean() > 0.9
    assert (np.array(Image.open("export-phases.png")) == phases).mean() > 0.995
    assert sum(column("fractions.csv", "area").values()) == pytest.approx(TRUTH.size * 0.2**2)
    assert list(column("fractions.csv", "share")) == names.split()
    islands = pd.read_csv("islands.csv")
    assert islands["area"].max() == pytest.approx(BAND * HEIGHT * 0.2**2, rel=0.15)
    assert islands["pixels"].min() >= 30 and set(islands["class"]) == {"martensite"}


def test_positive_fraction(follow):
    examples = runpy.run_path(str(PAGES.parent / "pictures/example_files.py"))
    examples["write_slide"](Path())
    Path("nuclei.tif").unlink()
    follow("positive-fraction.md")
    numbers, _, dab = examples["nuclei"]((288, 432))
    centres = shapely.points([each.centroid[::-1] for each in measure.regionprops(numbers)])
    found = pd.read_csv("fractions.csv").set_index(["zone", "class"])
    for region in json.loads(Path("regions.geojson").read_text())["features"]:
        positive = dab[shapely.geometry.shape(region["geometry"]).contains(centres)] > 0
        rows = found.loc[region["properties"]["name"]]
        # With so little training, the detector misses up to a tenth of the crowded nuclei.
        assert rows["count"].sum() == pytest.approx(len(positive), rel=0.15, abs=2)
        assert rows["share"]["positive"] == pytest.approx(positive.mean(), abs=0.06)
