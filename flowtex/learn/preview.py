"""Train while a user paints. This is the usual training, with lower limits and cached features."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from flowtex.compute.calls import Values
from flowtex.compute.probe import channels_of, planned
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.io.image import Class, Legend
from flowtex.learn import training
from flowtex.learn.effort import FULL, PREVIEW
from flowtex.learn.training import trained_fits
from flowtex.learn.training_set import TrainingSet, training_set
from flowtex.plan.plan import Plan
from flowtex.plan.steps import dependencies
from flowtex.run.job import Job, with_values
from flowtex.run.session import Session

ANY_CLASSES = (1, 2)
STEADY_SHARE = 0.5
"""Steady learners are fitted again once this share of a class's labels has changed."""


class Preview:
    """A preview makes quick fits while a user paints.

    The fits that need no labels are made once for a set of images, so their features stay valid.
    """

    def __init__(self, session: Session, jobs: Sequence[Job]) -> None:
        """Start from jobs that stand for the labelled images, planned for any two classes."""
        self._first = plan = jobs[0].plan
        self._unlabelled: Values = {}
        self._complete: TrainingSet | None = None
        """The last fit in which every value was learned anew."""
        self._plan = lru_cache(maxsize=8)(self._new_plan)
        if names := [name for name in trained_fits(plan) if name not in plan.following_labels]:
            plan = _for_fits(plan, names)
            given = TrainingSet([replace(job, plan=plan) for job in jobs], FULL)
            self._unlabelled = training.fit(session, given).learned

    def adjust(self, plan: Plan) -> None:
        """Go on with a plan that differs only in steps that come after all the fits."""
        self._first = plan
        self._plan.cache_clear()

    def fit(
        self, session: Session, jobs: Sequence[Job], legend: Legend, *, quick: bool
    ) -> TrainingSet:
        """Fit to the jobs' labels. If `quick`, steady values are kept however much changed."""
        plan_for = partial(self._plan, (), tuple(legend.items()))
        given, last = training_set(session, jobs, legend, plan_for, PREVIEW), self._complete
        plan = _without_steady(given.plan)
        same_classes = last and last.pixels.keys() == given.pixels.keys()
        if not (plan and last and same_classes and (quick or _are_alike(given, last))):
            return self.completed(session, given)
        # Only a learner that reads another learner's results needs cross-validation.
        folds = PREVIEW.folds if _has_stacked_learners(plan) else 1
        fitted = training.fit(session, given.with_folds(plan, given.folds.cells, folds))
        return replace(given, learned={**last.learned, **fitted.learned})

    def completed(self, session: Session, fitted: TrainingSet) -> TrainingSet:
        """Return a fit to the same labels in which the steady values are fitted anew too."""
        if self._complete is None or fitted is not self._complete:
            self._complete = training.fit(session, fitted)
        return self._complete

    def job_for(self, job: Job, outputs: Iterable[str], fitted: TrainingSet | None) -> Job:
        """Plan a job for `outputs`. Before any fit, they must not depend on the labels."""
        if fitted is None:
            return replace(job, plan=self._plan(tuple(outputs), (), ANY_CLASSES))
        names = () if set(outputs) <= fitted.plan.outputs.keys() else tuple(outputs)
        plan = self._plan(names, tuple(fitted.legend.items()), tuple(fitted.pixels))
        if unfitted := [name for name in trained_fits(plan) if Ref(name) not in fitted.learned]:
            raise FlowtexError(
                f"a preview does not fit '{plan.steps[unfitted[0]].slot.node}': it is slow to fit, "
                "or no output needs it"
            )
        return with_values([replace(job, plan=plan)], fitted.learned)[0]

    def _new_plan(
        self,
        outputs: tuple[str, ...],
        legend: tuple[tuple[int, Class], ...],
        classes: tuple[int, ...],
    ) -> Plan:
        """Plan the graph's own outputs, and any further `outputs`."""
        plan, graph = self._first, self._first.model.graph
        model, refs = replace(plan.model, legend=dict(legend)), graph.select(outputs)
        if outputs or classes != ANY_CLASSES:
            refs = {**graph.outputs, **refs}
            plan = planned(model, channels_of(plan), refs, classes, aspect=plan.aspect)
        return replace(plan, model=model, layout=self._first.layout, trained=self._unlabelled)


def _for_fits(plan: Plan, names: Iterable[str]) -> Plan:
    return replace(plan, outputs={name: Ref(name) for name in names})


@lru_cache(maxsize=4)
def _without_steady(plan: Plan) -> Plan | None:
    """Plan only the fits that are not steady, or return None if all or none of them are."""
    trained = trained_fits(plan)
    names = [name for name in trained if not plan.steps[name].steady]
    return _for_fits(plan, names) if 0 < len(names) < len(trained) else None


def _has_stacked_learners(plan: Plan) -> bool:
    above = (ref for name in trained_fits(plan) for ref in plan.steps[name].needs)
    return not dependencies(plan.steps, above).isdisjoint(trained_fits(plan))


def _are_alike(new: TrainingSet, old: TrainingSet) -> bool:
    gained: Counter[tuple[int, ...]] = Counter()
    for sign, given in (1, new), (-1, old):
        for *place, pixels in given.folds.cells.tolist():
            gained[tuple(place)] += sign * pixels
    changed: Counter[int] = Counter()
    for (*_, label), pixels in gained.items():
        changed[label] += abs(pixels)
    return all(changed[label] < STEADY_SHARE * pixels for label, pixels in old.pixels.items())
