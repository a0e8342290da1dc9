"""`flowtex.load`, and the object that it gives."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import xarray as xr

from flowtex.api import training
from flowtex.api.binding import excerpt, job_of
from flowtex.api.drift import refuse_drift
from flowtex.api.expectations import opened_for
from flowtex.api.options import Options
from flowtex.api.run import Destination, Forecast, Run, forecast, started
from flowtex.api.session import Session, cache_for
from flowtex.contract.plugins import load_plugin
from flowtex.errors import FlowtexError, NodeError
from flowtex.graph import document, model
from flowtex.graph.flatten import flatten
from flowtex.graph.graph import Graph
from flowtex.graph.model import Model
from flowtex.io.sinks.publish import check_place, publishing
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.probe import Channels, Probe
from flowtex.plan.seams import check_steps
from flowtex.run.runner import Tally
from flowtex.run.training import Training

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
    return Pipeline(Model(flatten(document.read(document.find(graph_or_model)), params or {})))


class Pipeline:
    """A graph, trained or not. Every `**options` takes the command line's options as keywords."""

    def __init__(self, loaded: Model) -> None:
        self.model = loaded
        self.training: Training | None = None
        """What the last `train` found."""
        self._plans: dict[tuple[Any, ...], Plan] = {}

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def run(self, image: Any, outputs: Sequence[str] | None = None, **options: Any) -> xr.Dataset:
        """The outputs, or any inner nodes, as lazy Dask arrays. No pixel is read until then."""
        from flowtex.api import lazy

        chosen = Options.of(**options)
        images = opened_for(self.model, image, chosen)
        names = [outputs] if isinstance(outputs, str) else outputs or list(self.graph.outputs)
        self.require_trained(names)
        plan = self._plan(images.channels, chosen.tile, names)
        return lazy.dataset(self.model, plan, images, chosen, image)

    def write(
        self,
        image: Any,
        out: str | Path,
        output: str | None = None,
        *,
        overwrite: bool = False,
        **options: Any,
    ) -> Tally:
        """Stream the first output, or the named one, to a file whose suffix picks the format."""
        name = output or next(iter(self.graph.outputs))
        with self.start(image, [name], out, overwrite=overwrite, **options) as run:
            run.write(name, out, overwrite=overwrite)
        return run.runner.tally

    @contextmanager
    def start(
        self,
        image: Any,
        outputs: Sequence[str],
        out: str | Path | None = None,
        *,
        overwrite: bool = False,
        session: Session | None = None,
        **options: Any,
    ) -> Iterator[Run]:
        """Open a run, to write and inspect. A `session` shares one scheduler among several."""
        self.require_trained(outputs)
        with ExitStack() as stack:
            session = session or stack.enter_context(Session(Options.of(**options)))
            images = opened_for(self.model, image, session.options)
            planner = partial(self._plan, images.channels, session.options.tile)
            with started(session, self.model, images, planner, outputs, out, overwrite) as run:
                yield run

    def plan(
        self, image: Any, out: str | Path | None = None, output: str | None = None, **options: Any
    ) -> Forecast:
        """The passes, memory and disk that `write` would take, and what is cached already."""
        chosen = Options.of(**options)
        images = opened_for(self.model, image, chosen)
        name = output or next(iter(self.graph.outputs))
        plan = self._plan(images.channels, chosen.tile, [name])
        place = Destination.checked(out, plan, self.model, images, overwrite=True)
        with Session(chosen) as session, cache_for(chosen) as cache:
            return forecast(session, job_of(images, plan, self.model, cache), images.region, place)

    def vouch_for(
        self, image: Any, out: str | Path, output: str, overwrite: bool, options: Options
    ) -> None:
        """Raise now for an image or a destination that would stop a batch later."""
        images = opened_for(self.model, image, options)
        plan = self._plan(images.channels, options.tile, [output])
        Destination.checked(out, plan, self.model, images, overwrite)

    def verify(self, image: Any, **options: Any) -> None:
        """Compare tiled with whole, node by node, on the middle of an image or of its `roi`.

        Raises for the first node at fault.
        """
        chosen = Options.of(**options)
        images = opened_for(self.model, image, chosen)
        plan = make_plan(self.model, images.channels, self.graph.outputs, every_node=True)
        probe = Probe(excerpt(images), plan.frozen(self.model.learned))
        check_steps(probe, plan.steps.values(), set(plan.steps))

    def check(self) -> Plan:
        """Check every node's dims with no image at hand: for RGB or, failing that, other bands."""
        known = {name: each.channels for name, each in self.model.expects.items()}
        trials = (
            [known] if known else [dict.fromkeys(self.graph.inputs, c) for c in _TRIAL_CHANNELS]
        )
        errors = []
        for channels in trials:
            try:
                return make_plan(self.model, channels, self.graph.outputs, every_node=True)
            except (FlowtexError, NodeError) as error:
                errors.append(error)
        # A node that only objects to the made-up bands is not the mistake.
        raise next((error for error in errors if "--bands" not in str(error)), errors[0])

    def train(
        self,
        pairs: training.Pairs,
        *,
        classes: training.Classes = None,
        class_field: str | None = None,
        holdout: bool = True,
        **options: Any,
    ) -> Self:
        """Fit on a pairs file or a list of `(image, labels)`. `self.training` tells how it went.

        `classes` names the ids from 1; by default `classes.txt` beside the pairs file does.
        Without `holdout` there is no trial fit, which halves the time.
        """
        listed, names = training.listed(pairs, classes)
        self.model, self.training = training.train(
            self.model, listed, names, class_field, holdout, Options.of(**options)
        )
        self._plans.clear()
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model to one file, `*.ftx`."""
        if self.graph.trainable and not self.model.learned:
            raise FlowtexError(f"{self.graph.name} is not trained, so there is no model to save")
        check_model_path(path, overwrite)
        with publishing(path, str.encode, overwrite=overwrite) as draft:
            draft.write_bytes(model.to_bytes(self.model))

    def _plan(self, channels: Channels, tile: int | None, outputs: Sequence[str]) -> Plan:
        key = (*channels.items(), tile, *outputs)
        plan = self._plans.get(key)
        # What a notebook's node refers to may have changed since.
        if not plan or not all(node.source_digest for node in plan.nodes):
            model = self._model_for(outputs)
            plan = make_plan(model, channels, self.graph.select(outputs), tile=tile)
        self._plans[key] = plan
        return plan

    def _model_for(self, outputs: Sequence[str]) -> Model:
        """Outputs that need no labels need no training: their fits are made on the image."""
        uses = self.graph.needed_for(self.graph.select(outputs).values())
        if self.model.learned or any(use.reads_labels for use in uses):
            return self.model
        return Model(self.graph.fitted_to_image())

    def require_trained(self, outputs: Iterable[str]) -> None:
        taught = {slot.node for slot in self.model.learned}
        graph = self._model_for(list(outputs)).graph
        for use in graph.needed_for(graph.select(list(outputs)).values()):
            if use.fit == "training" and use.name not in taught:
                raise FlowtexError(
                    f"{self.graph.name} is not trained: '{use.name}' has yet to learn from labels. "
                    "Run the model that `flowtex train GRAPH --pairs FILE.csv -o MODEL.ftx` makes."
                )

    def _repr_svg_(self) -> str:
        from flowtex.view.diagram import diagram, picture

        return picture(diagram(self.check()), "svg").decode()

    def __repr__(self) -> str:
        state = "model" if self.model.learned else "graph"
        return f"<flowtex {state} {self.graph.name}: {', '.join(self.graph.outputs)}>"


def check_model_path(path: str | Path, overwrite: bool) -> None:
    if Path(path).suffix.lower() != model.SUFFIX:
        raise FlowtexError(f"{path}: a model's name ends in {model.SUFFIX}")
    check_place(path, str.encode, overwrite=overwrite)
