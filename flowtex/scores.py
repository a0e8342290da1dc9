"""How well predicted classes, or numbered objects, agree with the truth.

Unlabelled pixels of the truth are not scored. One that has no predicted class is wrong, unless
`mapped` leaves it out.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import Patch, Source
from flowtex.io.runs import runs

_SIDE = 1024
_BAND_PIXELS = 4_000_000
_MOST_CELLS = 10_000_000
LEAST_IOU = 0.5
"""Two objects match if their intersection is more than this share of their union. No object can
then match two others."""

Overlaps = tuple[np.ndarray, np.ndarray]
"""The distinct pairs of a predicted and a true id, packed into 64 bits, and each pair's pixel
count.
"""


def _no_ids() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Confusion:
    """A confusion matrix counts pixels by their true class and their predicted id.

    Two such tables can be added, and `Confusion()` is the empty one. Scores are fractions from 0
    to 1, or NaN where there is nothing to divide by.
    """

    truth: np.ndarray = field(default_factory=_no_ids)
    """The ids of the rows, ascending."""
    predicted: np.ndarray = field(default_factory=_no_ids)
    """The ids of the columns, ascending."""
    counts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    none: int = 0
    """The predicted id that stands for no class."""

    @staticmethod
    def of(predicted: np.ndarray, truth: np.ndarray, unlabelled: int | None = 0) -> "Confusion":
        """Count the pixels of two label images by their pair of ids.

        Parameters
        ----------
        predicted
            The predicted ids.
        truth
            The true ids, in an array of the same shape.
        unlabelled
            The id that is no class in either array, or None if every id is one.
        """
        none = -1 if unlabelled is None else unlabelled
        predicted, truth = np.asarray(predicted), np.asarray(truth)
        if predicted.shape != truth.shape:
            raise FlowtexError(
                f"the predicted labels have the shape {predicted.shape}, the truth {truth.shape}."
            )
        predicted, truth = predicted.ravel(), truth.ravel()
        starts, lengths = runs(predicted, truth)
        scored = truth[starts] != none
        return _from_pairs(truth[starts[scored]], predicted[starts[scored]], lengths[scored], none)

    def __add__(self, other: "Confusion") -> "Confusion":
        truth, predicted, counts = map(np.concat, zip(self._cells(), other._cells(), strict=True))
        return _from_pairs(truth, predicted, counts, self.none or other.none)

    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, columns = np.nonzero(self.counts)
        return self.truth[rows], self.predicted[columns], self.counts[rows, columns]

    @property
    def total(self) -> int:
        """The number of pixels that were scored."""
        return int(self.counts.sum())

    @property
    def accuracy(self) -> float:
        """The share of all pixels that are right."""
        return float(_ratio(self._true_positives().sum(), self.total))

    @property
    def purity(self) -> float:
        """The accuracy if each predicted id stood for its commonest true class."""
        best = self.counts[:, self.predicted != self.none].max(axis=0, initial=0)
        return float(_ratio(best.sum(), self.total))

    @property
    def support(self) -> dict[int, int]:
        """The number of pixels of each true class."""
        return dict(zip(self.truth.tolist(), self.counts.sum(1).tolist(), strict=True))

    @property
    def recall(self) -> dict[int, float]:
        """The share of each true class's pixels that were found."""
        return self._by_class(self.counts.sum(1))

    @property
    def precision(self) -> dict[int, float]:
        """The share of the pixels given to each class that are right, or NaN if there are none."""
        return self._by_class(self._predicted_totals())

    @property
    def iou(self) -> dict[int, float]:
        """The intersection over union of each true class."""
        return self._by_class(
            self.counts.sum(1) + self._predicted_totals() - self._true_positives()
        )

    @property
    def mean_iou(self) -> float:
        """The mean of `iou` over the classes in the truth."""
        return float(_ratio(sum(self.iou.values()), self.truth.size))

    @property
    def mean_recall(self) -> float:
        """The mean of `recall` over the classes in the truth."""
        return float(_ratio(sum(self.recall.values()), self.truth.size))

    def mapped(self) -> "Confusion":
        """Return the table without the pixels that have no predicted class."""
        truth, predicted, counts = self._cells()
        kept = predicted != self.none
        return _from_pairs(truth[kept], predicted[kept], counts[kept], self.none)

    def matching(self) -> dict[int, int]:
        """Pair the predicted ids one to one with true classes, so that most pixels are right."""
        from scipy.optimize import linear_sum_assignment

        real = self.predicted != self.none
        ids, counts = self.predicted[real], self.counts[:, real]
        rows, columns = linear_sum_assignment(counts, maximize=True)
        return dict(sorted(zip(ids[columns].tolist(), self.truth[rows].tolist(), strict=True)))

    def matched(self) -> "Confusion":
        """Return the table with its predicted ids renamed by `matching`, and the rest as `none`."""
        return self.renamed(self.matching())

    def renamed(self, ids: Mapping[int, int]) -> "Confusion":
        """Return the table with other predicted ids.

        Parameters
        ----------
        ids
            The new id for each old one. Those that it lacks become `none`.
        """
        truth, predicted, counts = self._cells()
        renamed = np.array([ids.get(n, self.none) for n in predicted.tolist()])
        return _from_pairs(truth, renamed, counts, self.none)

    def _diagonal(self) -> np.ndarray:
        return self.truth[:, None] == self.predicted

    def _true_positives(self) -> np.ndarray:
        return self.counts.sum(1, where=self._diagonal())

    def _predicted_totals(self) -> np.ndarray:
        return self._diagonal() @ self.counts.sum(0)

    def _by_class(self, totals: np.ndarray) -> dict[int, float]:
        return dict(
            zip(self.truth.tolist(), _ratio(self._true_positives(), totals).tolist(), strict=True)
        )


def _ratio(part: np.ndarray | float, whole: np.ndarray | int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(part, whole)


def _from_pairs(
    truth: np.ndarray, predicted: np.ndarray, pixels: np.ndarray, none: int
) -> Confusion:
    true_ids, rows = np.unique(truth.astype(np.int64), return_inverse=True)
    predicted_ids, columns = np.unique(predicted.astype(np.int64), return_inverse=True)
    if true_ids.size * predicted_ids.size > _MOST_CELLS:
        raise FlowtexError(
            f"{predicted_ids.size:,} predicted ids against {true_ids.size:,} true ones would make "
            f"a table of over {_MOST_CELLS:,} cells. If they number objects, add --objects."
        )
    counts = np.zeros((true_ids.size, predicted_ids.size), np.int64)
    np.add.at(counts, (rows, columns), pixels)
    return Confusion(true_ids, predicted_ids, counts, none)


def confusion(predicted: Source, truth: Source) -> Confusion:
    """Return the confusion matrix of two label images of any size. No data has the id -1 in it."""
    ours, theirs = predicted.info, truth.info
    if ours.box != theirs.box:
        raise FlowtexError(
            f"{ours.name} is {ours.width} x {ours.height} pixels, but {theirs.name} is "
            f"{theirs.width} x {theirs.height}. Score a result against labels of the same image, "
            "at the same resolution and crop."
        )
    tables = (Confusion.of(_ids(a), _ids(b), None) for a, b in _pieces(predicted, truth))
    return sum(tables, Confusion())


def _pieces(first: Source, second: Source) -> Iterator[tuple[Patch, Patch]]:
    if first.info.windowed and second.info.windowed:
        for box in first.info.box.tiles(_SIDE):
            yield first.read(box), second.read(box)
    else:
        rows = max(1, _BAND_PIXELS // first.info.width)
        for (_, one), (_, other) in zip(first.pieces(rows), second.pieces(rows), strict=True):
            yield one, other


def _ids(patch: Patch) -> np.ndarray:
    ids, signed = patch.pixels[0], np.promote_types(patch.pixels.dtype, np.int8).type
    return ids if patch.valid is None else np.where(patch.valid, ids, signed(-1))


@dataclass(frozen=True)
class ObjectScore:
    """This counts true, found and matched objects.

    Scores can be added, and an undefined ratio is NaN.
    """

    true: int = 0
    found: int = 0
    matched: int = 0
    iou_sum: float = 0.0

    @staticmethod
    def of(predicted: np.ndarray, truth: np.ndarray) -> "ObjectScore":
        """Match the objects of two label images, and count the matches.

        Parameters
        ----------
        predicted
            The objects that were found, each with a number of its own and with 0 between them.
        truth
            The true objects, numbered likewise in an array of the same shape.
        """
        return ObjectScore.of_overlaps([_overlaps(predicted, truth)])

    @staticmethod
    def of_overlaps(parts: Iterable[Overlaps]) -> "ObjectScore":
        """Return the score of one picture or volume, from all its `object_overlaps`."""
        pairs, shared = _summed(*map(np.concat, zip(*parts, strict=True)))
        ours, our_rows = np.unique(pairs >> 32, return_inverse=True)
        theirs, their_rows = np.unique(pairs & 0xFFFFFFFF, return_inverse=True)
        sizes = (np.bincount(rows, shared)[rows] for rows in (our_rows, their_rows))
        iou = shared / (sum(sizes) - shared)
        matches = iou[(iou > LEAST_IOU) & (ours[our_rows] > 0) & (theirs[their_rows] > 0)]
        true, found = int(np.count_nonzero(theirs)), int(np.count_nonzero(ours))
        return ObjectScore(true, found, len(matches), float(matches.sum()))

    def __add__(self, other: "ObjectScore") -> "ObjectScore":
        return ObjectScore(
            self.true + other.true,
            self.found + other.found,
            self.matched + other.matched,
            self.iou_sum + other.iou_sum,
        )

    @property
    def f1(self) -> float:
        return float(_ratio(2 * self.matched, self.true + self.found))

    @property
    def precision(self) -> float:
        return float(_ratio(self.matched, self.found))

    @property
    def recall(self) -> float:
        return float(_ratio(self.matched, self.true))

    @property
    def count_error(self) -> float:
        """How many more objects were found than are true, as a share of the true ones."""
        return float(_ratio(self.found - self.true, self.true))

    @property
    def mean_iou(self) -> float:
        """The mean intersection over union of the matched pairs."""
        return float(_ratio(self.iou_sum, self.matched))


def _overlaps(predicted: np.ndarray, truth: np.ndarray) -> Overlaps:
    """Count the pixels of each pair of ids in two arrays of one shape."""
    ours, theirs = np.ravel(predicted), np.ravel(truth)
    starts, lengths = runs(ours, theirs)
    return _summed(ours[starts].astype(np.uint64) << 32 | theirs[starts].astype(np.uint64), lengths)


def _summed(pairs: np.ndarray, pixels: np.ndarray) -> Overlaps:
    distinct, rows = np.unique(pairs, return_inverse=True)
    return distinct, np.bincount(rows, pixels)


def object_overlaps(predicted: Source, truth: Source) -> Iterator[Overlaps]:
    """Yield the overlaps in each piece of two images of numbered objects. No data is background."""
    for patches in _pieces(predicted, truth):
        yield _overlaps(*(_ids(patch).clip(0) for patch in patches))
