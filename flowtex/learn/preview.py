"""Training as quickly as a user paints: the same steps, with less effort and the features kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from flowtex.compute.probe import Probe, channels_of
from flowtex.graph.graph import Ref
from flowtex.io.image import Legend
from flowtex.learn import training
from flowtex.learn.effort import PREVIEW
from flowtex.learn.training import Taught
from flowtex.learn.training_set import TrainingSet, training_set
from flowtex.plan.plan import Plan, make_plan
from flowtex.run.job import Job, with_taught
from flowtex.run.session import Session

ANY_CLASSES = (1, 2)


@dataclass(frozen=True)
class Fitted:
    given: TrainingSet
    taught: Taught


class Preview:
    """Fits that follow no labels are made once, on all the images, so that features stay valid."""

    def __init__(self, session: Session, jobs: Sequence[Job]) -> None:
        """`jobs` stand for all the images, and have a plan of no outputs."""
        self._empty = jobs[0].plan
        self._unlabelled: Taught = {}
        self._plan = lru_cache(maxsize=8)(self._new_plan)
        plan = self._new_plan((), (), ANY_CLASSES)
        fits = (name for name, fit in plan.fits.items() if fit.step.fit == "training")
        if wanted := {name: Ref(name) for name in fits if name not in plan.following_labels}:
            plan = replace(plan, outputs=wanted)
            jobs = [replace(job, plan=plan) for job in jobs]
            self._unlabelled = training.fit_unlabelled(session, jobs)

    def fit(self, session: Session, jobs: Sequence[Job], legend: Legend) -> Fitted:
        plan_for = partial(self._plan, (), tuple(legend.items()))
        given = training_set(session, jobs, legend, plan_for, PREVIEW)
        return Fitted(given, training.fit(session, given))

    def job_for(self, job: Job, outputs: Iterable[str], fitted: Fitted | None) -> Job:
        """Planned for `outputs`. Before a fit, only what follows no labels can be computed."""
        if fitted is None:
            return replace(job, plan=self._plan(tuple(outputs), (), ANY_CLASSES))
        legend, classes = tuple(fitted.given.legend.items()), tuple(fitted.given.pixels)
        names = () if set(outputs) <= fitted.given.plan.outputs.keys() else tuple(outputs)
        plan = self._plan(names, legend, classes)
        return with_taught([replace(job, plan=plan)], fitted.taught)[0]

    def _new_plan(self, outputs: tuple[str, ...], legend: tuple, classes: tuple[int, ...]) -> Plan:
        """For the graph's own outputs, and any further `outputs`."""
        model = replace(self._empty.model, legend=dict(legend))
        refs = {**model.graph.outputs, **model.graph.select(outputs)}
        plan = make_plan(model, Probe.on_noise(channels_of(self._empty), classes), refs)
        return replace(plan, classes=len(classes), trained=self._unlabelled)
