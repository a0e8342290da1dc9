"""Fitting a graph's `fit: training` nodes on labelled images, and scoring a trial fit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from flowtex.compute.probe import Probe, channels_of
from flowtex.contract.ports import Example
from flowtex.contract.window import BLOCK, Box
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref, Use
from flowtex.graph.model import Slot
from flowtex.io.image import Legend, ReadOptions
from flowtex.io.sources import open_image
from flowtex.learn import labelled
from flowtex.learn.labelled import Held, Region
from flowtex.plan.fits import TABLE_BYTES, Fit, Sampling
from flowtex.plan.plan import make_plan
from flowtex.plan.stages import FIT_TILE_BYTES
from flowtex.plan.steps import Program, Step, extent, needs
from flowtex.run import fitting, passes, sampling
from flowtex.run.fitting import SampleTable
from flowtex.run.job import Job, with_taught
from flowtex.run.passes import Pass
from flowtex.run.session import Session
from flowtex.scores import Confusion
from flowtex.store.inputs import Input

FEW_PIXELS = 100
MAX_CLASSES = 1000
EXAMPLES = 256
EXAMPLE_SIDE = 256
EXAMPLE_BYTES = 100_000_000
"""Of all the examples that an `@augment` node is given. Many bands make for smaller ones."""
MADE_UP_BYTES = 300_000_000
"""Once a node has made up this much, it is not asked for more."""

Frozen = dict[Ref, xr.Dataset]


@dataclass(frozen=True)
class Training:
    """What training found."""

    pixels: Mapping[int, int]
    """Labelled pixels by class id."""
    held_out: Confusion | None
    """Of a trial fit, on labels that it did not see."""
    too_few: Mapping[int, str]
    """The classes that need more labels, and why."""


def train(
    session: Session, jobs: Sequence[Job], legend: Legend, *, holdout: bool
) -> tuple[dict[Slot, xr.Dataset], Training]:
    """`jobs` have the labels, and a plan of no outputs: the real one depends on the classes."""
    copying = [each for job in jobs for each in passes.passes_of(job)]
    session.admit(session.forecast(jobs[0], copying), jobs)
    regions = _scan(session, jobs, 0)
    pixels = labelled.pixel_counts(regions)
    _check_classes(pixels, legend, jobs)
    empty = jobs[0].plan
    plan = make_plan(
        empty.model, Probe.on_noise(channels_of(empty), [*pixels]), empty.graph.outputs
    )
    plan = replace(plan, classes=len(pixels), layout=empty.layout)
    jobs, seed = [replace(job, plan=plan) for job in jobs], plan.graph.seed
    largest = max(jobs, key=lambda job: job.main.info.box.area)
    session.admit(session.forecast(largest, passes_of(largest, len(regions))), jobs)
    regions = labelled.bounded(regions, seed)
    held, confusion = labelled.hold_out(regions, seed), None
    output = plan.specs[next(iter(plan.outputs.values()))]
    if holdout and held and output.labels and output.stride == 1:
        session.progress.note("trial fit, with some labels held out")
        trial = with_taught(jobs, _fit(session, jobs, regions, held))
        confusion = _score(session, trial, regions, held)
        session.progress.note("final fit, on all labels")
    frozen = _fit(session, jobs, regions, frozenset())
    too_few = {n: "it has no labels" for n in legend if n not in pixels}
    too_few |= dict.fromkeys(pixels.keys() - {s.label for s in held}, "its labels lie in one place")
    too_few |= {
        n: f"it has only {count} pixels" for n, count in pixels.items() if count < FEW_PIXELS
    }
    learned = {plan.steps[ref.name].slot: value for ref, value in frozen.items()}
    return learned, Training(pixels, confusion, dict(sorted(too_few.items())))


def passes_of(job: Job, blocks: int) -> list[Pass]:
    """What training takes, by the largest image and the number of `blocks` that hold labels."""
    found = [passes.copying(each) for each in job.images if each.copies]
    if any(use.node.kind == "augment" for use in job.plan.graph.uses.values()):
        made = 2 * labelled.SIDE**2 * 4 * len(job.main.info.channels)
        found.append(Pass("making up examples", None, 1, 0, held=EXAMPLE_BYTES + made))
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
    program, side = _scoring(job)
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


def _scan(session: Session, jobs: Sequence[Job], first: int) -> list[Region]:
    blocks = []
    for image, job in list(enumerate(jobs))[first:]:
        session.run(job, passes.passes_of(job, {}))
        blocks += [(image, block) for block in extent(job.shape, 1).tiles(labelled.SIDE)]
    peak = labelled.SIDE**2 * (16 + len(jobs[0].main.info.channels) * 4)
    return list(filter(None, session.map("finding labels", labelled.scan, (jobs,), blocks, peak)))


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


def _fit(session: Session, jobs: Sequence[Job], regions: list[Region], held: Held) -> Frozen:
    plan, real = jobs[0].plan, len(jobs)
    jobs = [*jobs, *_augmented(session, jobs, regions, held)]
    if len(jobs) > real:
        regions = regions + _scan(session, jobs, real)
    frozen: Frozen = {}
    tables: dict[Sampling, SampleTable] = {}
    for fit in (each for each in plan.fits.values() if each.step.fit == "training"):
        if fit.step.op == "reduce":
            current = with_taught(jobs[:real], frozen)
            frozen |= fitting.reduced(session, current, fit, "measuring the images")
            continue
        if (work := plan.samplings[fit.step.name]) not in tables:
            tables.clear()
            tables[work] = _table(session, with_taught(jobs, frozen), work, regions, held)
        (job,) = with_taught(jobs[:1], frozen)
        _refuse_per_image(job, fit.step, fit.values)
        session.run(job, passes.passes_of(job, dict.fromkeys(fit.values)), quiet=True)
        frozen |= fitting.fitted(session, job, fit, tables[work])
    return frozen


def _refuse_per_image(job: Job, step: Step, wanted: list[Ref]) -> None:
    steps = job.plan.steps
    for name in needs(steps, wanted, job.values):
        if steps[name].fit == "image" and step.use:
            raise step.use.mistake(
                f"it is fitted once in training, but reads the value of '{steps[name].slot.node}', "
                "which differs by image. Give that node `fit: training`."
            )


def _table(
    session: Session, jobs: Sequence[Job], work: Sampling, regions: list[Region], held: Held
) -> SampleTable:
    items = [(region, region.held(held)) for region in regions]
    peak = sampling.PICKING_BYTES * labelled.SIDE**2
    candidates = session.map("", labelled.pick, (jobs, work.count), items, peak)
    points = sampling.lowest(candidates, work.count)
    windows = [(each.image, each.box) for each in regions]
    return fitting.sampled(session, jobs, work, points, windows, "sampling the labels")


def _augmented(
    session: Session, jobs: Sequence[Job], regions: list[Region], held: Held
) -> Iterator[Job]:
    """Further training images, from the graph's `@augment` nodes."""
    first, graph = jobs[0], jobs[0].plan.graph
    for use in graph.needed_for(ref for each in graph.trainable for ref in each.inputs.values()):
        if use.node.kind != "augment":
            continue
        if len(graph.inputs) > 1:
            raise use.mistake("it can make up training images only for a graph with one input")
        size = 0
        for made in _examples_from(use, list(_examples(jobs, regions, held))):
            image = _stored(session, np.asarray(made.image, np.float32))
            labels = _stored(session, np.asarray(made.labels, np.uint16)[None])
            yield Job(first.plan, {graph.inputs[0]: image}, image.info.box, labels=labels)
            if (size := size + made.image.nbytes) > MADE_UP_BYTES:
                break
            del made


def _stored(session: Session, array: np.ndarray) -> Input:
    """An array as an input that lies in the cache alone."""
    image = Input.of(open_image(array, ReadOptions(axes="cyx")), session.cache)
    session.hold(copy.key for copy in image.copies)
    image.copy()
    return replace(image, source=None)


def _examples_from(use: Use, examples: list[Example]) -> Iterator[Example]:
    with use.blamed("the training examples"):
        yield from use.node.function(examples, **use.params)


def _examples(jobs: Sequence[Job], regions: list[Region], held: Held) -> Iterator[Example]:
    """Labelled windows, the classes taking turns."""
    seen: set[tuple[int, Box]] = set()
    holding = labelled.by_class(regions, jobs[0].plan.graph.seed)
    pixels = EXAMPLE_BYTES // (4 * len(jobs[0].main.info.channels) + 2)
    side = max(min(math.isqrt(pixels // len(holding)), EXAMPLE_SIDE), 16)
    most = max(min(pixels // side**2, EXAMPLES), len(holding))
    for label, region in labelled.in_turns(holding):
        own = region.squares[region.squares[:, 2] == label]
        row, column = own[own[:, 3].argmax(), :2].tolist()
        job = jobs[region.image]
        cell = Box(row, column, row + 1, column + 1).refined(labelled.CELL)
        middle = np.array([cell.top, cell.left]) + labelled.CELL // 2
        if side < labelled.CELL:
            places = np.argwhere(labelled.labels_in(job, cell & region.box) == label)
            middle = places[len(places) // 2] + [(cell & region.box).top, (cell & region.box).left]
        top, left = (
            max(min(int(centre) - side // 2, size - side), 0)
            for centre, size in zip(middle, job.shape, strict=True)
        )
        box = Box(top, left, top + side, left + side) & extent(job.shape, 1)
        if len(seen) < most and (region.image, box) not in seen:
            seen.add((region.image, box))
            without = [square for square in held if square.image == region.image]
            if (labels := labelled.labels_in(job, box, without)).any():
                yield Example(job.main.pixels(box), labels)


def _scoring(job: Job) -> tuple[Program, int]:
    """The program for the first output, and the side of the windows that it is run on."""
    program = job.plan.program_for(list(job.plan.outputs.values())[:1])
    return program, passes.piece_side(job, program, labelled.SIDE)


def _score(session: Session, jobs: Sequence[Job], regions: list[Region], held: Held) -> Confusion:
    largest = max(jobs, key=lambda job: job.main.info.box.area)
    program, side = _scoring(largest)
    items = [(region, squares) for region in regions if (squares := region.held(held))]
    for image in sorted({region.image for region, _ in items}):
        session.prepare(jobs[image], program)
    peak = passes.task_bytes(largest, program, side, making=True)
    parts = session.map("scoring", _score_region, (jobs, program, side), items, peak)
    return sum(parts, Confusion())


def _score_region(
    jobs: Sequence[Job], program: Program, side: int, item: tuple[Region, list[labelled.Square]]
) -> Confusion:
    region, squares = item
    job, rows, columns = jobs[region.image], [s.row for s in squares], [s.column for s in squares]
    around = Box(min(rows), min(columns), max(rows) + 1, max(columns) + 1).refined(labelled.CELL)
    total = Confusion()
    for box in (around & region.box).tiles(side):
        truth = labelled.labels_in(job, box) - labelled.labels_in(job, box, squares)
        if truth.any():
            (predicted,) = job.compute(program, box).values()
            total += Confusion.of(predicted.data, truth)
    return total
