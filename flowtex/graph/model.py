"""A model is a graph with its learned values. It is stored as an `.ftx` file."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
from pydantic import ConfigDict, TypeAdapter

from flowtex.contract import registry
from flowtex.contract.assets import Asset
from flowtex.contract.node import Node
from flowtex.contract.ports import DEVICE
from flowtex.errors import FlowtexError
from flowtex.graph import archive, document
from flowtex.graph.expects import Expects
from flowtex.graph.flatten import flatten
from flowtex.graph.graph import Graph
from flowtex.graph.migrations import current_header
from flowtex.graph.params import Setting, substitute
from flowtex.io.image import Class, Legend
from flowtex.summary import Summary, TextTable
from flowtex.version import VERSION

FORMAT = 2
"""Models are written in this format. `flowtex.graph.migrations` converts earlier ones."""
SUFFIX = document.MODEL_SUFFIX
_SCORES = TypeAdapter(list[str | TextTable], config=ConfigDict(defer_build=True))


class Slot(NamedTuple):
    """A slot names the node that a learned value belongs to, and the scale if there are several."""

    node: str
    scale: int | None


@dataclass(frozen=True)
class Behaviour:
    """This records what a plugin's node computed in training, so that a later change is noticed.

    It has the fingerprint of the node's code, and moments of the node's result on a test image.
    """

    source: str
    moments: tuple[float, ...]


@dataclass(frozen=True)
class Model:
    graph: Graph
    learned: Mapping[Slot, xr.Dataset] = field(default_factory=dict)
    legend: Legend = field(default_factory=dict)
    expects: Mapping[str, Expects] = field(default_factory=dict)
    """This maps each input to what training saw of it. It is empty in an untrained model."""
    behaviours: Mapping[str, Behaviour] = field(default_factory=dict)
    project: str = ""
    """A digest of the strokes and settings of the project that trained it, if one did."""
    scores: Summary = ()
    """The classes and the held-out scores, as training reported them."""

    @property
    def aspect(self) -> float | None:
        """The depth of a voxel divided by its width, if it was trained on volumes."""
        return next((each.aspect for each in self.expects.values() if each.aspect), None)


def to_bytes(model: Model) -> bytes:
    if any(use.legend is not None for use in model.graph.uses.values()):
        raise FlowtexError(f"{model.graph.name} uses models. Keep the graph file beside them.")
    graph = model.graph.pinned().as_data()
    carried, files = _carry_assets(model.graph, graph["nodes"])
    # A parameter such as a loop's count has no effect on the flat graph, so it is not stored.
    text = json.dumps(graph["nodes"])
    graph["params"] = {k: v for k, v in graph["params"].items() if f'"${k}"' in text or k == "seed"}
    nodes = {use.node for use in model.graph.uses.values()}
    header = {
        "format": FORMAT,
        "flowtex": VERSION,
        "name": Path(model.graph.name).name,
        "graph": graph,
        "plugins": dict(sorted((node.name, _origin(node)) for node in nodes)),
        "classes": {str(number): asdict(each) for number, each in sorted(model.legend.items())},
        "expects": {name: asdict(each) for name, each in model.expects.items()},
        "behaviours": {name: asdict(each) for name, each in model.behaviours.items()},
        "scores": _SCORES.dump_python(list(model.scores)),
        "slots": list(model.learned),
        "carried": carried,
    }
    if model.project:
        header["project"] = model.project
    return archive.pack(header, list(model.learned.values()), files.items(), compress=True)


def _carry_assets(graph: Graph, nodes: dict[str, Any]) -> tuple[list[list[str]], dict[str, bytes]]:
    """Point the parameters in `nodes` to copies of their assets, where those can be carried.

    Return the node and the name of each such parameter, and the copies by their paths in the zip.
    """
    carried, files, folders = [], dict[str, bytes](), dict[Asset, str]()
    for use in graph.uses.values():
        for key, asset in use.params.items():
            if isinstance(asset, Asset) and (own := asset.carried_files()):
                folder = folders.setdefault(asset, f"files/{len(folders) + 1}")
                files |= {posixpath.join(folder, n): file.read_bytes() for n, file in own.items()}
                nodes[use.name]["with"][key] = f"{folder}/{next(iter(own))}"
                carried.append([use.name, key])
    return carried, files


def _origin(node: Node) -> str:
    """Say where a node comes from, in words that help someone who lacks it."""
    if node.installed:
        return f"the package {node.function.__module__.partition('.')[0]}"
    return f"the plugin {Path(node.function.__code__.co_filename).name}"


def _is_available(name: str, origin: str) -> bool:
    """Tell whether a node is available. A standard node cannot stand in for a plugin's namesake."""
    if node := registry.standard(name):
        return _origin(node) == origin
    return name in registry.available()


def read(path: Path, settings: Mapping[str, Any]) -> Model:
    try:
        header = current_header(archive.header_of(path))
        if header["format"] > FORMAT:
            raise FlowtexError(
                f"{path}: this model is in format {header['format']}, from flowtex "
                f"{header['flowtex']}; flowtex {VERSION} reads up to format {FORMAT}. "
                "Upgrade flowtex."
            )
        learned = dict(zip((Slot(*s) for s in header["slots"]), archive.unpack(path), strict=True))
        legend = TypeAdapter(dict[int, Class]).validate_python(header["classes"])
        expects = TypeAdapter(dict[str, Expects]).validate_python(header["expects"])
        behaviours = TypeAdapter(dict[str, Behaviour]).validate_python(header["behaviours"])
        scores = _SCORES.validate_python(header.get("scores", []))
        for name, key in header.setdefault("carried", []):
            written = header["graph"]["nodes"][name]["with"]
            written[key] = str(path / written[key])
        flat = document.check_document(header["graph"], str(path), flat=True)
        missing = {
            name: origin
            for name, origin in header["plugins"].items()
            if not _is_available(name, origin)
        }
    except OSError as error:
        raise FlowtexError(f"{path}: {error.strerror}") from None
    except (*archive.UNPACK_ERRORS, AttributeError) as error:
        raise FlowtexError(f"{path}: damaged, or not a flowtex model ({error})") from None
    if missing:
        needs = " and ".join(f"the node '{name}' from {origin}" for name, origin in missing.items())
        raise FlowtexError(
            f"{path}: this model needs {needs}. Install it, or name it with --plugin."
        )
    graph = flatten(flat, settings)
    if settings:
        # The path of an asset may be changed. `Behaviour` checks that it still computes the same.
        files = {
            f"{name}.{key}"
            for name, use in graph.uses.items()
            for key, value in use.params.items()
            if isinstance(value, Asset) and not (value.pinned() or [name, key] in header["carried"])
        }
        moved = {key: value for key, value in settings.items() if key in files}
        _refuse_stale(flatten(flat, moved), graph, path)
    stored = {name: Setting(value, str(path)) for name, value in flat.params.items()}
    for slot, value in learned.items():
        if slot.node in graph.uses and (migrate := graph.uses[slot.node].node.migrate):
            params = Setting(header["graph"]["nodes"][slot.node]["with"], str(path))
            learned[slot] = migrate(value, substitute(params, stored).value)
    model = Model(
        graph, learned, legend, expects, behaviours, str(header.get("project", "")), scores
    )
    return replace(model, graph=graph.by_plane(not model.aspect))


def _refuse_stale(trained: Graph, changed: Graph, path: Path) -> None:
    """Refuse a setting that would have changed the training.

    A setting may still change how the learned values are applied.
    """
    sources = [ref for use in trained.trainable for ref in use.inputs.values()]
    fixed = {use.name: use.params.keys() for use in trained.needed_for(sources)}
    for use in trained.trainable:
        fixed.setdefault(use.name, (use.node.fit or use.node).signature.parameters.keys())
    for name, keys in fixed.items():
        for key in keys:
            if trained.uses[name].node.parameters[key].marked(DEVICE):
                continue
            if trained.uses[name].params[key] != changed.uses[name].params[key]:
                raise FlowtexError(
                    f"{path}: it was trained with {name}.{key} = {trained.uses[name].params[key]}. "
                    "To change that, train again with this --set."
                )
