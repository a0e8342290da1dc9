"""The pages, as headless Chromium shows them."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image

from flowtex.view import result

PROBE = """<script>
addEventListener("load", () => {
  const all = (query) => [...document.querySelectorAll(query)];
  const rows = (id) => all(`#${id} tbody tr`).map((row) => [...row.cells].map((c) => c.innerText));
  const [slider, overlay] = ["opacity", "overlay"].map((id) => document.getElementById(id));
  slider.value = 20;
  slider.dispatchEvent(new Event("input"));
  document.title = JSON.stringify({
    broken: all("img").filter((image) => !image.naturalWidth).length,
    hacked: "hacked" in window,
    overflows: document.documentElement.scrollWidth > innerWidth,
    opacity: getComputedStyle(overlay).opacity,
    boxes: all(".viewer img").map((image) => image.getBoundingClientRect()),
    links: all("a").every((link) => document.querySelector(link.hash)),
    legend: rows("legend"),
    confusion: rows("confusion"),
    maps: all(".lattice").map((map) => [map.innerText, map.querySelectorAll("polygon").length]),
    text: document.body.innerText,
  });
});
</script>"""


def in_browser(page):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    probed = page.with_name("probed.html")
    probed.write_bytes(page.read_bytes() + PROBE.encode())
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={page.parent / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = [browser, *flags, "--dump-dom", probed.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", shown.stdout)[1]))
    assert (seen["broken"], seen["hacked"], seen["overflows"]) == (0, False, False)
    assert seen["links"] and seen["opacity"] == "0.2"
    assert seen["boxes"][0] == seen["boxes"][1]
    return seen


@pytest.fixture
def run(cli, energy_graph, mosaic, tmp_path):
    """Runs the graph with a report, and gives the page."""
    Image.fromarray(mosaic[0]).save(tmp_path / "a.png")

    def run(*options, image="a.png"):
        files = tmp_path / image, "-o", tmp_path / "out.tif", "--report", tmp_path / "a.html"
        code, printed = cli("run", energy_graph, *files, "--cache", tmp_path / "cache", *options)
        assert code == 0, printed
        return (tmp_path / "a.html").read_text(encoding="utf-8")

    return run


def test_a_runs_page_works_in_a_browser(run, tmp_path, hostile):
    page = run()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert str(tmp_path) not in page
    seen = in_browser(tmp_path / "a.html")
    labels = tifffile.imread(tmp_path / "out.tif")
    assert seen["legend"] == [[str(n), str(n), f"{np.mean(labels == n):.1%}"] for n in (1, 2)]
    assert hostile in seen["text"]
    assert "orientation 120" in seen["text"] and "scale 8" in seen["text"]


def cache_use(page):
    return dict(re.findall(r'">(\w+)</a></th>.*?class="text">(.*?)<', page, re.DOTALL))


def test_the_page_tells_what_came_from_the_cache(run):
    assert cache_use(run()) == {
        **dict.fromkeys(["unit", "grey", "end"], "computed"),
        "bank": "not needed",
    }
    assert cache_use(run())["end"] == "reused"


def test_a_large_image_is_shown_small_and_its_stages_where_it_has_data(run, tmp_path, monkeypatch):
    monkeypatch.setattr(result, "OVERVIEW", 100)
    monkeypatch.setattr(result, "DETAIL", 64)
    image = np.full((400, 1500), np.nan, np.float32)
    image[250:, 1200:] = np.random.default_rng(0).random((150, 300))
    tifffile.imwrite(tmp_path / "b.tif", image)
    page = run("--roi", "500,0,1000,400", "--output", "energy", image="b.tif")
    assert "1 pixel in 100." in page and "this is scale=4 orientation=0" in page
    top, left = map(float, re.search(r"top: ([\d.]+)%; left: ([\d.]+)%", page).groups())
    assert top >= 60 and left >= 68


def test_a_page_that_cannot_be_written_stops_the_run_first(cli, energy_graph, mosaic, tmp_path):
    Image.fromarray(mosaic[0]).save(tmp_path / "a.png")
    (tmp_path / "mine.html").write_text("mine")
    for page, words in [("mine.html", "--overwrite"), ("a.pdf", ".html")]:
        files = tmp_path / "a.png", "-o", tmp_path / "out.png", "--report", tmp_path / page
        code, printed = cli("run", energy_graph, *files)
        assert code == 2 and words in printed
    assert not (tmp_path / "out.png").exists()


def test_a_trainings_page_has_the_confusion_and_the_labelled_map(cli, mosaic, tmp_path, hostile):
    for name, pixels in zip(("a.png", "labels.png"), mosaic, strict=True):
        Image.fromarray(pixels).save(tmp_path / name)
    code, printed = cli(
        *("train", "som-label", "--image", tmp_path / "a.png", "--labels", tmp_path / "labels.png"),
        *("--classes", f"wall,{hostile}", "-o", tmp_path / "a.ftx"),
        *("--report", tmp_path / "a.html"),
    )
    assert code == 0, printed
    seen = in_browser(tmp_path / "a.html")
    assert [row[0] for row in seen["confusion"]] == ["1 wall", f"2 {hostile}"]
    for row in seen["confusion"]:
        assert sum(float(cell or 0) for cell in row[1:]) == pytest.approx(100, abs=0.2)
    assert any(text.startswith("U-matrix") and units == 100 for text, units in seen["maps"])
    assert any(text.startswith("likeliest") and "wall" in text for text, _ in seen["maps"])
