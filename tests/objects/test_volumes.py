"""Objects in a volume, against scikit-image and SciPy, in blocks that most of them cross."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from scipy import ndimage
from skimage import measure
from skimage.segmentation import clear_border

import flowtex
from flowtex_nodes.objects.borders import object_borders
from flowtex_nodes.objects.watershed import distances

THEIRS = {
    "pixels": "num_pixels",
    "volume": "area",
    "diameter": "equivalent_diameter_area",
    "z": "centroid-0",
    "y": "centroid-1",
    "x": "centroid-2",
    "major_axis": "axis_major_length",
    "mean_grey": "intensity_mean",
}


def saved(name, data, spacing=(1, 1, 1)):
    facts = {"axes": "TZYX"[-data.ndim :], "spacing": spacing[0], "unit": "um"}
    resolution = 1 / spacing[2], 1 / spacing[1]
    tifffile.imwrite(name, data, imagej=True, resolution=resolution, metadata=facts)
    return name


def table(labels, params=None, **options):
    return flowtex.load("measure", params).table(labels, **options)


def balls(shape, spacing, *spheres):
    places = np.indices(shape).T * spacing
    inside = [radius >= np.linalg.norm(places - centre, axis=-1).T for *centre, radius in spheres]
    return np.any(inside, axis=0).astype(np.uint8)


@pytest.mark.parametrize(
    ("seed", "side", "spacing", "neighbours"),
    [
        (0, 128, (1, 1, 1), 4),
        (1, 7, (2, 0.5, 0.5), 6),
        (2, 8, (0.2, 0.5, 0.5), 26),
        (3, 5, (3, 0.5, 0.25), 8),
    ],
)
def test_objects_agree_with_regionprops(blobs, blocks, seed, side, spacing, neighbours):
    blocks(side)
    labels = blobs(seed, (13, 19, 22), 0.6) * (blobs(seed + 9, (13, 19, 22), 0.6) == 0)
    image = np.random.default_rng(seed).integers(0, 4096, labels.shape, np.uint16)
    saved("a.tif", labels, spacing), saved("image.tif", image, spacing)
    pipeline = flowtex.load("measure", {"neighbours": neighbours})
    found = pipeline.table("a.tif", inputs={"image": "image.tif"}, tile=9 + seed)
    numbers = pipeline.run("a.tif")["numbers"].values
    regions = measure.label(labels, connectivity=1 if neighbours in (4, 6) else 3)
    assert len(set(zip(numbers.flat, regions.flat, strict=True))) == regions.max() + 1
    assert found["id"].tolist() == list(range(1, regions.max() + 1))

    asked = {name.partition("-")[0] for name in THEIRS.values()} | {"inertia_tensor_eigvals"}
    expected = measure.regionprops_table(numbers, image, asked, spacing=spacing)
    for ours, theirs in THEIRS.items():
        np.testing.assert_allclose(found[ours], expected[theirs], 1e-6, 1e-5, err_msg=ours)
    # `axis_minor_length` is this, but raises an error if rounding makes it negative.
    a, b, c = (expected[f"inertia_tensor_eigvals-{n}"] for n in range(3))
    np.testing.assert_allclose(found["minor_axis"], np.sqrt(abs(10 * (b + c - a))), atol=1e-5)
    assert (
        found["on_edge"].tolist()
        == np.isin(found["id"], clear_border(numbers), invert=True).tolist()
    )
    assert "area" not in found and set(found["unit"]) == {"micrometer"}


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (1.5, 0.5, 0.5), (0.25, 0.5, 0.5)])
def test_the_surface_of_a_ball(blocks, spacing):
    blocks(20)
    shape = np.int64(np.divide(24, spacing))
    row = table(saved("a.tif", balls(shape, spacing, (12.1, 11.8, 12.2, 10)), spacing)).iloc[0]
    assert row.surface == pytest.approx(400 * np.pi, rel=0.02)
    assert [row.diameter, row.major_axis, row.minor_axis] == pytest.approx([20] * 3, rel=0.01)


def test_objects_that_touch_each_have_their_whole_surface():
    ids = np.zeros((8, 8, 12), np.uint32)
    ids[2:6, 2:6, 2:6], ids[2:6, 2:6, 6:10] = 1, 2
    both, alone = (
        object_borders(xr.DataArray(each, dims=("z", "y", "x"))).length for each in (ids, ids % 2)
    )
    assert both.sum() == pytest.approx(2 * float(alone.sum()))


def test_frames_are_apart_and_planes_can_be(blobs):
    frames = np.stack([blobs(seed, (4, 12, 15)) for seed in range(2)])
    found = table(saved("a.tif", frames))
    for t, rows in found.groupby("t"):
        assert len(rows) == measure.label(frames[t], connectivity=1).max()
    flat = table(saved("b.tif", frames[0]), by_plane=True)
    for z, rows in flat.groupby("z"):
        assert rows["area"].tolist() == table(frames[0, z])["area"].tolist()


@pytest.mark.parametrize("suffix", ["tif", "ome.tif", "zarr", "ome.zarr"])
def test_a_written_volume_is_a_volume_again(blobs, suffix):
    saved("a.tif", blobs(0, (6, 12, 15)), (1.5, 0.25, 0.25))
    flowtex.load("measure").write("a.tif", f"b.{suffix}", "things")
    pd.testing.assert_frame_equal(table(f"b.{suffix}"), table("a.tif"), check_dtype=False)


def test_each_class_in_each_zone(blobs, blocks):
    blocks(8)
    labels, zones = blobs(0, (9, 12, 15)), blobs(1, (9, 12, 15), 3)
    inputs = {"zones": saved("zones.tif", zones, (2, 0.5, 0.5))}
    found = table(saved("a.tif", labels, (2, 0.5, 0.5)), inputs=inputs)
    assert len(found) == 4 and set(found["unit"]) == {"cubic micrometer"}
    for row in found.to_dict("records"):
        assert row["volume"] == ((zones == row["zone"]) & (labels == row["class"])).sum() / 2


@pytest.mark.parametrize("aspect", [1, 2.5])
def test_distances_are_euclidean(blobs, aspect):
    ids = blobs(0, (12, 25, 31), 3).astype(np.uint32)
    each = [ndimage.distance_transform_edt(ids == n, (aspect, 1, 1)) for n in (1, 2)]
    found = distances(ids, np.float32([aspect, 1, 1]), 6)
    np.testing.assert_allclose(found, np.minimum(sum(each), 6), rtol=1e-6)


@pytest.mark.parametrize("aspect", [1, 2.5])
@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0, 1), (0.6, 0.64, 0.48)])
def test_two_balls_are_cut_at_their_neck(blocks, aspect, direction):
    spacing, step = (aspect, 1, 1), 9.5 * np.array(direction)
    labels = balls((int(48 / aspect), 48, 48), spacing, (*24 - step, 12), (*24 + step, 12))
    labels[tuple(np.int64((24 - step) / spacing))] = 0
    saved("a.tif", labels, spacing)
    found = table("a.tif", {"split": True}, cache=False)
    assert (len(table("a.tif")), len(found), found["pixels"].sum()) == (1, 2, labels.sum())
    assert found["pixels"].iloc[0] == pytest.approx(found["pixels"].iloc[1], rel=0.15)
    blocks(24)
    in_blocks = table("a.tif", {"split": True}, cache=False)
    assert sorted(in_blocks["pixels"]) == sorted(found["pixels"])
