"""Each step of the sampler against a closed form or a quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special, stats

from cellpost.kernels.counts import gibbs, noise
from cellpost.kernels.counts.conditional import Conditional, Side
from cellpost.kernels.counts.prior import FREEDOM, Layout, Prior
from cellpost.kernels.counts.quantiles import interval

F32 = np.float32


def side(mean, free, weight=1.0):
    mean = np.asarray(mean, F32)
    return Side(mean, np.zeros_like(mean), np.full(len(mean), weight, F32), free)


def draws(counts, design, precision, weight, copies=3000, sweeps=60):
    """Many copies of one gene's chain given the cells: their last draws, and their estimates of the mean."""
    free, rng = slice(0, design.shape[1]), np.random.default_rng(0)
    cells, counts = side(design, slice(0, 0)), sparse.csr_array(np.tile(F32(counts), (copies, 1)))
    conditional, precision = Conditional(cells, free), F32(precision)
    genes = conditional.solve(side(np.zeros((copies, free.stop)), free, weight), counts, precision, 30)
    chain = gibbs.Chain(genes, conditional.curvature(genes, conditional.observed(counts), precision)[1])
    for sweep in range(sweeps):
        chain.move(cells, counts, precision, rng, keep=sweep >= 10)
    return chain.state.mean, chain.mean()


@pytest.mark.parametrize(("counts", "weight"), [([1, 0, 2, 0], 1), ([300, 0, 2000, 40], 0.01)])
def test_a_level_is_drawn_from_its_gamma_conditional(counts, weight):
    last, means = draws(counts, np.ones((4, 1)), [0], weight)
    shape, rate = weight * sum(counts), weight * 4
    assert stats.kstest(np.exp(last[:, 0]), stats.gamma(shape, scale=1 / rate).cdf).statistic < 0.04
    assert means.mean() == pytest.approx(special.digamma(shape) - np.log(rate), abs=0.015)


def test_a_loading_is_drawn_from_its_skewed_conditional():
    counts, design = np.array([0, 0, 1, 0, 6]), np.column_stack([np.ones(5), [-1, -0.5, 0, 0.5, 2]])
    grid = np.stack(np.meshgrid(np.linspace(-8, 4, 400), np.linspace(-3, 5, 400)), axis=-1).reshape(-1, 2)
    density = special.softmax(stats.poisson.logpmf(counts, np.exp(grid @ design.T)).sum(axis=1) - grid[:, 1] ** 2)
    last, means = draws(counts, design, [0, 2], 1)
    np.testing.assert_allclose(means.mean(axis=0), density @ grid, atol=0.02)
    np.testing.assert_allclose(np.cov(last.T), np.cov(grid.T, aweights=density), rtol=0.12)


def test_curvature_is_the_derivative_of_the_density():
    rng = np.random.default_rng(0)
    conditional = Conditional(side(rng.normal(0, 0.5, (40, 4)), slice(0, 0), 0.7), slice(1, 4))
    rows, precision = side(rng.normal(0, 0.5, (5, 4)), slice(1, 4), 0.5), F32([1, 2, 0])
    observed = conditional.observed(sparse.csr_array(F32(rng.poisson(2, (5, 40)))))
    gradient, hessian = conditional.curvature(rows, observed, precision)
    for i, nudge in enumerate(np.eye(4, dtype=F32)[1:] * 0.01):
        up, down = (
            conditional.density(replace(rows, mean=rows.mean + d), observed, precision) for d in (nudge, -nudge)
        )
        np.testing.assert_allclose((up[0] - down[0]) / 0.02, gradient[:, i], atol=0.01)
        np.testing.assert_allclose((down[1] - up[1]) / 0.02, hessian[:, i], atol=0.01)


def test_scales_are_drawn_from_their_inverse_gamma_conditional():
    genes = side(np.tile([9, 0.3, -0.8, 1], (5000, 1)), slice(0, 3))
    prior = Prior(Layout(0, 2, 0), np.array([0.1, 0.2]), np.ones(5000), np.empty(0))
    exact = stats.invgamma((FREEDOM + 2) / 2, scale=(FREEDOM + 0.09 / 0.1 + 0.64 / 0.2) / 2)
    assert stats.kstest(prior.scales_given(genes, np.random.default_rng(0)), exact.cdf).pvalue > 0.01


def test_the_likelihood_is_negative_binomial():
    counts, mean, excess = np.array([1.0, 4, 900]), np.array([0.01, 3, 500]), np.array([0.05, 1, 300])
    ours = noise.log_odds(counts, mean, excess) + noise.log_zero(mean, excess) - special.gammaln(counts + 1)
    np.testing.assert_allclose(ours, stats.nbinom.logpmf(counts, mean / excess, 1 / (1 + excess)))


def test_tabulated_intervals_are_gamma_quantiles():
    shape = np.geomspace(0.02, 1e7, 5000)
    lower, upper = interval(F32(3 * shape), F32(9 * shape))
    np.testing.assert_allclose(lower, stats.gamma.ppf(0.025, shape, scale=3), rtol=3e-3, atol=1e-5)
    np.testing.assert_allclose(upper, stats.gamma.ppf(0.975, shape, scale=3), rtol=3e-3)
