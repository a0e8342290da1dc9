"""A plan holds all that is decided about a graph before an image's pixels are read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import xarray as xr

from flowtex.contract.assets import Asset
from flowtex.contract.node import Node
from flowtex.graph.graph import TRAINING_LABELS, Graph, Ref
from flowtex.graph.model import Model
from flowtex.io.image import Legend
from flowtex.plan import fits
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.legends import legends_of
from flowtex.plan.lower import Lowering, Prober
from flowtex.plan.stages import Layout, Stage, Work, with_stages
from flowtex.plan.steps import GROUPS, Program, Spec, Steps, dependencies

MADE_UP_VOLUME = (17, 512, 512)
"""The usual shape of a volume that an `@augment` node makes up. Tiles that suit a small real volume
would cut it into thousands."""


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    model: Model
    graph: Graph
    """The model's graph, without the nodes that its trained values switch off."""
    steps: Steps
    specs: Mapping[Ref, Spec]
    """The specs that the probe found with trial fits. A job updates them from its real values."""
    outputs: Mapping[str, Ref]
    dims: Mapping[Ref, Mapping[str, int] | None]
    """The dims ahead of y and x on the graph's own edges, or None for a value."""
    trained: Mapping[Ref, xr.Dataset]
    views: Mapping[str, Ref] = field(default_factory=dict)
    """Further rasters that a report or the window shows, each on its own grid."""
    classes: int = 2
    """The number of classes in training."""
    layout: Layout = field(default_factory=Layout)
    aspect: float = math.inf
    """A voxel's depth divided by its width. It is infinite unless the plan is for volumes."""

    @property
    def in_volume(self) -> bool:
        return self.aspect < math.inf

    @cached_property
    def passes(self) -> tuple[Work, ...]:
        """The stages, tables and fits that the outputs need, in running order."""
        needed = dependencies(
            self.steps, [*self.outputs.values(), *self.views.values()], self.trained
        )
        values = {n for n in needed if self.steps[n].makes_value and Ref(n) not in self.trained}
        ordered = fits.order_fits(self.steps, self.specs, values, self.classes, self.layout.early)
        rasters = [ref for ref in dict.fromkeys(self.outputs.values()) if ref in self.specs]
        layout, trains = self.layout, any(self.steps[name].fit == "training" for name in values)
        augments = any(use.node.kind == "augment" for use in self.graph.uses.values())
        if layout.volume and trains and augments:
            layout = replace(layout, volume=tuple(map(max, layout.volume, MADE_UP_VOLUME)))
        return with_stages(self.steps, self.specs, ordered, rasters, layout)

    @cached_property
    def stages(self) -> dict[Ref, Stage]:
        """The stage of each raster that is stored tile by tile."""
        stages = (each for each in self.passes if isinstance(each, Stage))
        return {ref: stage for stage in stages for ref in stage.program.targets}

    @cached_property
    def fits(self) -> dict[str, Fit]:
        return {each.step.name: each for each in self.passes if isinstance(each, Fit)}

    @cached_property
    def samplings(self) -> dict[str, Sampling]:
        """The sampling that each learner gets its table from."""
        tables = (each for each in self.passes if isinstance(each, Sampling))
        return {step.name: sampling for sampling in tables for step in sampling.learners}

    @cached_property
    def nodes(self) -> set[Node]:
        return {step.node for step in self.steps.values() if step.node}

    @cached_property
    def following_labels(self) -> set[str]:
        """The steps whose results may change with the training labels."""
        found = {TRAINING_LABELS.name, GROUPS.name}
        for name, step in self.steps.items():
            samples_labels = step.op == "learner" and step.source == "labels"
            if samples_labels or found.intersection(ref.name for ref in step.needs):
                found.add(name)
        return found

    @cached_property
    def features(self) -> set[Ref]:
        """The rasters that do not depend on the labels, which a preview keeps in memory.

        The results of pointwise steps are left out. They are mostly larger than their inputs, and
        are cheap to compute on samples.
        """
        free = (step for name, step in self.steps.items() if name not in self.following_labels)
        kept = (step for step in free if step.inputs and not (step.pointwise or step.makes_value))
        found = {ref for step in kept if self.layout.keeps_features for ref in step.outputs}
        return found - self.stages.keys()

    @cached_property
    def assets(self) -> set[Asset]:
        return {asset for step in self.steps.values() if step.use for asset in step.use.assets}

    def legend_of(self, ref: Ref, of_inputs: Mapping[str, Legend]) -> Legend:
        """Return the names of the classes that a raster or a table holds, if any."""
        spec = self.specs.get(ref)
        if spec and spec.labels and "class" in spec.dims:  # A mask for each class holds no id.
            return {}
        return legends_of(self.model, self.steps, self.specs, of_inputs).get(ref, {})

    def only(self, outputs: Iterable[str], layout: Layout) -> "Plan":
        """Return this plan for only some of its outputs, and with another layout."""
        return replace(self, outputs={name: self.outputs[name] for name in outputs}, layout=layout)

    def program_for(self, targets: Sequence[Ref]) -> Program:
        """Return a program for any window of `targets`. It reads the stages that fits stored."""
        stored = (ref for ref, stage in self.stages.items() if stage.for_fits)
        return Program.of(self.steps, targets, stored)

    def name_of(self, ref: Ref) -> str:
        """Return the node or input that a raster comes from."""
        step = self.steps[ref.name]
        while step.inputs and not step.use:
            step = self.steps[next(iter(step.inputs.values())).name]
        return step.slot.node

    def __repr__(self) -> str:
        """Say which image the plan is for, and the type and dims of each output."""
        main = self.specs[Ref(self.graph.inputs[0])]
        image = "label" if main.labels else f"{main.planes}-channel"
        lines = [f"{self.graph.name}: ok for a {image} image"]
        for name, ref in self.outputs.items():
            kind = "a table"
            if spec := self.specs.get(ref):
                dims = [f"{dim} {size}" for dim, size in zip(spec.dims, spec.sizes, strict=False)]
                kind = f"{'labels' if spec.labels else 'float32'} ({', '.join([*dims, 'y', 'x'])})"
            lines.append(f"  {name}: {kind}")
        return "\n".join(lines)


def make_plan(
    model: Model,
    probe: Prober,
    outputs: Mapping[str, Ref],
    *,
    every_node: bool = False,
    views: Mapping[str, Ref] | None = None,
    aspect: float = math.inf,
) -> Plan:
    """Check and plan the nodes that `outputs` need or, with `every_node`, all of them."""
    graph = model.graph.given(model.learned)
    graph = graph if aspect < math.inf else graph.by_plane(True)
    lowering = Lowering(graph, probe, model.learned, aspect)
    wanted = [*outputs.values(), *(views or {}).values()]
    for use in graph.uses.values() if every_node else graph.needed_for(wanted):
        lowering.add_use(use)
    targets = {name: lowering.add_output(name, ref) for name, ref in outputs.items()}
    shown = {n: lowering.add_output(n, ref, own_grid=True) for n, ref in (views or {}).items()}
    trained = {
        Ref(name): model.learned[step.slot]
        for name, step in lowering.steps.items()
        if step.fit == "training" and step.slot in model.learned
    }
    dims = {ref: lowering.dims(ref) for ref in lowering.edges}
    return Plan(
        model, graph, lowering.steps, probe.specs, targets, dims, trained, shown, aspect=aspect
    )
