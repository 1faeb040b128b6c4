import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv
from typer.testing import CliRunner

import cellpost
from cellpost.api.codebook import design
from cellpost.cli import app
from cellpost.kernels.merfish.simulate import Microscope
from cellpost_io.errors import InputError

LOG2FC = np.r_[np.repeat([2.0, -2.0], 15), np.zeros(100)]
BOOK = design(130)


def matrix(counts, genes):
    return pa.table({"cell": [f"c{i}" for i in range(len(counts))], **dict(zip(genes, counts.T, strict=True))})


def halves(cells, **more):
    return pa.table({"cell": [f"c{i}" for i in range(cells)], "label": np.repeat(["a", "b"], cells // 2), **more})


def molecules(cells, rng, *, log2fc=LOG2FC, level=1.0):
    means = level * np.random.default_rng(0).lognormal(0.3, 1, len(log2fc))
    means = means * 2 ** np.outer(np.repeat([0.5, -0.5], cells // 2), log2fc)
    return rng.poisson(rng.gamma(2, means / 2))


def quantified(truth, rng, output=None, *, book=BOOK, **options):
    counts = np.pad(truth, ((0, 0), (0, book.blank.sum())))
    calls = Microscope(book.words, 0.04, 0.1).read(counts, truth.sum(1) // 2, rng).counts(counts.shape)
    return cellpost.quantify(matrix(calls, book.genes), output, codebook=book, p0=0.04, p1=0.1, **options)


def columns(table):
    return {name: np.asarray(values) for name, values in table.sort_by("gene").to_pydict().items()}


def assert_recovered(found, log2fc):
    changed = log2fc != 0
    assert np.mean(found["log2fc"][changed] / log2fc[changed]) == pytest.approx(1, abs=0.06)
    assert ((found["lower"] <= log2fc) & (log2fc <= found["upper"])).mean() > 0.9
    assert (found["pep"][changed] < 0.1).mean() > 0.6
    assert found["pep"][~changed].min() > 0.1


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    rng = np.random.default_rng(1)
    return quantified(molecules(200, rng), rng, tmp_path_factory.mktemp("results") / "first", labels=halves(200))


@pytest.mark.parametrize("model", ["calibrated", "published"])
@pytest.mark.parametrize("book", [BOOK, design(130, bits=10, distance=2)], ids=["mhd4", "mhd2"])
def test_miscalls_and_priors_do_not_bias_merfish(model, book):
    rng = np.random.default_rng(2)
    truth = molecules(1000, rng)
    found = columns(cellpost.diffexp(quantified(truth, rng, book=book, model=model), groups=halves(1000)))
    assert_recovered(found, LOG2FC)
    assert found["mean_a"].sum() == pytest.approx(truth[:500].mean(0).sum(), rel=0.03)


@pytest.mark.parametrize("model", ["counts", "bfimpute"])
def test_imputation_is_tested_on_raw_counts_at_equal_depth(model):
    rng = np.random.default_rng(3)
    log2fc = np.r_[LOG2FC, np.zeros(170)]
    depth = np.repeat([0.9, 0.3], 100) * rng.uniform(0.5, 1, 200)
    counts = rng.binomial(molecules(200, rng, log2fc=log2fc, level=4), depth[:, None])
    shuffled = halves(200).set_column(1, "label", [rng.permutation(np.repeat(["a", "b"], 100))])
    data = matrix(counts, [f"g{i:03}" for i in range(300)])
    result = cellpost.impute(data, model=model, labels=shuffled, rank=4, sweeps=20, burn_in=10)
    found = columns(cellpost.diffexp(result, groups=halves(200)))
    shares = counts.reshape(2, 100, -1).sum(1) / counts.reshape(2, -1).sum(1, keepdims=True)
    np.testing.assert_allclose(found["log2fc"], np.log2(shares[0] / shares[1]), atol=1e-6)
    assert_recovered(found, log2fc)
    # Imputing within random groups makes their estimates differ, but not their counts.
    assert min(cellpost.diffexp(result, groups="label", threshold=0)["fdr"].to_pylist()) > 0.05


def test_sparse_experiments_are_scaled_to_each_other(tmp_path):
    rng = np.random.default_rng(4)
    truths = [molecules(1000, rng, log2fc=0 * LOG2FC, level=level) for level in (0.04, 0.12)]
    assert np.quantile(truths[0], 0.75) == 0
    results = [quantified(truth, rng, tmp_path / name) for truth, name in zip(truths, "xy", strict=True)]
    scaled, plain = (cellpost.diffexp(results, groups="result", scale=scale) for scale in (True, False))
    assert np.median(plain["log2fc"]) == pytest.approx(-np.log2(3), abs=0.1)
    assert np.median(scaled["log2fc"]) == pytest.approx(0, abs=0.15)
    assert np.min(scaled["fdr"]) > 0.05


def test_groups_may_span_results_whose_cell_ids_repeat(result, tmp_path):
    rng = np.random.default_rng(5)
    other = quantified(molecules(100, rng, level=2), rng, tmp_path / "second", model="published")
    groups = pa.concat_tables([halves(200, result=["first"] * 200), halves(100, result=[str(other.location)] * 100)])
    table = cellpost.diffexp([result, other], groups=groups)
    assert_recovered(columns(table), LOG2FC)
    assert json.loads(table.schema.metadata[b"cellpost.diffexp"])["cells"] == {"a": 150, "b": 150}
    with pytest.raises(InputError, match="no column 'result'"):
        cellpost.diffexp([result, other], groups=halves(200))
    with pytest.raises(InputError, match="lacks .*second"):
        cellpost.diffexp([result, other], groups=groups[:200])


def test_several_groups_give_a_cv(result):
    groups = halves(200).set_column(1, "label", [np.repeat(list("abcd"), 50)])
    found = columns(cellpost.diffexp(result, groups=groups))
    assert np.median(found["cv"][:30]) == pytest.approx(np.std([4, 4, 1, 1], ddof=1) / 2.5, abs=0.05)
    assert np.median(found["cv"][30:]) < 0.1
    assert "log2fc" not in found


def test_the_threshold_moves_the_error_probability_alone(result):
    usual, strict = (columns(cellpost.diffexp(result, groups="label", threshold=size)) for size in (None, 3.5))
    np.testing.assert_array_equal(usual["upper"], strict["upper"])
    assert np.median(usual["pep"][:30]) < 0.01
    assert np.median(strict["pep"][:30]) > 0.99
    np.testing.assert_allclose(usual["odds"] * usual["pep"], 1 - usual["pep"], atol=1e-9)


def test_single_cells_compare_and_unmatched_cells_are_named(result, caplog):
    found = columns(cellpost.diffexp(result, groups={"c0": "a", "c199": "b", "ghost": "b"}))
    assert ((found["lower"] <= LOG2FC) & (found["upper"] >= LOG2FC)).mean() > 0.93
    for words in ("lacks 198", "'ghost'", "assumed"):
        assert words in caplog.text


def test_numbers_do_not_depend_on_workers_or_the_order_of_rows(result):
    backwards = halves(200).take(np.arange(200)[::-1])
    assert cellpost.diffexp(result, groups=backwards, workers=1) == cellpost.diffexp(result, groups="label", workers=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"x": "a", "y": "b"}}, "matches no cell"),
        ({"groups": {"c0": "a", "c1": "a"}}, "two groups"),
        ({"groups": {"c0": "a", "c1": "b", "ghost": "c"}}, "label 'c'"),
        ({"groups": "missing.csv"}, "neither a file nor a column"),
        ({"groups": halves(2, result=["other"] * 2)}, "fits none"),
        ({"groups": "label", "threshold": -1}, "--threshold"),
    ],
)
def test_bad_groups_are_refused(result, options, message):
    with pytest.raises(InputError, match=message):
        cellpost.diffexp(result, **options)


def test_command_writes_each_format_and_harms_nothing(result, tmp_path):
    groups = tmp_path / "groups.csv"
    csv.write_csv(halves(200), groups)

    def run(output, *more):
        arguments = ["diffexp", result.location, "--groups", groups, "-o", output, *more]
        return CliRunner().invoke(app, list(map(str, arguments)))

    assert run(tmp_path / "de.parquet").exit_code == run(tmp_path / "de.csv").exit_code == 0
    assert pq.read_table(tmp_path / "de.parquet").to_pydict() == csv.read_csv(tmp_path / "de.csv").to_pydict()
    assert "already exists" in str(run(tmp_path / "de.csv").exception)
    assert run(tmp_path / "de.csv", "--overwrite").exit_code == 0
    assert "is an input" in str(run(groups, "--overwrite").exception)
    assert "inside the result" in str(run(result.location / "genes.parquet", "--overwrite").exception)
    assert "twice" in str(run(tmp_path / "new.csv", result.location).exception)
