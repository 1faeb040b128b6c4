"""Joins by id, and refusals that name their cause."""

import gzip

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from running import run

import cellpost
from cellpost import InputError

QUICK = {"sweeps": 6, "rank": 2, "validate": False}
BOOK = "feat\tcodeword\texpressed\nA\t1100\t1\nB\t0110\t1\nBlank-1\t0011\t0\n"


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    return rng.poisson(rng.lognormal(0, 1.3, 200) * rng.lognormal(0, 0.3, (60, 1))).astype(float)


@pytest.mark.parametrize(
    ("files", "named", "cause"),
    [
        ({"calls.csv": "cell,gene\nc,Z\n"}, "calls.csv", "'Z'"),
        ({"calls.csv": "cell,gene,count\nc,A,-1\n"}, "calls.csv", "negative"),
        ({"calls.csv": "cell,gene,count\nc,A,1.5\n"}, "calls.csv", "fractional"),
        ({"calls.csv": "cell,gene,count\nc,A,16000000\nc,A,16000000\n"}, "calls.csv", "limit"),
        ({"calls.csv": "cell,A,B\nc,1,2\nc,3,4\n"}, "calls.csv", "'c'"),
        ({"book.tsv": BOOK + "C\t101\t1\n"}, "book.tsv", "bits"),
        ({"book.tsv": BOOK + "C\t1100\t1\n"}, "book.tsv", "'C'"),
        ({"labels.csv": "cell,label\nother,x\n"}, "labels.csv", "matches no cell"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(tmp_path, files, named, cause):
    for name, text in (
        {"calls.csv": "cell,gene\nc,A\n", "book.tsv": BOOK, "labels.csv": "cell,label\nc,x\n"} | files
    ).items():
        (tmp_path / name).write_text(text)
    options = "--codebook", "book.tsv", "--labels", "labels.csv", "-o", "out"
    (message,) = run("-q", "quantify", "calls.csv", *options, cwd=tmp_path, status=2).splitlines()
    assert named in message and cause in message
    assert not (tmp_path / "out").exists()


def test_labels_are_joined_by_id_and_misses_are_named(quantify, tiny, caplog):
    cells = tiny.cells["cell"].to_pylist()
    result = quantify(labels={cell: cell[-1] for cell in cells[:1:-1]} | {"stranger": "x"})
    assert result.cells["label"].to_pylist() == [None, None, *(cell[-1] for cell in cells[2:])]
    assert f"lacks 2 of the input's cells: '{cells[0]}'" in caplog.text and "'stranger'" in caplog.text


def test_metadata_is_carried_in_types_that_r_reads(counts, tmp_path):
    obs = pd.DataFrame({"kind": pd.Categorical(["a", "b"] * 30), "total": 7, "entity": 2**60 + np.arange(60)})
    cellpost.impute(anndata.AnnData(counts, obs=obs.set_axis(obs.index.astype(str))), tmp_path, labels="kind", **QUICK)
    cells = cellpost.open(tmp_path).cells
    assert cells["label"].to_pylist() == ["a", "b"] * 30
    assert cells["entity"][1].as_py() == str(2**60 + 1)
    assert cells["input_total"].type == pa.int32()
    np.testing.assert_array_equal(cells["total"], counts.sum(axis=1))


def test_removed_blanks_are_not_taken_for_zeros(quantify, tiny):
    matrix = pa.table({"cell": tiny.cells["cell"]} | dict(zip(tiny.genes, tiny.matrix("raw").T, strict=True)))
    without = tiny.codebook.filter(pa.array([gene in tiny.genes for gene in tiny.codebook["feat"].to_pylist()]))
    result = quantify(data=matrix, model="calibrated")
    assert any("not measured" in note for note in result.manifest["notes"])
    np.testing.assert_array_equal(result.matrix(), quantify(data=matrix, model="calibrated", codebook=without).matrix())


def per_ten_thousand(counts):
    return counts / counts.sum(axis=1, keepdims=True) * 1e4


@pytest.mark.parametrize(
    "logged",
    [
        np.log1p,
        lambda counts: np.log2(counts + 1).round(2),
        lambda counts: np.log1p(per_ten_thousand(counts)),
        lambda counts: np.log1p(per_ten_thousand(counts))[:, :50],
        lambda counts: np.log10(per_ten_thousand(counts) * 100 + 1.01),
    ],
)
@pytest.mark.parametrize("model", ["counts", "bfimpute"])
def test_logarithms_are_refused(counts, logged, model):
    with pytest.raises(InputError, match="log-scaled"):
        cellpost.impute(logged(counts), model=model, **QUICK)


@pytest.mark.parametrize("share", [lambda rng, shape: 0.5, lambda rng, shape: rng.uniform(0.5, 1, shape)])
def test_small_fractional_counts_are_not_taken_for_logarithms(counts, share):
    small = counts[:, counts.max(axis=0) < 15]
    fractional = small * share(np.random.default_rng(0), small.shape)
    np.testing.assert_allclose(cellpost.impute(fractional, **QUICK).matrix("raw"), fractional, rtol=1e-6)


@pytest.mark.parametrize("model", ["counts", "bfimpute"])
def test_genes_limit_what_is_written_not_what_is_learned(counts, model):
    whole, few = (cellpost.impute(counts, model=model, genes=genes, **QUICK) for genes in (None, ["7", "3"]))
    assert few.genes["gene"].to_pylist() == ["3", "7"]
    np.testing.assert_allclose(few.matrix(), whole.matrix(genes=["3", "7"]), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank": 300}, "limit of 256"),
        ({"sweeps": 10, "burn_in": 10}, "--burn-in"),
        ({"normalized": True}, "raw counts"),
        ({"clusters": 3}, "--clusters"),
        ({"labels": "no-such-column"}, "neither a file nor a column"),
        ({"output": ""}, "empty"),
        ({"workers": 0}, "--workers"),
        ({"cluster": "grid"}, "slurm"),
    ],
)
def test_options_that_cannot_work_are_refused(counts, options, cause):
    with pytest.raises(InputError, match=cause):
        cellpost.impute(counts, **options)


def test_a_linked_file_is_known_by_the_links_name(tmp_path):
    (tmp_path / "3f9a").write_bytes(gzip.compress(b"cell,gene\nc,A\nd,B\nd,B\n"))
    (tmp_path / "calls.csv.gz").symlink_to(tmp_path / "3f9a")
    assert cellpost.convert(tmp_path / "calls.csv.gz", tmp_path / "set") == (2, 2)
