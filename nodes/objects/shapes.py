"""The columns that describe an object's size, place and shape, from its sums and moments."""

from collections.abc import Iterator

import numpy as np

from flowtex import Ruler

_AT_ONCE = 2**16
Columns = dict[str, np.ndarray]


def of_areas(sums: Columns, ruler: Ruler) -> Columns:
    """Describe objects in a picture, as ellipses with the same second moments.

    `sums` has each object's `size` and `border`, and in pixels its centroid, `y` and `x`, and the
    covariances `yy`, `yx` and `xx`.
    """
    major, minor, stretch = np.empty((3, len(sums["y"])))
    for some, spread in _covariances(sums, "yx"):
        steps = ruler.steps(sums["y"][some], sums["x"][some])
        metric = steps.swapaxes(-1, -2) @ steps
        solid = spread + np.eye(2) / 12  # With each pixel's own square, so that none is a point.
        major[some], minor[some] = _ellipse_axes(spread @ metric)
        stretch[some] = _girth(*_ellipse_axes(solid @ metric)) / _girth(*_ellipse_axes(solid))
    roundness = np.divide(minor, major, np.ones(len(major)), where=major > 0)
    return {
        "area": sums["size"],
        "diameter": np.sqrt(4 * sums["size"] / np.pi),
        "perimeter": sums["border"] * stretch,
        **dict(zip("yx", ruler.places(sums["y"], sums["x"]), strict=True)),
        "major_axis": major,
        "minor_axis": minor,
        "eccentricity": np.sqrt(1 - roundness**2),
    }


def of_volumes(sums: Columns, ruler: Ruler) -> Columns:
    """Describe objects in a volume, as ellipsoids. `sums` also has the moments along z."""
    major, minor, pixel = np.empty((3, len(sums["y"])))
    for some, spread in _covariances(sums, "zyx"):
        steps = ruler.steps(sums["y"][some], sums["x"][some])
        metric = np.zeros(spread.shape)
        metric[:, 0, 0], metric[:, 1:, 1:] = (ruler.spacing or 1) ** 2, steps.mT @ steps
        root = np.linalg.cholesky(metric)
        variances = np.linalg.eigvalsh(root.mT @ spread @ root).clip(0)
        minor[some], _, major[some] = np.sqrt(20 * variances).T
        pixel[some] = root[:, 1, 1] * root[:, 2, 2]
    return {
        "volume": sums["size"],
        "diameter": np.cbrt(6 * sums["size"] / np.pi),
        "surface": sums["border"] * pixel,
        "z": sums["z"] * (ruler.spacing or 1),
        **dict(zip("yx", ruler.places(sums["y"], sums["x"]), strict=True)),
        "major_axis": major,
        "minor_axis": minor,
    }


def _covariances(sums: Columns, axes: str) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the objects' covariance matrices a few at a time, since they take much memory."""
    for start in range(0, len(sums["y"]), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        yield some, np.array([[sums[max(a + b, b + a)][some] for b in axes] for a in axes]).T


def _ellipse_axes(spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return four times the roots of the two eigenvalues."""
    (a, b), (c, d) = spread.T
    mean, apart = (a + d) / 2, np.sqrt(np.maximum(((a - d) / 2) ** 2 + b * c, 0))
    return 4 * np.sqrt(mean + apart), 4 * np.sqrt(np.maximum(mean - apart, 0))


def _girth(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Return a number in proportion to an ellipse's perimeter, after Ramanujan."""
    return 3 * (major + minor) - np.sqrt((3 * major + minor) * (major + 3 * minor))
