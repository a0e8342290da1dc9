"""Labels come in long runs, so counting runs sorts far fewer values than counting pixels."""

import numpy as np


def runs(*lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and length of each stretch along which none of the 1-D `lines` changes."""
    fresh = np.zeros(lines[0].size, bool)
    fresh[:1] = True
    for line in lines:
        fresh[1:] |= line[1:] != line[:-1]
    starts = np.flatnonzero(fresh)
    return starts, np.diff(starts, append=fresh.size)
