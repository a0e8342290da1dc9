"""`flowtex mosaic`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.warp
from numpy.testing import assert_array_equal

from flowtex.io.sources import open_image

SCENE = np.random.default_rng(0).integers(1, 4000, (4, 150, 260)).astype(np.uint16)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, pixels, top=0, left=0, size=10, mask=None, scale=None, **profile):
    corner = rasterio.Affine(size, 0, 700_000 + 10 * left, 0, -size, 4_000_000 - 10 * top)
    profile = {"crs": "EPSG:32633", "transform": corner, "dtype": pixels.dtype} | profile
    Path(name).parent.mkdir(exist_ok=True)
    with rasterio.open(name, "w", "GTiff", *pixels.shape[::-1], **profile) as dataset:
        dataset.write(pixels)
        if mask is not None:
            dataset.write_mask(mask)
        if scale:
            dataset.scales = [scale] * len(pixels)


@pytest.fixture
def joined(cli):
    def joined(*arguments):
        code, said = cli("mosaic", *arguments, "-o", "both.vrt")
        assert code == 0, said
        source = open_image("both.vrt")
        pixels, valid = source.read(source.info.box)
        return source, pixels, np.ones(pixels.shape[1:], bool) if valid is None else valid

    return joined


@pytest.mark.parametrize("marked", ["declared", "differently", "nan", "mask", "alpha", "option"])
def test_a_scenes_border_never_hides_its_neighbour(joined, cli, marked):
    whole = {"alpha": SCENE[:3].astype(np.uint8) | 1, "nan": SCENE / np.float32(7)}.get(
        marked, SCENE
    )
    west, east = whole[:, :140, :160].copy(), whole[:, 10:, 100:].copy()
    inside = np.broadcast_to(np.arange(160) >= 30, (140, 160))
    east[:, ~inside] = {"differently": 9999, "nan": np.nan}.get(marked, 0)
    first, second = {
        "declared": ({"nodata": 0}, {"nodata": 0}),
        "differently": ({"nodata": 0}, {"nodata": 9999}),
        "nan": ({"nodata": np.nan}, {"nodata": np.nan}),
        "mask": ({}, {"mask": inside}),
    }.get(marked, ({}, {}))
    if marked == "alpha":
        east = np.concat([east, 255 * inside[None].astype(np.uint8)])
    save("west.tif", west, **first)
    save("east.tif", east, 10, 100, **second)
    if marked == "option":
        assert "Give --nodata 0" in cli("mosaic", "west.tif", "east.tif", "-o", "both.vrt")[1]

    source, pixels, valid = joined("west.tif", "east.tif", *["--nodata", 0] * (marked == "option"))

    covered = np.ones((150, 260), bool)
    covered[:10, 160:] = covered[140:, :130] = False
    assert_array_equal(valid, covered)
    assert_array_equal(pixels[:, valid], whole[:, valid])
    assert source.info.placement == open_image("west.tif").info.placement
    assert source.info.channels == open_image("west.tif").info.channels


def test_band_files_keep_their_names_scales_and_own_no_data(joined):
    heights = np.arange(15 * 26, dtype=np.int16).reshape(1, 15, 26) % 300
    heights[0, 3, 20] = -9999
    for side, left in ("west", 0), ("east", 130):
        for band, name in enumerate(["B04", "B08"]):
            save(f"{side}/{name}.tif", SCENE[[band], :, left : left + 130], 0, left, scale=0.5)
        save(f"{side}/dem.tif", heights[..., left // 10 :][..., :13], 0, left, 100, nodata=-9999)

    source, pixels, valid = joined(
        *(f"{s}/B04.tif+{s}/B08.tif+{s}/dem.tif" for s in ("east", "west"))
    )

    fine = heights[0].repeat(10, 0).repeat(10, 1)
    assert source.info.channels == ("B04", "B08", "dem")
    assert_array_equal(valid, fine != -9999)
    assert_array_equal(pixels[:, valid], np.array([*SCENE[:2] / 2, fine])[:, valid])


@pytest.mark.parametrize("nodata", [0, None])
@pytest.mark.parametrize("resampling", ["nearest", "bilinear"])
def test_a_scene_in_the_next_zone_is_warped_alike_in_any_window(joined, nodata, resampling):
    rows, columns = np.mgrid[:300, :600] + 0.5
    x, y = 160_000 + 10 * columns, 4_004_000 - 10 * rows
    eastings = np.reshape(rasterio.warp.transform(32634, 32633, x.ravel(), y.ravel())[0], x.shape)
    save("west.tif", SCENE[:1], left=-400, nodata=nodata)
    place = {"crs": "EPSG:32634", "transform": rasterio.Affine(10, 0, 160_000, 0, -10, 4_004_000)}
    save("east.tif", (eastings[None] - 690_000).round().astype(np.uint16), nodata=nodata, **place)

    source, pixels, valid = joined("west.tif", "east.tif", "--resampling", resampling)

    expected = np.broadcast_to(6_005 + 10 * np.arange(pixels.shape[2]), valid.shape)
    assert valid[:, 260:].sum() == pytest.approx(300 * 600, rel=0.01)
    assert np.abs(pixels[0] - expected)[:, 260:][valid[:, 260:]].max() <= 6
    with rasterio.open("both.vrt") as dataset:
        for box in source.info.box.tiles(77):
            window = (box.top, box.bottom), (box.left, box.right)
            assert_array_equal(dataset.read(window=window), pixels[:, *box.slices])


def test_a_mosaic_moves_with_its_scenes_and_notices_a_changed_one(joined, tmp_path):
    save("west.tif", SCENE)
    save("scenes/east & more.tif", SCENE, 0.5, 260)
    source, pixels, _ = joined("west.tif", "scenes/east & more.tif")
    before = source.fingerprint()
    shutil.copytree(tmp_path, copy := tmp_path.with_name(f"{tmp_path.name}-moved"))
    save("scenes/east & more.tif", SCENE // 2, 0.5, 260)
    assert open_image("both.vrt").fingerprint() != before
    assert_array_equal(open_image(copy / "both.vrt").read(source.info.box).pixels, pixels)


def test_scenes_that_do_not_go_together_are_refused(cli):
    for name in "a_B3", "a_B4", "b_B3", "b_B4":
        save(f"{name}.tif", SCENE[:1])
    save("bytes.tif", SCENE[:1].astype(np.uint8))
    save("scaled.tif", SCENE[:1], scale=2)
    save("nowhere.tif", SCENE[:1], crs=None)
    for cause, scenes in {
        "same order": ["a_B3.tif+a_B4.tif", "b_B4.tif+b_B3.tif"],
        "same bands": ["a_B3.tif+a_B4.tif", "b_B3.tif"],
        "as uint8": ["a_B3.tif", "bytes.tif"],
        "scale 2": ["a_B3.tif", "scaled.tif"],
        "no CRS": ["a_B3.tif", "nowhere.tif"],
    }.items():
        code, said = cli("mosaic", *scenes, "-o", "both.vrt")
        assert code == 2 and cause in said
    assert not Path("both.vrt").exists()


def test_maps_that_number_their_classes_differently_are_refused(cli):
    save("ids.tif", (SCENE[:1] % 2 + 1).astype(np.uint8), nodata=0)
    save("other.tif", (SCENE[:1] % 3 + 1).astype(np.uint8), nodata=0)
    for name, after in ("a.tif", "ids.tif"), ("b.tif", "ids.tif"), ("c.tif", "other.tif"):
        assert cli("run", "change", "ids.tif", "--input", f"after={after}", "-o", name)[0] == 0
    assert cli("mosaic", "a.tif", "b.tif", "ids.tif", "-o", "alike.vrt")[0] == 0
    code, said = cli("mosaic", "a.tif", "c.tif", "-o", "mixed.vrt")
    assert code == 2 and "c.tif has '1 to 3' as class 3, but a.tif has '2 to 1'" in said
    assert not Path("mixed.vrt").exists()


def test_training_and_mapping_on_a_mosaic_leave_no_join(cli, joined, mosaic):
    image, labels = np.moveaxis(mosaic[0], -1, 0), mosaic[1][None]
    save("whole.tif", image)
    save("west.tif", image[..., :100])
    save("east.tif", image[..., 80:], 0, 80)
    save("labels.tif", labels)
    joined("west.tif", "east.tif", "--nodata", "none")
    maps = []
    for name in "whole.tif", "both.vrt":
        training = "--image", name, "--labels", "labels.tif", "--no-holdout"
        assert cli("train", "classify", *training, "-o", "m.ftx")[0] == 0
        assert cli("run", "m.ftx", name, "--output", "confidence", "-o", "out.tif")[0] == 0
        with rasterio.open("out.tif") as dataset:
            maps.append(dataset.read())
    assert_array_equal(*maps)
