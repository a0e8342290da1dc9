"""Fitting a graph's `fit: training` nodes on labelled images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from flowtex.contract.window import BLOCK, Box
from flowtex.graph.graph import Ref
from flowtex.learn import examples, labelled, scoring, tables
from flowtex.learn.effort import FULL
from flowtex.learn.labelled import Region, Selection
from flowtex.learn.training_set import TrainingSet
from flowtex.plan.fits import TABLE_BYTES, Fit, Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.stages import FIT_TILE_BYTES
from flowtex.plan.steps import Step, extent, needs
from flowtex.run import fitting, passes
from flowtex.run.fitting import SampleTable
from flowtex.run.job import Job, largest_of, with_taught
from flowtex.run.passes import Pass
from flowtex.run.session import Session

Taught = dict[Ref, xr.Dataset]
TableMaker = Callable[[Sampling, Taught], SampleTable]


def fit(session: Session, given: TrainingSet, held: Selection | None = None) -> Taught:
    """What is learned from the labels, less those that are `held` out."""
    real = [replace(job, held=held) for job in given.jobs] if held else given.jobs
    largest = largest_of(real)
    session.admit(session.forecast(largest, passes_of(largest, len(given.regions))), real)
    jobs = [*real, *examples.made_up(session, real, given.folds, given.effort)]
    made_up = labelled.find_regions(session, jobs, len(real))

    def table(work: Sampling, taught: Taught) -> SampleTable:
        if work.source == "anywhere":
            return tables.of_anywhere(session, with_taught(real, taught), work, given.effort)
        regions = _regions_for(given, work)
        return tables.of_labels(session, with_taught(jobs, taught), work, regions, made_up)

    return _fit_in_turn(session, real, table, given.folds.cells)


def fit_unlabelled(session: Session, jobs: Sequence[Job]) -> Taught:
    """For a plan whose fits follow no labels."""
    largest = largest_of(jobs)
    copying = [passes.copying(each) for job in jobs for each in job.images if each.copies]
    session.admit(session.forecast(largest, [*copying, *passes_of(largest, 1)]), jobs)
    for job in jobs:
        session.run(job, passes.passes_of(job, {}))

    def table(work: Sampling, taught: Taught) -> SampleTable:
        return tables.of_anywhere(session, with_taught(jobs, taught), work, FULL)

    return _fit_in_turn(session, jobs, table)


def _regions_for(given: TrainingSet, work: Sampling) -> Sequence[Region]:
    """Steady learners may do with a part of them."""
    most = given.effort.steady_pixels
    if most is None or not all(step.steady for step in work.learners):
        return given.regions
    images = [Box.of(job.shape) for job in given.jobs]
    areas = [given.effort.area(each.box, images[each.image]) for each in given.regions]
    seed, each_class = given.plan.graph.seed, most // len(given.pixels)
    return labelled.bounded(given.regions, seed, areas, each_class, most)


def _fit_in_turn(
    session: Session, jobs: Sequence[Job], table: TableMaker, cells: np.ndarray | None = None
) -> Taught:
    """`cells` are the labelled ones."""
    plan = jobs[0].plan
    taught: Taught = {}
    sampled: dict[Sampling, SampleTable] = {}
    for fits in _side_by_side(plan, (e for e in plan.fits.values() if e.step.fit == "training")):
        if fits[0].step.op == "reduce":
            taught |= _reduced(session, with_taught(jobs, taught), fits[0], cells)
            continue
        if (work := plan.samplings[fits[0].step.name]) not in sampled:
            sampled.clear()
            sampled[work] = table(work, taught)
        (job,) = with_taught(jobs[:1], taught)
        for each in fits:
            _refuse_per_image(job, each.step, each.values)
        values = dict.fromkeys(ref for each in fits for ref in each.values)
        session.run(job, passes.passes_of(job, values), quiet=True)
        title = "" if work.source != "labels" or fits[0].step.steady else "learning the classes"
        taught |= fitting.fitted(session, job, fits, sampled[work], title)
    return taught


def _reduced(session: Session, jobs: Sequence[Job], fit: Fit, cells: np.ndarray | None) -> Taught:
    if cells is None or not fit.step.near_labels:
        return fitting.reduced(session, jobs, fit, "measuring the images")
    blocks = examples.blocks_with_labels(jobs, cells, fit.step.near_labels)
    return fitting.reduced(session, jobs, fit, "gathering examples", blocks, examples.EXAMPLE_BYTES)


def _side_by_side(plan: Plan, fits: Iterable[Fit]) -> Iterator[list[Fit]]:
    """The fits in order, with those together that share a table and do not need one another."""
    together: list[Fit] = []
    for each in fits:
        table, names = plan.samplings.get(each.step.name), {e.step.name for e in together}
        shares = table and all(plan.samplings.get(name) is table for name in names)
        if together and not (shares and names.isdisjoint(needs(plan.steps, each.values))):
            yield together
            together = []
        together.append(each)
    if together:
        yield together


def _refuse_per_image(job: Job, step: Step, wanted: list[Ref]) -> None:
    steps = job.plan.steps
    for name in needs(steps, wanted, job.values):
        if steps[name].fit == "image" and step.use:
            raise step.use.mistake(
                f"it is fitted once in training, but reads the value of '{steps[name].slot.node}', "
                "which differs by image. Give that node `fit: training`."
            )


def passes_of(job: Job, blocks: int) -> list[Pass]:
    """What training takes, by the largest image and the number of `blocks` that hold labels."""
    found = [passes.copying(each) for each in job.images if each.copies]
    if examples.augmenters(job):
        found.append(Pass("making up examples", None, 1, 0, held=examples.held_bytes(job)))
    for work in job.plan.passes:
        if isinstance(work, Sampling):
            side = passes.piece_side(job, work.program, labelled.SIDE)
            peak = passes.task_bytes(job, work.program, side, making=True)
            held = passes.table_bytes(job, work)
            found.append(Pass("sampling the labels", work, blocks, peak, held=held, side=side))
            found.append(Pass("learning the classes", None, 1, work.peak))
        elif isinstance(work, Fit) and work.step.near_labels:
            side = examples.BLOCK_SIDE
            peak = passes.task_bytes(job, work.program, side, making=True)
            held = examples.EXAMPLE_BYTES
            found.append(Pass("gathering examples", work, blocks, peak, held=held, side=side))
            found.append(Pass("learning from the examples", None, 1, int(FIT_TILE_BYTES)))
        elif isinstance(work, Fit) and work.step.op == "reduce":
            peak = passes.task_bytes(job, work.program, BLOCK, making=True)
            found.append(Pass("measuring the images", work, blocks, peak, side=BLOCK))
    if scoring.can_score(job):
        program, side = scoring.program_of(job)
        peak = passes.task_bytes(job, program, side, making=True)
        found.append(Pass("scoring", None, blocks, peak, side=side))
    return found


def passes_at_most(job: Job) -> list[Pass]:
    """What training on an image takes, however many classes its labels turn out to have."""
    found = passes_of(job, extent(job.shape, labelled.SIDE).area)
    most = Pass("learning any number of classes", None, 1, TABLE_BYTES)
    return [
        *(replace(p, peak=max(p.peak, int(FIT_TILE_BYTES))) if p.side else p for p in found),
        most,
    ]
