"""ONNX Runtime sessions, set up in the same way for every network."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from flowtex import FlowtexError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

PACKAGES = ("onnx", "onnxruntime")
CUDA = "CUDAExecutionProvider"
CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
"""These keep cuDNN from timing its algorithms, which would let the bits vary by run."""
ONLY_FATAL_MESSAGES = 4

# ONNX Runtime reports its use to its makers, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def check_installed() -> None:
    """Raise an error with the command that installs ONNX Runtime, if it is missing."""
    if not all(map(find_spec, PACKAGES)):
        raise FlowtexError("it needs ONNX Runtime. In flowtex's folder, run: pip install '.[onnx]'")


def open_session(model: bytes | Path, device: str = "cpu") -> "InferenceSession":
    """Load an ONNX model, from its bytes or its file, to run on `cpu` or `cuda`.

    Each call of the session computes on the calling thread alone, because tiles are the
    parallelism. Threads may share the session, and the same input always gives the same bits.
    """
    check_installed()
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Some builds for Windows ignore the variable.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.use_deterministic_compute = True
    options.enable_mem_pattern = False  # It doubles a U-Net's memory, and saves no time.
    options.log_severity_level = ONLY_FATAL_MESSAGES  # Errors are raised, and need no log as well.
    if device == "cuda" and CUDA not in onnxruntime.get_available_providers():
        raise FlowtexError(
            "this ONNX Runtime has no CUDA. Install onnxruntime-gpu in place of onnxruntime, or "
            "use --set device=cpu"
        )
    if device == "cuda":
        onnxruntime.preload_dlls()  # This finds CUDA and cuDNN where pip has installed them.
    providers = [(CUDA, CUDA_OPTIONS)] if device == "cuda" else ["CPUExecutionProvider"]
    try:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise FlowtexError(f"ONNX Runtime cannot load the network on {device}: {error}") from None
    if device == "cuda" and CUDA not in session.get_providers():
        raise FlowtexError("ONNX Runtime finds no CUDA device here. Use --set device=cpu")
    return session
