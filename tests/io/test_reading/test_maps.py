"""What GDAL reads for us, and where a file's own place outranks our record."""

import json

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.vrt import WarpedVRT

from flowtex.errors import FlowtexError
from flowtex.graph.migrations import as_shown
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image

UTM = (10, 0, 500_000, 0, -10, 4_000_000)
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 32}

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def epsg(info):
    return rasterio.CRS.from_wkt(info.placement.crs).to_epsg()


@pytest.mark.parametrize(
    "name,driver,options",
    [
        ("a.jp2", "JP2OpenJPEG", {"reversible": True, "quality": 100}),
        ("a.vrt", "VRT", {}),
        ("a.dat", "ENVI", {"interleave": "bil"}),
        ("a.img", "HFA", {}),
    ],
)
def test_other_map_formats(tmp_path, geotiff, read, noise, name, driver, options):
    data = noise(5, 70, 90, dtype="uint16")
    rasterio.shutil.copy(geotiff(data), tmp_path / name, driver=driver, **options)
    pixels, _, info = read(tmp_path / name, bands=("5", "2"))
    assert_array_equal(pixels, data[[4, 1]], strict=True)
    assert info.windowed and info.placement.transform == UTM and epsg(info) == 32633
    with pytest.raises(FlowtexError, match="--axes does not apply"):
        read(tmp_path / name, axes="cyx")


@pytest.mark.parametrize("driver,name", [("ENVI", "a.dat"), ("JP2OpenJPEG", "a.jp2")])
def test_they_are_not_padded_when_truncated(tmp_path, geotiff, read, noise, driver, name):
    rasterio.shutil.copy(geotiff(noise(1, 70, 90)), path := tmp_path / name, driver=driver)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(FlowtexError, match="damaged or truncated"):
        read(path)


@pytest.mark.parametrize("compress", ["none", "deflate", "zstd", "lzw", "packbits", "lerc"])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_whichever_library_decodes_it_gdal_agrees(geotiff, read, noise, compress, interleave):
    def add(dataset):
        dataset.build_overviews([2])

    data = noise(2, 70, 90, dtype="uint16")
    path = geotiff(data, edit=add, compress=compress, interleave=interleave, **TILES)
    assert_array_equal(read(path)[0], data, strict=True)
    with rasterio.open(path, overview_level=0) as overview:
        assert_array_equal(read(path, level=1)[0], overview.read(), strict=True)


def test_overviews_beside_the_file(geotiff, read, noise):
    path = geotiff(noise(1, 64, 96), **TILES)
    before = open_image(path).fingerprint()
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([4])
    with rasterio.open(path, overview_level=0) as overview:
        assert_array_equal(read(path, pixel_size=40)[0], overview.read())
    assert open_image(path).fingerprint() != before
    averaged = noise(1, 64, 96).reshape(1, 16, 4, 24, 4).mean((2, 4))
    assert_allclose(read(path, pixel_size=40, interpret=as_shown)[0], averaged, atol=0.501)


def vrt(path, *bands):
    """Each band is its type, its no-data value and its source."""
    body = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{n}"><NoDataValue>{nodata}</NoDataValue>'
        f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
        "<SourceBand>1</SourceBand></SimpleSource></VRTRasterBand>"
        for n, (kind, nodata, source) in enumerate(bands, 1)
    )
    path.write_text(f'<VRTDataset rasterXSize="3" rasterYSize="1">{body}</VRTDataset>')
    return path


def test_a_vrt_of_unlike_bands_follows_its_sources(tmp_path, geotiff, read):
    geotiff(np.array([[[0, 7, 8]]], "uint16"), "red.tif")
    geotiff(np.array([[[0.5, -9999, 0]]], "float32"), "height.tif")
    vrt(tmp_path / "inner.vrt", ("Float32", -9999, "height.tif"))
    path = vrt(tmp_path / "a.vrt", ("UInt16", 0, "red.tif"), ("Float32", -9999, "inner.vrt"))
    pixels, valid, _ = read(path)
    assert pixels[:, 0, 2].tolist() == [8, 0] and valid.tolist() == [[False, False, True]]
    before = open_image(path).fingerprint()
    geotiff(np.ones((1, 1, 3), "float32"), "height.tif")
    assert open_image(path).fingerprint() != before


def test_a_warped_vrt_and_one_that_names_itself(tmp_path, geotiff, read, noise):
    with (
        rasterio.open(geotiff(noise(1, 70, 90))) as dataset,
        WarpedVRT(dataset, crs=32634) as warped,
    ):
        rasterio.shutil.copy(warped, tmp_path / "a.vrt", driver="VRT")
        pixels, _, info = read(tmp_path / "a.vrt")
        assert (pixels == warped.read()).mean() > 0.99 and epsg(info) == 32634
    with pytest.raises(FlowtexError, match=r"a\.vrt"):
        read(vrt(tmp_path / "a.vrt", ("Byte", 0, "a.vrt")))


@pytest.mark.parametrize("source", ["gone.tif", "/vsicurl/http://127.0.0.1/a.tif"])
def test_a_vrt_draws_only_on_files_that_are_here(tmp_path, source):
    with pytest.raises(FlowtexError, match="is not a file on this machine"):
        open_image(vrt(tmp_path / "a.vrt", ("Byte", 0, source)))


@pytest.mark.parametrize(
    "dtype,nodata,options",
    [
        ("float32", np.nan, {"compress": "lerc"}),
        ("float32", float(np.finfo("f4").min), {"sparse_ok": True, "compress": "deflate"}),
        ("int16", 32767, {"sparse_ok": True}),
    ],
)
def test_no_data_that_the_codec_keeps_apart(geotiff, read, dtype, nodata, options):
    data = np.full((1, 64, 64), 200, dtype)
    data[:, :32, :32] = nodata
    assert_array_equal(read(geotiff(data, nodata=nodata, **options, **TILES))[1], data[0] == 200)


def test_lerc_with_alpha(geotiff, read, noise):
    data = noise(4, 64, 64)
    data[3] = 255 * (data[3] > 99)
    pixels, valid, _ = read(geotiff(data, compress="lerc", photometric="rgb", alpha="yes"))
    assert_array_equal(valid, data[3] > 0)
    assert_array_equal(pixels[:, valid], data[:3, valid])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}], ids=["map", "plain"])
@pytest.mark.parametrize(
    "layout",
    [
        {"photometric": "minisblack"},
        {"photometric": "rgb"},
        {"photometric": "rgb", "interleave": "band"},
        {"photometric": "ycbcr"},
    ],
    ids=str,
)
def test_jpeg_in_any_colour_space(geotiff, read, layout, place):
    data = np.broadcast_to(np.uint8([200, 60, 40])[:, None, None], (3, 64, 64))
    assert_allclose(
        read(geotiff(data, compress="jpeg", **layout, **place, **TILES))[0], data, atol=2
    )


@pytest.mark.parametrize("image,world", [("SCAN.TIF", "SCAN.TFW"), ("DJI.JPG", "DJI.jgw")])
def test_a_world_file_in_another_case(tmp_path, read, noise, image, world):
    Image.fromarray(noise(6, 8)).save(tmp_path / image)
    (tmp_path / world).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert read(tmp_path / image)[2].placement.transform == UTM


def test_a_world_file_that_gdal_passes_over_is_refused(tmp_path, read, noise):
    Image.fromarray(noise(6, 8)).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n5\n5\n", encoding="utf-8-sig")
    with pytest.raises(FlowtexError, match=r"a\.pgw: a world file is six lines"):
        read(tmp_path / "a.png")


def test_control_points_are_not_passed_over_unsaid(geotiff, read, noise, caplog):
    points = [GroundControlPoint(*each) for each in [(0, 0, 5, 5), (0, 9, 95, 5), (9, 0, 5, -85)]]
    assert not read(geotiff(noise(1, 9, 9), transform=None, gcps=points))[2].placement.on_a_map
    assert "gdalwarp" in caplog.text


def test_statistics_beside_a_micrograph_do_not_cost_it_its_pixel_size(tmp_path, read, noise):
    size = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", noise(9, 9), **size)
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    assert read(tmp_path / "a.tif")[2].placement.pixel_size == (0.25, 0.25)


def test_the_files_own_place_outranks_our_record(geotiff, read, noise):
    def recorded(dataset):
        placement = {"transform": UTM, "crs": None, "unit": None, "base": [2, 0, 0, 0, 2, 0]}
        dataset.update_tags(flowtex=json.dumps({"placement": placement}))

    assert epsg(read(geotiff(noise(1, 9, 9), edit=recorded))[2]) == 32633
    cropped = Affine(*UTM) @ Affine.translation(48, 0)
    info = read(geotiff(noise(1, 9, 9), edit=recorded, crs=None, transform=cropped))[2]
    assert info.placement.transform == cropped[:6]
    assert info.placement.base == pytest.approx((2, 0, 96, 0, 2, 0))


def test_one_grid_in_two_systems_lies_apart_and_in_two_spellings_does_not(geotiff, noise):
    first = geotiff(data := noise(1, 9, 9), "a.tif")
    with pytest.raises(FlowtexError, match="do not overlap"):
        open_image(f"{first}+{geotiff(data, 'b.tif', crs='EPSG:32634')}")
    spelt_out = "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +ellps=WGS84 +units=m"
    both = open_image(f"{first}+{geotiff(data, 'c.tif', crs=spelt_out)}")
    assert not both.info.maskable


def test_gdals_zarr_keeps_its_crs(tmp_path, geotiff, read, noise):
    rasterio.shutil.copy(geotiff(noise(1, 9, 13)), tmp_path / "a.zarr", driver="Zarr")
    info = read(tmp_path / "a.zarr")[2]
    assert info.placement.transform == UTM and epsg(info) == 32633


@pytest.mark.parametrize("stored", [False, True])
def test_a_crop_of_a_turned_rioxarray_grid(tmp_path, read, noise, stored):
    turned = Affine(8, 6, 500_000, 6, -8, 4_000_000)
    xc, yc = turned @ np.meshgrid(np.arange(13) + 0.5, np.arange(9) + 0.5)
    reference = {
        "crs_wkt": rasterio.CRS.from_epsg(32633).to_wkt(),
        "GeoTransform": " ".join(map(str, turned.to_gdal())),
    }
    coords = {"xc": (("y", "x"), xc), "yc": (("y", "x"), yc), "spatial_ref": ((), 0, reference)}
    image = xr.DataArray(noise(9, 13), coords, ("y", "x"), "scene")[2:, 5:]
    if stored:
        image.to_zarr(image := tmp_path / "a.zarr")
    info = read(image)[2]
    assert info.placement.transform == (turned @ Affine.translation(5, 2))[:6]
    assert epsg(info) == 32633


def test_a_declared_scale_and_offset_are_applied(tmp_path, geotiff, read):
    def declare(dataset):
        dataset.scales, dataset.offsets = (0.5, 2), (-1, 0)

    counts = np.array([[[4, 999]], [[6, 999]]], "int16")
    path = geotiff(counts, edit=declare, nodata=999)
    pixels, valid, _ = read(path, bands=("2", "1"))
    assert pixels[:, 0, 0].tolist() == [12, 1] and valid.tolist() == [[True, False]]
    assert_array_equal(read(path, interpret=as_shown)[0], counts, strict=True)

    packed = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10, "missing_value": -999}
    values = xr.DataArray([[12.5, np.nan]], dims=("y", "x"), name="v")
    values.to_zarr(tmp_path / "a.zarr", encoding={"v": packed})
    pixels, valid, _ = read(tmp_path / "a.zarr")
    assert pixels[0, 0, 0] == 12.5 and valid.tolist() == [[True, False]]


def test_one_band_by_plane_and_cmyk_keep_their_place(geotiff, read):
    inks = np.broadcast_to(np.uint8([0, 127, 255, 0])[:, None, None], (4, 9, 9))
    pixels, valid, info = read(geotiff(inks, photometric="cmyk"))
    assert pixels[:, 0, 0].tolist() == [255, 128, 0] and valid.all() and epsg(info) == 32633
    pixels, _, info = read(geotiff(inks[:3]), plane={"s": 1})
    assert (pixels == 127).all() and epsg(info) == 32633


def test_a_fill_value_can_be_added_or_denied(geotiff, read):
    path = geotiff(np.array([[[-1, -9999, 5]]], "int16"), nodata=-1)
    assert read(path, nodata=-9999)[1].tolist() == [[False, False, True]]
    assert read(path, nodata="none")[1].all()
    assert len({open_image(path, ReadOptions(nodata=n)).fingerprint() for n in (None, 5)}) == 2
