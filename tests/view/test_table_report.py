"""The page for a table."""

import base64
import html
import io
import re

import numpy as np
import pytest
import tifffile
from PIL import Image

from flowtex.view import tables
from flowtex.view.distributions import Distribution


@pytest.fixture
def page(cli, tmp_path, monkeypatch):
    """Runs `measure` with a report, and gives the page."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        files = "-o", "a.csv", "--report", "a.html", "--no-cache"
        code, said = cli("run", "measure", *arguments, *files)
        assert code == 0, said
        return (tmp_path / "a.html").read_text("utf-8")

    return run


def squares(sides, shape=(60, 200)):
    """Numbered squares in a row, 20 pixels apart."""
    labels = np.zeros(shape, np.uint16)
    for number, side in enumerate(sides):
        labels[20 : 20 + side, 20 * number + 2 : 20 * number + 2 + side] = number + 1
    return labels


def section(text, name):
    return re.search(f'id="{name}">(.*?)(<h4|</section)', text, re.DOTALL)[1]


def outlines(text):
    found = re.findall('class="outlines" src="data:image/png;base64,([^"]*)', text)
    return [np.array(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def test_outlines_lie_on_their_objects_and_names_stay_text(page, hostile):
    tifffile.imwrite("a.tif", labels := squares(range(4, 14)))
    text = page("a.tif", "--input", "image=a.tif", "--set", f"rule={{'{hostile}': area > 100}}")
    assert "<b>10 objects</b>" in text and "<script" not in text
    assert f"{hostile}: 3 (30.0%)" in html.unescape(text)
    drawn = outlines(text)[0]
    large = labels.repeat(5, 0).repeat(5, 1)
    assert set(large[drawn[..., 3] > 0]) == set(range(1, 11))
    assert len(np.unique(drawn[(large > 7) & (drawn[..., 3] > 0)], axis=0)) == 1
    assert re.findall(r"id (\d+),", section(text, "largest"))[::2] == list(
        map(str, range(10, 2, -1))
    )
    assert len(outlines(section(text, "smallest"))) == tables.EXTREMES


def test_a_batch_shares_one_page(page, monkeypatch):
    monkeypatch.setattr(tables, "MOST_SCENES", 2)
    for name, sides in {"a": [5] * 9, "b": [], "c": [5] * 8 + [12]}.items():
        tifffile.imwrite(f"{name}.tif", squares(sides))
    text = page("a.tif", "b.tif", "c.tif", "--output", "counts")
    assert "<b>18 objects</b>" in text and "2 of the 3 images" in text
    assert re.findall(r"<th>(\w.tif)</th><td>(\d+)", text) == [
        ("a.tif", "9"),
        ("b.tif", "0"),
        ("c.tif", "9"),
    ]
    assert re.search(r"\w\.tif", re.sub('src="[^"]*"', "", section(text, "largest")))[0] == "c.tif"


def test_a_volume_shows_each_object_on_its_own_plane(page):
    volume = np.zeros((9, 60, 200), np.uint8)
    volume[:2], volume[6:8] = squares([9, 0, 9]) > 0, squares([0, 12]) > 0
    tifffile.imwrite("a.tif", volume)
    text = page("a.tif", "--axes", "zyx", "--stated-pixel-size", "2um,1um,1um")
    assert "<b>3 objects</b>" in text and "volume (um³)" in text
    assert all((each[..., 3] == 255).any() for each in outlines(text))


def test_small_objects_on_a_large_image_get_a_closer_look(page):
    tifffile.imwrite("a.tif", squares([5] * 9, (300, 4000)))
    assert "A closer look" in page("a.tif")


@pytest.mark.parametrize("arguments", [(), ("--output", "counts"), ("--input", "zones=a.tif")])
def test_no_objects_give_a_page(page, arguments):
    tifffile.imwrite("a.tif", squares([]))
    assert 'id="table"' in page("a.tif", *arguments)


def test_a_chart_has_every_object_and_the_right_percentiles():
    values, pooled = np.random.default_rng(0).lognormal(3, 1.5, 5000), Distribution()
    for group, part in zip("aba", np.split(values, [1000, 1500]), strict=True):
        pooled.add(group, part)
    chart = pooled.chart()
    assert chart.is_log and sum(int(bar.text.split()[0]) for bar in chart.bars) == 5000
    expected = np.percentile(values, [10, 50, 90])
    np.testing.assert_allclose(list(map(float, chart.deciles)), expected, 0.01)


def test_sizes_leave_out_the_objects_on_an_edge(page):
    labels = squares([10] * 4)
    labels[0, 10:200:20] = range(5, 15)
    tifffile.imwrite("a.tif", labels)
    text = page("a.tif", "--input", "image=a.tif")
    medians = dict(re.findall(r"<figcaption>(\w+)[^<]*<small>Median (.*?) objects", text))
    assert medians == {"diameter": "11.3 of 4", "area": "100 of 4", "mean_grey": "7 of 14"}
    assert len(outlines(section(text, "smallest"))) == 4
    tifffile.imwrite("b.tif", labels[:1])
    assert "leave out the 10 on an edge" in page("b.tif")
