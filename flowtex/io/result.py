"""Define the types through which the engine hands a result to a writer of any format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from flowtex.contract.object_ids import CLASS_BASE
from flowtex.contract.window import Box
from flowtex.io.image import Axis, Legend, Placement, Stack
from flowtex.io.legend import file_id, for_files, swap_with_zero, zero_id


@dataclass(frozen=True)
class ResultInfo:
    """This describes an output before it is computed: its shape, type, place and classes."""

    name: str
    dims: tuple[str, ...]
    """The names of its dims, of which the last two are `y` and `x`."""
    shape: tuple[int, ...]
    dtype: np.dtype
    """Numbers are float32, with NaN at no data. Labels are unsigned, with `nodata` there."""
    coords: Mapping[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    """Each coordinate's dim and values, for dims other than `y` and `x`."""
    placement: Placement = field(default_factory=Placement)
    legend: Legend = field(default_factory=dict)
    """The classes of labels, or of the planes along `class`. Empty for clusters."""
    numbered: bool = False
    """Whether its ids number objects. With a `legend`, each is `CLASS_BASE * object + class`."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """The graph, parameters and version that made it, as JSON data."""
    cut_from: tuple[Placement, Box] | None = None
    """The placement of the whole result and the box within it, if this is a crop."""
    region: Box | None = None
    """The image's pixels that it stands for. Cells of a coarser grid may overhang them."""
    stride: int = 1
    """The side of a cell, in the image's pixels."""
    nodata: int = 0
    """The label that marks no data. It is 0, unless `outward` has given that id to a class."""
    stack: Stack = ()
    """The axes of a stack of results. The other fields describe one plane."""
    spare_memory: float = math.inf
    """The bytes of memory that the writer may use beyond what its format asked for."""

    @property
    def labels(self) -> bool:
        return self.dtype.kind == "u"

    def class_ids(self, ids: Any) -> Any:
        """Return the classes that an id, or an array of them, stands for."""
        return ids % CLASS_BASE if self.numbered and self.legend else ids

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of `region`, in cells from the result's corner."""
        if self.region is None:
            return 0, 0, self.shape[-1], self.shape[-2]
        corner = self.region.coarsened(self.stride).refined(self.stride)
        box, stride = self.region.moved(-corner.top, -corner.left), self.stride
        return box.left / stride, box.top / stride, box.right / stride, box.bottom / stride

    def outward(self) -> Self:
        """Return the description for users, with the files' ids and with named class planes."""
        coords = dict(self.coords)
        if order := self._class_order():
            coords |= {name: (dim, v[order]) for name, (dim, v) in coords.items() if dim == "class"}
            labels = coords["class"][1].tolist()
            names = [self.legend[n].name if n in self.legend else str(n) for n in labels]
            coords["class"] = "class", np.array(names)
            coords["class_id"] = "class", np.array([file_id(n, self.legend) for n in labels])
        nodata = zero_id(self.legend) if self.labels else 0
        return replace(self, coords=coords, legend=for_files(self.legend), nodata=nodata)

    def outward_values(self, data: Any) -> Any:
        """Convert a NumPy or Dask array of this result to go with `outward`."""
        if (order := self._class_order()) != sorted(order):
            data = data[..., order, *[slice(None)] * self.dims[::-1].index("class")]
        return swap_with_zero(data, zero_id(self.legend)) if self.labels else data

    def _class_order(self) -> list[int]:
        """List the planes along `class` with class 0 first, or none if the legend is not theirs."""
        dim, labels = self.coords.get("class", ("", np.empty(0)))
        if not self.legend or dim != "class" or labels.dtype.kind not in "iu":
            return []
        return np.argsort(labels != zero_id(self.legend), kind="stable").tolist()

    def attributes(self) -> dict[str, Any]:
        """Return the attributes that explain the values of an array of labels."""
        if not self.labels:
            return {}
        names = {label: each.name for label, each in self.legend.items()}
        facts: dict[str, Any] = {"classes": names} if names else {}
        return facts | {"nodata": self.nodata} | ({"numbered": 1} if self.numbered else {})

    def coordinates(self) -> dict[str, tuple[str, np.ndarray, dict[str, str]]]:
        """Return `coords`, and `y` and `x` at pixel centres, each with its dim and attributes."""
        # The coordinates count from the whole result's origin, since xarray aligns a crop only if
        # they are exactly equal.
        whole, box = self.cut_from or (self.placement, Box.of(self.shape))
        a, b, c, d, e, f = whole.transform
        units = {"units": self.placement.unit} if self.placement.unit else {}
        if b or d:  # A turned grid has no coordinate along one axis.
            a, c, e, f, units = 1, 0, 1, 0, {}
        return {
            **{axis.name: (axis.name, *coordinate_of(axis)) for axis in self.stack},
            **{name: (dim, np.asarray(values), {}) for name, (dim, values) in self.coords.items()},
            "y": ("y", f + e * (np.arange(box.top, box.bottom) + 0.5), {"axis": "Y", **units}),
            "x": ("x", c + a * (np.arange(box.left, box.right) + 0.5), {"axis": "X", **units}),
        }


def coordinate_of(axis: Axis) -> tuple[np.ndarray, dict[str, str]]:
    """Return the coordinate of each plane along an axis, and its attributes."""
    if axis.listed:
        return axis.listed
    return np.arange(axis.size) * (axis.step or 1), {"units": axis.unit} if axis.unit else {}


Reader = Callable[[Box], np.ndarray]
"""A reader returns all bands of a window. A stack is read as its planes, one below another."""


def one_below_another(planes: Sequence[Reader], height: int) -> Reader:
    return lambda box: planes[box.top // height](box.moved(-(box.top // height) * height, 0))
