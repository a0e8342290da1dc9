import functools
import os
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime before flowtex does.

SLOW_FIXTURES = {"address", "cli", "shared", "trained"}
"""Tests that use these start a cluster, run whole commands, read large files or train a model."""

SLOW_MODULES = (
    "engine/test_background.py",
    "engine/test_cache.py",
    "engine/test_commands.py",
    "engine/test_fixed_windows.py",
    "engine/test_interactive.py",
    "engine/test_plugins.py",
    "engine/test_sampling.py",
    "engine/test_stacks.py",
    "engine/test_training.py",
    "engine/test_volumes.py",
    "io/test_reading/test_urls.py",
    "io/test_reading/test_web.py",
    "io/test_write_safely.py",
    "networks/*",
    "nodes/test_*_graph*.py",
    "nodes/test_classify*.py",
    "nodes/test_estimators.py",
    "nodes/test_illusory_contours.py",
    "nodes/test_pretrained.py",
    "nodes/test_segment.py",
    "nodes/test_student.py",
    "objects/*",
    "paint/*",
    "view/test_table_report.py",
    "test_storage.py",
    "test_stored.py",
    "test_composing.py",
)
"""Most tests in these run a whole graph, start another process or a server, or open a window."""


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or any(map(item.path.match, SLOW_MODULES)):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The folder of benchmark suites and sample files, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the sample images in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _keep_out_of_the_users_cache(tmp_path_factory):
    os.environ["FLOWTEX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Gives its exit code and all that it printed."""
    from flowtex.cli import run_command

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            run_command([*map(str, arguments)])
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def mosaic():
    """A small RGB image of two textures side by side, and its labels."""
    from skimage import data

    brick, grass = (each[:150, :173, None] for each in (data.brick(), data.grass()))
    labels = np.broadcast_to(np.where(np.arange(173) < 90, 1, 2), (150, 173)).astype(np.uint8)
    image = np.where(labels[..., None] == 1, brick * [1, 0.7, 0.6], grass * [0.6, 1, 0.5])
    return image.astype(np.uint8), labels


@pytest.fixture(scope="session")
def blended(mosaic):
    """The mosaic fades into its mirror image, so that many pixels are near a tie of the classes."""
    image = mosaic[0]
    weight = np.linspace(0, 1, len(image))[:, None, None]
    return np.uint8(weight * image + (1 - weight) * image[:, ::-1])


@pytest.fixture(scope="session")
def trained(mosaic):
    """A shipped graph, ready for the mosaic: trained on it, or told that it has two classes."""
    import flowtex

    @functools.cache
    def ready(graph, grey=False):
        if not flowtex.load(graph).graph.trainable:
            return flowtex.load(graph, {"classes": 2})
        image = mosaic[0][..., 1] if grey else mosaic[0]
        if flowtex.load(graph).graph.learns_objects:
            from skimage.filters import gaussian
            from skimage.measure import label

            spots = label(gaussian(mosaic[0][..., 1], 2, preserve_range=True) > 110)
            pipeline = flowtex.load(graph, {"steps": 15, "diameter": 8})
            return pipeline.train([(image, spots)], unlabelled="none", holdout=False)
        pipeline = flowtex.load(graph).train([(image, mosaic[1])], holdout=False)
        # A vote needs few of its views for so easy an image, and the rest would go untested.
        if (vote := pipeline.model.learned.get(("vote", None))) is not None and "view" in vote.dims:
            vote["weight"] = vote["weight"].clip(0.1)
        return pipeline

    return ready
