"""The files of a network: an ONNX file by itself, or a bioimage.io model in a folder or a zip."""

import copy
import hashlib
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import numpy as np

from flowtex import FlowtexError
from flowtex_nodes.networks.description import Description, read_description
from flowtex_nodes.networks.runtime import check_installed, open_session

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto
    from onnxruntime import InferenceSession

DESCRIPTIONS = r"(.*\.)?(bioimageio|rdf)\.ya?ml"
OTHER_WEIGHTS = (".pt", ".pth", ".ckpt", ".h5", ".keras", ".pb")
MOST_DESCRIPTION_BYTES = 1_000_000
MOST_ONNX_BYTES = 2**31
"""An ONNX model that is loaded from memory cannot be larger."""
File = Path | zipfile.Path


def is_network(path: Path) -> bool:
    """Tell whether a file or a folder is meant to hold a network, and not a graph."""
    suffix = path.suffix.lower()
    if suffix in OTHER_WEIGHTS:
        raise FlowtexError(
            f"{path}: loading such weights can run code, and flowtex treats files as data. Export "
            "the network to ONNX, or wrap it in a node of your own."
        )
    if path.is_dir() or suffix in (".onnx", ".zip") or re.fullmatch(DESCRIPTIONS, path.name):
        return True
    with path.open("rb") as file:
        text = file.read(MOST_DESCRIPTION_BYTES) if suffix in (".yaml", ".yml") else b""
    return b"format_version" in text and not re.search(rb"^\W*flowtex\W*:", text, re.MULTILINE)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Put the name of the network's file before the message of whatever is wrong with it."""
    try:
        yield
    except FlowtexError as error:
        raise FlowtexError(f"{path.name}: {error}") from None
    except (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise FlowtexError(f"{path.name}: cannot be read: {error}") from None


class Package:
    """This holds the files of one network. Only files on this machine are read.

    With `member`, `path` is a zip, such as a model file, and that is the network's file within it.
    """

    def __init__(self, path: Path, member: str = "") -> None:
        is_zip = member or (path.suffix.lower() == ".zip" and path.is_file())
        main: Any = zipfile.Path(path, member) if is_zip else path
        self._main: Any = _description_in(main) if main.is_dir() else main
        self.is_plain_onnx = self._main.name.lower().endswith(".onnx")
        self.description = (
            Description("", main.name) if self.is_plain_onnx else read_description(self._yaml())
        )
        self.weights = self._find(self.description.weights)

    def files(self) -> dict[str, File]:
        """Return the files that flowtex reads, by their paths from the first, which is the main."""
        weights, tensors = _local_name(self.description.weights), _external_tensors(self.graph)
        external = (self._external(tensor)[0] for tensor in tensors)
        described = self.description.inputs + self.description.outputs
        tests = (_local_name(each.test_file or "") for each in described)
        names = [self._main.name, weights, *external, *(n for n in tests if n.endswith(".npy"))]
        return {name: file for name in names if (file := self._main.parent / name).is_file()}

    def check_weights(self) -> None:
        stated = self.description.sha256
        if stated and hashlib.sha256(_read(self.weights)).hexdigest() != str(stated).lower():
            raise FlowtexError(
                f"{self.weights.name} does not have the sha256 that is described, so it is damaged "
                "or belongs to another version of the model"
            )

    @cached_property
    def graph(self) -> "ModelProto":
        """The ONNX model, without the weights that it keeps in other files."""
        check_installed()
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load_model_from_string(_read(self.weights))
        except DecodeError:
            model = onnx.ModelProto()
        if not model.graph.output:
            raise FlowtexError(f"the file {self.weights.name} is damaged, or is not an ONNX model")
        return model

    def open_session(self, graph: "ModelProto", device: str) -> "InferenceSession":
        """Load the model's graph, or an equivalent one, which may be changed.

        ONNX Runtime reads an unchanged file by itself. Any other graph must hold all its weights,
        so a model that is too large for that stays unchanged.
        """
        size = sum(map(_size, self.files().values()))
        if isinstance(self.weights, Path) and (graph is self.graph or size >= MOST_ONNX_BYTES):
            return open_session(self.weights, device)
        model, contents = copy.deepcopy(graph) if graph is self.graph else graph, {}
        for tensor in _external_tensors(model):
            name, part = self._external(tensor)
            if name not in contents:
                contents[name] = _read(self._main.parent / name)
            tensor.raw_data, tensor.data_location = contents[name][part], tensor.DEFAULT
            del tensor.external_data[:]
        return open_session(model.SerializeToString(), device)

    def tensor(self, source: str) -> np.ndarray:
        """Return a test tensor."""
        try:
            return np.load(io.BytesIO(_read(self._find(source))), allow_pickle=False)
        except (ValueError, EOFError):
            raise FlowtexError(f"{source} is not a NumPy file of plain numbers") from None

    def _find(self, source: str) -> File:
        if (file := self._main.parent / (name := _local_name(source))).is_file():
            return file
        if "://" in source:
            raise FlowtexError(
                f"flowtex downloads nothing. Save {source} as {name} beside the description."
            )
        raise FlowtexError(f"it needs the file {name}, which is not beside the description")

    def _external(self, tensor: "TensorProto") -> tuple[str, slice]:
        """Return the name of the file that holds a tensor's data, and the bytes that it takes."""
        facts = {each.key: each.value for each in tensor.external_data}
        folder = posixpath.dirname(_local_name(self.description.weights))
        location, start = PureWindowsPath(facts.get("location", "")), int(facts.get("offset", 0))
        name = posixpath.join(folder, location.as_posix())
        if location.anchor or ".." in location.parts or not (self._main.parent / name).is_file():
            raise FlowtexError(f"part of its weights are in {name}, which must lie beside them")
        return name, slice(start, start + int(facts["length"]) if "length" in facts else None)

    def _yaml(self) -> Any:
        from ruamel.yaml import YAML, YAMLError

        try:
            data = YAML(typ="safe", pure=True).load(_read(self._main, MOST_DESCRIPTION_BYTES))
        except (YAMLError, ValueError, RecursionError) as error:
            raise FlowtexError(f"not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(data, dict):
            raise FlowtexError(f"{self._main.name} is not a bioimage.io description")
        items = [data]
        for item in items:  # Aliases can make a short file stand for a vast one.
            if isinstance(item, dict | list):
                items += item.values() if isinstance(item, dict) else item
            if len(items) > MOST_DESCRIPTION_BYTES:
                raise FlowtexError(f"it has over {MOST_DESCRIPTION_BYTES:,} items, with aliases")
        return data


def _local_name(source: str) -> str:
    """Return the path of a described file. For a URL, its copy lies beside the description."""
    if "://" in source:  # Zenodo's addresses end in the file's name and /content.
        return unquote(urlsplit(source).path).removesuffix("/content").rpartition("/")[2]
    return source.replace("\\", "/").removeprefix("./")


def _size(file: File) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size


def _read(file: File, most: int = MOST_ONNX_BYTES) -> bytes:
    if _size(file) > most:
        raise FlowtexError(f"{file.name} may hold at most {most:,} bytes")
    return file.read_bytes()


def _description_in(folder: Any) -> File:
    """Find the description. A zip that was made of a folder has it one level down."""
    entries = [each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX"))]
    found = {each.name: each for each in entries if re.fullmatch(DESCRIPTIONS, each.name)}
    usual = [found[name] for name in ("bioimageio.yaml", "rdf.yaml") if name in found]
    if usual or len(found) == 1:
        return (usual or list(found.values()))[0]
    if len(entries) == 1 and entries[0].is_dir():
        return _description_in(entries[0])
    if found:
        raise FlowtexError(f"it holds several descriptions. Name one of {', '.join(sorted(found))}")
    raise FlowtexError("it holds no bioimageio.yaml or rdf.yaml, so it is not a bioimage.io model")


def _external_tensors(model: "ModelProto") -> list["TensorProto"]:
    graphs, tensors = [model.graph], []
    for graph in graphs:
        attributes = [each for operation in graph.node for each in operation.attribute]
        tensors += [*graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
        graphs += [each.g for each in attributes if each.HasField("g")]
    return [tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL]
