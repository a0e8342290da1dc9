"""A random labelled scene, saved in a random way, against scikit-image and rasterio on the arrays.

Set FLOWTEX_SCENES to try more scenes than CI does.
"""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
import xarray as xr
import zarr
from PIL import Image
from rasterio.features import rasterize
from skimage import measure

import flowtex

GRID = rasterio.Affine(10, 0, 600_000, 0, -10, 5_000_000)
MICRONS = 0.5
NO_DATA = {"u1": 255, "u2": 65_535, "i2": -9999, "i4": -1, "u4": 99, "i8": -1, "f4": np.nan}


@dataclass
class Saved:
    path: str
    declares_no_data: bool = False
    pixel_size: float | None = None
    on_a_map: bool = False


def by_tifffile(name, planes, nodata, random):
    """With tifffile's defaults, three or four planes are marked as RGB."""
    tag = {} if nodata is None else {"extratags": [(42113, "s", 0, str(nodata))]}
    with warnings.catch_warnings(action="ignore"):
        tifffile.imwrite(f"{name}.tif", planes.squeeze(), **tag)
    return Saved(f"{name}.tif", nodata is not None)


def page_by_page(name, planes, nodata, random):
    with tifffile.TiffWriter(f"{name}.tif") as file:
        for plane in planes:
            file.write(plane, metadata=None, compression="zlib")
    return Saved(f"{name}.tif")


def by_fiji(name, planes, nodata, random):
    """Fiji calls the planes of any stack slices, until it is told that they are frames."""
    if planes.dtype not in ("u1", "u2", "f4"):
        return None
    if random.random() < 0.5:
        tifffile.imwrite(f"{name}.tif", planes, imagej=True, metadata={"axes": "ZYX"})
        return Saved(f"{name}.tif")
    size = {"resolution": (1 / MICRONS,) * 2, "metadata": {"axes": "TYX", "unit": "um"}}
    tifffile.imwrite(f"{name}.tif", planes, imagej=True, **size)
    return Saved(f"{name}.tif", pixel_size=MICRONS)


def as_ome(name, planes, nodata, random):
    if planes.dtype == "i8":
        return None
    metadata = {"axes": "TYX", "PhysicalSizeX": MICRONS, "PhysicalSizeY": MICRONS}
    tifffile.imwrite(f"{name}.ome.tif", planes, metadata=metadata, photometric="minisblack")
    return Saved(f"{name}.ome.tif", pixel_size=MICRONS)


def by_gdal(name, planes, nodata, random):
    if len(planes) > 1:
        return None
    driver, suffix = [("GTiff", "tif"), ("HFA", "img")][planes.dtype != "i8" and random.integers(2)]
    header = planes.shape[2], planes.shape[1], 1, "EPSG:32632", GRID, planes.dtype, nodata
    with rasterio.open(f"{name}.{suffix}", "w", driver, *header) as file:
        file.write(planes)
    return Saved(f"{name}.{suffix}", nodata is not None, GRID.a, on_a_map=True)


def by_pillow(name, planes, nodata, random):
    if len(planes) > 1 or planes.dtype not in ("u1", "u2"):
        return None
    picture = Image.fromarray(planes[0])
    if name != "image" and planes.dtype == "u1" and random.random() < 0.5:
        picture.putpalette(random.integers(1, 255, 768).tolist())
    picture.save(f"{name}.png", **({} if nodata is None else {"transparency": nodata}))
    return Saved(f"{name}.png", nodata is not None and picture.mode != "P")


def by_numpy(name, planes, nodata, random):
    np.save(f"{name}.npy", planes if random.random() < 0.5 else planes.squeeze())
    return Saved(f"{name}.npy")


def by_zarr(name, planes, nodata, random):
    zarr.create_array(f"{name}.zarr", data=planes, chunks=(1, 16, 16))
    return Saved(f"{name}.zarr")


def by_xarray(name, planes, nodata, random):
    dims = [("time", "y", "x"), ("y", "x", "time")][random.integers(2)]
    data = xr.DataArray(planes, dims=("time", "y", "x")).transpose(*dims).to_dataset(name="values")
    data.to_netcdf(f"{name}.nc", engine="h5netcdf", encoding={"values": {"_FillValue": nodata}})
    return Saved(f"{name}.nc", nodata is not None)


WRITERS = by_tifffile, page_by_page, by_fiji, as_ome, by_gdal, by_pillow, by_numpy, by_zarr
WRITERS += (by_xarray,)


def saved(name, planes, nodata, random, writers=WRITERS):
    """Save with the first of the writers, in a random order, that can hold such planes."""
    attempts = (write(name, planes, nodata, random) for write in random.permutation(writers))
    return next(filter(None, attempts))


def patches(random, count, ids):
    return random.choice(ids, (count, 6, 8)).repeat(4, 1).repeat(5, 2)


def expected_objects(ids, counted, image):
    for plane in range(len(ids)):
        regions = measure.label((ids[plane] + 1) * counted[plane], connectivity=1)
        for region in measure.regionprops(regions):
            where = plane, *region.coords.T
            mean = np.ma.masked_invalid(image[where]).mean()
            yield plane, ids[where][0], region.num_pixels, np.ma.filled(mean, -1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLOWTEX_SCENES", "36"))))
def test_measure_and_evaluate_see_the_arrays(seed, cli):
    random = np.random.default_rng(seed)
    count, dtype = int(random.choice([1, 1, 1, 2, 3, 3, 4, 5, 6])), random.choice(list(NO_DATA))
    has_holes, zero_is_class = random.random(2) < 0.5
    classes = [0, 1, 2, 5] if zero_is_class or not has_holes else [1, 2, 5]
    ids = patches(random, count, classes)
    valid = patches(random, count, [True, True, True, not has_holes])
    nodata = NO_DATA[dtype] if has_holes else None
    stored = np.where(valid, ids, nodata or 0).astype(dtype)
    first = WRITERS[seed % len(WRITERS)]
    labels = first("labels", stored, nodata, random) or saved("labels", stored, nodata, random)

    intensities = random.integers(0, 200, ids.shape).astype(random.choice(["u1", "u2", "f4"]))
    if intensities.dtype == "f4":
        intensities[patches(random, count, [True, False, False])] = np.nan
    # A map and a micrograph cannot be of one scene.
    unfit = (by_fiji, as_ome) if labels.on_a_map else (by_gdal,) if labels.pixel_size else ()
    image = saved("image", intensities, None, random, [w for w in WRITERS if w not in unfit])

    # The user says only what the file leaves unsaid.
    unsaid = has_holes and not labels.declares_no_data and dtype != "f4"
    options = {"nodata": nodata} if unsaid else {}
    params = {"classes": classes} if zero_is_class and not has_holes else {}
    pipeline = flowtex.load("measure", {**params, "numbered": False})
    counted = valid & (zero_is_class | (ids > 0))

    found = pipeline.table(labels.path, inputs={"image": image.path}, **options)
    planes = found.iloc[:, 0] if count > 1 else found["id"] * 0
    rows = planes, found["class"].astype(int), found["pixels"], found["mean_grey"].fillna(-1)
    ours = sorted(np.transpose(rows).round(3).tolist())
    theirs = sorted(np.round(list(expected_objects(ids, counted, intensities)), 3).tolist())
    np.testing.assert_allclose(ours, theirs, atol=0.002)
    size = labels.pixel_size or image.pixel_size or 1
    np.testing.assert_allclose(found["area"], found["pixels"] * size**2, rtol=2e-3)

    grid = GRID if labels.on_a_map or image.on_a_map else rasterio.Affine.identity()
    zone = shapely.Polygon([grid @ corner for corner in [(2.2, 3.1), (37.3, 1.4), (21.6, 22.7)]])
    feature = {"type": "Feature", "geometry": zone.__geo_interface__, "properties": {}}
    Path("zone.geojson").write_text(json.dumps(feature))
    inputs = {"image": image.path, "zones": "zone.geojson"}
    found = pipeline.table(labels.path, inputs=inputs, **options)
    inside = ids[counted & (rasterize([zone], ids.shape[1:], transform=grid) > 0)]
    areas = np.bincount(found["class"].astype(int), found["pixels"], 6)
    np.testing.assert_array_equal(areas, np.bincount(inside, minlength=6))

    guess = np.where(patches(random, count, [True, False]), ids, patches(random, count, classes))
    result = saved("result", guess.astype(random.choice(list(NO_DATA))), None, random)
    told = ["--unlabelled", nodata] if unsaid else []
    code, said = cli("evaluate", result.path, labels.path, "--json", *told)
    assert code == 0, said
    scores, guess, truth = json.JSONDecoder().raw_decode(said)[0], guess[valid], ids[valid]
    assert scores["accuracy"] == pytest.approx(np.mean(guess == truth))
    for each in scores["classes"]:
        both = np.stack([guess, truth]) == each["id"]
        assert each["iou"] == pytest.approx(both.all(0).sum() / both.any(0).sum())
    assert [each["id"] for each in scores["classes"]] == np.unique(truth).tolist()
