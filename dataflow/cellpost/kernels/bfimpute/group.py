"""Impute one group of cells: fit it, and sample further cells given the draws of that fit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellpost.kernels.bfimpute.chain import Chain
from cellpost.kernels.bfimpute.conditional import Observed, draw_factors
from cellpost.kernels.bfimpute.dropout import Mixture, find_dropouts, fit_mixture, imputable
from cellpost.kernels.bfimpute.moments import Moments
from cellpost.kernels.bfimpute.normals import keyed_normals
from cellpost.kernels.bfimpute.prior import with_intercept
from cellpost.kernels.bfimpute.scale import Scale
from cellpost.kernels.convergence import split_rhat

THINNED = 25  # draws that are kept for a group's further cells
_WATCHED = 256


class Settings(NamedTuple):
    """What all groups have in common."""

    scale: Scale
    rank: int
    sweeps: int
    burn_in: int
    gene_features: NDArray[np.float32]
    """Genes by features, of which there may be none."""
    written: NDArray[Any]
    """The genes whose posteriors are wanted."""


class Posterior(NamedTuple):
    """Cells by written genes on the model's scale, both 0 where nothing is imputed; and the cells' mean factors."""

    mean: NDArray[np.float32]
    sd: NDArray[np.float32]
    factors: NDArray[np.float32]


class Draws(NamedTuple):
    """All that a further cell of a group needs: the modelled genes, and a few states of the chain."""

    genes: NDArray[np.intp]
    mixture: NDArray[np.float64]
    common: NDArray[np.bool_]
    gene_factors: list[NDArray[np.float32]]
    weights: list[NDArray[np.float64]]
    precision: list[NDArray[np.float64]]
    alpha: list[float]


class GroupFit(NamedTuple):
    """A fitted group."""

    posterior: Posterior
    draws: Draws
    gene_factors: NDArray[np.float32]
    """The mean factors of `draws.genes`."""
    trace: NDArray[np.float64]
    """Each sweep's root mean squared error; empty if no gene could be modelled."""
    rhat: float
    """The split R-hat that 95% of some imputed entries stay below; NaN if there are too few draws."""


def fit_group(
    counts: csr_array, features: NDArray[np.float32], settings: Settings, *, rng: np.random.Generator, keep: int = 0
) -> GroupFit:
    """Find the dropouts among cells by genes and sample their values. `keep` evenly spaced draws are kept."""
    scale, rank, sweeps, burn_in, gene_features, written = settings
    values = scale.values(counts)
    mixture = fit_mixture(values, scale)
    genes = imputable(mixture, scale)
    values, mixture = values[:, genes], mixture.take(genes)
    seen = ~find_dropouts(values, mixture, scale)
    if not len(genes) or np.ptp(values[seen]) == 0:
        nothing = Draws(genes[:0], np.empty((5, 0)), np.empty(0, bool), [], [], [], [])
        return GroupFit(_untouched(len(seen), settings), nothing, np.empty((0, rank), np.float32), np.empty(0), np.nan)

    chain = Chain(values, seen, gene_features=gene_features[genes], cell_features=features, rank=rank, rng=rng)
    del values
    draws = Draws(genes, np.array(mixture), chain.cells.observed.common, [], [], [], [])
    thinned = np.linspace(sweeps - 1, burn_in, keep).round()
    wanted = np.flatnonzero(np.isin(genes, written))
    moments, gene_sums, trace = Moments(len(seen), len(wanted), rank), np.zeros_like(chain.genes.factors), []
    (cell, gene), watched = _some_dropouts(seen, rng.spawn(1)[0]), []
    for sweep in range(sweeps):
        trace.append(chain.sweep())
        if sweep >= burn_in:
            moments.add(chain.cells.factors, chain.genes.factors.take(wanted, axis=0), chain.alpha)
            gene_sums += chain.genes.factors
            watched.append(np.vecdot(chain.cells.factors[cell], chain.genes.factors[gene]))
        if sweep in thinned:
            draws.gene_factors.append(chain.genes.factors)
            draws.weights.append(chain.cells.prior.weights.copy())
            draws.precision.append(chain.cells.prior.precision)
            draws.alpha.append(chain.alpha)
    del chain
    posterior = _of_dropouts(moments, seen[:, wanted], genes[wanted], settings)
    # The error's own R-hat would raise false alarms: it wanders slowly by amounts that change no estimate.
    rhat = float(np.quantile([split_rhat(entry) for entry in np.transpose(watched)], 0.95))
    gene_sums /= sweeps - burn_in
    return GroupFit(posterior, draws, gene_sums, np.array(trace), rhat)


def extend_group(
    counts: csr_array, features: NDArray[np.float32], settings: Settings, *, draws: Draws, keys: NDArray[Any], seed: int
) -> Posterior:
    """Sample further cells once for each draw. A cell's result depends on its key, and not on the other cells."""
    if not len(draws.genes):
        return _untouched(len(keys), settings)
    values = settings.scale.values(counts)[:, draws.genes]
    seen = ~find_dropouts(values, Mixture(*draws.mixture), settings.scale)
    observed, design = Observed.of(values, seen, draws.common), with_intercept(features)
    del values
    wanted = np.flatnonzero(np.isin(draws.genes, settings.written))
    moments, rng = Moments(len(keys), len(wanted), settings.rank), np.random.default_rng(seed)
    for genes, weights, precision, alpha in zip(*draws[3:], strict=True):
        normals = keyed_normals(keys.astype(np.int64), int(rng.integers(2**63)), settings.rank)
        cells, _ = draw_factors(
            observed, genes, design=design, weights=weights, precision=precision, alpha=alpha, normals=normals
        )
        moments.add(cells, genes.take(wanted, axis=0), alpha)
    return _of_dropouts(moments, seen[:, wanted], draws.genes[wanted], settings)


def side_information(
    features: NDArray[Any] | None, batch: NDArray[Any] | None, *, batches: NDArray[Any], cells: int
) -> NDArray[np.float32]:
    """Cells by features: those given, then an indicator for each of `batches`."""
    columns = [np.empty((cells, 0)) if features is None else features]
    if batch is not None:
        columns.append(batch[:, None] == batches)
    return np.hstack(columns, dtype=np.float32)


def _some_dropouts(seen: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.int64]:
    """The cells and genes of a few random entries: dropouts, as far as there are any."""
    entries = rng.integers(seen.shape, size=(32 * _WATCHED, 2))
    return entries[np.argsort(seen[*entries.T], kind="stable")[:_WATCHED]].T


def _untouched(cells: int, settings: Settings) -> Posterior:
    widths = len(settings.written), len(settings.written), settings.rank
    return Posterior(*(np.zeros((cells, width), np.float32) for width in widths))


def _of_dropouts(moments: Moments, seen: NDArray[np.bool_], genes: NDArray[Any], settings: Settings) -> Posterior:
    mean, sd, factors = moments.finish()
    posterior = _untouched(len(seen), settings)._replace(factors=factors)
    _, _, columns = np.intersect1d(genes, settings.written, return_indices=True)
    for whole, part in ((posterior.mean, mean), (posterior.sd, sd)):
        part *= ~seen
        whole[:, columns] = part
    return posterior
