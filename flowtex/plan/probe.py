"""Running steps on a tiny random image, which tells their dims and sizes."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from flowtex.contract.arrays import rewrap
from flowtex.contract.window import Box, Window, cells
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.plan.calls import Values, finished
from flowtex.plan.execute import Held, partial_of, run_step, value_of
from flowtex.plan.steps import VALID, Shape, Spec, Step, extent

SIDE = 16
Channels = Mapping[str, Sequence[str]]
"""The channel names of each input."""


def dummies(channels: Channels, side: int = SIDE) -> dict[str, xr.DataArray]:
    noise = np.random.default_rng(0).random
    return {
        name: xr.DataArray(
            noise((len(names), side, side), np.float32),
            {"channel": list(names)},
            ("channel", "y", "x"),
        )
        for name, names in channels.items()
    }


class Probe:
    """Takes steps in order. A value that is `known` is used in place of a dummy fit."""

    def __init__(self, images: Mapping[str, xr.DataArray], known: Values) -> None:
        self.shape: Shape = Box.of(next(iter(images.values())).shape).shape
        self.specs: dict[Ref, Spec] = {}
        self.values = dict(known)
        self.held: dict[Ref, Held] = {}
        self._images = images

    def run(self, step: Step) -> None:
        whole = extent(self.shape, step.step)
        if step.makes_value:
            if step.outputs[0] not in self.values:
                self.values |= self.value(step)
            return
        if step.op == "input":
            made = {Ref(step.name): Held(self._input(step), whole)}
        else:
            made = run_step(step, self.held, whole, self.shape, self.values, "a small dummy image")
        self.held |= made
        self.specs |= {ref: Spec.of(held.raster, step.step) for ref, held in made.items()}

    def _input(self, step: Step) -> xr.DataArray:
        if step.name == VALID.name:
            return xr.DataArray(np.ones(self.shape, bool), dims=("y", "x"))
        if step.name == TRAINING_LABELS.name:
            halves = np.indices(self.shape, np.uint16)[1] * 2 // self.shape[1] + 1
            return xr.DataArray(halves, dims=("y", "x"))
        return self._images[step.name]

    def value(self, step: Step, blocks: int = 1) -> Values:
        """What a step makes of the probe's pixels, which a reduce gets in `blocks` each way."""
        if step.op == "reduce":
            assert step.node
            whole, partials = extent(self.shape, step.grid), []
            for box in whole.tiles(cells(max(whole.shape), blocks)):
                block = {ref: self.held[ref].crop(box) for ref in step.inputs.values()}
                partials.append(partial_of(step, block, Window(box, step.grid, whole), self.values))
            with step.blamed("a small dummy image"):
                return {Ref(step.name): finished(step.node.combined(iter(partials), step.params))}  # type: ignore[arg-type]
        rows, columns = np.indices(self.shape).reshape(2, 1, -1)
        table = {}
        for ref in step.inputs.values():
            raster, size = self.held[ref].raster, self.specs[ref].step
            table[ref] = rewrap(raster, raster.data[..., rows // size, columns // size])
        return value_of(step, table, self.values)
