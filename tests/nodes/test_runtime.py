import importlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from flowtex import FlowtexError
from flowtex_nodes.networks import runtime

SQUARE = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 20]>
square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }
""").SerializeToString()


def test_threads_share_a_session_and_get_the_same_bits():
    x = np.random.default_rng(0).random((200, 200), np.float32)
    (alone,) = runtime.open_session(SQUARE).run(None, {"x": x})
    np.testing.assert_allclose(alone, x @ x, rtol=1e-5)
    shared = runtime.open_session(SQUARE)
    with ThreadPoolExecutor(4) as pool:
        for (found,) in pool.map(lambda _: shared.run(None, {"x": x}), range(8)):
            np.testing.assert_array_equal(found, alone)


def test_a_damaged_model_is_refused():
    with pytest.raises(FlowtexError, match="cannot load the network"):
        runtime.open_session(SQUARE[:-9])


def test_a_build_without_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(FlowtexError, match=r"onnxruntime-gpu.*--set device=cpu"):
        runtime.open_session(SQUARE, "cuda")


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    with pytest.raises(FlowtexError, match=r"pip install '\.\[onnx\]'"):
        runtime.open_session(SQUARE)


def test_telemetry_is_turned_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    importlib.reload(runtime)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
