"""The cheapest way to part two places in a network.

SciPy has this too, but importing it takes longer than planning a whole graph.
"""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

Link = tuple[Hashable, Hashable, float]
"""A link's start, its end, and the price of cutting it."""
_UNITS = 2**28
"""Prices are counted in whole units, so that rounding decides nothing. The source's links come to
this many."""
_Room = dict[Hashable, dict[Hashable, int]]
"""The further flow that each link can take, by its start and then its end."""


def minimum_cut(links: Sequence[Link], source: Hashable, sink: Hashable) -> set[Hashable]:
    """Return the fewest places that can stay with `source`. Its own links must have a price.

    This is Edmonds and Karp's method, which sends flow along shortest paths until none has room.
    """
    unit = sum(price for start, _, price in links if start == source) / _UNITS
    room: _Room = defaultdict(lambda: defaultdict(int))
    for start, end, price in links:
        room[start][end] = math.ceil(min(price / unit, 2 * _UNITS))
    while True:
        before = _reached(room, source, sink)
        if sink not in before:
            return set(before)
        path, place = [], sink
        while place != source:
            path.append((before[place], place))
            place = before[place]
        flow = min(room[start][end] for start, end in path)
        for start, end in path:
            room[start][end] -= flow
            room[end][start] += flow


def _reached(room: _Room, source: Hashable, sink: Hashable) -> dict[Hashable, Hashable]:
    """Search breadth first for `sink`, and return the place before each one that was reached."""
    before, waiting = {source: source}, deque([source])
    while waiting and sink not in before:
        for end, left in room[start := waiting.popleft()].items():
            if left and end not in before:
                before[end] = start
                waiting.append(end)
    return before
