"""Learn what the cells share from a sample of them."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.counts import gibbs, noise
from cellpost.kernels.counts.conditional import Array, Conditional, Side
from cellpost.kernels.counts.prior import Layout, Prior
from cellpost.kernels.counts.start import principal_factors

CORE_GENES = 2500
"""The genes that are sampled together with the cells. The others are then fitted given the cells."""
_LEAST_CELLS = 3  # a gene that is seen in fewer has no loadings
_PSEUDOCOUNT = 0.01
_WARM_STEPS, _GENE_STEPS = 7, 6


@dataclass(frozen=True)
class Learned:
    """Everything that a cell's posterior depends on besides its own counts. Arrays have a row for each gene."""

    mean: Array
    variance: Array
    weight: Array
    fano: Array
    """Of the counts that are not lost to dropout."""
    average: Array
    """The mean count of a cell."""
    core: Array
    """Whether a gene was sampled with the cells."""
    loaded: Array
    """Whether a gene has loadings."""
    cell_precision: Array
    axes: Array
    """Turns a cell's coefficients into scores on principal axes."""
    widths: Array
    """The fields of a `Layout`."""
    amplification: Array
    dropout: Array

    @property
    def layout(self) -> Layout:
        return Layout(*self.widths.tolist())

    @property
    def genes(self) -> Side:
        return Side(self.mean, self.variance, self.weight, slice(0, self.layout.loadings.stop))

    def cell_factors(self, cells: Side, rank: int) -> Array:
        """Scores on the first `rank` principal axes; 0 on those that the counts do not support."""
        return _widen(cells.mean[:, 1:-1] @ self.axes, rank)

    def gene_factors(self, rank: int) -> Array:
        """The loadings that go with `cell_factors`, in natural logarithms."""
        return _widen(self.mean[:, 1:-1] @ np.linalg.pinv(self.axes).T, rank)


def learn(
    counts: csr_array,
    covariates: Array,
    features: Array,
    *,
    rank: int,
    schedule: gibbs.Schedule | None,
    rng: np.random.Generator,
    gene_totals: Array | None = None,
) -> tuple[Learned, gibbs.Trace]:
    """Fit the model, and return it with the sampler's trace.

    Parameters
    ----------
    counts
        Cells by genes, in random order of cells.
    covariates, features
        Known columns of the cells and of the genes; there may be none.
    rank
        The most factors to use.
    schedule
        Without one, the variational fit that starts the sampler is used as it is.
    gene_totals
        Of all cells, if these are a sample. They set the level of genes that the sample hardly shows.
    """
    gene_totals = counts.sum(axis=0, dtype=np.float64) if gene_totals is None else gene_totals
    if not counts.nnz:  # a sample of empty droplets: the pooled cells stand in for it
        counts, covariates = csr_array(gene_totals[None], dtype=np.float32), covariates[:1]
    totals = counts.sum(axis=1)
    filled = np.flatnonzero(totals)
    counts, covariates, totals = counts[filled], covariates[filled], totals[filled]
    shares = (gene_totals + _PSEUDOCOUNT) / (gene_totals.sum() + _PSEUDOCOUNT)
    detected = np.bincount(counts.indices, minlength=len(shares))
    loaded, fano = detected >= _LEAST_CELLS, noise.profile_fano(counts)
    merit = np.where(loaded, detected * np.minimum(fano / np.median(fano[detected > 0]), 4), 0)
    core = np.sort(np.argsort(-merit, kind="stable")[: min(CORE_GENES, loaded.sum())])
    central = counts[:, core]

    factors, variances = np.empty((len(totals), 0)), np.empty(0)
    if len(core):
        factors, variances = principal_factors(central, covariates, features[core], rank, rng)
    layout = Layout(covariates.shape[1], factors.shape[1], features.shape[1])
    cells, genes = layout.cells(covariates, factors, totals), layout.genes(shares, features)
    genes.variance[:, 0] = np.log1p(1 / (gene_totals + _PSEUDOCOUNT))
    genes.mean[:, 0] -= genes.variance[:, 0] / 2
    average = counts.sum(axis=0) / len(totals)
    genes.weight[:] = noise.likelihood_weight(fano, average)
    columns = np.concatenate([np.full(layout.covariates, 0.005), variances])
    prior, trace = Prior(layout, columns, np.ones(len(core)), np.full(layout.features, 0.005)), gibbs.NO_TRACE

    if len(core):
        cells, sampled, prior = _warm_up(central, cells, genes.take(core), prior)
        if schedule:
            cells, sampled, prior, trace = gibbs.sample(central, cells, sampled, prior, schedule=schedule, rng=rng)
        genes.put(core, sampled)
    if len(rest := np.setdiff1d(np.flatnonzero(loaded), core)):
        genes.put(rest, _fit_genes(counts[:, rest], cells, genes.take(rest), prior))

    seen = noise.scatter(counts, cells, genes)
    genes.mean[loaded, 0] += np.log(seen.observed[loaded] / seen.expected[loaded])
    reads, midpoint, kept_fano = noise.technical(counts, cells, genes, seen)
    fano = noise.dispersion(counts, seen) if kept_fano is None else kept_fano
    learned = Learned(
        mean=genes.mean,
        variance=genes.variance,
        weight=genes.weight,
        fano=fano.astype(np.float32),
        average=average,
        core=np.isin(np.arange(len(shares)), core),
        loaded=loaded,
        cell_precision=prior.cell_precision,
        axes=_axes(cells, genes.take(core)),
        widths=np.array(astuple(layout)),
        amplification=np.array([reads]),
        dropout=np.array([midpoint]),
    )
    return learned, trace


def _warm_up(counts: csr_array, cells: Side, genes: Side, prior: Prior) -> tuple[Side, Side, Prior]:
    """Variational steps, which bring the sampler's start and its proposals close to the posterior."""
    for step in range(_WARM_STEPS):
        on_cells = Conditional(cells, genes.free)
        genes, _ = on_cells.newton(genes, on_cells.observed(counts.T), prior.gene_precision)
        if step > 1:
            cells = Conditional(genes, cells.free).solve(cells, counts, prior.cell_precision, 1)
            cells, genes = _realign(cells, genes, prior)
        if step > 0:
            prior = prior.given(cells, genes)
        if step % 2:
            genes = _reweigh(counts, cells, genes)
    return cells, genes, prior


def _realign(cells: Side, genes: Side, prior: Prior) -> tuple[Side, Side]:
    """Shift, scale and rotate the factors to suit their priors. The likelihood is the same, so updates do it slowly."""
    cells, genes, factors = cells.take(slice(None)), genes.take(slice(None)), prior.layout.latent
    centre = cells.mean[:, factors].mean(axis=0)
    cells.mean[:, factors] -= centre
    genes.mean[:, 0] += genes.mean[:, factors] @ centre

    def moments(side: Side, weight: Array) -> Array:
        mean = side.mean[:, factors].astype(np.float64)
        return np.asarray((mean.T * weight) @ mean + np.diag(weight @ side.variance[:, factors]))

    root = np.linalg.cholesky(moments(cells, np.full(len(cells), 1 / len(cells))))
    turn = root @ np.linalg.eigh(root.T @ moments(genes, 1 / prior.scales) @ root).eigenvectors[:, ::-1]
    for side, matrix in ((cells, np.linalg.inv(turn).T), (genes, turn)):
        side.mean[:, factors], side.variance[:, factors] = (
            side.mean[:, factors] @ matrix,
            side.variance[:, factors] @ matrix**2,
        )
    return cells, genes


def _fit_genes(counts: csr_array, cells: Side, genes: Side, prior: Prior) -> Side:
    on_cells, active = Conditional(cells, genes.free), np.arange(len(genes))
    observed, prior = on_cells.observed(counts.T), replace(prior, scales=np.ones(len(genes)))
    for step in range(_GENE_STEPS):
        moved, settled = on_cells.newton(genes.take(active), observed[active], prior.gene_precision[active])
        genes.put(active, moved)
        prior = replace(prior, scales=prior.scales_given(genes))
        if step == 2 and len(active):
            genes.put(active, _reweigh(counts[:, active], cells, moved))
        else:
            active = active[~settled]
    return genes


def _reweigh(counts: csr_array, cells: Side, genes: Side) -> Side:
    seen = noise.scatter(counts, cells, genes)
    return replace(genes, weight=noise.likelihood_weight(seen.fano, seen.observed / len(cells)))


def _axes(cells: Side, genes: Side) -> Array:
    """Principal axes of the fitted log means, scaled so that distance is a root mean square over the genes."""
    _, size, directions = np.linalg.svd(genes.mean[:, 1:-1] / np.sqrt(max(len(genes), 1)), full_matrices=False)
    scaled = directions.T * size
    scores = cells.mean[:, 1:-1] @ scaled
    return np.asarray(scaled @ np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False).Vh.T)


def _widen(factors: Array, rank: int) -> Array:
    return np.pad(factors[:, :rank], ((0, 0), (0, max(rank - factors.shape[1], 0)))).astype(np.float32)
