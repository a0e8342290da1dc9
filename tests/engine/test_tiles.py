"""Tiles, halos, grids and scales, against plain NumPy on the whole image."""

import networkx as nx
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import flowtex
from flowtex import Box
from flowtex.compute import resample
from flowtex.contract.window import mirror_source, mirrored
from flowtex.plan.cuts import minimum_cut


def result(path, image, **options):
    return flowtex.load(path).run(image, cache=False, **options)["out"].compute()


def shifted(plane, by):
    return np.pad(plane, ((0, 0), (by, 0)), "symmetric")[:, : plane.shape[1]]


@pytest.mark.parametrize("seed", range(40))
def test_a_mirror_of_any_depth_is_numpys(seed):
    random = np.random.default_rng(seed)
    data = random.random(random.integers(1, 9, 2))
    whole, (y, x) = Box.of(data.shape), random.integers(0, data.shape)
    above, left, below, right = random.integers(0, 20, 4)
    box = Box(y - above, x - left, y + 1 + below, x + 1 + right)
    held = mirror_source(box, whole)
    expected = np.pad(data, 20, "symmetric")[box.moved(20, 20).slices]
    np.testing.assert_array_equal(mirrored(data[held.slices], held, box, whole), expected)


@pytest.mark.parametrize("factor", [2, 3, 8])
def test_resampling_is_by_cell_centres(factor, noise):
    cells, held = noise[:12, :15], Box(0, 0, 12, 15)
    fine = resample.refined(cells, held, factor, held.grown(-1).refined(factor))
    expected = ndimage.zoom(cells, factor, order=1, grid_mode=True, mode="nearest")
    np.testing.assert_allclose(fine, expected[factor:-factor, factor:-factor], atol=1e-6)
    means = fine.reshape(10, factor, 13, factor).mean((1, 3))
    np.testing.assert_allclose(resample.coarsened(fine, factor), means, atol=1e-6)


@pytest.mark.parametrize("tile", [None, 64, 23])
def test_each_node_sees_a_mirror_of_its_own_input(graph, noise, tile):
    path = graph("""
        grey: {use: toy_grey, in: image}
        a: {use: toy_shift, in: grey, with: {by: 40}}
        b: {use: toy_max, in: a, with: {radius: 3}}
        c: {use: toy_shift, in: b, with: {by: 200}}
    """)
    expected = shifted(ndimage.maximum_filter(shifted(noise, 40), 7), 200)
    np.testing.assert_array_equal(result(path, noise, tile=tile), expected)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_give_the_same_bits_on_any_tile(graph, seed):
    random = np.random.default_rng(seed)
    lines, names = [], ["image"]
    for n in range(7):
        a, b, size = names[-1], random.choice(names), random.integers(1, 5)
        body = random.choice(
            [
                f"use: toy_max, in: {a}, with: {{radius: {size}}}",
                f"use: toy_shift, in: {a}, with: {{by: {size * 6}}}",
                f"use: toy_shrink, in: {a}, with: {{factor: {size}}}",
                f"use: toy_sum, in: {{a: {a}, b: {b}}}",
                f"use: resample, in: {a}, with: {{step: {2 ** (size - 1)}}}",
                f"use: toy_centre, in: {a}",
                f"use: toy_less_sample, in: {a}",
            ]
        )
        lines.append(f"n{n}: {{{body}{', cache: true' * (random.random() < 0.2)}}}")
        names.append(f"n{n}")
    path, image = graph("\n".join(lines)), random.random(random.integers(1, 60, 2), np.float32)
    whole = result(path, image)
    xr.testing.assert_identical(result(path, image, tile=int(random.integers(7, 20))), whole)


def test_lengths_are_in_image_pixels_on_a_coarse_grid(graph, noise):
    path = graph("""
        small: {use: toy_shrink, in: image, with: {factor: 4}}
        where: {use: toy_column, in: small}
        moved: {use: toy_shift, in: where, with: {by: 12}}
    """)
    row = result(path, noise, tile=50).data[0, 5]
    np.testing.assert_allclose(row[20:150], np.arange(20, 150) + 0.5 - 12)


def test_a_node_without_pixels_gets_full_resolution(graph, image):
    path = graph("""
        small: {use: toy_shrink, in: image, with: {factor: 4}}
        peak: {use: toy_max, in: small}
        moved: {use: toy_shift, in: small, with: {by: 8}}
        both: {use: toy_sum, in: {a: peak, b: moved}}
    """)
    steps = flowtex.load(path).check().steps
    assert (steps["peak"].grid, steps["moved"].grid, steps["both"].grid) == (1, 4, 1)


def test_scales_are_unrolled_with_their_own_halos(graph, noise):
    path = graph("""
        grey: {use: toy_grey, in: image}
        peaks: {use: toy_max, in: grey, with: {radius: {per_scale: [1, 3, 9]}}}
        contrast: {use: toy_across_scales, in: peaks}
        moved: {use: toy_shift, in: contrast, with: {by: {times_scale: 2}}}
    """)
    found = result(path, noise, tile=40)
    peaks = np.stack([ndimage.maximum_filter(noise, 2 * r + 1) for r in (1, 3, 9)])
    expected = [shifted(p, 2 * r) for p, r in zip(peaks - peaks.mean(0), (1, 3, 9), strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found.scale.values.tolist() == [1, 3, 9]
    steps = flowtex.load(path).check().steps
    assert [steps[f"moved[{index}]"].halo for index in range(3)] == [2, 6, 18]


def test_scales_that_are_gathered_in_strips_give_the_same_bits(graph, noise, monkeypatch):
    path = graph("""
        blurred: {use: gaussian, in: image, with: {sigma: {per_scale: [1, 4, 9]}, coarsen: true}}
        contrast: {use: toy_across_scales, in: blurred}
        peaks: {use: toy_max, in: contrast}
    """)
    assert flowtex.load(path).plan(noise).job.plan.passes[-1].program.in_strips
    whole = result(path, noise).values
    monkeypatch.setattr("flowtex.compute.evaluate.STRIP", 500)
    np.testing.assert_array_equal(result(path, noise, tile=70), whole)


def test_an_output_stays_coarse_only_when_asked_to(graph, noise):
    path = graph("small: {use: resample, in: image, with: {step: 4}}")
    found = result(path, noise)
    assert found.shape == (1, 33, 40)
    assert found.x.values[:2].tolist() == [2, 6]
    assert result(graph("small: {use: toy_shrink, in: image}"), noise).shape == (1, 131, 157)


def test_a_roi_is_that_crop_of_the_full_result(graph, noise, image, cli):
    path = graph("peak: {use: toy_max, in: image}\ncentred: {use: toy_centre, in: peak}")
    crop = result(path, noise)[:, 20:70, 100:130]
    xr.testing.assert_identical(result(path, noise, roi=(100, 20, 30, 50)), crop)
    assert cli("run", path, image, "--roi", "100,20,30,50", "--tile", 32, "-o", "o.zarr")[0] == 0
    xr.testing.assert_equal(
        xr.open_zarr("o.zarr")["out"].drop_vars("channel"), crop.drop_vars("channel")
    )


def test_a_roi_has_exactly_the_full_results_coordinates(graph, noise):
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.3, 0, 101_985.7, 0, -0.3, 4e6)}
    with rasterio.open("map.tif", "w", "GTiff", 157, 131, 1, dtype="float32", **place) as file:
        file.write(noise, 1)
    path = graph("peak: {use: toy_max, in: image}")
    crop = result(path, "map.tif", roi=(101, 23, 30, 50))
    assert crop.x[0] == pytest.approx(101_985.7 + 0.3 * 101.5)
    xr.testing.assert_identical(crop, result(path, "map.tif")[:, 23:73, 101:131])


def test_a_result_aligns_with_its_xarray_input(graph, noise):
    placed = xr.DataArray(noise, {"y": np.arange(131) * -0.3, "x": np.arange(157)}, ("y", "x"))
    crop = result(graph("peak: {use: toy_max, in: image}"), placed, roi=(101, 23, 30, 50))
    assert (crop >= placed).sum() == 30 * 50


def test_a_roi_computes_only_its_own_tiles(graph, image, tmp_path):
    path = graph("seen: {use: toy_logged, in: image, with: {log: log.txt}}")
    flowtex.load(path).write(image, "o.tif", tile=32, roi=(70, 70, 10, 10))
    assert (tmp_path / "log.txt").read_text().startswith("x 64..96, y 64..96")
    assert len((tmp_path / "log.txt").read_text().splitlines()) == 1


def test_further_inputs_are_read_on_the_same_grid(graph, noise):
    path = graph("both: {use: toy_sum, in: {a: image, b: height}}", "inputs: [image, height]")
    np.testing.assert_array_equal(
        result(path, noise, inputs={"height": noise * 2})[0], noise + noise * 2
    )
    with pytest.raises(flowtex.FlowtexError, match="same size"):
        result(path, noise, inputs={"height": noise[1:]})
    with pytest.raises(flowtex.FlowtexError, match="--input height=PATH"):
        result(path, noise)


def test_a_further_input_from_another_place_is_refused(graph, noise):
    import rasterio

    for name, east in ("here.tif", 500_000), ("there.tif", 590_000):
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, east, 0, -10, 4e6)}
        with rasterio.open(name, "w", "GTiff", 157, 131, 1, dtype="float32", **place) as file:
            file.write(noise, 1)
    path = graph("both: {use: toy_sum, in: {a: image, b: height}}", "inputs: [image, height]")
    with pytest.raises(flowtex.FlowtexError, match="lies elsewhere"):
        result(path, "here.tif", inputs={"height": "there.tif"})


def test_nothing_is_read_until_it_is_computed(graph, noise):
    import dask.array as da

    reads = []
    lazy = da.from_array(noise, 64).map_blocks(lambda b: reads.append(1) or b, meta=noise[:0, :0])
    dataset = flowtex.load(graph("centred: {use: toy_centre, in: image}")).run(lazy)
    assert dataset["out"].shape == (1, 131, 157)
    assert not reads
    np.testing.assert_allclose(dataset["out"][0], noise - noise.mean(), atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_the_least_cut_is_networkxs(seed):
    random = np.random.default_rng(seed)
    pairs = [
        (a, b) for a in range(9) for b in range(a + 1, 9) if b == a + 1 or random.random() < 0.4
    ]
    links = [(a, b, np.inf if a and random.random() < 0.3 else random.random()) for a, b in pairs]
    network = nx.DiGraph((a, b, {"capacity": price}) for a, b, price in links)
    side = minimum_cut(links, 0, 8)
    price = sum(price for a, b, price in links if a in side and b not in side)
    assert price == pytest.approx(nx.maximum_flow_value(network, 0, 8), rel=1e-5)
