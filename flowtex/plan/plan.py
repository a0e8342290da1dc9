"""The plan: all that is decided about a graph before an image's pixels are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import xarray as xr

from flowtex.contract.fingerprint import digest
from flowtex.contract.node import Node
from flowtex.graph.graph import Graph, Ref
from flowtex.graph.model import Model, Slot
from flowtex.plan import passes, stages
from flowtex.plan.calls import Values
from flowtex.plan.lower import Lowering
from flowtex.plan.passes import Fitting
from flowtex.plan.probe import Channels, Probe, dummies
from flowtex.plan.stages import Stage
from flowtex.plan.steps import Program, Spec, Step, Steps


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    channels: Channels
    steps: Steps
    specs: Mapping[Ref, Spec]
    """As far as dummy fits can tell them: see `specs_given`."""
    outputs: Mapping[str, Ref]
    stages: tuple[Stage, ...]
    fittings: tuple[Fitting, ...]
    dims: Mapping[Ref, Mapping[str, int] | None]
    """On the graph's own edges, ahead of y and x. None for a value."""
    digests: Mapping[str, str]
    """Of each step by itself, apart from its inputs and its node's code."""

    @cached_property
    def stage_of(self) -> dict[Ref, Stage]:
        return {ref: stage for stage in self.stages for ref in stage.program.targets}

    @cached_property
    def nodes(self) -> set[Node]:
        return {step.node for step in self.steps.values() if step.node}

    def program_for(self, reduce: Step) -> Program:
        """What feeds a reduce: from the stored rasters, unless it is being trained."""
        stored = () if reduce.fit == "training" else self.stage_of
        return Program.of(self.steps, reduce.inputs.values(), stored)

    def frozen(self, learned: Mapping[Slot, xr.Dataset]) -> dict[Ref, xr.Dataset]:
        trained = (step for step in self.steps.values() if step.fit == "training")
        return {Ref(step.name): learned[step.slot] for step in trained if step.slot in learned}

    def specs_given(self, values: Values, refs: Sequence[Ref]) -> dict[Ref, Spec]:
        """Specs under the real values, which may set a size, such as the number of classes."""
        needed = passes.needs(self.steps, refs, values)
        steps = [step for name, step in self.steps.items() if name in needed]
        if all(step.fit == "training" for step in steps if step.makes_value):
            return {ref: self.specs[ref] for ref in refs}
        probe = Probe(dummies(self.channels), values)
        for step in steps:
            probe.run(step)
        return {ref: probe.specs[ref] for ref in refs}

    def name_of(self, ref: Ref) -> str:
        """The node or input that a raster comes from."""
        step = self.steps[ref.name]
        while step.inputs and not step.use:
            step = self.steps[next(iter(step.inputs.values())).name]
        return step.slot.node

    def title(self, refs: Sequence[Ref]) -> str:
        """By the outputs' names where they have one, else by the nodes'."""
        outputs = {ref: name for name, ref in self.outputs.items()}
        return passes.in_brief(outputs.get(ref) or self.name_of(ref) for ref in refs)


def make_plan(
    model: Model,
    channels: Channels,
    outputs: Mapping[str, Ref],
    *,
    tile: int | None = None,
    every_node: bool = False,
) -> Plan:
    """Check and plan what `outputs` need, or with `every_node` also what nothing needs."""
    graph = model.graph.given(model.learned)
    lowering = Lowering(graph, Probe(dummies(channels), {}), model.learned)
    for use in graph.uses.values() if every_node else graph.needed_for(outputs.values()):
        lowering.add_use(use)
    targets = {name: lowering.add_output(name, ref) for name, ref in outputs.items()}
    steps, specs = lowering.steps, lowering.probe.specs
    fittings = passes.schedule(steps)
    counts = {each.step.name: (each.chain.count, graph.seed) for each in fittings if each.chain}
    digests = {
        name: digest(
            [step.op, step.params, step.grid, step.step, step.halo, counts.get(name)],
            step.node and step.node.name,
        )
        for name, step in steps.items()
    }
    return Plan(
        graph=graph,
        channels=channels,
        steps=steps,
        specs=specs,
        outputs=targets,
        stages=stages.cut(steps, specs, list(targets.values()), tile) if targets else (),
        fittings=tuple(fittings),
        dims={ref: lowering.dims(ref) for ref in lowering.edges},
        digests=digests,
    )
