"""`flowtex.load` reads a graph or a model, and returns a `Pipeline` that runs or trains it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from flowtex.api import adapting, training
from flowtex.api.binding import excerpt, session_for
from flowtex.api.drift import refuse_drift
from flowtex.api.interactive import Interactive
from flowtex.api.options import Options
from flowtex.api.planes import aspect_for, joining_note
from flowtex.api.planner import Outputs, Planner
from flowtex.api.training import check_model_path
from flowtex.api.writing import Destinations, Files, Out, files_for, holds_rows, tables_by_frame
from flowtex.compute.probe import Probe, planned
from flowtex.compute.seams import check_steps
from flowtex.contract.plugins import load_plugin
from flowtex.errors import BandsError, FlowtexError, NodeError
from flowtex.graph import document, inline, model
from flowtex.graph.card import card
from flowtex.graph.composite import composed
from flowtex.io.class_list import Classes
from flowtex.io.image import Legend
from flowtex.io.legend import for_files
from flowtex.io.pairs import TrainingPairs, pairs_and_classes
from flowtex.io.sinks import counts
from flowtex.io.sinks.gathered import Gathered
from flowtex.io.sinks.publish import publishing
from flowtex.io.sinks.rows import Rows
from flowtex.learn.findings import TrainingReport
from flowtex.learn.training import passes_at_most
from flowtex.plan.plan import Plan
from flowtex.run.forecast import Forecast
from flowtex.run.progress import Tally
from flowtex.run.run import Run
from flowtex.run.session import Session
from flowtex.summary import as_html

_TRIAL_CHANNELS = (("red", "green", "blue"), ("grey",), tuple(f"band {n}" for n in range(1, 17)))
_MOST_TRIALS = 64


def load(
    graph_or_model: str | Path | Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    plugins: Iterable[str | Path] = (),
) -> "Pipeline":
    """Read and check a graph or a model.

    Parameters
    ----------
    graph_or_model
        A shipped graph's name, or the path of a graph, a network or a model (`*.ftx`). It may also
        be the graph itself: YAML text, a dict with the same keys, or what `flowtex.builder` makes.
    params
        What `--set` takes: the graph's own parameters by name, or a node's as `node.param`.
    plugins
        Python files that define further nodes.
    """
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        load_plugin(plugin)
    given, params = graph_or_model, params or {}
    if not isinstance(given, str | PathLike | Mapping):
        raise FlowtexError(
            f"load takes a name, a path, YAML text or a dict, not {given!r:.60}. If that is a "
            "node's result from flowtex.builder, pass it through `build` first."
        )
    if isinstance(given, Mapping) or inline.is_yaml(given):
        return Pipeline(composed(inline.document_of(given), params, refuse_drift), params)
    if Path(given).suffix.lower() == model.SUFFIX:
        refuse_drift(trained := model.read(Path(given), params))
        return Pipeline(trained, params)
    return Pipeline(composed(document.read(document.find(given)), params, refuse_drift), params)


class Pipeline(Planner):
    """A pipeline runs or trains a graph. `flowtex.load` makes one.

    An image is a path, a URL, or a NumPy, Dask or xarray array. A plain array is `(y, x)` or
    `(y, x, channel)`. Every `**options` takes the command line's options as keywords, such as
    `memory="2GB"`, `roi=(x, y, width, height)` or `inputs={"dem": "dem.tif"}`.
    """

    training: TrainingReport | None = None
    """This holds the scores and the advice from the last call of `train`."""

    @property
    def legend(self) -> Legend:
        """The classes of a trained model, by the ids that its results hold."""
        return for_files(self.model.legend)

    def run(self, image: Any, outputs: Outputs = None, **options: Any) -> xr.Dataset:
        """Return the outputs, or any inner nodes, as lazy Dask arrays. Nothing is computed yet.

        Parameters
        ----------
        image
            The graph's main input.
        outputs
            The names of outputs or of inner nodes. By default, all outputs that are images.
        **options
            The options of `flowtex run`.
        """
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
        """Compute an output that is a table. A stack's axes become columns.

        Parameters
        ----------
        image
            The graph's main input.
        output
            The table's name. By default, the first output. Numbered objects give a row for each.
        **options
            The options of `flowtex run`.
        """
        self, _, (name,) = self.for_files("table.csv", output, chosen := Options.of(**options))
        if not self.graph.is_table(name):
            raise FlowtexError(f"'{name}' is an image, not a table. Use `run`.")
        self.require_trained([name])
        with session_for(chosen) as session:
            if not output:  # One pipeline may serve several outputs, so a named one is meant.
                self.warn_of_idle_settings([name], session.progress)
            run = Run.of_stack(session, self.jobs(image, [name], session, chosen)).make()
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

        Parameters
        ----------
        image
            The graph's main input.
        out
            The file's name, in which `{output}` stands for each output's. A list of names takes one
            output in several formats, or the outputs in turn.
        output
            The names of outputs or of inner nodes.
        overwrite
            Whether to replace a file that flowtex did not write.
        session
            Workers to share among several images. By default they are started for this one.
        then
            A function that is called with the run, while its tiles are still held.
        batch
            The tables that several images share, by output.
        **options
            The options of `flowtex run`.
        """
        self, named, names = self.for_files(out, output, chosen := Options.of(**options))
        self.require_trained(names)
        with ExitStack() as opened:
            session = session or opened.enter_context(session_for(chosen))
            opened.callback(session.release)
            if not output:
                self.warn_of_idle_settings(names, session.progress)
            run = Run.of_stack(session, self.jobs(image, names, session, chosen))
            files = Destinations.checked(run.jobs, named, overwrite=overwrite)
            if run.plan.in_volume and not self.model.aspect:
                session.progress.note(joining_note(run.jobs[0].main.info))
            run.execute(files.passes(run, batch or {}), files.needs)
            if then:
                then(run)
        return run.tally

    def for_files(
        self, out: Out, outputs: Outputs, options: Options
    ) -> tuple[Self, Files, list[str]]:
        """Return the pipeline that writes `out`, each file's outputs, and all those outputs.

        Where numbered objects are to go into a format of rows, their table takes their place.

        Parameters
        ----------
        out, outputs
            These are as `out` and `output` are for `write`.
        options
            The options of `flowtex run`.
        """
        self = self.adapted(outputs, options)
        in_turn = outputs and not isinstance(outputs, str) and not isinstance(out, str | Path)
        files = files_for(out, list(outputs or ()) if in_turn else self.output_names(outputs))
        for path in filter(holds_rows, files):
            files[path] = [adapting.table_name(self.graph, name) for name in files[path]]
        names = list(dict.fromkeys(name for each in files.values() for name in each))
        if (graph := adapting.with_tables(self.graph, names)) is not self.graph:
            self = copy(self)  # It shares the plans that have been made.
            self.model, self._adapted = replace(self.model, graph=graph), None
        return self, files, names

    def plan(
        self, image: Any, out: str | Path | None = None, output: Outputs = None, **options: Any
    ) -> Forecast:
        """Return the passes, memory and disk that `write` would take, and what is cached.

        For a graph that has yet to be trained, they are those of training it on this image.

        Parameters
        ----------
        image, out, output, **options
            These are as for `write`. Without `out`, the output counts as a TIFF.
        """
        self, named, names = self.for_files(out or "", output, chosen := Options.of(**options))
        with session_for(chosen) as session:
            jobs = self.jobs(image, names, session, chosen)
            if self.untrained(names):
                return session.forecast(jobs[:1], passes_at_most(session, jobs[0]))
            run = Run.of_stack(session, jobs)
            files = Destinations.checked(run.jobs, named if out else None, overwrite=True)
            return session.forecast(run.jobs, files.passes(run, {}), files.needs)

    def verify(self, image: Any, **options: Any) -> None:
        """Compare tiled with whole, node by node, on the middle of an image or of its `roi`.

        It raises `FlowtexError` for the first node at fault.

        Parameters
        ----------
        image, **options
            These are as for `run`.
        """
        self = self.adapted(None, chosen := Options.of(**options))
        planes = self.planes(image, self.at_middle(image, chosen))
        images, outputs = planes[len(planes) // 2], self.graph.outputs
        aspect = aspect_for(self.model, outputs.values(), images.info, chosen)
        plan = planned(self.model, images.channels, outputs, every_node=True, aspect=aspect)
        # What a model has learned is never fitted again, and its learner may now lack inputs.
        suspects = plan.steps.keys() - {ref.name for ref in plan.trained}
        check_steps(Probe(excerpt(images), plan.trained), plan.steps.values(), suspects)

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
        # An error about the trial bands is reported only if there is no other.
        raise next((error for error in errors if not isinstance(error, BandsError)), errors[0])

    def train(
        self,
        pairs: TrainingPairs,
        *,
        classes: Classes = None,
        class_field: str | None = None,
        unlabelled: Any = None,
        holdout: bool = True,
        **options: Any,
    ) -> Self:
        """Learn from labelled images, and return this pipeline. `training` tells how it went.

        Parameters
        ----------
        pairs
            A pairs file, or a list of `(image, labels)`. A pair may have a third item, a dict of
            its own further inputs and its `mask`.
        classes
            The names of the ids from 1. By default `classes.txt` beside the pairs file has them.
        class_field
            The attribute that holds the class, where the labels are shapes.
        unlabelled
            The value or colour that means no label, where the labels leave that in doubt.
        holdout
            Whether to score the model on held-out labels. For some graphs that doubles the time.
        **options
            The options of `flowtex train`.
        """
        found, names = pairs_and_classes(pairs, classes, self.graph.inputs[1:])
        chosen = Options.of(**options)
        model = self.adapted(None, training.options_of(found[0], self.graph, chosen)).model
        self.model, self.training = training.train(
            model, found, names, class_field, unlabelled, holdout, chosen
        )
        self._plans, self._adapted = {}, {}
        return self

    def interactive(self, images: Any, **options: Any) -> Interactive:
        """Open images, to fit and look again as fast as labels are painted.

        Parameters
        ----------
        images
            One image, or a list of them.
        **options
            The options of `flowtex train`.
        """
        given = images if isinstance(images, list | tuple) else [images]
        return Interactive(self, given, options, Pipeline)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model to one file.

        Parameters
        ----------
        path
            The file's name, which ends in `.ftx`.
        overwrite
            Whether to replace a file that flowtex did not write.
        """
        if self.graph.trainable and not self.model.learned:
            raise FlowtexError(f"{self.graph.name} is not trained, so there is no model to save")
        check_model_path(path, overwrite)
        with publishing(path, str.encode, overwrite=overwrite) as draft:
            draft.write_bytes(model.to_bytes(self.model))

    def _repr_html_(self) -> str | None:
        """Show a model's inputs, classes and scores in a notebook, or else the graph's diagram."""
        if not self.model.learned or any(use.legend for use in self.graph.uses.values()):
            return None
        title = f"{self.graph.name}: a model that gives {', '.join(self.graph.outputs)}"
        return as_html([title, *card(self.model)])

    def _repr_svg_(self) -> str:
        from flowtex.view.diagram import diagram, picture

        return picture(diagram(self.check()), "svg").decode()

    def __repr__(self) -> str:
        state = "model" if self.model.learned else "graph"
        return f"<flowtex {state} {self.graph.name}: {', '.join(self.graph.outputs)}>"
