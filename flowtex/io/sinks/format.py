"""Define what each output format provides, and the metadata that all of them write."""

import itertools
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from flowtex.io.image import Placement
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks.palette import hex_colour
from flowtex.io.sinks.seal import Tail


@dataclass(frozen=True)
class Needs:
    memory: int
    """The peak bytes while writing, with any number of workers."""
    disk: int
    """An upper estimate of the most bytes on disk at any moment of writing, drafts included."""
    most_disk: int | None = None
    """The estimate for a speckled result, in a format whose size depends on the content."""


@dataclass(frozen=True)
class Format:
    refusal: Callable[[ResultInfo], str | None]
    """A function that says why the format cannot hold a result, or returns None if it can."""
    needs: Callable[[ResultInfo], Needs]
    write: Callable[[Path, ResultInfo, Reader, int], None]
    """A function that writes a draft, with a number of workers. It may leave files beside it."""
    tail: Tail | None
    """A function that gives a file's last bytes, which carry its checksum.

    None for a zarr store.
    """
    noted: bool = False
    """Whether the file has no place for its checksum, so that a hidden file beside it holds it."""


def band_count(info: ResultInfo) -> int:
    return math.prod(info.shape[:-2])


def stored_bytes(info: ResultInfo) -> int:
    """Estimate the compressed size at worst. Floats may not shrink; labels get 4 bits each."""
    values = math.prod(info.shape)
    per_value = max(info.dtype.itemsize / 4, 0.5) if info.labels else info.dtype.itemsize * 1.01
    return int(values * per_value) + 1_000_000


def described(info: ResultInfo) -> str:
    """Describe a result in a few words, for a refusal."""
    kind = "labels" if info.labels else "floats"
    if band_count(info) == 1:
        return f"'{info.name}' is one plane of {kind}"
    sizes = " x ".join(f"{n} {dim}" for dim, n in zip(info.dims[:-2], info.shape, strict=False))
    return f"'{info.name}' is {band_count(info)} planes of {kind} ({sizes})"


def unless_one_label_band(info: ResultInfo) -> str | None:
    if info.labels and band_count(info) == 1:
        return None
    return f"this format describes one plane of labels, and {described(info)}"


def output_band_names(info: ResultInfo) -> list[str]:
    """Name each band in storage order, such as `scale=4 orientation=45`."""

    def along(dim: str, size: int) -> list[str]:
        values = info.coords[dim][1].tolist() if dim in info.coords else range(size)
        return [v if isinstance(v, str) else f"{dim}={v:g}" for v in values]

    axes = [along(dim, size) for dim, size in zip(info.dims[:-2], info.shape, strict=False)]
    return [" ".join(parts) or info.name for parts in itertools.product(*axes)]


def record(info: ResultInfo) -> dict[str, Any]:
    """Return the metadata that every output stores, as JSON data."""
    facts = {**info.provenance, "output": info.name}
    if info.legend:
        facts["classes"] = {str(label): info.legend[label].name for label in sorted(info.legend)}
        facts["colours"] = {str(n): hex_colour(n, info.legend) for n in sorted(info.legend)}
    if info.numbered:
        facts["numbered"] = True
    if info.nodata:
        facts["nodata"] = info.nodata
    if info.legend and "class" in info.dims:
        facts["planes"] = output_band_names(info)
    if info.placement != Placement() or info.placement.plane:
        facts["placement"] = asdict(info.placement)
    return json.loads(json.dumps(facts))
