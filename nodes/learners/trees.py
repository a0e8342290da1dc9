"""Decision trees as plain arrays, and a kernel that takes 64 pixels through them at once.

Neighbouring pixels mostly take the same branches. So a square of pixels goes down a tree together,
as a mask with one bit for each, and a split compares all of them in a few vector instructions.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from flowtex import FlowtexError

from ..kernels import read_only

kernel: Any = njit(nogil=True, cache=True, error_model="numpy")
emitted: Any = intrinsic
"""This marks a function that emits LLVM's vector instructions, and that only kernels call."""

LANES, SIDE = 64, 8
LINE = 64
"""The bytes in a line of the processor's cache."""
BATCH = 16
"""This many squares are copied together, so that each plane is read in long rows."""
WHOLE_VOTE, MOST_TREES = 2**20, 2000
"""Votes are whole numbers, so that their sum does not depend on the order. It must fit 31 bits."""
_LAYOUT = ("roots", "feature", "threshold", "left", "right", "first vote", "voted", "votes")


def stored_trees(trees: Sequence[Any], features: int, classes: np.ndarray) -> xr.Dataset:
    """Return the `tree_` of some fitted scikit-learn classifiers as one value.

    The nodes of all trees are numbered in one series. A leaf has 0 for its children, and its votes
    run from its `first vote` to that of the next node.
    """
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    splits = joined("children_left") > 0
    offsets = np.repeat(roots, [tree.node_count for tree in trees])
    left, right = ((joined(f"children_{side}") + offsets) * splits for side in ("left", "right"))
    # A threshold is a float64. The float32 at or below it divides float32 features in the same way.
    exact = joined("threshold")
    threshold = exact.astype(np.float32)
    threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold)
    votes = np.rint(joined("value")[:, 0] * WHOLE_VOTE) * ~splits[:, None]
    voters, voted = np.nonzero(votes)
    arrays = {
        "roots": ("tree", np.uint32(roots)),
        "feature": ("node", np.uint32(joined("feature") * splits)),
        "threshold": ("node", threshold),
        "left": ("node", np.uint32(left)),
        "right": ("node", np.uint32(right)),
        "first vote": ("bound", np.uint32(np.searchsorted(voters, np.arange(len(splits) + 1)))),
        "voted": ("vote", np.uint32(voted)),
        "votes": ("vote", np.int32(votes[voters, voted])),
    }
    return xr.Dataset(arrays, {"class": classes}, {"features": features})


def mean_votes(features: np.ndarray, trees: xr.Dataset) -> np.ndarray:
    """Return the trees' mean class probabilities as `(class, y, x)`, from `(feature, y, x)`."""
    if len(features) != trees.attrs["features"]:
        raise FlowtexError(
            f"it was fitted on {trees.attrs['features']} features, but is given {len(features)}"
        )
    arrays = [trees.variables[name].data for name in _LAYOUT]
    fits = len({*map(len, arrays[1:5]), len(arrays[5]) - 1}) == 1
    table, count = features.reshape(len(features), -1), features[0].size
    table = read_only(np.pad(table, [(0, 0), (0, SIDE)]) if count < SIDE else table)
    out = np.empty((trees.sizes["class"], table.shape[1]), np.float32)
    squares = _aligned((BATCH, len(table), LANES), np.float32)
    totals = _aligned((BATCH, len(out), LANES), np.int32)
    gain = np.float32(1 / (WHOLE_VOTE * len(arrays[0])))
    for starts in _batches(*features.shape[1:]):
        totals.fill(0)
        _gather(table, starts, squares)
        if not (fits and _vote(squares, *arrays, totals[: len(starts)])):
            raise FlowtexError("its stored trees are damaged. Train the model again.")
        _scatter(totals, gain, starts, out)
    return out[:, :count].reshape(-1, *features.shape[1:])


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an empty array of four-byte numbers, none of whose vectors straddles cache lines."""
    room: np.ndarray = np.empty(math.prod(shape) + LINE // 4, dtype)
    return room[-room.ctypes.data % LINE // 4 :][: math.prod(shape)].reshape(shape)


def _batches(height: int, width: int) -> list[np.ndarray]:
    """Return where each row of each square starts in a flattened plane, as `(square, row)`.

    At the edges a square runs on into other pixels, which are then answered twice.
    """
    if height < SIDE:
        corners, pitch = np.arange(0, height * width, LANES), SIDE
    else:
        rows, columns = np.ogrid[:height:SIDE, :width:SIDE]
        corners, pitch = (rows * width + columns).ravel(), width
    starts = np.minimum(corners[:, None] + np.arange(SIDE) * pitch, max(height * width - SIDE, 0))
    return np.split(starts.astype(np.uintp), range(BATCH, len(starts), BATCH))


@kernel
def _gather(table: np.ndarray, starts: np.ndarray, squares: np.ndarray) -> None:
    for feature in range(len(table)):
        for row in range(SIDE):
            for square in range(len(starts)):
                source = feature * table.shape[1] + np.intp(starts[square, row])
                target = (square * len(table) + feature) * LANES + row * SIDE
                _copy_row(table, source, squares, target)


@kernel
def _scatter(totals: np.ndarray, gain: float, starts: np.ndarray, out: np.ndarray) -> None:
    for plane in range(len(out)):
        for row in range(SIDE):
            for square in range(len(starts)):
                start = starts[square, row]
                for x in range(SIDE):
                    total = np.float32(totals[square, plane, row * SIDE + x])
                    out[plane, start + np.uintp(x)] = total * gain


@kernel
def _vote(
    squares: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    first_vote: np.ndarray,
    voted: np.ndarray,
    votes: np.ndarray,
    totals: np.ndarray,
) -> bool:
    """Add the votes for `(square, feature, lane)` to `totals`, which is `(square, class, lane)`.

    Return False if an index of the trees leads astray.
    """
    # The masks in one tree share no pixel, so a level has at most one entry for each lane and tree.
    room = LANES * len(roots) + 1
    nodes, masks = np.empty((3, room), np.uint32), np.empty((3, room), np.uint64)
    leaves, leaf_masks = nodes[2], masks[2]
    for square in range(len(totals)):
        pixels, sums = squares[square], totals[square]
        for tree in range(len(roots)):
            nodes[0, tree], masks[0, tree] = roots[tree], ~np.uint64(0)
        waiting, reached, turn = np.uintp(len(roots)), np.uintp(0), np.uintp(0)
        while waiting:
            below, added = np.uintp(not turn), np.uintp(0)
            # Each entry is written, and then kept or not. A branch would often be mispredicted.
            for n in range(waiting):
                node, mask = nodes[turn, n], masks[turn, n]
                if node >= len(feature) or feature[node] >= len(pixels):
                    return False
                first, second = left[node], right[node]
                lower = _at_most(pixels, feature[node], threshold[node])
                is_split = min(first, second) > node
                leaves[reached], leaf_masks[reached] = node, mask
                reached += np.uintp(not is_split)
                mask *= np.uint64(is_split)
                nodes[below, added], masks[below, added] = first, mask & lower
                added += np.uintp(mask & lower != 0)
                nodes[below, added], masks[below, added] = second, mask & ~lower
                added += np.uintp(mask & ~lower != 0)
            waiting, turn = added, below
        for n in range(reached):
            for vote in range(first_vote[leaves[n]], first_vote[leaves[n] + np.uintp(1)]):
                if vote >= min(len(votes), len(voted)) or voted[vote] >= len(sums):
                    return False
                _add_where(sums, voted[vote], leaf_masks[n], votes[vote])
    return True


@emitted
def _copy_row(_: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    """Copy `SIDE` numbers from `source.flat[start]` to `target.flat[place]`, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        here, there = (
            _vector_at(context, builder, signature.args[n], arguments[n], arguments[n + 1], SIDE)
            for n in (0, 2)
        )
        builder.store(builder.load(here, align=4), there, align=4)

    return types.void(source, types.intp, target, types.intp), emit


@emitted
def _at_most(_: Any, table: Any, row: Any, limit: Any) -> Any:
    """Return a mask with a bit set for each lane where `table[row] <= limit`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_row(context, builder, signature, arguments), align=4)
        passed = builder.fcmp_ordered("<=", lanes, _in_every_lane(builder, arguments[2]))
        return builder.bitcast(passed, ir.IntType(LANES))

    return types.uint64(table, types.uintp, types.float32), emit


@emitted
def _add_where(_: Any, table: Any, row: Any, mask: Any, amount: Any) -> Any:
    """Add `amount` to those lanes of `table[row]` whose bit is set in `mask`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _row(context, builder, signature, arguments)
        before = builder.load(place, align=4)
        after = builder.add(before, _in_every_lane(builder, arguments[3]))
        chosen = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), LANES))
        builder.store(builder.select(chosen, after, before), place, align=4)

    return types.void(table, types.uintp, types.uint64, types.int32), emit


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a pointer to `table[row]` as one vector. Those two are the first arguments."""
    start = builder.mul(arguments[1], arguments[1].type(LANES))
    return _vector_at(context, builder, signature.args[0], arguments[0], start, LANES)


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, start: Any, length: int) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    vector = ir.VectorType(context.get_data_type(kind.dtype), length)
    return builder.bitcast(first, vector.as_pointer())


def _in_every_lane(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
