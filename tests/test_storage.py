"""How a picture is stored, and what lies under its mask, must not change its segments."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import flowtex
from flowtex.scores import Confusion


def segmented(graph, image, classes):
    result = flowtex.load(graph, params={"classes": classes}).run(image, ["labels"], cache=False)
    return result["labels"].values


@pytest.mark.parametrize("graph", ["som", "segment"])
def test_the_type_a_picture_is_stored_in_does_not_change_its_segments(tmp_path, mosaic, graph):
    eight = mosaic[0]
    copies = eight, np.rint(eight / 255 * 4095).astype(np.uint16), (eight / 255).astype(np.float32)
    results = []
    for copy in copies:
        tifffile.imwrite(tmp_path / f"{copy.dtype}.tif", copy, photometric="rgb")
        results.append(segmented(graph, tmp_path / f"{copy.dtype}.tif", 2))
    assert Confusion.of(results[0], mosaic[1]).matched().accuracy > 0.9
    assert min((other == results[0]).mean() for other in results[1:]) > 0.995


@pytest.mark.parametrize("graph", ["som", "segment"])
def test_no_data_makes_no_false_rim(tmp_path, mosaic, graph):
    image, truth = mosaic
    y, x = np.indices(truth.shape)
    valid = (x + y > 60) & (np.hypot(x - 135, y - 100) > 22)
    # Whatever lies under the mask, and however the file marks it, nothing may come of it.
    white = np.dstack([np.where(valid[..., None], image, 255), 255 * valid]).astype(np.uint8)
    Image.fromarray(white).save(tmp_path / "alpha.png")
    signed = np.where(valid[..., None], image.astype(np.int16), -9999)
    nodata = [(42113, "s", 0, "-9999")]
    tifffile.imwrite(tmp_path / "nodata.tif", signed, photometric="rgb", extratags=nodata)
    holed = np.where(valid[..., None], image.astype(np.float32), np.nan)

    labels, *others = (
        segmented(graph, each, 2)
        for each in (tmp_path / "alpha.png", tmp_path / "nodata.tif", holed)
    )
    assert all((other == labels).all() for other in others)
    assert ((labels > 0) == valid).all()
    rim = valid & (ndimage.distance_transform_edt(valid) <= 8)
    away = np.abs(x - 90) > 15
    scored = Confusion.of(labels, truth * (valid & away))
    right = np.vectorize(scored.matching().get)(np.maximum(labels, 1)) == truth
    assert right[rim & away].mean() > 0.98


def test_training_reads_the_same_plane_of_an_image_and_its_labels(cli, tmp_path, mosaic):
    grey, truth = mosaic[0][:64, :, 1], mosaic[1][:64]
    image, labels = tmp_path / "image.tif", tmp_path / "labels.tif"
    tifffile.imwrite(image, np.stack([grey] * 5), metadata={"axes": "ZYX"})
    tifffile.imwrite(labels, np.stack([truth + 10 * z for z in range(5)]))
    files = "--image", image, "--labels", labels, "-o", tmp_path / "a.ftx"
    code, printed = cli("train", "som-label", *files, "--plane", "z=2", "--no-holdout")
    assert code == 0, printed
    assert list(flowtex.load(tmp_path / "a.ftx").model.legend) == [21, 22]
