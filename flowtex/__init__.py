"""A dataflow engine for colour and texture analysis of images too large for memory."""

import importlib
from typing import TYPE_CHECKING, Any

from flowtex.errors import BandsError, FlowtexError, FlowtexWarning, NodeError, suggest
from flowtex.version import VERSION as __version__

if TYPE_CHECKING:
    from flowtex.api.pipeline import Pipeline, load
    from flowtex.contract.arrays import flat_view, rewrap
    from flowtex.contract.assets import Asset
    from flowtex.contract.context import (
        Area,
        ClassFactors,
        Context,
        DroppedClasses,
        KeptClasses,
        NamedClasses,
        Ruler,
    )
    from flowtex.contract.decorators import augment, learner, node, reduce
    from flowtex.contract.object_ids import CLASS_BASE
    from flowtex.contract.plugins import load_plugin
    from flowtex.contract.ports import (
        FOLDS,
        MADE_UP,
        WITH_UNIT,
        Channels,
        CrossValidation,
        Device,
        Dim,
        Dims,
        Example,
        Features,
        FeatureSamples,
        Groups,
        GroupSamples,
        Intensities,
        Labels,
        LabelSamples,
        Lengths,
        Objects,
        Oriented,
        Pixels,
        Plane,
        Planes,
        RequiredToRun,
        Samples,
        Scaled,
        Scales,
        Scores,
        Seed,
        Table,
        Valid,
        Value,
        Volume,
    )
    from flowtex.contract.progress import progress
    from flowtex.contract.registry import graph_format
    from flowtex.contract.window import Box, Cuboid, Window
    from flowtex.scores import ObjectScore

__all__ = [
    "CLASS_BASE",
    "FOLDS",
    "MADE_UP",
    "WITH_UNIT",
    "Area",
    "Asset",
    "BandsError",
    "Box",
    "Channels",
    "ClassFactors",
    "Context",
    "CrossValidation",
    "Cuboid",
    "Device",
    "Dim",
    "Dims",
    "DroppedClasses",
    "Example",
    "FeatureSamples",
    "Features",
    "FlowtexError",
    "FlowtexWarning",
    "GroupSamples",
    "Groups",
    "Intensities",
    "KeptClasses",
    "LabelSamples",
    "Labels",
    "Lengths",
    "NamedClasses",
    "NodeError",
    "ObjectScore",
    "Objects",
    "Oriented",
    "Pipeline",
    "Pixels",
    "Plane",
    "Planes",
    "RequiredToRun",
    "Ruler",
    "Samples",
    "Scaled",
    "Scales",
    "Scores",
    "Seed",
    "Table",
    "Valid",
    "Value",
    "Volume",
    "Window",
    "__version__",
    "augment",
    "flat_view",
    "graph_format",
    "learner",
    "load",
    "load_plugin",
    "node",
    "progress",
    "reduce",
    "rewrap",
    "suggest",
]

_HOMES = (
    *(f"contract.{m}" for m in ("window", "ports", "context", "arrays", "assets")),
    *(f"contract.{m}" for m in ("decorators", "plugins", "progress", "registry")),
    "scores",
    "api.pipeline",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `flowtex --help` does not wait for xarray and numba."""
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"flowtex.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'flowtex' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
