"""Running the steps that make values: on a table of sampled cells, or on one block."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import xarray as xr

from flowtex.compute.calls import Values, call, finished
from flowtex.compute.evaluate import Cells, Rasters, rearranged
from flowtex.contract.arrays import as_samples
from flowtex.contract.window import Box, Cuboid
from flowtex.graph.graph import Ref
from flowtex.plan.steps import VALID, Shape, Step


def on_table(step: Step, table: Rasters, values: Values) -> Rasters:
    """Run a pointwise step on sampled cells, which lie in one row of a raster."""
    rasters = {port: table[ref] for port, ref in step.inputs.items()}
    if step.op == "resample":
        return {Ref(step.name): rasters["in"]}
    if not step.node:
        row = Box.of(next(iter(rasters.values())).shape)
        given = {port: Cells(raster, raster.data, row) for port, raster in rasters.items()}
        return {Ref(step.name): rearranged(replace(step, coarser={}), given, row).raster()}
    with step.blamed("the sampled pixels"):
        return call(step, {port: each.copy(deep=False) for port, each in rasters.items()}, values)


def compute_value(step: Step, table: Rasters, values: Values) -> dict[Ref, xr.Dataset]:
    """Run a learner on its sampled cells, or a step from values to values."""
    samples = {port: as_samples(table[ref]) for port, ref in step.inputs.items()}
    with step.blamed("the sampled pixels" if samples else "its values"):
        return {ref: finished(value) for ref, value in call(step, samples, values).items()}


def partial_of(
    step: Step, block: Mapping[Ref, Cells], shape: Shape, values: Values
) -> xr.Dataset | None:
    """Run a reduce on one block of an image of this shape. A block with no data gives None."""
    assert step.node
    _, valid, box = block[step.inputs[VALID.name]]
    if not (valid.any() or step.takes_zones):
        return None
    if step.by_plane and isinstance(box, Cuboid):
        plane = {ref: cells.plane(box.front) for ref, cells in block.items()}
        return partial_of(step, plane, shape[1:], values)
    if step.takes_z and not isinstance(box, Cuboid):
        volume = {ref: cells.as_plane(0) for ref, cells in block.items()}
        return partial_of(step.on_one_plane, volume, (1, *shape), values)
    rasters = {}
    for name, ref in step.inputs.items():
        port = step.node.signature.ports.get(name, step.node.signature.any_port)
        rasters[name] = block[ref].raster()
        if port and port.dims and "sample" in port.dims.names:
            rasters[name] = as_samples(rasters[name], None if valid.all() else valid)
    if VALID.name not in step.node.signature.ports:
        del rasters[VALID.name]
    with step.blamed(f"the block at {box.refined(*step.cell)}"):
        return call(step, rasters, values, step.window(box, shape))[Ref(step.name)]


def combine_partials(step: Step, partials: Iterator[xr.Dataset]) -> xr.Dataset:
    """Join the partial results of a reduce into its value.

    The partials are computed as `combine` reads them. So an error from one of them is raised as it
    is, and is not reported as an error of `combine`.
    """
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
