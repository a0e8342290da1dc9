"""bioimage.io models, whose test outputs are worked out here with NumPy on whole arrays."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from ruamel.yaml import YAML
from scipy import special

import flowtex
from flowtex import FlowtexError

EPS = 1e-6
SPACE = {"min": 32, "step": 16}
YX, ALL = {"axis": (2, 3), "keepdims": True}, {"axis": (1, 2, 3), "keepdims": True}
TENSOR = np.random.default_rng(0).gamma(2, 30, (1, 2, 64, 80)).astype(np.float32)


def column(*numbers):
    return np.reshape(numbers, (-1, 1, 1))


def standard(x, over, like=None):
    like = x if like is None else like
    return (x - like.mean(**over)) / (like.std(**over) + EPS)


def ranged(x, low, high, over, like=None):
    low, high = np.percentile(x if like is None else like, [low, high], **over)
    return (x - low) / (high - low + EPS)


def new_tensor(name, channels, spatial="yx", source=None, halo=0, scale=1, **more):
    axes = [{"type": "batch"}, {"type": "channel", "channel_names": channels}]
    for axis in spatial:
        size = {"tensor_id": source, "axis_id": axis} if source else SPACE
        axes.append({"type": "space", "id": axis, "size": size, "scale": scale, "halo": halo})
    return {"id": name, "axes": axes, "test_tensor": {"source": f"{name}.npy"}, **more}


def packaged(model, inputs, outputs, tensors, version="0.5.4", **more):
    """Write a model's folder, and return the path of its description."""
    Path("model").mkdir(exist_ok=True)
    onnx.save(model, "model/weights.onnx")
    for name, tensor in tensors.items():
        np.save(f"model/{name}.npy", tensor)
    data = {"format_version": version, "type": "model", "name": "Made up"}
    data |= {"inputs": inputs, "outputs": outputs, "weights": {"onnx": {"source": "weights.onnx"}}}
    if version < "0.5":
        for kind, listed in (("inputs", inputs), ("outputs", outputs)):
            data[f"test_{kind}"] = [f"{each['name']}.npy" for each in listed]
    YAML().dump(json.loads(json.dumps(data | more)), path := Path("model/rdf.yaml"))
    return path


def self_test(path):
    (asset,) = flowtex.load(path).check().assets
    return asset.self_test()


@pytest.fixture
def passing(nets):
    return nets.Builder().model({"x": ["n", 2, "h", "w"]}, {"y": "x"})


@pytest.fixture
def nuclei(nets):
    """A U-Net with the usual steps, and its test output."""
    model = nets.unet(["n", 2, "h", "w"], norm=True)
    expected = special.expit(nets.whole(model, standard(TENSOR, YX))[0])
    steps = [{"id": "zero_mean_unit_variance", "kwargs": {"axes": ["x", "y"]}}]
    raw = new_tensor("raw", ["a", "b"], preprocessing=steps)
    made = new_tensor("out", ["inside", "edge"], "yx", "raw", 8, postprocessing=[{"id": "sigmoid"}])
    return packaged(model, [raw], [made], {"raw": TENSOR, "out": expected}), expected[0]


NEW_STEPS = [
    ([("zero_mean_unit_variance", {"axes": ["c", "y", "x"]})], lambda x: standard(x, ALL)),
    ([("zero_mean_unit_variance", {"axes": ["batch", "y", "x"]})], lambda x: standard(x, YX)),
    (
        [("fixed_zero_mean_unit_variance", {"mean": [1, 2], "std": [3, 4], "axis": "channel"})],
        lambda x: (x - column(1, 2)) / (column(3, 4) + EPS),
    ),
    (
        [
            ("scale_range", {"min_percentile": 2, "max_percentile": 97.3, "axes": ["y", "x"]}),
            ("clip", {"min": 0, "max": 1}),
        ],
        lambda x: ranged(x, 2, 97.3, YX).clip(0, 1),
    ),
    (
        [("clip", {"min": 20, "max_percentile": 90})],
        lambda x: x.clip(20, np.percentile(x, 90, method="inverted_cdf")),
    ),
    (
        [("scale_linear", {"gain": [0.1, 0.2], "axis": "channel"}), ("softmax", {})],
        lambda x: special.softmax(x * column(0.1, 0.2), axis=1),
    ),
    ([("binarize", {"threshold": [40, 70], "axis": "channel"})], lambda x: x > column(40, 70)),
    ([("ensure_dtype", {"dtype": "uint16"})], np.floor),
    ([("ensure_dtype", {"dtype": "uint8"}), ("scale_range", {})], lambda x: ranged(x, 0, 100, ALL)),
    # The test tensors settle which tensor a later step measures.
    ([("clip", {"max": 50}), ("scale_range", {})], lambda x: ranged(x.clip(0, 50), 0, 100, ALL)),
    ([("clip", {"max": 50}), ("scale_range", {})], lambda x: ranged(x.clip(0, 50), 0, 100, ALL, x)),
]


@pytest.mark.parametrize(("steps", "expected"), NEW_STEPS)
def test_the_steps_of_format_5(passing, result, steps, expected):
    steps = [{"id": name, "kwargs": arguments} for name, arguments in steps]
    raw, out = new_tensor("raw", ["a", "b"], preprocessing=steps), new_tensor("out", ["a", "b"])
    path = packaged(passing, [raw], [out], {"raw": TENSOR, "out": expected(TENSOR)})
    assert "reproduces out.npy" in self_test(path)[0]
    np.testing.assert_allclose(result(path, TENSOR[0]), expected(TENSOR)[0], atol=1e-5)


PER_SAMPLE = {"mode": "per_sample", "axes": "xy"}
OLD_STEPS = [
    ("zero_mean_unit_variance", {"mode": "per_dataset", "axes": "xyc"}, lambda y: standard(y, ALL)),
    (
        "zero_mean_unit_variance",
        {"axes": "xy", "mean": [1, 2], "std": [3, 4]},
        lambda y: (y - column(1, 2)) / column(3, 4),
    ),
    ("scale_linear", {"axes": "xy", "gain": [2, 3], "offset": 1}, lambda y: y * column(2, 3) + 1),
    (
        "scale_range",
        PER_SAMPLE | {"min_percentile": 5, "reference_tensor": "raw"},
        lambda y: ranged(y, 5, 100, YX, TENSOR),
    ),
    (
        "scale_mean_variance",
        PER_SAMPLE | {"reference_tensor": "raw"},
        lambda y: standard(y, YX) * TENSOR.std(**YX) + TENSOR.mean(**YX),
    ),
]


@pytest.mark.parametrize(("name", "arguments", "expected"), OLD_STEPS)
def test_the_steps_of_format_4_with_axes_in_another_order(nets, result, name, arguments, expected):
    builder = nets.Builder()
    model = builder.model({"x": ["n", "w", "h", 2]}, {"y": builder.add("Sqrt", "x")})
    raw = {"name": "raw", "axes": "bxyc", "shape": {"min": [1, 16, 16, 2], "step": [0, 8, 8, 0]}}
    shape = {"reference_tensor": "raw", "scale": [1] * 4, "offset": [0] * 4}
    steps = [{"name": name, "kwargs": arguments}]
    out = {"name": "out", "axes": "bxyc", "shape": shape, "postprocessing": steps}
    tensors = {"raw": TENSOR, "out": expected(np.sqrt(TENSOR))}
    path = packaged(model, [raw], [out], {n: t.swapaxes(1, 3) for n, t in tensors.items()}, "0.4.9")
    assert "reproduces out.npy" in self_test(path)[0]
    np.testing.assert_allclose(result(path, TENSOR[0]), tensors["out"][0], atol=1e-4)


def test_a_folder_or_a_zip_reproduces_its_test_output_offline(nuclei, result, cli, monkeypatch):
    path, expected = nuclei
    monkeypatch.setattr(socket.socket, "connect", None)
    weights = onnx.load("model/weights.onnx")
    onnx.save(weights, "model/weights.onnx", save_as_external_data=True, size_threshold=99)
    path.write_text(path.read_text().replace("weights.onnx", "https://example.org/weights.onnx"))
    zips = (
        shutil.make_archive("flat", "zip", "model"),
        shutil.make_archive("a", "zip", ".", "model"),
    )
    for form in (path, "model", *zips):
        np.testing.assert_allclose(result(form, TENSOR[0]), expected, atol=1e-5)
    code, said = cli("check", "flat.zip")
    assert code == 0
    assert "ok for a 2-channel image" in said
    assert "'out' reproduces out.npy" in said
    channels = flowtex.load(path).run(TENSOR[0], axes="cyx")["out"]["channel"]
    assert channels.values.tolist() == ["inside", "edge"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_description_that_was_saved_on_windows(nuclei, encoding):
    text = nuclei[0].read_text().replace("weights.onnx", ".\\weights.onnx")
    nuclei[0].write_text(text, encoding, newline="\r\n")
    assert "reproduces" in self_test(nuclei[0])[0]


def test_any_tile_gives_the_same_bits(nuclei, result):
    image = np.tile(TENSOR[0], (1, 9, 14)) * np.linspace(1, 3, 1120, dtype=np.float32)
    np.testing.assert_array_equal(result(nuclei[0], image, tile=200), result(nuclei[0], image))


@pytest.mark.parametrize(
    ("channels", "classes"), [(["wall", "$door"], ["wall", "$door"]), (["1", "0"], ["1", "2"])]
)
def test_the_channels_name_the_classes(passing, cli, channels, classes):
    raw, made = new_tensor("raw", ["a", "b"]), new_tensor("out", channels, source="raw")
    path = packaged(passing, [raw], [made], {"raw": TENSOR, "out": TENSOR})
    np.save("image.npy", TENSOR[0])
    code, said = cli("run", path, "image.npy", "--axes", "cyx", "--output", "labels", "-o", "a.csv")
    assert code == 0, said
    areas = pd.read_csv("a.csv", dtype={"class": str})
    assert areas["class"].tolist() == classes
    assert areas["pixels"].tolist() == np.bincount(TENSOR[0].argmax(0).ravel()).tolist()


def test_the_channel_of_a_binarized_output_names_its_class(nets, cli):
    model = nets.Builder().model({"x": ["n", 1, "h", "w"]}, {"y": "x"})
    steps = [{"id": "binarize", "kwargs": {"threshold": 70}}]
    made = new_tensor("out", ["nucleus"], source="raw", postprocessing=steps)
    tensors = {"raw": TENSOR[:, :1], "out": TENSOR[:, :1] > 70}
    path = packaged(model, [new_tensor("raw", ["a"])], [made], tensors)
    np.save("image.npy", TENSOR[0, 0])
    assert cli("run", path, "image.npy", "-o", "a.csv")[0] == 0
    assert pd.read_csv("a.csv").set_index("class")["pixels"]["nucleus"] == tensors["out"].sum()


def test_check_fails_where_the_test_output_differs(nuclei, cli):
    np.save("model/out.npy", nuclei[1][None] + 0.01)
    code, said = cli("check", nuclei[0])
    assert code == 2
    assert "does not reproduce its test output out.npy: 100.00% of the values" in said
    assert ": ok" not in said


def test_two_inputs_and_outputs_with_a_scale_and_an_offset(nets, result):
    builder = nets.Builder()
    summed = builder.add("Sub", "a", "b")
    small = builder.pooled(builder.convolved(summed, 1, 1, side=9, pad=0))
    outputs = {"small": small, "mask": summed, "total": builder.add("ReduceSum", summed)}
    model = builder.model({name: [1, 1, 32, 32] for name in "ab"}, outputs)
    a, b = TENSOR[:, :1], TENSOR[:, 1:]
    tests = dict(zip(["a", "b"], [a[..., :32, :32], b[..., :32, :32]], strict=True))
    tests["small"], difference, _ = nets.whole(model, *tests.values())
    binarize = [{"id": "binarize", "kwargs": {"threshold": 0}}]
    described = [
        new_tensor("small", ["c"], "yx", "a", scale=2),
        new_tensor("mask", ["c"], "yx", "a", postprocessing=binarize),
    ]
    inputs = [new_tensor(name, ["c"]) for name in "ab"]
    path = packaged(model, inputs, described, tests | {"mask": difference > 0})
    assert len(self_test(path)) == 2
    any_size = builder.model({name: [1, 1, "h", "w"] for name in "ab"}, outputs)
    padded = (np.pad(each, [(0, 0), (0, 0), (4, 4), (4, 4)], "symmetric") for each in (a, b))
    found = result(path, a[0, 0], inputs={"b": b[0, 0]})
    np.testing.assert_allclose(found, nets.whole(any_size, *padded)[0][0], atol=1e-3)
    mask = result(path, a[0, 0], output="mask", inputs={"b": b[0, 0]})
    assert mask.dtype.kind == "u"
    np.testing.assert_array_equal(mask, (a > b)[0, 0])


@pytest.mark.parametrize(("axes", "over"), [("zyx", (2, 3, 4)), ("yx", (3, 4))])
def test_a_volume_is_measured_whole_or_by_plane(nets, result, axes, over):
    volume = np.random.default_rng(0).random((1, 1, 140, 32, 48), np.float32)
    volume *= np.arange(1, 141)[:, None, None]
    expected = ranged(volume, 1, 99, {"axis": over, "keepdims": True})
    arguments = {"axes": list(axes), "min_percentile": 1, "max_percentile": 99}
    raw = new_tensor(
        "raw", ["a"], "zyx", preprocessing=[{"id": "scale_range", "kwargs": arguments}]
    )
    model = nets.Builder().model({"x": [1, 1, "d", "h", "w"]}, {"y": "x"})
    out = new_tensor("out", ["a"], "zyx", "raw")
    path = packaged(model, [raw], [out], {"raw": volume, "out": expected})
    assert self_test(path)
    found = result(path, volume[0, 0], axes="zyx", stated_pixel_size="1um,1um,1um")
    np.testing.assert_allclose(found[:, 0], expected[0, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  onnx:", "  torchscript:", "no ONNX weights, only torchscript. Loading those can run"),
        ("weights.onnx", "https://example.org/files/w.onnx/content", "Save .* as w.onnx beside"),
        ("weights.onnx", "weights.onnx\n    sha256: abc", "does not have the sha256"),
        ("0.5.4", "0.6.0", "format 0.6.0, and flowtex reads 0.3, 0.4 and 0.5"),
        ("type: model", "type: dataset", "describes a dataset"),
        ("id: sigmoid", "id: custom", "its step 'custom' is none of those"),
        ("      - x\n", "", "differs along c and x"),
        ("outputs:", "results:", "lacks 'outputs'"),
        ("name: Made up", "name: &itself [*itself, *itself]", "over 1,000,000 items"),
        ("name: Made up", "name: !!python/name:os.system", "not valid YAML"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(nuclei, old, new, message):
    path, _ = nuclei
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FlowtexError, match=f"rdf.yaml: .*{message}"):
        flowtex.load(path)


def test_pixels_of_another_size_than_the_described_one_are_refused(passing, result):
    raw = new_tensor("raw", ["a", "b"], scale=0.5)
    made = new_tensor("out", ["a", "b"], "yx", "raw", scale=0.5)
    for axis in raw["axes"][2:] + made["axes"][2:]:
        axis["unit"] = "micrometer"
    path = packaged(passing, [raw], [made], {"raw": TENSOR, "out": TENSOR})
    assert "pixels of 0.5 micrometer" in self_test(path)[0]
    with pytest.raises(FlowtexError, match=r"described for pixels of 0.5um.*--pixel-size 0.5um"):
        result(path, TENSOR[0], stated_pixel_size="250nm")
    for options in ({}, {"stated_pixel_size": "0.4um"}, {"stated_pixel_size": "2um", "level": 0}):
        np.testing.assert_array_equal(result(path, TENSOR[0], **options), TENSOR[0])


def test_a_classifier_in_format_3_with_its_own_tolerance(nets, result):
    builder = nets.Builder()
    means = builder.add("Flatten", builder.add("GlobalAveragePool", "x"))
    model, patch = builder.model({"x": [1, 2, 32, 32]}, {"y": means}), TENSOR[..., :32, :32]
    steps = [{"name": "scale_linear", "kwargs": {"axes": "xy", "gain": [2, 2], "offset": [0, 0]}}]
    raw = {"name": "image", "axes": "bcyx", "shape": [1, 2, 32, 32], "preprocessing": steps}
    classes = {"name": "classes", "axes": "bc", "shape": [1, 2]}
    tensors = {"image": patch, "classes": 2 * patch.mean((2, 3)) + 1}
    config = {"bioimageio": {"test_kwargs": {"onnx": {"decimal": 0}}}}
    path = packaged(model, [raw], [classes], tensors, "0.3.6", config=config)
    assert "reproduces" in self_test(path)[0]
    np.testing.assert_allclose(result(path, patch[0]).ravel() + 1, tensors["classes"][0], 1e-5)
    largest = result(path, TENSOR[0], output="labels")
    assert (largest.shape, largest.dtype.kind) == ((2, 3), "u")


@pytest.mark.parametrize(
    ("outputs", "passes"),
    [(["out"], True), ("any_continuous_output", True), ("any_discrete_output", False)],
)
def test_a_tolerance_holds_for_the_outputs_that_it_names(passing, cli, outputs, passes):
    raw, out = new_tensor("raw", ["a", "b"]), new_tensor("out", ["a", "b"])
    tolerances = [{"output_ids": outputs, "absolute_tolerance": 0.6}]
    config = {"bioimageio": {"reproducibility_tolerance": tolerances}}
    path = packaged(passing, [raw], [out], {"raw": TENSOR, "out": TENSOR + 0.5}, config=config)
    assert (cli("check", path)[0] == 0) == passes


@pytest.mark.parametrize("only_the_test_size", [False, True])
def test_an_export_may_take_fewer_sizes_than_are_described(nets, result, only_the_test_size):
    builder = nets.Builder()
    source = "x"
    if only_the_test_size:  # Tracing has made a shape a constant.
        source = builder.add("Reshape", "x", np.array(TENSOR.shape))
    model = builder.model({"x": ["n", 2, "h", "w"]}, {"y": builder.unet(source, 2, (2, 2, 2), 1)})
    raw = {"name": "raw", "axes": "bcyx", "shape": {"min": [1, 2, 16, 16], "step": [0, 0, 2, 2]}}
    tensors = {"raw": TENSOR, "out": nets.whole(model, TENSOR)[0]}
    path = packaged(model, [raw], [{"name": "out", "axes": "bcyx"}], tensors, "0.4.9")
    np.testing.assert_allclose(result(path, TENSOR[0]), tensors["out"][0], atol=1e-3)
    assert result(path, np.tile(TENSOR[0], (2, 2))[:, :70, :90]).shape == (1, 70, 90)


def test_a_model_whose_output_is_no_image_is_still_tested(nets, cli):
    builder = nets.Builder()
    model = builder.model({"x": [1, 2, 64, 80]}, {"y": builder.convolved("x", 2, 2, pad=3)})
    tensors = {"raw": TENSOR, "out": nets.whole(model, TENSOR)[0]}
    tensors_of = [[{"name": name, "axes": "bcyx"}] for name in tensors]
    code, said = cli("check", packaged(model, *tensors_of, tensors, "0.4.10"))
    assert code == 2
    assert "it is 68 x 84 for an input of 64 x 80" in said
    assert "reproduces out.npy" in said
