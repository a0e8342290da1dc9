"""Find and read a graph file, and check its structure."""

import logging
import re
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

from flowtex.contract import registry
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.syntax import MAX_BYTES, Located, parse

log = logging.getLogger("flowtex")

FORMAT = 1
SUFFIXES = (".yaml", ".yml")
LABELS = "labels"
"""The name of the input that holds the labels. It exists only in training."""
MODEL_SUFFIX = ".ftx"

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".svs", ".zarr")

GRAPH_KEYS = ("flowtex", "description", "params", "inputs", "nodes", "outputs")
NODE_KEYS = ("use", "in", "with", "fit", "cache", "repeat", "carry")


@dataclass(frozen=True)
class Document:
    name: str
    path: Path | None
    description: str
    params: Located
    inputs: tuple[str, ...]
    nodes: Located
    outputs: Located
    optional: tuple[str, ...]
    """The inputs that are written `name?`."""
    generated: bool = False
    """Whether it was made from a file such as a network, so that users do not know its nodes."""


def shipped_folder() -> Path:
    return Path(str(resources.files("flowtex_graphs")))


def shipped() -> dict[str, Path]:
    """Return the paths of the shipped graphs, by name."""
    return {path.stem: path for path in sorted(shipped_folder().glob("*.yaml"))}


def locate(name: str, beside: Path = Path()) -> Path | None:
    """Return the graph file that `name` means, which is in the folder `beside` or is shipped.

    If there is none, return any other file or folder of that name, as it may hold a network.
    """
    name = name.replace("\\", "/")
    names = [name] if name.lower().endswith(SUFFIXES) else [f"{name}.yaml"]
    places = (folder / each for folder in (beside, shipped_folder()) for each in names)
    found = next((place for place in places if place.is_file()), None)
    return found or (other if (other := beside / Path(name).expanduser()).exists() else None)


def find(graph: str | Path) -> Path:
    """Return the file for a GRAPH argument. A bare name always means the shipped graph."""
    name = str(graph)
    if Path(name).suffix.lower() in _IMAGE_SUFFIXES:
        raise FlowtexError(f"{name}: this is an image. The graph or model comes first.")
    if name in shipped() and Path(f"{name}.yaml").is_file():
        log.warning("'%s' is the shipped graph. For the file here, say %s.yaml", name, name)
    if path := shipped().get(name) or (Path(name) if Path(name).is_file() else locate(name)):
        return path
    suffixes = {*SUFFIXES, Path(name).suffix} - {""}
    nearby = [str(each) for each in Path(name).parent.glob("*") if each.suffix in suffixes]
    raise FlowtexError(f"{name}: no such graph. {suggest(name, [*shipped(), *nearby])}")


def read(path: Path) -> Document:
    name = str(path.relative_to(shipped_folder()) if shipped_folder() in path.parents else path)
    try:
        if shipped_folder() not in path.parents and (data := registry.convert_to_graph(path)):
            return replace(check_document(data, name, path), generated=True)
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FlowtexError(f"{name}: {error.strerror}") from None
    return check_document(parse(text, name), name, path)


def check_document(
    data: Any, name: str, path: Path | None = None, *, flat: bool = False
) -> Document:
    """Check parsed data and return it as a document.

    The names of nodes may have dots in a `flat` graph, which is how models store theirs.
    """
    if not isinstance(data, dict):
        raise FlowtexError(f"{name}:1: not a graph, which starts with `flowtex: {FORMAT}`")
    top = data if isinstance(data, Located) else Located(data, name)
    version = top.get("flowtex")
    if isinstance(version, int) and version > FORMAT:
        raise FlowtexError(
            f"{top.at('flowtex')}: this graph is in format {version}, and this flowtex reads up to "
            f"{FORMAT}. Upgrade flowtex."
        )
    top.allow(*GRAPH_KEYS)
    if version != FORMAT:
        raise FlowtexError(f"{top.at('flowtex')}: start with `flowtex: {FORMAT}`, unquoted")
    inputs = top.get("inputs", ["image"])
    inputs = [inputs] if isinstance(inputs, str) else inputs
    if not isinstance(inputs, list) or not all(isinstance(each, str) for each in inputs):
        raise FlowtexError(f"{top.at('inputs')}: 'inputs' is a list of names, such as [image]")
    optional = tuple(name.removesuffix("?") for name in inputs if name.endswith("?"))
    inputs = [name.removesuffix("?") for name in inputs]
    if optional and next((name for name in inputs if name != LABELS), LABELS) in optional:
        raise FlowtexError(f"{top.at('inputs')}: the first input cannot be optional")
    if len(set(inputs)) < len(inputs) or not set(inputs) - {LABELS}:
        raise FlowtexError(f"{top.at('inputs')}: 'inputs' names each input once, and an image too")
    params, nodes, outputs = top.mapping("params"), top.mapping("nodes"), top.mapping("outputs")
    if not outputs:
        raise FlowtexError(
            f"{top.at('outputs')}: a graph needs 'outputs', a mapping from names to nodes"
        )
    for table in (Located(dict.fromkeys(inputs), top.at("inputs")), params, nodes, outputs):
        for key in table:
            if not re.fullmatch(r"\w[\w.-]*" if flat else r"\w[\w-]*", key):
                raise FlowtexError(
                    f"{table.at(key)}: the name '{key}' may have only letters, digits, _ and -"
                )
    for key in nodes:
        nodes.mapping(key).allow(
            *NODE_KEYS, otherwise="A parameter goes under `with:`, and a port under `in:`."
        )
        if key in inputs or (key == LABELS and _reads_labels(nodes.mapping(key))):
            raise FlowtexError(f"{nodes.at(key)}: '{key}' is an input's name. Rename the node.")
        if not isinstance(nodes.mapping(key).get("use"), str):
            raise FlowtexError(f"{nodes.at(key)}: '{key}' needs `use:` and a node or graph file")
    description = str(top.get("description") or "").strip()
    return Document(name, path, description, params, tuple(inputs), nodes, outputs, optional)


def _reads_labels(entry: Located) -> bool:
    wired = entry.get("in")
    return LABELS in (wired.values() if isinstance(wired, dict) else [wired])
