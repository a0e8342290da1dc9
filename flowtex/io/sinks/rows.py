"""Convert a table to the form that users see: columns of plain values, with classes by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from flowtex.io.image import Legend
from flowtex.io.legend import file_id, has_names, swap_with_zero, zero_id
from flowtex.io.sinks.palette import name_of

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Rows:
    columns: Mapping[str, np.ndarray]
    legend: Legend
    """The classes, by the ids that nodes see. `labels` has those ids too."""
    labels: np.ndarray | None
    """The ids that the column `class` held before they were replaced by names, if it held ids."""

    @classmethod
    def of(cls, table: "xr.Dataset", legend: Legend) -> "Rows":
        """Make a column for each coordinate and variable along the table's one dim.

        Those whose names start with `_` are for other nodes, and are left out.
        """
        names = (str(name) for name in (*table.coords, *table.data_vars))
        shape = tuple(table.sizes.values())
        columns = {n: np.broadcast_to(table[n].data, shape) for n in names if not n.startswith("_")}
        labels = columns.get("class")
        if labels is None or labels.dtype.kind not in "iu":
            return cls(columns, legend, None)
        if has_names(legend):
            ids = np.unique(labels)
            names_of = [name_of(label, legend) if label else "" for label in ids.tolist()]
            columns["class"] = np.array(names_of, object)[ids.searchsorted(labels)]
        else:
            columns["class"] = swap_with_zero(labels, zero_id(legend))
        return cls(columns, legend, labels)

    @cached_property
    def has_classes(self) -> bool:
        """Whether `class` holds classes. If its ids have no names and never repeat, it does not."""
        if self.labels is None:
            return False
        return has_names(self.legend) or len(np.unique(self.labels)) < len(self.labels)

    def of_objects(self, numbers: list[int]) -> dict[str, np.ndarray]:
        """Return the rows with these `id`s, which rise down the table, and their `class_id`."""
        rows = self.columns["id"].searchsorted(np.array(numbers, self.columns["id"].dtype))
        found = {name: column[rows] for name, column in self.columns.items()}
        if self.labels is not None:
            ids = [file_id(label, self.legend) for label in self.labels[rows].tolist()]
            found["class_id"] = np.array(ids, np.int64)
        return found
