"""The manual's examples are run page by page, each in a fresh folder, and its links are followed.

A block marked `file=NAME` is saved, `python` blocks are run, and so are the flowtex commands of
`sh` blocks. Blocks marked `py` or `shell` are only shown. A page that says `<!-- tested in ... -->`
has tests of its own, and so have the walk-throughs.
"""

import inspect
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyogrio
import pytest
from PIL import Image

from flowtex.contract import manual, registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def has_examples(page):
    text = page.read_text("utf-8")
    tested_elsewhere = "<!-- tested in" in text or page.parent.name in (
        "walkthroughs",
        "explanation",
    )
    return not tested_elsewhere and re.search(r"```(python\b|sh\n([^`]*\n)?flowtex )", text)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def example_files(mosaic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    runpy.run_path(str(ROOT / "docs/pictures/example_files.py"))["write_all"](folder, step=3)
    image, labels = mosaic
    scribbles = labels * (np.arange(len(labels))[:, None] % 50 < 8)
    for name, pixels in {"photo": image, "other": image[::-1], "scribbles": scribbles}.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return folder


def check_points(path):
    """Fill in the true class of each point of a sample, as the reader is told to."""
    about, _, shapes, columns = pyogrio.raw.read(path)
    fields = list(about["fields"])
    columns[fields.index("class")] = columns[fields.index("stratum")].astype(str).astype(object)
    layer = {"crs": about["crs"], "geometry_type": "Point", "layer": "points"}
    pyogrio.raw.write(path, shapes, columns, fields, **layer)


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name_of)
def test_the_examples_run(page, cli, example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "inputs"))
    monkeypatch.setenv("FLOWTEX_CACHE", str(tmp_path / "cache"))
    blocks = re.findall(r"```(\w+)(?: file=(\S+))?\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for language, file, text in blocks:
        if file:
            Path(file).write_text(text)
        elif language == "python":
            subprocess.run([sys.executable, "-c", text], check=True)
        for line in text.splitlines() * (language == "sh"):
            if line.startswith("flowtex ") and not line.startswith("flowtex paint"):
                _, command, *arguments = shlex.split(line, comments=True)
                if (command, *arguments[:1]) == ("train", "classify"):
                    arguments += ["--set", "student=0"]  # It would be most of the tests' time.
                code, said = cli(command, *arguments)
                assert code == 0, f"{line}\n{said}"
                if command == "sample":
                    check_points(arguments[-1])


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            titles += re.findall(r"^::: (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor.replace(".", "").lower() in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles
            ]


def public_functions():
    """Yield the functions of the API reference, and the methods of classes that it shows whole."""
    text = (ROOT / "docs/reference/api.md").read_text("utf-8")
    for name in re.findall(r"^::: (\S+)$(?!\n +options)", text, re.MULTILINE):
        thing = pkgutil.resolve_name(name)
        members = vars(thing) if inspect.isclass(thing) else {"": thing}
        for key in (key for key in members if not key.startswith("_")):
            function = getattr(thing, key) if key else thing
            if inspect.isfunction(function) and function.__doc__:
                yield function


def test_public_functions_describe_their_arguments():
    undescribed = [
        f"{function.__qualname__}: {name}"
        for function in public_functions()
        for name in inspect.signature(function).parameters.keys() - {"self", "options"}
        if not re.search(rf"^\**(\w+, )*{name}(, \S+)*$", inspect.getdoc(function), re.MULTILINE)
    ]
    assert not undescribed


def test_the_node_reference_is_current():
    expected = manual.reference(node for node in registry.available().values() if node.standard)
    hint = "run `flowtex nodes --markdown > docs/reference/nodes.md`"
    assert (ROOT / "docs/reference/nodes.md").read_text("utf-8") == expected + "\n", hint
