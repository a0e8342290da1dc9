"""A crop of some rasters, computed into memory at once and not stored."""

from collections.abc import Sequence

import numpy as np

from flowtex.contract.window import BLOCK, Box
from flowtex.errors import FlowtexError, size_text
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program
from flowtex.run import passes
from flowtex.run.features import features_of
from flowtex.run.job import Job
from flowtex.run.passes import Pass
from flowtex.run.session import Session


def compute(session: Session, job: Job, refs: Sequence[Ref], box: Box) -> dict[Ref, np.ndarray]:
    """The cells of each raster that cover `box`."""
    program = job.plan.program_for(refs)
    held = int(box.area * sum(job.specs[ref].pixel_bytes for ref in program.targets))
    if held > session.budget.memory // 2:
        raise FlowtexError(
            f"{job.main.info.name}: that crop would take {size_text(held)} of memory. "
            "Give a smaller roi, or `write` the whole result to a file."
        )
    pieces, peak = _admitted(session, job, program, box, held)
    session.prepare(job, program)
    specs = {ref: job.specs[ref] for ref in program.targets}
    windows = {ref: box.coarsened(spec.stride) for ref, spec in specs.items()}
    made = {ref: np.empty((*s.sizes, *windows[ref].shape), s.dtype) for ref, s in specs.items()}
    for part in session.map("predicting", Job.compute, (job, program), pieces, peak, held):
        for ref, cells in part.items():
            made[ref][..., *cells.box.within(windows[ref])] = job.as_specified(ref, cells.data)
    job.check_unchanged()
    return made


def keep_features(session: Session, job: Job, box: Box) -> None:
    """Compute all that the job's outputs need of `box` that follows no labels."""
    plan = job.plan
    program = plan.program_for([ref for ref in plan.outputs.values() if ref in plan.specs])
    pieces, peak = _admitted(session, job, program, box, 0)
    values = [ref for ref in program.values if ref.name not in plan.following_labels]
    session.prepare(job, plan.program_for(features_of(plan, program)), values)
    for _ in session.map("filtering the image", Job.keep_features, (job, program), pieces, peak):
        pass


def _admitted(
    session: Session, job: Job, program: Program, box: Box, held: int
) -> tuple[list[Box], int]:
    """The pieces of `box`, and the bytes that one takes."""
    side = passes.piece_side(job, program, min(max(box.shape), BLOCK))
    pieces = [each.moved(box.top, box.left) for each in Box.of(box.shape).tiles(side)]
    peak = passes.task_bytes(job, program, side, making=True)
    own = Pass("predicting", None, len(pieces), peak, held=held, side=side)
    session.admit(session.forecast(job, [*passes.passes_of(job, {}), own]))
    return pieces, peak
