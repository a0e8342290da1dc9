"""What the engine knows of a result on its way out, whatever the format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Legend, Placement


@dataclass(frozen=True)
class ResultInfo:
    """An output, as it is known before any work."""

    name: str
    dims: tuple[str, ...]
    """Ends in `y, x`."""
    shape: tuple[int, ...]
    dtype: np.dtype
    """float32, where no data is NaN; or for labels an unsigned integer, where it is 0."""
    coords: Mapping[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    """Each coordinate's dim and values, for dims other than `y` and `x`."""
    placement: Placement = field(default_factory=Placement)
    legend: Legend = field(default_factory=dict)
    """Empty for clusters."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """The graph, parameters and version that made it, as JSON data."""
    cut_from: tuple[Placement, Box] | None = None
    """For a crop: the whole result's placement, and the cells of it that this is."""

    @property
    def labels(self) -> bool:
        return self.dtype.kind == "u"

    def coordinates(self) -> dict[str, tuple[str, np.ndarray, dict[str, str]]]:
        """`coords`, and `y` and `x` at pixel centres, each with its dim and attributes."""
        # From the whole's origin, since xarray aligns a crop only if its coordinates are exact.
        whole, box = self.cut_from or (self.placement, Box.of(self.shape))
        a, b, c, d, e, f = whole.transform
        units = {"units": self.placement.unit} if self.placement.unit else {}
        if b or d:  # A turned grid has no coordinate along one axis.
            a, c, e, f, units = 1, 0, 1, 0, {}
        return {
            **{name: (dim, np.asarray(values), {}) for name, (dim, values) in self.coords.items()},
            "y": ("y", f + e * (np.arange(box.top, box.bottom) + 0.5), {"axis": "Y", **units}),
            "x": ("x", c + a * (np.arange(box.left, box.right) + 0.5), {"axis": "X", **units}),
        }


Reader = Callable[[Box], np.ndarray]
"""Any window of a finished result, with all its planes."""
