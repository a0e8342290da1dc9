"""Compute the columns for an object's size, place and shape, from its sums and moments."""

from collections.abc import Iterator

import numpy as np

from flowtex import Ruler
from flowtex_nodes.objects.runs import Columns

_AT_ONCE = 2**16


def length_matrices(ruler: Ruler, row: np.ndarray, column: np.ndarray, axes: int) -> np.ndarray:
    """Return, for each place, the upper triangular matrix that gives steps in pixels their lengths.

    With three `axes`, the first is z. With pixels that are not skewed, the matrix is diagonal.
    """
    steps = ruler.steps(row, column)
    metric = steps.mT @ steps
    down = np.sqrt(metric[..., 0, 0])
    skew = metric[..., 0, 1] / np.where(down > 0, down, 1)
    found = np.zeros((len(row), axes, axes))
    found[:, 0, 0] = ruler.spacing or 1
    found[:, -2, -2], found[:, -2, -1] = down, skew
    found[:, -1, -1] = np.sqrt((metric[..., 1, 1] - skew**2).clip(0))
    return found


def planar_columns(sums: Columns, ruler: Ruler) -> Columns:
    """Describe objects in a picture, as ellipses with the same second moments.

    `sums` has each object's `size` and `border`, and in pixels its centroid, `y` and `x`, and the
    covariances `yy`, `yx` and `xx`.
    """
    major, minor, stretch, angle = (np.empty(len(sums["y"])) for _ in range(4))
    for some, spread in _covariances(sums, "yx"):
        space = length_matrices(ruler, sums["y"][some], sums["x"][some], 2)
        solid = spread + np.eye(2) / 12  # With each pixel's own square, so that none is a point.
        major[some], minor[some] = _ellipse_axes(placed := space @ spread @ space.mT)
        perimeters = (
            ellipse_perimeter(*_ellipse_axes(each)) for each in (space @ solid @ space.mT, solid)
        )
        stretch[some], angle[some] = np.divide(*perimeters), _orientations(placed)
    roundness = np.divide(minor, major, np.ones(len(major)), where=major > 0)
    return {
        "area": sums["size"],
        "diameter": np.sqrt(4 * sums["size"] / np.pi),
        "perimeter": sums["border"] * stretch,
        **dict(zip("yx", ruler.places(sums["y"], sums["x"]), strict=True)),
        "major_axis": major,
        "minor_axis": minor,
        "eccentricity": np.sqrt(1 - roundness**2),
        "_orientation": angle,
    }


def volume_columns(sums: Columns, ruler: Ruler) -> Columns:
    """Describe objects in a volume, as ellipsoids. `sums` also has the moments along z."""
    major, minor, pixel = (np.empty(len(sums["y"])) for _ in range(3))
    for some, spread in _covariances(sums, "zyx"):
        space = length_matrices(ruler, sums["y"][some], sums["x"][some], 3)
        variances = np.linalg.eigvalsh(space @ spread @ space.mT).clip(0)
        minor[some], _, major[some] = np.sqrt(20 * variances).T
        pixel[some] = space[:, 1, 1] * space[:, 2, 2]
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
    """Return the major and minor axes of the ellipses that have these covariance matrices."""
    (a, b), (c, d) = spread.T
    mean, apart = (a + d) / 2, np.sqrt(np.maximum(((a - d) / 2) ** 2 + b * c, 0))
    return 4 * np.sqrt(mean + apart), 4 * np.sqrt(np.maximum(mean - apart, 0))


def _orientations(spread: np.ndarray) -> np.ndarray:
    """Return the angle from the y axis to the major axis, towards x, from -pi/2 to pi/2.

    Rounding must not decide the angle of a symmetric object. A round one gets scikit-image's -pi/4.
    """
    (yy, yx), (_, xx) = spread.T
    skew, excess = (np.where(abs(each) > 1e-10 * (yy + xx), each, 0) for each in (2 * yx, yy - xx))
    return np.where((skew == 0) & (excess == 0), -np.pi / 4, np.arctan2(skew, excess) / 2)


def ellipse_perimeter(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Return Ramanujan's estimate of an ellipse's perimeter, without its constant factor."""
    return 3 * (major + minor) - np.sqrt((3 * major + minor) * (major + 3 * minor))
