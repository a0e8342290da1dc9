import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import flowtex


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLOWTEX_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def nets():
    """Builds small networks, and runs them on whole arrays without flowtex."""
    module = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "onnx_unet.py")

    def whole(model, *tensors):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        names = [each.name for each in session.get_inputs()]
        return session.run(None, dict(zip(names, tensors, strict=True)))

    return SimpleNamespace(Builder=module["Builder"], unet=module["unet"], whole=whole)


@pytest.fixture
def result():
    """Runs a network, or the file of one, and gives an output as an array."""

    def run(network, image, params=None, output=None, **options):
        if isinstance(network, onnx.ModelProto):
            onnx.save(network, network := "net.onnx")
        pipeline = flowtex.load(network, params)
        output = output or next(iter(pipeline.graph.outputs))
        if image.ndim == 3:
            options.setdefault("axes", "cyx")
        return pipeline.run(image, [output], cache=False, **options)[output].values

    return run


@pytest.fixture
def picture():
    return np.random.default_rng(0).integers(0, 256, (3, 152, 200), np.uint8)
