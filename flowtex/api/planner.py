"""A model, and its plans for the images and the outputs that it is asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from flowtex.api import adapting
from flowtex.api.binding import jobs_of, layout_of
from flowtex.api.expectations import opened_for
from flowtex.api.opening import OpenedInputs
from flowtex.api.options import Options
from flowtex.api.planes import aspect_for, each_plane, with_stated_spacing
from flowtex.compute.probe import planned
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.graph.model import Model
from flowtex.io.sources.axes import remaining_axes
from flowtex.io.units import METRES
from flowtex.plan.lengths import with_lengths_in_pixels
from flowtex.plan.plan import Plan
from flowtex.plan.scopes import check_planes_can_join
from flowtex.plan.stages import Layout
from flowtex.run.job import Job
from flowtex.run.progress import Progress
from flowtex.run.session import Session

Outputs = str | Sequence[str] | None


class Planner:
    """The part of a `Pipeline` that opens images and plans for them. It computes nothing."""

    def __init__(self, loaded: Model, settings: Iterable[str] = ()) -> None:
        self.model = loaded
        self._unchecked_settings = tuple(settings)
        self._plans: dict[tuple[Any, ...], dict[Layout | None, Plan]] = {}
        self._adapted: dict[tuple[Any, ...], Self] | None = {}

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def adapted(self, outputs: Outputs, options: Options) -> Self:
        """Return a copy for these options: without absent inputs, and with any clean-up steps."""
        changes = self.graph.optional or options.min_area or options.leave_out
        if self._adapted is None or not changes:
            return self
        names = self.output_names(outputs) if outputs else []
        key = tuple(names), tuple(options.inputs), options.min_area, options.leave_out
        if key not in self._adapted:
            model = replace(self.model, graph=adapting.adapted(self.graph, names, options))
            self._adapted[key] = type(self)(model, self._unchecked_settings)
            self._adapted[key]._adapted = None
        return self._adapted[key]

    def output_names(self, outputs: Outputs) -> list[str]:
        """Return the names as a list. By default it holds the first output."""
        names = [outputs] if isinstance(outputs, str) else outputs
        return list(dict.fromkeys(names or list(self.graph.outputs)[:1]))

    def warn_of_idle_settings(self, outputs: Sequence[str], progress: Progress) -> None:
        """Warn once of each `--set` parameter that affects only other outputs than these."""
        settings, self._unchecked_settings = self._unchecked_settings, ()
        for warning in adapting.idle_settings(self.graph, outputs, settings):
            progress.warn(warning)

    def planes(self, image: Any, options: Options) -> list[OpenedInputs]:
        return each_plane(partial(opened_for, self.model, image), options)

    def at_middle(self, image: Any, options: Options) -> Options:
        """Return options that pick the middle picture or volume of a stack."""
        depth = self.graph.sees_depth(self.graph.outputs.values()) and not options.by_plane
        stack = remaining_axes(partial(opened_for, self.model, image, options))
        axes = (a for a in with_stated_spacing(stack, options) if not (depth and a.unit in METRES))
        place = {axis.name: axis.size // 2 for axis in axes}
        return options.model_copy(update={"plane": options.plane | place})

    def plan_for(
        self, planes: Sequence[OpenedInputs], outputs: Sequence[str], options: Options
    ) -> Plan:
        refs, first = self.graph.select(outputs), planes[0]
        aspect = aspect_for(self.model, refs.values(), first.info, options)
        model = self._model_for(outputs)
        graph = with_lengths_in_pixels(model.graph, first.info)
        lengths = [use.params[name] for use in graph.uses.values() for name in use.node.lengths]
        key = (*first.channels.items(), aspect, repr(lengths), *outputs)
        layouts = self._plans.get(key)
        # What a notebook's node refers to may have changed since.
        if not layouts or not all(node.source_digest for node in layouts[None].nodes):
            plan = planned(replace(model, graph=graph), first.channels, refs, aspect=aspect)
            layouts = self._plans[key] = {None: plan}
        layout = layout_of(planes, layouts[None].in_volume, options.tile)
        layout = replace(layout, skips_background=not options.every_pixel)
        check_planes_can_join(
            plan := layouts.setdefault(layout, layouts[None].only(outputs, layout))
        )
        return plan

    def jobs(
        self, image: Any, outputs: Sequence[str], session: Session, options: Options
    ) -> list[Job]:
        """Open an image, and join each of its frames to the plan for `outputs`."""
        if options.roi and (tables := list(filter(self.graph.is_table, outputs))):
            raise FlowtexError(f"--roi cannot crop the table '{tables[0]}'. Use --mask.")
        planes = self.planes(image, options)
        return jobs_of(planes, self.plan_for(planes, outputs, options), session.cache)

    def untrained(self, outputs: Sequence[str]) -> list[str]:
        """Return the nodes behind `outputs` that have yet to learn from labels."""
        trained, graph = {slot.node for slot in self.model.learned}, self._model_for(outputs).graph
        uses = graph.needed_for(graph.select(outputs).values())
        return [use.name for use in uses if use.fit == "training" and use.name not in trained]

    def require_trained(self, outputs: Sequence[str]) -> None:
        if untrained := self.untrained(outputs):
            raise FlowtexError(
                f"{self.graph.name} is not trained: '{untrained[0]}' has yet to learn from labels. "
                "Run the model that `flowtex train GRAPH --pairs FILE.csv -o MODEL.ftx` makes."
            )

    def _model_for(self, outputs: Sequence[str]) -> Model:
        """Return the model to run. If the outputs need no labels, it is fitted to the image."""
        uses = self.graph.needed_for(self.graph.select(outputs).values())
        if self.model.learned or any(use.reads_labels for use in uses):
            return self.model
        return Model(self.graph.fitted_to_image())
