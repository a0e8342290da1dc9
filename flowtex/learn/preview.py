"""Training as quickly as a user paints: the same steps, with less effort and the features kept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from flowtex.compute.probe import Probe, channels_of
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.io.image import Class, Legend
from flowtex.learn import training
from flowtex.learn.effort import PREVIEW
from flowtex.learn.training import Taught
from flowtex.learn.training_set import TrainingSet, training_set
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.steps import needs
from flowtex.run.job import Job, with_taught
from flowtex.run.session import Session

ANY_CLASSES = (1, 2)
STEADY_SHARE = 0.5
"""Steady values are kept until a class has gained and lost this share of the labels that it had."""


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
        self._complete: Fitted | None = None
        """The last fit that kept nothing."""
        self._plan = lru_cache(maxsize=8)(self._new_plan)
        plan = self._new_plan((), (), ANY_CLASSES)
        if names := [name for name in _trained(plan) if name not in plan.following_labels]:
            plan = _for_fits(plan, names)
            self._unlabelled = training.fit_unlabelled(
                session, [replace(j, plan=plan) for j in jobs]
            )

    def fit(self, session: Session, jobs: Sequence[Job], legend: Legend) -> Fitted:
        plan_for = partial(self._plan, (), tuple(legend.items()))
        given, last = training_set(session, jobs, legend, plan_for, PREVIEW), self._complete
        plan = _without_steady(given.plan)
        if not (plan and last and _are_alike(given, last.given)):
            return self._fit_completely(session, given)
        # Folds are only for learners that read other learners' answers.
        folds = PREVIEW.folds if _reads_answers(plan) else 1
        return Fitted(given, last.taught | training.fit(session, given.planned(plan, folds)))

    def completed(self, session: Session, fitted: Fitted) -> Fitted:
        """With no value kept from other labels."""
        return fitted if fitted is self._complete else self._fit_completely(session, fitted.given)

    def job_for(self, job: Job, outputs: Iterable[str], fitted: Fitted | None) -> Job:
        """Planned for `outputs`. Before a fit, only what follows no labels can be computed."""
        if fitted is None:
            return replace(job, plan=self._plan(tuple(outputs), (), ANY_CLASSES))
        legend, classes = tuple(fitted.given.legend.items()), tuple(fitted.given.pixels)
        names = () if set(outputs) <= fitted.given.plan.outputs.keys() else tuple(outputs)
        plan = self._plan(names, legend, classes)
        if unfitted := [name for name in _trained(plan) if Ref(name) not in fitted.taught]:
            raise FlowtexError(
                f"a preview does not fit '{plan.steps[unfitted[0]].slot.node}': it is slow to fit, "
                "or no output needs it"
            )
        return with_taught([replace(job, plan=plan)], fitted.taught)[0]

    def _fit_completely(self, session: Session, given: TrainingSet) -> Fitted:
        self._complete = Fitted(given, training.fit(session, given))
        return self._complete

    def _new_plan(
        self,
        outputs: tuple[str, ...],
        legend: tuple[tuple[int, Class], ...],
        classes: tuple[int, ...],
    ) -> Plan:
        """For the graph's own outputs, and any further `outputs`."""
        model, layout = replace(self._empty.model, legend=dict(legend)), self._empty.layout
        refs = {**model.graph.outputs, **model.graph.select(outputs)}
        plan = make_plan(model, Probe.on_noise(channels_of(self._empty), classes), refs)
        return replace(plan, classes=len(classes), layout=layout, trained=self._unlabelled)


def _trained(plan: Plan) -> list[str]:
    return [name for name, fit in plan.fits.items() if fit.step.fit == "training"]


def _for_fits(plan: Plan, names: Iterable[str]) -> Plan:
    return replace(plan, outputs={name: Ref(name) for name in names})


@lru_cache(maxsize=4)
def _without_steady(plan: Plan) -> Plan | None:
    """For the fits that must follow every stroke. None unless some must, and others need not."""
    trained = _trained(plan)
    names = [name for name in trained if not plan.steps[name].steady]
    return _for_fits(plan, names) if 0 < len(names) < len(trained) else None


def _reads_answers(plan: Plan) -> bool:
    above = (ref for name in _trained(plan) for ref in plan.steps[name].needs)
    return not needs(plan.steps, above).isdisjoint(_trained(plan))


def _are_alike(new: TrainingSet, old: TrainingSet) -> bool:
    if new.pixels.keys() != old.pixels.keys():
        return False
    gained: Counter[tuple[int, ...]] = Counter()
    for sign, given in (1, new), (-1, old):
        for *place, pixels in given.folds.cells.tolist():
            gained[tuple(place)] += sign * pixels
    changed: Counter[int] = Counter()
    for (*_, label), pixels in gained.items():
        changed[label] += abs(pixels)
    return all(changed[label] < STEADY_SHARE * pixels for label, pixels in old.pixels.items())
