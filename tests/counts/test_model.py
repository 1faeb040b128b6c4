"""`impute` with the counts model, from end to end."""

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import cellpost
from cellpost.graphs.models import counts as counts_graph
from cellpost.kernels import splat
from cellpost.kernels.counts import gibbs, learn
from cellpost.kernels.counts.posterior import COLUMNS


def impute(counts, **options):
    frame = pd.DataFrame(counts).rename(index="c{}".format, columns="g{}".format)
    return cellpost.impute(frame, **{"validate": False, "workers": 1} | options)


def by_cell(values):
    return {f"c{cell}": str(value) for cell, value in enumerate(values)}


def features(key, values):
    frame = pd.DataFrame(values).rename(columns="f{}".format)
    return frame.assign(**{key: [f"{key[0]}{i}" for i in range(len(frame))]})[[key, *frame.columns]]


def simulate(cells, genes, groups, depth, dropout=None):
    rng, types = np.random.default_rng(0), np.arange(cells) % groups
    return *splat.draw_cells(splat.draw_population(genes, groups, rng), types, rng, depth=depth, dropout=dropout), types


def error(estimate, truth):
    return np.mean((np.log1p(estimate) - np.log1p(truth)) ** 2)


def coverage(result, truth):
    return ((result.matrix("lower") <= truth) & (truth <= result.matrix("upper")))[:, truth.mean(axis=0) > 0.3].mean()


def assert_sound(result):
    estimate, sd, lower, upper = (result.matrix(column) for column in COLUMNS)
    assert np.isfinite([estimate, sd, upper]).all()
    assert ((lower >= 0) & (lower <= estimate) & (estimate <= upper)).all()


@pytest.fixture(scope="module")
def types():
    counts, expected, groups = simulate(300, 600, 3, 4000)
    return counts, expected, groups, impute(counts)


def test_estimates_beat_raw_counts_keep_totals_and_cover(types):
    counts, expected, _, result = types
    assert_sound(result)
    assert error(result.matrix("estimate"), expected) < 0.65 * error(counts, expected)
    np.testing.assert_allclose(result.matrix("estimate").sum(axis=1), counts.sum(axis=1), rtol=0.03)
    assert 0.93 < coverage(result, expected) < 0.97
    fit = result.manifest["fit"]
    assert (fit["dropout_midpoint"], fit["reads_per_molecule"]) == (0, 1)
    assert fit["convergence"][0]["rhat"] < 1.1
    assert result.table("trace")["sweep"].to_pylist() == list(range(1, fit["sweeps"] + 1))


def test_factors_separate_the_types_and_rebuild_their_differences(types):
    _, expected, groups, result = types
    cells, genes = (table.to_pandas().filter(like="factor_").to_numpy() for table in (result.cells, result.genes))
    centres = np.array([cells[groups == group].mean(axis=0) for group in range(3)])
    assert (np.linalg.norm(cells[:, None] - centres, axis=2).argmin(axis=1) == groups).all()
    high = expected.mean(axis=0) > 3
    change = np.log(expected[groups == 0][:, high].mean(axis=0) / expected[groups == 1][:, high].mean(axis=0))
    assert 0.75 < stats.linregress(change, genes[high] @ (centres[0] - centres[1])).slope < 1.05  # shrunk


@pytest.mark.parametrize("excess", [0, 0.15, 3])
def test_intervals_cover_at_any_dispersion(excess):
    rng = np.random.default_rng(0)
    truth = np.exp(rng.normal(1, 1, 400) + rng.normal(size=(300, 3)) @ rng.normal(0, 0.25, (3, 400)))
    truth = rng.gamma(truth / excess, excess) if excess else truth
    assert coverage(impute(rng.poisson(truth)), truth) > 0.92


@pytest.mark.parametrize("cells", [8, 300])
def test_independent_genes_get_no_factors(cells):
    result = impute(simulate(cells, 400, 1, 2000)[0])
    assert result.manifest["fit"]["factors"] == 0
    assert not result.cells["factor_00"].to_numpy().any()


def test_dropout_is_found_and_undone():
    counts, expected, _ = simulate(200, 1000, 2, 20_000, dropout=2)
    result = impute(counts)
    assert_sound(result)
    assert result.manifest["fit"]["dropout_midpoint"] == pytest.approx(np.exp(2), rel=0.3)
    assert error(result.matrix("estimate"), expected) < 0.15 * error(counts, expected)


def test_amplified_reads_are_smoothed_like_their_molecules():
    rng = np.random.default_rng(0)
    truth = np.exp(rng.normal(-0.5, 1, 800) + rng.normal(size=(200, 2)) @ rng.normal(0, 0.4, (2, 800)))
    reads = np.ceil(rng.gamma(rng.poisson(truth), 200))
    result = impute(reads)
    assert result.manifest["fit"]["reads_per_molecule"] == pytest.approx(400, rel=0.2)  # exponential copies double it
    assert error(result.matrix("estimate") / 200, truth) < 0.2 * error(reads / 200, truth)


@pytest.mark.parametrize("members", [1, 3, 12])
def test_a_rare_type_keeps_its_markers(members):
    rng = np.random.default_rng(0)
    truth = np.tile(rng.lognormal(0, 1, 400), (600, 1))
    truth[:, :15] = 0.01
    truth[:members, :15] = 30
    estimate = impute(rng.poisson(truth)).matrix("estimate")
    assert estimate[:members, :15].mean() == pytest.approx(30, rel=0.15)
    assert estimate[members:, :15].mean() < 0.025


def test_a_sample_of_cells_and_genes_does_nearly_as_well(types, monkeypatch):
    counts, expected, _, whole = types
    monkeypatch.setattr(counts_graph, "SAMPLE_CELLS", (100, 100))
    monkeypatch.setattr(learn, "CORE_GENES", 250)
    result = impute(counts)
    assert result.manifest["fit"]["convergence"][0]["cells"] == 100
    assert error(result.matrix("estimate"), expected) < 1.05 * error(whole.matrix("estimate"), expected)


def test_a_small_labelled_group_is_always_sampled(types, monkeypatch):
    monkeypatch.setattr(counts_graph, "SAMPLE_CELLS", (40, 40))
    result = impute(types[0], labels=by_cell(np.arange(300) < 20))
    assert 50 < result.manifest["fit"]["convergence"][0]["cells"] <= 60


def test_partitions_and_written_genes_change_nothing(types):
    counts, _, _, whole = types
    with dask.config.set({"cellpost.partition-entries": 1}):
        result = impute(counts, genes=["g7", "g500"], workers=2)
    assert len(result.parts) > 1
    for column in COLUMNS:
        np.testing.assert_allclose(result.matrix(column), whole.matrix(column, genes=["g7", "g500"]), rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 50), (2, 50), (50, 1), (40, 3), (1, 1)])
def test_tiny_inputs_keep_their_totals(shape):
    counts = np.random.default_rng(0).poisson(20, shape)
    result = impute(counts, validate=True, labels=by_cell(range(shape[0])))
    assert_sound(result)
    np.testing.assert_allclose(result.matrix("estimate").sum(axis=1), counts.sum(axis=1), atol=0.5, rtol=0.01)


def test_empty_cells_and_genes_stay_empty_and_fractions_are_counts(types):
    counts = types[0] * np.random.default_rng(0).uniform(0.9, 1.1, types[0].shape)
    counts[5], counts[:, 9] = 0, 0
    result = impute(counts)
    assert_sound(result)
    assert not result.matrix("upper")[5].any()
    assert result.matrix("estimate")[:, 9].sum() < 0.05
    np.testing.assert_allclose(result.matrix("estimate").sum(axis=1), counts.sum(axis=1), rtol=0.03)


@settings(max_examples=25)
@given(
    arrays(
        np.int64,
        st.tuples(st.integers(1, 30), st.integers(1, 30)),
        elements=st.sampled_from([0, 1, 2, 50, 10_000, 2**24]),
    ).filter(np.any)
)
def test_any_counts_give_sound_posteriors(counts):
    result = impute(counts, sweeps=8)
    assert_sound(result)
    assert result.matrix("estimate").sum() > 0.5 * counts.sum()


@pytest.fixture(scope="module")
def faint():
    """Three types that differ slightly in every gene, too shallow for the counts alone to tell apart."""
    rng, groups = np.random.default_rng(0), np.arange(300) % 3
    profiles = rng.lognormal(-2, 0.7, 800) * rng.lognormal(0, 0.25, (3, 800))
    counts = rng.poisson(profiles[groups])
    return counts, profiles, groups, impute(counts)


@pytest.mark.parametrize("kind", ["labels", "batches", "cell_features", "gene_features"])
def test_side_information_is_used_only_if_it_predicts(faint, kind):
    counts, profiles, groups, plain = faint
    rng = np.random.default_rng(1)

    def given(groups, profiles):
        if kind == "gene_features":
            return impute(counts, gene_features=features("gene", rng.poisson(1000 * profiles.T)))
        return impute(counts, **{kind: features("cell", np.eye(3)[groups]) if "_" in kind else by_cell(groups)})

    true, false = given(groups, profiles), given(rng.permutation(groups), rng.permuted(profiles, axis=1))
    assert [result.manifest["fit"]["side_information"][kind]["used"] for result in (true, false)] == [True, False]
    assert error(true.matrix("estimate"), profiles[groups]) < 0.97 * error(plain.matrix("estimate"), profiles[groups])
    np.testing.assert_array_equal(false.matrix("estimate"), plain.matrix("estimate"))


def test_a_sample_without_counts_or_labels_still_gives_estimates(monkeypatch):
    monkeypatch.setattr(counts_graph, "SAMPLE_CELLS", (2, 2))
    counts = np.zeros((400, 20))
    counts[7] = np.arange(20)
    result = impute(counts, batches={"c3": "a"})
    assert_sound(result)
    np.testing.assert_allclose(result.matrix("estimate"), counts, atol=0.2)


def test_the_chain_is_lengthened_until_it_settles_unless_sweeps_are_given(types, monkeypatch):
    for module in (gibbs, counts_graph):
        monkeypatch.setattr(module, "RHAT_LIMIT", 0)
    free, fixed = (impute(types[0][:30, :50], sweeps=sweeps).manifest for sweeps in (None, 20))
    assert [manifest["fit"]["sweeps"] for manifest in (types[3].manifest, free, fixed)] == [32, 128, 20]
    assert "has not settled" in fixed["warnings"][0]
