"""Place an acyclic graph's vertices in rows, so that edges run downwards and seldom cross."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Point = tuple[float, float]
Edge = tuple[Hashable, Hashable]

_BESIDE, _BELOW = 12.0, 18.0
"""The gaps between vertices."""
_SWEEPS = 12


@dataclass(frozen=True)
class Arrangement:
    size: Point
    centres: Mapping[Hashable, Point]
    routes: Mapping[Edge, list[Point]]
    """Each edge runs from the foot of one vertex to the head of another, and bends only between
    rows."""


@dataclass(frozen=True)
class _Lane:
    """A lane is the place where all the edges from one vertex pass through a row together."""

    source: Hashable
    row: int


def lay_out(sizes: Mapping[Hashable, Point], edges: Sequence[Edge]) -> Arrangement:
    """Place the vertices and route the edges.

    `sizes` has each vertex's width and height, and must list a vertex after those that lead to it.
    """
    row_of = _rows(list(sizes), edges)
    chains = {
        (a, b): [a, *(_Lane(a, row) for row in range(row_of[a] + 1, row_of[b])), b]
        for a, b in edges
    }
    links = list(dict.fromkeys(itertools.chain(*map(itertools.pairwise, chains.values()))))
    row_of |= {lane: lane.row for _, lane in links if isinstance(lane, _Lane)}
    rows: list[list[Hashable]] = [[] for _ in range(max(row_of.values()) + 1)]
    for vertex, row in row_of.items():
        rows[row].append(vertex)
    above, below = defaultdict(list), defaultdict(list)
    for a, b in links:
        above[b].append(a)
        below[a].append(b)

    extent = defaultdict(lambda: (0.0, 0.0), sizes)
    rows = _order_rows(rows, above, below)
    x = _x_positions(rows, {vertex: extent[vertex][0] for vertex in row_of}, above, below)
    heights = np.array([max(extent[vertex][1] for vertex in row) for row in rows])
    # Edges that travel far sideways need more room to bend in.
    swings = [max((abs(x[v] - x[u]) for v in row for u in above[v]), default=0) for row in rows]
    feet = np.cumsum(heights + _BELOW + np.minimum(np.array(swings) / 10, 30))
    y = {vertex: float(feet[row] - heights[row] / 2) for vertex, row in row_of.items()}

    def route(chain: list[Hashable]) -> list[Point]:
        points = [(x[v], y[v] + side * heights[row_of[v]] / 2) for v in chain for side in (-1, 1)]
        first, last = chain[0], chain[-1]
        points[0] = x[first], y[first] + extent[first][1] / 2
        points[-1] = x[last], y[last] - extent[last][1] / 2
        return points

    width = max(x[vertex] + extent[vertex][0] / 2 for vertex in x) + _BESIDE
    centres = {vertex: (x[vertex], y[vertex]) for vertex in sizes}
    routes = {edge: route(chain) for edge, chain in chains.items()}
    return Arrangement((width, float(feet[-1]) + _BELOW), centres, routes)


def _rows(order: list[Hashable], edges: Sequence[Edge]) -> dict[Hashable, int]:
    """Give each vertex the highest row that its edges allow.

    Sources, and vertices that only sources lead to, are then moved down to just above the first
    vertex that reads them.
    """
    before, after = defaultdict(list), defaultdict(list)
    for a, b in edges:
        before[b].append(a)
        after[a].append(b)
    row: dict[Hashable, int] = {}
    for vertex in order:
        row[vertex] = max((row[each] + 1 for each in before[vertex]), default=0)
    for vertex in reversed(order):
        if after[vertex] and not any(before[each] for each in before[vertex]):
            row[vertex] = min(row[each] for each in after[vertex]) - 1
    return row


def _order_rows(
    rows: list[list[Hashable]], above: Mapping[Hashable, list], below: Mapping[Hashable, list]
) -> list[list[Hashable]]:
    """Sweep down and up, sorting each row by where its neighbours are, and keep the best order."""
    place = {vertex: index / len(row) for row in rows for index, vertex in enumerate(row)}

    def crossings(candidate: list[list[Hashable]]) -> int:
        index = {vertex: n for row in candidate for n, vertex in enumerate(row)}
        total = 0
        for row in candidate[1:]:
            top, foot = np.array([(index[u], index[v]) for v in row for u in above[v]]).T
            total += int(((top[:, None] < top) & (foot[:, None] > foot)).sum())
        return total

    tried = []
    for sweep in range(_SWEEPS):
        pull = below if sweep % 2 else above
        for row in rows[:: -1 if sweep % 2 else 1]:
            row.sort(key=lambda v: sum(place[u] for u in pull[v] or [v]) / len(pull[v] or [v]))
            place |= {vertex: (index + 0.5) / len(row) for index, vertex in enumerate(row)}
        tried.append([row.copy() for row in rows])
    return min(tried, key=crossings)


def _x_positions(
    rows: list[list[Hashable]],
    widths: Mapping[Hashable, float],
    above: Mapping[Hashable, list],
    below: Mapping[Hashable, list],
) -> dict[Hashable, float]:
    """Move each vertex towards its neighbours, as far as the others in its row allow."""
    from scipy.optimize import isotonic_regression

    x = dict.fromkeys(widths, 0.0)
    for sweep in range(3 * _SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            spans = np.array([widths[vertex] + _BESIDE for vertex in row])
            packed = np.cumsum(spans) - spans / 2
            # Following one side only, in turn, makes chains straight where both would slant them.
            near = [(below if sweep % 2 else above)[v] or above[v] + below[v] or [v] for v in row]
            wanted = [sum(x[u] for u in others) / len(others) for others in near]
            x |= zip(row, (isotonic_regression(wanted - packed).x + packed).tolist(), strict=True)
    left = min(x[vertex] - widths[vertex] / 2 for vertex in x)
    return {vertex: value - left + _BESIDE for vertex, value in x.items()}
