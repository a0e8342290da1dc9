"""A transformer's block whose linear layers multiply bytes, in half the time of bfloat16.

Each unit's weights and each token's inputs are scaled to fill a byte. PyTorch does the products,
and one kernel does all that lies between two of them. numba has no bfloat16, so the kernels see
those numbers as 16 bits: the upper half of a float32.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from .pytorch import Tensor

Bytes = tuple[np.ndarray, np.ndarray]
"""`(token, input)` as int8, and what 1 stands for in each token."""
Sums = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""`(token, unit)` as int32, the scales of the tokens and of the units, and the units' biases."""

_FAST = {"reassoc", "contract", "nnan", "nsz"}
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath=_FAST)
inlined = njit(forceinline=True, error_model="numpy", fastmath=_FAST)


class Linear:
    def __init__(self, matrix: Tensor, biases: Tensor) -> None:
        import torch

        weights, self._scales = _rounded(matrix.contiguous().numpy())
        self._weights, self._biases = torch.from_numpy(weights).T, biases.numpy()

    def __call__(self, inputs: Bytes) -> Sums:
        import torch

        values, scales = inputs
        sums = torch._int_mm(torch.from_numpy(values), self._weights)
        return sums.numpy(), scales, self._scales, self._biases


class QuantisedBlock:
    """This does what `dinov2.Block` does, on float32 tokens. It is quick only with AVX-512 VNNI."""

    def __init__(self, layers: Sequence[tuple[Tensor, Tensor]], heads: int, epsilon: float) -> None:
        self._layers = [Linear(*layer) for layer in layers]
        self._heads, self._epsilon = heads, epsilon

    def __call__(self, tokens: Tensor) -> None:
        import torch

        asking, answering, widening, narrowing = self._layers
        rows = tokens.numpy()
        asked = _by_head(*asking(_normalised(rows, self._epsilon)), 3 * self._heads)
        queries, keys, values = torch.from_numpy(asked).view(torch.bfloat16).chunk(3)
        attention = queries @ keys.mT
        totals = _exponentiate(attention.view(torch.int16).numpy())
        attended = (attention @ values).view(torch.int16).numpy()
        _add(*answering(_by_token(attended, totals)), rows)
        _add(*narrowing(_gelu(*widening(_normalised(rows, self._epsilon)))), rows)


@inlined
def _narrowed(value: np.float32) -> np.int16:
    return np.int16((np.float32(value).view(np.int32) + 2**15) >> 16)


@inlined
def _widened(bits: np.int16) -> np.float32:
    return np.int32(bits << 16).view(np.float32)


@inlined
def _rank(bits: np.int16) -> np.int16:
    """Map a bfloat16's bits to an integer that sorts as the number does, or map that back.

    A maximum vectorises only over integers.
    """
    return np.int16(bits ^ ((bits >> 15) & 0x7FFF))


@inlined
def _exp(value: np.float32) -> np.float32:
    """Approximate the exponential to 2 parts in 10,000. Unlike the library's, this one
    vectorises."""
    power = min(max(value * np.float32(1.442695), np.float32(-60)), np.float32(60))
    whole = np.floor(power)
    rest = power - whole
    rise = np.float32(0.695976) + rest * (np.float32(0.22494) + rest * np.float32(0.079083))
    return np.int32((np.int32(whole) + 127) << 23).view(np.float32) * (np.float32(1) + rest * rise)


@inlined
def _round(row: np.ndarray, out: np.ndarray) -> np.float32:
    """Fill `out` with the row as bytes, and give their scale."""
    bits = np.int32(0)  # Positive numbers are in the order of their bits, whose maximum vectorises.
    for n in range(len(row)):
        bits = max(bits, np.float32(abs(row[n])).view(np.int32))
    scale = max(np.int32(bits).view(np.float32), np.float32(1e-20)) / np.float32(127)
    gain = np.float32(1) / scale
    for n in range(len(row)):
        out[n] = np.int32(np.rint(row[n] * gain))
    return scale


@kernel
def _rounded(rows: np.ndarray) -> Bytes:
    out, scales = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    for n in range(len(rows)):
        scales[n] = _round(rows[n], out[n])
    return out, scales


@kernel
def _normalised(tokens: np.ndarray, epsilon: float) -> Bytes:
    count, width = tokens.shape
    out, scales = np.empty((count, width), np.int8), np.empty(count, np.float32)
    row = np.empty(width, np.float32)
    for token in range(count):
        total, squares = np.float32(0), np.float32(0)
        for n in range(width):
            total += tokens[token, n]
        for n in range(width):
            row[n] = tokens[token, n] - total / np.float32(width)
            squares += row[n] * row[n]
        scales[token] = _round(row, out[token]) / np.sqrt(squares / width + epsilon)
    return out, scales


@kernel
def _by_head(
    sums: np.ndarray, of_tokens: np.ndarray, of_units: np.ndarray, biases: np.ndarray, heads: int
) -> np.ndarray:
    """Scale the sums and add the biases, and return them as `(head, token, unit)` in bfloat16."""
    width = len(biases) // heads
    out = np.empty((heads, len(sums), width), np.int16)
    for token, head in np.ndindex(len(sums), heads):
        scale, first = of_tokens[token], head * width
        own, gains, offsets = sums[token, first:], of_units[first:], biases[first:]
        for n in range(width):
            out[head, token, n] = _narrowed(np.float32(own[n]) * scale * gains[n] + offsets[n])
    return out


@kernel
def _exponentiate(attention: np.ndarray) -> np.ndarray:
    """Compute a softmax in place without its last division, and return the totals to divide by."""
    totals = np.empty(attention.shape[:2], np.float32)
    for head, token in np.ndindex(totals.shape):
        row, rank = attention[head, token], np.int16(-(2**15))
        for n in range(len(row)):
            rank = max(rank, _rank(row[n]))
        highest, total = _widened(_rank(rank)), np.float32(0)
        for n in range(len(row)):
            weight = _exp(_widened(row[n]) - highest)
            row[n] = _narrowed(weight)
            total += weight
        totals[head, token] = total
    return totals


@kernel
def _by_token(attended: np.ndarray, totals: np.ndarray) -> Bytes:
    heads, count, width = attended.shape
    out, scales = np.empty((count, heads * width), np.int8), np.empty(count, np.float32)
    row = np.empty((heads, width), np.float32)
    for token in range(count):
        for head in range(heads):
            gain = np.float32(1) / totals[head, token]
            for n in range(width):
                row[head, n] = _widened(attended[head, token, n]) * gain
        scales[token] = _round(row.ravel(), out[token])
    return out, scales


@kernel
def _gelu(
    sums: np.ndarray, of_tokens: np.ndarray, of_units: np.ndarray, biases: np.ndarray
) -> Bytes:
    """Apply GELU to the scaled sums, and return bytes. It uses the usual logistic approximation."""
    out, scales = np.empty(sums.shape, np.int8), np.empty(len(sums), np.float32)
    row = np.empty(len(biases), np.float32)
    for token in range(len(sums)):
        scale = of_tokens[token]
        for n in range(len(row)):
            value = np.float32(sums[token, n]) * scale * of_units[n] + biases[n]
            odds = value * (np.float32(1.595769) + np.float32(0.071355) * value * value)
            row[n] = value / (np.float32(1) + _exp(-odds))
        scales[token] = _round(row, out[token])
    return out, scales


@kernel
def _add(
    sums: np.ndarray,
    of_tokens: np.ndarray,
    of_units: np.ndarray,
    biases: np.ndarray,
    tokens: np.ndarray,
) -> None:
    for token in range(len(sums)):
        scale = of_tokens[token]
        for n in range(len(biases)):
            tokens[token, n] += np.float32(sums[token, n]) * scale * of_units[n] + biases[n]
