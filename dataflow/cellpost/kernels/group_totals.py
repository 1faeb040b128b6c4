"""From cells' raw counts to a likelihood for each group's mean expression.

A group's total calls of a gene are negative binomial with mean `exposure * expression + stray`. Nothing here uses a
cell's posterior, so the prior of `quantify` or `impute` cannot pull groups together or apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array: TypeAlias = NDArray[Any]

_PRIOR_CELLS = 8  # the weight of the other genes in a gene's dispersion
_ASSUMED_DISPERSION = 0.5  # where no group has two cells
_LEAST_DISPERSION = 1e-6


class Sums(NamedTuple):
    """What the test needs of some cells. They add up over any split of the cells."""

    cells: Array
    """By group."""
    size: Array
    size_squared: Array
    calls: Array
    """Groups by genes."""
    calls_by_size: Array
    calls_squared: Array
    detected: Array
    """The cells with a call."""


def sum_cells(counts: Array, group: Array, size: Array, groups: int) -> Sums:
    """Sum `counts` (cells by genes) by each cell's `group`."""
    cells, values = np.arange(len(counts)), counts.astype(np.float64)
    members, sizes = (csr_array((by, (group, cells)), (groups, len(cells))) for by in (np.ones(len(cells)), size))
    count, total, total_squared = (np.bincount(group, size**power, groups) for power in range(3))
    calls, by_size = members @ values, sizes @ values
    squared = members @ np.square(values, out=values)
    return Sums(count, total, total_squared, calls, by_size, squared, members @ np.sign(values, out=values))


def add(pieces: Sequence[Sums]) -> Sums:
    return Sums(*(np.sum(terms, axis=0) for terms in zip(*pieces, strict=True)))


class Experiment(NamedTuple):
    """One result's share of the groups."""

    sums: Sums
    efficiency: Array
    """By gene: the calls that one unit of expression gives a cell of unit size."""
    stray: Array
    """Groups by genes: the false calls to expect."""
    stray_variance: Array

    @classmethod
    def faithful(cls, sums: Sums) -> "Experiment":
        """Counts that are what they say."""
        none = np.zeros_like(sums.calls)
        return cls(sums, np.ones(none.shape[1]), none, none)

    def select(self, groups: slice, genes: Array) -> "Experiment":
        sums = Sums(*(values[groups] if values.ndim == 1 else values[groups, genes] for values in self.sums))
        return Experiment(sums, self.efficiency[genes], self.stray[groups, genes], self.stray_variance[groups, genes])

    @property
    def overall(self) -> Array:
        """By gene: the mean expression of all cells."""
        calls = np.maximum((self.sums.calls - self.stray).sum(axis=0), 0)
        return np.asarray(calls / self.efficiency / self.sums.size.sum())


def upper_quartile_scales(means: Array) -> Array:
    """Each experiment's yield relative to the average, from mean expression by experiments and genes.

    The quartile is of gene means, which are seldom 0 or tied as single counts are. If it is 0 even so, totals serve.
    """
    seen = means[:, means.any(axis=0)]
    yields = np.quantile(seen, np.linspace(0.7, 0.8, 11), axis=1)
    level = yields.mean(axis=0) if yields.all() else seen.sum(axis=1)
    return np.asarray(level / level.mean())


@dataclass(frozen=True)
class Totals:
    """The likelihood of each group's mean. Arrays are groups by genes."""

    calls: Array
    exposure: Array
    stray: Array
    excess: Array
    """The variance of `calls` beyond Poisson, over its squared mean."""
    freedom: float
    """The degrees of freedom behind `excess`."""

    @property
    def means(self) -> Array:
        return np.asarray(np.maximum(self.calls - self.stray, 0) / self.exposure)


def pool(experiments: Sequence[Experiment]) -> Totals:
    """Join the experiments, and measure how much cells vary within each group."""
    sums = Sums(*map(np.stack, zip(*(e.sums for e in experiments), strict=True)))
    cells, size, size_squared, calls, by_size, squared, detected = sums
    efficiency = np.stack([e.efficiency for e in experiments])[:, None]
    stray = np.stack([e.stray for e in experiments])
    size, size_squared = size[..., None], size_squared[..., None]
    total, exposure, false = calls.sum(axis=0), (size * efficiency).sum(axis=0), stray.sum(axis=0)

    fitted = stray + size * efficiency * np.maximum(total - false, 0) / exposure
    rate = fitted * (total / np.maximum(fitted.sum(axis=0), 1e-300)) / np.where(size > 0, size, 1)
    signal = (rate**2 * size_squared).sum(axis=0)
    scatter = (squared - 2 * rate * by_size).sum(axis=0) + signal
    # Cells of unequal size count as fewer cells.
    effective = exposure**2 / (size_squared * efficiency**2).sum(axis=0)
    free = 1 - 1 / effective
    freedom = float((cells.sum(axis=0) - 1).sum())
    dispersion = _dispersion(scatter - free * total, free * signal, total / effective, freedom)
    doubt = sum(e.stray_variance for e in experiments) / np.maximum(np.maximum(total, false), 1) ** 2
    # Up to half of the extra variance is put down to calls that come in clumps, and the totals count those.
    mean = total / effective
    mean = np.maximum(mean, (mean * total).sum(axis=0) / (total.sum(axis=0) + 1e-100)) + 1e-100
    clump = np.clip(_clump(total, detected.sum(axis=0), cells.sum(axis=0)[:, None]), 1, 1 + dispersion * mean / 2)
    excess = (dispersion - (clump - 1) / mean) / effective + doubt
    return Totals(total / clump, exposure / clump, false / clump, excess, freedom + _PRIOR_CELLS)


def _clump(calls: Array, detected: Array, cells: Array) -> Array:
    """Calls for each independent event, judged by how many cells have none.

    A hundred reads of one amplified molecule are one event, and a group without it is no surprise.
    """
    events = -cells * np.log1p(-detected / (cells + 0.5))
    overall = calls.sum(axis=0) / (events.sum(axis=0) + 1e-100)
    return np.asarray((calls + overall) / (events + 1))


def _dispersion(extra: Array, signal: Array, mean: Array, freedom: float) -> Array:
    """A group's own dispersion or, if larger, the gene's over all groups, which leans on the other genes'.

    A few cells with huge counts may land in any group by chance, so calm in one group is not taken on trust.
    """

    def ratio(above: Array, below: Array, otherwise: float) -> Array:
        return np.asarray(np.divide(above, below, out=np.full(np.shape(above), otherwise, float), where=below > 1e-12))

    weight = 1 / (1 + mean) ** 2
    typical = max(float(ratio((weight * extra).sum(), (weight * signal).sum(), _ASSUMED_DISPERSION)), 0)
    gene = np.maximum(ratio(extra.sum(axis=0), signal.sum(axis=0), typical), 0)
    gene = (freedom * gene + _PRIOR_CELLS * typical) / (freedom + _PRIOR_CELLS)
    return np.asarray(np.maximum(np.maximum(ratio(extra, signal, 0.0), gene), _LEAST_DISPERSION))
