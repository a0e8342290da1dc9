"""Running steps on a tiny random image, which tells their dims and sizes."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from flowtex.contract.window import Window
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.plan.calls import Values, blamed, finished
from flowtex.plan.execute import Held, partial_of, rewrapped, run_step, value_of
from flowtex.plan.steps import VALID, Spec, Step, extent

SHAPE = (16, 16)


class Probe:
    """Takes steps in order. A value that is `known` is used in place of a dummy fit."""

    def __init__(self, channels: Mapping[str, Sequence[str]], known: Values) -> None:
        self.specs: dict[Ref, Spec] = {}
        self.values = dict(known)
        self._held: dict[Ref, Held] = {}
        self._channels = channels

    def run(self, step: Step) -> None:
        whole = extent(SHAPE, step.step)
        if step.makes_value:
            if step.outputs[0] not in self.values:
                self.values |= self._value(step)
            return
        if step.op == "input":
            made = {Ref(step.name): Held(self._input(Ref(step.name)), whole)}
        else:
            made = run_step(step, self._held, whole, SHAPE, self.values, "a small dummy image")
        self._held |= made
        self.specs |= {ref: Spec.of(held.raster, step.step) for ref, held in made.items()}

    def _input(self, ref: Ref) -> xr.DataArray:
        if ref == VALID:
            return xr.DataArray(np.ones(SHAPE, bool), dims=("y", "x"))
        if ref == TRAINING_LABELS:
            return xr.DataArray(
                np.indices(SHAPE, np.uint16)[1] * 2 // SHAPE[1] + 1, dims=("y", "x")
            )
        names = list(self._channels[ref.name])
        noise = np.random.default_rng(0).random((len(names), *SHAPE), np.float32)
        return xr.DataArray(noise, {"channel": names}, ("channel", "y", "x"))

    def _value(self, step: Step) -> Values:
        if step.op == "reduce":
            assert step.node
            whole = extent(SHAPE, step.grid)
            block = {ref: self._held[ref].crop(whole) for ref in step.inputs.values()}
            partial = partial_of(step, block, Window(whole, step.grid, whole), self.values)
            assert partial is not None
            with blamed(step, "a small dummy image"):
                return {Ref(step.name): finished(step.node.combined(iter([partial]), step.params))}
        rows, columns = np.indices(SHAPE).reshape(2, 1, -1)
        table = {}
        for ref in step.inputs.values():
            raster, size = self._held[ref].raster, self.specs[ref].step
            table[ref] = rewrapped(raster, raster.data[..., rows // size, columns // size])
        return value_of(step, table, self.values)
