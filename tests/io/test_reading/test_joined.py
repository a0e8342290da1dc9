import numpy as np
import pytest
import rasterio
import tifffile
from rasterio import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

import flowtex
from flowtex.errors import FlowtexError
from flowtex.io.labels import open_labels
from flowtex.io.sources import open_image
from flowtex.io.sources.joined import files_in


def joined(*paths):
    return "+".join(map(str, paths))


def grid(size, left=0, top=0):
    return Affine(size, 0, 500_000 + left, 0, -size, 4_000_000 - top)


def warped(path, onto, resampling):
    """By GDAL."""
    with rasterio.open(path) as source, rasterio.open(onto) as like:
        found = np.full(like.shape, np.nan, np.float32)
        place = {"dst_transform": like.transform, "dst_crs": like.crs, "dst_nodata": np.nan}
        reproject(rasterio.band(source, 1), found, resampling=resampling, **place)
    return found


def in_degrees(geotiff, like, values, name, **options):
    with rasterio.open(like) as dataset:
        size = {"dst_height": values.shape[1], "dst_width": values.shape[2]}
        transform, *_ = calculate_default_transform(
            dataset.crs, "EPSG:4326", dataset.width, dataset.height, *dataset.bounds, **size
        )
    return geotiff(values, name, crs="EPSG:4326", transform=transform, **options)


def test_bands_of_other_resolutions_come_onto_the_first_grid(read, geotiff, noise):
    ten = geotiff(noise(1, 60, 80, dtype="uint16"), "T33_B02_10m.tif")
    twenty = geotiff(noise(1, 30, 40, dtype="uint16"), "T33_B8A_20m.tif", transform=grid(20))
    five = geotiff(fine := noise(1, 120, 160, dtype="int16"), "T33_dem.tif", transform=grid(5))
    pixels, valid, info = read(joined(ten, twenty, five))
    assert (info.channels, info.dtype) == (("B02", "B8A", "dem"), np.int32)
    assert valid.all() and info.placement == open_image(ten).info.placement
    np.testing.assert_array_equal(pixels[0], tifffile.imread(ten))
    np.testing.assert_allclose(pixels[1], warped(twenty, ten, Resampling.bilinear), atol=1)
    np.testing.assert_allclose(pixels[2], fine.reshape(60, 2, 80, 2).mean((1, 3)), atol=0.51)
    chosen, _, info = read(joined(ten, twenty, five), bands=("b8a", "1"), pixel_size=20)
    assert (info.channels, info.dtype) == (("B8A", "B02"), np.uint16)
    np.testing.assert_array_equal(chosen[0], tifffile.imread(twenty))


def test_another_crs_agrees_with_gdal_and_holes_do_not_bleed(read, geotiff, noise):
    first = geotiff(noise(1, 90, 110), transform=grid(10, left=200_000))
    heights = np.add(*np.indices((1, 30, 40), np.float32)[1:]) + 100
    heights[:, 10:14, 10:14] = -9999
    dem = in_degrees(geotiff, first, heights, "dem.tif", nodata=-9999)
    pixels, valid, info = read(joined(first, dem))
    expected = warped(dem, first, Resampling.bilinear)
    assert info.dtype == np.float32 and 0 < np.mean(~valid) < 0.05
    assert np.mean(valid == np.isnan(expected)) < 0.002
    both = valid & ~np.isnan(expected)
    np.testing.assert_allclose(pixels[1][both], expected[both], atol=0.05)


def test_what_a_file_does_not_cover_is_no_data(read, geotiff, noise):
    first, data = geotiff(noise(1, 20, 30)), noise(1, 20, 30)
    pixels, valid, _ = read(joined(first, geotiff(data, "east.tif", transform=grid(10, 100))))
    assert valid[:, 10:].all() and not valid[:, :10].any()
    np.testing.assert_array_equal(pixels[1, :, 10:], data[0, :, :20])
    with pytest.raises(FlowtexError, match="do not overlap"):
        open_image(joined(first, geotiff(data, "far.tif", transform=grid(10, 9000))))


def test_a_fill_of_zero_is_judged_on_the_bands_and_not_on_the_heights(read, geotiff):
    red = geotiff(np.uint16([[[0, 0, 5]]]), "red.tif")
    nir = geotiff(np.uint16([[[0, 7, 5]]]), "nir.tif")
    dem = geotiff(np.float32([[[9, 9, 0]]]), "dem.tif")
    assert read(joined(red, nir, dem), nodata=0)[1].tolist() == [[False, True, True]]


def test_plain_files_must_cover_the_same_area(read, tmp_path, noise):
    for name, side, resolution in ("a", 40, 2e4), ("b", 20, 1e4), ("c", 39, 2e4):
        size = {"resolution": (resolution,) * 2, "resolutionunit": "centimeter"}
        tifffile.imwrite(tmp_path / f"{name}.tif", noise(side, side), **size)
    assert read(joined(tmp_path / "a.tif", tmp_path / "b.tif"))[0].shape == (2, 40, 40)
    with pytest.raises(FlowtexError, match="39 x 39 pixels"):
        open_image(joined(tmp_path / "a.tif", tmp_path / "c.tif"))


def test_a_plus_in_a_name_joins_nothing(tmp_path):
    (tmp_path / "a.tif+b.tif").touch()
    assert files_in("a.tif+b.tif", tmp_path) == ["a.tif+b.tif"]
    assert files_in("CD3+ 0.5+.tif + s.zarr/0+x.jp2") == ["CD3+ 0.5+.tif", "s.zarr/0", "x.jp2"]
    assert files_in("a.tif+") == ["a.tif+"]
    signed = "https://example.org/a.tif?key=b.cd+ef"
    assert files_in(f"{signed}+{signed}") == [signed, signed]


def test_a_model_follows_the_names_of_the_files(geotiff, noise, tmp_path):
    (tmp_path / "g.yaml").write_text(
        "flowtex: 1\noutputs: {labels: best}\nnodes:\n  all: {use: stack, in: {image: image}}\n"
        "  net: {use: perceptron, in: {features: all, labels: labels}}\n"
        "  best: {use: argmax, in: net}\n"
    )
    truth = 1 + (noise(1, 30, 30) > 127).astype(np.uint8)
    names = {"B2": truth * 100, "B3": 250 - truth * 100, "B4": truth, "hills": truth, "dale": truth}
    files = {name: geotiff(data, f"scene_{name}.tif") for name, data in names.items()}
    geotiff(truth, "truth.tif")
    (tmp_path / "pairs.csv").write_text(
        "image,labels\nscene_B2.tif+scene_B3.tif+scene_hills.tif,truth.tif\n"
    )
    model = flowtex.load(tmp_path / "g.yaml").train(tmp_path / "pairs.csv", holdout=False)
    for order in ("B3", "hills", "B2"), ("B2", "B3", "dale"):
        found = model.run(joined(*map(files.get, order))).labels
        np.testing.assert_array_equal(found, truth[0])
    with pytest.raises(FlowtexError, match="Say which bands"):
        model.run(joined(files["B2"], files["B4"], files["hills"]))
    with pytest.raises(FlowtexError, match="would write over the input"):
        model.write(joined(files["B2"], files["B3"], files["dale"]), files["B3"], overwrite=True)


def test_a_mask_on_another_grid_takes_the_nearest_id(geotiff, noise):
    image = geotiff(noise(1, 90, 110), transform=grid(10, left=200_000))
    ids = np.kron(1 + noise(1, 4, 5) % 3, np.ones((8, 8), np.uint8))
    mask = in_degrees(geotiff, image, ids, "ids.tif")
    info = open_image(image).info
    (labels,), _ = open_labels([(mask, info)])
    assert (
        np.mean(labels.read(info.box).pixels[0] != warped(mask, image, Resampling.nearest)) < 2e-3
    )
