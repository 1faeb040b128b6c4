"""The Gibbs sampler: genes given cells, cells given genes, then the priors' variances."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.convergence import split_rhat
from cellpost.kernels.counts.conditional import Array, Conditional, Side, exact
from cellpost.kernels.counts.prior import Prior

_ACCEPTANCE = 0.6
_WATCHED = 100


class Chain:
    """One side's draws. Each row moves by its own Metropolis-adjusted Langevin step, shaped by its curvature.

    At a stride of 1 the proposal is an exact and independent draw from a Gaussian conditional, so that most
    rows move as in plain Gibbs sampling. During burn-in, rows that are far from Gaussian shorten their stride.
    """

    def __init__(self, start: Side, hessian: Array) -> None:
        self.state = exact(start)
        self._root = np.linalg.inv(np.linalg.cholesky(hessian))  # root' root is the covariance
        self._stride = np.ones((len(start), 1), np.float32)
        self._sum, self._kept = np.zeros(hessian.shape[:2]), 0

    def move(self, given: Side, counts: csr_array, precision: Array, rng: np.random.Generator, keep: bool) -> float:
        """Draw every row given the other side, and return the draw's log-likelihood, up to a constant."""
        state, stride, conditional = self.state, self._stride, Conditional(given, self.state.free)
        observed, proposal = conditional.observed(counts), state.take(slice(None))
        density, gradient = conditional.density(state, observed, precision)
        pull, spread = self._whiten(gradient), np.sqrt(stride * (2 - stride))
        noise = rng.standard_normal(pull.shape, np.float32)
        jump = stride * pull + spread * noise
        proposal.mean[:, state.free] += self._colour(jump)
        new_density, new_gradient = conditional.density(proposal, observed, precision)
        new_pull = self._whiten(new_gradient)
        back = (jump + stride * new_pull).astype(np.float64) / spread
        accepted = new_density - density + (noise**2 - back**2).sum(axis=1) / 2 > -rng.exponential(size=len(state))
        state.mean[accepted], pull[accepted] = proposal.mean[accepted], new_pull[accepted]
        if keep:
            # The gradient averages to zero, and adding it cancels the draw's own noise (Mira et al. 2013).
            self._sum += state.mean[:, state.free] + self._colour(stride * pull)
            self._kept += 1
        else:
            self._stride = np.minimum(1, stride * np.exp(accepted[:, None] - np.float32(_ACCEPTANCE), dtype=np.float32))
        prior = np.sum(precision * state.mean[:, state.free] ** 2, dtype=np.float64) / 2
        return float(np.where(accepted, new_density, density).sum() + prior)

    def mean(self) -> Array:
        """The posterior mean, from the draws that were kept."""
        mean = self.state.mean.copy()
        mean[:, self.state.free] = self._sum / self._kept
        return mean

    def _whiten(self, gradient: Array) -> Array:
        return np.asarray(np.einsum("nij,nj->ni", self._root, gradient))

    def _colour(self, step: Array) -> Array:
        return np.asarray(np.einsum("nij,ni->nj", self._root, step))


@dataclass(frozen=True)
class Trace:
    """The sampler's path, with a row for each sweep."""

    likelihood: Array
    """The log-likelihood for each count above zero, up to a constant."""
    entries: Array
    """The log means of some random entries. Factors can drift together without changing these."""

    def rhat(self, burn_in: int) -> float:
        """The median split R-hat of the entries; NaN with too few sweeps."""
        return float(np.median([split_rhat(entry) for entry in self.entries[burn_in:].T]))


NO_TRACE = Trace(np.empty(0), np.empty((0, 1)))


def sample(
    counts: csr_array, cells: Side, genes: Side, prior: Prior, *, sweeps: int, burn_in: int, rng: np.random.Generator
) -> tuple[Side, Side, Prior, Trace]:
    """Posterior means of both sides, the last prior, and the trace."""
    on_cells, on_genes = Conditional(cells, genes.free), Conditional(genes, cells.free)
    gene_chain = Chain(genes, on_cells.curvature(genes, on_cells.observed(counts.T), prior.gene_precision)[1])
    cell_chain = Chain(cells, on_genes.curvature(cells, on_genes.observed(counts), prior.cell_precision)[1])
    known, trace = slice(0, cells.free.start), np.empty(sweeps)
    left_out = (counts.T @ cells.mean[:, known].astype(np.float64)) * genes.weight[:, None]  # by a cell's density
    (row, column), entries = (rng.integers(size, size=_WATCHED) for size in counts.shape), np.empty((sweeps, _WATCHED))
    for sweep in range(sweeps):
        keep = sweep >= burn_in
        gene_chain.move(cell_chain.state, counts.T, prior.gene_precision, rng, keep)
        trace[sweep] = cell_chain.move(gene_chain.state, counts, prior.cell_precision, rng, keep)
        trace[sweep] += np.sum(left_out * gene_chain.state.mean[:, known])
        entries[sweep] = np.sum(cell_chain.state.mean[row] * gene_chain.state.mean[column], axis=1)
        prior = prior.given(cell_chain.state, gene_chain.state, rng)
    cells, genes = replace(cells, mean=cell_chain.mean()), replace(genes, mean=gene_chain.mean())
    return cells, genes, prior, Trace(trace / counts.nnz, entries)
