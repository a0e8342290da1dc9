"""Values that a model cannot use stop the run with the way out, and ordinary changes do not."""

import re

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import flowtex
from flowtex.api.expectations import expects_of, opened_for, opened_for_training
from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.graph.model import Model


@pytest.fixture
def trained_on(blur):
    """A function that judges an image as a model of those training images would."""
    graph = flowtex.load(blur).graph

    def trained_on(*images):
        opened = opened_for_training(graph, [(image, Options()) for image in images], Options())
        model = Model(graph, expects=expects_of([plane for (plane,) in opened], Options()))
        return lambda image, **options: opened_for(model, image, Options.of(**options))

    return trained_on


def cells(seed, share=0.15, ground=5, light=120):
    """Fluorescent cells over that share of a field, in the whole range of 16 bits."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(256, 256)), 5)
    lit = ndimage.gaussian_filter((field > np.quantile(field, 1 - share)) * float(light), 1.5)
    return (rng.poisson(lit + ground).clip(0, 255) * 257).astype("u2")


def backscatter(seed, mean=0.05):
    return np.random.default_rng(seed).gamma(4, mean / 4, (128, 128)).astype("f4")


@pytest.mark.parametrize(
    "dtype,fill",
    [
        ("f4", 9.96921e36),
        ("f8", 9.969209968386869e36),
        ("f4", -1e30),
        ("f4", 1e20),
        ("f4", -9999),
        ("i2", -32768),
        ("i4", 2**31 - 1),
        ("u4", 2**32 - 1),
    ],
)
def test_a_small_patch_of_fill_is_refused_wherever_it_lies(cli, blur, tmp_path, dtype, fill):
    image = np.tile(cells(0) >> 4, (3, 3)).astype(dtype)
    image[140:143, 150:153] = fill
    tifffile.imwrite(tmp_path / "a.tif", image)
    run = "run", blur, tmp_path / "a.tif", "-o", tmp_path / "out.tif"
    code, said = cli(*run)
    assert code == 2 and not (tmp_path / "out.tif").exists()
    assert cli(*run, "--nodata", re.search(r"Give --nodata (\S+),", said)[1])[0] == 0
    np.testing.assert_array_equal(np.isnan(tifffile.imread(run[-1])).squeeze(), image == fill)


def test_training_and_arrays_refuse_a_fill_too(blur, trained_on):
    image = np.tile(backscatter(0), (6, 6))
    image[140, 150] = 9.96921e36
    for attempt in trained_on, lambda image: flowtex.load(blur).run(image).compute():
        with pytest.raises(FlowtexError, match=r"--nodata 9\.96921e36"):
            attempt(image)


def test_large_measurements_and_long_tails_are_no_fill(blur):
    molecules, signed = backscatter(0) * 1e17, (cells(0) >> 6).astype("i2") - 100
    signed[3, 3] = -999
    for image in molecules, signed, np.full((9, 9), -9999.0):
        assert np.isfinite(flowtex.load(blur).run(image).soft).all()


@pytest.mark.parametrize("share", [0.03, 0.15, 0.6])
@pytest.mark.parametrize("exposures", [[1], [1, 1 / 3], [1, 1 / 2, 1 / 4]])
def test_twelve_bits_under_a_model_of_sixteen(trained_on, exposures, share):
    judge = trained_on(*((cells(0) * each).astype("u2") for each in exposures))
    with pytest.raises(FlowtexError, match="If it is stored in another range") as refusal:
        judge(cells(1, share, ground=6) >> 4)
    assert share != 0.15 or "--range 0,4095." in str(refusal.value)


@pytest.mark.parametrize("exposures", [[1], [1, 1 / 3]])
def test_other_exposures_stains_and_empty_fields_run(trained_on, exposures):
    judge = trained_on(*((cells(0) * each).astype("u2") for each in exposures))
    for gain in 1 / 6, 1 / 2, 1.5:
        judge((cells(1) * gain).astype("u2"))
    for changed in {"light": 10}, {"light": 0}, {"share": 0.9}, {"light": 0, "ground": 2}:
        judge(cells(2, **changed))


@pytest.mark.parametrize("linear", [backscatter(1), backscatter(1) ** 0.5, backscatter(1, 80)])
def test_linear_values_under_decibels(trained_on, linear):
    judge = trained_on(np.dstack([cells(0)[:128, :128], 10 * np.log10(backscatter(0))]))
    with pytest.raises(FlowtexError, match=r"'band 2'.*10 log10\(value\).*--range"):
        judge(np.dstack([cells(1)[:128, :128], linear]))
    for mean in 0.003, 0.9:  # Calm water, and a town.
        judge(np.dstack([cells(1)[:128, :128], 10 * np.log10(backscatter(1, mean))]))


def test_decibels_under_linear_values(trained_on):
    with pytest.raises(FlowtexError, match=r"10\^\(value/10\)"):
        trained_on(backscatter(0))(10 * np.log10(backscatter(1)))


def test_an_index_or_a_height_may_change_its_sign(trained_on):
    trained_on(backscatter(0, 0.5))(-backscatter(1, 0.3))
    trained_on(backscatter(0, 40))(-backscatter(1, 5))
