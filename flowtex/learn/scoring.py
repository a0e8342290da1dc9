"""Score a graph's first output, and its confidence, on the training labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from flowtex.contract.window import Box
from flowtex.learn import labelled
from flowtex.learn.labelled import Region, Selection
from flowtex.plan.steps import Program
from flowtex.run.job import Job
from flowtex.run.run import Run
from flowtex.run.session import Session
from flowtex.scores import Confusion

Result = TypeVar("Result")
CONFIDENCE = "confidence"
"""An output of this name is taken to be the chance that a label is right."""
BINS = 10


@dataclass
class Score:
    table: Confusion = field(default_factory=Confusion)
    mapped: Counter[int] = field(default_factory=Counter)
    """The number of pixels of each predicted class, in and around the labels."""
    excess: dict[int, np.ndarray] = field(default_factory=dict)
    """The summed confidence less the number of correct pixels, by true class and confidence bin."""

    def add(self, other: "Score") -> None:
        self.table += other.table
        self.mapped += other.mapped
        for label, excess in other.excess.items():
            self.excess[label] = self.excess.get(label, 0) + excess

    @property
    def calibration_error(self) -> float | None:
        """The mean gap between confidence and accuracy. Classes are weighted by mapped area."""
        support = self.table.support
        if not (total := sum(self.mapped[label] for label in self.excess)):
            return None
        excess = [self.mapped[n] / support[n] * each for n, each in self.excess.items()]
        return float(np.abs(np.sum(excess, axis=0)).sum() / total)


def program_of(job: Job) -> Program | None:
    """Return the program for the first output and its confidence, or None if it is no label map."""
    outputs, specs = job.plan.outputs, job.plan.specs
    targets = list(outputs.values())[:1]
    if not ((first := specs.get(targets[0])) and first.labels and first.cell == (1, 1)):
        return None
    if (ref := outputs.get(CONFIDENCE)) and (specs[ref].planes, specs[ref].cell) == (1, (1, 1)):
        targets.append(ref)
    return job.plan.program_for(targets)


def score_regions(
    session: Session,
    jobs: Sequence[Job],
    regions: Sequence[Region],
    task: Callable[[Job, Program, Box], Result],
    take: Callable[[Result], object],
) -> None:
    """Run `task` on each region with the result of `program_of`, and hand its score to `take`."""
    numbers = {image: n for n, image in enumerate(sorted({region.image for region in regions}))}
    run = Run(session, [jobs[image] for image in numbers], quiet=True)
    windows = [(numbers[region.image], region.box) for region in regions]
    program = program_of(run.jobs[0])
    assert program
    run.execute_over("scoring", program, task, windows, take)


def score(session: Session, jobs: Sequence[Job], regions: Sequence[Region], on: Selection) -> Score:
    regions = [region for region in regions if on.classes & region.pixels.keys()]
    score_regions(session, jobs, regions, partial(_score_box, on), (total := Score()).add)
    return total


def _score_box(on: Selection, job: Job, program: Program, box: Box) -> Score:
    truth = labelled.labels_in(job, box, on)
    if not (scored := truth > 0).any():
        return Score()
    made = job.compute(program, box)
    predicted, *confidence = (made[ref].data.reshape(box.shape) for ref in program.targets)
    labels, counts = np.unique(predicted, return_counts=True)
    truth, predicted = truth[scored], predicted[scored]
    mapped = Counter(dict(zip(labels.tolist(), counts.tolist(), strict=True)))
    excess = _excess(confidence[0][scored], predicted, truth) if confidence else {}
    return Score(Confusion.of(predicted, truth), mapped, excess)


def _excess(
    confidence: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> dict[int, np.ndarray]:
    classes, index = np.unique(truth, return_inverse=True)
    tenths = np.clip(confidence * BINS, 0, BINS - 1).astype(int)
    sums = np.bincount(
        index * BINS + tenths, confidence - (predicted == truth), len(classes) * BINS
    )
    return dict(zip(classes.tolist(), sums.reshape(-1, BINS), strict=True))
