"""The manual's examples, run in order in an empty folder, and its links.

A block marked `file=NAME` is saved, `python` blocks are run, and so are the flowtex commands of
`sh` blocks. The walk-throughs have their own tests.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from flowtex.contract import manual, registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_EXAMPLES = ["README.md"] + [
    f"docs/{name}.md"
    for name in (
        "reference/graphs",
        "how-to/objects",
        "how-to/custom-nodes",
        "how-to/training",
        "how-to/classify",
        "how-to/python",
        "how-to/large-images",
    )
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, cli, mosaic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLOWTEX_CACHE", str(tmp_path / "cache"))
    image, labels = mosaic
    scribbles = labels * (np.arange(len(labels))[:, None] % 50 < 8)
    for name, pixels in {"photo": image, "other": image[::-1], "scribbles": scribbles}.items():
        Image.fromarray(pixels).save(f"{name}.png")
    blocks = re.findall(
        r"```(\w+)(?: file=(\S+))?\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL
    )
    ran = 0
    for language, file, text in blocks:
        if file:
            Path(file).write_text(text)
        elif language == "python":
            ran += subprocess.run([sys.executable, "-c", text], check=True).returncode == 0
        for line in text.splitlines() * (language == "sh"):
            if line.startswith("flowtex "):
                code, said = cli(*shlex.split(line, comments=True)[1:])
                assert code == 0, f"{line}\n{said}"
                ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles
            ]


def test_the_node_reference_is_current():
    expected = manual.reference(node for node in registry.available().values() if node.standard)
    hint = "run `flowtex nodes --markdown > docs/reference/nodes.md`"
    assert (ROOT / "docs/reference/nodes.md").read_text("utf-8") == expected + "\n", hint
