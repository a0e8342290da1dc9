"""Scoring a graph's first output, and its confidence, on training labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from flowtex.learn import labelled
from flowtex.learn.labelled import Region, Selection
from flowtex.plan.steps import Program
from flowtex.run import passes
from flowtex.run.job import Job, largest_of
from flowtex.run.session import Session
from flowtex.scores import Confusion

CONFIDENCE = "confidence"
"""The name of the output that is taken for the chance that a label is right."""
BINS = 10


@dataclass
class Score:
    table: Confusion = field(default_factory=Confusion)
    mapped: Counter[int] = field(default_factory=Counter)
    """Pixels by predicted class, in and around the labels."""
    excess: dict[int, np.ndarray] = field(default_factory=dict)
    """By true class, for each tenth of confidence: its sum, less the number of right pixels."""

    def add(self, other: "Score") -> None:
        self.table += other.table
        self.mapped += other.mapped
        for label, excess in other.excess.items():
            self.excess[label] = self.excess.get(label, 0) + excess

    @property
    def calibration_error(self) -> float | None:
        """The mean gap between confidence and accuracy, each class counting as it is mapped."""
        support = self.table.support
        if not (total := sum(self.mapped[label] for label in self.excess)):
            return None
        excess = [self.mapped[n] / support[n] * each for n, each in self.excess.items()]
        return float(np.abs(np.sum(excess, axis=0)).sum() / total)


def can_score(job: Job) -> bool:
    output = job.plan.specs.get(next(iter(job.plan.outputs.values())))
    return bool(output and output.labels and output.stride == 1)


def program_of(job: Job) -> tuple[Program, int]:
    """What is scored, and the side of the windows that it is run on."""
    outputs, specs = job.plan.outputs, job.plan.specs
    targets = list(outputs.values())[:1]
    if (ref := outputs.get(CONFIDENCE)) and (specs[ref].planes, specs[ref].stride) == (1, 1):
        targets.append(ref)
    program = job.plan.program_for(targets)
    return program, passes.piece_side(job, program, labelled.SIDE)


def score(session: Session, jobs: Sequence[Job], regions: Sequence[Region], on: Selection) -> Score:
    largest = largest_of(jobs)
    program, side = program_of(largest)
    regions = [region for region in regions if on.classes & region.pixels.keys()]
    for image in sorted({region.image for region in regions}):
        session.prepare(jobs[image], program)
    peak = passes.task_bytes(largest, program, side, making=True)
    total = Score()
    for part in session.map("scoring", _score_region, (jobs, program, side, on), regions, peak):
        total.add(part)
    return total


def _score_region(
    jobs: Sequence[Job], program: Program, side: int, on: Selection, region: Region
) -> Score:
    job, total = jobs[region.image], Score()
    for box in region.box.tiles(side):
        truth = labelled.labels_in(job, box)
        if not (scored := on.mask(job, box, truth)).any():
            continue
        made = job.compute(program, box)
        predicted, *confidence = (made[ref].data.reshape(box.shape) for ref in program.targets)
        labels, counts = np.unique(predicted, return_counts=True)
        truth, predicted = truth[scored], predicted[scored]
        part = Score(
            Confusion.of(predicted, truth),
            Counter(dict(zip(labels.tolist(), counts.tolist(), strict=True))),
        )
        if confidence:
            part.excess = _excess(confidence[0][scored], predicted, truth)
        total.add(part)
    return total


def _excess(
    confidence: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> dict[int, np.ndarray]:
    classes, index = np.unique(truth, return_inverse=True)
    tenths = np.clip(confidence * BINS, 0, BINS - 1).astype(int)
    sums = np.bincount(
        index * BINS + tenths, confidence - (predicted == truth), len(classes) * BINS
    )
    return dict(zip(classes.tolist(), sums.reshape(-1, BINS), strict=True))
