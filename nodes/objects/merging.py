"""Merge small regions into their surroundings, however many blocks a region crosses.

A block merges its own small pieces, except those that reach its sides, directly or through other
small ones. These may be parts of something large, so a reduce merges them on one adjacency graph of
the whole image.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from flowtex import Area, Valid, Value, Window, node, reduce, rewrap
from flowtex_nodes.objects import blocks
from flowtex_nodes.objects.blocks import Neighbours, takes_corners
from flowtex_nodes.objects.pieces import Pieces, components, contacts, pieces_of
from flowtex_nodes.objects.ports import Labels3D


def shared_borders(pieces: Pieces, small: np.ndarray) -> np.ndarray:
    """Return three rows: small pieces, their neighbours, and the lengths of their borders."""
    one, other = (pieces.numbers.ravel()[each] for each in contacts(pieces.numbers))
    return _border_lengths(one, other, np.ones(len(one)), small)


def _border_lengths(
    one: np.ndarray, other: np.ndarray, length: np.ndarray, small: np.ndarray
) -> np.ndarray:
    """Add up the contacts of each pair, and list it once for each of the two that is small."""
    one, other, length = np.append(one, other), np.append(other, one), np.tile(length, 2)
    wanted = small[one] & (one != other)
    keys = one[wanted].astype(np.int64) * len(small) + other[wanted]
    pairs, index = np.unique(keys, return_inverse=True)
    return np.stack([*np.divmod(pairs, len(small)), np.bincount(index, length[wanted]).astype(int)])


def merged_labels(labels: np.ndarray, small: np.ndarray, touching: np.ndarray) -> np.ndarray:
    """Merge the small regions, from the large ones inwards, and return each region's label."""
    from scipy.sparse import csgraph, csr_array

    one, other, _ = touching
    labels = labels.copy()
    if not len(large := np.unique(other[~small[other]])):
        return labels
    inwards = csr_array((np.ones(len(one)), (other, one)), shape=(len(labels),) * 2)
    depth = csgraph.dijkstra(inwards, indices=large, unweighted=True, min_only=True)
    touching = touching[:, depth[other] < depth[one]]
    touching = touching[:, np.argsort(depth[touching[0]], kind="stable")]
    for one, other, length in np.split(
        touching, np.flatnonzero(np.diff(depth[touching[0]])) + 1, 1
    ):
        pairs, index = np.unique(one << 32 | labels[other], return_inverse=True)
        longest = pairs[np.argsort(-np.bincount(index, length), kind="stable")]
        regions, first = np.unique(longest >> 32, return_index=True)
        labels[regions] = longest[first] & 0xFFFFFFFF
    return labels


def _merge_across_blocks(
    partials: Iterator[xr.Dataset], min_area: float, neighbours: Neighbours
) -> xr.Dataset:
    joined = blocks.join_blocks(partials, takes_corners(neighbours))
    region, (one, other, length) = joined.region, joined.contacts
    small = np.bincount(region, joined.cells) < min_area
    labels = np.zeros(len(small), np.uint32)
    labels[region] = joined.label
    labels = merged_labels(
        labels, small, _border_lengths(region[one], region[other], length, small)
    )
    return joined.value(joined.cells < min_area, label=labels[region])


@reduce(combine=_merge_across_blocks, grid=1, keeps=8)
def _small_at_sides(
    labels: Labels3D,
    valid: Valid,
    *,
    min_area: Area = 16,
    neighbours: Neighbours = 4,
    window: Window,
) -> Value:
    pieces = pieces_of(labels.data, valid.data, corners=takes_corners(neighbours))
    small, shared = pieces.cells < min_area, blocks.at_sides(pieces, window)
    one, other, _ = touching = shared_borders(pieces, small)
    cluster = components(len(small), touching[:2, small[other]])
    shared |= np.isin(cluster, cluster[shared & small])
    touching = touching[:, shared[one] & (~small[other] | (one < other))]
    shared[touching[1]] = True
    return blocks.summarise(
        pieces, shared, window, takes_corners(neighbours), contacts_within=touching
    )


@node(blockwise=True, fit=_small_at_sides, grid=1, scratch=12, cost=12)
def merge_small(
    labels: Labels3D,
    valid: Valid,
    borders: Value,
    *,
    min_area: Area = 16,
    neighbours: Neighbours = 4,
    window: Window,
) -> Labels3D:
    """Merge specks and holes into their surroundings. This is what `--min-area` does.

    A connected region of one label that is smaller than `min_area` takes the label with which it
    shares the longest border, among the regions that are large enough; at a tie, the lowest. One
    that touches none of those waits until a neighbour has been merged. Label 0 counts as a label;
    no data is neither filled nor merged into.

    min_area
        The least area: pixels, or such as `50um2`. In a volume it is voxels, or such as `50um3`.
    neighbours
        This is as for `connected_regions`. Regions of label 0 are only ever joined at their sides.
    """
    pieces = pieces_of(labels.data, valid.data, corners=takes_corners(neighbours))
    small = pieces.cells < min_area
    merged = merged_labels(pieces.labels, small, shared_borders(pieces, small))
    blocks.fill_shared(merged, borders, "label", window)
    return rewrap(labels, merged.astype(labels.dtype)[pieces.numbers])
