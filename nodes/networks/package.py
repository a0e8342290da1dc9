"""The files of a network: an ONNX file by itself, or a bioimage.io model in a folder or a zip."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import numpy as np

from flowtex import FlowtexError
from flowtex_nodes.networks.description import Description, read_description
from flowtex_nodes.networks.runtime import check_installed

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

DESCRIPTIONS = r"(.*\.)?(bioimageio|rdf)\.ya?ml"
OTHER_WEIGHTS = (".pt", ".pth", ".ckpt", ".h5", ".keras", ".pb")
MOST_DESCRIPTION_BYTES = 1_000_000
MOST_ZIPPED_BYTES = 2**31
"""An ONNX model that is loaded from memory cannot be larger."""
Place = Path | zipfile.Path


def is_network(path: Path) -> bool:
    """Tell whether a file or a folder is meant to hold a network, and not a graph."""
    if path.suffix.lower() in OTHER_WEIGHTS:
        raise FlowtexError(
            f"{path}: loading such weights can run code, and flowtex treats files as data. Export "
            "the network to ONNX, or wrap it in a node of your own."
        )
    if path.is_dir() or path.suffix.lower() in (".onnx", ".zip"):
        return True
    if re.fullmatch(DESCRIPTIONS, path.name):
        return True
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    with path.open("rb") as file:
        text = file.read(MOST_DESCRIPTION_BYTES)
    return b"format_version" in text and not re.search(rb"^\W*flowtex\W*:", text, re.MULTILINE)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Put the network's file before whatever is wrong with it."""
    try:
        yield
    except FlowtexError as error:
        raise FlowtexError(f"{path.name}: {error}") from None
    except (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise FlowtexError(f"{path.name}: cannot be read: {error}") from None


class Package:
    """The files of one network. Only files on this machine are read."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_plain_onnx = path, path.suffix.lower() == ".onnx"
        self._zipped = path.suffix.lower() == ".zip" and not path.is_dir()
        self._main: Any = path
        if self._zipped or path.is_dir():
            self._main = _description_in(zipfile.Path(path) if self._zipped else path)
        self.description = (
            Description("", path.name) if self.is_plain_onnx else read_description(self._yaml())
        )
        self.weights: Any = self.find(self.description.weights)

    def find(self, source: str) -> Place:
        """Return the file that a description names. For a URL, its copy must lie beside that."""
        if is_url := "://" in source:
            name = unquote(urlsplit(source).path).removesuffix("/content").rpartition("/")[2]
        else:
            name = source.replace("\\", "/").removeprefix("./")
        if (place := self._main.parent / name).is_file():
            return place
        if is_url:
            raise FlowtexError(
                f"flowtex downloads nothing. Save {source} as {name} beside the description."
            )
        raise FlowtexError(f"it needs the file {name}, which is not beside the description")

    def check_weights(self) -> None:
        stated = self.description.sha256
        if stated and hashlib.sha256(read(self.weights)).hexdigest() != str(stated).lower():
            raise FlowtexError(
                f"{self.weights.name} does not have the sha256 that is described, so it is damaged "
                "or belongs to another version of the model"
            )

    def files(self) -> list[Path]:
        """Return the files that the network's results depend on."""
        if self._zipped:
            return [self.path]
        external = (self._external(tensor)[0] for tensor in _external_tensors(self.graph))
        places = dict.fromkeys([self._main, self.weights, *external])
        return [place for place in places if isinstance(place, Path)]

    @cached_property
    def graph(self) -> "ModelProto":
        """The ONNX model, without the weights that it keeps in other files."""
        check_installed()
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load_model_from_string(read(self.weights))
        except DecodeError:
            model = onnx.ModelProto()
        if not model.graph.output:
            raise FlowtexError(f"the file {self.weights.name} is damaged, or is not an ONNX model")
        return model

    def model(self) -> bytes | Path:
        """Return the model as ONNX Runtime takes it. From a zip it must come in one piece."""
        if isinstance(self.weights, Path):
            return self.weights
        model, files = type(self.graph)(), {}
        model.CopyFrom(self.graph)
        for tensor in _external_tensors(model):
            place, part = self._external(tensor)
            if place.name not in files:
                files[place.name] = read(place)
            tensor.raw_data, tensor.data_location = files[place.name][part], tensor.DEFAULT
            del tensor.external_data[:]
        return model.SerializeToString()

    def tensor(self, source: str) -> np.ndarray:
        """Return a test tensor."""
        try:
            return np.load(io.BytesIO(read(self.find(source))), allow_pickle=False)
        except (ValueError, EOFError):
            raise FlowtexError(f"{source} is not a NumPy file of plain numbers") from None

    def _external(self, tensor: "TensorProto") -> tuple[Place, slice]:
        facts = {each.key: each.value for each in tensor.external_data}
        name, start = facts.get("location", ""), int(facts.get("offset", 0))
        if not (place := self.weights.parent / name).is_file():
            raise FlowtexError(f"part of its weights are in {name}, which must lie beside them")
        return place, slice(start, start + int(facts["length"]) if "length" in facts else None)

    def _yaml(self) -> Any:
        from ruamel.yaml import YAML, YAMLError

        try:
            data = YAML(typ="safe", pure=True).load(read(self._main, MOST_DESCRIPTION_BYTES))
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


def read(place: Place, most: int = MOST_ZIPPED_BYTES) -> bytes:
    zipped = isinstance(place, zipfile.Path)
    if (place.root.getinfo(place.at).file_size if zipped else place.stat().st_size) > most:  # type: ignore[union-attr]
        raise FlowtexError(f"{place.name} may hold at most {most:,} bytes")
    return place.read_bytes()


def _description_in(folder: Any) -> Place:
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
