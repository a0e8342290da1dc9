"""A step is what a node becomes once its scales are unrolled and its grids are made explicit."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from flowtex.contract.arrays import rewrap
from flowtex.contract.lattice import Lattice
from flowtex.contract.node import Node, evaluate_rule
from flowtex.contract.window import BLOCK, CUBE, Box, Size, Window, cells, mirror_source, whole_of
from flowtex.graph.graph import FitOn, Ref, Use
from flowtex.graph.model import Slot

Op = Literal[
    "input",  # An image, the validity mask, or in training the labels or their groups.
    "map",
    "resample",
    "gather",  # Join slices into one raster with a scale dim.
    "pick",  # Take one slice out of such a raster.
    "blend",  # Join the results of a node's fixed windows into one raster.
    "mask",  # Set an output's no data to 0 or NaN.
    "value",
    "learner",
    "reduce",
]
VALID = Ref("<valid>")
GROUPS = Ref("<groups>")
AS_STORED = " as stored"
"""This suffix marks the step that reads an input for an `Intensities` port."""
Shape = tuple[int, ...]
"""The height and width of a picture, or the depth, height and width of a volume."""


class AxisGeometry(NamedTuple):
    """A step's geometry along one axis. Each field means what the same field of `Step` means."""

    grid: int = 1
    stride: int = 1
    halo: int = 0
    align: int = 1
    aspect: float = math.inf
    """The depth of an input cell divided by its width."""


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    op: Op
    inputs: Mapping[str, Ref] = field(default_factory=dict)
    """The rasters that it reads, by port."""
    values: Mapping[str, Ref] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    """Its node's parameters, with lengths in cells."""
    grid: int = 1
    """The width of a cell of its inputs, in image pixels."""
    stride: int = 1
    """The width of a cell of its results, in image pixels."""
    halo: int = 0
    node: Node | None = None
    use: Use | None = None
    scale: int | None = None
    align: int = 1
    """Its results start and end on multiples of this many cells."""
    coarser: Mapping[str, int] = field(default_factory=dict)
    """The strides of a gather's coarser inputs, which it interpolates while it copies them."""
    z: AxisGeometry = AxisGeometry()  # noqa: RUF009
    by_plane: bool = False
    """Whether its node gets the planes of a volume one at a time."""
    lattice: Lattice | None = None
    """The fixed windows that it makes, each as one cell of its results, or that it blends."""

    @cached_property
    def along_z(self) -> AxisGeometry:
        """Its geometry along z.

        A step that runs plane by plane has no halo there, and keeps the grid.
        """
        return AxisGeometry(self.z.grid, self.z.grid) if self.by_plane else self.z

    @cached_property
    def on_one_plane(self) -> "Step":
        """The step by which a node that names z runs on a volume of one plane."""
        return replace(self, by_plane=False)

    @property
    def cell(self) -> Size:
        """The size of a cell of its results."""
        return Size(self.stride, self.along_z.stride)

    @property
    def pixel(self) -> int:
        """The width of one of its model's pixels, in image pixels."""
        return self.use.pixel if self.use else 1

    @property
    def makes_windows(self) -> bool:
        return bool(self.lattice and self.node)

    @property
    def window_cell(self) -> Size:
        """The size of a cell of the results within each of its windows."""
        assert self.lattice
        if not self.node:
            return self.cell
        side, depth = self.cell
        return Size(side // self.lattice.x.pitch, depth // self.lattice.z.pitch)

    def lattice_on(self, shape: Shape) -> Lattice:
        assert self.lattice
        return self.lattice.over(extent(shape, *self.window_cell))

    @property
    def takes_zones(self) -> bool:
        """Whether it measures zones, and so must also be given the blocks that are all no data."""
        ports = self.node.ports.values() if self.node else ()
        return any(port.dims and port.dims.overlaps for port in ports)

    @cached_property
    def takes_z(self) -> bool:
        return bool(self.node and self.node.takes_z(not self.by_plane))

    @property
    def makes_value(self) -> bool:
        return self.op in ("value", "learner", "reduce")

    @property
    def blockwise(self) -> bool:
        return bool(self.node and self.node.blockwise)

    @cached_property
    def trims(self) -> bool:
        """Whether its node's result lacks the halo."""
        return bool(self.node and (evaluate_rule(self.node.crops, self.params) or self.node.refine))

    @property
    def steady(self) -> bool:
        return bool(self.node and self.node.steady)

    @property
    def near_labels(self) -> int:
        return self.node.near_labels if self.node else 0

    @property
    def fit(self) -> FitOn | None:
        return self.use.fit if self.use and self.op in ("learner", "reduce") else None

    @property
    def source(self) -> Literal["image", "labels", "anywhere"]:
        """What its learner samples: the image in hand, the labels, or whole training images."""
        if self.fit == "image":
            return "image"
        return "anywhere" if self.node and self.node.anywhere else "labels"

    @property
    def slot(self) -> Slot:
        return Slot(self.use.name if self.use else self.name, self.scale)

    @cached_property
    def outputs(self) -> tuple[Ref, ...]:
        ports = self.node.signature.outputs if self.node else ["out"]
        return tuple(Ref(self.name, port) for port in ports)

    @cached_property
    def needs(self) -> tuple[Ref, ...]:
        return (*self.inputs.values(), *self.values.values())

    @cached_property
    def pointwise(self) -> bool:
        """Whether it gives the same on a table of sampled cells as on the image."""
        if self.op == "map" and self.node:
            placed = self.node.signature.window or self.node.refine or self.makes_windows
            placed = placed or self.blockwise or self.align > 1 or self.takes_z
            return not placed and self.halo == 0 and self.stride == self.grid
        refines = self.stride < self.grid or self.z.stride < self.z.grid
        return self.op in ("gather", "pick") or (self.op == "resample" and refines)

    def blamed(self, place: str) -> AbstractContextManager[None]:
        assert self.use
        return self.use.blamed(place if self.scale is None else f"{place}, at scale {self.scale}")

    def block(self, shape: Shape) -> Size:
        """Return the size, in cells, of the fixed blocks that a reduce or blockwise node gets."""

        def whole(pixels: int, stride: int, align: int) -> int:
            return cells(cells(pixels, stride), align) * align

        if self.by_plane or not math.isfinite(self.z.aspect) or len(shape) == 2:
            return Size(whole(BLOCK, self.stride, self.align), self.along_z.align)
        return Size(whole(CUBE, self.stride, self.align), whole(CUBE, self.z.stride, self.z.align))

    def computes(self, wanted: Box, shape: Shape) -> Box:
        """Return the cells that it computes if `wanted` are asked for. They may pass the edge."""
        if self.blockwise:
            wanted = wanted.aligned(*self.block(shape)) & extent(shape, *self.cell)
        return wanted.aligned(self.align, self.along_z.align)

    def grid_of(self, port: str = "") -> Size:
        """Return the size of a cell of an input."""
        return Size(self.coarser.get(port, self.grid), self.z.grid)

    def reads(self, made: Box, shape: Shape, port: str = "") -> Box:
        """Return the input cells that it needs for `made`, mirrored margins included."""
        grid, z = self.coarser.get(port, self.grid), self.along_z
        if self.op == "blend":
            return self.lattice_on(shape).covering(made)
        if self.lattice:
            side, depth = self.window_cell
            made = self.lattice_on(shape).made_by(made).refined(side // grid, depth // z.grid)
        elif self.stride < grid or z.stride < z.grid:
            made = made.coarsened(grid // self.stride, z.grid // z.stride)
        else:
            made = made.refined(self.stride // grid, z.stride // z.grid)
        return made.grown(1 if port in self.coarser else self.halo, z.halo)

    def window(self, box: Box, shape: Shape) -> Window:
        """Return the `Window` that its node gets when the inputs lie at `box`."""
        whole = extent(shape, *self.grid_of())
        return Window(box, self.grid // self.pixel, whole, self.z.grid, self.z.aspect)


@dataclass(frozen=True, eq=False)
class Spec:
    """A spec describes a raster, apart from its height, width and depth."""

    dims: tuple[str, ...]
    """The dims, which end in y and x and never include z."""
    sizes: tuple[int, ...]
    """The sizes of the dims ahead of y and x."""
    dtype: np.dtype
    like: xr.DataArray
    """One cell of such a raster, which carries its coordinates."""
    cell: Size
    """The size of a cell, in image pixels and planes."""

    @classmethod
    def of(cls, raster: xr.DataArray, cell: Size) -> "Spec":
        like = rewrap(raster, np.zeros((*raster.shape[:-2], 1, 1), raster.dtype))
        return cls(tuple(map(str, raster.dims)), raster.shape[:-2], raster.dtype, like, cell)

    @property
    def stride(self) -> int:
        return self.cell.side

    @property
    def labels(self) -> bool:
        return self.dtype.kind != "f"

    @property
    def planes(self) -> int:
        return math.prod(self.sizes)

    @property
    def cell_bytes(self) -> int:
        return self.planes * self.dtype.itemsize

    @property
    def pixel_bytes(self) -> float:
        return self.cell_bytes / self.stride**2 / self.cell.depth

    def equals(self, other: "Spec") -> bool:
        def facts(spec: Spec) -> object:
            coords = {name: each.values.tolist() for name, each in spec.coords.variables.items()}
            return spec.dims, spec.sizes, spec.dtype, coords

        return facts(self) == facts(other)

    @property
    def coords(self) -> xr.Coordinates:
        return self.like.coords


Steps = Mapping[str, Step]
"""Steps by name, in topological order."""


@lru_cache(maxsize=256)
def extent(shape: Shape, stride: int = 1, z: int = 1) -> Box:
    """Return the whole image, in cells of the given size."""
    return whole_of(shape).coarsened(stride, z)


def dependencies(steps: Steps, refs: Iterable[Ref], known: Iterable[Ref] = ()) -> set[str]:
    """Return the names of the steps that `refs` depend on, stopping at the `known` values."""
    names, known = {ref.name for ref in refs}, set(known)
    for step in reversed(list(steps.values())):
        if step.name in names and step.outputs[0] not in known:
            names |= {ref.name for ref in step.needs}
    return names


def upstream(steps: Steps, targets: Iterable[Ref], through: Callable[[Ref], bool]) -> list[Step]:
    """List the steps that make `targets`, following only the inputs for which `through` holds.

    The order is depth first, so that one scale's planes are freed before the next one's are made.
    """
    done: dict[str, Step] = {}
    stack = [(steps[ref.name], False) for ref in reversed(list(targets))]
    while stack:
        step, ready = stack.pop()
        if ready:
            done[step.name] = step
        elif step.name not in done:
            stack.append((step, True))
            above = reversed(list(step.inputs.values()))
            stack += [(steps[ref.name], False) for ref in above if through(ref)]
    return list(done.values())


@dataclass(frozen=True, eq=False)
class Program:
    """A program is what one task runs: `steps` in order, from `sources` to `targets`."""

    steps: tuple[Step, ...]
    sources: tuple[Ref, ...]
    targets: tuple[Ref, ...]

    @classmethod
    def of(cls, steps: Steps, targets: Iterable[Ref], stored: Iterable[Ref] = ()) -> "Program":
        """Return the program for `targets`, which reads the images and what is `stored`."""
        targets = tuple(dict.fromkeys(targets))
        given = {*stored, *(Ref(name) for name, step in steps.items() if step.op == "input")}
        run = upstream(steps, (t for t in targets if t not in given), lambda ref: ref not in given)
        read = [*targets, *(ref for step in run for ref in step.inputs.values())]
        return cls(tuple(run), tuple(dict.fromkeys(ref for ref in read if ref in given)), targets)

    @cached_property
    def values(self) -> set[Ref]:
        return {ref for step in self.steps for ref in step.values.values()}

    @property
    def needs(self) -> set[Ref]:
        """The values, images and stored rasters that it reads."""
        return self.values.union(self.sources)

    @cached_property
    def reaches_in_z(self) -> bool:
        """Whether a plane of its targets depends on other planes."""
        return any(step.along_z[:4] != (1, 1, 0, 1) for step in self.steps)

    def cells_of(self, box: Box, specs: Mapping[Ref, Spec]) -> dict[Ref, Box]:
        """Return the cells of each target that cover a box of image pixels."""
        return {ref: box.coarsened(*specs[ref].cell) for ref in self.targets}

    def windows(self, wanted: Mapping[Ref, Box], shape: Shape) -> Mapping[Ref, Box]:
        """Return the window of each raster that is needed to compute the `wanted` windows."""
        return _windows(self, tuple(wanted.items()), shape)[0]

    def padded_windows(self, wanted: Mapping[Ref, Box], shape: Shape) -> Mapping[Ref, Box]:
        """Return the windows with the mirrored margins that lie beyond the image's edge."""
        return _windows(self, tuple(wanted.items()), shape)[1]

    def asked_of(self, step: Step, boxes: Mapping[Ref, Box]) -> Box:
        return reduce(or_, [boxes[ref] for ref in self.makes[step]])

    @cached_property
    def makes(self) -> dict[Step, list[Ref]]:
        """The results of each step that are wanted, and are not read from the store."""
        read = {*self.targets, *(ref for step in self.steps for ref in step.inputs.values())}
        wanted = read.difference(self.sources)
        return {step: [ref for ref in step.outputs if ref in wanted] for step in self.steps}

    @cached_property
    def in_strips(self) -> frozenset[Step]:
        """The gathers that only one pointwise node reads, which can therefore be made in strips."""
        reads = [(ref, step) for step in self.steps for ref in step.inputs.values()]
        counts = Counter([*self.targets, *(ref for ref, _ in reads)])
        read_once = {
            ref for ref, step in reads if counts[ref] == 1 and step.node and step.pointwise
        }
        return frozenset(s for s in self.steps if s.op == "gather" and s.outputs[0] in read_once)

    @cached_property
    def frees(self) -> dict[str, list[Ref]]:
        """The rasters that each step is the last to read."""
        last = {ref: step.name for step in self.steps for ref in step.inputs.values()}
        freed: dict[str, list[Ref]] = {step.name: [] for step in self.steps}
        for ref in last.keys() - set(self.targets):
            freed[last[ref]].append(ref)
        return freed


@lru_cache(maxsize=32)  # The images of a batch are mostly of one size.
def _windows(
    program: Program, wanted: tuple[tuple[Ref, Box], ...], shape: Shape
) -> tuple[dict[Ref, Box], dict[Ref, Box]]:
    boxes, padded = dict(wanted), dict(wanted)
    for step in reversed(program.steps):
        made = step.computes(program.asked_of(step, boxes), shape)
        for port, ref in step.inputs.items():
            read = step.reads(made, shape, port)
            padded[ref] = padded[ref] | read if ref in padded else read
            boxes[ref] = mirror_source(padded[ref], extent(shape, *step.grid_of(port)))
    return boxes, padded
