"""The compiled filters. Each is a few passes of one primitive, a weighted sum of shifted rows.

Everything here correlates, and keeps only the results that the taps cover whole. Every pixel sums
its taps in the same order, so its bits do not depend on where it lies in a tile.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.lib.stride_tricks import as_strided

kernel = njit(nogil=True, cache=True, error_model="numpy")

PAIR, L1, L2 = range(3)
"""What `quadrature` writes: the even and odd responses, or a norm of the two."""


@intrinsic
def _weigh(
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

        # Four registers a sum hide the latency of a multiply-add; narrow rows take fewer lanes.
        widest = 64 if "+avx512f" in context.codegen().magic_tuple()[2] else 32
        for lanes, limit in ((widest, 2**31 - 1), (8, widest), (1, 8)):
            fits = builder.icmp_signed(">=", count, index(lanes))
            with builder.if_then(builder.and_(fits, builder.icmp_signed("<", count, index(limit)))):
                blocks(lanes)

    return signature, emit


@kernel
def _deal(rows: np.ndarray, start: int, dealt: np.ndarray, stride: int, length: int) -> None:
    """Sort a row into `stride` runs of `length`, so that a strided pass reads neighbours."""
    for phase in range(stride):
        for x in range(length):
            dealt[np.uintp(start + phase * length + x)] = rows[np.uintp(start + phase + x * stride)]


@kernel
def _separable(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    down: np.ndarray,
    across: np.ndarray,
    stride: int,
    offsets: tuple[np.ndarray, np.ndarray],
    row: np.ndarray,
    dealt: np.ndarray,
    out: np.ndarray,
) -> None:
    planes, height, width = out.shape
    span = (width - 1) * stride + len(across)
    for plane in range(planes):
        for y in range(height):
            _weigh(source, starts[plane] + y * stride * pitch, offsets[0], down, row, (0,), span)
            if stride > 1:
                _deal(row, 0, dealt, stride, len(row) // stride)
            _weigh(dealt, 0, offsets[1], across, out, ((plane * height + y) * width,), width)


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
def _quadrature(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    down: np.ndarray,
    across: np.ndarray,
    stride: int,
    offsets: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    dealt: np.ndarray,
    parts: np.ndarray,
    mean: np.ndarray,
    leak: np.float32,
    form: int,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    planes, _, height, width = out.shape
    span = (width - 1) * stride + across.shape[1]
    half, part = len(rows) // 2, parts.shape[1]
    for plane in range(planes):
        for y in range(height):
            start = starts[plane] + y * stride * pitch
            _weigh(source, start, offsets[0], down, rows, (0, half), span)
            for m in range(2):
                if stride > 1:
                    _deal(rows, m * half, dealt, stride, half // stride)
                targets = (2 * m * part, (2 * m + 1) * part)
                _weigh(dealt, m * half, offsets[1], across, parts, targets, width)
            for mirror in range(len(slots)):
                sign = np.float32(1 - 2 * mirror)
                even, odd = slots[mirror, 0], slots[mirror, 1]
                for x in range(width):
                    parts[4, x] = parts[0, x] - sign * parts[3, x] - leak * mean[plane, y, x]
                for x in range(width):
                    parts[5, x] = parts[2, x] + sign * parts[1, x]
                if form == L2:
                    for x in range(width):
                        re, im = parts[4, x], parts[5, x]
                        out[plane, even, y, x] = math.sqrt(re * re + im * im)
                elif form == L1:
                    for x in range(width):
                        out[plane, even, y, x] = abs(parts[4, x]) + abs(parts[5, x])
                else:
                    for x in range(width if even >= 0 else 0):
                        out[plane, even, y, x] = parts[4, x]
                    for x in range(width if odd >= 0 else 0):
                        out[plane, odd, y, x] = parts[5, x]


def _flat(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The memory under `data`, where each plane starts in it, and the distance between rows.

    A cropped view is not copied, and every input has one type, so a kernel compiles once.
    """
    if data.dtype != np.float32 or data.strides[-1] != 4 or min(data.strides) < 0:
        data = np.ascontiguousarray(data, np.float32)
    *lead, pitch, _ = (stride // 4 for stride in data.strides)
    starts = np.zeros(1, np.intp)
    for size, step in zip(data.shape[:-2], lead, strict=True):
        starts = (starts[:, None] + step * np.arange(size)).ravel()
    length = starts.max(initial=0) + (data.shape[-2] - 1) * pitch + data.shape[-1]
    return as_strided(data, (length,), (4,), writeable=False), starts, pitch


def _covered(data: np.ndarray, tall: int, wide: int, stride: int) -> tuple[int, int]:
    height, width = data.shape[-2:]
    if height < tall or width < wide:
        raise ValueError(f"{height} x {width} cells cannot hold {tall} x {wide} taps")
    return (height - tall) // stride + 1, (width - wide) // stride + 1


def _aligned(*shape: int) -> np.ndarray:
    """Scratch that starts on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


def _workspace(
    data: np.ndarray, pitch: int, tall: int, wide: int, stride: int, count: int
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """The offsets of both passes, and `count` rows between them, as filtered and as dealt."""
    run = -(-data.shape[-1] // (16 * stride)) * 16
    tap = np.arange(wide)
    rows = _aligned(count * stride * run)
    dealt = rows if stride == 1 else _aligned(len(rows))
    return (np.arange(tall) * pitch, tap % stride * run + tap // stride), rows, dealt


def separable(
    data: np.ndarray, down: np.ndarray, across: np.ndarray, stride: int = 1
) -> np.ndarray:
    """Filter each plane down its columns and across its rows, keeping one result in `stride`."""
    source, starts, pitch = _flat(data)
    shape = _covered(data, len(down), len(across), stride)
    out = np.empty((len(starts), *shape), np.float32)
    space = _workspace(data, pitch, len(down), len(across), stride, 1)
    down, across = np.array(down, np.float32), np.array(across, np.float32)
    _separable(source, starts, pitch, down, across, stride, *space, out)
    return out.reshape(*data.shape[:-2], *shape)


def correlate(data: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter each plane with a 2-D array of taps, of which the zeros cost nothing."""
    source, starts, pitch = _flat(data)
    shape = _covered(data, taps.shape[0], taps.shape[1], 1)
    out = np.empty((len(starts), *shape), np.float32)
    y, x = np.nonzero(taps)
    _sparse(source, starts, pitch, y * pitch + x, taps[y, x].astype(np.float32), out)
    return out.reshape(*data.shape[:-2], *shape)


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
    source, starts, pitch = _flat(data)
    shape = (len(starts), *_covered(data, len(down), len(across), stride))
    if shape != mean.shape or shape != out[:, slots.max()].shape:
        raise ValueError(f"the result is {shape}, unlike {mean.shape} or {out.shape}")
    space = _workspace(data, pitch, len(down), len(across), stride, 2)
    parts = _aligned(6, -(-shape[2] // 16) * 16)
    leak = np.float32((down.sum() * across.sum()).real)
    down, across = (np.array([taps.real, taps.imag], np.float32) for taps in (down, across))
    _quadrature(
        source, starts, pitch, down, across, stride, *space, parts, mean, leak, form, slots, out
    )
