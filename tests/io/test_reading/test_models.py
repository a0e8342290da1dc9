"""An image as a model or a command's options have it read."""

import json
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

import flowtex
from flowtex.api.expectations import expects_of, opened_for, opened_for_training
from flowtex.api.options import Options
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.model import Model

GRASS, GRAVEL = (each[:128, :160].astype("u2") for each in (data.grass(), data.gravel()))


@pytest.fixture
def model(blur):
    """A model that has learnt nothing but what its images are like."""
    graph = flowtex.load(blur).graph

    def model(*images, **given):
        options = Options.of(**given)
        opened = opened_for_training(graph, [(image, options) for image in images], options)
        return Model(graph, expects=expects_of([plane for (plane,) in opened], options))

    return model


@pytest.fixture
def ome(tmp_path):
    def ome(name, size=None, unit="um", **channels):
        metadata = {"axes": "CYX", "Channel": {"Name": list(channels)}}
        for axis in "XY" if size else "":
            metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
        path, planes = tmp_path / f"{name}.ome.tif", np.stack(list(channels.values()))
        tifffile.imwrite(path, planes, photometric="minisblack", metadata=metadata)
        return path

    return ome


def seen(model, image, **options):
    images = opened_for(model, image, Options.of(**options))
    gain, offset = images.scaling
    return images.sources["image"].read(images.region).pixels * gain + offset


def test_bands_are_matched_by_name(model, ome, caplog):
    trained, both = model(ome("a", DAPI=GRASS, GFP=GRAVEL)), [GRASS, GRAVEL]
    assert_array_equal(seen(trained, ome("b", gfp=GRAVEL, dapi=GRASS)), both)
    assert_array_equal(seen(trained, ome("c", Cy5=GRASS, GFP=GRAVEL, DAPI=GRASS)), both)
    assert "Cy5 is left out" in caplog.text
    assert_array_equal(seen(trained, np.dstack(both)), both)
    other = ome("d", Hoechst=GRASS, GFP=GRAVEL)
    with pytest.raises(FlowtexError, match=r"Hoechst, GFP.*DAPI, GFP.*--bands 1,2"):
        seen(trained, other)
    assert_array_equal(seen(trained, other, bands="1,2"), both)


def test_names_outrank_the_numbers_that_picked_them(model, ome):
    trained = model(ome("a", DAPI=GRASS, GFP=GRAVEL), bands="2")
    assert_array_equal(seen(trained, ome("b", GFP=GRAVEL, DAPI=GRASS)), [GRAVEL])
    assert_array_equal(seen(trained, ome("c", may=GRASS, june=GRAVEL)), [GRAVEL])


def test_training_images_are_matched_to_the_first(blur, ome):
    images = ome("a", DAPI=GRASS, GFP=GRAVEL), ome("b", GFP=GRAVEL, DAPI=GRASS)
    given = [(image, Options()) for image in images]
    opened = [plane for (plane,) in opened_for_training(flowtex.load(blur).graph, given, Options())]
    assert [each.info.channels for each in opened] == [("DAPI", "GFP")] * 2


def test_lengths_are_converted(model, ome):
    coarse, fine = ome("a", 200, "nm", grey=GRASS), ome("b", 0.1, grey=GRASS)
    with pytest.raises(FlowtexError, match=r"0\.1um.*200nm.*--pixel-size 200nm"):
        seen(model(coarse), fine)
    with pytest.raises(FlowtexError, match="textures will not match"):
        model(coarse, fine)
    for size in 200, "0.2um", "0.2 µm":
        assert seen(model(coarse, pixel_size=size), fine).shape == (1, 64, 80)
    assert (
        seen(model(coarse, fine, pixel_size="0.4um"), GRASS, stated_pixel_size="200nm").size == 5120
    )


def test_axes_are_remembered_where_they_fit(model, ome):
    stack = np.stack([GRASS, GRAVEL])
    trained = model(stack, axes="cyx")
    assert_array_equal(seen(trained, stack), stack)
    assert_array_equal(seen(trained, ome("a", one=GRASS, two=GRAVEL)), stack)


@pytest.mark.parametrize(
    "trained_on,stored,suggested",
    [
        (GRASS * 16, GRAVEL * 257, "0,65535"),
        (GRASS * 16, GRAVEL * 64, "0,16383"),
        (GRASS * 257, GRAVEL * 16, "0,4095"),
        (GRASS / 255, GRAVEL * 1.0, "0,255"),
        (GRASS * 1.0, GRAVEL / 255, "0,1"),
        (GRASS * 16, GRAVEL.astype("u1"), "0,255"),
        (GRASS.astype("u1"), GRAVEL * 257, "0,65535"),
        (GRASS * 16, GRASS * 16 + 32768, "32768,36863"),
    ],
    ids=range(8),
)
def test_another_range_is_refused_with_the_one_that_works(model, trained_on, stored, suggested):
    trained = model(trained_on)
    with pytest.raises(FlowtexError, match=rf"--range {suggested}\."):
        seen(trained, stored)
    assert seen(trained, stored, range=suggested).mean() == pytest.approx(
        trained_on.mean(), rel=0.1
    )


def test_a_brighter_scene_in_another_type_keeps_the_models_range(model):
    with pytest.raises(FlowtexError, match=r"--range 0,255\."):
        seen(model((GRASS // 3 * 2).astype("u1")), GRAVEL.astype("f4"))


def test_a_dask_array_is_judged_when_it_is_computed(model):
    result = flowtex.Pipeline(model(GRASS * 16)).run(da.from_array(GRAVEL * 257, 64))
    with pytest.raises(FlowtexError, match="--range 0,65535"):
        result.compute()


def test_one_band_in_another_unit_is_named(model):
    with pytest.raises(FlowtexError, match=r"'band 2'.*Convert it"):
        seen(model(np.dstack([GRASS, GRAVEL / 1000])), np.dstack([GRASS, GRAVEL * 1.0]))


def test_empty_dim_bright_and_cloudy_images_still_run(model):
    rng, trained = np.random.default_rng(0), model(GRASS * 16)
    hot = np.where(rng.random(GRASS.shape) < 0.002, 65535, GRAVEL * 16)
    cloudy = np.where(np.arange(160) < 50, 40_000, GRAVEL * 16)
    dark_frame = rng.poisson(100, GRASS.shape)
    for image in 0 * GRASS, 0 * GRASS + 65535, dark_frame, GRAVEL * 2, GRAVEL * 32, hot, cloudy:
        assert_array_equal(seen(trained, image.astype("u2"))[0], image)


def test_the_range_is_that_of_the_whole_images_without_hot_pixels(model):
    dark, lit, hot = GRASS * 2, GRASS * 2, GRASS * 16
    lit[:3, :3], hot[40, 40] = 4095, 65535
    assert model(dark).expects["image"].range == (0, 511)
    assert model(dark, lit).expects["image"].range == (0, 4095)
    assert model(hot).expects["image"].range == (0, 4095)


def test_a_specimen_between_the_first_samples_is_found(model):
    image = np.zeros((4096, 4096), "u2")
    image[20:148, 20:180] = GRASS * 16
    assert model(image).expects["image"].range == (0, 4095)


def test_judging_a_large_image_reads_little_of_it(model):
    class Counted:
        shape, dtype, pixels = (40_000, 60_000), np.dtype("u2"), 0

        def __getitem__(self, index):
            window = np.broadcast_to(np.uint16(1000), self.shape)[index]
            self.pixels += window.size
            return window

    opened_for(model(GRASS * 16), image := Counted(), Options())
    assert 0 < image.pixels <= 2**16


@pytest.mark.parametrize("dtype,fill", [("float32", -9999), ("int16", -32768)])
def test_an_undeclared_fill_is_refused_by_name(model, blur, dtype, fill):
    image = np.pad(np.tile(GRASS, (6, 6)).astype(dtype), ((0, 0), (0, 3)), constant_values=fill)
    untrained = flowtex.load(blur).model
    with pytest.raises(FlowtexError, match=f"--nodata {fill}, or --nodata none"):
        seen(untrained, image)
    assert seen(untrained, image, nodata="none").min() == fill
    source = opened_for(model(image, nodata=fill), image, Options()).sources["image"]
    assert_array_equal(source.read(source.info.box).valid, image != fill)


def test_a_model_from_the_first_release_sees_images_as_it_did(model, tmp_path, geotiff, noise):
    def released(channels, dtype):
        stored = flowtex.load(Path(__file__).parents[2] / "stored/0.1.0/classify.ftx").model
        expects = replace(stored.expects["image"], channels=channels, dtype=dtype)
        return replace(model(GRASS), expects={"image": expects})

    def declare(dataset):
        dataset.scales = (1e-4,)

    assert_array_equal(
        seen(released(("grey",), "uint16"), geotiff(GRASS[None], edit=declare))[0], GRASS
    )
    colour, four = released(("red", "green", "blue"), "uint8"), noise(4, 9, 9)
    assert_array_equal(seen(colour, geotiff(four)), four[:3])
    green = np.outer([0, 256, 0], np.arange(256)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", four[0], imagej=True, colormap=green)
    assert_array_equal(seen(colour, tmp_path / "a.tif"), four[0] * np.reshape([0, 1, 0], (3, 1, 1)))


def test_a_model_from_the_first_release_stays_one_when_it_is_saved_again(tmp_path):
    stored = Path(__file__).parents[2] / "stored"
    flowtex.load(stored / "0.1.0/classify.ftx").save(tmp_path / "again.ftx")
    assert flowtex.load(tmp_path / "again.ftx").model.expects["image"].as_shown
    assert not flowtex.load(stored / "0.2.0/classify.ftx").model.expects["image"].as_shown


def test_roi_counts_the_finest_pixels(blur, ome):
    untrained, path = flowtex.load(blur).model, ome("a", 0.5, grey=GRASS)
    options = Options.of(pixel_size="2um", roi="120,8,40,30")
    assert opened_for(untrained, path, options).region == Box(2, 30, 10, 40)
    with pytest.raises(FlowtexError, match="160 x 128"):
        seen(untrained, path, pixel_size=2, roi="130,0,40,30")


@pytest.mark.parametrize("kind", ["png", "geojson", "array"])
@pytest.mark.parametrize("step", [1, 2])
def test_outside_a_mask_is_no_data(blur, ome, tmp_path, kind, step):
    mask = inside = np.zeros(GRASS.shape, bool)
    inside[20:100, 40:] = True
    if kind == "png":
        Image.fromarray(inside).save(mask := tmp_path / "mask.png")
    elif kind == "geojson":
        ring = [[40, 20], [160, 20], [160, 100], [40, 100], [40, 20]]
        shape = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
        (mask := tmp_path / "mask.geojson").write_text(json.dumps(shape | {"properties": {}}))
    results = [
        flowtex.load(blur).run(ome(name, 1, grey=image), mask=mask, pixel_size=step, tile=48).soft
        for name, image in {"a": GRASS, "b": np.where(inside, GRASS, 9000)}.items()
    ]
    assert_array_equal(np.isfinite(results[0].values.squeeze()), inside[::step, ::step])
    assert_array_equal(*results)


@pytest.mark.parametrize(
    "options,message",
    [
        ({"plane": "z=1,Z=5"}, "z twice"),
        ({"pixel_size": "2 parsecs"}, "a length such as 2um"),
        ({"pixel_size": 0}, "a length such as 2um"),
        ({"stated_pixel_size": 5.8}, "with its unit"),
        ({"nodata": "black"}, "a number, or none"),
        ({"nodata": -9999}, "no uint16 pixel can be"),
        ({"roi": "0,0,9,9"}, "training takes no roi"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(model, options, message):
    with pytest.raises(FlowtexError, match=message):
        model(GRASS, **options)


@pytest.mark.parametrize(
    "arguments,message",
    [
        (["--bands", "1", "--bands=2"], "--bands is given 2 times"),
        (["--set", "soft.sigma=1", "--set", "soft.sigma=2"], "soft.sigma twice"),
        (["--cache", "here", "--no-cache"], "not both"),
    ],
)
def test_a_repeated_option_is_refused(cli, blur, ome, tmp_path, arguments, message):
    code, printed = cli("run", blur, ome("a", grey=GRASS), "-o", tmp_path / "out.tif", *arguments)
    assert code == 2 and message in printed
