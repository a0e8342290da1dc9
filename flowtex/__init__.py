"""A dataflow engine for colour and texture analysis of images too large for memory."""

import importlib
from typing import TYPE_CHECKING, Any

from flowtex.errors import FlowtexError, FlowtexWarning, NodeError, suggest
from flowtex.version import VERSION as __version__

if TYPE_CHECKING:
    from flowtex.api import Pipeline, load
    from flowtex.contract.arrays import rewrap
    from flowtex.contract.decorators import augment, learner, node, reduce
    from flowtex.contract.plugins import load_plugin
    from flowtex.contract.ports import (
        Channels,
        Dim,
        Dims,
        Example,
        Features,
        FeatureSamples,
        Labels,
        LabelSamples,
        Oriented,
        Pixels,
        Plane,
        Planes,
        Samples,
        Scaled,
        Scales,
        Scores,
        Seed,
        Valid,
        Value,
    )
    from flowtex.contract.window import Box, Window

__all__ = [
    "Box",
    "Channels",
    "Dim",
    "Dims",
    "Example",
    "FeatureSamples",
    "Features",
    "FlowtexError",
    "FlowtexWarning",
    "LabelSamples",
    "Labels",
    "NodeError",
    "Oriented",
    "Pipeline",
    "Pixels",
    "Plane",
    "Planes",
    "Samples",
    "Scaled",
    "Scales",
    "Scores",
    "Seed",
    "Valid",
    "Value",
    "Window",
    "__version__",
    "augment",
    "learner",
    "load",
    "load_plugin",
    "node",
    "reduce",
    "rewrap",
    "suggest",
]

_HOMES = (
    *(f"contract.{m}" for m in ("window", "ports", "arrays", "decorators", "plugins")),
    "api",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `flowtex --help` does not wait for xarray and numba."""
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"flowtex.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'flowtex' has no attribute '{name}'")
