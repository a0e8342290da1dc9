"""What users stored with a release must open, and mean the same, in every later one.

Each folder of `stored/` was made by that release and is never edited: its graphs, its models
trained on the `mosaic` fixture, and the labels that each of them gave for that image.
"""

import shutil
from pathlib import Path

import pytest

import flowtex
from flowtex.io.labels import open_labels
from flowtex.scores import confusion

STORED = sorted(p for p in Path(__file__).with_name("stored").glob("*/*") if p.suffix != ".png")


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_still_gives_the_labels_that_it_gave(path, mosaic, tmp_path):
    then = path.with_suffix(".png")
    now = shutil.copy(then, tmp_path)  # Writing over it shows that it is still known as our own.
    flowtex.load(path).write(mosaic[0], now)
    (found, expected), _ = open_labels([(now, None), (then, None)])
    assert confusion(found, expected).accuracy > 0.99
