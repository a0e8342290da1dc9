"""Fitting a graph's `fit: training` nodes on labelled images, and scoring them honestly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import xarray as xr

from flowtex.compute.probe import Probe, channels_of
from flowtex.contract.window import BLOCK
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.graph.model import Slot
from flowtex.io.image import Legend
from flowtex.learn import examples, labelled, scoring, tables
from flowtex.learn.findings import Training, misses
from flowtex.learn.folds import Folds, make_folds
from flowtex.learn.labelled import NOTHING, Region, Selection
from flowtex.plan.fits import TABLE_BYTES, Fit, Sampling
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.stages import FIT_TILE_BYTES
from flowtex.plan.steps import Step, extent, needs
from flowtex.run import fitting, passes
from flowtex.run.fitting import SampleTable
from flowtex.run.job import Job, largest_of, with_taught
from flowtex.run.passes import Pass
from flowtex.run.session import Session

FEW_PIXELS = 100
MAX_CLASSES = 1000

Taught = dict[Ref, xr.Dataset]


def train(
    session: Session, jobs: Sequence[Job], legend: Legend, *, holdout: bool
) -> tuple[dict[Slot, xr.Dataset], Training]:
    """`jobs` have the labels, and a plan of no outputs: the real one depends on the classes."""
    copying = [each for job in jobs for each in passes.passes_of(job)]
    session.admit(session.forecast(jobs[0], copying), jobs)
    regions = labelled.find_regions(session, jobs)
    pixels = labelled.pixel_counts(regions)
    _check_classes(pixels, legend, jobs)
    empty = jobs[0].plan
    plan = make_plan(
        empty.model, Probe.on_noise(channels_of(empty), [*pixels]), empty.graph.outputs
    )
    plan = replace(plan, classes=len(pixels), layout=empty.layout)
    regions = labelled.bounded(regions, plan.graph.seed)
    folds = make_folds(labelled.find_cells(session, jobs, regions), len(jobs))
    jobs = [
        replace(job, plan=plan, groups=each) for job, each in zip(jobs, folds.maps, strict=True)
    ]
    largest = largest_of(jobs)
    session.admit(session.forecast(largest, passes_of(largest, len(regions))), jobs)

    taught = _fit(session, jobs, regions, folds, NOTHING)
    found = Training(pixels, _too_few(pixels, legend, folds))
    if holdout and scoring.can_score(largest):
        found = _scored(session, jobs, regions, folds, taught, found)
    return {plan.steps[ref.name].slot: value for ref, value in taught.items()}, found


def _too_few(pixels: Mapping[int, int], legend: Legend, folds: Folds) -> dict[int, str]:
    causes = {label: "it has no labels" for label in legend if label not in pixels}
    causes |= dict.fromkeys(pixels.keys() - folds.spread_classes(), "its labels lie in one place")
    causes |= {
        n: f"it has only {count} pixels" for n, count in pixels.items() if count < FEW_PIXELS
    }
    return dict(sorted(causes.items()))


def _scored(
    session: Session,
    jobs: Sequence[Job],
    regions: Sequence[Region],
    folds: Folds,
    taught: Taught,
    found: Training,
) -> Training:
    """`found`, with the held-out score and the classes that are mostly missed."""
    if classes := folds.spread_classes():
        held, answering = Selection(classes), taught
        if not _cross_validates(jobs[0].plan):
            session.progress.note("a second fit, with some labels held out")
            held = Selection(classes, folds.fullest())
            answering = _fit(session, jobs, regions, folds, held)
        score = scoring.score(session, with_taught(jobs, answering), regions, held)
        found = replace(
            found,
            held_out=score.table,
            held_as="whole images" if folds.whole_images else "whole strokes and polygons",
            cut=folds.cut,
            calibration_error=score.calibration_error,
            missed=misses(score.table, own=False),
        )
    recall = found.held_out.recall if found.held_out else {}
    if doubtful := frozenset(found.pixels.keys() - recall.keys() | found.missed.keys()):
        applied = with_taught([replace(job, groups=None) for job in jobs], taught)
        own = scoring.score(session, applied, regions, Selection(doubtful)).table
        found = replace(
            found, missed=dict(sorted({**found.missed, **misses(own, own=True)}.items()))
        )
    return found


def _cross_validates(plan: Plan) -> bool:
    """Whether the graph answers for each fold without its labels, so that one fit will do."""
    learners = (use.node.fit or use.node for use in plan.graph.trainable if use.reads_labels)
    return all(learner.takes_groups for learner in learners)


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
        elif isinstance(work, Fit) and work.step.op == "reduce":
            peak = passes.task_bytes(job, work.program, BLOCK, making=True)
            found.append(Pass("measuring the images", work, blocks, peak, side=BLOCK))
    program, side = scoring.program_of(job)
    peak = passes.task_bytes(job, program, side, making=True)
    return [*found, Pass("scoring", None, blocks, peak, side=side)]


def passes_at_most(job: Job) -> list[Pass]:
    """What training on an image takes, however many classes its labels turn out to have."""
    found = passes_of(job, extent(job.shape, labelled.SIDE).area)
    most = Pass("learning any number of classes", None, 1, TABLE_BYTES)
    return [
        *(replace(p, peak=max(p.peak, int(FIT_TILE_BYTES))) if p.side else p for p in found),
        most,
    ]


def _check_classes(pixels: Mapping[int, int], legend: Legend, jobs: Sequence[Job]) -> None:
    files = jobs[0].labels.info.name if len(jobs) == 1 and jobs[0].labels else "the label images"
    if not pixels:
        raise FlowtexError(f"{files}: no valid pixel has a label.")
    if len(pixels) == 1:
        (only,) = pixels
        name = f"{only} ({legend[only].name})" if only in legend else only
        raise FlowtexError(
            f"{files}: only one class, {name}, is labelled, and training needs two or more. "
            "If 0 is a class, give --unlabelled none."
        )
    if len(pixels) > MAX_CLASSES:
        raise FlowtexError(
            f"{files}: {len(pixels):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Do the ids number objects rather than classes?"
        )


def _fit(
    session: Session, real: Sequence[Job], regions: Sequence[Region], folds: Folds, held: Selection
) -> Taught:
    plan, jobs = real[0].plan, [*real, *examples.made_up(session, real, folds, held)]
    made_up = labelled.find_regions(session, jobs, len(real))
    taught: Taught = {}
    sampled: dict[Sampling, SampleTable] = {}
    for fit in (each for each in plan.fits.values() if each.step.fit == "training"):
        if fit.step.op == "reduce":
            taught |= fitting.reduced(
                session, with_taught(real, taught), fit, "measuring the images"
            )
            continue
        if (work := plan.samplings[fit.step.name]) not in sampled:
            sampled.clear()
            if work.source == "anywhere":
                sampled[work] = tables.of_anywhere(session, with_taught(real, taught), work)
            else:
                current = with_taught(jobs, taught)
                sampled[work] = tables.of_labels(session, current, work, regions, made_up, held)
        (job,) = with_taught(jobs[:1], taught)
        _refuse_per_image(job, fit.step, fit.values)
        session.run(job, passes.passes_of(job, dict.fromkeys(fit.values)), quiet=True)
        taught |= fitting.fitted(session, job, fit, sampled[work])
    return taught


def _refuse_per_image(job: Job, step: Step, wanted: list[Ref]) -> None:
    steps = job.plan.steps
    for name in needs(steps, wanted, job.values):
        if steps[name].fit == "image" and step.use:
            raise step.use.mistake(
                f"it is fitted once in training, but reads the value of '{steps[name].slot.node}', "
                "which differs by image. Give that node `fit: training`."
            )
