"""Points, lines and polygons in a few flat arrays, so that millions of them take little memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


@dataclass(frozen=True)
class Shapes:
    """A path is a point, a line or a ring. The rings of a polygon are together, its shell first."""

    points: np.ndarray
    """`(point, x and y)`, path after path."""
    lengths: np.ndarray
    """The number of points in each path."""
    kinds: np.ndarray
    """`POINT`, `LINE`, `SHELL` or `HOLE` for each path."""
    owners: np.ndarray
    """The number of the feature that each path belongs to."""

    POINT, LINE, SHELL, HOLE = range(4)

    @classmethod
    def of(cls, geometries: np.ndarray) -> Self:
        """From an array of Shapely's."""
        import shapely

        members, feature = shapely.get_parts(geometries, return_index=True)
        parts, member = shapely.get_parts(members, return_index=True)  # of a collection's members
        owners, dimensions = feature[member], shapely.get_dimensions(parts)
        rings, part = shapely.get_rings(parts, return_index=True)
        thin = (dimensions < 2) & ~shapely.is_empty(parts)
        paths = np.concat([rings, parts[thin]])
        kinds = np.where(np.diff(part, prepend=-1), cls.SHELL, cls.HOLE)
        return cls(
            shapely.get_coordinates(paths),
            shapely.get_num_coordinates(paths).astype(np.int64),
            np.concat([kinds, dimensions[thin]]),
            np.concat([owners[part], owners[thin]]),
        )

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def bounds(self) -> np.ndarray:
        """The left, top, right and bottom of each path."""
        extremes = (each.reduceat(self.points, self.starts) for each in (np.minimum, np.maximum))
        return np.hstack(list(extremes))

    def only(self, chosen: np.ndarray) -> Self:
        """The paths for which `chosen` is true."""
        if chosen.all():
            return self
        points = self.points[chosen.repeat(self.lengths)]
        lengths, kinds, owners = self.lengths[chosen], self.kinds[chosen], self.owners[chosen]
        return replace(self, points=points, lengths=lengths, kinds=kinds, owners=owners)

    def with_insides(self) -> "Shapes":
        """As polygons only: a point becomes its pixel, and a line is a pixel wide."""
        thin = self.kinds < Shapes.SHELL
        if not thin.any():
            return self
        import shapely

        lines, polygons = self.only(thin), self.only(~thin)
        dots = (lines.lengths == 1).repeat(lines.lengths)
        points = np.where(dots[:, None], np.floor(lines.points) + 0.5, lines.points)
        paths = np.arange(len(lines.lengths)).repeat(lines.lengths)
        twice = 1 + dots  # A line from a point to itself has a disc around it.
        strokes = shapely.linestrings(points.repeat(twice, 0), indices=paths.repeat(twice))
        wide = Shapes.of(shapely.buffer(strokes, 0.5, quad_segs=2))
        return Shapes(
            np.concat([polygons.points, wide.points]),
            np.concat([polygons.lengths, wide.lengths]),
            np.concat([polygons.kinds, wide.kinds]),
            np.concat([polygons.owners, lines.owners[wide.owners]]),
        )
