"""PyTorch is imported late, and runs on one thread in the quickest type of number."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from flowtex import FlowtexError

Tensor = Any
PACKAGES = ("torch", "transformers", "safetensors", "huggingface_hub")


def check_installed() -> None:
    if not all(map(find_spec, PACKAGES)):
        raise FlowtexError(
            "it needs PyTorch and transformers. In flowtex's folder, run: pip install '.[deep]'"
        )


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold PyTorch to one thread. Tiles are the parallelism, and threads change the rounding."""
    import torch

    usual = _usual_threads()
    torch.get_num_threads()  # A thread's first call resets its own count.
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


@cache
def _usual_threads() -> int:
    """Ask for the count once, as a new thread would be told the one that another has just set."""
    import torch

    return torch.get_num_threads()


def quickest_type(device: str) -> Any:
    """Return bfloat16 where the processor has instructions for it, and otherwise float32."""
    import torch

    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has = torch.cpu.get_capabilities()
        native = has.get("avx512_bf16") or has.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32
