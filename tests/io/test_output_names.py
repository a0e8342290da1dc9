"""No output takes the place of another output, or of any file that is read."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import flowtex


@pytest.fixture(autouse=True)
def _labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tif", "a_b.tif"):
        tifffile.imwrite(name, np.ones((8, 8), np.uint8))
    Path("here").symlink_to(tmp_path, target_is_directory=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x.tif", "./x.tif"),
        ("x.tif", "X.TIF"),
        ("x.tif", "here/x.tif"),
        ("x.zarr/y.tif", "x.zarr"),
    ],
)
def test_two_outputs_cannot_share_a_place(cli, first, second):
    outputs = "--output", "numbers", "--output", "things"
    code, said = cli("run", "measure", "a.tif", *outputs, "-o", first, "-o", second, "--overwrite")
    assert code == 2 and "write over the output" in said
    with pytest.raises(flowtex.FlowtexError, match="write over the output"):
        flowtex.load("measure").write("a.tif", [first, second], ["numbers", "things"])
    assert not list(Path().glob("[xX].*"))


def test_two_images_of_a_batch_cannot_share_a_place(cli):
    names = "-o", "out/{stem}.tif", "-o", "out/{stem}_b.tif"
    code, said = cli("run", "measure", "a.tif", "a_b.tif", "--output", "numbers", *names)
    assert code == 2 and "write over the output" in said
