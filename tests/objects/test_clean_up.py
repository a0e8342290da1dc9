"""`--min-area`, `--leave-out`, and models as nodes."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage import measure

import flowtex

NEAREST = """
flowtex: 1
params: {sigma: 0.1}
nodes:
  smooth:   {use: gaussian, in: image, with: {sigma: $sigma}}
  features: {use: stack, in: {grey: smooth}}
  likely:   {use: discriminant, in: {features: features, labels: labels}}
  decision: {use: argmax, in: likely}
outputs: {labels: decision.labels, confidence: decision.confidence}
"""
SIZE = {"imagej": True, "resolution": (5, 5), "metadata": {"unit": "um"}}


def graph(text, name="graph.yaml"):
    Path(name).write_text(f"flowtex: 1\n{text}")
    return name


def plainly_merged(labels, valid, min_area):
    regions = measure.label((labels.astype(int) + 1) * valid, connectivity=1)
    label = dict(zip(regions.flat, labels.flat, strict=True))
    borders = Counter()
    for axis in range(labels.ndim):
        one, other = np.delete(regions, 0, axis), np.delete(regions, -1, axis)
        borders.update(zip([*one.flat, *other.flat], [*other.flat, *one.flat], strict=True))
    done = {n for n, cells in Counter(regions.flat).items() if n and cells >= min_area}
    while True:
        votes = {}
        for (one, other), length in borders.items():
            if one and one not in done and other in done:
                votes.setdefault(one, Counter())[label[other]] += length
        if not votes:
            return np.vectorize(label.get)(regions) * valid
        label |= {region: max(sorted(each), key=each.get) for region, each in votes.items()}
        done |= votes.keys()


@pytest.mark.parametrize("seed", range(8))
def test_merging_is_that_of_the_whole_image(blobs, blocks, seed):
    random = np.random.default_rng(seed)
    blocks(side := int(random.integers(7, 20)))
    labels, min_area = blobs(seed, (40, 50), random.uniform(0.4, 1.5)), int(random.integers(2, 60))
    valid = random.random(labels.shape) > 0.03
    valid[side : 2 * side, side : 2 * side] = False
    path = graph("nodes: {same: {use: select_classes, in: image}}\noutputs: {labels: same}")
    found = flowtex.load(path).run(labels, min_area=min_area, mask=valid.astype(np.uint8), tile=13)
    np.testing.assert_array_equal(found["labels"], plainly_merged(labels, valid, min_area))


@pytest.mark.parametrize("seed", range(4))
def test_merging_is_that_of_the_whole_volume(blobs, blocks, seed):
    random = np.random.default_rng(seed)
    blocks(side := int(random.integers(4, 9)))
    labels, least = blobs(seed, (11, 17, 19), random.uniform(0.3, 0.8)), int(random.integers(2, 40))
    valid = random.random(labels.shape) > 0.03
    valid[:side, side : 2 * side, side : 2 * side] = False
    facts = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    for name, data in ("a.tif", labels), ("mask.tif", np.uint8(valid)):
        tifffile.imwrite(name, data, imagej=True, resolution=(2, 2), metadata=facts)
    path = graph("nodes: {same: {use: select_classes, in: image}}\noutputs: {labels: same}")
    found = flowtex.load(path).run("a.tif", min_area=f"{least / 2}um3", mask="mask.tif")
    np.testing.assert_array_equal(found["labels"], plainly_merged(labels, valid, least))


@pytest.fixture
def slide():
    """A model of glass, stroma and tumour. The slide has a speck of 24 pixels, and a hole of 25."""
    truth = np.ones((60, 90), np.uint8)
    truth[:, 30:], truth[10:50, 50:80] = 2, 3
    truth[5:9, 5:11], truth[20:25, 60:65] = 3, 2
    noise = np.random.default_rng(0).integers(0, 9, truth.shape, np.uint8)
    tifffile.imwrite("slide.tif", truth * 60 + noise, **SIZE)
    Path("nearest.yaml").write_text(NEAREST)
    pipeline = flowtex.load("nearest.yaml")
    pipeline.train([("slide.tif", truth)], classes="glass,stroma,tumour", holdout=False)
    pipeline.save("tissue.ftx")
    return truth


def ran(cli, line):
    code, said = cli("run", *line.split())
    assert code == 0, said
    return pd.read_csv(line.split()[-1]) if line.endswith(".csv") else None


@pytest.mark.parametrize("area", ["25", "25px", "1um2", "1µm²", "1e6nm^2"])
def test_min_area_takes_units(slide, area):
    slide[5:9, 5:11] = 1
    found = flowtex.load("tissue.ftx").run("slide.tif", min_area=area)
    np.testing.assert_array_equal(found["labels"], slide)
    assert found["labels"].attrs["classes"][3] == "tumour"


def test_a_class_that_is_left_out_has_no_row_share_or_outline(slide, cli):
    found = ran(cli, "tissue.ftx slide.tif --leave-out Glass --min-area 30 -o a.csv")
    assert found["class"].tolist() == ["stroma", "tumour"]
    assert found["share"].tolist() == pytest.approx([2 / 3, 1 / 3], abs=1e-6)
    ran(cli, "tissue.ftx slide.tif --leave-out 1,stroma -o a.geojson")
    features = json.loads(Path("a.geojson").read_text())["features"]
    assert [each["properties"]["class"] for each in features] == ["tumour"] * 2


def test_an_inner_node_is_cleaned_and_reported(slide, cli):
    ran(cli, "tissue.ftx slide.tif --output decision --min-area 25 --report a.html -o a.tif")
    slide[5:9, 5:11] = 1
    np.testing.assert_array_equal(tifffile.imread("a.tif"), slide)
    assert "merge_small" in Path("a.html").read_text("utf-8")


def test_measure_cleans_up_first(slide, cli):
    ran(cli, "tissue.ftx slide.tif -o labels.tif")
    found = ran(cli, "measure labels.tif --set classes=tumour --min-area 30 -o a.csv")
    assert found[["class", "pixels", "area"]].values.tolist() == [["tumour", 1200, 48]]


def test_a_class_0_has_objects_like_any_other(slide, cli):
    pipeline = flowtex.load("nearest.yaml")
    pipeline.train([("slide.tif", slide - 1)], unlabelled="none", holdout=False).save("zero.ftx")
    ran(cli, "zero.ftx slide.tif -o labels.tif")
    assert set(ran(cli, "measure labels.tif -o a.csv")["class"]) == {0, 1, 2}
    assert set(ran(cli, "measure labels.tif --set classes=0 -o a.csv")["class"]) == {0}
    ran(cli, "zero.ftx slide.tif --leave-out 0 -o kept.tif")
    np.testing.assert_array_equal(tifffile.imread("kept.tif"), slide - 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("slide.tif --min-area 5um", "an area such as 50um2"),
        ("slide.tif --min-area -3", "an area such as 50um2"),
        ("plain.tif --min-area 5um2", "--stated-pixel-size"),
        ("slide.tif --leave-out glas", "glass"),
        ("slide.tif --leave-out 9", "no class '9'"),
        ("slide.tif --output confidence --min-area 5", "neither is nor measures"),
    ],
)
def test_mistakes_in_the_options(slide, cli, arguments, words):
    tifffile.imwrite("plain.tif", tifffile.imread("slide.tif"))
    code, said = cli("run", "tissue.ftx", *arguments.split(), "-o", "a.tif")
    assert code == 2 and words in said, said


def test_from_slide_to_table_in_one_graph(slide, cli):
    graph("""
nodes:
  tissue: {use: tissue.ftx, in: image}
  found:  {use: measure, in: {map: tissue, image: image}, with: {classes: tumour}}
outputs: {table: found, labels: tissue, sure: tissue.confidence}
""")
    ran(cli, "tissue.ftx slide.tif -o labels.tif")
    for more in ("", "--min-area 30"):
        apart = f"measure labels.tif --set classes=tumour --input image=slide.tif {more} -o a.csv"
        together = ran(cli, f"graph.yaml slide.tif {more} -o b.csv")
        pd.testing.assert_frame_equal(together, ran(cli, apart))
    ran(cli, "graph.yaml slide.tif -o a.gpkg")
    ran(cli, "graph.yaml slide.tif --output labels --report a.html -o a.tif")
    for command in ("check graph.yaml", "show graph.yaml", "verify graph.yaml slide.tif"):
        code, said = cli(*command.split())
        assert code == 0, said
    tifffile.imwrite("deep.tif", tifffile.imread("slide.tif").astype(np.uint16))
    assert "--range" in cli("run", "graph.yaml", "deep.tif", "-o", "c.csv")[1]


def test_a_second_model_inside_the_firsts_class(slide):
    second = flowtex.load("nearest.yaml")
    second.train([("slide.tif", (slide == 2) + np.uint8(1))], classes="other,mid", holdout=False)
    second.save("second.ftx")
    path = graph("""
nodes:
  tissue: {use: tissue.ftx, in: image}
  solid:  {use: select_classes, in: tissue, with: {leave_out: glass}}
  kinds:  {use: second.ftx, in: image}
  within: {use: inside, in: {region: solid, labels: kinds}}
  bright: {use: otsu, in: image}
  plain:  {use: inside, in: {labels: bright, region: solid}}
outputs: {labels: within, tissue: tissue, plain: plain}
""")
    found = flowtex.load(path).run("slide.tif")
    np.testing.assert_array_equal(found["labels"], second.run("slide.tif")["labels"] * (slide > 1))
    assert found["labels"].attrs["classes"] == {1: "other", 2: "mid"}
    assert found["tissue"].attrs["classes"][1] == "glass"
    assert "classes" not in found["plain"].attrs


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a: {use: tisue.ftx, in: image}", "graph.yaml:2.*no model.*tissue.ftx"),
        ("a: {use: tissue.ftx, in: image, with: {sigma: 3}}", "graph.yaml:2.*train again"),
        ("a: {use: tissue.ftx, in: b}, b: {use: median, in: image}", "reads the input 'image'"),
        ("a: {use: other.ftx, in: image}, b: {use: tissue.ftx, in: image}", "Train them alike"),
        (
            "a: {use: nearest.yaml, in: {image: image}}, b: {use: tissue.ftx, in: image}",
            "not trained itself",
        ),
    ],
)
def test_mistakes_with_models(slide, nodes, words):
    if "other" in nodes:
        other = flowtex.load("nearest.yaml")
        other.train([("slide.tif", slide)], holdout=False, nodata=1).save("other.ftx")
    with pytest.raises(flowtex.FlowtexError, match=words):
        flowtex.load(graph(f"nodes: {{{nodes}}}\noutputs: {{labels: a}}"))


def test_a_model_from_the_first_release_is_a_node(mosaic):
    model = Path(__file__).parents[1] / "stored/0.1.0/classify.ftx"
    path = graph(f"nodes: {{a: {{use: '{model}', in: image}}}}\noutputs: {{labels: a}}")
    image = mosaic[0][:64, 60:124]
    expected = flowtex.load(model).run(image)["labels"]
    np.testing.assert_array_equal(flowtex.load(path).run(image)["labels"], expected)
