"""The posterior of each cell's factors and of each entry's expected count, given what the cells share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, gammaln

from cellpost.kernels.counts import noise
from cellpost.kernels.counts.conditional import Array, Conditional, Side
from cellpost.kernels.counts.learn import Learned
from cellpost.kernels.counts.quantiles import interval

COLUMNS = ("estimate", "sd", "lower", "upper")
_CORE_STEPS, _WHOLE_STEPS = 20, 2
_CACHED_ENTRIES = 2**15
_LEAST_OWN = 0.2  # of an amplified gene's variance, the share that is still its own
_EXPRESSED = 1 / 3  # counts a cell
_SLIGHT, _TECHNICAL_RANGE = 0.3, 12.0
_OUTLIER_ODDS = np.log(1e-4)


@dataclass(frozen=True)
class Spread:
    """How far an entry's expected count departs from the factors' mean. Arrays have a value for each gene."""

    excess: Array
    """The Fano factor less 1."""
    reads: Array
    """For each molecule."""
    own: Array
    """The share of a count's variance that lies in its expected count."""
    followed: Array
    """The share of a count's departure from the mean that the estimate follows."""
    dropout: float

    @classmethod
    def of(cls, learned: Learned, genes: Array) -> Spread:
        fano, average = learned.fano[genes], learned.average[genes]
        reads = np.clip((1 - _LEAST_OWN) * fano, 1, float(learned.amplification[0]))
        own = 1 - reads / fano
        technical = _technical_excess(learned) * _above(average, _EXPRESSED)
        return cls(fano - 1, reads, own, own * _above(fano - 1, technical), float(learned.dropout[0]))

    def take(self, genes: Array) -> Spread:
        return Spread(self.excess[genes], self.reads[genes], self.own[genes], self.followed[genes], self.dropout)

    def at_zero(self, mean: Array, log_variance: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of entries without a count."""
        mean, unsure = self._whole(mean, log_variance)
        estimate, variance = self._update(np.float32(0), mean, unsure)
        if not self.dropout:
            return estimate, variance
        lost = self.dropout / (self.dropout + mean * np.exp(noise.log_zero(mean, self.excess)))
        return _mix(lost, (mean, mean * (self.own * (1 + self.excess)) + unsure), (estimate, variance))

    def at_count(self, counts: Array, mean: Array, log_variance: Array) -> tuple[Array, Array]:
        """The same for entries with one. A count far above all that the model expects is believed."""
        mean, unsure = self._whole(mean, log_variance)
        estimate, variance = self._update(counts, mean, unsure)
        high = np.flatnonzero(counts > mean + 2 * np.sqrt(mean * (1 + self.excess)) + self.reads)
        count, reads = counts[high], self.reads[high]
        excess = self.excess[high] + unsure[high] / mean[high]
        usual = noise.log_odds(count, mean[high], excess) + noise.log_zero(mean[high], excess) - gammaln(count + 1.0)
        outlier = expit(_OUTLIER_ODDS + np.log(reads / count / (count + reads)) - usual)
        estimate[high], variance[high] = _mix(outlier, (count, count * reads), (estimate[high], variance[high]))
        return estimate, variance

    def _whole(self, mean: Array, log_variance: Array) -> tuple[Array, Array]:
        """The mean before dropout, and its variance."""
        if self.dropout:
            mean = noise.before_dropout(mean, self.dropout)
            log_variance = log_variance * ((mean + self.dropout) / (mean + 2 * self.dropout)) ** 2
        return mean, mean * mean * (log_variance * (1 + log_variance / 2))

    def _update(self, counts: Array | np.float32, mean: Array, unsure: Array) -> tuple[Array, Array]:
        departure = counts - mean
        variance = (mean + self.own * departure) * (self.own * self.reads) + (1 - self.followed) ** 2 * unsure
        return mean + self.followed * departure, variance + ((self.own - self.followed) * departure) ** 2


def _technical_excess(learned: Learned) -> float:
    """The excess dispersion that a well-expressed gene can reach without any biology.

    Wells of one RNA sample show a slight excess in most such genes, and ten times as much in a few.
    """
    common = learned.fano[learned.average > _EXPRESSED] - 1
    typical = np.median(common) if len(common) else np.float32(0)
    return float(_TECHNICAL_RANGE * typical * (1 - _above(typical, _SLIGHT)))


def _above(value: Array | np.floating, bound: Array | float) -> Array:
    """A smooth step from 0 to 1."""
    return np.asarray(value**4 / (value**4 + bound**4))


def _mix(share: Array, first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    gap = first[0] - second[0]
    return second[0] + share * gap, share * first[1] + (1 - share) * (second[1] + share * gap * gap)


class Posterior:
    """Turns any cells' counts into posteriors for the genes `written`. No cell's result depends on another's."""

    def __init__(self, learned: Learned, written: Array) -> None:
        self._learned, self._written, self._spread = learned, written, Spread.of(learned, written)
        free = slice(1 + learned.layout.covariates, None)
        stages = [(np.flatnonzero(learned.core), _CORE_STEPS), (np.flatnonzero(learned.loaded), _WHOLE_STEPS)]
        stages = stages[: int(learned.core.any()) + int((learned.core != learned.loaded).any())]
        self._stages = [(genes, Conditional(learned.genes.take(genes), free), steps) for genes, steps in stages]
        self._output = Conditional(learned.genes.take(written), free)

    def cells(self, counts: csr_array, covariates: Array) -> Side:
        """Each cell's coefficients: first from the sampled genes, which is cheap, then from all."""
        layout, totals = self._learned.layout, counts.sum(axis=1)
        cells = layout.cells(covariates, np.zeros((len(totals), layout.factors)), totals)
        for genes, conditional, steps in self._stages:
            cells = conditional.solve(cells, counts[:, genes], self._learned.cell_precision, steps)
        return cells

    def entries(self, counts: csr_array, cells: Side) -> dict[str, Array]:
        """`COLUMNS`, each of cells by written genes. A cell without counts gets zeros."""
        empty, counts = counts.sum(axis=1) == 0, counts[:, self._written]
        estimate, sd, lower, upper = (np.empty(counts.shape, np.float32) for _ in COLUMNS)
        step = max(1, _CACHED_ENTRIES // counts.shape[1])
        for part, means in self._output.means(cells):
            log_variance, stored = self._output.log_variance(cells.take(part)), counts[part]
            where = noise.row_of(stored) * counts.shape[1] + stored.indices
            counted = self._spread.take(stored.indices).at_count(
                stored.data, means.take(where), log_variance.take(where)
            )
            for start in range(0, len(means), step):
                rows, end = slice(start, start + step), min(start + step, len(means))
                held = slice(stored.indptr[start], stored.indptr[end])
                mean, variance = self._spread.at_zero(means[rows], log_variance[rows])
                for block, values in zip((mean, variance), counted, strict=True):
                    block.put(where[held] - start * counts.shape[1], values[held])
                estimate[part][rows], sd[part][rows] = mean, np.sqrt(variance)
                lower[part][rows], upper[part][rows] = interval(mean, variance)
        columns = dict(zip(COLUMNS, (estimate, sd, lower, upper), strict=True))
        for values in columns.values():
            values[empty] = 0
        return columns


def denoise(counts: csr_array, covariates: Array, learned: Learned) -> Array:
    """What further molecules of these cells would show: the estimates, less what dropout takes from them too."""
    posterior = Posterior(learned, np.arange(counts.shape[1]))
    estimate = posterior.entries(counts, posterior.cells(counts, covariates))["estimate"]
    return estimate * estimate / (estimate + learned.dropout[0]) if learned.dropout[0] else estimate
