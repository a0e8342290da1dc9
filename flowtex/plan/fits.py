"""The order in which values are made, and which learners share a table of samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from flowtex.contract.node import evaluate_rule
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Spec, Step, Steps, dependencies, upstream

IMAGE_SAMPLES = 20_000
CLASS_SAMPLES = 2_000
TABLE_BYTES = 360_000_000
"""The memory limit of a table and its learner. With many features or classes, samples are fewer."""
COLUMN_BYTES = 110_000_000
"""The limit for the sampled columns alone, which are held while the sampling tasks run."""
LEARNER_COPIES = 3
"""The memory that a learner is assumed to need, as a multiple of the size of its samples."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A fit is a step that makes a value: a reduce, a learner, or a function of other values."""

    step: Step
    program: Program
    """The program that makes a reduce's rasters, or the columns that are sampled for a learner."""
    chain: tuple[Step, ...] = ()
    """The pointwise steps that run on the table, from those columns to the learner."""
    count: int = 0
    """The number of samples that a learner gets from an image or, in training, from each class."""

    @property
    def unlabelled(self) -> int:
        return self.step.node.unlabelled if self.step.node and self.step.source == "labels" else 0

    @property
    def values(self) -> list[Ref]:
        """The values that its step and its chain read, apart from those that its program reads."""
        return [ref for step in (*self.chain, self.step) for ref in step.values.values()]


@dataclass(frozen=True, eq=False)
class Sampling:
    """A sampling fills one table of samples, whose columns are the program's targets."""

    program: Program
    learners: tuple[Step, ...]
    count: int
    unlabelled: int
    """Further samples of label 0, which follow the classes' own."""
    rows: int
    """The size of the sample: `count`, or that many of each class, and then the `unlabelled`."""
    peak: int
    """The most bytes that its learners take."""

    @property
    def step(self) -> Step:
        """Its first learner. They are all fitted on the same images, and have the same source."""
        return self.learners[0]


def order_fits(
    steps: Steps, specs: Mapping[Ref, Spec], wanted: Collection[str], classes: int, early: bool
) -> list[Sampling | Fit]:
    """Return the `wanted` fits in running order, with a sampling before each table's learners.

    Unless `early`, each fit is put off as long as it can be, so that more learners share a table.
    """
    fits = {name: _fit(steps, step) for name, step in steps.items() if name in wanted}
    # A fit waits a further turn for any value that a pass over pixels must read first.
    waits = [
        (name, ref.name, passes)
        for name, fit in fits.items()
        for passes, values in enumerate((fit.values, fit.program.values))
        for ref in values
        if ref.name in fits
    ]
    turn = dict.fromkeys(fits, 0)
    if early:
        for name, needed, passes in waits:
            turn[name] = max(turn[name], turn[needed] + passes)
    else:
        for name, needed, passes in reversed(waits):
            turn[needed] = min(turn[needed], turn[name] - passes)
    order: list[Sampling | Fit] = []
    for _, names in groupby(sorted(turn, key=turn.__getitem__), turn.get):
        group, tables = [fits[name] for name in names], {}
        for fit in group:
            if fit.count and fit.step.source not in tables:
                sharing = [
                    each for each in group if each.count and each.step.source == fit.step.source
                ]
                tables[fit.step.source] = _sampling(steps, specs, sharing, classes)
                order.append(tables[fit.step.source])
            count = fit.count and min(fit.count, tables[fit.step.source].count)
            order.append(replace(fit, count=count))
    return order


def _fit(steps: Steps, step: Step) -> Fit:
    if step.op != "learner":
        return Fit(step, Program.of(steps, step.inputs.values()))
    trained = [Ref(name) for name, each in steps.items() if each.fit == "training"]

    def on_table(ref: Ref) -> bool:
        maker = steps[ref.name]
        if step.fit != "training" or not maker.values:
            return maker.pointwise
        # A training table mixes images, so what is fitted to each image must come before it.
        above = dependencies(steps, maker.values.values(), trained)
        return maker.pointwise and all(steps[name].fit != "image" for name in above)

    assert step.node
    chain = upstream(steps, filter(on_table, step.inputs.values()), on_table)
    columns = (ref for each in (*chain, step) for ref in each.inputs.values() if not on_table(ref))
    fit = Fit(step, Program.of(steps, columns), tuple(chain))
    default = CLASS_SAMPLES if fit.step.source == "labels" else IMAGE_SAMPLES
    return replace(fit, count=evaluate_rule(step.node.samples, step.params) or default)


def _sampling(
    steps: Steps, specs: Mapping[Ref, Spec], fits: Sequence[Fit], classes: int
) -> Sampling:
    program = Program.of(steps, (ref for fit in fits for ref in fit.program.targets))
    # On a table, resampling passes its input through and takes no memory.
    made = (step for fit in fits for step in fit.chain if step.op != "resample")
    held = {*program.targets, *(ref for step in made for ref in step.outputs)}
    given = max(sum(specs[ref].cell_bytes for ref in fit.step.inputs.values()) for fit in fits)
    row = sum(specs[ref].cell_bytes for ref in held) + LEARNER_COPIES * given
    shares = classes if fits[0].step.source == "labels" else 1
    room = min(
        TABLE_BYTES // row, COLUMN_BYTES // sum(specs[r].cell_bytes for r in program.targets)
    )
    count = min(max(fit.count for fit in fits), max(room // shares, 1))
    unlabelled = min(max(fit.unlabelled for fit in fits), count)
    learners, rows = tuple(fit.step for fit in fits), count * shares + unlabelled
    return Sampling(program, learners, count, unlabelled, rows, rows * row)
