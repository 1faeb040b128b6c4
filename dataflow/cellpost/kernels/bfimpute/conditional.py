"""Draw the factors of every row, gene or cell, given those of the other side (the paper's equation 7)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellpost.kernels.bfimpute.simd import LANES, fill, load, padded, root, spread, store, transpose
from cellpost.kernels.jit import jit

_CHUNK = 96  # rows of the other side that stay in the first-level cache while each tile passes over them
_WIDE = 4 * LANES


class Observed(NamedTuple):
    """The entries of a matrix that are no dropouts, row by row.

    A row's precision needs a sum of outer products over its observed columns. Where that is shorter, the row starts
    from the sum over the `common` columns, which all rows share, and lists only how it differs.
    """

    start: NDArray[np.int64]
    column: NDArray[np.int32]
    value: NDArray[np.float32]
    common: NDArray[np.bool_]
    from_common: NDArray[np.bool_]
    term_start: NDArray[np.int64]
    """Two runs of `term` for each row: the columns to add, then those to take away."""
    term: NDArray[np.int32]

    @classmethod
    def of(cls, values: NDArray[np.float32], seen: NDArray[np.bool_], common: NDArray[np.bool_]) -> Observed:
        """From a dense matrix and its mask. `common` marks the columns that well-filled rows mostly observe."""
        seen = np.ascontiguousarray(seen)
        from_common = np.count_nonzero(seen ^ common, axis=1) < np.count_nonzero(seen, axis=1)
        assumed = from_common[:, None] & common
        terms = np.stack([seen > assumed, seen < assumed], axis=1).reshape(-1, len(common))
        return cls(*_runs(seen), values[seen], common, from_common, *_runs(terms))


def _runs(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    columns = np.broadcast_to(np.arange(mask.shape[1], dtype=np.int32), mask.shape)
    return np.append(0, np.count_nonzero(mask, axis=1).cumsum()), columns[mask]


def draw_factors(
    observed: Observed,
    other: NDArray[np.float32],
    *,
    design: NDArray[np.float32],
    weights: NDArray[np.float64],
    precision: NDArray[np.float64],
    alpha: float,
    normals: NDArray[np.float32],
) -> tuple[NDArray[np.float32], float]:
    """Draw each row's factors from their Gaussian conditional.

    Parameters
    ----------
    observed, other
        The data, and the factors of its columns.
    design, weights, precision
        The prior: a row has the mean ``design[row] @ weights``.
    alpha
        The precision of the noise.
    normals
        Standard normal draws, rows by rank. Zeros give the conditional mean.

    Returns
    -------
    The factors u, and the sum over rows of u'Pu - 2u'h for the conditional's precision P and linear term h.
    """
    rows, rank = normals.shape
    common = other[observed.common]
    # Dividing the whole system by alpha leaves the data's terms as plain sums.
    prior = np.eye(-(-rank // LANES) * LANES)
    prior[:rank, :rank] = precision / alpha
    starts = padded(np.vstack([prior, prior]), 1, 1)
    starts[len(prior) :][:rank, :rank] += common.T @ common
    factors = padded(normals, LANES, LANES)
    pulls = padded(weights @ precision / alpha, 1, _WIDE)
    energy = _draw(observed, padded(other, 1, _WIDE), starts, design, pulls, alpha**-0.5, factors)
    return factors[:rows, :rank], alpha * energy


@jit
def _draw(
    observed: Observed,
    other: NDArray[np.float32],
    starts: NDArray[np.float32],
    design: NDArray[np.float32],
    pulls: NDArray[np.float32],
    noise_sd: float,
    factors: NDArray[np.float32],
) -> float:
    """Replace the normal draws in `factors` by the rows' factors, eight rows at a time."""
    rows, rank, width = len(design), factors.shape[1], other.shape[1]
    start, column, value, _, from_common, term_start, term = observed
    # One vector more than a row needs, or a column's vectors would compete for the same few cache sets.
    system = np.empty((rank, rank + 1, LANES), np.float32)
    linear = np.empty((width, LANES), np.float32)
    energies = np.empty(LANES, np.float32)
    pitch, energy = (rank + 1) * LANES, 0.0
    for first in range(0, rows, LANES):
        for lane in range(LANES):
            row = min(first + lane, rows - 1)
            for j in range(0, width, _WIDE):
                total = fill(0, 4)
                for k in range(design.shape[1]):
                    total = total + spread(design, row * design.shape[1] + k, 0, 1) * load(
                        pulls, k * width + j, LANES, 4
                    )
                for k in range(start[row], start[row + 1]):
                    total = total + spread(value, k, 0, 1) * load(other, column[np.uint64(k)] * width + j, LANES, 4)
                store(linear, (j + lane) * LANES, LANES * LANES, total)

            # The upper triangle in tiles of 8 by 8. A tile's rows go where `_solve` transposes them into lanes.
            low, middle, high = term_start[2 * row], term_start[2 * row + 1], term_start[2 * row + 2]
            for begin in range(low, max(high, low + 1), _CHUNK):
                end = min(begin + _CHUNK, high)
                for i in range(0, rank, LANES):
                    for j in range(i, rank, LANES):
                        place = i * pitch + (j + lane) * LANES
                        if begin == low:
                            tile = load(starts, (from_common[row] * rank + i) * rank + j, rank, 8)
                        else:
                            tile = load(system, place, pitch, 8)
                        for k in range(begin, min(end, middle)):
                            at = term[np.uint64(k)] * width
                            tile = tile + spread(other, at + i, 1, 8) * load(other, at + j, 0, 1)
                        for k in range(max(begin, middle), end):
                            at = term[np.uint64(k)] * width
                            tile = tile - spread(other, at + i, 1, 8) * load(other, at + j, 0, 1)
                        store(system, place, pitch, tile)
        _solve(system, linear, noise_sd, factors, first, energies)
        for lane in range(min(LANES, rows - first)):
            energy += energies[lane]
    return energy


@jit
def _solve(
    system: NDArray[np.float32],
    linear: NDArray[np.float32],
    noise_sd: float,
    factors: NDArray[np.float32],
    first: int,
    energies: NDArray[np.float32],
) -> None:
    """With one row in each lane: factor P = U'U, solve U'y = h, then Uu = y + z for the normal draws z."""
    rank = len(system)
    pitch = (rank + 1) * LANES
    for j in range(0, rank, LANES):
        store(linear, j * LANES, LANES, transpose(load(linear, j * LANES, LANES, 8)))
    energy = fill(0, 1)
    for i in range(rank):
        diagonal, spare = i * pitch + i * LANES, i * pitch + rank * LANES
        left = i - i % LANES
        for j in range(left, rank, LANES):
            store(system, i * pitch + j * LANES, LANES, transpose(load(system, i * pitch + j * LANES, LANES, 8)))
        pivot, y = load(system, diagonal, 0, 1), load(linear, i * LANES, 0, 1)
        least = pivot * fill(1e-7, 1)  # a smaller pivot is rounding error, and may be negative
        inverse = fill(1, 1)
        for j in range(left, rank, LANES):
            tile = load(system, i * pitch + j * LANES, LANES, 8)
            if j == left:
                for k in range(i):
                    above = load(system, k * pitch + i * LANES, 0, 1)
                    tile = tile - above * load(system, k * pitch + j * LANES, LANES, 8)
                    pivot = pivot - above * above
                    y = y - above * load(linear, k * LANES, 0, 1)
                inverse = inverse / root(pivot, least)
            else:
                for k in range(i):
                    tile = tile - load(system, k * pitch + i * LANES, 0, 1) * load(
                        system, k * pitch + j * LANES, LANES, 8
                    )
            store(system, i * pitch + j * LANES, LANES, tile * inverse)
        y = y * inverse
        energy = energy - y * y
        store(linear, i * LANES, 0, y)
        store(system, spare, 0, inverse)

    for j in range(rank - LANES, -1, -LANES):
        z = transpose(load(factors, first * rank + j, rank, 8)) * fill(noise_sd, 1)
        tile = load(linear, j * LANES, LANES, 8) + z
        for k in range(j + LANES, rank):
            tile = tile - load(system, j * pitch + k * LANES, pitch, 8) * load(linear, k * LANES, 0, 1)
        store(linear, j * LANES, LANES, z)
        for i in range(j, j + LANES):
            energy = energy + load(linear, i * LANES, 0, 1) * load(linear, i * LANES, 0, 1)
        store(linear, j * LANES, LANES, tile)
        for i in range(j + LANES - 1, j - 1, -1):
            u = load(linear, i * LANES, 0, 1)
            for k in range(j + LANES - 1, i, -1):
                u = u - load(system, i * pitch + k * LANES, 0, 1) * load(linear, k * LANES, 0, 1)
            store(linear, i * LANES, 0, u * load(system, i * pitch + rank * LANES, 0, 1))
        store(factors, first * rank + j, rank, transpose(load(linear, j * LANES, LANES, 8)))
    store(energies, 0, 0, energy)
