"""The posterior of one side of the factorisation, cells or genes, given the other.

An entry's mean is exp(cell . gene), so given either side every row of the other is a Poisson regression.
Counts enter through one sparse product; only the means are dense, a block at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import sparray

from cellpost.kernels.counts.exponential import exponentiate

Array = NDArray[Any]

_BLOCK_ENTRIES, _BLOCK_ROWS = 2**19, 128
_LARGEST_VARIANCE = 0.5  # beyond it a Gaussian on the log scale overstates the upper tail
_RIDGE = 1e-4
_SETTLED = 0.5  # a Newton step's squared length, in posterior standard deviations


@dataclass(frozen=True)
class Side:
    """Cells or genes by coefficients. Those outside `free` are known, such as a covariate or the constant 1."""

    mean: Array
    variance: Array
    weight: Array
    """The power to which each row's Poisson likelihood is raised."""
    free: slice

    def __len__(self) -> int:
        return len(self.mean)

    def take(self, rows: Array | slice) -> Side:
        """A copy of these rows."""
        return Side(self.mean[rows].copy(), self.variance[rows].copy(), self.weight[rows].copy(), self.free)

    def put(self, rows: Array, values: Side) -> None:
        """Overwrite these rows."""
        self.mean[rows], self.variance[rows], self.weight[rows] = values.mean, values.variance, values.weight


class Conditional:
    """Regressions on the side `given`, for the coefficients `free` of the other side's rows."""

    def __init__(self, given: Side, free: slice) -> None:
        self.given, self.free = given, free
        self.design = np.ascontiguousarray(given.mean[:, free])
        self.weighted = self.design * given.weight[:, None]

    def means(self, rows: Side) -> Iterator[tuple[slice, Array]]:
        """Blocks of the entries' means, averaged over the uncertainty of both sides."""
        return _exponentials(np.hstack([rows.mean, rows.variance / 2, rows.mean**2 / 2]), self._moments)

    def log_variance(self, rows: Side) -> Array:
        """The variance of the logarithm of each entry's mean."""
        return np.asarray(np.hstack([rows.variance, rows.mean**2]) @ self._moments[rows.mean.shape[1] :])

    def observed(self, counts: sparray) -> Array:
        """All that the regressions need to know of the counts, which are rows by `given`."""
        return np.asarray(counts @ self.weighted)

    def curvature(self, rows: Side, observed: Array, precision: Array) -> tuple[Array, Array]:
        """Each row's gradient and negative Hessian of the log posterior, under normal priors of this precision."""
        size = self.design.shape[1]
        sums = np.vstack([block @ self._products for _, block in self.means(rows)]) * rows.weight[:, None]
        ridge = sums[:, size : 2 * size] + precision  # uncertainty of the given side shrinks as a prior does
        gradient = observed * rows.weight[:, None] - sums[:, :size] - ridge * rows.mean[:, self.free]
        place, upper = np.empty((size, size), np.intp), np.triu_indices(size)
        place[upper] = place.T[upper] = 2 * size + np.arange(len(upper[0]))
        hessian = sums.take(place, axis=1)
        diagonal = np.einsum("nii->ni", hessian)
        diagonal += ridge + _RIDGE * (1 + diagonal / 10)  # keeps it positive definite in float32
        return gradient, hessian

    def newton(self, rows: Side, observed: Array, precision: Array) -> tuple[Side, Array]:
        """One step toward each row's Gaussian approximation, and which rows had already settled."""
        moved, settled = rows.take(slice(None)), np.empty(len(rows), bool)
        precision = np.broadcast_to(precision, observed.shape)
        for part in _slices(len(rows), max(len(self.given), self.design.shape[1] ** 2)):
            gradient, hessian = self.curvature(rows.take(part), observed[part], precision[part])
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            settled[part] = np.einsum("ni,ni->n", step, gradient) < _SETTLED
            # Where a count is r times its mean, Newton's method asks for r - 1 on the log scale, not log r.
            rise = (step @ self.design.T).max(axis=1, keepdims=True, initial=1e-6)
            moved.mean[part, self.free] += step * np.minimum(1, 1.5 * np.log1p(rise) / rise)
            moved.variance[part, self.free] = np.minimum(1 / np.einsum("nii->ni", hessian), _LARGEST_VARIANCE)
        return moved, settled

    def solve(self, rows: Side, counts: sparray, precision: Array, steps: int) -> Side:
        """Newton steps until each row has settled, whatever the other rows do."""
        rows, observed, active = rows.take(slice(None)), self.observed(counts), np.arange(len(rows))
        for _ in range(steps):
            moved, settled = self.newton(rows.take(active), observed[active], precision)
            rows.put(active, moved)
            active = active[~settled]
        return rows

    def density(self, rows: Side, observed: Array, precision: Array) -> tuple[Array, Array]:
        """Each row's log posterior, up to a constant, and its gradient, with both sides taken as exact."""
        sums = np.vstack([block @ self._totals for _, block in _exponentials(rows.mean, self.given.mean.T)])
        point = rows.mean[:, self.free].astype(np.float64)
        likelihood = (observed * point).sum(axis=1) - sums[:, -1]
        gradient = (observed - sums[:, :-1]) * rows.weight[:, None] - precision * rows.mean[:, self.free]
        return rows.weight * likelihood - (precision * point**2).sum(axis=1) / 2, gradient

    @cached_property
    def _moments(self) -> Array:
        mean, variance = self.given.mean, self.given.variance
        return np.vstack([mean.T, (mean**2 + variance).T, variance.T])

    @cached_property
    def _totals(self) -> Array:
        return np.column_stack([self.weighted, self.given.weight])

    @cached_property
    def _products(self) -> Array:
        pairs = [self.weighted[:, i, None] * self.design[:, i:] for i in range(self.design.shape[1])]
        return np.hstack([self.weighted, self.given.variance[:, self.free] * self.given.weight[:, None], *pairs])


def exact(side: Side) -> Side:
    """The side at its mean, with no uncertainty."""
    return replace(side, mean=side.mean.copy(), variance=np.zeros_like(side.variance))


def _slices(rows: int, width: int) -> Iterator[slice]:
    step = max(_BLOCK_ROWS, _BLOCK_ENTRIES // max(width, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def _exponentials(left: Array, right: Array) -> Iterator[tuple[slice, Array]]:
    for part in _slices(len(left), right.shape[1]):
        block = np.matmul(left[part], right, order="C")
        exponentiate(block.reshape(-1))
        yield part, block
