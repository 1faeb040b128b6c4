"""The Gibbs sampler of one group of cells (the paper's algorithm 1)."""

import numpy as np
from numpy.typing import NDArray

from cellpost.kernels.bfimpute.conditional import Observed, draw_factors
from cellpost.kernels.bfimpute.normals import keyed_normals
from cellpost.kernels.bfimpute.prior import Prior

SIGNAL_TO_NOISE = 10.0  # the noise's precision is at most this many times the data's


class Side:
    """The genes or the cells: what each has observed, their factors and their prior."""

    def __init__(self, observed: Observed, features: NDArray[np.float32], rank: int, rng: np.random.Generator) -> None:
        self.observed = observed
        self.prior = Prior(features, rank, rng)
        self.factors = 0.1 * rng.standard_normal((len(features), rank), np.float32)
        self._rng = rng

    def draw(self, other: NDArray[np.float32], alpha: float) -> float:
        """Draw new factors, and return the energy that `draw_factors` does."""
        (rows, rank), prior = self.factors.shape, self.prior
        normals = keyed_normals(np.arange(rows), int(self._rng.integers(2**63)), rank)
        self.factors, energy = draw_factors(
            self.observed,
            other,
            design=prior.design,
            weights=prior.weights,
            precision=prior.precision,
            alpha=alpha,
            normals=normals,
        )
        return energy


class Chain:
    """The sampler's state for `values` (cells by genes), of which only the entries in `seen` are data."""

    def __init__(
        self,
        values: NDArray[np.float32],
        seen: NDArray[np.bool_],
        *,
        gene_features: NDArray[np.float32],
        cell_features: NDArray[np.float32],
        rank: int,
        rng: np.random.Generator,
    ) -> None:
        self.genes = Side(Observed.of(values.T, seen.T, np.ones(len(seen), bool)), gene_features, rank, rng)
        self.cells = Side(Observed.of(values, seen, self.genes.observed.from_common), cell_features, rank, rng)
        data = self.cells.observed.value
        self.variance = float(data.var(ddof=1, dtype=np.float64))
        self.alpha = 2 / self.variance
        self._squares = float(np.einsum("i,i", data, data, dtype=np.float64))
        self._rng = rng

    def sweep(self) -> float:
        """Draw every variable once, and return the root mean squared error on the observed entries."""
        genes, cells = self.genes, self.cells
        for side in (genes, cells):
            side.prior.draw_mean_and_precision(side.factors)
        genes.draw(cells.factors, self.alpha)
        error = self._squared_error(cells.draw(genes.factors, self.alpha))
        for side in (genes, cells):
            side.prior.draw_shrinkage()
            side.prior.draw_feature_weights(side.factors)
        entries = len(cells.observed.value)
        alpha = self._rng.gamma((1 + entries) / 2, 2 / (self.variance + error))
        self.alpha = min(alpha, SIGNAL_TO_NOISE / self.variance)
        return float(np.sqrt(error / entries))

    def _squared_error(self, energy: float) -> float:
        """The energy of the cells' draw less its prior's part, which saves a pass over the entries."""
        factors, prior = self.cells.factors.astype(np.float64), self.cells.prior
        from_prior = np.vdot(factors @ prior.precision, factors - 2 * prior.design @ prior.weights)
        return max(self._squares + (energy - float(from_prior)) / self.alpha, 0.0)
