"""Nodes in front of `classify`, and models of different pixel sizes in one graph."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from skimage import data

import flowtex
from flowtex.builder import Input, build, nodes, use

SIDE = 128


def saved(path, bands, pixel=10):
    bands = np.atleast_3d(bands).transpose(2, 0, 1)
    count, height, width = bands.shape
    transform = rasterio.Affine(pixel, 0, 500_000, 0, -pixel, 4_000_000)
    place = {"crs": "EPSG:32633", "transform": transform, "dtype": bands.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, count, **place) as file:
        file.write(bands)
    return path


def strokes_on(truth):
    return np.uint8(truth * (np.arange(SIDE)[:, None] % 32 < 5))


def terrain(folder, turns):
    """Return a scene whose classes differ only in their slope, its inputs and its truth."""
    steep = np.broadcast_to(np.arange(SIDE) // 32 % 2, (SIDE, SIDE))
    heights = np.float32(np.cumsum(0.2 + 4 * steep, axis=1) + 300)
    noise = np.random.default_rng(turns).integers(500, 3000, (SIDE, SIDE, 4), np.uint16)
    dem = saved(folder / f"dem{turns}.tif", np.rot90(heights, turns))
    return saved(folder / f"{turns}.tif", noise), {"dem": dem}, np.rot90(steep + 1, turns)


def with_slope():
    bands = nodes.indices(Input(), add=["ndvi"], bands={"red": 3, "nir": 4})
    slope = nodes.slope(Input("dem"), keep_heights=False)
    return nodes.join_bands(bands=bands, slope=slope)


def tissue(folder, turns):
    """Return a slide whose classes differ in their stain, its inputs and its truth."""
    brown = np.rot90(np.broadcast_to(np.arange(SIDE) // 32 % 2, (SIDE, SIDE)), turns)
    amount = 0.3 + data.gravel()[turns * SIDE :][:SIDE, :SIDE, None] / 400
    stain = np.where(brown[..., None], [0.27, 0.57, 0.78], [0.65, 0.7, 0.29])
    return np.uint8(255 * 10 ** -(amount * stain)), {}, brown + 1


def test_joined_bands_keep_their_names_unless_those_clash():
    image = np.random.default_rng(0).random((9, 9, 3), np.float32)
    parts = {"a": Input(), "b": nodes.bands(Input(), keep=["red"]), "dem": Input("dem")}
    graph = build(nodes.join_bands(**parts, light=nodes.luminance(Input())))
    found = flowtex.load(graph).run(image, inputs={"dem": image[..., 1]}).out
    names = ["a[channel=red]", "green", "blue", "b[channel=red]", "dem", "light"]
    assert found.channel.values.tolist() == names
    np.testing.assert_array_equal(found[:5], image.transpose(2, 0, 1)[[0, 1, 2, 0, 1]])


@pytest.mark.parametrize(
    "scene, bands", [(terrain, with_slope), (tissue, lambda: nodes.separate_stains(Input()))]
)
def test_nodes_in_front_of_classify_are_trained_painted_and_kept(scene, bands, tmp_path):
    graph = build(nodes.classify(bands()))
    (image, inputs, truth), (other, other_inputs, other_truth) = (
        scene(tmp_path, turns) for turns in (0, 2)
    )
    with flowtex.load(graph).interactive(image, inputs=inputs) as live:
        assert np.mean(live.fit(strokes_on(truth)).predict().values == truth) > 0.9
        live.save(tmp_path / "model.ftx")
    found = flowtex.load(tmp_path / "model.ftx").run(other, inputs=other_inputs).labels
    assert np.mean(found.values == other_truth) > 0.9


def model_at(size, image, truth, folder):
    """Train a model with a halo, a coarse grid, a ruler and a refined result at one pixel size."""
    bands = nodes.slope(nodes.normalise(Input(), fit="training"))
    energy = nodes.gaussian(nodes.gabor_energy(nodes.luminance(Input()), wavelengths=[4]), sigma=4)
    features = nodes.standardise(nodes.stack(bands=bands, energy=energy, step=2), fit="training")
    decision = nodes.argmax(nodes.discriminant(features, Input("labels")))
    graph = build({"labels": decision, "bands": bands})
    model = flowtex.load(graph).train([(image, truth)], pixel_size=size, holdout=False)
    model.save(path := folder / f"{size}.ftx")
    return path


def test_models_of_different_pixel_sizes_give_in_one_graph_what_they_give_alone(tmp_path):
    truth = np.uint8(np.hypot(*np.ogrid[-90:150, -100:140]) < 70) + 1
    image = np.float32(np.where(truth == 1, data.brick()[:240, :240], data.grass()[:240, :240]))
    image, truth = saved(tmp_path / "a.tif", image), saved(tmp_path / "truth.tif", truth)
    fine, coarse = (model_at(size, image, truth, tmp_path) for size in ("20m", "60m"))
    rough = use(coarse)(Input())
    outputs = {"coarse": rough.labels, "bands": rough.bands, "fine": use(fine)(Input())}
    both = flowtex.load(build(outputs))
    found = both.run(image, cache=False).compute()
    xr.testing.assert_equal(both.run(image, tile=50, cache=False).compute(), found)
    both.verify(image)

    np.testing.assert_array_equal(found["fine"], flowtex.load(fine).run(image).labels)
    alone = flowtex.load(coarse).run(image).compute()
    np.testing.assert_allclose(found["bands"][:, 1::3, 1::3], alone["bands"], atol=1e-4)
    np.testing.assert_array_equal(found["coarse"], alone.labels.values.repeat(3, 0).repeat(3, 1))


def test_pixel_sizes_that_are_no_whole_multiple_are_said_to_be_rounded(mosaic, tmp_path, caplog):
    image, truth = saved(tmp_path / "a.tif", mosaic[0]), saved(tmp_path / "b.tif", mosaic[1])
    paths = [model_at(size, image, truth, tmp_path) for size in (10, 26)]
    build({str(number): use(path)(Input()) for number, path in enumerate(paths)})
    assert "2.58 times as wide as the finest model's, and it is run at 3 times" in caplog.text
