"""Fitting learners on a table of samples, and reducing blocks to a value."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from flowtex.contract.window import Box, Window
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.plan.calls import Values, finished
from flowtex.plan.execute import Seconds, on_table, partial_of, value_of
from flowtex.plan.passes import Fitting, Wave
from flowtex.plan.steps import Program, Step, block_side, extent
from flowtex.run.job import Job


class Table:
    """The samples of one wave. Pointwise steps add columns once their learners are fitted."""

    def __init__(self, wave: Wave, stored: Sequence[xr.Dataset]) -> None:
        *columns, self._ranks = (each["column"].rename(None) for each in stored)
        self._columns = dict(zip(wave.program.targets, columns, strict=True))

    def fit(self, fitting: Fitting, values: Values) -> dict[Ref, xr.Dataset]:
        assert fitting.chain
        for step in fitting.chain.steps:
            if not all(ref in self._columns for ref in step.outputs):
                self._columns |= on_table(step, self._columns, values)
        rows = np.count_nonzero(self._ranks.data < fitting.chain.count)
        wanted = {ref: self._columns[ref][..., :rows] for ref in fitting.step.inputs.values()}
        return value_of(fitting.step, wanted, values)


def blocks_of(job: Job, step: Step) -> list[Box]:
    return list(extent(job.shape, step.grid).tiles(block_side(step.grid)))


def reduce_block(
    shared: tuple[Sequence[Job], Step, Program], item: tuple[int, Box]
) -> tuple[xr.Dataset | None, Seconds]:
    """A task: a reduce's partial for one block of one of the images."""
    (jobs, step, program), (image, block) = shared, item
    job, seconds = jobs[image], Seconds()
    pixels = block.refined(step.grid) & extent(job.shape, 1)
    if job.is_empty(pixels):
        return None, seconds
    wanted = dict.fromkeys(program.targets, block)
    rasters = job.compute(program, wanted, seconds, f"the block at {pixels}")
    window = Window(block, step.grid, extent(job.shape, step.grid))
    return partial_of(step, rasters, window, job.values), seconds


def combined(step: Step, partials: Iterator[xr.Dataset | None], image: str) -> xr.Dataset:
    """A reduce's value. A task's failure passes through `combine` without being blamed on it."""
    assert step.node
    failures: list[Exception] = []

    def present() -> Iterator[xr.Dataset]:
        try:
            found = (partial for partial in partials if partial is not None)
            if (first := next(found, None)) is None:
                raise no_data(image)
            yield first
            yield from found
        except Exception as error:
            failures.append(error)
            raise

    try:
        with step.blamed("the blocks' partial results"):
            return finished(step.node.combined(present(), step.params))
    finally:
        if failures:
            raise failures[0]


def no_data(image: str) -> FlowtexError:
    return FlowtexError(f"{image}: every pixel is no data, so there is nothing to fit the graph to")
