"""Tell dropouts from true values by a Gamma-Normal mixture for each gene (Li and Li 2018)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln, zeta

from cellpost.kernels.bfimpute.scale import Scale

_STEPS = 100
_LARGEST_SHAPE = 20.0
_AT_ONCE = 2**18  # entries, which bounds the float64 temporaries


class Mixture(NamedTuple):
    """One value for each gene: the dropouts' share and Gamma, and the true values' normal. NaN if the fit failed."""

    weight: NDArray[Any]
    shape: NDArray[Any]
    rate: NDArray[Any]
    mean: NDArray[Any]
    sd: NDArray[Any]

    def take(self, genes: Any) -> Mixture:
        """The mixtures of these genes."""
        return Mixture(*(parameter[genes] for parameter in self))

    def densities(self, x: Any, gene: Any = slice(None)) -> tuple[NDArray[Any], NDArray[Any]]:
        """The Gamma's and the normal's density at each `x`, unweighted, under the mixture of its `gene`."""
        constant = self.shape * np.log(self.rate) - gammaln(self.shape)
        gamma = np.exp(constant[gene] + (self.shape[gene] - 1) * np.log(x) - self.rate[gene] * x)
        sd = self.sd[gene]
        return gamma, np.exp(-0.5 * ((x - self.mean[gene]) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))

    def responsibility(self, x: Any, gene: Any = slice(None)) -> tuple[NDArray[Any], NDArray[Any]]:
        """The probability that each `x` is a dropout, and its density."""
        gamma, normal = self.densities(x, gene)
        dropped = self.weight[gene] * gamma
        density = dropped + (1 - self.weight[gene]) * normal
        return dropped / np.where(dropped > 0, density, 1), density


def fit_mixture(values: NDArray[np.float32], scale: Scale) -> Mixture:
    """Fit each column of `values` (cells by genes) by EM."""
    step = max(_AT_ONCE // len(values), 1)
    with np.errstate(all="ignore"):  # a fit fails by way of NaN
        parts = [_fit(values[:, first : first + step].T, scale.zero) for first in range(0, values.shape[1], step)]
    return Mixture(*np.hstack(parts))


def imputable(mixture: Mixture, scale: Scale) -> NDArray[np.intp]:
    """The genes whose fit succeeded, with true values that stand clear of the dropouts."""
    gamma, normal = mixture.densities(mixture.mean + 1)
    return np.flatnonzero((mixture.mean > scale.one) & ~((mixture.mean <= 1) & (gamma >= normal)))


def find_dropouts(values: NDArray[np.float32], mixture: Mixture, scale: Scale) -> NDArray[np.bool_]:
    """Mark the entries that are more likely the Gamma's, and not above the normal's mean."""
    zero = values == scale.zero
    dropout: NDArray[np.bool_] = zero & (mixture.responsibility(scale.zero)[0] > 0.5)
    step = max(_AT_ONCE // max(values.shape[1], 1), 1)
    for first in range(0, len(values), step):
        rows = slice(first, first + step)
        cell, gene = np.nonzero(~zero[rows] & (values[rows] <= mixture.mean))
        dropout[first + cell, gene] = mixture.responsibility(values[first + cell, gene].astype(float), gene)[0] > 0.5
    return dropout


def _fit(values: NDArray[np.float32], zero: float) -> NDArray[np.float64]:
    """The five parameters by genes, for `values` as genes by cells."""
    genes, cells = values.shape
    gene, cell = np.nonzero(values > zero)
    zeros = cells - np.bincount(gene, minlength=genes)
    x = values[gene, cell].astype(np.float64)
    mean, sd = _mean_and_sd(x, gene, np.ones(len(x)), genes)
    sd *= np.sqrt((cells - zeros) / (cells - zeros - 1))
    mixture = Mixture(np.where(zeros, zeros / cells, 0.01), np.full(genes, 0.5), np.ones(genes), mean, sd)

    # A gene's zeros are all alike, so they are one entry that counts many times.
    lumped = np.flatnonzero(zeros)
    times = np.append(np.ones(len(x)), zeros[lumped])
    x, gene = np.append(x, np.full(len(lumped), zero)), np.append(gene, lumped)
    dropped, _ = mixture.responsibility(x, gene)
    fitted, active, previous = np.full((5, genes), np.nan), np.arange(genes), np.zeros(genes)
    for step in range(_STEPS + 1):
        mixture = _maximise(x, gene, times * dropped, times * (1 - dropped), len(active), cells)
        dropped, density = mixture.responsibility(x, gene)
        likelihood = np.bincount(gene, times * np.log10(density), len(active))
        sound = np.isfinite(likelihood) & (mixture.sd > 1e-6 * mixture.mean)
        going = sound & ((likelihood - previous) ** 2 > 0.5) & (step < _STEPS)
        fitted[:, active[sound & ~going]] = mixture.take(sound & ~going)
        if not going.any():
            break
        kept = going[gene]
        x, times, dropped, gene = x[kept], times[kept], dropped[kept], (going.cumsum() - 1)[gene[kept]]
        active, previous = active[going], likelihood[going]
    return fitted


def _maximise(
    x: NDArray[Any], gene: NDArray[Any], dropped: NDArray[Any], kept: NDArray[Any], genes: int, cells: int
) -> Mixture:
    total = np.bincount(gene, dropped, genes)
    mean = np.bincount(gene, dropped * x, genes) / total
    gap = np.log(mean) - np.bincount(gene, dropped * np.log(x), genes) / total
    # Newton's method on log(shape) - digamma(shape) = gap, from an approximation that is within 1.5%.
    shape = np.where(gap <= 0, np.inf, (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap))
    free = shape < _LARGEST_SHAPE
    for _ in range(3):
        guess = shape[free]
        shape[free] -= (np.log(guess) - digamma(guess) - gap[free]) / (1 / guess - zeta(2, guess))
    shape = np.minimum(shape, _LARGEST_SHAPE)
    return Mixture(total / cells, shape, shape / mean, *_mean_and_sd(x, gene, kept, genes))


def _mean_and_sd(
    x: NDArray[Any], gene: NDArray[Any], weight: NDArray[Any], genes: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    total = np.bincount(gene, weight, genes)
    mean = np.bincount(gene, weight * x, genes) / total
    return mean, np.sqrt(np.bincount(gene, weight * (x - mean[gene]) ** 2, genes) / total)
