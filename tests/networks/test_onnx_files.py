"""ONNX files as graphs and as nodes, against ONNX Runtime on the whole image."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from onnx import TensorProto
from PIL import Image
from scipy import special

import flowtex
from flowtex import FlowtexError
from flowtex_nodes.networks.onnx_graph import without_joined_skips

ANY_SIZE = ["n", 3, "h", "w"]
SCALED = {"scaling": 255}
VOXELS = {"axes": "zyx", "stated_pixel_size": "2um,1um,1um"}


def scaled(picture):
    return (picture / np.float32(255))[None]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("window", [None, 96])
def test_a_plain_unet_gives_what_it_gives_on_the_whole_image(nets, result, picture, window):
    model, picture = nets.unet(ANY_SIZE, (4, 4, 8)), picture[:, :148, :200]
    found = result(model, picture, SCALED | {"window": window})
    close(found, nets.whole(model, scaled(picture))[0][0])
    again = result(model, picture, SCALED | {"window": window}, tile=37, workers=2)
    np.testing.assert_array_equal(again, found)


@pytest.mark.parametrize("external", [False, True])
def test_skips_that_are_convolved_apart_give_the_same_sum(nets, result, picture, external):
    model, picture = nets.unet(ANY_SIZE, (16, 32, 4)), picture[:, :48, :64]
    kinds = [each.op_type for each in without_joined_skips(model).graph.node]
    assert (kinds.count("Concat"), kinds.count("Add")) == (1, 1)  # 4 channels fill no block.
    expected = nets.whole(model, scaled(picture))[0][0]
    onnx.save(model, "net.onnx", save_as_external_data=external)
    close(result("net.onnx", picture, SCALED), expected)


def test_a_unet_of_a_fixed_size_and_batch_gives_the_same(nets, result, picture):
    picture = picture[:, :144, :192]
    expected = nets.whole(nets.unet(ANY_SIZE), scaled(picture))[0][0]
    close(result(nets.unet([2, 3, 64, 96]), picture, SCALED), expected)


@pytest.mark.parametrize("shape", [(1, 1), (67, 131)])
def test_an_image_of_a_size_that_it_does_not_take_is_mirrored_out(nets, result, picture, shape):
    model, picture = nets.unet(ANY_SIZE, (4, 4, 8)), picture[:, : shape[0], : shape[1]]
    padding = [(0, 0), *((0, max(-n % 4, 8 - n)) for n in shape)]
    expected = nets.whole(model, scaled(np.pad(picture, padding, "symmetric")))[0][0]
    close(result(model, picture, SCALED), expected[:, : shape[0], : shape[1]])


def test_windows_overlap_only_if_they_would_disagree(nets):
    def overlap(**upsampling):
        builder = nets.Builder()
        small = builder.pooled(builder.convolved("x", 3, 2))
        large = builder.add("Resize", small, "", np.float32([1, 1, 2, 2]), **upsampling)
        onnx.save(builder.model({"x": ANY_SIZE}, {"y": large}), "net.onnx")
        return flowtex.load("net.onnx", SCALED).check().steps["network"].lattice.x.overlap

    assert overlap(mode="linear") == 0
    assert overlap(mode="linear", coordinate_transformation_mode="align_corners") == 1152 // 32


def test_instance_normalisation_gets_whole_windows_that_are_blended(nets, result, picture):
    model = nets.unet(ANY_SIZE, norm=True)
    close(result(model, picture, SCALED), nets.whole(model, scaled(picture))[0][0])
    found = result(model, picture[:, :128], SCALED | {"window": 128})
    left, right = (nets.whole(model, scaled(picture[:, :128, n : n + 128]))[0][0] for n in (0, 72))
    close(found[..., :80], left[..., :80])
    close(found[..., 120:], right[..., 48:])
    close(found[..., 100], (left[..., 100] + right[..., 28]) / 2)


@pytest.mark.parametrize("shape", [["n", "h", "w", 3], [1, 64, 64, 3], ["n", "h", "w", "c"]])
def test_channels_may_come_last(nets, result, picture, shape):
    builder = nets.Builder()
    made = builder.convolved(builder.add("Transpose", "x", perm=[0, 3, 1, 2]), 3, 5)
    outputs = {"y": builder.add("Transpose", made, perm=[0, 2, 3, 1])}
    whole = builder.model({"x": ["n", "h", "w", 3]}, outputs)
    expected = nets.whole(whole, scaled(picture).transpose(0, 2, 3, 1))[0][0].transpose(2, 0, 1)
    close(result(builder.model({"x": shape}, outputs), picture, SCALED), expected)


@pytest.mark.parametrize("shape", [ANY_SIZE, [1, 3, 48, 48]])
def test_an_output_that_lacks_its_margins_lies_in_the_middle(nets, result, picture, shape):
    builder = nets.Builder()
    outputs = {"y": builder.convolved("x", 3, 2, side=25, pad=0)}  # 48 pixels give 24.
    padded = np.pad(picture, [(0, 0), (12, 12), (12, 12)], "symmetric")
    expected = nets.whole(builder.model({"x": ANY_SIZE}, outputs), scaled(padded))[0][0]
    close(result(builder.model({"x": shape}, outputs), picture, SCALED), expected)


@pytest.mark.parametrize("shape", [ANY_SIZE, [1, 3, 48, 48]])
def test_outputs_of_other_scales_keep_their_own_grids(nets, result, picture, shape):
    builder = nets.Builder()
    full = builder.convolved("x", 3, 2)
    outputs = {"/full:0": full, "half": builder.pooled(full), "sine": builder.add("Sin", full)}
    expected = nets.whole(builder.model({"x": ANY_SIZE}, outputs), scaled(picture))
    model = builder.model({"x": shape}, outputs)
    for name, each in zip(["full_0", "half", "sine"], expected, strict=True):
        close(result(model, picture, SCALED, name), each[0])


def test_a_classifier_of_patches_gives_a_cell_for_each(nets, result, picture):
    builder = nets.Builder()
    means = builder.add("Flatten", builder.add("GlobalAveragePool", "x"))
    found = result(builder.model({"x": [1, 3, 32, 32]}, {"y": means}), picture[:, :64, :96], SCALED)
    close(found, picture[:, :64, :96].reshape(3, 2, 32, 3, 32).mean((2, 4)) / 255)


def test_class_ids_are_not_blended_and_bytes_need_no_scaling(nets, result, picture):
    builder = nets.Builder()
    ids = builder.add("ArgMax", builder.add("Cast", "x", to=TensorProto.FLOAT), axis=1, keepdims=0)
    model = builder.model({"x": [1, 3, 64, 64]}, {"ids": ids}, TensorProto.UINT8)
    found = result(model, picture, {"overlap": 16})
    assert found.dtype.kind == "u"
    np.testing.assert_array_equal(found, picture.argmax(0))
    with pytest.raises(FlowtexError, match="takes uint8, which cannot hold"):
        result(model, picture * np.uint16(16))


def test_a_network_for_volumes(nets, result):
    volume = np.random.default_rng(0).random((44, 70, 50), np.float32)
    model, params = nets.unet([1, 1, "d", "h", "w"], (2, 2)), {"scaling": "none"}
    found = result(model, volume, params | {"window": [32, 48, 48]}, **VOXELS)
    close(found.transpose(1, 0, 2, 3), nets.whole(model, volume[None, None])[0][0])
    with pytest.raises(FlowtexError, match=r"works on volumes.*--stated-pixel-size"):
        result(model, volume[0], params)


def test_each_frame_of_a_stack_is_scaled_by_itself(nets, result, picture):
    builder = nets.Builder()
    model = builder.model({"x": [1, 1, "h", "w"]}, {"y": "x"})
    frames = picture * np.float32([1, 2, 5])[:, None, None]
    found = result(model, frames, {"scaling": "standard"}, **VOXELS)[:, 0]
    close(found, (frames - frames.mean((1, 2), keepdims=True)) / frames.std((1, 2), keepdims=True))


def percentiles(image):
    low, high = np.percentile(image, [1, 99.8], axis=(1, 2), keepdims=True)
    return (image - low) / (high - low)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"scaling": {"mean": [1, 2, 3], "std": 4}}, lambda x: (x - [[[1]], [[2]], [[3]]]) / 4),
        ({"scaling": "percentile"}, percentiles),
        ({"scaling": 99, "activation": "softmax"}, lambda x: special.softmax(x / 99, axis=0)),
    ],
)
def test_scalings_and_activations(nets, result, picture, params, expected):
    model = nets.Builder().model({"x": ANY_SIZE}, {"y": "x"})
    close(result(model, picture, params), expected(picture.astype(float)))


def test_percentiles_of_many_blocks_leave_out_no_data(nets, result):
    image = np.random.default_rng(0).lognormal(size=(1, 300, 2300)).astype(np.float32) - 2
    image[:, :100, 900:] = np.nan
    model = nets.Builder().model({"x": [1, 1, "h", "w"]}, {"y": "x"})
    low, high = np.nanpercentile(image, [1, 99.8])
    found = result(model, image, {"scaling": "percentile"})
    np.testing.assert_allclose(found, (image - low) / (high - low), atol=1e-6, rtol=1e-5)


def test_the_command_line_asks_for_the_scaling_and_follows_external_weights(nets, cli, picture):
    model = nets.unet(ANY_SIZE)
    expected = nets.whole(model, scaled(picture))[0][0]
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.data", size_threshold=99)
    Image.fromarray(picture.transpose(1, 2, 0)).save("photo.png")
    for command in "run", "plan":
        code, said = cli(command, "net.onnx", "photo.png", "-o", "out.tif")
        assert code == 2
        assert "--set scaling=255" in said
    run = "run", "net.onnx", "photo.png", "--set", "scaling=255", "--overwrite", "-o", "out.tif"
    assert "Give --output labels" in cli(*run[:-1], "out.geojson")[1]
    assert cli(*run, "--output", "labels")[0] == 0
    assert np.mean(tifffile.imread("out.tif") == expected.argmax(0) + 1) > 0.999
    Path("net.data").write_bytes(bytes(Path("net.data").stat().st_size))
    assert cli(*run)[0] == 0
    assert np.ptp(tifffile.imread("out.tif"), axis=(1, 2)).max() == 0
    Path("net.data").unlink()
    assert "net.data, which must lie beside" in cli(*run)[1]


def test_a_network_is_checked_and_drawn_without_its_scaling(nets, cli):
    onnx.save(nets.unet(ANY_SIZE), "net.onnx")
    code, said = cli("check", "net.onnx")
    assert code == 0 and "labels: labels (y, x)" in said and "--set scaling=255" in said
    assert "scaling" not in cli("check", "net.onnx", "--set", "scaling=255")[1]
    assert cli("show", "net.onnx")[0] == 0


def test_external_weights_must_lie_within_the_networks_folder(nets):
    onnx.save(nets.unet(ANY_SIZE, (16, 16)), "net.onnx", save_as_external_data=True, location="w")
    model = onnx.load("net.onnx", load_external_data=False)
    for weights in (each for each in model.graph.initializer if each.external_data):
        weights.external_data[0].value = "../w"
    Path("inner").mkdir()
    Path("inner/net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FlowtexError, match="must lie beside"):
        flowtex.load("inner/net.onnx")


def test_a_model_carries_the_network_that_feeds_its_learner(nets, mosaic, cli):
    def save(seed):
        builder = nets.Builder(seed=seed)
        mixed = builder.convolved("x", 3, 6, side=1, pad=0)
        model, external = builder.model({"x": ANY_SIZE}, {"y": mixed}), {"location": "net.data"}
        onnx.save(model, "net.onnx", save_as_external_data=True, size_threshold=0, **external)

    save(seed=0)
    Path("graph.yaml").write_text("""
        flowtex: 1
        nodes:
          net: {use: net.onnx, in: image, with: {scaling: 255}}
          features: {use: stack, in: {learned: net}}
          likely: {use: discriminant, in: {features: features, labels: labels}}
          decision: {use: argmax, in: likely}
        outputs: {labels: decision.labels}
    """)
    flowtex.load("graph.yaml").train([mosaic], holdout=False).save("model.ftx")
    assert Path.cwd().name.encode() not in zipfile.ZipFile("model.ftx").read("flowtex.json")
    Path("net.data").unlink()
    save(seed=1)
    Path("elsewhere").mkdir()
    flowtex.load("model.ftx").save("elsewhere/again.ftx")
    Path("model.ftx").unlink()
    found = flowtex.load("elsewhere/again.ftx").run(mosaic[0])["labels"].values
    assert np.mean(found == mosaic[1]) > 0.9
    said = cli("check", "elsewhere/again.ftx")[1]
    assert "learners: discriminant" in said
    assert "extras to install: onnx" in said
    onnx.save(nets.unet(ANY_SIZE, classes=6), "other.onnx")
    with pytest.raises(FlowtexError, match=r"trained with net\.network\.file"):
        flowtex.load("elsewhere/again.ftx", {"net.network.file": "other.onnx"})


@pytest.mark.parametrize(("shape", "times"), [(ANY_SIZE, 2), (ANY_SIZE, 3), ([1, 3, 40, 40], 3)])
def test_a_super_resolution_network_gives_finer_pixels(nets, cli, picture, shape, times):
    builder, picture = nets.Builder(), picture[:, :72, :104]
    shuffled = builder.add("DepthToSpace", builder.convolved("x", 3, times**2), blocksize=times)
    outputs = {"y": builder.convolved(shuffled, 1, 1)}
    expected = nets.whole(builder.model({"x": ANY_SIZE}, outputs), scaled(picture))[0][0, 0]
    onnx.save(builder.model({"x": shape}, outputs), "net.onnx")
    Image.fromarray(picture.transpose(1, 2, 0)).save("photo.png")
    options = "--set", "scaling=255", "--stated-pixel-size", "6um", "--tile", "100"
    assert cli("run", "net.onnx", "photo.png", *options, "-o", "out.ome.tif")[0] == 0
    close(tifffile.imread("out.ome.tif"), expected)
    assert f'PhysicalSizeX="{6 / times}"' in tifffile.tiffcomment("out.ome.tif")
    nodes = {"first": {"use": "net.onnx", "in": "image", "with": SCALED}}
    nodes["again"] = {"use": "net.onnx", "in": "first", "with": SCALED}
    twice = flowtex.load({"flowtex": 1, "nodes": nodes, "outputs": {"out": "again"}})
    with pytest.raises(FlowtexError, match="Run it first"):
        twice.run("photo.png")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scaling": "percentiles"}, "Did you mean 'percentile'"),
        ({"scaling": 0}, "divide by 0"),
        ({"scaling": 0.0001}, "To multiply by it, give 10000"),
        ({"scaling": {"mean": [1, 2]}}, "the mean has numbers for 2 channels, but there are 3"),
        (SCALED | {"window": 128}, "takes only windows of 64 x 64"),
        (SCALED | {"halo": 40}, "too small for an overlap of 0 and a halo of 40"),
        (SCALED | {"halo": [1, 2, 3]}, "one for each of y, x"),
    ],
)
def test_wrong_settings_are_named(nets, result, picture, params, message):
    with pytest.raises(FlowtexError, match=message):
        result(nets.unet([1, 3, 64, 64]), picture, params)


def test_what_cannot_run_is_refused_with_the_reason(nets, result, picture):
    with pytest.raises(
        FlowtexError, match=r"^net.onnx: the network takes 3 bands, not 2\. --bands"
    ):
        result(nets.unet(ANY_SIZE), picture[:2], SCALED)
    builder = nets.Builder()
    padded = builder.convolved("x", 3, 1, side=1, pad=1)
    with pytest.raises(FlowtexError, match="66 x 66 for an input of 64 x 64"):
        result(builder.model({"x": ANY_SIZE}, {"y": padded}), picture)
    with pytest.raises(FlowtexError, match="not that of an image"):
        result(nets.Builder().model({"x": [7]}, {"y": "x"}), picture)
    Path("net.pt").touch()
    with pytest.raises(FlowtexError, match="Export the network to ONNX"):
        flowtex.load("net.pt")
    Path("net.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(FlowtexError, match="is not an ONNX model"):
        flowtex.load("net.onnx")


def test_a_softmax_of_one_channel_is_refused(nets, result, picture):
    model = nets.Builder().model({"x": ["n", 1, "h", "w"]}, {"y": "x"})
    with pytest.raises(FlowtexError, match="Use sigmoid"):
        result(model, picture[:1], SCALED | {"activation": "softmax"})
