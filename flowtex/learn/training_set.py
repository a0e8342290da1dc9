"""Labelled images made ready for training: planned for their classes, and dealt into folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from flowtex.compute.probe import Probe, channels_of
from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.learn import labelled
from flowtex.learn.effort import Effort
from flowtex.learn.folds import Folds, make_folds
from flowtex.learn.labelled import Region
from flowtex.plan.plan import Plan, make_plan
from flowtex.run import passes
from flowtex.run.job import Job
from flowtex.run.session import Session

MAX_CLASSES = 1000


@dataclass(frozen=True)
class TrainingSet:
    jobs: Sequence[Job]
    regions: Sequence[Region]
    folds: Folds
    pixels: Mapping[int, int]
    """Labelled pixels by class id."""
    legend: Legend
    effort: Effort

    @property
    def plan(self) -> Plan:
        return self.jobs[0].plan

    def planned(self, plan: Plan, folds: int) -> "TrainingSet":
        """For another plan of the same classes, in another number of folds."""
        dealt = make_folds(self.folds.cells, len(self.jobs), folds)
        return replace(self, jobs=_grouped(self.jobs, plan, dealt), folds=dealt)


def training_set(
    session: Session,
    jobs: Sequence[Job],
    legend: Legend,
    plan_for: Callable[[tuple[int, ...]], Plan],
    effort: Effort,
) -> TrainingSet:
    """`jobs` have the labels, and a plan of no outputs: the real one depends on the classes."""
    copying = [each for job in jobs for each in passes.passes_of(job)]
    session.admit(session.forecast(jobs[0], copying), jobs)
    regions = labelled.find_regions(session, jobs)
    pixels = labelled.pixel_counts(regions)
    _check_classes(pixels, legend, jobs)
    plan = plan_for(tuple(pixels))
    regions = labelled.bounded(regions, plan.graph.seed, [each.box.area for each in regions])
    folds = make_folds(labelled.find_cells(session, jobs, regions), len(jobs), effort.folds)
    return TrainingSet(_grouped(jobs, plan, folds), regions, folds, pixels, legend, effort)


def _grouped(jobs: Sequence[Job], plan: Plan, folds: Folds) -> list[Job]:
    return [
        replace(job, plan=plan, groups=each) for job, each in zip(jobs, folds.maps, strict=True)
    ]


def plan_for_classes(empty: Plan, classes: tuple[int, ...]) -> Plan:
    plan = make_plan(empty.model, Probe.on_noise(channels_of(empty), classes), empty.graph.outputs)
    return replace(plan, classes=len(classes), layout=empty.layout)


def _check_classes(pixels: Mapping[int, int], legend: Legend, jobs: Sequence[Job]) -> None:
    files = jobs[0].labels.info.name if len(jobs) == 1 and jobs[0].labels else "the label images"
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
