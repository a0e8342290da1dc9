from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image

LAYOUTS = [
    {},
    {"byteorder": ">", "bigtiff": True},
    {"tile": (16, 32)},
    {"tile": (32, 16), "compression": "zstd", "byteorder": ">"},
    {"rowsperstrip": 7, "compression": "deflate", "predictor": True},
    {"rowsperstrip": 1, "compression": "lzw"},
    {"compression": "packbits"},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_every_layout_gives_the_same_bands(path, read, noise, layout, planar, dtype):
    data = noise(5, 45, 70, dtype=dtype)
    stored = data if planar == "separate" else data.transpose(1, 2, 0)
    tifffile.imwrite(path, stored, planarconfig=planar, photometric="minisblack", **layout)
    assert_array_equal(read(path)[0], data, strict=True)
    pixels, _, info = read(path, bands=("4", "band 1", "4"))
    assert_array_equal(pixels, data[[3, 0, 3]])
    assert info.windowed and len(set(info.channels)) == 3


@pytest.mark.parametrize("bits,scale", [(1, 255), (4, 17), (12, 1)])
def test_odd_depths(geotiff, read, noise, bits, scale):
    data = noise(1, 9, 13, dtype="uint8" if bits < 8 else "uint16") % 2**bits
    path = geotiff(data, nbits=bits, photometric="minisblack")
    assert_array_equal(read(path)[0], data * scale, strict=True)


def test_min_is_white_is_inverted(path, read, noise):
    tifffile.imwrite(path, noise(9, 13, dtype="uint16"), photometric="miniswhite")
    assert_array_equal(read(path)[0][0], 65535 - noise(9, 13, dtype="uint16"))


@pytest.mark.parametrize("factor,dtype", [(257, "uint8"), (256, "uint8"), (200, "uint16")])
def test_a_palette_is_colours_and_loses_no_bits(path, read, noise, factor, dtype):
    ids, colours = noise(9, 13), noise(3, 256).astype(np.uint16)
    tifffile.imwrite(path, ids, colormap=colours * factor)
    expected = colours * (factor if dtype == "uint16" else 1)
    assert_array_equal(read(path)[0], expected[:, ids].astype(dtype), strict=True)


def test_other_colour_models_become_rgb(path, read):
    orange = [255, 128, 0]
    tifffile.imwrite(path, np.full((16, 16, 4), [0, 127, 255, 0], "u1"), photometric="separated")
    assert read(path)[0][:, 0, 0].tolist() == orange
    luma_and_chroma = np.full((16, 16, 3), [151, 43, 202], "u1")
    tifffile.imwrite(path, luma_and_chroma, photometric="ycbcr", subsampling=(1, 1))
    assert_allclose(read(path)[0][:, 0, 0], orange, atol=2)
    tifffile.imwrite(path, np.full((16, 16, 3), orange, "u1"), compression="jpeg", tile=(16, 16))
    assert_allclose(read(path)[0][:, 0, 0], orange, atol=2)

    # Aperio's compression 33003 holds YCbCr under a tag that says RGB.
    tile = imagecodecs.jpeg2k_encode(luma_and_chroma, codecformat="j2k", mct=False)
    layout = {"shape": (16, 16, 3), "dtype": "u1", "tile": (16, 16), "photometric": "rgb"}
    tifffile.imwrite(path, iter([tile]), compression=33003, **layout)
    assert_allclose(read(path)[0][:, 0, 0], orange, atol=2)

    tifffile.imwrite(path, luma_and_chroma, photometric="cielab")
    with pytest.raises(FlowtexError, match=r"CIELAB.*RGB"):
        read(path)


def test_premultiplied_alpha_leaves_no_dark_rim(path, read):
    data = np.array([[[200, 255], [100, 128], [0, 0]]], "u1")
    tifffile.imwrite(path, data, photometric="minisblack", extrasamples=["assocalpha"])
    pixels, valid, _ = read(path)
    assert_allclose(pixels[0, 0, :2], 200, atol=1)
    assert valid.tolist() == [[True, True, False]]


@pytest.mark.parametrize("layout", [{}, {"compression": "zlib", "tile": (16, 16)}], ids=str)
def test_ome_planes_channels_and_pixel_size(path, read, noise, layout):
    data = noise(2, 3, 2, 20, 30, dtype="uint16")
    size = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, **size}
    tifffile.imwrite(path, data, ome=True, metadata=metadata, **layout)
    with pytest.raises(FlowtexError, match=r"t \(2\) and z \(3\).*--plane t=0,z=0"):
        read(path)
    with pytest.raises(FlowtexError, match="z=3 is outside"):
        read(path, plane={"t": 0, "z": 3})
    with pytest.raises(FlowtexError, match="no axis 'w'"):
        read(path, plane={"w": 0})
    with pytest.raises(FlowtexError, match="no band 'gpf'"):
        read(path, plane={"t": 0, "z": 0}, bands=("GPF",))
    pixels, _, info = read(path, plane={"t": 1, "z": 2}, bands=("gfp", "1"))
    assert_array_equal(pixels, data[1, 2, ::-1])
    assert info.channels == ("GFP", "DAPI")
    assert (info.placement.transform, info.placement.unit) == (
        (0.25, 0, 0, 0, 0.5, 0),
        "micrometer",
    )


def test_pixel_size_of_imagej_and_of_resolution_tags(path, read, noise):
    tifffile.imwrite(path, noise(9, 9), imagej=True, resolution=(4, 4), metadata={"unit": "nm"})
    assert (read(path)[2].placement.transform[0], read(path)[2].placement.unit) == (
        0.25,
        "nanometer",
    )
    tifffile.imwrite(path, noise(9, 9), resolution=(20_000, 20_000), resolutionunit="centimeter")
    assert read(path)[2].placement.transform[0] == 0.5
    tifffile.imwrite(path, noise(9, 9), resolution=(300, 300), resolutionunit="inch")
    assert read(path)[2].placement.unit is None


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_unnamed_pages_need_an_option(path, read, noise, compression):
    data = noise(12, 20, 6)
    tifffile.imwrite(path, data, compression=compression)
    with pytest.raises(FlowtexError, match=r"--plane page=0.*--axes cyx"):
        read(path)
    assert_array_equal(read(path, plane={"page": 3})[0][0], data[3])
    assert_array_equal(read(path, axes="cyx")[0], data)
    assert_array_equal(read(path, axes="yxc")[0], data.transpose(2, 0, 1))


def test_the_main_image_is_the_largest_and_equals_need_a_choice(path, read, noise):
    label, first, second = noise(8, 9), noise(20, 30), noise(20, 30) ^ 1
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(label)
        file.write(first, metadata={"PhysicalSizeX": 3})
    pixels, _, info = read(path)
    assert_array_equal(pixels[0], first)
    assert info.placement.pixel_size == (3, 3)
    with tifffile.TiffWriter(path) as file:
        file.write(first)
        file.write(second)
    with pytest.raises(FlowtexError, match=r"2 separate images.*--plane series=0"):
        read(path)
    assert_array_equal(read(path, plane={"series": 1})[0][0], second)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (1, 1, 3), (1, 20, 30), (20, 30, 1)], ids=str)
def test_axes_of_length_one(path, read, noise, shape):
    tifffile.imwrite(path, noise(*shape), compression="zlib")
    pixels, _, info = read(path)
    assert_array_equal(pixels.ravel(), noise(*shape).ravel())
    assert info.windowed


@pytest.fixture
def slide(path, noise):
    """Two levels, of 0.5 and 2 micrometres, which hold different noise."""
    levels = noise(96, 120, 3), noise(24, 30, 3)
    with tifffile.TiffWriter(path, ome=True) as file:
        size = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        file.write(levels[0], subifds=1, tile=(32, 32), metadata=size)
        file.write(levels[1], subfiletype=1, tile=(16, 16))
    return [level.transpose(2, 0, 1) for level in levels]


@pytest.mark.parametrize("option", [{"level": 1}, {"pixel_size": 2}, {"pixel_size": 1.98}], ids=str)
def test_a_level_by_number_or_by_size(path, read, slide, option):
    pixels, _, info = read(path, **option)
    assert_array_equal(pixels, slide[1])
    assert (info.placement.transform[0], info.placement.base[0]) == (2, 4)


def test_a_size_between_levels_is_an_area_mean(path, read, slide):
    # Thirds of 1.5 pixels: doubling first makes it a plain block mean.
    doubled = slide[0].repeat(2, 1).repeat(2, 2)
    pixels, _, info = read(path, pixel_size=0.75)
    assert_allclose(pixels, doubled.reshape(3, 64, 3, 80, 3).mean((2, 4)), atol=0.501)
    assert info.placement.transform[0] == 0.75
    from_coarse = slide[1].reshape(3, 12, 2, 15, 2).mean((2, 4))
    assert_allclose(read(path, pixel_size=4)[0], from_coarse, atol=0.501)


@pytest.mark.parametrize(
    "option,message",
    [
        ({"level": 2}, "levels 0 to 1"),
        ({"pixel_size": 0.1}, "finest is 0.5 micrometer"),
        ({"pixel_size": 2, "level": 1}, "not both"),
    ],
)
def test_levels_that_do_not_exist(path, read, slide, option, message):
    with pytest.raises(FlowtexError, match=message):
        read(path, **option)


def test_pixel_size_needs_a_stated_size(path, read, noise):
    tifffile.imwrite(path, noise(9, 9))
    with pytest.raises(FlowtexError, match="states no pixel size"):
        read(path, pixel_size=2)


def test_shrinking_ignores_no_data_and_keeps_the_bounds(geotiff, read):
    data = np.full((1, 1100, 2100), 700, "int16")
    data[:, :, :1003] = -9999
    pixels, valid, info = read(geotiff(data, nodata=-9999, compress="zstd"), pixel_size=47)
    assert not info.windowed
    assert (pixels[0, valid] == 700).all() and valid.mean() == pytest.approx(0.522, abs=0.003)
    a, _, _, _, e, _ = info.placement.transform
    assert (a * info.width, e * info.height) == pytest.approx((21_000, -11_000))


def test_georeferencing_and_band_names(geotiff, read, noise):
    def name(dataset):
        dataset.descriptions = "swir", "near infrared"

    info = read(geotiff(noise(2, 9, 13, dtype="uint16"), edit=name))[2]
    assert info.channels == ("swir", "near infrared")
    assert info.placement.transform == (10, 0, 500_000, 0, -10, 4_000_000)
    assert rasterio.CRS.from_wkt(info.placement.crs).to_epsg() == 32633
    assert info.placement.unit == "meter"


def test_bands_stored_as_blue_green_red_are_reordered(geotiff, read, noise):
    def label(dataset):
        dataset.colorinterp = [
            rasterio.enums.ColorInterp[name] for name in ("blue", "green", "red")
        ]

    data = noise(3, 9, 13, dtype="uint16")
    path = geotiff(data, edit=label)
    assert_array_equal(read(path)[0], data[::-1])
    assert_array_equal(read(path, bands=("1",))[0], data[:1])


def test_alpha_can_be_asked_for_as_a_band(geotiff, read, noise):
    data = noise(4, 9, 13)
    data[3] = 255
    data[3, 0] = 0
    assert not read(geotiff(data))[1][0].any()
    pixels, valid, _ = read(geotiff(data), bands=("4", "1", "2"))
    assert_array_equal(pixels, data[[3, 0, 1]])
    assert valid.all()


@pytest.mark.parametrize(
    "dtype,nodata,value,one_band_is_enough",
    [
        ("uint8", 0, 0, False),
        ("uint8", 255, 255, False),
        ("int16", -9999, -9999, True),
        ("float32", None, np.nan, True),
        ("float32", None, -np.inf, True),
        ("float32", -3.40282e38, np.finfo("f4").min, True),
        ("float64", None, np.finfo("f8").min, True),
    ],
)
def test_nodata_values(geotiff, read, dtype, nodata, value, one_band_is_enough):
    data = np.ones((3, 1, 3), dtype)
    data[:, 0, 0] = data[1, 0, 1] = value
    assert read(geotiff(data, nodata=nodata))[1].tolist() == [[False, not one_band_is_enough, True]]


@pytest.mark.parametrize("internal", [True, False])
def test_mask_bands_at_every_level(geotiff, read, noise, internal):
    mask = np.tile(np.arange(96) >= 40, (64, 1))

    def add(dataset):
        dataset.write_mask(mask)
        dataset.build_overviews([2, 4])

    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        path = geotiff(noise(3, 64, 96), edit=add, tiled=True, blockxsize=32, blockysize=32)
    assert_array_equal(read(path)[1], mask)
    assert_array_equal(read(path, level=2)[1], mask[::4, ::4])
    assert read(path, level=2)[2].placement.transform[0] == 40


def test_tiles_left_out_of_a_sparse_file_are_no_data(geotiff, read):
    data = np.full((1, 32, 32), -1, "int16")
    data[:, 16:, 16:] = 5
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    assert_array_equal(read(geotiff(data, nodata=-1, sparse_ok=True, **tiles))[1], data[0] == 5)


def test_a_window_decodes_only_its_own_tiles(path, noise):
    data = noise(64, 64)
    tifffile.imwrite(path, data, tile=(32, 32), compression="zlib")
    path.write_bytes(path.read_bytes()[:-500] + bytes(500))
    source = open_image(path)
    assert_array_equal(source.read(Box(0, 0, 32, 64)).pixels[0], data[:32])
    with pytest.raises(FlowtexError, match=r"a\.tif: the file is damaged"):
        source.read(source.info.box)


def test_threads_share_a_source(path, noise):
    data = noise(256, 256)
    tifffile.imwrite(path, data, tile=(16, 16), compression="zlib")
    source = open_image(path)
    boxes = [box.grown(9) & source.info.box for box in source.info.box.tiles(24)]
    with ThreadPoolExecutor(4) as pool:
        for box, patch in zip(boxes, pool.map(source.read, boxes), strict=True):
            assert_array_equal(patch.pixels[0], data[box.slices])


def test_the_fingerprint_follows_the_file_its_sidecars_and_the_options(geotiff, noise):
    path = geotiff(noise(2, 9, 9))
    prints = [open_image(path).fingerprint(), open_image(path, ReadOptions(("1",))).fingerprint()]
    assert open_image(str(path)).fingerprint() == prints[0]
    nodata = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
    path.with_name("map.tif.aux.xml").write_text(f"<PAMDataset>{nodata}</PAMDataset>")
    assert open_image(path).info.maskable
    prints.append(open_image(path).fingerprint())
    prints.append(open_image(geotiff(noise(2, 9, 9) // 2)).fingerprint())
    assert len(set(prints)) == 4
