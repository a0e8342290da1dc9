"""`flowtex.load`, and the object that it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from flowtex.api import adapting, training
from flowtex.api.binding import excerpt, job_of, jobs_of, session_for
from flowtex.api.drift import refuse_drift
from flowtex.api.expectations import opened_for
from flowtex.api.interactive import Interactive
from flowtex.api.opening import Images
from flowtex.api.options import Options
from flowtex.api.planes import each_plane, middle_plane
from flowtex.api.tables import table_of
from flowtex.api.training import check_model_path
from flowtex.api.writing import Destinations, Files, Out, files_for, tables_by_plane
from flowtex.compute.probe import ChannelNames, Probe, channels_for
from flowtex.compute.seams import check_steps
from flowtex.contract.plugins import load_plugin
from flowtex.errors import BandsError, FlowtexError, NodeError
from flowtex.graph import document, model
from flowtex.graph.composite import composed
from flowtex.graph.graph import Graph
from flowtex.graph.model import Model
from flowtex.io.class_list import Classes
from flowtex.io.pairs import Pairs, listed
from flowtex.io.sinks.gathered import Gathered
from flowtex.io.sinks.publish import publishing
from flowtex.io.sinks.rows import Rows
from flowtex.learn.findings import Training
from flowtex.learn.training import passes_at_most
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.stages import Layout
from flowtex.run import stack
from flowtex.run.forecast import Forecast
from flowtex.run.job import Job
from flowtex.run.progress import Tally
from flowtex.run.session import Session

Outputs = str | Sequence[str] | None
_TRIAL_CHANNELS = (("red", "green", "blue"), ("grey",), tuple(f"band {n}" for n in range(1, 17)))


def load(
    graph_or_model: str | Path,
    params: Mapping[str, Any] | None = None,
    *,
    plugins: Iterable[str | Path] = (),
) -> "Pipeline":
    """Read a graph (a path, or a shipped graph's name) or a model (`*.ftx`).

    `params` are what `--set` takes: the graph's own by name, or a node's as `node.param`.
    """
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        load_plugin(plugin)
    if Path(graph_or_model).suffix.lower() == model.SUFFIX:
        refuse_drift(trained := model.read(Path(graph_or_model), params or {}))
        return Pipeline(trained)
    top = document.read(document.find(graph_or_model))
    return Pipeline(composed(top, params or {}, refuse_drift))


class Pipeline:
    """A graph, trained or not. Every `**options` takes the command line's options as keywords."""

    def __init__(self, loaded: Model) -> None:
        self.model = loaded
        self.training: Training | None = None
        """What the last `train` found."""
        self._plans: dict[tuple[Any, ...], dict[Layout | None, Plan]] = {}
        self._adapted: dict[tuple[Any, ...], Pipeline] | None = {}

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def adapted(self, outputs: Outputs, options: Options) -> "Pipeline":
        """As the options leave it: without the inputs that are not given, and with any clean-up."""
        changes = self.graph.optional or options.min_area or options.leave_out
        if self._adapted is None or not changes:
            return self
        names = self.output_names(outputs) if outputs else []
        key = tuple(names), tuple(options.inputs), options.min_area, options.leave_out
        if key not in self._adapted:
            graph = adapting.adapted(self.graph, names, options)
            self._adapted[key] = Pipeline(replace(self.model, graph=graph))
            self._adapted[key]._adapted = None
        return self._adapted[key]

    def run(self, image: Any, outputs: Outputs = None, **options: Any) -> xr.Dataset:
        """The outputs, or any inner nodes, as lazy Dask arrays. Nothing is computed yet."""
        from flowtex.api import lazy

        chosen, is_table = Options.of(**options), self.graph.is_table
        names = self.output_names(outputs or [n for n in self.graph.outputs if not is_table(n)])
        self = self.adapted(names, chosen)
        if tables := list(filter(is_table, names)):
            raise FlowtexError(f"'{tables[0]}' is a table, which cannot be lazy. Use `table`.")
        planes = self._planes(image, chosen)
        self.require_trained(names)
        plan = self.plan_for(planes[0], names, chosen.tile, len(planes))
        return lazy.dataset(plan, planes, chosen, image)

    def table(self, image: Any, output: str | None = None, **options: Any) -> pd.DataFrame:
        """An output that is a table. By default the first. A stack's axes become columns."""
        self = self.adapted(output, chosen := Options.of(**options))
        (name,) = self.output_names(output)
        if not self.graph.is_table(name):
            raise FlowtexError(f"'{name}' is an image, not a table. Use `run`.")
        self.require_trained([name])
        with session_for(chosen) as session:
            jobs = self.jobs(image, [name], session, chosen)
            passes = stack.passes_by_plane(jobs)
            session.admit(session.forecast(jobs[0], stack.summed(jobs, passes)), jobs[1:])
            stack.run(session, jobs, passes)
            frames = [
                pd.DataFrame({**place, **Rows.of(*table_of(job, name)).columns})
                for place, job in tables_by_plane(jobs, name)
            ]
        return pd.concat(frames, ignore_index=True)

    def write(
        self,
        image: Any,
        out: Out,
        output: Outputs = None,
        *,
        overwrite: bool = False,
        session: Session | None = None,
        then: Callable[[Session, Job], None] | None = None,
        batch: Mapping[str, Gathered] | None = None,
        **options: Any,
    ) -> Tally:
        """Stream the first output, or those named, to a file whose suffix picks the format.

        `{output}` in the name stands for each output's. Several names take one output, or the
        outputs in turn. A `session` shares its workers among several images, a `batch` has the
        tables that they share, and `then` is called while the job's tiles are still held.
        """
        self = self.adapted(output, chosen := Options.of(**options))
        names = self.output_names(output)
        self.require_trained(names)
        with ExitStack() as opened:
            session = session or opened.enter_context(session_for(chosen))
            opened.callback(session.release)
            jobs = self.jobs(image, names, session, chosen)
            files = Destinations.checked(jobs, self.files_for(out, output), overwrite=overwrite)
            session.admit(ahead := files.forecast(session), jobs[1:])
            if jobs[1:]:
                stack.run(session, jobs, files.passes)
            else:
                session.run(jobs[0], ahead.passes)
            files.write(session, ahead, batch or {})
            if then:
                then(session, jobs[len(jobs) // 2])
        return jobs[0].tally

    def files_for(self, out: Out, outputs: Outputs) -> Files:
        in_turn = outputs and not isinstance(outputs, str) and not isinstance(out, str | Path)
        return files_for(out, list(outputs or ()) if in_turn else self.output_names(outputs))

    def plan(
        self, image: Any, out: str | Path | None = None, output: Outputs = None, **options: Any
    ) -> Forecast:
        """The passes, memory and disk that `write` would take, and what is cached already.

        For a graph that has yet to be trained, those of training it on this image.
        """
        self = self.adapted(output, chosen := Options.of(**options))
        names = self.output_names(output)
        with session_for(chosen) as session:
            jobs = self.jobs(image, names, session, chosen)
            if self.untrained(names):
                return session.forecast(jobs[0], passes_at_most(jobs[0]))
            files = self.files_for(out, output) if out else None
            return Destinations.checked(jobs, files, overwrite=True).forecast(session)

    def job(self, image: Any, outputs: Sequence[str], session: Session, options: Options) -> Job:
        """For a plain image, or for the middle plane of a stack on its own."""
        images = self._middle(image, options)
        return job_of(images, self.plan_for(images, outputs, options.tile), session.cache)

    def jobs(
        self, image: Any, outputs: Sequence[str], session: Session, options: Options
    ) -> list[Job]:
        """Open an image and join each plane to the plan for `outputs`. Nothing is computed yet."""
        if options.roi and (tables := list(filter(self.graph.is_table, outputs))):
            raise FlowtexError(f"--roi cannot crop the table '{tables[0]}'. Use --mask.")
        planes = self._planes(image, options)
        plan = self.plan_for(planes[0], outputs, options.tile, len(planes))
        return stack.as_stack(jobs_of(planes, plan, session.cache))

    def _planes(self, image: Any, options: Options) -> list[Images]:
        return each_plane(partial(opened_for, self.model, image), options)

    def _middle(self, image: Any, options: Options) -> Images:
        return middle_plane(partial(opened_for, self.model, image), options)

    def plan_for(
        self, images: Images, outputs: Sequence[str], tile: int | None, planes: int = 1
    ) -> Plan:
        key = (*images.channels.items(), *outputs)
        layouts = self._plans.get(key)
        # What a notebook's node refers to may have changed since.
        if not layouts or not all(node.source_digest for node in layouts[None].nodes):
            probe, refs = Probe.on_noise(images.channels), self.graph.select(outputs)
            layouts = self._plans[key] = {None: make_plan(self._model_for(outputs), probe, refs)}
        layout = Layout.of([images.info.box.shape] * planes, tile)
        return layouts.setdefault(layout, layouts[None].only(outputs, layout))

    def output_names(self, outputs: Outputs) -> list[str]:
        """By default, the first output."""
        names = [outputs] if isinstance(outputs, str) else outputs
        return list(dict.fromkeys(names or list(self.graph.outputs)[:1]))

    def verify(self, image: Any, **options: Any) -> None:
        """Compare tiled with whole, node by node, on the middle of an image or of its `roi`.

        Raises for the first node at fault.
        """
        self = self.adapted(None, chosen := Options.of(**options))
        images = self._middle(image, chosen)
        plan = self._plan_of_every_node(images.channels)
        check_steps(Probe(excerpt(images), plan.trained), plan.steps.values(), set(plan.steps))

    def check(self) -> Plan:
        """Check every node's dims with no image at hand: for RGB or, failing that, other bands."""
        known = {name: each.channels for name, each in self.model.expects.items()}
        trials = [dict.fromkeys(self.graph.inputs, each) | known for each in _TRIAL_CHANNELS]
        errors = []
        for channels in trials:
            try:
                return self._plan_of_every_node(channels)
            except (FlowtexError, NodeError) as error:
                errors.append(error)
        # A node that only objects to the made-up bands is not the mistake.
        raise next((error for error in errors if not isinstance(error, BandsError)), errors[0])

    def train(
        self,
        pairs: Pairs,
        *,
        classes: Classes = None,
        class_field: str | None = None,
        unlabelled: Any = None,
        holdout: bool = True,
        **options: Any,
    ) -> Self:
        """Fit on a pairs file or a list of `(image, labels)`. `self.training` tells how it went.

        A pair may have a third item: its own further inputs, or `mask`, by name.
        `classes` names the ids from 1; by default `classes.txt` beside the pairs file does.
        Without `holdout` there is no trial fit, which halves the time.
        """
        found, names = listed(pairs, classes, self.graph.inputs[1:])
        chosen = Options.of(**options)
        model = self.adapted(None, training.options_of(found[0], self.graph, chosen)).model
        self.model, self.training = training.train(
            model, found, names, class_field, unlabelled, holdout, chosen
        )
        self._plans, self._adapted = {}, {}
        return self

    def interactive(self, images: Any, **options: Any) -> Interactive:
        """Open an image, or a list of them, to fit and look again as fast as labels are painted."""
        return Interactive(self, images if isinstance(images, list | tuple) else [images], options)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model to one file, `*.ftx`."""
        if self.graph.trainable and not self.model.learned:
            raise FlowtexError(f"{self.graph.name} is not trained, so there is no model to save")
        check_model_path(path, overwrite)
        with publishing(path, str.encode, overwrite=overwrite) as draft:
            draft.write_bytes(model.to_bytes(self.model))

    def _plan_of_every_node(self, channels: ChannelNames) -> Plan:
        probe = Probe.on_noise(channels_for(self.graph, channels))
        return make_plan(self.model, probe, self.graph.outputs, every_node=True)

    def _model_for(self, outputs: Sequence[str]) -> Model:
        """Outputs that need no labels need no training: their fits are made on the image."""
        uses = self.graph.needed_for(self.graph.select(outputs).values())
        if self.model.learned or any(use.reads_labels for use in uses):
            return self.model
        return Model(self.graph.fitted_to_image())

    def untrained(self, outputs: Sequence[str]) -> list[str]:
        """The nodes behind `outputs` that have yet to learn from labels."""
        taught, graph = {slot.node for slot in self.model.learned}, self._model_for(outputs).graph
        uses = graph.needed_for(graph.select(outputs).values())
        return [use.name for use in uses if use.fit == "training" and use.name not in taught]

    def require_trained(self, outputs: Sequence[str]) -> None:
        if untrained := self.untrained(outputs):
            raise FlowtexError(
                f"{self.graph.name} is not trained: '{untrained[0]}' has yet to learn from labels. "
                "Run the model that `flowtex train GRAPH --pairs FILE.csv -o MODEL.ftx` makes."
            )

    def _repr_svg_(self) -> str:
        from flowtex.view.diagram import diagram, picture

        return picture(diagram(self.check()), "svg").decode()

    def __repr__(self) -> str:
        state = "model" if self.model.learned else "graph"
        return f"<flowtex {state} {self.graph.name}: {', '.join(self.graph.outputs)}>"
