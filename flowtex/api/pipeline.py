"""`flowtex.load`, and the object that it gives."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from flowtex.api import training
from flowtex.api.binding import excerpt, session_for
from flowtex.api.drift import refuse_drift
from flowtex.api.interactive import Interactive
from flowtex.api.options import Options
from flowtex.api.planes import aspect_for, joining_note
from flowtex.api.planner import Outputs, Planner
from flowtex.api.training import check_model_path
from flowtex.api.writing import Destinations, Files, Out, files_for, tables_by_frame
from flowtex.compute.probe import Probe, planned
from flowtex.compute.seams import check_steps
from flowtex.contract.plugins import load_plugin
from flowtex.errors import BandsError, FlowtexError, NodeError
from flowtex.graph import document, model
from flowtex.graph.composite import composed
from flowtex.io.class_list import Classes
from flowtex.io.image import Legend
from flowtex.io.legend import for_files
from flowtex.io.pairs import Pairs, listed
from flowtex.io.sinks import counts
from flowtex.io.sinks.gathered import Gathered
from flowtex.io.sinks.publish import publishing
from flowtex.io.sinks.rows import Rows
from flowtex.learn.findings import Training
from flowtex.learn.training import passes_at_most
from flowtex.plan.plan import Plan
from flowtex.run.forecast import Forecast
from flowtex.run.progress import Tally
from flowtex.run.run import Run
from flowtex.run.session import Session

_TRIAL_CHANNELS = (("red", "green", "blue"), ("grey",), tuple(f"band {n}" for n in range(1, 17)))
_MOST_TRIALS = 64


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


class Pipeline(Planner):
    """A graph, trained or not. Every `**options` takes the command line's options as keywords."""

    training: Training | None = None
    """What the last `train` found."""

    @property
    def legend(self) -> Legend:
        """The classes of a trained model, by the ids that its results hold."""
        return for_files(self.model.legend)

    def run(self, image: Any, outputs: Outputs = None, **options: Any) -> xr.Dataset:
        """Return the outputs, or any inner nodes, as lazy Dask arrays. Nothing is computed yet."""
        from flowtex.api import lazy

        chosen, is_table = Options.of(**options), self.graph.is_table
        names = self.output_names(outputs or [n for n in self.graph.outputs if not is_table(n)])
        self = self.adapted(names, chosen)
        if tables := list(filter(is_table, names)):
            raise FlowtexError(f"'{tables[0]}' is a table, which cannot be lazy. Use `table`.")
        planes = self.planes(image, chosen)
        self.require_trained(names)
        return lazy.dataset(self.plan_for(planes, names, chosen), planes, chosen, image)

    def table(self, image: Any, output: str | None = None, **options: Any) -> pd.DataFrame:
        """Return an output that is a table, by default the first. A stack's axes become columns."""
        self = self.adapted(output, chosen := Options.of(**options))
        (name,) = self.output_names(output)
        if not self.graph.is_table(name):
            raise FlowtexError(f"'{name}' is an image, not a table. Use `run`.")
        self.require_trained([name])
        with session_for(chosen) as session:
            run = Run.of_stack(session, self.jobs(image, [name], session, chosen))
            run.execute(run.passes())
            run.jobs[0].check_unchanged(thorough=True)
            frames = [
                pd.DataFrame({**place, **Rows.of(*table).columns})
                for place, _, table in tables_by_frame(run, name)
            ]
        return pd.concat(counts.completed_frames(frames), ignore_index=True)

    def write(
        self,
        image: Any,
        out: Out,
        output: Outputs = None,
        *,
        overwrite: bool = False,
        session: Session | None = None,
        then: Callable[[Run], None] | None = None,
        batch: Mapping[str, Gathered] | None = None,
        **options: Any,
    ) -> Tally:
        """Stream the first output, or those named, to a file whose suffix picks the format.

        `{output}` in the name stands for each output's. Several names take one output, or the
        outputs in turn. A `session` shares its workers among several images, a `batch` has the
        tables that they share, and `then` is called while the run's tiles are still held.
        """
        self = self.adapted(output, chosen := Options.of(**options))
        names = self.output_names(output)
        self.require_trained(names)
        with ExitStack() as opened:
            session = session or opened.enter_context(session_for(chosen))
            opened.callback(session.release)
            run = Run.of_stack(session, self.jobs(image, names, session, chosen))
            files = Destinations.checked(run.jobs, self.files_for(out, output), overwrite=overwrite)
            if run.plan.in_volume and not self.model.aspect:
                session.progress.note(joining_note(run.jobs[0].main.info))
            run.execute(files.passes(run, batch or {}), files.needs)
            if then:
                then(run)
        return run.tally

    def files_for(self, out: Out, outputs: Outputs) -> Files:
        in_turn = outputs and not isinstance(outputs, str) and not isinstance(out, str | Path)
        return files_for(out, list(outputs or ()) if in_turn else self.output_names(outputs))

    def plan(
        self, image: Any, out: str | Path | None = None, output: Outputs = None, **options: Any
    ) -> Forecast:
        """Return the passes, memory and disk that `write` would take, and what is cached.

        For a graph that has yet to be trained, they are those of training it on this image.
        """
        self = self.adapted(output, chosen := Options.of(**options))
        names = self.output_names(output)
        with session_for(chosen) as session:
            jobs = self.jobs(image, names, session, chosen)
            if self.untrained(names):
                return session.forecast(jobs[:1], passes_at_most(session, jobs[0]))
            run, named = Run.of_stack(session, jobs), self.files_for(out, output) if out else None
            files = Destinations.checked(run.jobs, named, overwrite=True)
            return session.forecast(run.jobs, files.passes(run, {}), files.needs)

    def verify(self, image: Any, **options: Any) -> None:
        """Compare tiled with whole, node by node, on the middle of an image or of its `roi`.

        Raises for the first node at fault.
        """
        self = self.adapted(None, chosen := Options.of(**options))
        planes = self.planes(image, self.at_middle(image, chosen))
        images, outputs = planes[len(planes) // 2], self.graph.outputs
        aspect = aspect_for(self.model, outputs.values(), images.info, chosen)
        plan = planned(self.model, images.channels, outputs, every_node=True, aspect=aspect)
        check_steps(Probe(excerpt(images), plan.trained), plan.steps.values(), set(plan.steps))

    def check(self) -> Plan:
        """Check every node's dims with no image at hand: for RGB or, failing that, other bands."""
        known = {name: each.channels for name, each in self.model.expects.items()}
        trials = [dict.fromkeys(self.graph.inputs, each) | known for each in _TRIAL_CHANNELS]
        errors = []
        for channels in trials:
            try:
                return planned(self.model, channels, self.graph.outputs, every_node=True)
            except (FlowtexError, NodeError) as error:
                errors.append(error)
                if isinstance(error, BandsError) and error.args[1:] and len(trials) < _MOST_TRIALS:
                    more = {name: (*own, error.args[1]) for name, own in channels.items()}
                    trials.insert(len(errors), more | known)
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
        given = images if isinstance(images, list | tuple) else [images]
        return Interactive(self, given, options, Pipeline)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model to one file, `*.ftx`."""
        if self.graph.trainable and not self.model.learned:
            raise FlowtexError(f"{self.graph.name} is not trained, so there is no model to save")
        check_model_path(path, overwrite)
        with publishing(path, str.encode, overwrite=overwrite) as draft:
            draft.write_bytes(model.to_bytes(self.model))

    def _repr_svg_(self) -> str:
        from flowtex.view.diagram import diagram, picture

        return picture(diagram(self.check()), "svg").decode()

    def __repr__(self) -> str:
        state = "model" if self.model.learned else "graph"
        return f"<flowtex {state} {self.graph.name}: {', '.join(self.graph.outputs)}>"
