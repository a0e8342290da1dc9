"""Running the steps that make values: on a table of sampled cells, or on one block."""

from collections.abc import Iterator
from dataclasses import replace

import xarray as xr

from flowtex.compute.calls import Values, call, finished
from flowtex.compute.evaluate import Cells, Rasters, rearranged
from flowtex.contract.arrays import as_samples
from flowtex.contract.window import Box, Window
from flowtex.graph.graph import Ref
from flowtex.plan.steps import VALID, Step


def on_table(step: Step, table: Rasters, values: Values) -> Rasters:
    """A pointwise step on sampled cells, which lie in one row of a raster."""
    rasters = {port: table[ref] for port, ref in step.inputs.items()}
    if step.op == "resample":
        return {Ref(step.name): rasters["in"]}
    if not step.node:
        row = Box.of(next(iter(rasters.values())).shape)
        given = {port: Cells(raster, raster.data, row) for port, raster in rasters.items()}
        return {Ref(step.name): rearranged(replace(step, coarser={}), given, row).raster()}
    with step.blamed("the sampled pixels"):
        return call(step, {port: each.copy(deep=False) for port, each in rasters.items()}, values)


def value_of(step: Step, table: Rasters, values: Values) -> dict[Ref, xr.Dataset]:
    """Run a learner on its sampled cells, or a step from values to values."""
    samples = {port: as_samples(table[ref]) for port, ref in step.inputs.items()}
    with step.blamed("the sampled pixels" if samples else "its values"):
        return {ref: finished(value) for ref, value in call(step, samples, values).items()}


def partial_of(step: Step, block: Rasters, window: Window, values: Values) -> xr.Dataset | None:
    """A reduce on one block, or None if the block has no data."""
    assert step.node
    valid = block[step.inputs[VALID.name]].data
    if not valid.any():
        return None
    rasters = {}
    for name, ref in step.inputs.items():
        port = step.node.signature.ports.get(name, step.node.signature.any_port)
        flat = port and port.dims and "sample" in port.dims.names
        rasters[name] = (
            as_samples(block[ref], None if valid.all() else valid) if flat else block[ref]
        )
    if VALID.name not in step.node.signature.ports:
        del rasters[VALID.name]
    with step.blamed(f"the block at {window.box.refined(window.step)}"):
        return call(step, rasters, values, window)[Ref(step.name)]


def combined(step: Step, partials: Iterator[xr.Dataset]) -> xr.Dataset:
    """A reduce's value. A task's failure passes through `combine` without being blamed on it."""
    assert step.node
    failures: list[Exception] = []

    def watched() -> Iterator[xr.Dataset]:
        try:
            yield from partials
        except Exception as error:
            failures.append(error)
            raise

    try:
        with step.blamed("the blocks' partial results"):
            return finished(step.node.combined(watched(), step.params))
    finally:
        if failures:
            raise failures[0]
