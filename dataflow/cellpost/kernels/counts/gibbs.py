"""The Gibbs sampler: genes given cells, cells given genes, then the priors' variances."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.convergence import RHAT_LIMIT, split_rhat
from cellpost.kernels.counts.conditional import Array, Conditional, Side, exact
from cellpost.kernels.counts.prior import Prior

_ACCEPTANCE = 0.6
_WATCHED = 100
_EXTENSION = 16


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
            # The gradient averages to zero, and adding it cancels the draw's own noise.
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
class Schedule:
    """The length of the chain, burn-in included. It goes on toward `most` while it has not settled."""

    burn_in: int
    least: int
    most: int


@dataclass(frozen=True)
class Trace:
    """The sampler's path."""

    likelihood: Array
    """Of each sweep: its logarithm for each count above zero, up to a constant."""
    rhat: float
    """The median over the log means of random entries, which factors that drift together do not change."""


NO_TRACE = Trace(np.empty(0), np.nan)


def sample(
    counts: csr_array, cells: Side, genes: Side, prior: Prior, *, schedule: Schedule, rng: np.random.Generator
) -> tuple[Side, Side, Prior, Trace]:
    """Posterior means of both sides, the last prior, and the trace."""
    on_cells, on_genes = Conditional(cells, genes.free), Conditional(genes, cells.free)
    gene_chain = Chain(genes, on_cells.curvature(genes, on_cells.observed(counts.T), prior.gene_precision)[1])
    cell_chain = Chain(cells, on_genes.curvature(cells, on_genes.observed(counts), prior.cell_precision)[1])
    cell_draw, gene_draw, known = cell_chain.state, gene_chain.state, slice(0, cells.free.start)
    left_out = (counts.T @ cells.mean[:, known].astype(np.float64)) * genes.weight[:, None]  # by a cell's density
    row, column = (rng.integers(size, size=_WATCHED) for size in counts.shape)
    likelihood, watched, rhat = [], [], np.nan
    for sweep in range(1, schedule.most + 1):
        keep = sweep > schedule.burn_in
        gene_chain.move(cell_draw, counts.T, prior.gene_precision, rng, keep)
        of_cells = cell_chain.move(gene_draw, counts, prior.cell_precision, rng, keep)
        prior = prior.given(cell_draw, gene_draw, rng)
        likelihood.append((of_cells + np.sum(left_out * gene_draw.mean[:, known])) / counts.nnz)
        watched.append(np.sum(cell_draw.mean[row] * gene_draw.mean[column], axis=1))
        if sweep >= schedule.least and (sweep - schedule.least) % _EXTENSION == 0 or sweep == schedule.most:
            rhat = float(np.median([split_rhat(entry) for entry in np.transpose(watched)[:, schedule.burn_in :]]))
            if rhat <= RHAT_LIMIT:
                break
    cells, genes = replace(cells, mean=cell_chain.mean()), replace(genes, mean=gene_chain.mean())
    return cells, genes, prior, Trace(np.array(likelihood), rhat)
