"""How counts scatter round the factors' means: dispersion, amplification and dropout."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

from cellpost.kernels.counts.conditional import Array, Conditional, Side

_LEAST_FANO = 1.01
_REPEATS = 60  # with this many counts other than 0 and 1, a gene's own moments tell its dispersion
_STRATA = 8
_BURSTS = 8.0  # the most that transcription adds to the Fano factor of a typical sparse gene
_TESTED_CELLS, _TESTED_GENES = 300, 100
_MIDPOINTS = 4.0 ** np.arange(6)
_DROPOUT_EVIDENCE = 0.02  # nats for each count above zero


@dataclass(frozen=True)
class Scatter:
    """What one pass over the means tells of each gene."""

    observed: Array
    expected: Array
    fano: Array
    """Variance over mean, by the method of moments."""
    squares: Array
    """The sum of the squared means."""
    means: Array
    """The mean of each stored count."""


def scatter(counts: csr_array, cells: Side, genes: Side) -> Scatter:
    """Compare counts with their means. Uncertainty of the means is added back, since they were fitted to the counts."""
    width, means = len(genes), np.empty(counts.nnz, np.float32)
    moments = np.column_stack([cells.variance, cells.mean**2])
    expected, squares, rows = np.zeros(width), np.zeros((moments.shape[1], width)), row_of(counts)
    for part, block in Conditional(genes, cells.free).means(cells):
        stored = slice(counts.indptr[part.start], counts.indptr[part.start + len(block)])
        means[stored] = block.take((rows[stored] - part.start) * width + counts.indices[stored])
        expected += block.sum(axis=0)
        squares += moments[part].T @ np.square(block, out=block)
    unsure = (squares.T * np.column_stack([genes.mean**2 + genes.variance, genes.variance])).sum(axis=1)
    plain, values = squares[cells.mean.shape[1]], counts.data.astype(np.float64)  # every cell's first coefficient is 1
    error = np.bincount(counts.indices, values * (values - 2 * means), width) + plain + unsure
    return Scatter(counts.sum(axis=0), expected, error / expected, plain, means)


def profile_fano(counts: csr_array) -> Array:
    """Each gene's Fano factor round the mean profile."""
    totals, observed = counts.sum(axis=1, dtype=np.float64), counts.sum(axis=0, dtype=np.float64)
    sizes, values = totals / totals.sum(), counts.data.astype(np.float64)
    error = values * (values - 2 * sizes[row_of(counts)] * observed[counts.indices])
    squares = np.bincount(counts.indices, error, counts.shape[1]) + observed**2 * (sizes @ sizes)
    return np.asarray(np.maximum(squares / np.maximum(observed, 1e-9), _LEAST_FANO))


def row_of(counts: csr_array) -> Array:
    """The row of each stored count."""
    return np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))


def likelihood_weight(fano: Array, mean: Array) -> Array:
    """What a count tells of its log mean under the negative binomial, relative to the Poisson.

    It is 1 / fano where zeros are rare, and log(fano) / (fano - 1) where they are the rule.
    """
    fano = np.maximum(fano, _LEAST_FANO)
    sparse = np.log(fano) / (fano - 1)
    return np.asarray(1 / fano + (sparse - 1 / fano) / (1 + mean * sparse), np.float32)


def log_odds(counts: Array, mean: Array, excess: Array | float) -> Array:
    """The log of a count's negative binomial probability over that of zero, times the count's factorial."""
    shape = np.asarray(mean / excess, np.float64)
    return np.asarray(gammaln(shape + counts) - gammaln(shape) - counts * np.log1p(1 / excess))


def log_zero(mean: Array, excess: Array | float) -> Array:
    """The log of the negative binomial probability of zero."""
    return np.asarray(mean * (-np.log1p(excess) / excess))


def technical(counts: csr_array, cells: Side, genes: Side, seen: Scatter) -> tuple[float, float, Array | None]:
    """The reads for each molecule; the midpoint of dropout or 0; with dropout, the Fano factors of what is left."""
    midpoint, kept_fano = _dropout(counts, cells, genes)
    if midpoint:
        typical = seen.squares / seen.expected
        fano = np.maximum(seen.fano - (before_dropout(typical, midpoint) - typical), kept_fano)
        if _amplification(counts, fano) == 1:  # otherwise the gap between no reads and many only mimics dropout
            return 1.0, midpoint, fano
    return _amplification(counts, seen.fano), 0.0, None


def dispersion(counts: csr_array, seen: Scatter) -> Array:
    """Each gene's Fano factor, under a prior that it shares with genes of similar expression."""
    width, single = counts.shape[1], counts.data == 1
    sparse = np.bincount(counts.indices[~single], minlength=width) < _REPEATS
    fano, rich = np.empty(width), ~sparse

    used = ~single & sparse[counts.indices]
    gene, values, means = counts.indices[used], counts.data[used], seen.means[used]
    ones, grid = np.bincount(counts.indices[single], minlength=width), _grid(seen.fano[sparse], 1)
    likelihood = np.column_stack([np.bincount(gene, log_odds(values, means, excess), width) for excess in grid])
    likelihood = likelihood + log_zero(seen.expected[:, None], grid) - np.outer(ones, np.log1p(grid))
    fano[sparse] = _shrink(likelihood[sparse], grid, seen.observed[sparse])
    fano[sparse] *= counts.shape[0] / max(counts.shape[0] - 1, 1)  # the gene's level was fitted to these counts

    # The moment estimate is about chi-squared, with fewer degrees of freedom where the counts are low.
    moment, expected, grid = seen.fano[rich, None], seen.expected[rich, None], _grid(seen.fano[rich], 8)
    freedom = expected**2 / (seen.squares[rich, None] + expected * np.maximum(3 * moment - 2.5, 0.5))
    fano[rich] = _shrink(-freedom / 2 * (np.log1p(grid) + moment / (1 + grid)), grid, seen.observed[rich])
    return fano


def _grid(largest: Array, per_doubling: int) -> Array:
    """Values of the Fano factor less 1."""
    return np.asarray(np.exp2(np.arange(-6, np.log2(largest.max(initial=1)) + 1, 1 / per_doubling)))


def _shrink(log_likelihood: Array, grid: Array, totals: Array) -> Array:
    """Posterior Fano factors. Each stratum of genes estimates its own prior on the grid."""
    likelihoods, fano = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True)), np.empty(len(totals))
    for stratum in np.array_split(np.argsort(totals, kind="stable"), min(_STRATA, len(totals) // 200 + 1)):
        likelihood, prior = likelihoods[stratum], np.ones(len(grid))
        for _ in range(20):
            prior = prior * (1 / (likelihood @ prior) @ likelihood) + 1 / len(grid)
        fano[stratum] = (likelihood @ prior) / (likelihood @ (prior / (1 + grid)))
    return fano


def _amplification(counts: csr_array, fano: Array) -> float:
    """Reads for each molecule: the Fano factor of the typical sparse gene, past what bursts can explain."""
    detected = np.bincount(counts.indices, minlength=len(fano))
    sparse = (counts.sum(axis=0) < fano * counts.shape[0]) & (detected > 0)
    if not sparse.any():
        return 1.0
    return max(1.0, float(np.quantile(fano[sparse], 0.5, weights=detected[sparse], method="inverted_cdf")) - _BURSTS)


def before_dropout(mean: Array, midpoint: float) -> Array:
    """The mean m such that m, kept with probability m / (m + midpoint), averages `mean`."""
    half = mean / 2
    return np.asarray(half + np.sqrt(half * half + midpoint * mean))


def _dropout(counts: csr_array, cells: Side, genes: Side) -> tuple[float, float]:
    """The mean at which half of the entries are lost, or 0 where dispersion explains the zeros as well.

    Also returns the typical Fano factor of the entries that are not lost.
    """
    counts, cells = counts[:_TESTED_CELLS], cells.take(slice(_TESTED_CELLS))
    detected = np.bincount(counts.indices, minlength=len(genes))
    order = np.argsort(detected, kind="stable")
    marks = (np.arange(_TESTED_GENES) + 0.5) / _TESTED_GENES * counts.nnz
    tested = np.unique(order[np.searchsorted(np.cumsum(detected[order]), marks)])
    values = counts[:, tested].toarray()
    means = np.vstack([block for _, block in Conditional(genes.take(tested), cells.free).means(cells)])
    seen, gene = values > 0, np.nonzero(values)[1]
    grid = _grid(values, 1)

    def fit(midpoint: float) -> tuple[float, float]:
        whole = before_dropout(means.astype(np.float64), midpoint)
        kept, likelihood = means / whole, []
        for excess in grid:
            zero = log_zero(whole, excess)
            counted = log_odds(values[seen], whole[seen], excess) + zero[seen] + np.log(kept[seen])
            zeros = np.log(np.maximum(1 - kept * -np.expm1(zero), 1e-30))
            likelihood.append(np.bincount(gene, counted, len(tested)) + zeros.sum(axis=0, where=~seen))
        return np.max(likelihood, axis=0).sum(), 1 + np.median(grid[np.argmax(likelihood, axis=0)])

    fits = {midpoint: fit(midpoint) for midpoint in _MIDPOINTS[values.max() >= _MIDPOINTS]}
    if not fits or max(fits.values())[0] - fit(0)[0] < _DROPOUT_EVIDENCE * len(gene) + len(tested):
        return 0.0, _LEAST_FANO
    for step in (2, 2**0.5, 2**0.25):
        best = max(fits, key=fits.__getitem__)
        fits |= {midpoint: fit(midpoint) for midpoint in (best / step, best * step)}
    best = max(fits, key=fits.__getitem__)
    return float(best), float(fits[best][1])
