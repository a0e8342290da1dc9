"""Fit a graph to outlined blocks, and score a second fit on some blocks that were held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowtex.contract.window import Box
from flowtex.graph.graph import TRAINING_LABELS
from flowtex.io.image import Legend
from flowtex.learn import scoring, training
from flowtex.learn.effort import FULL
from flowtex.learn.findings import TrainingReport
from flowtex.learn.outlines.blocks import OutlinedBlock, objects_in
from flowtex.learn.training_set import TrainingSet
from flowtex.plan.steps import Program
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.scores import ObjectScore

FEW_OBJECTS = 50
"""Training advises outlining more objects if it has fewer than this."""
FEWEST_TO_HOLD_OUT = 12
POOR_F1 = 0.6
FOLDS = 4
"""One part in this many is held out."""


@dataclass(frozen=True, kw_only=True, repr=False)
class OutlineTraining(TrainingReport):
    """This reports on a training from outlined objects, with their number, size and score."""

    outlined: int
    used: int
    """How many of the outlined objects were learned from, within the limit on the blocks' area."""
    diameter: float
    objects: ObjectScore | None = None
    """The score of a second fit, on the objects that were held out from it."""

    def summary(self) -> list[str]:
        lines = [f"{self.outlined:,} outlined objects, typically {self.diameter:.0f} pixels across"]
        if score := self.objects:
            lines += [
                f"held-out F1: {score.f1:.1%}, holding out {self.held_as}",
                f"held-out count: {score.found:,} for {score.true:,} ({score.count_error:+.1%})",
            ]
        return lines

    def advice(self, legend: Legend) -> list[str]:
        lines = []
        if self.used < self.outlined:
            lines.append(
                f"there was room to learn from {self.used:,} of them, where they lie densest."
            )
        if self.outlined < FEW_OBJECTS:
            lines.append("these are few objects. Outline about a hundred, in several images.")
        if self.objects and self.objects.f1 < POOR_F1:
            lines.append(
                "many held-out objects are wrong. Check that every object is outlined, within the "
                "--mask if there is one. Then outline more, or try detect-deep."
            )
        return [*lines, *self.notices]


def fit_outlines(
    session: Session,
    jobs: Sequence[Job],
    blocks: Sequence[OutlinedBlock],
    diameter: float,
    holdout: bool,
) -> tuple[TrainingSet, OutlineTraining]:
    """Return the set with what is learned from all `blocks`, and the findings."""
    given = TrainingSet(jobs, FULL, blocks)
    ready = training.fit(session, given)
    readers = (fit.step for fit in given.plan.fits.values() if fit.step.near_labels)
    used = max((training.blocks_for(step, blocks) for step in readers), key=len, default=blocks)
    outlined, learned = (sum(len(block.pixels) for block in each) for each in (blocks, used))
    notices = tuple(e.attrs["notice"] for e in ready.learned.values() if "notice" in e.attrs)
    found = OutlineTraining(
        {}, {}, notices=notices, outlined=outlined, used=learned, diameter=diameter
    )
    if not (holdout and learned >= FEWEST_TO_HOLD_OUT and scoring.program_of(jobs[0])):
        return ready, found
    session.progress.note("a second fit, with some objects held out")
    kept, held = _split(blocks[: len(used)])
    trial = training.fit(session, replace(given, regions=kept))
    scores: list[ObjectScore] = []
    scoring.score_regions(session, trial.jobs_with(trial.learned), held, _score_box, scores.append)
    score = sum(scores, ObjectScore())
    is_whole = {each.image for each in kept}.isdisjoint(each.image for each in held)
    held_as = "whole images" if is_whole else "parts of the images"
    return ready, replace(found, objects=score if score.true else None, held_as=held_as)


def _split(blocks: Sequence[OutlinedBlock]) -> tuple[list[OutlinedBlock], list[OutlinedBlock]]:
    """Hold out every fourth block or, if under three have objects, a quarter of each block."""
    if sum(bool(each.pixels) for each in blocks) >= FOLDS - 1:
        kept = [each for n, each in enumerate(blocks) if n % FOLDS != 1]
        return kept, list(blocks[1::FOLDS])
    parts = [[replace(each, box=box) for box in each.box.cut(1 - 1 / FOLDS)] for each in blocks]
    return [first for first, _ in parts], [last for _, last in parts if last.box.area]


def _score_box(job: Job, program: Program, box: Box) -> ObjectScore:
    found = job.compute(program, box)[program.targets[0]].data.reshape(box.shape)
    truth, valid = job.input(TRAINING_LABELS, box), job.valid(box)
    return ObjectScore.of(objects_in(found * valid), objects_in(truth * valid))
