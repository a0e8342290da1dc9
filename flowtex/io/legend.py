"""Convert between the class ids that files hold and those that nodes see.

Files and readers keep validity in a mask beside the ids, so 0 can be a class like any other. To a
node 0 always means "no label". This module makes the exchange: nodes know a class 0 by a spare id,
and outputs use that id for no data.
"""

import itertools
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.io.converted import Converted
from flowtex.io.image import Legend, Patch, Source


def zero_id(legend: Legend) -> int:
    """Return the id by which nodes know the class 0, or 0 if there is no such class."""
    return next((label for label, each in legend.items() if each.zero), 0)


def file_id(label: int, legend: Legend) -> int:
    """Return the id that files and users know a node's `label` by."""
    return 0 if label in legend and legend[label].zero else label


def for_nodes(legend: Legend) -> Legend:
    """Convert a legend from the files' ids to the nodes'. A class 0 stays first."""
    candidates = itertools.chain(range(255, 0, -1), itertools.count(256))
    spare = next(label for label in candidates if label not in legend)
    return {label or spare: replace(legend[label], zero=not label) for label in sorted(legend)}


def for_files(legend: Legend) -> Legend:
    """Convert a legend from the nodes' ids to the files'."""
    return dict(sorted((file_id(label, legend), each) for label, each in legend.items()))


def ids_for_nodes(source: Source, legend: Legend, masked: bool = False) -> Converted:
    """Return labels as nodes see them: 0 at no data, and a class 0 under its spare id.

    With `masked`, no data stays no data. Otherwise it becomes a valid pixel with no label.
    """
    dtype = np.promote_types(source.info.dtype, np.min_scalar_type(zero_id(legend)))
    arguments = zero_id(legend), dtype, masked
    return Converted.of([source], _for_nodes, *arguments, dtype=dtype, maskable=masked)


def _for_nodes(spare: int, dtype: np.dtype, masked: bool, patch: Patch) -> Patch:
    ids = patch.pixels.astype(dtype, copy=False)
    ids = np.where(ids == 0, dtype.type(spare), ids) if spare else ids
    return Patch(ids if patch.valid is None else ids * patch.valid, patch.valid if masked else None)


def swap_with_zero(labels: Any, spare: int) -> Any:
    """Return a NumPy or Dask array of unsigned ids, with 0 and `spare` exchanged."""
    if not spare:
        return labels
    either = (labels == 0) | (labels == spare)
    return np.bitwise_xor(labels, either * labels.dtype.type(spare))


def name_key(name: str) -> str:
    """Return a key for comparing names regardless of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def rejoined(given: Sequence[int | str], names: Collection[str]) -> list[int | str]:
    """Restore each of `names` that was split at its commas, such as "Developed, Open Space".

    Parts that are all names themselves stay apart.
    """
    found, known = list(given), set(map(name_key, names))
    for name in sorted((each for each in names if "," in each), key=len, reverse=True):
        parts = [name_key(part) for part in name.split(",")]
        for start in range(0 if known.issuperset(parts) else len(found)):
            span = slice(start, start + len(parts))
            if [name_key(str(each)) for each in found[span]] == parts:
                found[span] = [name]
    return found


def has_names(legend: Legend) -> bool:
    """Return whether any class has a name other than the id that files know it by."""
    return any(each.name != str(file_id(label, legend)) for label, each in legend.items())


def is_background_name(name: str) -> bool:
    return name_key(name) in ("background", "back ground", "bg", "none", "nothing")


def zero_is_background(legend: Legend) -> bool:
    """Return whether a class 0 is called background, or is the unnamed half of a binary mask."""
    zero = for_files(legend).get(0)
    unnamed_half = zero and zero.name in ("0", "#000000") and len(legend) == 2
    return bool(zero and (unnamed_half or is_background_name(zero.name)))


def is_ignored(label: int, legend: Legend) -> bool:
    """Tell whether a class's name ends in `*`. As in QuPath, it is learned but not measured."""
    return label in legend and legend[label].name.endswith("*")
