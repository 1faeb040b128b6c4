"""Each Gibbs conditional against its closed form, and the whole sampler against its prior."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cellpost.kernels.bfimpute import chain as chain_module
from cellpost.kernels.bfimpute.chain import Chain
from cellpost.kernels.bfimpute.conditional import Observed, draw_factors
from cellpost.kernels.bfimpute.moments import Moments
from cellpost.kernels.bfimpute.normals import keyed_normals
from cellpost.kernels.bfimpute.prior import Prior, with_intercept
from cellpost.kernels.convergence import split_rhat


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def assert_moments(draws, mean, covariance):
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    bound = 4.5 / np.sqrt(len(draws))
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=bound)
    np.testing.assert_allclose(np.cov(white), np.eye(len(white)), atol=bound * np.sqrt(2))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.integers(1, 400), st.integers(1, 70), st.integers(0, 3))
def test_factors_follow_equation_7(rows, columns, rank, features):
    rng, alpha = np.random.default_rng([rows, columns, rank]), 2.5
    values, other, z = normal(rng, rows, columns), normal(rng, columns, rank), normal(rng, rows, rank)
    common = rng.random(columns) < 0.6
    seen = rng.random((rows, columns)) < np.where(common, 0.8, 0.2) * rng.choice([0, 0.3, 1, 9], (rows, 1))
    design, weights = with_intercept(normal(rng, rows, features)), rng.normal(size=(features + 1, rank))
    precision = np.atleast_2d(stats.wishart.rvs(3 * rank, np.eye(rank), random_state=rng))

    drawn, energy = draw_factors(
        Observed.of(values, seen, common),
        other,
        design=design,
        weights=weights,
        precision=precision,
        alpha=alpha,
        normals=z,
    )

    expected_energy = 0
    for row in range(rows):
        used = other[seen[row]].astype(float)
        system = precision + alpha * used.T @ used
        linear = precision @ (design[row] @ weights) + alpha * values[row, seen[row]] @ used
        u = np.linalg.solve(system, linear) + np.linalg.solve(np.linalg.cholesky(system).T, z[row])
        np.testing.assert_allclose(drawn[row], u, atol=2e-4)
        expected_energy += u @ system @ u - 2 * u @ linear
    assert energy == pytest.approx(expected_energy, rel=1e-4, abs=1e-2)


def test_mean_and_precision_follow_equation_8():
    rng, rows, rank = np.random.default_rng(0), 7, 3
    features, factors = normal(rng, rows, 2), normal(rng, rows, rank) + np.float32([3, 0, -1])
    prior = Prior(features, rank, rng)
    prior.weights[1:], prior.shrinkage = rng.normal(size=(2, rank)), 3.0
    beta = prior.weights[1:].copy()
    residual = factors - features @ beta
    weight, freedom, mean = 2 + rows, rank + rows + 2, residual.sum(axis=0) / (2 + rows)
    scale = np.linalg.inv(np.eye(rank) + residual.T @ residual - weight * np.outer(mean, mean) + 3 * beta.T @ beta)

    precisions, whitened = [], []
    for _ in range(4000):
        prior.draw_mean_and_precision(factors)
        precisions.append(prior.precision)
        whitened.append(np.linalg.cholesky(weight * prior.precision).T @ (prior.weights[0] - mean))

    wishart = stats.wishart(freedom, scale)
    assert np.abs((np.mean(precisions, axis=0) - wishart.mean()) / np.sqrt(wishart.var() / 4000)).max() < 4
    np.testing.assert_allclose(np.var(precisions, axis=0), wishart.var(), rtol=0.15)
    assert_moments(np.array(whitened), 0, np.eye(rank))


def test_feature_weights_and_their_precision_follow_equations_9_and_11():
    rng, rank = np.random.default_rng(1), 3
    features, factors = normal(rng, 6, 2), normal(rng, 6, rank)
    prior = Prior(features, rank, rng)
    prior.weights[0], prior.shrinkage = [1, -2, 0.5], 2.0
    prior.precision = stats.wishart.rvs(5, np.eye(rank), random_state=rng)
    ridge = np.linalg.inv(features.T @ features + 2 * np.eye(2))

    weights = [prior.draw_feature_weights(factors) or prior.weights[1:].flatten() for _ in range(4000)]
    mean = ridge @ features.T @ (factors - prior.weights[0])
    assert_moments(np.array(weights), mean.ravel(), np.kron(ridge, np.linalg.inv(prior.precision)))

    beta = prior.weights[1:]
    gamma = stats.gamma((beta.size + 1) / 2, scale=2 / (1 + np.trace(beta.T @ beta @ prior.precision)))
    assert stats.kstest([prior.draw_shrinkage() or prior.shrinkage for _ in range(4000)], gamma.cdf).pvalue > 1e-3


def make_chain(values, seen, rng, rank, features=0):
    cells, genes = (normal(rng, count, features) for count in values.shape)
    return Chain(values, seen, gene_features=genes, cell_features=cells, rank=rank, rng=rng)


def test_noise_follows_its_gamma():
    rng = np.random.default_rng(2)
    values, seen = 3 + normal(rng, 9, 11), rng.random((9, 11)) < 0.7
    chain, quantiles = make_chain(values, seen, rng, rank=2, features=1), []
    for _ in range(600):
        reported = chain.sweep()
        error = np.sum((chain.cells.factors @ chain.genes.factors.T - values)[seen] ** 2)
        assert reported == pytest.approx(np.sqrt(error / seen.sum()), rel=1e-4)
        quantiles.append(chain.alpha * (values[seen].var(ddof=1) + error) / 2)
    assert stats.kstest(quantiles, stats.gamma((1 + seen.sum()) / 2).cdf).pvalue > 1e-3


def test_noise_precision_is_capped_on_exact_data():
    rng = np.random.default_rng(3)
    values = normal(rng, 40, 1) @ normal(rng, 1, 50)
    chain = make_chain(values, np.ones(values.shape, bool), rng, rank=2)
    for _ in range(30):
        chain.sweep()
    assert chain.alpha == pytest.approx(10 / values.var(ddof=1), rel=1e-5)


def test_sampler_keeps_the_joint_distribution(monkeypatch):
    """Geweke (2004): draw the state from the prior and data from it; after sweeps, the pair is still so distributed."""
    monkeypatch.setattr(chain_module, "SIGNAL_TO_NOISE", np.inf)  # the cap is no conditional of the model
    rng, rank = np.random.default_rng(4), 2
    seen = np.array([[1, 1, 0, 1], [1, 0, 0, 1], [1, 1, 1, 0]], bool)
    features = [normal(rng, count, 1) for count in seen.shape]

    def from_prior():
        sides = []
        for side in features:
            root = rng.normal(size=(rank, rank))  # Wishart(I, rank) is root' root
            spread, shrinkage = np.linalg.inv(root).T, rng.chisquare(1)
            weights = rng.normal(size=(2, rank)) @ spread / np.sqrt([[2], [shrinkage]])
            factors = with_intercept(side) @ weights + rng.normal(size=(len(side), rank)) @ spread
            sides.append((factors.astype(np.float32), weights, root.T @ root, shrinkage))
        alpha = rng.chisquare(1)
        values = sides[0][0] @ sides[1][0].T + rng.normal(size=seen.shape) / np.sqrt(alpha)
        return sides, alpha, values.astype(np.float32)

    def statistics(sides, alpha, values):
        found = [alpha, alpha * np.sum((sides[0][0] @ sides[1][0].T - values)[seen] ** 2)]
        for side, (factors, weights, precision, shrinkage) in zip(features, sides, strict=True):
            residual = factors - with_intercept(side) @ weights
            mean, beta = np.sum(weights @ precision * weights, axis=1)
            found += [np.sum(residual @ precision * residual), mean, shrinkage * beta, shrinkage, precision[0, 0]]
            found += [np.linalg.det(precision), abs(factors[0, 0])]
        return np.log(found)

    changes = []
    while len(changes) < 1500:
        sides, alpha, values = from_prior()
        if np.abs(values[seen]).max() > 100:  # a choice by the data alone keeps the posterior, and float32 exact
            continue
        chain = Chain(values, seen, gene_features=features[1], cell_features=features[0], rank=rank, rng=rng)
        chain.variance, chain.alpha = 1.0, alpha
        both = chain.cells, chain.genes
        for side, (factors, weights, precision, shrinkage) in zip(both, sides, strict=True):
            side.factors, side.prior.weights = factors, weights.copy()
            side.prior.precision, side.prior.shrinkage = precision, shrinkage
        chain.sweep()
        chain.sweep()
        after = [(side.factors, side.prior.weights, side.prior.precision, side.prior.shrinkage) for side in both]
        changes.append(statistics(after, chain.alpha, values) - statistics(sides, alpha, values))
    assert np.abs(stats.ttest_1samp(changes, 0).statistic).max() < 3.6


def test_normals_are_standard_independent_and_keyed():
    keys = np.arange(20_000)
    z = keyed_normals(keys, 7, 5)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert_moments(np.hstack([z[1:], z[:-1], keyed_normals(keys, 8, 5)[1:]]), 0, np.eye(15))
    np.testing.assert_array_equal(keyed_normals(keys[[19_999, 3]], 7, 5), z[[19_999, 3]])


@pytest.mark.parametrize(
    ("cells", "genes", "rank", "draws"), [(1, 1, 1, 1), (35, 130, 32, 20), (3, 70, 11, 23), (4, 0, 2, 3)]
)
def test_moments_are_those_of_the_draws(cells, genes, rank, draws):
    rng = np.random.default_rng(5)
    left, right, alpha = normal(rng, draws, cells, rank), normal(rng, draws, genes, rank), rng.uniform(1, 9, draws)
    moments = Moments(cells, genes, rank)
    for draw in zip(left, right, alpha, strict=True):
        moments.add(*draw)
    mean, sd, factors = moments.finish()
    products = left @ right.transpose(0, 2, 1)
    np.testing.assert_allclose(mean, products.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(sd, np.sqrt(products.var(axis=0) + np.mean(1 / alpha)), rtol=1e-4)
    np.testing.assert_allclose(factors, left.mean(axis=0), atol=1e-6)


def test_split_rhat():
    assert split_rhat([0, 2, 99, 4, 6]) == pytest.approx(np.sqrt(1 / 2 + 8 / 2))
    noise = np.random.default_rng(6).normal(size=(2, 500))
    assert split_rhat(noise) < 1.01
    assert split_rhat(noise + [[0], [2]]) > 1.1
    assert split_rhat(np.ones(10)) == 1
    assert np.isnan(split_rhat([1, 2, 3]))
