"""Running steps on a tiny random image, which tells their dims and sizes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from flowtex.compute.calls import Values
from flowtex.compute.evaluate import Cells, run_step
from flowtex.compute.values import combine_partials, compute_value, partial_of
from flowtex.contract.arrays import rewrap
from flowtex.contract.lattice import WINDOW_DIMS
from flowtex.contract.node import evaluate_rule
from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.graph.model import Model
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.steps import AS_STORED, GROUPS, VALID, Shape, Spec, Step, extent

SIDE = 16
_BARE = xr.DataArray()
_NOISE = np.random.default_rng(0).random(1009, np.float32)
ChannelNames = Mapping[str, Sequence[str] | None]
"""The channel names of each input, or None for one that holds labels."""


def dummies(channels: ChannelNames, side: int = SIDE) -> dict[str, xr.DataArray]:
    noise = np.random.default_rng(0).random

    def dummy(names: Sequence[str] | None) -> xr.DataArray:
        if names is None:
            return _striped_labels([1, 2], (side, side)).astype(np.uint32)
        data = noise((len(names), side, side), np.float32)
        return rewrap(_BARE, data, ("channel", "y", "x"), {"channel": names})

    return {name: dummy(names) for name, names in channels.items()}


def channels_of(plan: Plan) -> ChannelNames:
    specs = {name: plan.specs[Ref(name)] for name in plan.graph.inputs}
    return {n: None if s.labels else s.coords["channel"].values.tolist() for n, s in specs.items()}


def _striped_labels(ids: Sequence[int], shape: Shape) -> xr.DataArray:
    """Return labels that give each id an equal share of the cells, column by column."""
    places = np.arange(shape[0] * shape[1]).reshape(shape[::-1]).T
    return xr.DataArray(np.array(ids, np.uint16)[places * len(ids) // places.size], dims=("y", "x"))


class Probe:
    """A probe tries the steps in order on a tiny image, to find out what each one makes.

    A value that is `known` is used in place of a trial fit.
    """

    def __init__(
        self, images: Mapping[str, xr.DataArray], known: Values, classes: Sequence[int] = (1, 2)
    ) -> None:
        self.shape: Shape = Box.of(next(iter(images.values())).shape).shape
        self.specs: dict[Ref, Spec] = {}
        self.values = dict(known)
        self.held: dict[Ref, Cells] = {}
        self._images, self._classes = images, classes

    def run(self, step: Step) -> None:
        """Learn what a step makes, without calling a node that declares its sizes."""
        if step.node and step.node.sizes is not None:
            with step.blamed("its sizes"):
                self.assume({ref: self._declared(step, ref) for ref in step.outputs})
        elif step.node and step.node.trial:
            self.compute(replace(step, params={**step.params, **step.node.trial}))
        else:
            self.compute(step)

    def compute(self, step: Step) -> None:
        whole = extent(self.shape, step.stride)
        if step.makes_value:
            if step.outputs[0] not in self.values:
                self.values |= self.value(step)
            return
        if step.op == "input":
            image = self._input(Ref(step.name))
            made = {Ref(step.name): Cells(image, image.data, whole)}
        else:
            made = run_step(step, self.held, whole, self.shape, self.values, "a small dummy image")
        self.held |= made
        self.specs |= {ref: Spec.of(each.raster(), step.cell) for ref, each in made.items()}

    def assume(self, specs: Mapping[Ref, Spec]) -> None:
        """Use noise in place of rasters whose specs are known, to save computing them."""
        for ref, spec in specs.items():
            whole = extent(self.shape, spec.stride)
            data = np.resize(_NOISE, (*spec.sizes, *whole.shape)) + spec.labels
            self.held[ref], self.specs[ref] = Cells(spec.like, data.astype(spec.dtype), whole), spec

    def _input(self, ref: Ref) -> xr.DataArray:
        if ref == VALID:
            return xr.DataArray(np.ones(self.shape, bool), dims=("y", "x"))
        if ref == GROUPS:  # These stripes cross those of the classes, so every fold has each class.
            return xr.DataArray(
                _striped_labels(range(1, 7), self.shape[::-1]).data.T, dims=("y", "x")
            )
        if ref == TRAINING_LABELS:
            return _striped_labels(self._classes, self.shape)
        return self._images[ref.name.removesuffix(AS_STORED)]

    def _declared(self, step: Step, ref: Ref) -> Spec:
        assert step.node
        values = {port: self.values[each] for port, each in step.values.items()}
        sizes: Any = evaluate_rule(step.node.sizes, {**step.params, **values})
        dims = step.node.signature.outputs[ref.port].dims
        assert dims
        names = [dim for dim in sizes if dims.open and dim not in dims.names]
        names += [dim for dim in dims.required[:-2] if dim != "z"]
        if missing := [dim for dim in names if dim not in sizes]:
            raise FlowtexError(f"its `sizes` must give the dim '{missing[0]}'")
        coords = {dim: sizes[dim] for dim in names if np.ndim(sizes[dim])}
        shape = [len(coords[dim]) if dim in coords else sizes[dim] for dim in names]
        if step.lattice:
            names, shape = [*names, *WINDOW_DIMS], [*shape, *step.lattice.shape]
        data = np.zeros((*shape, 1, 1), np.uint32 if dims.labels else np.float32)
        return Spec.of(xr.DataArray(data, coords, (*names, "y", "x")), step.cell)

    def value(self, step: Step, blocks: int = 1) -> Values:
        """Make a step's value from the probe's pixels. A reduce gets `blocks` blocks a side."""
        if step.op == "reduce":
            whole, partials = extent(self.shape, step.grid), []
            for box in whole.tiles(cells(max(whole.shape), blocks)):
                block = {ref: self.held[ref].crop(box) for ref in step.inputs.values()}
                partials.append(partial_of(step, block, self.shape, self.values))
            return {Ref(step.name): combine_partials(step, iter(partials))}  # type: ignore[arg-type]
        rows, columns = np.indices(self.shape).reshape(2, 1, -1)
        table = {}
        for ref in step.inputs.values():
            (like, data, _), stride = self.held[ref], self.specs[ref].stride
            table[ref] = rewrap(like, data[..., rows // stride, columns // stride])
        return compute_value(step, table, self.values)


def planned(
    model: Model,
    channels: ChannelNames,
    outputs: Mapping[str, Ref],
    classes: Sequence[int] = (1, 2),
    **options: Any,
) -> Plan:
    """Plan `outputs` on noise with these channels and classes. `options` go to `make_plan`."""
    channels = {**channels, **dict.fromkeys(model.graph.label_inputs)}
    options.setdefault("aspect", model.aspect or math.inf)
    probe = Probe(dummies(channels, SIDE if len(classes) <= 64 else 3 * SIDE), {}, classes)
    return replace(make_plan(model, probe, outputs, **options), classes=len(classes))


def specs_under(
    plan: Plan, values: Values, steps: Sequence[Step], fitted: Collection[Ref]
) -> dict[Ref, Spec]:
    """Return the specs that differ from the plan's under the real `fitted` values."""
    changed = set(fitted)
    probe = Probe(dummies(channels_of(plan)), values)

    def run(step: Step) -> None:
        for ref in (ref for ref in step.inputs.values() if ref not in probe.held):
            # Noise will do for numbers, but not for ids, which a step may look up in a value.
            if plan.specs[ref].labels:
                run(plan.steps[ref.name])
            else:
                probe.assume({ref: plan.specs[ref]})
        probe.run(step)

    for step in steps:
        if changed.intersection(step.needs):
            run(step)
            changed |= {ref for ref in step.outputs if not plan.specs[ref].equals(probe.specs[ref])}
    return {ref: probe.specs[ref] for ref in changed & probe.specs.keys()}
