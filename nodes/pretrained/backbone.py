"""A network's files: in a folder, or from the Hugging Face Hub."""

import json
import re
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flowtex import Asset, FlowtexError

from ..networks import runtime
from .dinov2 import is_as_published

PACKAGES = (*runtime.PACKAGES, "safetensors", "huggingface_hub")
CONFIG, PREPROCESSING = "config.json", "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
"""These weights and the two JSON files are all that is downloaded or read. None can hold code."""
ONNX_BYTES, PYTORCH_BYTES = 100_000_000, 450_000_000
"""The libraries take this much memory, apart from the weights."""

_PINNED = re.compile(r"(.+)#([0-9a-f]{32})")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")


class Backbone(Asset):
    """A backbone is named by a folder, or by `NAME` or `NAME@REVISION` on the Hub.

    With `#HASH` after the name, only the files that have this hash are accepted.
    The files are looked for only when needed, so a graph can be read and drawn without them.
    """

    def __init__(self, text: str) -> None:
        pinned = _PINNED.fullmatch(text)
        self.source: str = pinned[1] if pinned else text
        self.pinned_hash: str | None = pinned[2] if pinned else None
        folder = Path(self.source).expanduser()
        self.on_hub = bool(_HUB_NAME.fullmatch(self.source)) and not folder.exists()
        if not self.on_hub:
            self.source = str(folder.absolute())

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        if not all(map(find_spec, PACKAGES)):
            raise FlowtexError(
                "it needs ONNX Runtime and the Hugging Face Hub's client. In flowtex's folder, "
                "run: pip install '.[pretrained]'"
            )
        folder = _downloaded(self.source) if self.on_hub else Path(self.source)
        if not folder.is_dir():
            raise FlowtexError(
                f"there is no folder {folder}. Say where the network is with --set backbone=FOLDER"
            )
        if not _is_complete(folder):
            raise FlowtexError(
                f"{self.source} must hold a {CONFIG} and a {WEIGHTS[0]}, as `save_pretrained` "
                "writes them. Weights in other formats can run code, so they are not read."
            )
        return folder

    @cached_property
    def content(self) -> str:  # type: ignore[override]
        return self.pinned_hash or self.hash_files()

    @cached_property
    def preprocessed(self) -> bool:
        """Whether the file `PREPROCESSING` is used. A model trained without it ignores it."""
        without = _matching(self.path, CONFIG, *WEIGHTS)
        return not self.pinned_hash or self.hash_files(without) != self.pinned_hash

    def files(self) -> list[Path]:
        optional = [PREPROCESSING] if self.preprocessed else []
        return _matching(self.path, CONFIG, *optional, *WEIGHTS)

    def memory(self) -> int:
        libraries = ONNX_BYTES if is_as_published(read_json(self.path / CONFIG)) else PYTORCH_BYTES
        return libraries + 2 * super().memory()  # The file's weights, and their converted copy.

    def pinned(self) -> str:
        if self.on_hub and not self.pinned_hash:
            return f"{self.source.partition('@')[0]}@{self.path.name}#{self.content}"
        return f"{self.source}#{self.content}"

    def check_pin(self) -> None:
        if self.pinned_hash and self.hash_files() != self.pinned_hash:
            raise FlowtexError(
                f"{self.source} does not hold the weights that the model was trained with. "
                "Name a copy of those with --set backbone=FOLDER, or train again."
            )

    def __str__(self) -> str:
        return self.source


def read_json(file: Path) -> dict[str, Any]:
    """Return the settings in one of the two JSON files, or none if the file is missing."""
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise FlowtexError(f"{file} is damaged: {error}") from None


def read_weights(folder: Path, framework: str) -> dict[str, Any]:
    """Return a folder's weights by name, as arrays of `numpy` or as tensors of `pt` (PyTorch)."""
    import ml_dtypes  # noqa: F401  It gives NumPy the type bfloat16.
    from safetensors import SafetensorError, safe_open

    weights: dict[str, Any] = {}
    for file in _matching(folder, *WEIGHTS):
        try:
            with safe_open(file, framework) as opened:
                weights |= {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise FlowtexError(f"{file} is damaged: {error}") from None
    return weights


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def _is_complete(folder: Path) -> bool:
    """Tell whether a folder has the config and every part of the weights."""
    weights = _matching(folder, *WEIGHTS)
    parts = {file.stem.partition("-of-")[2].lstrip("0") or "1" for file in weights}
    return (folder / CONFIG).is_file() and parts == {str(len(weights))}


def _fetch_preprocessing(name: str, revision: str) -> None:
    """Complete a cache that another library filled, unless the Hub is known to lack the file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if try_to_load_from_cache(name, PREPROCESSING, revision=revision) is None:
        with suppress(Exception):  # Without a connection, the network does without the file.
            hf_hub_download(name, PREPROCESSING, revision=revision)


def _downloaded(source: str) -> Path:
    """Return a Hub model's folder. Its cache is tried first, so only one use needs a connection."""
    from huggingface_hub import errors, snapshot_download

    name, _, revision = source.partition("@")

    def snapshot(*, offline: bool) -> Path:
        patterns = [CONFIG, PREPROCESSING, *WEIGHTS]
        return Path(
            snapshot_download(
                name, revision=revision or None, allow_patterns=patterns, local_files_only=offline
            )
        )

    try:
        if _is_complete(folder := snapshot(offline=True)):
            _fetch_preprocessing(name, revision=folder.name)
            return folder
    except (OSError, ValueError):
        pass
    try:
        return snapshot(offline=False)
    except errors.GatedRepoError:
        raise FlowtexError(
            f"{name} is gated. Accept its terms on the Hugging Face Hub, and run: hf auth login"
        ) from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, ValueError):
        raise FlowtexError(
            f"'{source}' is neither a folder here nor a model on the Hugging Face Hub"
        ) from None
    except Exception as error:  # The client passes on the errors of its own HTTP library.
        raise FlowtexError(
            f"{source} is not on this machine yet, and could not be downloaded from the Hugging "
            f"Face Hub ({error.__cause__ or error}). Connect once, or copy its folder here and "
            "name that with --set backbone=FOLDER"
        ) from None
