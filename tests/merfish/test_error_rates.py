import io

import numpy as np
import pyarrow as pa
import pytest
from merfish_runs import Run, constant_weight, mhd2_run, mhd4, mhd4_run
from pyarrow import csv, parquet
from scipy.sparse import csr_array
from typer.testing import CliRunner

import cellpost
from cellpost.cli import app
from cellpost.kernels.merfish.calls import channel
from cellpost.kernels.merfish.following import following_share
from cellpost.kernels.merfish.rates import Pooled, fit_rates

PER_BIT = np.random.default_rng(1).uniform(0.5, 1.5, (2, 16)) * [[0.04], [0.1]]


def as_array(table):
    return np.array([table["p0"], table["p1"]])


def pooled(words, blank, rates, decoding, molecules):
    rng, model = np.random.default_rng(0), channel(words, rates, decoding)
    x = rng.lognormal(0, 1, len(words)) * molecules * ~blank
    calls = rng.poisson(model.own * x + model.stray(x) + 0.5 * x.sum() * model.noise)
    return Pooled(words, blank, decoding, calls.astype(float)), x


def test_readouts_give_each_bits_rates():
    run = mhd4_run(cells=600, rates=PER_BIT)
    fitted = cellpost.error_rates(run.molecules(readouts=True), codebook=run.codebook)
    np.testing.assert_allclose(as_array(fitted), PER_BIT, rtol=0.1)


def test_flags_give_each_bits_rates_in_a_large_run():
    counts, molecules = pooled(mhd4(), np.arange(140) % 5 == 0, PER_BIT, "flagged", 1e7)
    fit = fit_rates(counts)
    np.testing.assert_allclose(fit.rates, PER_BIT, rtol=0.15)
    np.testing.assert_allclose(fit.molecules, molecules, rtol=0.02)


def test_many_missed_spots_are_not_taken_for_false_ones():
    counts, molecules = pooled(mhd4(), np.arange(140) % 14 == 0, np.repeat([[0.01], [0.2]], 16, 1), "flagged", 2000)
    assert fit_rates(counts).molecules.sum() == pytest.approx(molecules.sum(), rel=0.02)


def test_blanks_give_the_scale_on_the_whole_genome_code():
    words = constant_weight(16, 8)
    counts, molecules = pooled(
        words, np.arange(len(words)) % 25 == 0, np.repeat([[0.005], [0.01]], 16, 1), "exact", 500
    )
    fit = fit_rates(counts)
    assert fit.measured
    assert fit.molecules.sum() == pytest.approx(molecules.sum(), rel=0.02)


def test_blanks_give_the_scale_without_flags():
    run = mhd2_run()
    result = cellpost.quantify(run.totals(), codebook=run.codebook)
    assert result.manifest["fit"]["rates_source"] == "fitted"
    assert result.matrix().sum() == pytest.approx(run.truth.sum(), rel=0.05)


def shuffled_blanks(run, rng):
    counts = run.counts
    counts[:, run.blank] = rng.permuted(counts[:, run.blank], axis=0)
    return counts


def test_the_share_of_miscalls_in_blanks_is_read_from_the_cells():
    run, rng = mhd4_run(cells=3000, types=6), np.random.default_rng(0)
    model, molecules = channel(run.words, run.rates, "totals"), np.zeros(140)
    molecules[~run.blank] = run.truth.sum(0)
    truth = model.stray(molecules)[0, run.blank].sum() / run.counts[:, run.blank].sum()
    for counts, expected in ((run.counts, truth), (shuffled_blanks(run, rng), 0)):
        share, error = following_share(csr_array(counts), run.blank, model)
        assert abs(share - expected) < 3 * error < truth


@pytest.mark.parametrize("model", ["published", "calibrated"])
def test_cells_give_the_scale_where_the_blanks_totals_cannot(model):
    # Ten types of cell that each express a tenth of the genes: over the run, all blanks are equally bright.
    rng, blank = np.random.default_rng(0), np.arange(140) % 14 == 0
    truth = rng.poisson(20 * (rng.permutation(140) % 10 == np.arange(1000)[:, None] % 10)) * ~blank
    run = Run(mhd4(), blank, truth, (0.04, 0.1), rng, correct=True)
    result, shuffled = (
        cellpost.quantify(run.totals(counts), codebook=run.codebook, model=model)
        for counts in (run.counts, shuffled_blanks(run, rng))
    )
    assert [each.manifest["fit"]["rates_source"] for each in (result, shuffled)] == ["fitted", "assumed"]
    assert result.matrix().sum() == pytest.approx(truth.sum(), rel=0.06)
    assert cellpost.error_rates(run.totals(), codebook=run.codebook)["p1"] == result.table("error_rates")["p1"]


def test_blanks_that_follow_neighbours_unlike_bit_errors_do_not_raise_the_rates():
    run, rng = mhd4_run(cells=3000, types=6, rates=(0.005, 0.01)), np.random.default_rng(0)
    counts, near = run.counts, (run.words[:, None] != run.words[run.blank]).sum(2) == 4
    counts[:, run.blank] += rng.poisson(counts @ near * 0.001 * np.tile([0.4, 1.6], 5))
    model = channel(run.words, run.rates, "totals")
    share, error = following_share(csr_array(counts), run.blank, model)
    assert share > 3 * error
    assert cellpost.quantify(run.totals(counts), codebook=run.codebook).manifest["fit"]["rates_source"] == "assumed"


def test_even_background_is_removed_and_not_taken_for_bit_errors():
    run = mhd4_run(rates=(0.005, 0.01))
    counts = run.counts + np.random.default_rng(0).poisson(0.3, run.counts.shape)
    result = cellpost.quantify(run.totals(counts), codebook=run.codebook)
    fit = result.manifest["fit"]
    assert fit["rates_source"] == "assumed"
    assert "could not be measured" in fit["not_identified"][0]
    assert fit["misidentification_rate"] == pytest.approx(0.3 / counts[:, ~run.blank].mean(), rel=0.1)
    assert result.matrix().sum() == pytest.approx(run.truth.sum(), rel=0.02)


def test_a_failed_run_is_not_scaled_up():
    run = mhd4_run(cells=100)
    counts = np.random.default_rng(0).poisson(5, run.counts.shape)
    result = cellpost.quantify(run.totals(counts), codebook=run.codebook)
    assert result.matrix().mean() < 0.5
    assert "as bright as the genes" in result.manifest["warnings"][0]


def test_rates_from_a_few_calls_are_said_to_rest_on_the_prior():
    run = mhd4_run(cells=5)
    few, many = (cellpost.quantify(run.molecules()[:calls], codebook=run.codebook) for calls in (3, 1000))
    assert "too few" in few.manifest["fit"]["not_identified"][0]
    assert "too few" not in many.manifest["fit"]["not_identified"][0]


def test_rates_that_nothing_measures_get_a_warning():
    run = mhd2_run(cells=30, blanks=False)
    (warning,) = cellpost.quantify(run.totals(), codebook=run.codebook).manifest["warnings"]
    assert "there are no blanks" in warning


@pytest.mark.parametrize("model", ["published", "calibrated"])
@pytest.mark.parametrize("make", [mhd4_run, mhd2_run])
def test_only_contradicted_rates_get_a_warning_with_both_figures(make, model):
    run = make()
    right, wrong = (
        cellpost.quantify(run.molecules(), codebook=run.codebook, model=model, p0=p0, p1=p1).manifest["warnings"]
        for p0, p1 in ((0.04, 0.1), (0.01, 0.02))
    )
    p0, p1 = as_array(cellpost.error_rates(run.molecules(), codebook=run.codebook)).mean(1)
    assert right == []
    assert "p0 1.00% and p1 2.00%" in wrong[0]
    assert f"p0 {p0:.2%} and p1 {p1:.2%}" in wrong[0]


def test_rates_that_are_too_high_for_the_blanks_get_a_warning():
    run = mhd2_run(rates=(0.005, 0.01))
    (warning,) = cellpost.quantify(run.totals(), codebook=run.codebook, p0=0.04, p1=0.1).manifest["warnings"]
    assert f"The blanks have {run.counts[:, run.blank].sum():,} calls" in warning


def test_a_run_without_corrected_calls_is_taken_as_exact_only():
    run = mhd4_run()
    result = cellpost.quantify(run.molecules().filter(run.dist == 0), codebook=run.codebook, p0=0.04, p1=0.1)
    assert result.matrix().sum() == pytest.approx(run.truth.sum(), rel=0.02)


def test_the_command_prints_what_quantify_reads(tmp_path):
    run = mhd4_run(cells=40)
    calls, book, rates = (str(tmp_path / name) for name in ("calls.parquet", "codebook.csv", "rates.tsv"))
    parquet.write_table(run.molecules(), calls)
    csv.write_csv(run.codebook, book)
    printed = CliRunner().invoke(app, ["error-rates", calls, "--codebook", book]).stdout
    (tmp_path / "rates.tsv").write_text(printed)
    table = csv.read_csv(io.BytesIO(printed.encode()), parse_options=csv.ParseOptions(delimiter="\t"))
    assert table["pos"].to_pylist() == list(range(16))
    fitted, given = (cellpost.quantify(calls, codebook=book, error_rates=each) for each in (None, rates))
    np.testing.assert_allclose(as_array(given.table("error_rates")), as_array(fitted.table("error_rates")), rtol=1e-5)


def test_corrected_calls_on_a_code_that_cannot_correct_are_refused():
    run = mhd2_run(cells=5)
    molecules = run.molecules().set_column(2, "dist", pa.array(np.arange(len(run.dist)) % 2))
    with pytest.raises(cellpost.InputError, match="none can be corrected"):
        cellpost.quantify(molecules, codebook=run.codebook)


def test_hopeless_rates_are_refused():
    run = mhd4_run(cells=5)
    with pytest.raises(cellpost.InputError, match="too few to count"):
        cellpost.quantify(run.molecules(), codebook=run.codebook, p0=0.45, p1=0.5)


def test_readouts_of_another_length_are_refused():
    run = mhd4_run(cells=5)
    molecules = run.molecules().append_column("readout", pa.array(["0110"] * len(run.dist)))
    with pytest.raises(cellpost.InputError, match="readout"):
        cellpost.error_rates(molecules, codebook=run.codebook)
