"""The walk-throughs' own commands on small made-up data."""

import csv
import json
import re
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
from skimage import data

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

    def follow(page, holdout=True):
        blocks = re.findall(r"```sh\n(.*?)```", (PAGES / page).read_text("utf-8"), re.DOTALL)
        said = ""
        for line in "".join(blocks).splitlines():
            program, *arguments = shlex.split(line)
            if arguments[0] == "train":
                arguments += [*BRIEFLY, *["--no-holdout"] * (not holdout)]
            code, printed = cli(*arguments)
            assert (program, code) == ("flowtex", 0), f"{line}\n{printed}"
            said += printed
        return said

    return follow


def test_land_cover(follow):
    reflectance = np.array([[5, 4, 3, 2], [3, 5, 3, 9], [4, 5, 6, 6]])[TRUTH - 1].transpose(2, 0, 1)
    scene = (500 * reflectance * textures()).astype(np.int16)
    scene[:, -20:] = -9999
    transform = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
    profile = {"crs": "EPSG:32633", "transform": transform, "nodata": -9999, "dtype": "int16"}
    with rasterio.open("scene.tif", "w", "GTiff", 3 * BAND, HEIGHT, 4, **profile) as dataset:
        dataset.write(scene)
        bounds = dataset.bounds

    def degrees(pixels):
        metres = pixels * [10, -10] + [500_000, 4_000_000]
        return np.column_stack(rasterio.warp.transform("EPSG:32633", "EPSG:4326", *metres.T))

    names = "crops", "forest", "town"
    for name, top in ("examples", 10), ("checks", 100):
        tables = [{"fid": 1, "cover": name} for name in names]
        save_shapes(f"{name}.geojson", shapely.transform(patches(top), degrees), tables)
    halves = [shapely.box(0, 0, 1.5 * BAND, 150), shapely.box(1.5 * BAND, 0, 3 * BAND, 150)]
    parcels, layer = shapely.to_wkb(shapely.transform(halves, degrees)), {"crs": "EPSG:4326"}
    pyogrio.raw.write(
        "parcels.gpkg", parcels, [np.array([70, 71])], ["plot"], geometry_type="Polygon", **layer
    )

    printed = follow("land-cover.md")

    assert float(re.search(r"accuracy +([\d.]+)%", printed)[1]) > 97
    with rasterio.open("cover.tif") as cover, rasterio.open("confidence.tif") as confidence:
        assert cover.bounds == confidence.bounds == bounds and cover.crs.to_epsg() == 32633
        assert (cover.read(1)[:-20] == TRUTH[:-20]).mean() > 0.93
        assert not cover.read(1)[-20:].any() and np.isnan(confidence.read(1)[-20:]).all()
    each = BAND * (HEIGHT - 20) * 100
    assert column("areas.csv", "area") == pytest.approx(dict.fromkeys(names, each), rel=0.15)
    shares = pd.read_csv("parcels.csv").pivot(index="zone_plot", columns="class", values="share")
    np.testing.assert_allclose(shares.loc[[70, 71]] * 3, [[2, 1, 0], [0, 1, 2]], atol=0.25)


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
        r"```text\n(.*?)```", (PAGES / "micrograph.md").read_text("utf-8"), re.DOTALL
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
