"""Class ids as files hold them, and as nodes see them.

To a node 0 is always "no label", but in a file it may be a class. Such a class trades places with
a spare id: nodes know it by that id, and outputs use that id for no data.
"""

import itertools
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.io.image import Legend


def zero_id(legend: Legend) -> int:
    """The id by which nodes know the class 0, or 0 if there is no such class."""
    return next((label for label, each in legend.items() if each.zero), 0)


def file_id(label: int, legend: Legend) -> int:
    """The id that files and users know a node's `label` by."""
    return 0 if label in legend and legend[label].zero else label


def for_nodes(legend: Legend) -> Legend:
    """From a legend by the files' ids. Class 0 stays first."""
    candidates = itertools.chain(range(255, 0, -1), itertools.count(256))
    spare = next(label for label in candidates if label not in legend)
    return {label or spare: replace(legend[label], zero=not label) for label in sorted(legend)}


def for_files(legend: Legend) -> Legend:
    """From a legend by the nodes' ids."""
    return dict(sorted((file_id(label, legend), each) for label, each in legend.items()))


def traded(labels: Any, spare: int) -> Any:
    """A NumPy or Dask array of unsigned ids, with 0 and `spare` in each other's place."""
    if not spare:
        return labels
    either = (labels == 0) | (labels == spare)
    return np.bitwise_xor(labels, either * labels.dtype.type(spare))


def folded(name: str) -> str:
    """The same text for every way of typing a name: in any case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_ignored(label: int, legend: Legend) -> bool:
    """QuPath learns a class whose name ends in a star, and neither outlines nor measures it."""
    return label in legend and legend[label].name.endswith("*")
