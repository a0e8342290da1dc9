"""`classify` and `segment` from end to end, on scikit-image's photographs."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from skimage import data

import flowtex
from flowtex.scores import Confusion

QUICK = {"collages.count": 1}


def mosaic(top=0):
    """Brick and grass side by side, around a disc of gravel."""
    y, x = np.indices((250, 310))
    truth = np.where(np.hypot(y - 125, x - 155) < 75, 3, 1 + (x > 155)).astype(np.uint8)
    photos = [each()[top : top + 250, :310] for each in (data.brick, data.grass, data.gravel)]
    return np.choose(truth - 1, photos), truth


def with_bands(grey, count):
    return grey if count == 1 else (grey[..., None] * np.linspace(1, 0.5, count)).astype(np.uint8)


def applied(pipeline, image):
    return pipeline.run(image, cache=False, workers=1).compute()


@pytest.mark.parametrize("bands", [1, 3])
def test_segment_finds_three_textures(bands):
    image, truth = mosaic()
    result = applied(flowtex.load("segment", params={"classes": 3}), with_bands(image, bands))
    assert Confusion.of(result.labels.data, truth).matched().accuracy > 0.9


def test_segment_counts_and_uses_a_band_beyond_the_third():
    truth = 1 + np.indices((200, 300))[1] // 100
    image = np.repeat(data.grass()[:200, :300, None] // 2, 5, axis=2)
    image[..., 4] += np.uint8(40 * truth)
    labels = applied(flowtex.load("segment"), image).labels.data
    assert set(np.unique(labels)) == {1, 2, 3}
    assert Confusion.of(labels, truth).matched().accuracy > 0.97


@pytest.mark.parametrize("bands", [1, 5])
def test_classify_learns_from_dabs_and_doubts_where_it_errs(bands):
    image, truth = mosaic()
    y, x = np.indices(truth.shape)
    dabs = truth * ((y % 40 < 6) & (x % 40 < 6))
    pipeline = flowtex.load("classify", params=QUICK)
    pipeline.train([(with_bands(image, bands), dabs)], holdout=False, workers=1, cache=False)
    result = applied(pipeline, with_bands(mosaic(top=260)[0], bands))
    right, confidence = result.labels.data == truth, result.confidence.data
    assert right.mean() > 0.9
    assert 1 / 3 <= confidence.min() <= confidence.max() <= 1 + 1e-6
    assert confidence[~right].mean() < confidence[right].mean() - 0.15


def test_a_model_runs_without_scikit_learn(tmp_path):
    image, truth = mosaic()
    pipeline = flowtex.load("classify", params=QUICK)
    pipeline.train([(image, truth)], holdout=False, workers=1, cache=False).save(tmp_path / "m.ftx")
    tifffile.imwrite(tmp_path / "in.tif", image)
    script = (
        "import sys; sys.modules['sklearn'] = None; import flowtex; "
        "flowtex.load('m.ftx').write('in.tif', 'out.tif', cache=False)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    found = tifffile.imread(tmp_path / "out.tif")
    np.testing.assert_array_equal(found, applied(pipeline, image).labels)
