import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.special import digamma

from cellpost.kernels.bfimpute.dropout import find_dropouts, fit_mixture, imputable
from cellpost.kernels.bfimpute.scale import Scale

SCALE = Scale(normalized=False)


def plain_em(x):
    """One gene's fit, entry by entry, with SciPy's densities."""
    positive = x[x > SCALE.zero]
    weight, shape, rate = np.mean(x == SCALE.zero) or 0.01, 0.5, 1
    mean, sd, previous = positive.mean(), positive.std(ddof=1), 0

    def parts():
        return weight * stats.gamma.pdf(x, shape, scale=1 / rate), (1 - weight) * stats.norm.pdf(x, mean, sd)

    while True:
        dropped = parts()[0] / sum(parts())
        weight, mean = dropped.mean(), np.average(x, weights=1 - dropped)
        sd, low = np.sqrt(np.average((x - mean) ** 2, weights=1 - dropped)), np.average(x, weights=dropped)
        gap = np.log(low) - np.average(np.log(x), weights=dropped)
        shape = 20 if gap < np.log(20) - digamma(20) else brentq(lambda a, g: np.log(a) - digamma(a) - g, 0.01, 20, gap)
        rate = shape / low
        likelihood = np.log10(sum(parts())).sum()
        if (likelihood - previous) ** 2 <= 0.5:
            return (weight, shape, rate, mean, sd), (parts()[0] > parts()[1]) & (x <= mean)
        previous = likelihood


def test_mixture_matches_a_plain_em():
    rng = np.random.default_rng(0)
    values = rng.normal(2.5, 0.4, (120, 30))
    values = np.where(rng.random(values.shape) < np.tile([0, 0.25], 15), rng.gamma(2, 0.2, values.shape) + 0.01, values)
    values[rng.random(values.shape) < np.linspace(0, 0.8, 30)] = SCALE.zero
    values = values.astype(np.float32)

    mixture = fit_mixture(values, SCALE)
    dropouts = find_dropouts(values, mixture, SCALE)

    assert (dropouts & (values > SCALE.zero)).any()
    for gene, column in enumerate(values.T.astype(float)):
        parameters, marked = plain_em(column)
        np.testing.assert_allclose(mixture.take(gene), parameters, rtol=1e-5)
        np.testing.assert_array_equal(dropouts[:, gene], marked)


def test_genes_without_a_clear_true_level_are_left_alone():
    values = np.full((40, 5), SCALE.zero, np.float32)
    values[0, 1] = 3  # seen once
    values[:9, 2] = 3  # no spread
    values[:20, 3] = np.linspace(0.2, 0.3, 20)  # below one count per million
    values[:20, 4] = np.linspace(2, 3, 20)
    assert imputable(fit_mixture(values, SCALE), SCALE).tolist() == [4]


@pytest.mark.parametrize("normalized", [False, True])
def test_posterior_is_that_of_the_transformed_normal(normalized):
    scale, counts = Scale(normalized), csr_array(np.float32([[0, 3000, 1000]]))
    mean, sd = np.float32([[2.5, 0]]), np.float32([[0.2, 0]])
    draws = stats.norm.ppf(np.linspace(0, 1, 200_001)[1:-1], 2.5, 0.2)
    draws = draws - 0.01 if normalized else (10**draws - 1.01) * 4000 / 1e6

    found = scale.posterior(counts, np.arange(2), mean, sd)

    expected = [*np.quantile(draws, [0.5, 0.025, 0.975]), draws.std(), True]
    columns = ["estimate", "lower", "upper", "sd", "imputed"]
    np.testing.assert_allclose([found[name][0, 0] for name in columns], expected, rtol=1e-3)
    assert [found[name][0, 1] for name in columns] == [3000, 3000, 3000, 0, False]
    assert scale.values(counts)[0, 2] == pytest.approx(1000.01 if normalized else np.log10(250_001.01))
