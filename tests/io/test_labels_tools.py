"""Labels as Fiji and LabelMe save them."""

import base64
import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from flowtex.errors import FlowtexError
from flowtex.io.labels import open_labels
from flowtex.io.sources import open_image

IMAGE = open_image(np.zeros((60, 80), np.uint8)).info
Y, X = np.indices((60, 80)) + 0.5


def drawn(path, **options):
    """Where each class lies."""
    (source,), legend = open_labels([(path, IMAGE)], **options)
    ids = source.read(IMAGE.box).pixels[0]
    return {each.name: ids == label for label, each in legend.items()}


def box(left, top, right, bottom):
    return (left < X) & (right > X) & (top < Y) & (bottom > Y)


def roi(kind, name, left=0, top=0, right=0, bottom=0, **more):
    return ImagejRoi(
        roitype=kind, name=name, left=left, top=top, right=right, bottom=bottom, **more
    )


def test_a_roi_set_is_classed_by_its_names(tmp_path, caplog):
    def ring(a, b):
        return [0, a, a, 1, b, a, 1, b, b, 1, a, b, 4]

    path = np.float32(ring(30, 50) + ring(35, 45))
    dots = ImagejRoi.frompoints([[70, 3], [75, 8]], name="dots")
    dots.roitype = ROI_TYPE.POINT
    rois = [
        roi(ROI_TYPE.RECT, "wall", 2, 3, 12, 9),
        roi(ROI_TYPE.RECT, "wall-1", 2, 13, 12, 19),
        roi(ROI_TYPE.OVAL, "type-2", 20, 2, 40, 14),
        roi(ROI_TYPE.RECT, "brush", 30, 30, 50, 50, multi_coordinates=path, shape_roi_size=26),
        roi(ROI_TYPE.LINE, "line", x1=60, y1=20, x2=60, y2=40, stroke_width=3),
        roi(ROI_TYPE.RECT, "0055-0005", 0, 50, 10, 60),
        dots,
    ]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    found = drawn(tmp_path / "RoiSet.zip")
    assert found.keys() == {"wall", "type-2", "brush", "line", "dots"}
    assert (found["wall"] == box(2, 3, 12, 9) | box(2, 13, 12, 19)).all()
    assert (found["type-2"] == (np.hypot((X - 30) / 10, (Y - 8) / 6) < 1)).all()
    assert (found["brush"] == box(30, 30, 50, 50) & ~box(35, 35, 45, 45)).all()
    assert np.flatnonzero(found["line"][30]).tolist() == [59, 60, 61]
    assert np.argwhere(found["dots"]).tolist() == [[3, 70], [8, 75]]
    assert "1 of 7 shapes are skipped" in caplog.text


def test_rois_without_names_are_classed_by_their_groups(tmp_path):
    rois = [
        roi(ROI_TYPE.RECT, f"0005-000{n}", n, 0, n + 1, 9, group=n, version=228) for n in (2, 5)
    ]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    assert (drawn(tmp_path / "RoiSet.zip")["5"] == box(5, 0, 6, 9)).all()


@pytest.mark.parametrize(
    "names,classes",
    [
        ("cell-1 cell-2 glass-1 glass-2", "cell glass"),
        ("type-1 type-2 type-2-1 glass", "glass type-1 type-2"),
    ],
)
def test_numbered_names(tmp_path, names, classes):
    rois = [roi(ROI_TYPE.RECT, name, n, 0, n + 1, 9) for n, name in enumerate(names.split())]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    assert list(drawn(tmp_path / "RoiSet.zip")) == classes.split()


def test_each_point_lies_on_its_own_plane(tmp_path):
    dots = ImagejRoi.frompoints([[70, 3], [75, 8]], name="dots")
    dots.roitype, dots.counters, dots.counter_positions = (
        ROI_TYPE.POINT,
        *np.uint32([[0, 0], [1, 3]]),
    )
    dots.tofile(tmp_path / "dots.roi")
    image = replace(IMAGE, placement=replace(IMAGE.placement, plane=(("z", 2),)))
    (source,), _ = open_labels([(tmp_path / "dots.roi", image)])
    assert np.argwhere(source.read(IMAGE.box).pixels[0]).tolist() == [[8, 75]]


def test_another_archive_or_a_broken_roi_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "parcels.zip", "w") as archive:
        archive.writestr("parcels.txt", "")
    with pytest.raises(FlowtexError, match="Unpack it first"):
        drawn(tmp_path / "parcels.zip")
    (tmp_path / "cut.roi").write_bytes(roi(ROI_TYPE.RECT, "a", 0, 0, 9, 9).tobytes()[:20])
    with pytest.raises(FlowtexError, match="damaged"):
        drawn(tmp_path / "cut.roi")


def test_each_of_labelmes_shapes(tmp_path):
    speckle, png = np.random.default_rng(0).random((8, 9)) < 0.6, io.BytesIO()
    Image.fromarray(speckle.astype(np.uint8)).save(png, "PNG")
    mask = {"mask": base64.b64encode(png.getvalue()).decode()}
    shapes = [
        {"label": "old", "points": [[2, 2], [12, 2], [12, 9], [2, 9]]},
        {"label": "box", "points": [[30, 9], [20, 2]], "shape_type": "rectangle"},
        {"label": "disc", "points": [[50, 20], [53, 24]], "shape_type": "circle"},
        {"label": "dot", "points": [[70.7, 3.2]], "shape_type": "point"},
        {"label": "line", "points": [[5.5, 30], [5.5, 40]], "shape_type": "linestrip"},
        {"label": "ai", "points": [[60, 40], [68, 47]], "shape_type": "mask", **mask},
        {"label": "__ignore__", "points": [[0, 50], [9, 59]], "shape_type": "rectangle"},
    ]
    path = tmp_path / "image.json"
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": 60, "imageWidth": 80}))
    found = drawn(path)
    assert len(found) == 6
    assert (found["old"] == box(2, 2, 12, 9)).all() and (found["box"] == box(20, 2, 30, 9)).all()
    assert (found["disc"] == (np.hypot(X - 50, Y - 20) < 5)).all()
    assert np.argwhere(found["dot"]).tolist() == [[3, 70]]
    assert found["line"][30:40, 5].all()
    assert (found["ai"] == np.pad(speckle, [(40, 12), (60, 11)])).all()
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": 120, "imageWidth": 160}))
    with pytest.raises(FlowtexError, match="drawn on an image of 160 x 120"):
        drawn(path)
