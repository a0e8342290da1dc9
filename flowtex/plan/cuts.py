"""The minimum cut of a flow network.

SciPy has this too, but importing it takes longer than planning a whole graph.
"""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

Link = tuple[Hashable, Hashable, float]
"""An edge of the network: its start, its end and its capacity."""
_UNITS = 2**28
"""Capacities are rounded to integers, scaled so that the source's edges add up to this."""
_Residual = dict[Hashable, dict[Hashable, int]]
"""The residual capacity of each edge, by its start and then its end."""


def minimum_cut(links: Sequence[Link], source: Hashable, sink: Hashable) -> set[Hashable]:
    """Return the vertices on the source's side of the minimum cut that lies nearest to it.

    The source's own edges must have a finite capacity. This is the method of Edmonds and Karp.
    """
    unit = sum(capacity for start, _, capacity in links if start == source) / _UNITS
    residual: _Residual = defaultdict(lambda: defaultdict(int))
    for start, end, capacity in links:
        residual[start][end] = math.ceil(min(capacity / unit, 2 * _UNITS))
    while True:
        before = _search(residual, source, sink)
        if sink not in before:
            return set(before)
        path, vertex = [], sink
        while vertex != source:
            path.append((before[vertex], vertex))
            vertex = before[vertex]
        flow = min(residual[start][end] for start, end in path)
        for start, end in path:
            residual[start][end] -= flow
            residual[end][start] += flow


def _search(residual: _Residual, source: Hashable, sink: Hashable) -> dict[Hashable, Hashable]:
    """Search breadth first for `sink`, and return the predecessor of each vertex reached."""
    before, waiting = {source: source}, deque([source])
    while waiting and sink not in before:
        for end, left in residual[start := waiting.popleft()].items():
            if left and end not in before:
                before[end] = start
                waiting.append(end)
    return before
