"""The cheapest way to part two places in a network."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

Link = tuple[Hashable, Hashable, float]
"""A link's start, its end, and the price of cutting it."""
_MOST = 2**29
"""SciPy's flows are 32-bit integers."""


def side_of_least_cut(links: Sequence[Link], source: Hashable, sink: Hashable) -> set[Hashable]:
    """Return the fewest places that can stay with `source`. Its own links must have a price."""
    places = list(dict.fromkeys([source, sink, *(place for link in links for place in link[:2])]))
    number = {place: index for index, place in enumerate(places)}
    unit = sum(price for start, _, price in links if start == source) / (_MOST / 2)
    prices = {(number[a], number[b]): np.ceil(min(price / unit, _MOST)) for a, b, price in links}
    ends = tuple(np.array(list(prices), np.int32).T)
    room = csr_array((np.array([*prices.values()], np.int32), ends), shape=(len(places),) * 2)
    left = room - csgraph.maximum_flow(room, 0, 1).flow
    return {places[n] for n in csgraph.breadth_first_order(left > 0, 0, return_predecessors=False)}
