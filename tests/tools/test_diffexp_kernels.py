import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, stats

from cellpost.kernels.diffexp import fold_change, variation
from cellpost.kernels.group_totals import Experiment, Totals, add, pool, sum_cells, upper_quartile_scales

pytestmark = pytest.mark.filterwarnings("error")


def totals_of(counts, group):
    return pool([Experiment.faithful(sum_cells(counts, group, np.ones(len(group)), group.max() + 1))])


def drawn(sizes, means, rng):
    group, dispersion = np.repeat(np.arange(len(sizes)), sizes), rng.lognormal(-0.7, 0.6, means.shape[1])
    return totals_of(rng.poisson(rng.gamma(1 / dispersion, means[group] * dispersion)), group)


def judge(totals):
    return fold_change(totals, 1) if len(totals.calls) == 2 else variation(totals, 0.5)


@pytest.mark.parametrize("level", [-3, 2])
@pytest.mark.parametrize("sizes", [(1, 1), (3, 3), (1, 300), (10, 1000), (1, 1, 1), (1, 10, 300), (20,) * 8])
def test_nothing_is_found_where_nothing_differs(sizes, level):
    rng = np.random.default_rng(1)
    found = judge(drawn(sizes, np.tile(rng.lognormal(level, 1.5, 800), (len(sizes), 1)), rng))
    assert (found["fdr"] <= 0.05).sum() == 0
    assert ((found["lower"] <= 0) & (found["upper"] >= 0)).mean() > 0.93


@pytest.mark.parametrize("sizes", [(10, 10), (15, 600), (40, 40, 40), (20,) * 8])
def test_changes_are_covered_unbiased_and_found_at_the_stated_rate(sizes):
    rng = np.random.default_rng(2)
    change = np.zeros((len(sizes), 1500))
    change[0, :750] = rng.uniform(-4, 4, 750)
    means = rng.lognormal(2, 1, 1500) * 2**change
    two = len(sizes) == 2
    truth, threshold = (change[0], 1) if two else (means.std(0, ddof=1) / means.mean(0), 0.5)
    found = judge(drawn(sizes, means, rng))
    estimate, called, real = found["log2fc" if two else "cv"], found["fdr"] <= 0.05, abs(truth) > threshold
    assert 0.93 < ((found["lower"] <= truth) & (truth <= found["upper"]))[:750].mean() < 0.99
    assert (estimate * truth)[real].sum() / (truth**2)[real].sum() == pytest.approx(1, abs=0.04)
    assert called[real].mean() > 0.6
    assert (~real[called]).mean() < 0.08


def test_the_interval_is_the_profile_likelihood_of_two_negative_binomials():
    calls, exposure, stray, excess = np.array([[90.0, 14], [7, 11], [6, 3], [0.05, 0.1]])
    found = fold_change(Totals(*(each[:, None] for each in (calls, exposure, stray, excess)), 1e9), 1)

    def profile(log2fc):
        def loss(level):
            mean = exposure * np.exp(level) * [2**log2fc, 1] + stray
            return -stats.nbinom.logpmf(calls, 1 / excess, 1 / (1 + excess * mean)).sum()

        return optimize.minimize_scalar(loss, bounds=(-9, 9), method="bounded").fun

    assert found["log2fc"][0] == pytest.approx(np.log2((84 / 7) / (11 / 11)))
    for end in ("lower", "upper"):
        deviance = 2 * (profile(found[end][0]) - profile(found["log2fc"][0]))
        assert deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)


def test_a_burst_in_one_cell_is_not_a_difference_between_groups():
    counts = np.random.default_rng(3).poisson(0.1, (1000, 50))
    counts[0, 0] = 3000
    counts[:500, 1] += 6
    pep = fold_change(totals_of(counts, np.arange(1000) // 500), 1)["pep"]
    assert pep[0] > 0.05
    assert pep[1] < 1e-9


@settings(max_examples=40)
@given(arrays(int, (7, 4), elements=st.sampled_from([0, 0, 0, 1, 2, 30, 2**24])), st.integers(2, 7))
def test_any_counts_give_ordered_finite_numbers_whatever_the_order_of_groups(counts, groups):
    group = np.arange(7) % groups
    found, mirrored = judge(totals_of(counts, group)), judge(totals_of(counts, groups - 1 - group))
    name, sign = ("log2fc", -1) if groups == 2 else ("cv", 1)
    assert all(np.isfinite(values).all() for values in found.values())
    assert ((found["lower"] <= found[name]) & (found[name] <= found["upper"])).all()
    assert ((found["fdr"] >= 0) & (found["fdr"] <= found["pep"] + 1e-12) & (found["pep"] <= 1)).all()
    np.testing.assert_allclose(found[name], sign * mirrored[name], atol=1e-4)
    np.testing.assert_allclose(found["pep"], mirrored["pep"], atol=1e-3)


def test_sums_add_over_any_split():
    rng = np.random.default_rng(4)
    counts, group, size = rng.poisson(3, (50, 6)), rng.integers(3, size=50), rng.random(50)
    split = add([sum_cells(counts[rows], group[rows], size[rows], 3) for rows in np.split(np.arange(50), [1, 20])])
    np.testing.assert_allclose(split.calls_by_size[1], size[group == 1] @ counts[group == 1])
    for whole, parts in zip(sum_cells(counts, group, size, 3), split, strict=True):
        np.testing.assert_allclose(whole, parts)


def test_scaling_follows_the_upper_quartile_and_survives_one_of_zero():
    means = np.tile(np.arange(1.0, 101), (2, 1)) * [[1], [3]]
    means[0, -5:] *= 100
    np.testing.assert_allclose(upper_quartile_scales(means), [0.5, 1.5])
    np.testing.assert_allclose(upper_quartile_scales(np.array([[0] * 9 + [10], [3] * 10])), [0.5, 1.5])
