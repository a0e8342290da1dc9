"""The order of the passes that make values, and which learners share a table of samples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from flowtex.contract.node import follow
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Step, Steps, upstream

IMAGE_SAMPLES = 20_000
CLASS_SAMPLES = 2_000


@dataclass(frozen=True)
class Chain:
    """How a learner is fed: `columns` are sampled, and pointwise `steps` run on that table."""

    columns: tuple[Ref, ...]
    steps: tuple[Step, ...]
    count: int


@dataclass(frozen=True, eq=False)
class Wave:
    """One sampling pass, for all the learners that can share it."""

    program: Program
    count: int
    title: str


@dataclass(frozen=True)
class Fitting:
    """One step that makes a value. A learner has a chain and a wave."""

    step: Step
    chain: Chain | None = None
    wave: Wave | None = None


def needs(steps: Steps, refs: Iterable[Ref], known: Iterable[Ref] = ()) -> set[str]:
    """The names of the steps that `refs` depend on, short of the `known` values."""
    names, known = {ref.name for ref in refs}, set(known)
    for step in reversed(list(steps.values())):
        if step.name in names and step.outputs[0] not in known:
            names |= {ref.name for ref in (*step.inputs.values(), *step.values.values())}
    return names


def schedule(steps: Steps) -> list[Fitting]:
    """Every value step, each as late as it can be, so that the fewest passes serve them all."""
    chains = {name: _chain(steps, step) for name, step in steps.items() if step.op == "learner"}
    after = dict.fromkeys((name for name, step in steps.items() if step.makes_value), 0)
    for name in reversed(after):
        for ref, passes in _waits_for(steps, steps[name], chains.get(name)):
            after[ref.name] = max(after[ref.name], after[name] + passes)
    fittings = []
    for _, group in groupby(sorted(after, key=lambda name: -after[name]), after.get):
        names = list(group)
        waves = {
            fit: _wave(steps, {n: chains[n] for n in names if n in chains and steps[n].fit == fit})
            for fit in {steps[name].fit for name in names if name in chains}
        }
        for name in names:
            wave = waves[steps[name].fit] if name in chains else None
            fittings.append(Fitting(steps[name], chains.get(name), wave))
    return fittings


def _chain(steps: Steps, learner: Step) -> Chain:
    def on_table(ref: Ref) -> bool:
        step = steps[ref.name]
        if learner.fit != "training" or not step.values:
            return step.pointwise
        # A training table mixes images, so what is fitted to each image must come before it.
        makers = needs(steps, step.values.values(), _trained(steps))
        return step.pointwise and all(steps[name].fit != "image" for name in makers)

    assert learner.node
    run = upstream(steps, filter(on_table, learner.inputs.values()), on_table)
    read = (ref for step in (*run, learner) for ref in step.inputs.values())
    columns = tuple(dict.fromkeys(ref for ref in read if not on_table(ref)))
    default = CLASS_SAMPLES if learner.fit == "training" else IMAGE_SAMPLES
    return Chain(columns, tuple(run), follow(learner.node.samples, learner.params) or default)


def _trained(steps: Steps) -> list[Ref]:
    return [Ref(name) for name, step in steps.items() if step.fit == "training"]


def _waits_for(steps: Steps, step: Step, chain: Chain | None) -> Iterator[tuple[Ref, int]]:
    """The values that a step needs, each with 1 if a pass over pixels lies between them."""
    for each in (step, *(chain.steps if chain else ())):
        yield from ((ref, 0) for ref in each.values.values())
    rasters = chain.columns if chain else step.inputs.values()
    yield from ((ref, 1) for ref in Program.of(steps, rasters).values)


def _wave(steps: Steps, chains: dict[str, Chain]) -> Wave:
    columns = (ref for chain in chains.values() for ref in chain.columns)
    count = max(chain.count for chain in chains.values())
    return Wave(Program.of(steps, columns), count, in_brief(steps[n].slot.node for n in chains))


def in_brief(names: Iterable[str]) -> str:
    """A title for a pass, from the last few nodes that it serves."""
    distinct = list(dict.fromkeys(names))
    return "..., " * (len(distinct) > 2) + ", ".join(distinct[-2:])
