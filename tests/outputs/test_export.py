import csv
import gzip
import io
import shutil
import subprocess

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import issparse

import cellpost
from cellpost.api.posterior import pmf
from cellpost_io.exports.tenx import write_tenx
from cellpost_io.exports.text import write_text
from cellpost_io.storage import Location

POSTERIOR = ["estimate", "sd", "lower", "upper"]
OUTPUTS = {
    "a.h5ad": None,
    "tenx": None,
    "a.csv": None,
    "a.tsv.zst": None,
    "a.arrow": None,
    "estimates.txt": "merfishtools",
    "cdf.txt": "merfishtools-cdf",
}
CELLS, GENES = ["c60", "007", "c3"], ["nan", "1-Mar"]
STORED_ORDER = ["007", "c3", "c60"]


def ids(table):
    return table[0].to_pylist()


def read_text(file, separator):
    content = Location.of(file).stream().read()
    return pd.read_csv(
        io.BytesIO(content), sep=separator, keep_default_na=False, dtype=dict.fromkeys(["cell", "gene", "feat"], str)
    )


def escaped(names):
    return [f"'{name}" if name[0] in "=@" else name for name in names]


def test_h5ad_holds_the_whole_result(result, tmp_path):
    assert len(result.parts) > 1
    cellpost.export(result, tmp_path / "a.h5ad")
    for data in (anndata.read_h5ad(tmp_path / "a.h5ad"), result.to_anndata()):
        assert (list(data.obs_names), list(data.var_names)) == (ids(result.cells), ids(result.genes))
        assert issparse(data.X)
        np.testing.assert_array_equal(data.X.toarray(), result.matrix("raw"))
        assert sorted(data.layers) == sorted(POSTERIOR)
        for name in POSTERIOR:
            np.testing.assert_array_equal(data.layers[name], result.matrix(name))
        assert list(data.obs["kind"]) == result.cells["kind"].to_pylist()
        assert data.uns["cellpost"]["run"] == result.manifest["run"]
        data.write_h5ad(tmp_path / "again.h5ad")


def test_h5ad_keeps_positions_and_missing_values(calibrated, tissue, tmp_path):
    cellpost.export(calibrated, tmp_path / "a.h5ad", cells=CELLS, genes=GENES, columns=["map"])
    data, source = anndata.read_h5ad(tmp_path / "a.h5ad"), tissue[0][STORED_ORDER, GENES]
    np.testing.assert_array_equal(data.obsm["spatial"], source.obsm["spatial"])
    np.testing.assert_array_equal(data.X.toarray(), source.X)
    np.testing.assert_array_equal(data.layers["map"], calibrated.matrix("map", cells=STORED_ORDER, genes=GENES))
    assert list(calibrated.to_anndata().obs["passed"].isna()) == list(tissue[0].obs["passed"].isna())


def test_factors_are_matrices(counts):
    data = counts.to_anndata(genes=GENES)
    np.testing.assert_array_equal(data.obsm["factors"][:, 3], counts.cells["factor_03"])
    assert data.varm["factors"].shape == (2, data.obsm["factors"].shape[1])
    assert np.isfinite(data.varm["factors"]).all()
    assert "factor_00" not in data.obs


def test_each_group_keeps_its_own_gene_factors(bfimpute):
    data, stored = bfimpute.to_anndata(), bfimpute.table("gene_factors").to_pandas()
    assert len(data.varm) == 2
    for group, table in stored.groupby("group"):
        factors = data[:, list(table["gene"])].varm[f"factors_{group}".replace("/", "_")]
        np.testing.assert_array_equal(factors[:, 1], table["factor_01"])


@pytest.mark.filterwarnings("ignore:.* names are not unique")
@pytest.mark.parametrize(("column", "kind"), [("estimate", b"real"), ("raw", b"integer")])
def test_scanpy_reads_the_10x_folder(calibrated, tmp_path, column, kind):
    import scanpy

    cellpost.export(calibrated, tmp_path / "tenx", columns=[column])
    data = scanpy.read_10x_mtx(tmp_path / "tenx", make_unique=False)
    np.testing.assert_array_equal(data.X.toarray(), calibrated.matrix(column))
    for read, table in ((data.obs_names, calibrated.cells), (data.var_names, calibrated.genes)):
        # Scanpy itself reads these two as missing.
        assert {name for name, found in zip(ids(table), read, strict=True) if name != found} <= {"nan", "NA"}
    assert kind in gzip.decompress((tmp_path / "tenx/matrix.mtx.gz").read_bytes()).splitlines()[0]


def test_10x_features_keep_their_ids(bfimpute, tmp_path):
    cellpost.export(bfimpute, tmp_path / "tenx", genes=GENES)
    features = gzip.decompress((tmp_path / "tenx/features.tsv.gz").read_bytes())
    assert features == b"ENSG2\tnan\tGene Expression\nENSG1\t1-Mar\tGene Expression\n"


def test_a_failed_10x_export_leaves_the_older_one(tmp_path):
    def failing():
        yield pa.array(["new"]), np.ones((1, 1))
        raise OSError("No space left")

    write_tenx(Location.of(tmp_path), pa.array(["g"]), [(pa.array(["old"]), np.ones((1, 1)))])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(OSError, match="No space"):
        write_tenx(Location.of(tmp_path), pa.array(["h"]), failing())
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv.gz", "\t"), ("a.csv.zst", ",")])
def test_text_is_exact_as_a_table_and_as_a_matrix(calibrated, tmp_path, name, separator):
    tidy = read_text(cellpost.export(calibrated, tmp_path / name), separator)
    assert list(tidy.columns) == ["cell", "gene", *calibrated.columns]
    assert list(tidy["cell"][::130]) == escaped(ids(calibrated.cells))
    assert list(tidy["gene"][-130:]) == escaped(ids(calibrated.genes))
    np.testing.assert_array_equal(tidy["sd"].astype(np.float32), calibrated.matrix("sd").ravel())
    wide = read_text(cellpost.export(calibrated, tmp_path / name, matrix=True, overwrite=True), separator)
    assert list(wide.columns) == ["cell", *escaped(ids(calibrated.genes))]
    assert list(wide["cell"]) == escaped(ids(calibrated.cells))
    np.testing.assert_array_equal(wide.iloc[:, 1:].to_numpy(np.float32), calibrated.matrix())


@given(names=st.lists(st.text("=+-@\t\r\n ,;\"'a1.é", min_size=1, max_size=5), min_size=1, max_size=5))
def test_any_name_comes_back_and_none_is_a_formula(tmp_path_factory, names):
    file = tmp_path_factory.getbasetemp() / "names.csv"
    write_text(Location.of(file), [pa.table({names[0]: names, "value": [-1.5] * len(names)})], separator=",")
    with file.open(newline="") as stream:
        rows = list(csv.reader(stream))
    assert [row[1] for row in rows] == ["value"] + ["-1.5"] * len(names)
    for (written, _), name in zip(rows, [names[0], *names], strict=True):
        assert written == name if name[0] in "a1.é'" else written in (name, f"'{name}")
        assert not written.startswith(("\t", "\r"))
        if written.lstrip().startswith(tuple("=+-@")):
            assert written in ("+", "-") or np.isfinite(float(written))


def test_arrow_equals_the_expression_table(result, tmp_path):
    cellpost.export(result, tmp_path / "a.arrow")
    table = pa.ipc.open_file(tmp_path / "a.arrow").read_all()
    table.validate(full=True)
    assert table.to_pydict() == result.expression.to_table().to_pydict()


def test_a_subset_has_cells_in_stored_order_and_genes_as_asked(calibrated, tmp_path):
    cellpost.export(calibrated, tmp_path / "a.arrow", cells=iter(CELLS * 2), genes=GENES, columns=["upper"])
    assert pa.ipc.open_file(tmp_path / "a.arrow").read_all().to_pydict() == {
        "cell": np.repeat(STORED_ORDER, 2).tolist(),
        "gene": GENES * 3,
        "upper": calibrated.matrix("upper", cells=STORED_ORDER, genes=GENES).ravel().tolist(),
    }


@pytest.mark.parametrize("model", ["calibrated", "published"])
def test_merfishtools_tables_describe_the_posteriors(model, request, tmp_path):
    result, subset = request.getfixturevalue(model), {"cells": CELLS, "genes": GENES}
    estimates = read_text(cellpost.export(result, tmp_path / "e.tsv", format="merfishtools", **subset), "\t")
    cdfs = read_text(cellpost.export(result, tmp_path / "c.tsv", format="merfishtools-cdf", **subset), "\t")
    assert list(estimates.columns) == ["cell", "feat", "expr_map", "expr_ci_lower", "expr_ci_upper"]
    assert list(cdfs.columns) == ["cell", "feat", "expr", "prob"]
    assert len(estimates) == 6
    for cell, gene, mode, lower, upper in estimates.itertuples(index=False):
        cdf, (values, mass) = cdfs[(cdfs["cell"] == cell) & (cdfs["feat"] == gene)], pmf(result, cell, gene)
        np.testing.assert_array_equal(cdf["expr"], values[mass >= 1e-6])
        np.testing.assert_allclose(np.exp(cdf["prob"]), np.cumsum(mass)[mass >= 1e-6], rtol=1e-10)
        assert mode == values[mass.argmax()]
        assert [lower, upper] == [cdf["expr"][cdf["prob"] >= np.log(share)].min() for share in (0.025, 0.975)]


@pytest.mark.parametrize("name", OUTPUTS)
def test_only_overwrite_replaces_a_file(calibrated, tmp_path, name):
    def content():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    cellpost.export(calibrated, tmp_path / name, format=OUTPUTS[name], genes=GENES)
    before = content()
    with pytest.raises(cellpost.InputError, match="--overwrite"):
        cellpost.export(calibrated, tmp_path / name, format=OUTPUTS[name])
    assert content() == before
    cellpost.export(calibrated, tmp_path / name, format=OUTPUTS[name], overwrite=True)
    assert content().keys() == before.keys()
    assert content() != before


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_damaged_part_leaves_no_export(calibrated, tmp_path, name):
    part = shutil.copytree(calibrated.location.path, tmp_path / "result") / "expression/part-00002.parquet"
    part.write_bytes(bytes(part.stat().st_size))
    with pytest.raises(cellpost.InputError, match="part-00002.parquet is damaged"):
        cellpost.export(tmp_path / "result", tmp_path / "out" / name, format=OUTPUTS[name])
    assert not any(file.is_file() for file in (tmp_path / "out").rglob("*"))


@pytest.mark.parametrize("name", ["cells.parquet", "_manifest.json", "expression/new.csv", "model/x/new.csv"])
def test_the_result_is_never_touched(calibrated, name):
    with pytest.raises(cellpost.InputError, match="inside the result"):
        cellpost.export(calibrated, calibrated.location / name, format="csv", overwrite=True)


def test_inputs_are_never_replaced(tissue, tmp_path):
    tissue[0].write_h5ad(tmp_path / "in.h5ad")
    (tmp_path / "genes.csv").write_text("nan\n")
    result = cellpost.quantify(tmp_path / "in.h5ad", codebook=tissue[1])
    for name in ("in.h5ad", "genes.csv"):
        with pytest.raises(cellpost.InputError, match="is an input"):
            cellpost.export(result, tmp_path / name, genes=tmp_path / "genes.csv", overwrite=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.xlsx", {}, "give --format"),
        ("a.csv", {"format": "loom"}, "Choose one of"),
        ("a.h5ad.gz", {}, "Only text is compressed"),
        ("a.csv.bz2", {}, ".gz or .zst"),
        ("a.csv", {"genes": ["Nope"]}, "'Nope'"),
        ("a.csv", {"cells": []}, "list of cells is empty"),
        ("a.h5ad", {"columns": ["mean"]}, "no column 'mean'"),
        ("a.h5ad", {"matrix": True}, "for CSV and TSV"),
        ("tenx", {"columns": ["raw", "sd"]}, "holds one column"),
        ("a.tsv", {"format": "merfishtools"}, "not a result of quantify"),
    ],
)
def test_bad_requests_are_named(bfimpute, tmp_path, name, options, message):
    with pytest.raises(cellpost.InputError, match=message):
        cellpost.export(bfimpute, tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def test_the_command_takes_lists_and_files(calibrated, tmp_path):
    (tmp_path / "cells.csv").write_text("note,cell\nb,c3\na,007\n")
    command = ["cellpost", "export", str(calibrated.location), "-o", "a.tsv", "--matrix", "--columns", "raw"]
    subprocess.run([*command, "--genes", "nan, 1-Mar", "--cells", "cells.csv"], cwd=tmp_path, check=True)
    (a, b), (c, d) = calibrated.matrix("raw", cells=["007", "c3"], genes=GENES).astype(int)
    assert (tmp_path / "a.tsv").read_text() == f"cell\tnan\t1-Mar\n007\t{a}\t{b}\nc3\t{c}\t{d}\n"


def test_exports_reach_a_bucket(calibrated, s3, tmp_path):
    for name, format in OUTPUTS.items():
        file = f"{name}/matrix.mtx.gz" if name == "tenx" else name
        for folder in (s3, tmp_path):
            cellpost.export(calibrated, f"{folder}/{name}", format=format, genes=GENES)
        assert Location.of(f"{s3}/{file}").read().to_pybytes() == (tmp_path / file).read_bytes()
        with pytest.raises(cellpost.InputError, match="already exists"):
            cellpost.export(calibrated, f"{s3}/{name}", format=format)
