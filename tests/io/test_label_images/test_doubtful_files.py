"""Files that could be misread without a word are read rightly, or refused with the choice."""

import nibabel
import numpy as np
import pyogrio
import pytest
import rasterio
import roifile
import shapely
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

RANDOM = np.random.default_rng(0)


def numbered(count):
    """Return `count` squares of 25 pixels in a row, on a ground of 0."""
    return np.kron(np.arange(1, count + 1)[None], np.pad(np.ones((5, 5), int), 3)).astype("u2")


def save_zones(name, *boxes, crs="EPSG:32632"):
    shapes = shapely.to_wkb([shapely.box(*box) for box in boxes])
    pyogrio.raw.write(name, shapes, [], [], crs=crs, geometry_type="Polygon")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    "turn",
    [[[0, -1], [1, -1], [2, 1]], [[0, 1], [1, 1], [2, -1]], [[2, -1], [0, 1], [1, -1]]],
)
def test_nifti_labels_in_another_orientation(turn, suffix, measure, refused):
    values, ids = RANDOM.random((8, 8, 8)).astype("f4"), np.zeros((8, 8, 8), "u1")
    ids[1:3, 2:6, :3], ids[5:, :2, 4:7] = 1, 2
    affine = np.diag([0.5, 0.5, 0.5, 1])
    nibabel.save(nibabel.Nifti1Image(values, affine), f"scan{suffix}")
    nibabel.save(nibabel.Nifti1Image(ids, affine), "alike.nii")
    nibabel.save(nibabel.Nifti1Image(ids, affine).as_reoriented(turn), f"turned{suffix}")
    means = [values[ids == n].mean() for n in (1, 2)]
    assert_allclose(measure(f"alike.nii --input image=scan{suffix}")["mean_grey"], means, 1e-5)
    both = f"turned{suffix} --input image=scan{suffix}"
    assert "--orientation upright" in refused(f"run measure {both} -o a.csv")
    assert "scanner's space" in refused(f"evaluate alike.nii turned{suffix}")
    assert "scanner's space" in refused(f"run measure alike.nii --mask turned{suffix} -o a.csv")
    found = measure(f"{both} --orientation upright").sort_values("class")
    assert_allclose(found["mean_grey"], means, 1e-5)
    found = measure(f"alike.nii --mask turned{suffix} --mask-values 2 --orientation upright")
    assert found["pixels"].tolist() == [18]
    assert len(measure(f"{both} --orientation stored")) == 2


def test_nifti_labels_that_lie_elsewhere_are_refused_even_upright(refused):
    ids, moved = np.ones((4, 4, 4), "u1"), np.eye(4)
    moved[2, 3] = 2
    nibabel.save(nibabel.Nifti1Image(ids, np.eye(4)), "scan.nii")
    nibabel.save(nibabel.Nifti1Image(ids, moved), "ids.nii")
    said = refused("run measure ids.nii --input image=scan.nii --orientation upright -o a.csv")
    assert "lie differently" in said


@pytest.mark.parametrize("image", ["floats.tif", "whole.tif", "first.tif+second.tif"])
def test_one_bands_no_data_leaves_the_mean_of_another(image, measure):
    ids = numbered(2)
    bands = RANDOM.integers(1, 999, (2, *ids.shape)).astype("i2")
    bands[1, :5] = bands[1, :, :11] = -9999
    tifffile.imwrite("ids.tif", ids)
    floats = np.where(bands < 0, np.nan, bands).astype("f4")
    tifffile.imwrite("floats.tif", floats, imagej=True, metadata={"axes": "CYX"})
    declared = {"extratags": [(42113, "s", 0, "-9999")], "photometric": "minisblack"}
    tifffile.imwrite("whole.tif", bands, planarconfig="separate", **declared)
    tifffile.imwrite("first.tif", bands[0])
    tifffile.imwrite("second.tif", bands[1], **declared)
    first, second = measure(f"ids.tif --input image={image}").filter(like="mean_").to_numpy().T
    assert_allclose(first, [bands[0][ids == n].mean() for n in (1, 2)])
    assert_allclose(second, [np.nan, np.nanmean(floats[1][ids == 2])], 1e-6)


def test_a_spacing_that_imagej_does_not_store_is_not_known(save, run, measure):
    save.fiji("ids.tif", np.stack([numbered(2)] * 5), "ZYX", microns=0.5)
    assert "each plane is run on its own" in run("run measure ids.tif -o a.csv")
    assert len(measure("ids.tif")) == 10
    assert len(measure("ids.tif --stated-pixel-size 1um,0.5um,0.5um")) == 2


def test_flat_labels_on_a_volume_need_no_voxel_size(save, run):
    tifffile.imwrite("ids.tif", numbered(2))
    save.fiji("volume.tif", np.stack([numbered(2)] * 5), "ZYX", microns=0.5, spacing=2)
    assert "warning" not in run("run measure ids.tif --input image=volume.tif -o a.csv")


@pytest.mark.parametrize("names", ["", "--classes dim,bright"])
def test_a_full_mask_of_small_objects_is_not_taken_for_strokes(names, run, refused):
    objects = np.zeros((80, 80), "u1")
    objects[10:26, 10:26], objects[50:66, 40:56] = 1, 2
    tifffile.imwrite("image.tif", RANDOM.normal(60 + 60 * objects, 8).astype("u1"))
    tifffile.imwrite("full.tif", objects)
    train = f"train quick.yaml --image image.tif --no-holdout -o m.ftx {names} --labels"
    assert "--unlabelled none" in refused(f"{train} full.tif")
    run(f"{train} full.tif --unlabelled 0")
    # The same outlines pass once a class goes on beyond its own.
    objects[objects == 1], objects[70:74, 5:70] = 0, 1
    tifffile.imwrite("strokes.tif", objects)
    run(f"{train} strokes.tif")


@pytest.mark.parametrize(("colour", "classes"), [((0, 0, 255), [0, 1, 2]), ((0, 0, 0), [1, 2])])
def test_a_palette_that_colours_zero_makes_it_a_class(colour, classes, scene, save, measure):
    save.on_a_map("cover.tif", scene.cover - 1)
    with rasterio.open("cover.tif", "r+") as file:
        file.write_colormap(1, {0: colour, 1: (0, 200, 0), 2: (200, 0, 0)})
    assert measure("cover.tif")["class"].tolist() == classes


def test_netcdf_names_its_classes(scene, measure):
    flags = {"flag_values": [0, 1, 2], "flag_meanings": "water forest crop"}
    xr.Dataset({"cover": (("y", "x"), scene.cover - 1, flags)}).to_netcdf("a.nc", engine="h5netcdf")
    assert measure("a.nc")["class"].tolist() == ["water", "forest", "crop"]


def test_numbered_objects_beside_no_data_keep_their_ground(measure, refused):
    for count in 12, 4:
        ids = np.pad(numbered(count), ((0, 4), (0, 0)), constant_values=65_535)
        tifffile.imwrite(f"{count}.tif", ids, extratags=[(42113, "s", 0, "65535")])
    assert measure("12.tif")["class"].tolist() == list(range(1, 13))
    assert "--nodata 0" in refused("run measure 4.tif -o a.csv")
    assert measure("4.tif --nodata 0")["class"].tolist() == [1, 2, 3, 4]
    assert measure("4.tif --set classes=0,1")["class"].tolist() == [0, 1]


def test_no_data_in_a_map_is_never_filled_and_is_an_edge(save, measure):
    cover = np.ones((40, 40), "u1")
    cover[10:30, 10:30], cover[20, 20], cover[12, 12] = 2, 255, 1
    save.on_a_map("cover.tif", cover, nodata=255)
    found = measure("cover.tif --min-area 5")
    assert found["pixels"].tolist() == [1200, 399]
    assert found["on_edge"].all()


def test_no_data_around_objects_is_their_ground(save, measure):
    ids = np.where(numbered(2), numbered(2), 255).astype("u1")
    ids[5, 5], ids[1, 1] = 255, 1
    save.on_a_map("ids.tif", ids, nodata=255)
    found = measure("ids.tif --min-area 3")
    assert found["pixels"].tolist() == [25, 25]
    assert not found["on_edge"].any()


def test_coverage_is_of_the_whole_zone_whatever_hides_it(save, measure):
    cover = np.ones((8, 3000), "u1")
    cover[4:] = 2
    save.on_a_map("whole.tif", cover)
    save.on_a_map("clear.tif", np.broadcast_to(np.arange(3000) < 750, cover.shape).astype("u1"))
    cover[:, 750:] = 255
    save.on_a_map("holed.tif", cover, nodata=255)
    save_zones("zones.gpkg", (600_000, 4_999_920, 630_000, 5_000_000))
    for given in "holed.tif", "whole.tif --mask clear.tif":
        found = measure(f"{given} --input zones=zones.gpkg")
        assert_allclose(found[["share", "coverage"]], [[0.5, 0.125]] * 2)


def test_measurements_are_not_taken_for_labels(refused):
    tifffile.imwrite("image.tif", RANDOM.integers(100, 900, (40, 40)).astype("u2"))
    assert "--input image=image.tif" in refused("run measure image.tif -o a.csv")


def test_shapes_are_measured_on_their_image(save, measure, refused):
    movie = RANDOM.integers(100, 900, (3, 40, 40)).astype("u2")
    save.fiji("movie.tif", movie, "TYX")

    def save_rois(*lefts):
        shape = {"roitype": roifile.ROI_TYPE.RECT, "top": 5, "bottom": 9, "position": 1}
        rois = [roifile.ImagejRoi(left=x, right=x + 10, name=f"at {x}", **shape) for x in lefts]
        roifile.roiwrite("RoiSet.zip", rois, mode="w")

    save_rois(2, 12)
    found = measure("RoiSet.zip --input image=movie.tif")
    assert_array_equal(found["class"], ["at 2", "at 12"] * 3)
    assert_allclose(found["mean_grey"], [f[5:9, x : x + 10].mean() for f in movie for x in (2, 12)])
    assert "--input image=FILE" in refused("run measure RoiSet.zip -o a.csv")
    save_rois(2, 8)
    assert "overlap" in refused("run measure RoiSet.zip --input image=movie.tif -o a.csv")


def test_shapes_that_miss_an_image_with_no_crs_blame_the_image(scene, refused, tmp_path):
    Image.fromarray(scene.cover).save("map.png")
    (tmp_path / "map.pgw").write_text("10\n0\n0\n-10\n600005\n4999995\n")
    save_zones("zones.gpkg", (10, 45, 10.5, 45.5), crs="EPSG:4326")
    said = refused("run measure map.png --input zones=zones.gpkg -o a.csv")
    assert "The image names no CRS" in said
    assert "600000, 5000000" in said


def test_a_coarse_band_file_named_first_is_given_as_the_cause(scene, save, run, refused):
    save.on_a_map("fine.tif", scene.image)
    save.on_a_map("strokes.tif", scene.strokes)
    save.on_a_map("coarse.tif", scene.image[::2, ::2])
    with rasterio.open("coarse.tif", "r+") as file:
        file.transform = file.transform @ rasterio.Affine.scale(2)
    run("train quick.yaml --image fine.tif+coarse.tif --labels strokes.tif --no-holdout -o m.ftx")
    assert "name a finer one first" in refused("run m.ftx coarse.tif+fine.tif -o a.tif")


def test_a_batch_or_a_stack_has_one_rule_for_what_an_object_is(save, measure, refused):
    many, few = numbered(12), np.pad(numbered(4), ((0, 0), (0, 88)))
    few[0, 0] = 2
    tifffile.imwrite("many.tif", many)
    tifffile.imwrite("few.tif", few)
    save.fiji("movie.tif", np.stack([many, few]), "TYX")
    assert "few.tif --set numbered=false" in refused("run measure many.tif few.tif -o a.csv")
    assert "movie.tif t=1 --set numbered=false" in refused("run measure movie.tif -o a.csv")
    assert len(measure("many.tif few.tif --set numbered=true")) == 16
    assert len(measure("movie.tif --set numbered=true")) == 16


def test_an_image_with_no_objects_is_named(run):
    tifffile.imwrite("some.tif", numbered(2))
    tifffile.imwrite("none.tif", numbered(2) * 0)
    assert "none.tif: it has no objects" in run("run measure some.tif none.tif -o a.csv")


def test_only_a_movie_with_no_objects_at_all_is_warned_of(run, save):
    save.fiji("movie.tif", np.stack([numbered(2), numbered(2) * 0]), "TYX")
    assert "no objects" not in run("run measure movie.tif -o a.csv")
    save.fiji("dark.tif", np.stack([numbered(2) * 0] * 2), "TYX")
    said = run("run measure dark.tif --output counts -o b.csv -o c.csv")
    assert said.count("dark.tif: it has no objects") == 1


@pytest.mark.parametrize(("axis", "rows"), [("z", 2), ("wavelength", 10)])
def test_a_wavelength_is_no_depth(axis, rows, measure):
    ids = np.stack([numbered(2)] * 5)
    sizes = dict(zip((axis, "y", "x"), ids.shape, strict=True))
    coords = {dim: (dim, 50.0 * np.arange(size), {"units": "nm"}) for dim, size in sizes.items()}
    xr.Dataset({"ids": (tuple(sizes), ids)}, coords).to_netcdf("a.nc", engine="h5netcdf")
    assert len(measure("a.nc")) == rows
