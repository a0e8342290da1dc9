"""Finding a node that breaks the contract, by running it on tiles and on the whole."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from flowtex.compute.calls import Values
from flowtex.compute.evaluate import Cells, run_step
from flowtex.compute.probe import ChannelNames, Probe, dummies
from flowtex.contract.node import add
from flowtex.contract.window import Box, cells
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Step, extent

TOLERANCE = 1e-4
LABEL_TOLERANCE = 1e-3
"""A share of cells. Ties that rounding breaks differently are rarer; a seam is far commoner."""
SEARCH = 128
"""How many more cells of halo are tried."""
_SIDE = 64
_RANDOM = "it gives another result each time. Take randomness from a `seed` parameter."


def check_steps(probe: Probe, steps: Iterable[Step], suspects: set[str]) -> None:
    """Run `steps` on the probe, and raise for the first of the `suspects` that is at fault."""
    for step in steps:
        judge = _value_fault if step.makes_value else _fault
        if step.name in suspects and step.use and (fault := judge(step, probe)):
            raise step.use.mistake(fault)
        probe.compute(step)


def trial_images(channels: ChannelNames, brightest: float) -> dict[str, xr.DataArray]:
    """Noise in bright and dark patches, so that any threshold passes much here and little there."""
    wave = np.sin(np.linspace(0, 5 * np.pi, _SIDE, dtype=np.float32))
    patches = (1.1 + np.outer(wave, wave)) * np.float32(brightest / 1.5)
    images = dummies(channels, _SIDE)
    return images | {name: noise * patches for name, noise in images.items() if channels[name]}


def _value_fault(step: Step, probe: Probe) -> str | None:
    assert step.node
    first, again = probe.value(step), probe.value(step)
    if not all(again[ref].equals(value) for ref, value in first.items()):
        return _RANDOM
    if step.op == "reduce" and step.node.combine is add:
        (whole,), (parts,) = first.values(), probe.value(step, blocks=2).values()
        whole, parts = xr.align(whole, parts, join="outer", fill_value=0)
        if not all(
            same(parts[n].data.astype(float), whole[n].data.astype(float), 0.01) for n in whole
        ):
            return (
                "its partials are added up, but their sum is not what one block gives. Return sums "
                "and counts, not a mean or a maximum, or join them with @reduce(combine=...)."
            )
    return None


def _fault(step: Step, probe: Probe) -> str | None:
    # Every step gets its own inputs, whole, so that no fault is laid to a step below its cause.
    trial = _Trial(step, probe.held, probe.values, margin=step.halo + 8)
    if trial.changes_inputs():
        return "it changes its input, which other nodes read too. Work on a copy."
    if not trial.repeats():
        return _RANDOM
    if trial.agrees(step.halo, TOLERANCE):
        return None
    assert step.node
    if not (step.node.crops or step.node.refine) and (halo := _halo_needed(step, probe)):
        return (
            f"tiles disagree with the whole image: its halo is {step.halo}, but it looks further. "
            f"With these parameters the halo should be {halo}: say so in @node(halo=...)."
        )
    return (
        f"tiles disagree with the whole image, even with {SEARCH} more cells of halo. It seems to "
        "use a statistic of its tile, such as a mean or a maximum, or its place in the tile. Take "
        "statistics from a @reduce or `fit=`, and places from a `Window` argument."
    )


def _halo_needed(step: Step, probe: Probe) -> int | None:
    trial = _Trial(step, probe.held, probe.values, margin=2 * (step.halo + SEARCH))
    unit = max(step.stride * step.align // step.grid, 1)
    low, high = step.halo // unit, (step.halo + SEARCH) // unit
    # Faint tails count towards the halo if the node is exact once it has them.
    tolerance = next(
        (each for each in (0, TOLERANCE / 10) if trial.agrees(high * unit, each)), None
    )
    if tolerance is None:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if trial.agrees(middle * unit, tolerance) else (middle, high)
    return high * unit


class _Trial:
    """One step on its probe inputs, repeated to leave `margin` cells around a middle part."""

    def __init__(self, step: Step, held: Mapping[Ref, Cells], values: Values, margin: int) -> None:
        self.step, self.values = (
            step,
            {ref: values[ref].copy(deep=True) for ref in step.values.values()},
        )
        unit = max(step.grid, step.stride)
        before, middle = cells(margin * step.grid, unit) * unit, 47 * unit
        self.shape = (2 * before + middle + 1, 2 * before + middle + 2)
        self.middle = Box(before, before, before + middle, before + middle).coarsened(step.stride)
        whole = extent(self.shape, step.grid)
        self.held = {ref: _spread(held[ref], whole) for ref in step.inputs.values()}
        self._before = [each.copy(deep=True) for each in self._inputs()]
        self.whole = self._run(step, extent(self.shape, step.stride))

    def changes_inputs(self) -> bool:
        return not all(
            now.equals(was) for now, was in zip(self._inputs(), self._before, strict=True)
        )

    def repeats(self) -> bool:
        again = self._run(self.step, extent(self.shape, self.step.stride))
        return all(again[ref].raster().equals(first.raster()) for ref, first in self.whole.items())

    def agrees(self, halo: int, tolerance: float) -> bool:
        side = max(self.middle.shape) // 3 + 2
        tiles = {
            box: self._run(replace(self.step, halo=halo), box) for box in self.middle.tiles(side)
        }
        for ref, whole in self.whole.items():
            expected = whole.crop(self.middle).data
            found = np.empty_like(expected)
            for box, made in tiles.items():
                part = made[ref].crop(box).data
                if part.shape[:-2] != found.shape[:-2]:
                    return False
                found[..., *box.within(self.middle)] = part
            if not same(found, expected, tolerance):
                return False
        return True

    def _inputs(self) -> list[Any]:
        return [*(each.raster() for each in self.held.values()), *self.values.values()]

    def _run(self, step: Step, box: Box) -> dict[Ref, Cells]:
        return run_step(step, self.held, box, self.shape, self.values, "a test image")


def same(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Floats within `tolerance` of their range; labels on nearly every cell, or at 0 on all."""
    if expected.dtype.kind != "f":
        return bool(np.mean(found != expected) <= (tolerance and LABEL_TOLERANCE))
    finite = expected[np.isfinite(expected)]
    spread = np.ptp(finite) + np.abs(finite).max() / 100 if finite.size else 0
    return np.allclose(found, expected, rtol=0, atol=tolerance * spread, equal_nan=True)


def _spread(raster: Cells, whole: Box) -> Cells:
    """A raster repeated to fill `whole`. Floats are roughened and tilted, so no two parts match."""
    data = raster.data[..., : whole.bottom, : whole.right]
    extra = [(0, want - have) for want, have in zip(whole.shape, data.shape[-2:], strict=True)]
    data = np.pad(data, [(0, 0)] * (data.ndim - 2) + extra, "symmetric")
    if data.dtype.kind == "f":
        rows, columns = np.ogrid[whole.slices]
        tilt = 0.5 + (rows / whole.bottom + columns / whole.right) / 4
        rough = np.random.default_rng(0).uniform(0.7, 1, data.shape)
        data = (data * tilt * rough).astype(np.float32)
    return Cells(raster.like, data, whole)
