from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from merfish_runs import constant_weight, mhd2_run, mhd4, mhd4_run
from scipy import signal, stats

from cellpost.kernels.merfish import published
from cellpost.kernels.merfish.calibrated import Neighbourhood
from cellpost.kernels.merfish.calls import channel
from cellpost.kernels.merfish.posterior import Entries, distributions, summarise


def entry(calls, stray, own, mean, dispersion, floor=0, corrected=0, stray_corrected=0, own_corrected=0):
    fields = calls, corrected, stray, stray_corrected, mean, dispersion, floor
    return Entries(*(np.full((1, 1), field, np.float32) for field in fields), np.array([[own], [own_corrected]], float))


def dense(entries, length):
    """Entries by counts."""
    first, offsets, probability = distributions(entries)
    pmfs = np.zeros((len(first), length))
    for pmf, start, part in zip(pmfs, first, np.split(probability, offsets[1:-1]), strict=True):
        pmf[start : start + len(part)] = part[: length - start]
    return pmfs


def gamma_poisson(x, mean, dispersion):
    return stats.nbinom.pmf(x, 1 / dispersion, 1 / (1 + mean * dispersion))


@pytest.mark.parametrize("events", [(0, 0, 0, 0), (5, 3, 1, 0), (700, 500, 20, 31)])
def test_published_posterior_is_the_papers_multinomial(events):
    chances = [0.4, 0.3, 0.02, 0.03, 0.25]  # exact, corrected, two miscalls, dropout
    n, x = sum(events), np.arange(3000)
    likelihood = np.zeros(len(x))
    likelihood[n:] = stats.multinomial.pmf([(*events, each - n) for each in x[n:]], x[n:], chances)
    posterior = likelihood / likelihood.sum()
    entries = published.entries(np.array([[n]]), np.array([0.25]))
    np.testing.assert_allclose(dense(entries, len(x))[0], posterior, atol=1e-7)
    summary = {name: value.item() for name, value in summarise(entries).items()}
    assert posterior[int(summary["map"])] == pytest.approx(posterior.max())
    assert [summary["lower"], summary["upper"]] == list(np.searchsorted(posterior.cumsum(), [0.025, 0.975]))
    assert summary["sd"] == pytest.approx(np.sqrt(posterior @ x**2 - (posterior @ x) ** 2), rel=1e-4)


@pytest.mark.parametrize("run", [mhd4_run(cells=4), mhd2_run(cells=4), mhd4_run(cells=4, rates=(0.05, 0.4), mean=20)])
def test_published_solution_is_the_limit_of_plain_em(run):
    flagged = run.words.shape[1] == 16
    model = channel(run.words, run.rates, "flagged" if flagged else "exact")
    calls = np.zeros((4, len(model.own), len(run.words)), np.float32)
    np.add.at(calls, (run.cell, run.dist, run.word), 1)
    calls = calls.reshape(4, -1)
    matrix = model.miscalls.toarray() + np.vstack([np.diag(own) for own in model.own])
    matrix = np.column_stack([matrix[:, ~run.blank], model.noise.ravel()])
    x = np.ones((4, matrix.shape[1]))
    for _ in range(3000):
        x = np.maximum(x * ((calls / (x @ matrix.T)) @ matrix) / matrix.sum(0), 1e-30)
    solution = published.Urns(model, run.blank).solve(calls)
    assert solution.converged.all()
    np.testing.assert_allclose(solution.events, (x * matrix.sum(0))[:, :-1], atol=0.6)


def test_looked_up_summaries_equal_computed_ones():
    urns = published.Urns(channel(mhd4(), np.full((2, 16), 0.05), "totals"), np.zeros(140, bool))
    events = np.random.default_rng(0).geometric(0.02, (5, 140)).astype(np.int32) - 1
    computed = summarise(published.entries(events, urns.dropout))
    for name, values in urns.summarise(events).items():
        np.testing.assert_array_equal(values, computed[name])


@settings(max_examples=40)
@given(
    exact=st.integers(0, 12),
    corrected=st.integers(0, 12),
    strays=st.tuples(st.floats(1e-3, 8), st.floats(1e-3, 8)),
    mean=st.floats(0.01, 30),
    dispersion=st.floats(0.01, 5),
    floor=st.sampled_from([0, 1e-4, 0.1]),
)
def test_one_genes_posterior_matches_bayes_rule(exact, corrected, strays, mean, dispersion, floor):
    x, likelihood = np.arange(200), np.zeros(200)
    for i, j in product(range(exact + 1), range(corrected + 1)):
        own = stats.binom.pmf(i + j, x, 0.7) * stats.binom.pmf(j, i + j, 0.3 / 0.7)
        likelihood += own * stats.poisson.pmf(exact - i, strays[0]) * stats.poisson.pmf(corrected - j, strays[1])
    posterior = likelihood * (gamma_poisson(x, mean, dispersion) + floor * 0.7)
    entries = entry(exact + corrected, sum(strays), 0.7, mean, dispersion, floor, corrected, strays[1], 0.3)
    np.testing.assert_allclose(dense(entries, 200)[0], posterior / posterior.sum(), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("calls", "stray", "mean", "dispersion"),
    [(97, 3, 150, 0.3), (400, 390, 5, 3), (1500, 700, 1000, 0.5), (1000, 1e-3, 0.1, 0.5), (300, 200, 40, 1e-3)],
)
def test_many_calls_match_bayes_rule(calls, stray, mean, dispersion):
    x, own = np.arange(2600), np.arange(calls + 1)
    likelihood = stats.binom.pmf(own, x[:, None], 0.5) @ stats.poisson.pmf(calls - own, stray)
    posterior = likelihood * (gamma_poisson(x, mean, dispersion) + 1e-5 * 0.5)
    found = dense(entry(calls, stray, 0.5, mean, dispersion, 1e-5), len(x))[0]
    np.testing.assert_allclose(found, posterior / posterior.sum(), atol=2e-6)


@pytest.mark.parametrize(("stray", "own"), [(0.1, 0.8), (2**20, 0.4), (2**23, 0.999), (100, 1.0)])
def test_the_largest_count_has_the_flat_priors_moments(stray, own):
    entries = entry(2**24, stray, own, 3, 1, 1e-4)
    summary = {name: value.item() for name, value in summarise(entries).items()}
    mean, sd = (2**24 - stray) / own, np.sqrt((2**24 - stray) * (1 - own) + stray) / own
    assert summary["mean"] == pytest.approx(mean, abs=4)
    assert summary["sd"] == pytest.approx(sd, rel=1e-3)
    assert summary["upper"] - summary["lower"] == pytest.approx(3.92 * sd, rel=1e-3, abs=4)
    assert len(distributions(entries)[2]) < 20 * sd


@pytest.mark.parametrize("calls", [0, 5, 90, 5000])
@pytest.mark.parametrize("stray", [0, 1e-9, 2])
def test_a_knockout_has_no_molecules_whatever_was_called(calls, stray):
    assert not any(value.any() for value in summarise(entry(calls, stray, 0.8, 0, 0.5)).values())


@pytest.mark.parametrize("calls", [(0, 0, 0), (1, 0, 4), (2, 5, 1), (1, 1, 1)])
def test_calibrated_posterior_is_close_to_the_exact_joint_one(calls):
    """The joint posterior sums over every molecule's fate; the model treats each gene's senders as Poisson."""
    model, background = channel(constant_weight(3, 1), np.repeat([[0.04], [0.1]], 3, axis=1), "exact"), 0.1
    matrix, means, x = model.miscalls.toarray() + np.diag(model.own[0]), np.array([0.3, 4.0, 2.0]), np.arange(16)
    grid = np.indices(np.add(calls, 1))
    sent = [  # for each gene and count: the distribution of the calls on all three words
        [
            stats.binom.pmf(grid.sum(0), n, column.sum())
            * stats.multinomial.pmf(np.moveaxis(grid, 0, -1), grid.sum(0), column / column.sum())
            * gamma_poisson(n, mean, 0.5)
            for n in x
        ]
        for column, mean in zip(matrix.T, means, strict=True)
    ]
    exact = np.zeros((3, len(x)))
    for gene in range(3):
        rest = stats.poisson.pmf(grid, background).prod(0)
        for other in {0, 1, 2} - {gene}:
            rest = signal.convolve(rest, np.sum(sent[other], axis=0), method="direct")
        exact[gene] = [signal.convolve(rest, own, method="direct")[calls] for own in sent[gene]]

    fields = calls, 0, 0, 0, means, 0.5, 0
    entries = Entries(*(np.full((1, 3), f, np.float32) for f in fields), np.vstack([model.own, np.zeros(3)]))
    assert Neighbourhood(model, np.zeros(3, bool), np.ones(3), np.full((1, 3), background)).settle(entries, np.ones(1))
    assert np.abs(dense(entries, len(x)) - exact / exact.sum(1, keepdims=True)).sum(1).max() / 2 < 0.04
