"""The readers' inner loops. They are cached on disk and release the GIL.

Callers allocate the outputs and vouch for the bounds. Indices are unsigned, which spares a test for negative ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import float32, float64, int64, uint8, uint32, uint64
from numpy.typing import NDArray

Loop = TypeVar("Loop", bound=Callable[..., Any])
Array = NDArray[Any]


def _compiled(*arguments: Any) -> Callable[[Loop], Loop]:
    """Compile for these types alone, and not before the first call: no input needs all the loops."""

    def decorate(loop: Loop) -> Loop:
        compiled = cache(lambda: numba.njit(arguments, cache=True, nogil=True)(loop))
        return cast(Loop, lambda *values: compiled()(*values))

    return decorate


def _given(kind: Any, dimensions: int = 1, layout: str = "C") -> Any:
    """Arrow's arrays are read-only, and this type takes NumPy's as well."""
    return numba.types.Array(kind, dimensions, layout, readonly=True)


@_compiled(_given(uint32, 2), uint32[::1], uint32[::1], uint32[::1])
def compress_rows(dense: Array, data: Array, indices: Array, indptr: Array) -> None:
    """Fill a CSR matrix with the non-zeros. `data` and `indices` need one place to spare."""
    entry = np.uint64(0)
    for row in range(dense.shape[0]):
        for column in range(dense.shape[1]):
            # Every value is written and a zero is then written over, since a branch could not be predicted.
            data[entry] = value = dense[row, column]
            indices[entry] = column
            entry += np.uint64(value != 0)
        indptr[row + 1] = entry


@_compiled(_given(uint32), uint32[::1], int64[::1])
def sort_rows(cell: Array, bounds: Array, order: Array) -> None:
    """Counting sort: cell c's rows go to ``order[bounds[c] : bounds[c + 1]]``. `bounds` is zeros, one to spare."""
    one, two = np.uint64(1), np.uint64(2)
    for row in range(len(cell)):
        bounds[cell[row] + two] += 1
    for code in range(2, len(bounds)):
        bounds[code] += bounds[code - 1]
    for row in range(len(cell)):
        order[bounds[cell[row] + one]] = row
        bounds[cell[row] + one] += 1


@_compiled(
    _given(int64, 2),
    _given(uint32),
    _given(uint8),
    _given(float64),
    uint64[::1],
    float64[::1],
    uint8[::1],
    uint8[::1],
    float32[::1],
    float32[::1],
    uint32[::1],
    uint32[::1],
)
def add_rows(
    spans: Array,
    gene: Array,
    flag: Array,
    count: Array,
    seen: Array,
    sums: Array,
    used: Array,
    is_first: Array,
    counts: Array,
    flagged: Array,
    indices: Array,
    indptr: Array,
) -> float:
    """Make each span of rows a row of two CSR matrices: by gene, the sum of `count` and the number of flags.

    If `count` is empty, each row counts 1. `seen`, `sums` and `used` have a zero for each gene, and the last is set
    for those that occur. `is_first` is scratch. Returns the largest sum of `count`.
    """
    entry, largest, one, half = np.uint64(0), 0.0, np.uint64(1), np.uint64(32)
    for cell in range(len(spans)):
        first, start, stop = entry, np.uint64(spans[cell, 0]), np.uint64(spans[cell, 1])
        # Apart, these two loops do not make each row wait to learn where the last one was written.
        for row in range(start, stop):
            before = seen[gene[row]]  # rows in the low half, flags in the high one
            seen[gene[row]] = before + (one | np.uint64(flag[row]) << half)
            is_first[row] = before == 0
        for row in range(start, stop):
            indices[entry] = gene[row]
            entry += is_first[row]
        for place in range(first, entry):
            column = indices[place]
            both, seen[column], used[column] = seen[column], 0, 1
            counts[place], flagged[place] = np.int32(both), np.int32(both >> half)
        if len(count):
            for row in range(start, stop):
                sums[gene[row]] += count[row]
            for place in range(first, entry):
                total, sums[indices[place]] = sums[indices[place]], 0
                counts[place], largest = total, max(largest, total)
        indptr[cell + 1] = entry
    return largest


@_compiled(_given(uint32), _given(uint64, 1, "A"), uint32[::1], uint64[:, ::1], uint64[:, ::1], uint32[::1])
def number_strings(offsets: Array, words: Array, table: Array, known: Array, ahead: Array, codes: Array) -> int:
    """Number strings by first appearance. Returns how many differ, or -1 if `known` has no room for them.

    ``words[i]`` is the 8 bytes from byte i on, and `table` is zeros. From row 1 on, `known` gets each string's first
    8 bytes, last 8 bytes, length and first row, so that only the middle of a long one has to be looked up.
    """
    zero, one, eight, half, odd = np.uint64(0), np.uint64(1), np.uint64(8), np.uint64(32), np.uint64(0x9E3779B97F4A7C15)
    distinct, slots, last = zero, np.uint64(len(table)), np.uint64(len(words) - 1)
    for first in range(0, len(codes), len(ahead)):
        bounds, rows = offsets[first:], min(len(ahead), len(codes) - first)
        for i in range(rows):
            start, stop = np.uint64(bounds[i]), np.uint64(bounds[i + 1])
            size, at = stop - start, min(start, last)
            head = words[at] >> eight * (start - at) << eight * (eight - min(size, eight)) if size else zero
            tail = words[stop - eight] if size > eight else size
            mixed, at = head * odd, start + eight
            while at + eight < stop:
                mixed, at = (mixed ^ mixed >> half ^ words[at]) * odd, at + eight
            mixed ^= tail
            ahead[i, 0], ahead[i, 1], ahead[i, 2] = head, tail, ((mixed ^ mixed >> half) * odd >> half) * slots >> half
        # A large table misses the cache. With no branch between these loads, the processor waits for many at once.
        for i in range(rows if distinct > 10_000 else 0):
            ahead[i, 3] = known[table[ahead[i, 2]], 0]
        for i in range(rows):
            head, tail, slot, size = ahead[i, 0], ahead[i, 1], ahead[i, 2], np.uint64(bounds[i + 1] - bounds[i])
            code = np.uint64(table[slot])
            while code:
                if known[code, 0] == head and known[code, 1] == tail and known[code, 2] == size:
                    at = eight
                    while at + eight < size and words[bounds[i] + at] == words[offsets[known[code, 3]] + at]:
                        at += eight
                    if at + eight >= size:
                        break
                slot = slot + one if slot + one < slots else zero
                code = np.uint64(table[slot])
            if not code:
                distinct += one
                table[slot], code = distinct, distinct
                if code == np.uint64(len(known)):
                    return -1
                known[code, 0], known[code, 1], known[code, 2], known[code, 3] = head, tail, size, first + i
            codes[np.uint64(first + i)] = code - one
    return np.int64(distinct)  # type: ignore[return-value]
