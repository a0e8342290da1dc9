"""The compiled filters. Each is a few passes of one primitive, a weighted sum of shifted rows.

Everything here correlates, and keeps only the results that the taps cover whole. Every pixel sums
its taps in the same order, so its bits do not depend on where it lies in a tile. Taps that are
zero cost nothing.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from flowtex import flat_view

kernel = njit(nogil=True, cache=True, error_model="numpy")

RUN = 256
"""`mix` takes this many cells through all its rows together, so their inputs stay in the cache."""
MOST_PARTS = 8
"""`apply_layers` reads this many arrays in place. Any more are concatenated first."""
PAIR, L1, L2 = range(3)
"""These tell `quadrature` to write the even and odd responses, or a norm of the two."""


class Passes(NamedTuple):
    """A separable filter, laid out for one input.

    The pass down the columns is limited by memory and not by arithmetic, so it makes four rows
    from each load: `band` rows of results, for each of the filter's real parts. Those rows lie
    `gap` apart, as the taps do, and `tops` has the first row of every band.

    `source`, `starts` and `pitch` are the input's `flat_view`. `down` and `across` are the nonzero
    taps, which lie at their offsets. `rows` is scratch for the four rows, each `span` cells long,
    and `dealt` holds the same rows de-interleaved by `stride`.
    """

    source: np.ndarray
    starts: np.ndarray
    pitch: int
    stride: int
    band: int
    gap: int
    tops: np.ndarray
    down_offsets: np.ndarray
    down: np.ndarray
    across_offsets: np.ndarray
    across: np.ndarray
    span: int
    rows: np.ndarray
    dealt: np.ndarray


def _weighted_sums(
    _: Any, source: Any, start: Any, offsets: Any, taps: Any, out: Any, targets: Any, count: Any
) -> Any:
    """out[targets[m] + x] = sum over t of taps[m, t] * source[start + offsets[t] + x], x < count.

    LLVM's vectoriser only takes innermost loops, so from plain numba the running sums go through
    memory on every tap. Written with LLVM's portable vector types, they stay in registers.
    """
    signature = types.void(source, types.intp, offsets, taps, out, targets, types.intp)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        source, offsets, taps, out = (
            context.make_array(signature.args[i])(context, builder, arguments[i])
            for i in (0, 2, 3, 4)
        )
        start, targets, count = arguments[1], arguments[5], arguments[6]
        targets = cgutils.unpack_tuple(builder, targets)
        index = count.type

        def blocks(lanes: int) -> None:
            vector = ir.VectorType(ir.FloatType(), lanes)
            muladd = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
            )
            first_lane = ir.VectorType(ir.IntType(32), lanes)(None)

            def at(array: Any, *indices: Any) -> Any:
                pointer = array.data
                for each in indices:
                    pointer = builder.gep(pointer, [each])
                return pointer

            def wide(pointer: Any) -> Any:
                return builder.bitcast(pointer, vector.as_pointer())

            last = builder.sub(count, index(lanes))
            with cgutils.for_range_slice(builder, index(0), count, index(lanes)) as (x, _):
                # The last block overlaps the one before it, so there is no scalar tail.
                x = builder.select(builder.icmp_signed("<", x, last), x, last)
                sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in targets]
                with cgutils.for_range(builder, offsets.nitems) as tap:
                    offset = builder.load(at(offsets, tap.index))
                    values = builder.load(wide(at(source, start, x, offset)), align=4)
                    for m, total in enumerate(sums):
                        row = builder.mul(offsets.nitems, index(m))
                        weight = builder.load(at(taps, row, tap.index))
                        weight = builder.insert_element(vector(None), weight, index(0))
                        weight = builder.shuffle_vector(weight, weight, first_lane)
                        total_now = builder.load(total)
                        builder.store(builder.call(muladd, [weight, values, total_now]), total)
                for target, total in zip(targets, sums, strict=True):
                    builder.store(builder.load(total), wide(at(out, target, x)), align=4)

        # As many lanes as the registers hold, to hide latency; narrow rows take fewer.
        roomy = "+avx512f" in context.codegen().magic_tuple()[2]
        widest = 64 if roomy else 64 // max(len(targets), 2)
        for lanes, limit in ((widest, 2**31 - 1), (8, widest), (1, 8)):
            fits = builder.icmp_signed(">=", count, index(lanes))
            with builder.if_then(builder.and_(fits, builder.icmp_signed("<", count, index(limit)))):
                blocks(lanes)

    return signature, emit


_weigh: Any = intrinsic(_weighted_sums)


@njit(inline="always")
def _down(passes: Passes, plane: int, y: int) -> None:
    """Fill `passes.dealt` with the band of rows from `y`, filtered down the columns."""
    rows, dealt, stride = passes.rows, passes.dealt, passes.stride
    length = rows.shape[1]
    start = passes.starts[plane] + y * stride * passes.pitch
    targets = (0, length, 2 * length, 3 * length)
    _weigh(passes.source, start, passes.down_offsets, passes.down, rows, targets, passes.span)
    if stride > 1:
        # De-interleave each row, so that the pass across it reads contiguous memory.
        run = length // stride
        for row in range(4):
            for phase in range(stride):
                for x in range(run):
                    dealt[row, np.uintp(phase * run + x)] = rows[row, np.uintp(phase + x * stride)]


@kernel
def _separable(passes: Passes, out: np.ndarray) -> None:
    planes, height, width = out.shape
    dealt, offsets, taps = passes.dealt, passes.across_offsets, passes.across
    for plane in range(planes):
        for top in passes.tops:
            _down(passes, plane, top)
            for row in range(passes.band):
                target = (plane * height + top + row * passes.gap) * width
                _weigh(dealt, row * dealt.shape[1], offsets, taps, out, (target,), width)


@kernel
def _sparse(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    offsets: np.ndarray,
    taps: np.ndarray,
    out: np.ndarray,
) -> None:
    planes, height, width = out.shape
    for plane in range(planes):
        for y in range(height):
            target = (plane * height + y) * width
            _weigh(source, starts[plane] + y * pitch, offsets, taps, out, (target,), width)


@kernel
def _mix(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    weights: np.ndarray,
    biases: np.ndarray,
    least: np.float32,
    sums: np.ndarray,
    width: int,
    out: np.ndarray,
) -> None:
    count, height = out.shape[:2]
    for y in range(height):
        for left in range(0, width, RUN):
            run = min(RUN, width - left)
            for first in range(0, count, 4):
                four, targets = weights[first : first + 4], (0, RUN, 2 * RUN, 3 * RUN)
                _weigh(source, y * pitch + left, starts, four, sums, targets, run)
                for row in range(first, min(first + 4, count)):
                    target, bias = out[row, y, left : left + run], biases[row]
                    for x in range(run):
                        total = sums[row - first, x] + bias
                        target[x] = least if total < least else total


@kernel
def _network(
    sources: tuple[np.ndarray, ...],
    planes: np.ndarray,
    width: int,
    layers: tuple[np.ndarray, ...],
    least: np.float32,
    runs: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Do the work of `apply_layers`, on `RUN` cells at a time.

    `planes` has each input's source, start and pitch, and `layers` come from `_by_fours`. The two
    halves of `runs` take turns as a layer's input and output, and `offsets` are their rows' starts.
    """
    for first in range(0, out.shape[1], RUN):
        count = min(RUN, out.shape[1] - first)
        done = 0
        while done < count:  # A run goes on into the next row.
            y, left = divmod(first + done, width)
            length = min(count - done, width - left)
            for plane in range(len(planes)):
                row = sources[planes[plane, 0]][planes[plane, 1] + y * planes[plane, 2] + left :]
                run = runs[0, plane, done:]
                for x in range(length):
                    run[x] = row[x]
            done += length
        for depth in range(len(layers)):
            given, made, layer = runs[depth % 2], runs[1 - depth % 2], layers[depth]
            floor = np.float32(0 if depth + 1 < len(layers) else -np.inf)
            inputs = offsets[: (layer.shape[1] - 4) // 4]
            for four in range(len(layer)):
                at = 4 * four * RUN
                targets = (at, at + RUN, at + 2 * RUN, at + 3 * RUN)
                _weigh(given, 0, inputs, layer[four, 4:], made, targets, count)
                for unit in range(4):
                    run, bias = made[4 * four + unit], layer[four, unit]
                    for x in range(count):
                        run[x] = floor if run[x] + bias < floor else run[x] + bias
        odds, best = runs[len(layers) % 2], runs[1 - len(layers) % 2, 0]
        for x in range(count):
            best[x] = odds[0, x]
        for unit in range(1, len(out)):
            for x in range(count):
                best[x] = odds[unit, x] if odds[unit, x] > best[x] else best[x]
        for unit in range(len(out)):
            target = out[unit, first:]
            for x in range(count):
                target[x] = least if odds[unit, x] - best[x] < least else odds[unit, x] - best[x]


@kernel
def _quadrature(
    passes: Passes,
    parts: np.ndarray,
    mean: np.ndarray,
    leak: np.float32,
    form: int,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    planes, _, _, width = out.shape
    dealt, offsets, taps = passes.dealt, passes.across_offsets, passes.across
    part = parts.shape[1]
    for plane in range(planes):
        for top in passes.tops:
            _down(passes, plane, top)
            for row in range(passes.band):
                y = top + row * passes.gap
                # parts[2 * m + n] is part m of `down` and part n of `across`; 0 is real.
                for m in range(2):
                    start = (2 * row + m) * dealt.shape[1]
                    targets = (2 * m * part, (2 * m + 1) * part)
                    _weigh(dealt, start, offsets, taps, parts, targets, width)
                for mirror in range(len(slots)):
                    sign = np.float32(1 - 2 * mirror)
                    even, odd = slots[mirror, 0], slots[mirror, 1]
                    for x in range(width if even >= 0 else 0):
                        re = parts[0, x] - sign * parts[3, x] - leak * mean[plane, y, x]
                        im = parts[2, x] + sign * parts[1, x]
                        if form == L2:
                            re = math.sqrt(re * re + im * im)
                        elif form == L1:
                            re = abs(re) + abs(im)
                        out[plane, even, y, x] = re
                    for x in range(width if odd >= 0 else 0):
                        out[plane, odd, y, x] = parts[2, x] + sign * parts[1, x]


def _covered(shape: tuple[int, ...], tall: int, wide: int, stride: int) -> tuple[int, int]:
    """Return the shape of the results for which a filter lies wholly within the input."""
    height, width = shape[-2:]
    if height < tall or width < wide:
        raise ValueError(f"{height} x {width} cells cannot hold {tall} x {wide} taps")
    return (height - tall) // stride + 1, (width - wide) // stride + 1


def _aligned(*shape: int) -> np.ndarray:
    """Return a scratch array that starts on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


class Taps(NamedTuple):
    """A filter's taps as bytes, which can key a cache. A complex filter has two real parts."""

    content: bytes
    parts: int

    @classmethod
    def of(cls, *parts: np.ndarray) -> "Taps":
        return cls(np.array(parts, np.float32).tobytes(), len(parts))

    @property
    def rows(self) -> np.ndarray:
        return np.frombuffer(self.content, np.float32).reshape(self.parts, -1)


def _laid_out(
    data: np.ndarray, down: Taps, across: Taps, stride: int
) -> tuple[Passes, tuple[int, int, int]]:
    """Return the passes for a filter, and the shape of their result."""
    source, starts, pitch = flat_view(data)
    layout, length, shape = _layout(data.shape[-2:], pitch, down, across, stride)
    rows = _aligned(4, length)
    dealt = rows if stride == 1 else _aligned(4, length)
    fields = source, starts, pitch, stride, *layout, rows, dealt
    return Passes._make(fields), (len(starts), *shape)


@lru_cache(maxsize=2048)
def _layout(
    shape: tuple[int, ...], pitch: int, down_taps: Taps, across_taps: Taps, stride: int
) -> tuple[Any, int, tuple[int, int]]:
    """Return the fields `band` to `span` of `Passes`, a row's length, and the shape made."""
    down, across = down_taps.rows, across_taps.rows
    (count, tall), wide = down.shape, across.shape[1]
    height, width = _covered(shape, tall, wide, stride)
    gap = min(max(math.gcd(*np.flatnonzero(down.any(0)).tolist()), 1), height)
    band = min(4 // count, height // gap)
    banded = np.zeros((4, tall + (band - 1) * gap * stride), np.float32)
    for row in range(band):
        banded[row * count : (row + 1) * count, row * gap * stride :][:, :tall] = down
    # A last band that would stick out overlaps the one before it.
    combs = (np.arange(first, height, gap) for first in range(gap))
    tops = np.concatenate([np.minimum(comb[::band], comb[-band]) for comb in combs])
    span = (width - 1) * stride + wide
    run = -(-span // (16 * stride)) * 16
    y, x = np.flatnonzero(banded.any(0)), np.flatnonzero(across.any(0))
    downwards = y * pitch, banded.take(y, 1)
    sideways = x % stride * run + x // stride, across.take(x, 1)
    return (band, gap, tops, *downwards, *sideways, span), stride * run, (height, width)


def separable(
    data: np.ndarray, down: np.ndarray, across: np.ndarray, stride: int = 1
) -> np.ndarray:
    """Filter each plane down its columns and across its rows, keeping one result in `stride`."""
    passes, shape = _laid_out(data, Taps.of(down), Taps.of(across), stride)
    out = np.empty(shape, np.float32)
    _separable(passes, out)
    return out.reshape(*data.shape[:-2], *shape[1:])


def correlate(data: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter each plane with a 2-D array of taps."""
    source, starts, pitch = flat_view(data)
    shape = _covered(data.shape, taps.shape[0], taps.shape[1], 1)
    out = np.empty((len(starts), *shape), np.float32)
    y, x = np.nonzero(taps)
    _sparse(source, starts, pitch, y * pitch + x, taps[y, x].astype(np.float32), out)
    return out.reshape(*data.shape[:-2], *shape)


def mix(
    data: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray | None = None,
    least: float = -np.inf,
) -> np.ndarray:
    """Return a weighted sum of the planes of `(plane, y, x)` for each row of `weights`.

    Each sum gets its bias, and is then clipped from below at `least`.
    """
    count, shape = len(weights), data.shape[1:]
    out = np.empty((count, *shape), np.float32)
    if weights.shape != (count, len(data)):
        raise ValueError(f"weights of {weights.shape} cannot make {out.shape} of {data.shape}")
    if data[0].flags.c_contiguous:  # One long row has fewer short runs.
        data = data.reshape(len(data), 1, -1)
    source, starts, pitch = flat_view(data)
    used = np.flatnonzero(weights.any(0))
    fours = _whole_fours(weights[:, used])
    added = np.zeros(count, np.float32) if biases is None else np.array(biases, np.float32)
    rows = out.reshape((count, *data.shape[1:]), copy=False)
    _mix(
        source,
        starts[used],
        pitch,
        fours,
        added,
        np.float32(least),
        _aligned(4, RUN),
        rows.shape[2],
        rows,
    )
    return out


def convolved(
    data: np.ndarray, kernels: np.ndarray, biases: np.ndarray, least: float = -np.inf
) -> np.ndarray:
    """Apply a convolutional layer. It works like `mix`, with `kernels` of `(unit, plane, y, x)`."""
    count, planes, tall, wide = kernels.shape
    height, width = _covered(data.shape, tall, wide, 1)
    if planes != len(data):
        raise ValueError(f"kernels of {kernels.shape} cannot filter {data.shape}")
    source, starts, pitch = flat_view(data)
    offsets = starts[:, None, None] + np.arange(tall)[:, None] * pitch + np.arange(wide)
    # One long row has no short runs. What it makes between the true rows is cut off.
    out, length = np.empty((count, 1, height * pitch), np.float32), (height - 1) * pitch + width
    fours = _whole_fours(kernels.reshape(count, -1))
    _mix(
        source,
        offsets.ravel(),
        pitch,
        fours,
        biases,
        np.float32(least),
        _aligned(4, RUN),
        length,
        out,
    )
    return out.reshape(count, height, pitch)[:, :, :width]


def apply_layers(
    parts: Sequence[np.ndarray], layers: Sequence[tuple[np.ndarray, np.ndarray]], least: float
) -> np.ndarray:
    """Apply rectified layers of `(weights, biases)` to all the planes of `parts`, cell by cell.

    The result is the last layer's units minus their maximum, clipped from below at `least`. It is
    identical to what `mix` would give, but the hidden layers never leave the processor's cache.
    """
    shape = parts[0].shape[-2:]
    if len(parts) > MOST_PARTS:
        parts = [np.concatenate([part.reshape(-1, *shape) for part in parts])]
    views = [flat_view(part) for part in parts]
    planes = [
        (n, start, pitch) for n, (_, starts, pitch) in enumerate(views) for start in starts.tolist()
    ]
    sizes = [len(planes), *(len(weights) for weights, _ in layers)]
    if [weights.shape for weights, _ in layers] != list(zip(sizes[1:], sizes, strict=False)):
        raise ValueError(f"the layers do not fit {len(planes)} planes")
    # The tuple is padded to a fixed length, so that numba compiles the kernel only once.
    sources = tuple(views[min(n, len(views) - 1)][0] for n in range(MOST_PARTS))
    out = np.empty((sizes[-1], math.prod(shape)), np.float32)
    fours = tuple(_by_fours(*layer) for layer in layers)
    runs = _aligned(2, max(sizes) + 3, RUN)
    offsets = np.arange(runs.shape[1]) * RUN
    _network(sources, np.array(planes), shape[1], fours, np.float32(least), runs, offsets, out)
    return out.reshape(-1, *shape)


def _whole_fours(rows: np.ndarray) -> np.ndarray:
    """Pad with rows of zeros to a multiple of four, as the kernels make four results at a time."""
    padded = np.zeros((len(rows) + -len(rows) % 4, rows.shape[1]), np.float32)
    padded[: len(rows)] = rows
    return padded


def _by_fours(weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Pack every four units into one row, which holds their biases and then their weights."""
    padded = _whole_fours(np.column_stack([biases, weights]))
    groups = len(padded) // 4
    return np.hstack([padded[:, 0].reshape(groups, 4), padded[:, 1:].reshape(groups, -1)])


def quadrature(
    data: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    stride: int,
    mean: np.ndarray,
    form: int,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Filter `(plane, y, x)` with complex separable taps, into `out[plane, slot, y, x]`.

    `mean` is the local mean, of which as much is subtracted as makes the filter blind to a
    constant. `slots[0]` says where the even and the odd response go, -1 for nowhere; a norm takes
    the even one's place. `slots[1]`, if there, does so for the filter's left-right mirror image,
    which is made of the same four real products and so comes almost free.
    """
    leak = np.float32((down.sum() * across.sum()).real)
    parts = Taps.of(down.real, down.imag), Taps.of(across.real, across.imag)
    passes, shape = _laid_out(data, *parts, stride)
    if shape != mean.shape or shape != out[:, slots.max()].shape:
        raise ValueError(f"the result is {shape}, unlike {mean.shape} or {out.shape}")
    _quadrature(passes, _aligned(4, -(-shape[2] // 16) * 16), mean, leak, form, slots, out)
