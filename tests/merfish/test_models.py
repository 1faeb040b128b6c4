import dask
import numpy as np
import pyarrow as pa
import pytest
from merfish_runs import Run, constant_weight, mhd2_run, mhd4, mhd4_run, tissue

import cellpost
from cellpost.api.posterior import draws, pmf, pmf_blocks

MODELS = pytest.mark.parametrize("model", ["published", "calibrated"])
RATES = {"p0": 0.04, "p1": 0.1}


def rmse(result, run):
    return np.sqrt(np.mean((result.matrix() - run.truth) ** 2))


def coverage(result, run):
    return np.mean((result.matrix("lower") <= run.truth) & (run.truth <= result.matrix("upper")))


@pytest.fixture(scope="module", params=["published", "calibrated", "given priors"])
def result(request):
    run, options = mhd4_run(cells=40), {"model": request.param}
    if request.param == "given priors":
        prior = {"gene": ["g1", "g1", "g2"], "label": [None, "b", "a"], "mean": [9, 0, 2], "dispersion": [0.1, None, 0]}
        options = {"prior": pa.table(prior), "labels": dict(zip(run.cells, "ab" * 15, strict=False))}
    with dask.config.set({"cellpost.partition-entries": 2000}):
        return cellpost.quantify(run.molecules(), codebook=run.codebook, **options)


@pytest.mark.parametrize("make", [mhd4_run, mhd2_run])
def test_calibrated_is_calibrated_and_beats_published(make):
    run = make()
    ours, papers = (
        cellpost.quantify(run.molecules(), codebook=run.codebook, model=model, **RATES)
        for model in ("calibrated", "published")
    )
    assert ours.matrix().sum() == pytest.approx(run.truth.sum(), rel=0.01)
    assert coverage(ours, run) > 0.95
    assert rmse(ours, run) == pytest.approx(np.sqrt(np.mean(ours.matrix("sd") ** 2)), rel=0.07)
    assert rmse(ours, run) < 0.95 * rmse(papers, run)
    state = np.asarray(ours.cells["state"]).reshape(-1, 3)
    assert (state == state[0]).mean() > 0.98 and len(set(state[0])) == 3


def test_published_removes_the_bias_and_finds_the_noise_of_the_papers_simulation():
    rng, blank = np.random.default_rng(0), np.arange(140) % 14 == 0
    run = Run(mhd4(), blank, rng.poisson(25, (60, 140)) * ~blank, (0.04, 0.1), rng, correct=True)
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, model="published", **RATES)
    assert result.matrix("raw").mean() < 21
    assert result.matrix().mean() == pytest.approx(24.5, abs=0.3)  # a mode lies half a molecule below the mean
    assert np.mean(result.cells["noise_rate"]) == pytest.approx(0.5, abs=0.15)
    assert result.cells["blank_total"].to_pylist() == list(run.counts[:, blank].sum(1))


def test_noise_is_found_in_sparse_cells_and_tells_noisy_ones_from_clean_ones():
    rng, blank = np.random.default_rng(0), np.arange(140) % 14 == 0
    noise = np.tile([0.25, 1.75], 1000)
    run = Run(mhd4(), blank, tissue(rng, 2000, blank)[0], (0.04, 0.1), rng, correct=True, noise=noise)
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, model="published", **RATES)
    clean, noisy = np.asarray(result.cells["noise_rate"]).reshape(-1, 2).mean(0)
    assert (clean + noisy) / 2 == pytest.approx(1, abs=0.15)
    assert noisy > clean + 0.2


def test_noise_that_hardly_reaches_the_blanks_has_no_rate():
    run = mhd2_run(cells=30)
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, model="published", **RATES)
    assert np.isnan(result.cells["noise_rate"]).all()


def test_cells_of_one_kind_share_one_state():
    run = mhd4_run(types=1)
    assert cellpost.quantify(run.molecules(), codebook=run.codebook).manifest["fit"]["states"] == 1


@pytest.mark.parametrize("rare", [1, 8])
def test_a_rare_types_markers_are_not_shrunk(rare):
    rng, blank = np.random.default_rng(0), np.arange(210) % 7 == 0
    truth, markers = tissue(rng, 400, blank)[0], np.arange(1, 210, 14)
    truth[:, markers] = 0
    truth[:rare, markers] = 60
    run = Run(constant_weight(10, 4), blank, truth, (0.04, 0.1), rng, correct=False)
    result = cellpost.quantify(run.totals(), codebook=run.codebook, **RATES)
    estimate = result.matrix(genes=run.names[markers])
    assert estimate[:rare].mean() == pytest.approx(60, rel=0.07)
    assert estimate[rare:].sum() < 0.3 * run.counts[rare:, markers].sum()


def test_blanks_that_pose_as_genes_are_found_and_emptied():
    rng, blank, posing = np.random.default_rng(0), np.arange(210) % 7 == 0, np.arange(210) % 7 == 1
    run = Run(constant_weight(10, 4), blank, tissue(rng, 300, blank | posing)[0], (0.04, 0.1), rng, correct=False)
    result = cellpost.quantify(run.totals(), codebook=run.codebook)
    like_blank, posing = np.asarray(result.genes["like_blank"]), posing[~blank]
    assert like_blank[posing].mean() > 0.85 and like_blank[~posing].mean() < 0.2
    assert result.matrix()[:, posing].sum() < 0.15 * result.matrix("raw")[:, posing].sum()
    blanks = result.table("blanks")
    assert np.corrcoef(blanks["total"], blanks["expected"])[0, 1] > 0.8


def test_true_labels_help_sparse_cells_and_random_ones_do_no_harm():
    run = mhd4_run(cells=900, mean=0.04, rates=(0.04, 0.3))
    kinds = np.arange(900) % 3
    errors = [
        rmse(cellpost.quantify(run.totals(), codebook=run.codebook, labels=labels, p0=0.04, p1=0.3), run)
        for labels in (
            None,
            dict(zip(run.cells, map(str, kinds), strict=True)),
            dict(zip(run.cells, map(str, np.random.default_rng(0).permutation(kinds)), strict=True)),
        )
    ]
    assert errors[1] < errors[0]
    assert errors[2] < 1.01 * errors[0]


def test_a_prior_for_a_label_overrides_one_for_all_cells():
    run = mhd4_run(cells=40, mean=10)
    labels = {cell: "knockout" if i < 20 else "control" for i, cell in enumerate(run.cells)}
    prior = pa.table({"gene": ["g1", "g1"], "label": ["knockout", None], "mean": [0, 500], "dispersion": [None, 0]})
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, prior=prior, labels=labels, **RATES)
    upper, estimate, raw = (result.matrix(name, genes=["g1"])[:, 0] for name in ("upper", "estimate", "raw"))
    assert raw[:20].any() and not upper[:20].any()
    # Under a Poisson prior the missed molecules do not depend on the calls.
    missed = 500 * np.asarray(result.cells["size"]) * (1 - result.genes["p_right"][0].as_py())
    np.testing.assert_allclose(estimate[20:], (raw + missed)[20:], rtol=0.01)


def test_rebuilt_pmfs_give_the_stored_summaries(result):
    genes = result.genes["gene"].to_pylist()[::-1]
    stored = {name: result.matrix(name, genes=genes) for name in ("sd", "lower", "upper")}
    seen = []
    for block in pmf_blocks(result, genes=genes):
        seen += list(block.rows)
        for i, p in enumerate(np.split(block.probability, block.offsets[1:-1])):
            at, x = (block.rows[i // len(genes)], i % len(genes)), block.first[i] + np.arange(len(p))
            assert abs(np.sqrt(p @ (x - p @ x) ** 2) - stored["sd"][at]) < 1e-5 * (1 + stored["sd"][at])
            assert list(x[np.searchsorted(p.cumsum(), [0.025, 0.975])]) == [stored["lower"][at], stored["upper"][at]]
    assert seen == list(range(40))


def test_draws_follow_the_pmf_in_the_order_asked_for(result):
    cells, genes = ["c00030", "c00002"], ["g5", "g1", "g2"]
    drawn = draws(result, 20_000, cells=cells, genes=genes, seed=1)
    for i, j in np.ndindex(2, 3):
        counts, probabilities = pmf(result, cells[i], genes[j])
        shares = np.bincount(drawn[:, i, j] - counts[0], minlength=len(counts)) / len(drawn)
        np.testing.assert_allclose(shares, probabilities, atol=0.015)
    np.testing.assert_array_equal(draws(result, 5, cells=cells), draws(result, 5)[:, [30, 2]])


@MODELS
def test_numbers_depend_on_neither_partitions_nor_row_order(model):
    run = mhd4_run(cells=90)
    whole = cellpost.quantify(run.molecules(), codebook=run.codebook, model=model)
    shuffled = run.molecules().take(np.random.default_rng(0).permutation(len(run.cell)))
    with dask.config.set({"cellpost.partition-entries": 1000}):
        split = cellpost.quantify(shuffled, codebook=run.codebook, model=model)
    assert len(split.parts) > 2
    for column in whole.columns:
        np.testing.assert_array_equal(split.matrix(column), whole.matrix(column))


@MODELS
@pytest.mark.parametrize("blanks", [True, False])
@pytest.mark.parametrize("rates", [RATES, {}])
def test_one_cell(model, blanks, rates):
    run = mhd4_run(cells=1, mean=10, blanks=blanks)
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, model=model, **rates)
    assert result.matrix().sum() == pytest.approx(run.truth.sum(), rel=0.08)
    assert coverage(result, run) > (0.92 if model == "calibrated" else 0.8)


@MODELS
@pytest.mark.parametrize("empty", [slice(0, 1), slice(None)])
def test_cells_without_calls_keep_their_rows(model, empty):
    run = mhd4_run(cells=30)
    counts = run.counts
    counts[empty] = 0
    result = cellpost.quantify(run.totals(counts), codebook=run.codebook, model=model)
    assert result.shape == (30, 130)
    assert all(np.isfinite(result.matrix(column)).all() for column in result.columns)
    assert result.matrix()[0].max() < 0.5 and not result.matrix("lower")[0].any()


@MODELS
def test_without_errors_estimates_are_the_counts(model):
    run = mhd4_run(cells=20, rates=(0, 0), blanks=False)
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, model=model, p0=0, p1=0)
    np.testing.assert_allclose(result.matrix(), run.truth, atol=1e-5)
    np.testing.assert_array_equal(result.matrix("upper"), result.matrix("lower"))


@MODELS
def test_one_cell_with_the_largest_count(model):
    run = mhd4_run(cells=30)
    counts, chance = run.counts, 0.96**12 * 0.9**4 * (1 + 12 * 0.04 / 0.96 + 4 * 0.1 / 0.9)
    neighbours = (run.words != run.words[1]).sum(1) == 4
    counts[0, neighbours] += 20_000
    counts[0, 1] = 2**24
    result = cellpost.quantify(run.totals(counts), codebook=run.codebook, model=model, **RATES)
    assert result.matrix()[0, 0] == pytest.approx(2**24 / chance, rel=0.01)
    assert result.matrix()[1:].sum() == pytest.approx(run.truth[1:].sum(), rel=0.05 if model == "calibrated" else 0.1)


def long_words(rng):
    words = rng.random((400, 69)).argsort(1) < 4
    return words[~np.tril((words[:, None] != words).sum(2) < 4, -1).any(1)]


def mixed_weights(rng):
    words = np.vstack([constant_weight(12, 4), constant_weight(12, 7)])
    kept = words[:1]
    for word in rng.permutation(words):
        kept = np.vstack([kept, word]) if (kept != word).sum(1).min() >= 3 else kept
    return kept


def distance_one(rng):
    return np.vstack([constant_weight(8, 3), constant_weight(8, 4)])


@MODELS
@pytest.mark.parametrize("code", [long_words, mixed_weights, distance_one])
def test_unusual_codes(model, code):
    rng = np.random.default_rng(0)
    words = code(rng)
    blank, flagged = np.arange(len(words)) % 6 == 0, code is not distance_one
    run = Run(words, blank, tissue(rng, 100, blank, mean=12)[0], (0.015, 0.04), rng, correct=flagged)
    result = cellpost.quantify(run.molecules(), codebook=run.codebook, model=model)
    assert result.matrix().sum() == pytest.approx(run.truth.sum(), rel=0.06)
    assert coverage(result, run) > (0.94 if model == "calibrated" else 0.6)  # fixed miscalls are overconfident
