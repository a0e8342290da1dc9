"""A training set holds the labelled images, their folds, and what has been learned from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flowtex.compute.calls import Values
from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.learn import labelled
from flowtex.learn.effort import Effort
from flowtex.learn.folds import NO_FOLDS, Folds, make_folds
from flowtex.learn.labelled import LABELS, Region
from flowtex.plan.plan import Plan
from flowtex.plan.steps import GROUPS
from flowtex.run.job import Job, with_values
from flowtex.run.run import Run
from flowtex.run.session import Session

MAX_CLASSES = 1000


@dataclass(frozen=True)
class TrainingSet:
    jobs: Sequence[Job]
    effort: Effort
    regions: Sequence[Region] = ()
    folds: Folds = NO_FOLDS
    pixels: Mapping[int, int] = field(default_factory=dict)
    """The number of labelled pixels of each class."""
    legend: Legend = field(default_factory=dict)
    learned: Values = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict)
    """The cache keys of the learned values that do not depend on the labels."""

    @property
    def plan(self) -> Plan:
        return self.jobs[0].plan

    def jobs_with(self, learned: Values) -> list[Job]:
        """Return the jobs with these values, keyed so that they find what training has stored."""
        jobs = with_values(self.jobs, learned)
        return [replace(job, shared={**job.shared, **self.keys}) for job in jobs]

    def with_folds(self, plan: Plan, cells: np.ndarray, count: int) -> "TrainingSet":
        """Return this set with a new plan, and with its labelled `cells` in `count` folds."""
        folds = make_folds(cells, len(self.jobs), count, plan.aspect)
        pairs = zip(self.jobs, folds.maps, strict=True)
        jobs = [replace(job, plan=plan, supplied={GROUPS.name: groups}) for job, groups in pairs]
        return replace(self, jobs=jobs, folds=folds)


def training_set(
    session: Session,
    jobs: Sequence[Job],
    legend: Legend,
    plan_for: Callable[[tuple[int, ...]], Plan],
    effort: Effort,
) -> TrainingSet:
    """Find the jobs' labels and divide them into folds.

    `plan_for` is called with the classes that were found, and returns the plan to train.
    """
    Run(session, jobs).make([])
    regions = labelled.find_regions(session, jobs)
    pixels = labelled.pixel_counts(regions)
    _check_classes(pixels, legend, jobs)
    plan = plan_for(tuple(pixels))
    regions = labelled.limit_regions(regions, plan.graph.seed, [each.box.area for each in regions])
    cells = labelled.find_cells(session, jobs, regions)
    return TrainingSet(jobs, effort, regions, NO_FOLDS, pixels, legend).with_folds(
        plan, cells, effort.folds
    )


def _check_classes(pixels: Mapping[int, int], legend: Legend, jobs: Sequence[Job]) -> None:
    files = jobs[0].inputs[LABELS].info.name if len(jobs) == 1 else "the label images"
    if not pixels:
        raise FlowtexError(f"{files}: no valid pixel has a label.")
    if len(pixels) == 1:
        (only,) = pixels
        name = f"{only} ({legend[only].name})" if only in legend else only
        raise FlowtexError(
            f"{files}: only one class, {name}, is labelled, and training needs two or more. "
            "If 0 is a class, give --unlabelled none."
        )
    if len(pixels) > MAX_CLASSES:
        raise FlowtexError(
            f"{files}: {len(pixels):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Do the ids number objects rather than classes?"
        )
