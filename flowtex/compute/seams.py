"""Finding a node that breaks the contract, by running it on tiles and on the whole."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from flowtex.compute.evaluate import Cells, run_step
from flowtex.compute.probe import ChannelNames, Probe, dummies
from flowtex.contract.node import sum_partials
from flowtex.contract.window import Box, Cuboid, Size, cells
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Shape, Step, extent

TOLERANCE = 1e-4
LABEL_TOLERANCE = 1e-3
"""This share of the labels may differ. Rounding changes fewer than that, and a seam far more."""
SEARCH = 128
"""The search for a sufficient halo goes this many cells beyond the declared one."""
_SIDE = 64
_RANDOM = "it gives another result each time. Take randomness from a `seed` parameter."


def check_steps(probe: Probe, steps: Iterable[Step], suspects: set[str]) -> None:
    """Run `steps` on the probe, and raise for the first of the `suspects` that is at fault."""
    for step in steps:
        find_fault = _value_fault if step.makes_value else _fault
        # Fixed windows do not follow the tiles, so they cannot disagree with the whole.
        suspected = step.name in suspects and not step.lattice
        if suspected and step.node and step.use and (fault := find_fault(step, probe)):
            raise step.use.mistake(fault)
        probe.compute(step)


def trial_images(channels: ChannelNames, brightest: float) -> dict[str, xr.DataArray]:
    """Return noise with bright and dark patches, so that tiles differ in their statistics."""
    wave = np.sin(np.linspace(0, 5 * np.pi, _SIDE, dtype=np.float32))
    patches = (1.1 + np.outer(wave, wave)) * np.float32(brightest / 1.5)
    images = dummies(channels, _SIDE)
    return images | {name: noise * patches for name, noise in images.items() if channels[name]}


def _value_fault(step: Step, probe: Probe) -> str | None:
    assert step.node
    first, again = probe.value(step), probe.value(step)
    if not all(again[ref].equals(value) for ref, value in first.items()):
        return _RANDOM
    if step.op == "reduce" and step.node.combine is sum_partials:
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
    assert step.node
    for along_z in (False, True) if not (step.by_plane or step.blockwise) else (False,):
        halo, which = (step.z.halo, "halo in z") if along_z else (step.halo, "halo")
        # Every step gets its own inputs, whole, so no step is blamed for an earlier one's fault.
        trial = _Trial(step, probe, halo + 8, along_z)
        if trial.changes_inputs():
            return "it changes its input, which other nodes read too. Work on a copy."
        if not trial.repeats():
            return _RANDOM
        if trial.agrees(halo, TOLERANCE):
            continue
        if not step.trims and (needed := _halo_needed(step, probe, halo, along_z)):
            return (
                f"tiles disagree with the whole image: its {which} is {halo}, but it looks "
                f"further. With these parameters the {which} should be {needed}: say so in "
                "@node(halo=...)."
            )
        return (
            f"tiles disagree with the whole image, even with {SEARCH} more cells of {which}. It "
            "seems to use a statistic of its tile, such as a mean or a maximum, or its place in "
            "the tile. Take statistics from a @reduce or `fit=`, and places from a `Window` "
            "argument."
        )
    return None


def _halo_needed(step: Step, probe: Probe, halo: int, along_z: bool) -> int | None:
    """Return the smallest halo with which tiles agree with the whole, or None if none is found."""
    trial = _Trial(step, probe, 2 * (halo + SEARCH), along_z)
    axis = step.z if along_z else step
    unit = max(axis.stride * axis.align // axis.grid, 1)
    low, high = halo // unit, (halo + SEARCH) // unit
    if not trial.agrees(high * unit, TOLERANCE / 10):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        enough = trial.agrees(middle * unit, TOLERANCE / 10)
        low, high = (low, middle) if enough else (middle, high)
    # A wider halo is preferred if it makes the tiles exact, as when it covers a filter's faint
    # tails. Rounding can make one halo exact by chance, so two in a row must be.
    wider = range(high * unit, min(2 * high * unit, halo + SEARCH), unit)
    # Small tiles have more edges, which a maximum needs: it seldom lies in the outermost cells.
    exact = (each for each in wider if trial.agrees(each + unit, 0) and trial.agrees(each, 0, 5))
    return next(exact, high * unit)


class _Trial:
    """A trial compares one step's results on tiles with its results on a whole test image.

    The image repeats the probe's inputs, and has `margin` cells around the part that is compared.
    It is 2-D and cut into squares. With `along_z`, it is a narrow volume that is cut into slabs.
    """

    def __init__(self, step: Step, probe: Probe, margin: int, along_z: bool) -> None:
        self.step, self.along_z = step, along_z
        self.values = {ref: probe.values[ref].copy(deep=True) for ref in step.values.values()}
        axis = step.z if along_z else step
        unit = max(axis.grid, axis.stride)
        before, middle = cells(margin * axis.grid, unit) * unit, 47 * unit
        self.shape: Shape = (2 * before + middle + 1, 2 * before + middle + 2)
        inner = Box(before, before, before + middle, before + middle)
        if along_z:
            narrow = Box(0, 0, 12, 13).refined(max(step.grid, step.stride))
            self.shape = (self.shape[0], *narrow.shape)
            inner = narrow.through(before, before + middle)
        self.middle, whole = inner.coarsened(*step.cell), extent(self.shape, *step.grid_of())
        self.held = {ref: _tiled_over(probe.held[ref], whole) for ref in step.inputs.values()}
        self._before = [each.copy(deep=True) for each in self._inputs()]
        self.whole = self._run(step, extent(self.shape, *step.cell))

    def changes_inputs(self) -> bool:
        return not all(
            now.equals(was) for now, was in zip(self._inputs(), self._before, strict=True)
        )

    def repeats(self) -> bool:
        again = self._run(self.step, extent(self.shape, *self.step.cell))
        return all(again[ref].raster().equals(first.raster()) for ref, first in self.whole.items())

    def agrees(self, halo: int, tolerance: float, side: int = 17) -> bool:
        if self.along_z:
            step, size = replace(self.step, z=self.step.z._replace(halo=halo)), Size(2**31, side)
        else:
            step, size = replace(self.step, halo=halo), Size(side)
        tiles = {box: self._run(step, box) for box in self.middle.tiles(*size)}
        for ref, whole in self.whole.items():
            expected = whole.crop(self.middle).data
            found = np.empty_like(expected)
            for box, made in tiles.items():
                if made[ref].sizes != whole.sizes:
                    return False
                found[..., *box.within(self.middle)] = made[ref].crop(box).data
            if not same(found, expected, tolerance):
                return False
        return True

    def _inputs(self) -> list[Any]:
        return [*(each.raster() for each in self.held.values()), *self.values.values()]

    def _run(self, step: Step, box: Box) -> dict[Ref, Cells]:
        return run_step(step, self.held, box, self.shape, self.values, "a test image")


def same(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Compare floats within `tolerance` of their range, and labels on nearly every cell."""
    if expected.dtype.kind != "f":
        return bool(np.mean(found != expected) <= (tolerance and LABEL_TOLERANCE))
    finite = expected[np.isfinite(expected)]
    spread = np.ptp(finite) + np.abs(finite).max() / 100 if finite.size else 0
    return np.allclose(found, expected, rtol=0, atol=tolerance * spread, equal_nan=True)


def _tiled_over(raster: Cells, whole: Box) -> Cells:
    """Repeat a raster to fill `whole`. Floats get noise and a ramp, so that no two parts match."""
    # Each plane of a volume shows the picture from one row further down.
    height, width = whole.plane.shape[0] + len(whole.planes) - 1, whole.right
    data = raster.data[..., :height, :width]
    extra = [(0, height - data.shape[-2]), (0, width - data.shape[-1])]
    data = np.pad(data, [(0, 0)] * (data.ndim - 2) + extra, "symmetric")
    if isinstance(whole, Cuboid):
        data = np.stack([data[..., z : z + whole.bottom, :] for z in whole.planes], -3)
    if data.dtype.kind == "f":
        places = zip(np.ogrid[whole.slices], whole.shape, strict=True)
        tilt = 0.5 + sum(place / size for place, size in places) / 4
        rough = np.random.default_rng(0).uniform(0.7, 1, data.shape)
        data = (data * tilt * rough).astype(np.float32)
    return Cells(raster.like, data, whole)
