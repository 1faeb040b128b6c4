"""Cross-validation on held-out molecules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import cellpost
from cellpost.graphs.models.counts import CountsModel
from cellpost.kernels import held_out, splat


@pytest.fixture(scope="module")
def molecules():
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(rng.normal(-0.5, 1, 300) + rng.normal(size=(120, 2)) @ rng.normal(0, 0.5, (2, 300))))


def validation(counts, **options):
    return cellpost.impute(counts, workers=1, sweeps=12, **options).manifest["validation"]


@given(reads=st.floats(1, 500), seed=st.integers(0, 99))
def test_a_split_loses_no_read(reads, seed):
    rng = np.random.default_rng(seed)
    counts = np.float32(rng.poisson(1, (8, 9)) * reads)
    split = held_out.split(csr_array(counts), share=0.3, most_genes=6, rng=rng)
    np.testing.assert_allclose((split.train + split.test * split.reads).toarray(), counts[:, split.genes], rtol=1e-5)


def test_gains_are_log_ratios_to_the_mean_profile():
    train, test = csr_array([[2.0, 0], [0.5, 0.5], [0, 0]]), csr_array([[3.0, 1], [0, 0], [1, 0]])
    gains = held_out.Split(np.arange(2), train, test, 1, False).gains(train.toarray())
    np.testing.assert_allclose(gains, [3 * np.log(0.99 / 0.75 + 0.01) + np.log(0.01), 0, np.log(0.99 / 1.5 + 0.01)])


def test_dropout_does_not_make_raw_counts_look_best():
    rng, types = np.random.default_rng(0), np.arange(200) % 2
    found = validation(splat.draw_cells(splat.draw_population(500, 2, rng), types, rng, depth=10_000, dropout=2)[0])
    assert (found["held_out"], found["helped"]) == ("entries", True)


def test_the_model_helps_on_molecules_and_on_their_reads(molecules):
    plain, amplified = validation(molecules), validation(np.ceil(np.random.default_rng(1).gamma(molecules, 200)))
    for found in (plain, amplified):
        assert found["helped"]
        assert found["model"] > found["mean_profile"] + 0.05
    assert plain["molecules"] == pytest.approx(molecules.sum() / 10, rel=0.05)
    assert plain["held_out"] == "molecules"
    assert amplified["reads_per_molecule"] > 100


def test_matching_the_mean_profile_is_enough_where_cells_are_alike():
    found = validation(np.random.default_rng(0).poisson(1, (200, 200)))
    assert found["helped"]
    assert found["model"] == pytest.approx(0, abs=0.003)


@pytest.mark.parametrize("spoil", [lambda counts: counts, lambda counts: counts[::-1] + 1])
def test_a_useless_model_is_not_said_to_help(molecules, monkeypatch, spoil):
    monkeypatch.setattr(CountsModel, "denoise", lambda self, cells, data, genes: spoil(cells.counts.toarray()))
    assert validation(molecules)["helped"] is False


def test_bfimpute_is_scored_on_the_same_molecules(molecules):
    ours, theirs = validation(molecules), validation(molecules, model="bfimpute", clusters=2, rank=4)
    assert theirs["raw"] == pytest.approx(ours["raw"])
    assert theirs["model"] < ours["model"]


def test_it_is_skipped_without_molecules_to_hold_out(molecules):
    assert "10 cells" in validation(molecules[:5])["skipped"]
    assert "normalised" in validation(np.log1p(molecules), model="bfimpute", normalized=True, rank=4)["skipped"]
