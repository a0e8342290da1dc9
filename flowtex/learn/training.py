"""Fit a graph's `fit: training` nodes, by a run that reads the images where they are labelled."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.graph.graph import Ref
from flowtex.learn import examples, labelled, scoring
from flowtex.learn.effort import FULL
from flowtex.learn.labelled import Region, Selection
from flowtex.learn.training_set import TrainingSet
from flowtex.plan.fits import TABLE_BYTES, Fit, Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.stages import FIT_TILE_BYTES, SMALL_PIXELS
from flowtex.plan.steps import GROUPS, Step, dependencies, extent
from flowtex.run import fitting, passes, sampling
from flowtex.run.job import Job, largest_of, with_shared_fits
from flowtex.run.passes import JobBoxes, Pass
from flowtex.run.run import Run
from flowtex.run.session import Session

FEWEST_IMAGES = 3
"""An image is sampled whole only if the limit leaves room for this many images, or for all."""


def fit(session: Session, given: TrainingSet, held: Selection | None = None) -> TrainingSet:
    """Return the set with what is learned from its labels, less those that are `held` out."""
    jobs = [labelled.holding_out(job, held) for job in given.jobs] if held else given.jobs
    run = TrainingRun(session, replace(given, jobs=jobs)).make()
    job, free = run.jobs[0], set(run.together).difference(given.plan.following_labels)
    learned = {Ref(name): job.values[Ref(name)] for name in run.together}
    return replace(given, learned=learned, keys={name: job.shared[name] for name in free})


def passes_at_most(session: Session, job: Job) -> list[Pass]:
    """List the passes of training on an image, at their largest for any labels and classes."""
    blocks = extent(job.shape).tiles(labelled.SIDE, sampling.SLAB)
    given = TrainingSet([job], FULL, [Region(0, block, {}) for block in blocks])
    listed = TrainingRun(session, given).passes()
    widest = [replace(p, peak=max(p.peak, int(FIT_TILE_BYTES))) if p.size else p for p in listed]
    if job.plan.graph.learns_objects:
        return widest
    return [*widest, Pass("learning any number of classes", None, 1, TABLE_BYTES)]


def blocks_for(step: Step, blocks: Sequence[Region]) -> Sequence[Region]:
    """Return as many of the first outlined blocks as a reduce `near_labels` has room for."""
    cells = np.cumsum([each.box.coarsened(*step.grid_of()).area for each in blocks])
    return blocks[: max(int(np.count_nonzero(cells <= step.near_labels)), 1)]


def trained_fits(plan: Plan) -> list[str]:
    return [name for name, fit in plan.fits.items() if fit.step.fit == "training"]


class TrainingRun(Run):
    """This run fits a graph to the labelled images, and to those that `@augment` nodes make."""

    def __init__(self, session: Session, given: TrainingSet) -> None:
        names = trained_fits(plan := given.plan)
        _refuse_values_of_one_image(plan, names)
        # A fit's key must cover everything that decides its samples, and not only the rasters that
        # it reads. For a fit to labels that is the whole graph, since learners share tables and any
        # `@augment` node adds images.
        labels = [[job.keys[labelled.LABELS], job.keys[GROUPS.name]] for job in given.jobs]
        code = [[use.node.fingerprint, use.assets] for use in plan.graph.uses.values()]
        places = [[each.image, str(each.box)] for each in given.regions]
        picking = digest(given.effort, labels, places, plan.graph.as_data(), code)
        more = {name: picking if name in plan.following_labels else given.effort for name in names}
        super().__init__(session, with_shared_fits(given.jobs, names, more), names, quiet=True)
        self.given, self._made_up = given, list[Region]()

    def passes(self, wanted: Iterable[Ref] | None = None) -> list[Pass]:
        listed, job = super().passes(wanted or map(Ref, self.together)), largest_of(self.jobs)
        if self.given.regions and examples.augmenters(job):
            making_up = Pass(
                "making up examples", self._make_up, 1, 0, held=examples.held_bytes(job)
            )
            listed.insert(len(passes.copy_passes(self.jobs)), making_up)
        if self.given.regions and (program := scoring.program_of(job)):
            size = passes.size_of([(each.image, each.box) for each in self.given.regions])
            size = passes.piece_size(job, program, size)
            peak = passes.task_bytes(job, program, size, making=True)
            listed.append(Pass("scoring", None, len(self.given.regions), peak, size=size))
        return listed

    def knows(self, fit: Fit) -> bool:
        return False  # The augmented images do not exist yet, and will lack the value.

    def title(self, work: Sampling | Fit) -> str:
        if isinstance(work, Sampling):
            what = {"labels": "the labels", "anywhere": "the images", "image": "each image"}
            return f"sampling {what[work.step.source]}"
        if work.step.op == "reduce":
            return "gathering examples" if work.step.near_labels else "measuring the images"
        of_labels = work.count and work.step.source == "labels"
        return "learning the classes" if of_labels else "fitting to the images"

    def windows(self, work: Sampling | Fit, jobs: Sequence[Job]) -> JobBoxes:
        real, cells = self.given.jobs, self.given.folds.cells
        if isinstance(work, Sampling):
            if work.step.source == "labels":
                return [(each.image, each.box) for each in self._regions(work)]
            if work.step.source == "anywhere":
                return [stratum.first_block for stratum in self._strata()]
        elif work.step.near_labels and self.plan.graph.learns_objects:
            return [(each.image, each.box) for each in blocks_for(work.step, self.given.regions)]
        elif work.step.near_labels and len(cells):
            return examples.blocks_with_labels(real, cells, work.step.near_labels)
        elif work.step.near_labels:
            return [(0, box) for box in extent(real[0].shape).tiles(examples.BLOCK_SIDE)]
        return super().windows(work, jobs[: len(real)])

    def points(self, work: Sampling, jobs: Sequence[Job]) -> tuple[np.ndarray, JobBoxes]:
        if work.step.source == "image":
            return super().points(work, jobs)
        if work.step.source == "anywhere":
            count = min(self.given.effort.samples or work.count, work.count)
            return fitting.pick_points(self.session, jobs, self._strata(), count)
        # Each class's real and made-up pixels take turns, so that neither crowds the other out.
        real, kinds = self._regions(work), []
        for turn, regions in enumerate((real, self._made_up)):
            points = self._picked(regions, work.count, unlabelled=False)
            points["hash"] = 2 * sampling.ranks(points) + turn
            points["piece"] += turn * len(real)
            kinds.append(points)
        points = np.concatenate(kinds)
        places = sampling.ranks(points)
        wanted = places < work.count
        # A preview keeps these samples, in case the next fit has fewer augmented ones.
        if self.plan.layout.keeps_features:
            wanted |= points["piece"] < len(real)
        points = points[wanted][np.argsort(places[wanted], kind="stable")]
        if work.unlabelled:
            points = np.concatenate([points, self._picked(real, work.unlabelled, unlabelled=True)])
        return points, [(each.image, each.box) for each in (*real, *self._made_up)]

    def _compute_values(
        self, fits: Sequence[Fit], jobs: Sequence[Job], title: str
    ) -> dict[Ref, Any]:
        """Fit as usual, except that a reduce with `near_labels` reads no held-out predictions."""
        step = fits[0].step
        if step.near_labels and step.node and not step.node.takes_groups:
            known = list(jobs[0].values)
            jobs = [labelled.without_groups(job) for job in jobs[: len(self.given.jobs)]]
            Run(self.session, jobs, quiet=True).make(known)
        return super()._compute_values(fits, jobs, title)

    def _make_up(self) -> None:
        real = list(self.jobs)
        self.jobs += examples.augmented_jobs(
            self.session, real, self.given.folds, self.given.effort
        )
        self._made_up = labelled.find_regions(self.session, self.jobs, len(real))

    def _regions(self, work: Sampling) -> Sequence[Region]:
        """Return the labelled regions that a table samples. Steady learners may get only some."""
        given = self.given
        most = given.effort.steady_pixels
        if most is None or not all(step.steady for step in work.learners):
            return given.regions
        images, margin = [extent(job.shape) for job in given.jobs], given.effort.margin
        areas = [(each.box.grown(margin) & images[each.image]).area for each in given.regions]
        seed, each_class = given.plan.graph.seed, most // len(given.pixels)
        return labelled.limit_regions(given.regions, seed, areas, each_class, most)

    def _strata(self) -> list[sampling.Stratum]:
        """Return the strata from which learners with `anywhere` are sampled."""
        effort, shapes = self.given.effort, [job.shape for job in self.given.jobs]
        pixels = effort.anywhere_pixels
        small = min(SMALL_PIXELS, pixels // min(len(shapes), FEWEST_IMAGES))
        return sampling.spread_strata(shapes, pixels, small, effort.anywhere_side, effort.margin)

    def _picked(self, regions: Sequence[Region], count: int, *, unlabelled: bool) -> np.ndarray:
        peak, shared = labelled.reading_bytes(self.jobs[0]), (self.jobs, count, unlabelled)
        return sampling.lowest_hashes(self.session.map("", _pick, shared, regions, peak), count)


def _pick(jobs: Sequence[Job], count: int, unlabelled: bool, region: Region) -> np.ndarray:
    """Return candidates from a region's labels, or from the pixels between them. This is a task."""
    job = jobs[region.image]
    labels = labelled.labels_in(job, region.box)
    if unlabelled:
        labels = (job.valid(region.box) & (labels == 0)).astype(np.uint8)
    points = sampling.points_in(region.box, labels, count, job.plan.graph.seed, region.image)
    points["label"] *= not unlabelled
    return points


def _refuse_values_of_one_image(plan: Plan, trained: Sequence[str]) -> None:
    for fit in (plan.fits[name] for name in trained if plan.fits[name].count):
        above = dependencies(plan.steps, fit.values, [*plan.trained, *map(Ref, trained)])
        for other in (plan.steps[name] for name in sorted(above)):
            if other.fit == "image" and fit.step.use:
                raise fit.step.use.mistake(
                    f"it is fitted once in training, but reads the value of '{other.slot.node}', "
                    "which differs by image. Give that node `fit: training`."
                )
