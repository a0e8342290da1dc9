"""Writing your own nodes: finding them, noticing edits, and catching their faults."""

import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import flowtex
from flowtex import Plane, Planes, node
from flowtex.contract import registry
from flowtex.contract.fingerprint import code_digest, digest, package_digest
from flowtex.testing import check_node

HEAD = "from flowtex import Planes, node\n"


@pytest.fixture(autouse=True)
def _forget_new_nodes(monkeypatch):
    registry.available()
    monkeypatch.setattr(registry, "_nodes", {k: dict(v) for k, v in registry._nodes.items()})
    monkeypatch.setattr(registry, "_failures", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def plugin(body, name="mine", file="mine.py", decorator="@node"):
    Path(file).write_text(f"{HEAD}{decorator}\ndef {name}(image: Planes) -> Planes:\n    {body}\n")
    return file


def gain(path, image, *plugins):
    return round(float(flowtex.load(path, plugins=plugins).run(image)["out"].mean() / image.mean()))


def test_editing_a_plugin_or_its_helper_recomputes(graph, noise):
    path = graph("a: {use: mine, in: image}")
    assert gain(path, noise, plugin("return image * 2")) == 2
    assert gain(path, noise, plugin("return image * 3")) == 3
    plugin("import my_helper; return image * my_helper.GAIN")
    for factor in (4, 5):
        Path("my_helper.py").write_text(f"GAIN = {factor}")
        assert gain(path, noise, "mine.py") == factor


@pytest.mark.parametrize(
    ("file", "importing"),
    [
        ("no_init/inner.py", "from no_init import inner as helper"),
        ("by_name.py", "import importlib; helper = importlib.import_module('by_' + 'name')"),
        (
            "lib/deep.py",
            "import sys; sys.path.insert(0, __file__[:-7] + 'lib'); import deep as helper",
        ),
    ],
)
def test_a_helper_is_watched_however_it_is_imported(graph, noise, file, importing):
    path = graph("a: {use: mine, in: image}")
    plugin("return image * helper.GAIN", decorator=f"{importing}\n@node")
    Path(file).parent.mkdir(exist_ok=True)
    for factor in (2, 3):
        Path(file).write_text(f"GAIN = {factor}")
        assert gain(path, noise, "mine.py") == factor


def test_a_setting_changed_in_an_imported_module_recomputes(graph, noise, monkeypatch):
    Path("my_settings.py").write_text("GAIN = 2")
    monkeypatch.syspath_prepend(Path.cwd())
    path, cell = graph("a: {use: cell, in: image}"), {"__name__": "notebook"}
    body = "def cell(image: Planes) -> Planes: return image * my_settings.GAIN"
    exec(f"{HEAD}import my_settings\n@node\n{body}", cell)
    assert gain(path, noise) == 2
    cell["my_settings"].GAIN = 3
    assert gain(path, noise) == 3


def test_a_notebook_node_follows_its_code_and_what_it_refers_to(graph, noise):
    path, cell = graph("a: {use: cell, in: image}"), {"__name__": "notebook"}
    source = HEAD + "@node\ndef cell(image: Planes) -> Planes: return scaled(image) * %d"
    exec("GAIN = 2\ndef scaled(image): return image * GAIN\n" + source % 1, cell)
    assert gain(path, noise) == 2
    exec("GAIN = 3", cell)
    assert gain(path, noise) == 3
    exec(source % 2, cell)
    assert gain(path, noise) == 6
    assert flowtex.load(path).write(noise, "out.tif").tiles_reused == 1


def test_an_installed_package_registers_through_its_entry_point(graph, image, noise, monkeypatch):
    Path("site/theirs").mkdir(parents=True)
    Path("site/theirs-1.dist-info").mkdir()
    Path("site/theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    Path("site/theirs-1.dist-info/entry_points.txt").write_text(
        "[flowtex.nodes]\nx = theirs\ny = gone\n"
    )
    Path("site/theirs/__init__.py").touch()
    plugin("return image * 2", "doubled", "site/theirs/inner.py")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    path = graph("a: {use: doubled, in: image}")
    command = [sys.executable, "-m", "flowtex", "run", path, image, "-o", "out.tif"]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "the plugin gone, which failed to import" in said
    np.testing.assert_array_equal(tifffile.imread("out.tif"), noise * 2)


def test_a_clash_or_a_broken_plugin_is_reported_and_breaks_nothing_else(graph, noise, caplog):
    plugins = [plugin("return image", "toy_max", "a.py"), plugin("return (", file="b.py")]
    assert gain(graph("a: {use: toy_sum, in: {a: image}}"), noise, *plugins) == 1
    assert "two nodes are named 'toy_max'" in caplog.text
    assert "b.py, which failed to import" in caplog.text
    with pytest.raises(flowtex.FlowtexError, match=r"toy_nodes\.py and .*a\.py"):
        flowtex.load(graph("a: {use: toy_max, in: image}"))
    with pytest.raises(flowtex.FlowtexError, match=r"It may be in the plugin .*b\.py"):
        flowtex.load(graph("a: {use: mine, in: image}"))


def test_a_model_refuses_a_plugin_that_now_computes_something_else(graph, mosaic):
    path = graph("""
        grey: {use: toy_grey, in: image}
        feature: {use: mine, in: grey}
        classes: {use: toy_nearest, in: {image: feature, labels: labels}}
    """)
    flowtex.load(path, plugins=[plugin("return image * 2")]).train([mosaic]).save("model.ftx")
    flowtex.load("model.ftx", plugins=[plugin("return image + image  # Faster.")])
    with pytest.raises(flowtex.FlowtexError, match="'mine' no longer computes"):
        flowtex.load("model.ftx", plugins=[plugin("return image * 3")])


def test_a_plugin_cannot_displace_a_standard_node(graph):
    flowtex.load_plugin(plugin("return image", "gaussian"))
    assert all(use.node.standard for use in flowtex.load("som").graph.uses.values())
    with pytest.raises(flowtex.FlowtexError, match="two nodes are named 'gaussian'"):
        flowtex.load(graph("a: {use: gaussian, in: image}"))


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (
            "@node\ndef mine(image: Planes) -> Planes: return image\nraise SystemExit",
            2,
            "failed to import",
        ),
        ("@node(halo='r')\ndef mine(image: Planes, *, r=1) -> Planes: ...", 2, "halo=lambda r: r"),
        ("@node(halo=lambda: 1 / 0)\ndef mine(image: Planes) -> Planes: ...", 1, "its parameters"),
        ("@node\ndef mine(image: Planes, *, k=object()) -> Planes: ...", 2, "cannot hold"),
        ("@node\ndef mine(image: Planes, *, k: slice = 1) -> Planes: ...", 2, "cannot hold"),
    ],
)
def test_a_slip_in_a_plugin_is_explained(graph, cli, source, code, words):
    Path("mine.py").write_text(HEAD + source)
    found, said = cli("check", graph("a: {use: mine, in: image}"), "--plugin", "mine.py")
    assert found == code
    assert words in said


def test_a_node_is_an_ordinary_function(noise):
    import xarray as xr

    centre, peak = registry.find("toy_centre"), registry.find("toy_max")
    plane = xr.DataArray(noise, dims=("y", "x"))
    np.testing.assert_array_equal(peak(plane, radius=1), ndimage.maximum_filter(noise, 3))
    np.testing.assert_allclose(centre(plane), noise - noise.mean(), atol=1e-6)


def faulty(body, returns=Planes, **options):
    def _faulty(image: Planes) -> returns:
        return body(image)

    return node(**options)(_faulty)


def filtered(function, *arguments):
    return lambda image: image.copy(data=function(image.data, *arguments, axes=(-2, -1)))


def forced(image):
    image.data.flags.writeable = True
    image.data[...] *= 2
    return image


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (faulty(filtered(ndimage.maximum_filter, 15), halo=2), "halo should be 7"),
        (faulty(filtered(ndimage.gaussian_filter, 3)), "halo should be 12"),
        (faulty(lambda image: image / image.max()), "statistic of its tile"),
        (faulty(lambda image: image - image.mean(), halo=5), "statistic of its tile"),
        (faulty(lambda image: image, Plane), r"returned dims \(channel, y, x\), not \(y, x\)"),
        (faulty(lambda image: image[..., 1:]), "were due"),
        (faulty(lambda image: image.data), "must return an xarray DataArray"),
        (faulty(lambda image: image.__imul__(2)), "must not change its input"),
        (faulty(forced), "changes its input"),
        (faulty(lambda image: image * np.random.default_rng().random()), "`seed`"),
    ],
)
def test_check_node_names_the_fault(made, words):
    with pytest.raises(AssertionError, match=words):
        check_node(made)


def test_check_node_names_the_fault_of_a_reduce_or_learner():
    @flowtex.reduce
    def _peak(image: flowtex.Samples) -> flowtex.Value:
        return image.max("sample").to_dataset(name="peak")

    @flowtex.learner
    def _any(image: flowtex.Samples) -> flowtex.Value:
        return (image.mean() * np.random.default_rng().random()).to_dataset(name="any")

    with pytest.raises(AssertionError, match="partials are added up"):
        check_node(_peak)
    with pytest.raises(AssertionError, match="`seed`"):
        check_node(_any)


@pytest.mark.parametrize(("dtype", "level"), [("u1", 128), ("u2", 3000), ("f4", 100)])
def test_the_first_run_catches_a_fault_behind_a_raw_threshold(graph, noise, dtype, level):
    file = plugin(f"return (image > {level}).rolling(x=5, center=True, min_periods=1).max()")
    with pytest.raises(flowtex.FlowtexError, match="tiles disagree"):
        flowtex.load(graph("a: {use: mine, in: image}"), plugins=[file]).run(noise.astype(dtype))


def test_check_node_passes_sound_nodes(noise):
    check_node(registry.find("toy_max"), radius=9)
    check_node(registry.find("toy_centre"), noise)
    check_node(registry.find("toy_shrink"), factor=3)
    check_node(registry.find("toy_column"))
    with pytest.raises(TypeError, match="Did you mean 'radius'"):
        check_node(registry.find("toy_max"), radus=9)


@pytest.mark.parametrize("command", [("verify",), ("run", "-o", "out.tif")])
def test_the_first_node_at_fault_is_named_before_any_output(graph, image, cli, command):
    path = graph("""
        fine: {use: toy_max, in: image}
        bad: {use: mine, in: fine}
        worse: {use: mine, in: bad}
    """)
    file = plugin("return image.rolling(x=7, center=True, min_periods=1).mean()")
    code, said = cli(*command, path, image, "--plugin", file)
    assert code == 2
    assert "graph.yaml:4: bad (mine): tiles disagree" in said
    assert "the halo should be 3" in said
    assert not Path("out.tif").exists()


def test_a_signature_that_cannot_be_read_is_explained():
    with pytest.raises(flowtex.FlowtexError, match="Parameters go after a `\\*`"):

        @node
        def forgot_the_star(image: Planes, radius: int = 2) -> Planes: ...

    with pytest.raises(flowtex.FlowtexError, match="Did you mean 'radius'"):

        @node(halo=lambda radus: radus)
        def misspelt(image: Planes, *, radius: int = 2) -> Planes: ...


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_a_library_outside_the_environment_is_not_searched_for_edits(folder):
    """Following a notebook's node through all of pandas would take hours."""
    module = types.ModuleType("elsewhere")
    module.__file__ = f"/opt/cluster/{folder}/elsewhere/__init__.py"
    assert code_digest(module) == digest("elsewhere")


def test_new_weights_in_a_package_change_its_digest(monkeypatch):
    Path("site/weighty").mkdir(parents=True)
    Path("site/weighty/__init__.py").touch()
    monkeypatch.syspath_prepend("site")
    digests = set()
    for gain in (1, 2):
        np.savez("site/weighty/weights.npz", gain=gain)
        digests.add(package_digest("weighty"))
    assert len(digests) == 2
