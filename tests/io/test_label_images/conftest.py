"""Small scenes, and ways to save them as other programs do."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile

QUICK_GRAPH = """
flowtex: 1
nodes:
  features: {use: stack, in: {image: image}}
  scaled: {use: standardise, in: features, fit: training}
  likely: {use: perceptron, in: {features: scaled, labels: labels}, with: {steps: 200, samples: 99}}
  decision: {use: argmax, in: likely}
outputs: {labels: decision.labels}
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("quick.yaml").write_text(QUICK_GRAPH)


@pytest.fixture
def scene():
    """Three classes of 480, 320 and 800 pixels, strokes on them, and six cells of 25 pixels."""
    cover = np.repeat(np.uint8([[1, 2, 3]]), [12, 8, 20], 1).repeat(40, 0)
    strokes = cover * (np.arange(40) % 20 == 5)[:, None]
    cells = np.kron(np.arange(1, 7).reshape(2, 3), np.pad(np.ones((5, 5), int), 3)).astype("u2")
    return SimpleNamespace(cover=cover, strokes=strokes, cells=cells, image=cover * np.uint16(900))


@pytest.fixture
def save():
    def fiji(name, pixels, axes, microns=None, **more):
        size = {"resolution": (1 / microns,) * 2} if microns else {}
        metadata = {"axes": axes, **({"unit": "um"} if microns else {}), **more}
        tifffile.imwrite(name, pixels, imagej=True, metadata=metadata, **size)

    def on_a_map(name, pixels, nodata=None):
        grid = rasterio.Affine(10, 0, 600_000, 0, -10, 5_000_000)
        height, width = pixels.shape
        place = width, height, 1, "EPSG:32632", grid, pixels.dtype, nodata
        with rasterio.open(name, "w", "GTiff", *place) as file:
            file.write(pixels, 1)

    return SimpleNamespace(fiji=fiji, on_a_map=on_a_map)


@pytest.fixture
def run(cli):
    """Run a command that must succeed, and return what it printed."""

    def run(command):
        code, said = cli(*command.split())
        assert code == 0, said
        return said

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must be refused, and return its message."""

    def refused(command):
        code, said = cli(*command.split())
        assert code == 2, said
        return said

    return refused


@pytest.fixture
def measure(run):
    def measure(arguments):
        run(f"run measure {arguments} -o table.csv")
        return pd.read_csv("table.csv")

    return measure
