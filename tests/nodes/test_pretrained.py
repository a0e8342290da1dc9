"""`pretrained` and `classify-deep`, with the real weights, which the first run downloads."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import xarray as xr
from PIL import Image
from skimage import data

import flowtex
from flowtex.graph import archive
from flowtex.run.budget import PROCESS_BYTES
from flowtex.scores import Confusion
from flowtex_nodes.networks.runtime import CUDA
from flowtex_nodes.pretrained import network
from flowtex_nodes.pretrained.backbone import Backbone, read_json, read_weights
from flowtex_nodes.pretrained.dinov2 import Dinov2
from flowtex_nodes.pretrained.pytorch import PACKAGES

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, PACKAGES)), reason="needs the extra `deep`: pip install '.[deep]'"
)
DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
GRAPH = """
flowtex: 1
nodes:
  net: {use: pretrained, in: image, with: {step: 16, stage: 2, side: 6}}
outputs: {out: net}
"""
PHOTO = np.float32(data.astronaut()[:200, 130:403] / 255)
SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
ROUNDING = 0.001
"""float32 keeps seven digits, so any greater share of error is a difference in the arithmetic."""
COARSE_ROUNDING = 1.5 / 5
"""The most error, as a share of the features' spread, that bytes or bfloat16 may cause.

Training adds noise of 1.5 times that spread. Independent errors add as squares, so an error of a
fifth of that noise makes it only 2% stronger."""
STAGES = {"depths": [1, 1, 1, 1]}


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graph.yaml").write_text(GRAPH)


@pytest.fixture
def windows(monkeypatch):
    """What the network is given, call by call."""
    given, call = [], network.FeatureExtractor.__call__

    def noted(self, colours, shape):
        given.append(colours)
        return call(self, colours, shape)

    monkeypatch.setattr(network.FeatureExtractor, "__call__", noted)
    return given


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and CUDA not in onnxruntime.get_available_providers():
        pytest.skip("needs a GPU, and onnxruntime-gpu")
    return request.param


def loaded(**params):
    return flowtex.load("graph.yaml", {f"net.{name}": value for name, value in params.items()})


def features_of(image, tile=None, **params):
    return loaded(**params).run(image, tile=tile, cache=False)["out"].values


def untrained(folder, kind="dinov2", shard="1GB", **sizes):
    """Saves a tiny network with random weights."""
    from transformers import AutoConfig, AutoModel

    model = AutoModel.from_config(AutoConfig.for_model(kind, **sizes or SMALL))
    model.save_pretrained(folder, max_shard_size=shard)
    return str(folder)


def test_a_network_that_does_not_normalise_gets_the_colours_as_they_are():
    folder, found = Path(untrained("net")), []
    for mean, deviation in (None, None), ([0, 0, 0], [1, 1, 1]):
        scaling = {"image_mean": mean, "image_std": deviation}
        (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
        found.append(
            network.FeatureExtractor(folder, None, "cpu")(PHOTO[:32, :32].T.copy(), (4, 4))
        )
    np.testing.assert_array_equal(*found)


def error_of(found, expected):
    """The root mean square error, as a share of the features' spread over the cells."""
    assert found.shape == expected.shape
    return np.sqrt(np.mean((found - expected) ** 2) / expected.var(axis=(1, 2)).mean())


@pytest.mark.parametrize(
    "kind, dtype", [("Model", "float32"), ("ForImageClassification", "bfloat16")]
)
@pytest.mark.parametrize("shape", [(24, 72), (64, 16)])
def test_the_onnx_graph_is_the_arithmetic_of_transformers(kind, dtype, shape):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(**SMALL, image_size=40)
    model = getattr(transformers, f"Dinov2{kind}")(config).eval().requires_grad_(False)
    for weights in model.parameters():  # As they begin, the gains are 1 and the biases 0.
        weights.normal_(0, 0.5)
    model.to(getattr(torch, dtype)).save_pretrained(folder := Path("network"))
    pixels, model = torch.randn(3, *shape), model.base_model.float()
    states = model(pixels[None], output_hidden_states=True).hidden_states

    files = read_json(folder / "config.json"), read_weights(folder, "numpy")
    for stage, found in Dinov2(*files, [1, 2], "cpu", quantised=False)(pixels.numpy()).items():
        expected = model.layernorm(states[stage][0, 1:]).T.view(8, shape[0] // 8, -1)
        assert error_of(found, expected.numpy()) < ROUNDING


@pytest.mark.parametrize(
    "name, patch, tolerance",
    [(DINO, 14, COARSE_ROUNDING), (RESNET, 16, COARSE_ROUNDING), (RESNET, 16, ROUNDING)],
)
def test_one_window_gives_what_transformers_does(name, patch, tolerance, device, monkeypatch):
    import torch
    from transformers import AutoModel

    if tolerance == ROUNDING:
        monkeypatch.setattr("flowtex_nodes.pretrained.models.quickest_type", lambda _: torch.float)
        monkeypatch.setattr("flowtex.contract.assets._loaded", {})
    image = PHOTO[:96, :160]
    pipeline = loaded(backbone=name, stage=None, side=18, device=device)

    def found(port):
        return pipeline.run(image, [port], cache=False)[port]

    resized = [
        Image.fromarray(band).resize((10 * patch, 6 * patch), Image.Resampling.BICUBIC)
        for band in image.transpose(2, 0, 1)
    ]
    pixels = (np.dstack(resized) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        batch = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
        whole = AutoModel.from_pretrained(Backbone(name).path)
        states = whole(batch, output_hidden_states=True).hidden_states
        if name == DINO:
            last, halfway = (whole.layernorm(states[n][0, 1:]).T.view(-1, 6, 10) for n in (12, 6))
        else:
            last, halfway = states[3][0], torch.nn.functional.avg_pool2d(states[2][0], 2)
    for port, maps in {"net.features": last, "net.halfway": halfway}.items():
        assert error_of(found(port).values, maps.numpy()) < tolerance


@pytest.mark.parametrize("params", [{}, {"step": 24, "side": 4}, {"step": 8, "side": 20}])
def test_any_tile_gives_the_same_bits(params, device):
    params = params | {"device": device}
    whole = features_of(PHOTO, **params)
    step = params.get("step", 16)
    assert whole.shape == (384, -(-200 // step), -(-273 // step))
    np.testing.assert_array_equal(features_of(PHOTO, tile=100, **params), whole)


@pytest.mark.parametrize("workers", [1, 6])
def test_tiles_share_the_windows_on_their_borders(workers, windows):
    loaded().write(PHOTO, "out.zarr", tile=48, workers=workers, cache=False)
    assert sum(each.shape == (3, 96, 96) for each in windows) == 3 * 4


def test_the_windows_show_no_grid():
    """Features change no more across the first window's edge than they do somewhere inside it."""
    strip = np.float32(np.pad(data.gravel()[:288], ((0, 0), (0, 288)), "symmetric") / 255)

    def step_at_the_edge(overlap):
        found = features_of(strip, stage=None, side=18, overlap=overlap)
        steps = np.linalg.norm(np.diff(found), axis=0).mean(axis=0)
        return steps[15:18].max() / steps[:15].max()

    assert step_at_the_edge(1) < 1 < step_at_the_edge(0)


@pytest.mark.parametrize(
    "names, bands, expected",
    [
        ("a", None, [1, 1, 1]),
        ("a b", None, [1, 2, 1.5]),
        ("a b c", None, [1, 2, 3]),
        ("a b c d", None, [1, 2, 3]),
        ("a b c d e f g", None, [2, 4.5, 6.5]),
        ("blue green red nir", None, [3, 2, 1]),
        ("blue green red nir", ["nir", "red", 2], [4, 3, 2]),
    ],
)
def test_which_bands_it_sees(names, bands, expected, windows):
    names = names.split()
    levels = np.arange(1, len(names) + 1, dtype=np.float32)[:, None, None] / 10
    image = xr.DataArray(np.tile(levels, (20, 20)), {"channel": names}, ("channel", "y", "x"))
    features_of(image, bands=bands)
    np.testing.assert_allclose(10 * windows[-1][:, 0, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (9, 300)])
def test_an_image_of_next_to_nothing_gives_numbers(shape):
    assert np.isfinite(features_of(np.zeros(shape, np.float32))).all()


@pytest.mark.parametrize(
    "kind, sizes, count",
    [
        ("vit", SMALL | {"intermediate_size": 8}, 8),
        ("dinov2", SMALL | {"use_swiglu_ffn": True}, 8),
        ("dinov2_with_registers", SMALL, 8),
        ("dinov3_vit", SMALL | {"intermediate_size": 8}, 8),
        ("convnext", STAGES | {"hidden_sizes": [4, 6, 10, 12]}, 10),
        ("swin", STAGES | {"embed_dim": 4, "num_heads": [1, 1, 1, 1]}, 16),
    ],
)
def test_other_kinds_of_network_load_from_a_folder(kind, sizes, count):
    folder = untrained("network", kind, "20KB", **sizes)
    found = features_of(PHOTO[:70], backbone=folder, stage=0.67)
    assert found.shape == (count, 5, 18)
    assert found.std(axis=(1, 2)).all()


def test_a_fraction_takes_that_share_of_a_transformers_blocks():
    folder = untrained("network", "dinov2", "20KB", **SMALL | {"num_hidden_layers": 3})
    share, second, last = (features_of(PHOTO[:70], backbone=folder, stage=n) for n in (0.67, 2, 3))
    np.testing.assert_array_equal(share, second)
    assert not np.array_equal(share, last)


def edit_config(**changes):
    config = Path("network/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda weights: weights.rename("network/pytorch_model.bin"), "other formats can run code"),
        (lambda weights: weights.rename("network/model-00001-of-00002.safetensors"), "must hold"),
        (lambda weights: weights.write_bytes(weights.read_bytes()[:-9]), "safetensors is damaged"),
        (lambda _: Path("network/config.json").write_text("{"), "config.json is damaged"),
        (lambda _: edit_config(hidden_size=16), "do not fit its config.json"),
        (lambda _: edit_config(num_hidden_layers=1), "no stage 2"),
        (lambda _: edit_config(num_channels=4), "for 4 channels"),
        (lambda _: edit_config(model_type="mine", auto_map={"AutoModel": "a.B"}), "never run"),
    ],
)
def test_a_bad_folder_is_refused_before_any_pixel_is_read(fault, message):
    fault(Path(untrained("network"), "model.safetensors"))
    with pytest.raises(flowtex.FlowtexError, match=message):
        loaded(backbone="network").check()


@pytest.mark.parametrize(
    "params, message",
    [
        ({"backbone": "./nowhere"}, "there is no folder"),
        ({"bands": [1, 2, 4]}, "no band 4"),
        ({"overlap": 4}, "more than half"),
        ({"step": 20}, "three times one"),
    ],
)
def test_a_bad_parameter_is_refused_before_any_pixel_is_read(params, message):
    with pytest.raises(flowtex.FlowtexError, match=message):
        loaded(**params).plan(PHOTO)


@pytest.mark.parametrize("name", [DINO, RESNET])
def test_a_gpu_that_is_not_there_is_refused(name, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", list)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(flowtex.FlowtexError, match="--set device=cpu"):
        loaded(backbone=name, device="cuda").check()


def test_offline_it_uses_what_it_has_and_otherwise_says_so(monkeypatch, tmp_path):
    folder = Backbone(DINO).path
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert Backbone(DINO).path == Backbone(f"{DINO}@{folder.name}").path == folder
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(flowtex.FlowtexError, match=r"not on this machine yet.*backbone=FOLDER"):
        loaded().check()


def test_the_network_counts_in_the_memory():
    needs = loaded().plan(PHOTO).memory
    assert needs > PROCESS_BYTES + 2 * 88e6  # The weights, as they are read and as they are used.
    with pytest.raises(flowtex.FlowtexError, match="--memory"):
        loaded().write(PHOTO, "out.zarr", memory=int(PROCESS_BYTES + 2 * 88e6))


def test_worker_processes_give_the_same_bits():
    np.save("photo.npy", PHOTO)
    command = [sys.executable, "-m", "flowtex", "run", "graph.yaml", "photo.npy", "--no-cache"]
    options = ["--scheduler", "processes", "--workers", "1", "--tile", "100", "-o", "there.zarr"]
    subprocess.run([*command, *options], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
    there = xr.open_zarr("there.zarr", consolidated=False)["out"].values
    np.testing.assert_array_equal(there, features_of(PHOTO))


def test_nothing_else_imports_pytorch():
    program = (
        "import sys, flowtex; flowtex.load('classify-deep'); "
        f"sys.exit(any(name in sys.modules for name in {PACKAGES}))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_model_runs_without_pytorch():
    model = Path(__file__).parents[1] / "stored/0.2.0/deep/classify-deep.ftx"
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None); import flowtex, numpy; "
        "image = numpy.zeros((40, 40, 3), 'uint8'); "
        "flowtex.load(sys.argv[1]).run(image, ['labels', 'network'], cache=False).compute()"
    )
    subprocess.run([sys.executable, "-c", program, model], check=True)


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("flowtex_nodes.pretrained.backbone.find_spec", lambda name: None)
    with pytest.raises(flowtex.FlowtexError, match=r"pip install '\.\[pretrained\]'"):
        loaded().check()


def test_another_network_says_that_it_needs_pytorch(monkeypatch):
    monkeypatch.setattr("flowtex_nodes.pretrained.pytorch.find_spec", lambda name: None)
    monkeypatch.setattr("flowtex.contract.assets._loaded", {})
    with pytest.raises(flowtex.FlowtexError, match=r"pip install '\.\[deep\]'"):
        loaded(backbone=RESNET).check()


def test_the_commands_of_its_page_run(cli, mosaic):
    page = (Path(__file__).parents[2] / "docs/how-to/pretrained.md").read_text("utf-8")
    for name, pixels in zip(
        ("mosaic", "training", "training-labels"), (mosaic[0], *mosaic), strict=True
    ):
        Image.fromarray(pixels).save(f"{name}.png")
    Path("maps.yaml").write_text(re.search(r"file=maps.yaml\n(.*?)```", page, re.DOTALL)[1])
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        quicker = ["--set", "student=0"] if "train " in line else []  # It is tested below.
        code, said = cli(*shlex.split(line)[1:], *quicker)
        assert code == 0, said


def ground(number):
    """Gravel beside grass, from one of four parts of each photograph, and the labels."""
    part = np.s_[number // 2 * 256 :, number % 2 * 256 :]
    pieces = [each()[part][:256, :160] for each in (data.gravel, data.grass)]
    labels = np.broadcast_to(np.uint8([1, 2]).repeat(160), (256, 320))
    return np.rot90(np.hstack(pieces), number), np.rot90(labels, number)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The file of a `classify-deep` model, and how many windows the network saw in training."""
    folder, calls, call = tmp_path_factory.mktemp("deep"), [], network.FeatureExtractor.__call__

    def noted(self, colours, shape):
        calls.append(shape)
        return call(self, colours, shape)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(network.FeatureExtractor, "__call__", noted)
        pipeline = flowtex.load("classify-deep", {"vote.worth": 0, "student.steps": 150})
        pipeline.train([ground(n) for n in range(3)], unlabelled=0, cache=folder / "cache")
    pipeline.save(folder / "model.ftx")
    return folder / "model.ftx", len(calls) - calls.count((1, 1))  # Less the dummy images.


def test_training_runs_the_network_once_on_each_image_and_collage(model):
    assert model[1] == 3 + 3 * 4  # A collage is four windows.


def test_the_deep_view_knows_the_classes_and_the_result_has_no_seams(model):
    image, truth = ground(3)
    pipeline = flowtex.load(model[0])
    assert pipeline.plan(image).job.plan.assets
    # The view has one answer for each cell of 24 px, so as the vote gets it, it may misplace the
    # border by that much. It may lose no more pixels than that would.
    name = str(pipeline.graph.uses["vote"].inputs["smooth_deep"])
    view = pipeline.run(image, [name])[name].compute().idxmax("class").values
    assert Confusion.of(np.uint8(view), truth).accuracy > 1 - 24 / 320
    whole = pipeline.run(image, cache=False).compute()
    # The finer views are there to place the border within a cell, so they get half that leeway.
    assert Confusion.of(whole["labels"].values, truth).accuracy > 1 - 12 / 320
    tiled = pipeline.run(image, tile=200, workers=2, cache=False).compute()
    xr.testing.assert_allclose(tiled, whole, atol=1e-4)


@pytest.mark.parametrize("level", [60, 125, 240])
def test_plain_background_shows_no_windows(level, model, monkeypatch):
    """The image is the same everywhere, so all variation is an artefact. Most of it must go."""
    image = np.uint8(np.random.default_rng(0).normal(level, 2, (900, 900)))
    pipeline = flowtex.load(model[0])

    def variation():
        odds = pipeline.run(image, ["pooled"], cache=False)["pooled"].values
        return (odds[0] - odds[1]).std()

    averaged = variation()
    monkeypatch.setattr(f"{network.__package__}.features.average_plain_cells", lambda f, _: f)
    assert averaged < variation() / 2


def test_a_large_image_stores_nothing_wide_but_the_networks_maps(model):
    plan = flowtex.load(model[0]).plan(np.zeros((3000, 3000), np.uint8)).job.plan
    stored = plan.stages.keys() - plan.outputs.values()
    sizes = {ref.name: plan.specs[ref].pixel_bytes for ref in stored}
    assert sizes.pop("network")
    # A view's answer, one float32 for each class, may be stored. Its features, which are many
    # times as wide, would fill the cache on a slide.
    assert max(sizes.values(), default=0) <= len(flowtex.load(model[0]).legend) * 4


def test_a_model_records_its_weights_and_refuses_others(model):
    real = Backbone(DINO)
    recorded = archive.header_of(model[0])["graph"]["params"]["backbone"]
    assert recorded == f"{DINO}@{real.path.name}#{real.content}"
    assert len(real.path.name) == 40

    shutil.copytree(real.path, "copy")
    Path("copy/README.md").write_text("Other files do not count.")
    flowtex.load(model[0], {"backbone": "copy", "device": "cuda"})
    with pytest.raises(flowtex.FlowtexError, match=f"was trained with .*{DINO}"):
        flowtex.load(model[0], {"backbone": RESNET})


def test_a_folder_whose_weights_were_replaced_is_refused():
    pin = Backbone(untrained("network")).pinned()
    loaded(backbone=pin).check()
    untrained("network")
    with pytest.raises(flowtex.FlowtexError, match="not hold the weights"):
        loaded(backbone=pin).check()


def test_a_model_that_was_trained_without_the_preprocessing_file_goes_on_without_it(monkeypatch):
    pin = Backbone(untrained("network")).pinned()
    before = features_of(PHOTO, backbone=pin)
    scaling = {"image_mean": [0.1] * 3, "image_std": [0.9] * 3}
    Path("network/preprocessor_config.json").write_text(json.dumps(scaling))
    monkeypatch.setattr("flowtex.contract.assets._loaded", {})
    assert np.array_equal(features_of(PHOTO, backbone=pin), before)
    assert not np.allclose(features_of(PHOTO, backbone="network"), before)


def test_a_partial_cache_of_the_hub_is_completed(monkeypatch, tmp_path):
    whole = Backbone(DINO)
    pin, cache = whole.pinned(), tmp_path / "hub"
    part = cache / whole.path.relative_to(whole.path.parents[2])
    part.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(whole.path / name, part)

    def download(name, file, revision):
        shutil.copy(whole.path.parent / revision / file, part)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    found = Backbone(f"{DINO}@{part.name}")
    assert found.path == part and found.pinned() == pin
