"""Normal priors on the coefficients, whose variances are learned."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellpost.kernels.counts.conditional import Array, Side

FREEDOM = 4.0
"""Of the Student t that the genes' own scales make of their loadings."""
_GUESS, _GUESS_WEIGHT = 0.01, 1.0  # a column's variance, where there are too few rows to tell


@dataclass(frozen=True)
class Layout:
    """The coefficients in order: a gene's level, covariates of cells, factors, features of genes, a cell's size."""

    covariates: int
    factors: int
    features: int

    @property
    def loadings(self) -> slice:
        """The coefficients of a gene that are shrunk."""
        return slice(1, 1 + self.covariates + self.factors)

    @property
    def latent(self) -> slice:
        """The coefficients that are unknown on both sides."""
        return slice(1 + self.covariates, self.loadings.stop)

    @property
    def responses(self) -> slice:
        """A cell's coefficients on the features of genes."""
        return slice(self.loadings.stop, -1)

    def cells(self, covariates: Array, factors: Array, totals: Array) -> Side:
        """Cells at their starting values."""
        ones = np.ones(len(totals), np.float32)
        columns = [ones, covariates, factors, np.zeros((len(totals), self.features)), np.log(totals + 1e-6)]
        mean = np.column_stack(columns).astype(np.float32)
        variance = np.zeros_like(mean)
        variance[:, -1] = 1 / np.maximum(totals, 2)
        return Side(mean - variance / 2, variance, ones, slice(1 + self.covariates, None))

    def genes(self, shares: Array, features: Array) -> Side:
        """Genes that have the same share of every cell."""
        ones = np.ones(len(shares), np.float32)
        columns = [np.log(shares), np.zeros((len(shares), self.covariates + self.factors)), features, ones]
        mean = np.column_stack(columns).astype(np.float32)
        return Side(mean, np.zeros_like(mean), ones, slice(0, self.loadings.stop))


@dataclass(frozen=True)
class Prior:
    """A loading has the variance of its column times the scale of its gene; a cell's factors have variance 1."""

    layout: Layout
    columns: Array
    scales: Array
    responses: Array

    @property
    def gene_precision(self) -> Array:
        """Genes by free coefficients. The level has a flat prior."""
        return np.pad(1 / np.outer(self.scales, self.columns), ((0, 0), (1, 0))).astype(np.float32)

    @property
    def cell_precision(self) -> Array:
        """For a cell's free coefficients. The size has a flat prior."""
        return np.concatenate([np.ones(self.layout.factors), 1 / self.responses, [0]]).astype(np.float32)

    def given(self, cells: Side, genes: Side, rng: np.random.Generator | None = None) -> Prior:
        """A Gibbs draw of the variances, or without `rng` the step of expectation-maximisation."""
        loadings, responses = _squares(genes, self.layout.loadings), _squares(cells, self.layout.responses)
        scales = self.scales_given(genes, rng)
        guess = _GUESS * _GUESS_WEIGHT
        columns = _variance((loadings / scales[:, None]).sum(axis=0) + guess, len(genes) + _GUESS_WEIGHT, rng)
        responses = _variance(responses.sum(axis=0) + guess, len(cells) + _GUESS_WEIGHT, rng)
        return Prior(self.layout, columns, scales, responses)

    def scales_given(self, genes: Side, rng: np.random.Generator | None = None) -> Array:
        """The same for the genes' scales alone."""
        squares = (_squares(genes, self.layout.loadings) / self.columns).sum(axis=1)
        return _variance(squares + FREEDOM, len(self.columns) + FREEDOM, rng)


def _squares(side: Side, columns: slice) -> Array:
    return np.asarray(side.mean[:, columns] ** 2 + side.variance[:, columns])


def _variance(squares: Array, freedom: float, rng: np.random.Generator | None) -> Array:
    return squares / (freedom if rng is None else rng.chisquare(freedom, len(squares)))
