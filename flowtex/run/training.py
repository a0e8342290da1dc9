"""Fitting a graph's `fit: training` nodes on labelled images, and scoring a trial fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from flowtex.contract.ports import Example
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref, Use
from flowtex.graph.model import Slot
from flowtex.io.image import Legend, ReadOptions
from flowtex.io.sources import open_image
from flowtex.plan.execute import Seconds
from flowtex.plan.passes import Wave, needs
from flowtex.plan.steps import Program, Step, extent
from flowtex.run import labelled, sampling
from flowtex.run.estimate import task_bytes
from flowtex.run.fitting import Table
from flowtex.run.inputs import Input
from flowtex.run.job import Job, frozen_keys
from flowtex.run.labelled import Held, Region
from flowtex.run.runner import Runner
from flowtex.scores import Confusion

FEW_PIXELS = 100
MAX_CLASSES = 1000
EXAMPLES = 256
EXAMPLE_SIDE = 256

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
    brightest: float


def train(
    runner: Runner, jobs: Sequence[Job], legend: Legend, *, holdout: bool
) -> tuple[dict[Slot, xr.Dataset], Training]:
    plan, seed = jobs[0].plan, jobs[0].plan.graph.seed
    regions = _scan(runner, jobs, 0)
    pixels = labelled.pixel_counts(regions)
    _check_classes(pixels, legend, jobs)
    brightest = max(region.brightest for region in regions)
    regions = labelled.bounded(regions, seed)
    held, confusion = labelled.hold_out(regions, seed), None
    output = next(iter(plan.outputs.values()))
    if holdout and held and plan.specs[output].labels and plan.specs[output].step == 1:
        runner.progress.note("trial fit, with some labels held out")
        confusion = _score(runner, _with(jobs, _fit(runner, jobs, regions, held)), regions, held)
        runner.progress.note("final fit, on all labels")
    frozen = _fit(runner, jobs, regions, frozenset())
    too_few = {n: "it has no labels" for n in legend if n not in pixels}
    too_few |= dict.fromkeys(pixels.keys() - {s.label for s in held}, "its labels lie in one place")
    too_few |= {
        n: f"it has only {count} pixels" for n, count in pixels.items() if count < FEW_PIXELS
    }
    learned = {plan.steps[ref.name].slot: value for ref, value in frozen.items()}
    return learned, Training(pixels, confusion, dict(sorted(too_few.items())), brightest)


def _scan(runner: Runner, jobs: Sequence[Job], first: int) -> list[Region]:
    blocks = []
    for image, job in list(enumerate(jobs))[first:]:
        runner.prepare(job)
        blocks += [(image, block) for block in extent(job.shape, 1).tiles(labelled.BLOCK)]
    return list(filter(None, runner.map("finding labels", labelled.scan, jobs, blocks, 1)))


def _check_classes(pixels: Mapping[int, int], legend: Legend, jobs: Sequence[Job]) -> None:
    files = jobs[0].labels.info.name if len(jobs) == 1 and jobs[0].labels else "the label images"
    if not pixels:
        raise FlowtexError(f"{files}: no valid pixel has a label. 0 means unlabelled.")
    if len(pixels) == 1:
        (only,) = pixels
        name = f"{only} ({legend[only].name})" if only in legend else only
        raise FlowtexError(
            f"{files}: only one class, {name}, is labelled, and training needs two or more. "
            "0 means unlabelled, so give the background an id of its own."
        )
    if legend and not legend.keys() & pixels.keys():
        raise FlowtexError(
            f"{files}: the ids are {list(pixels)[:8]}, but the class names are for "
            f"{list(legend)[:8]}. In a class list, line n names id n."
        )
    if len(pixels) > MAX_CLASSES:
        raise FlowtexError(
            f"{files}: {len(pixels):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Do the ids number objects rather than classes?"
        )


def _with(jobs: Sequence[Job], frozen: Frozen) -> list[Job]:
    keys = frozen_keys(frozen)
    return [Job(job.plan, job.inputs, job.cache, keys, dict(frozen), job.labels) for job in jobs]


def _fit(runner: Runner, jobs: Sequence[Job], regions: list[Region], held: Held) -> Frozen:
    plan, real = jobs[0].plan, len(jobs)
    jobs = [*jobs, *_augmented(jobs, regions, held)]
    if len(jobs) > real:
        regions = regions + _scan(runner, jobs, real)
    frozen: Frozen = {}
    tables: dict[Wave, Table] = {}
    for fitting in (each for each in plan.fittings if each.step.fit == "training"):
        step, wave = fitting.step, fitting.wave
        if wave and wave not in tables:
            tables[wave] = Table(wave, _table(runner, _with(jobs, frozen), wave, regions, held))
        if wave and fitting.chain:
            (job,) = _with(jobs[:1], frozen)
            wanted = [ref for each in (*fitting.chain.steps, step) for ref in each.values.values()]
            _refuse_per_image(job, step, wanted)
            runner.resolve(job, wanted)
            frozen |= runner.fit(fitting, tables[wave], job.values)
        else:
            current = _with(jobs[:real], frozen)
            for job in current:
                runner.resolve(job, [*step.inputs.values(), *step.values.values()])
            frozen |= runner.reduce(current, step)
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
    runner: Runner, jobs: Sequence[Job], wave: Wave, regions: list[Region], held: Held
) -> list[xr.Dataset]:
    items = [(region, region.held(held)) for region in regions]
    peak = task_bytes(jobs[0], Program((), (), ()), labelled.BLOCK)
    candidates = runner.scheduler.map(labelled.pick, (jobs, wave.count), items, peak, lambda: None)
    points = sampling.lowest(candidates, wave.count)
    key = jobs[0].table_key(wave, [job.table_key(wave) for job in jobs], points.tobytes().hex())
    runner.hold([key])
    if (table := jobs[0].cache.load(key)) is None:
        for image in sorted({regions[piece].image for piece in np.unique(points["piece"])}):
            runner.quietly().resolve(jobs[image], wave.program.targets)
        table = runner.table(jobs, wave, points, [(each.image, each.box) for each in regions])
        jobs[0].cache.save(key, table)
    return table


def _augmented(jobs: Sequence[Job], regions: list[Region], held: Held) -> Iterator[Job]:
    """Further training images, from the graph's `@augment` nodes."""
    first, graph = jobs[0], jobs[0].plan.graph
    for use in graph.needed_for(ref for each in graph.trainable for ref in each.inputs.values()):
        if use.node.kind != "augment":
            continue
        if len(graph.inputs) > 1:
            raise use.mistake("it can make up training images only for a graph with one input")
        for made in _examples_from(use, list(_examples(jobs, regions, held))):
            arrays = (np.asarray(made.image, np.float32), np.asarray(made.labels, np.uint16)[None])
            image, labels = (
                Input.of(open_image(a, ReadOptions(axes="cyx")), first.cache) for a in arrays
            )
            yield replace(first, inputs={graph.inputs[0]: image}, labels=labels)


def _examples_from(use: Use, examples: list[Example]) -> Iterator[Example]:
    with use.blamed("the training examples"):
        yield from use.node.function(examples, **use.params)


def _examples(jobs: Sequence[Job], regions: list[Region], held: Held) -> Iterator[Example]:
    """Labelled windows, the classes taking turns."""
    seen: set[tuple[int, Box]] = set()
    for label, region in labelled.in_turns(labelled.by_class(regions, jobs[0].plan.graph.seed)):
        own = region.squares[region.squares[:, 2] == label]
        row, column = (own[own[:, 3].argmax(), :2] * labelled.CELL).tolist()
        job = jobs[region.image]
        top, left = (
            max(min(corner - (EXAMPLE_SIDE - labelled.CELL) // 2, size - EXAMPLE_SIDE), 0)
            for corner, size in zip((row, column), job.shape, strict=True)
        )
        box = Box(top, left, top + EXAMPLE_SIDE, left + EXAMPLE_SIDE) & extent(job.shape, 1)
        if len(seen) < EXAMPLES and (region.image, box) not in seen:
            seen.add((region.image, box))
            without = [square for square in held if square.image == region.image]
            if (labels := labelled.labels_in(job, box, without)).any():
                yield Example(job.main.pixels(box), labels)


def _score(runner: Runner, jobs: Sequence[Job], regions: list[Region], held: Held) -> Confusion:
    plan = jobs[0].plan
    program = Program.of(plan.steps, list(plan.outputs.values())[:1])
    items = [(region, squares) for region in regions if (squares := region.held(held))]
    for image in sorted({region.image for region, _ in items}):
        runner.quietly().resolve(jobs[image], program.targets)
    peak = max(task_bytes(job, program, labelled.BLOCK) for job in jobs)
    return sum(runner.map("scoring", _score_region, (jobs, program), items, peak), Confusion())


def _score_region(
    shared: tuple[Sequence[Job], Program], item: tuple[Region, list[labelled.Square]]
) -> Confusion:
    (jobs, program), (region, squares) = shared, item
    job, rows, columns = jobs[region.image], [s.row for s in squares], [s.column for s in squares]
    box = Box(min(rows), min(columns), max(rows) + 1, max(columns) + 1).refined(labelled.CELL)
    box &= region.box
    truth = labelled.labels_in(job, box) - labelled.labels_in(job, box, squares)
    place = f"the block at {box} of {job.main.info.name}"
    (predicted,) = job.compute(program, {program.targets[0]: box}, Seconds(), place).values()
    return Confusion.of(predicted.data, truth)
