"""The examples of the two pages on networks. A watershed stands in for Cellpose."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import tifffile

import flowtex
from flowtex.graph import document

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def follow(cli):
    """Saves a page's files and runs its commands, on an image of nuclei with so many pixels."""

    def run(page, side):
        runpy.run_path(DOCS / "pictures/networks.py")["write_all"](Path(), side)
        text = (DOCS / "how-to" / page).read_text("utf-8")
        for language, file, block in re.findall(r"```(\w+)(?: file=(\S+))?\n(.*?)```", text, re.S):
            if file:
                Path(file).write_text(block)
            elif language == "yaml":
                add_view(block)
            for line in block.splitlines() * (language == "sh"):
                code, said = cli(*shlex.split(line)[1:])
                assert code == 0, f"{line}\n{said}"

    return run


def add_view(nodes):
    """Edit `classify` as the reader is told to."""
    graph = document.shipped()["classify"].read_text().replace("nodes:\n", f"nodes:\n{nodes}")
    graph, count = re.subn(r"(use: learned_vote\n +in:\n)", r"\1      net_view: net_view\n", graph)
    assert count
    Path("mine.yaml").write_text(graph)


def test_the_page_on_networks(follow):
    follow("networks.md", side=112)
    assert len(pd.read_csv("nuclei.csv")) in range(9, 17)
    assert "net_view" in flowtex.load("mine.ftx").graph.uses["vote"].inputs


def test_the_page_on_segmenters(follow):
    runpy.run_path(DOCS / "pictures/example_files.py")["write_volume"](Path(), 160)
    follow("segmenters.md", side=600)
    image = tifffile.imread("cells.tif")
    low, high = (pd.Series(image.ravel()).quantile(share) for share in (0.01, 0.99))
    model = sys.modules["cellpose.models"].CellposeModel()
    whole = model.eval((image[None] - low) / (high - low), 0, diameter=30)[0]
    assert len(pd.read_csv("cells.csv")) == whole.max()
