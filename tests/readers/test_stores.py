"""AnnData, 10x and converted data sets."""

import shutil
import tempfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from readers.loading import (
    CELLS,
    COUNTS,
    GENES,
    as_text,
    assert_example,
    block_size,
    entries,
    load,
    matrix_rows,
    refusal,
    write,
)
from scipy import sparse

from cellpost_io.counts import Counts
from cellpost_io.readers import converted
from cellpost_io.storage import Location

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2")
KINDS = ["Gene Expression"] * 2 + ["Antibody Capture"] + ["Gene Expression"] * 3
FEATURES = [
    [f"ID{i}", name, kind] for i, (name, kind) in enumerate(zip([*GENES[:2], "CD3", *GENES[2:]], KINDS, strict=True))
]
STORED = np.insert(COUNTS, 2, 99, axis=1)


def example(form=sparse.csr_matrix):
    obs = pd.DataFrame({"type": pd.Categorical(["B", "T", None, "B"]), "x": [9, 9, 9, 9]}, CELLS)
    data = anndata.AnnData(form(COUNTS), obs, pd.DataFrame({"length": range(5)}, GENES))
    data.obsm["spatial"] = np.arange(8).reshape(4, 2)
    return data


def stored_forms(data, folder):
    data.write_h5ad(folder / "a.h5ad")
    data.write_zarr(folder / "a.zarr")
    zipped = shutil.make_archive(folder / "a.zarr", "zip", folder, "a.zarr")
    return [data, folder / "a.h5ad", folder / "a.zarr", zipped]


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(tmp_path, form):
    for source in stored_forms(example(form), tmp_path):
        with block_size(2):
            assert_example(loaded := load(source))
        assert len(loaded.blocks) > 1 and loaded.source.genes["length"].to_pylist() == [0, 1, 2, 3, 4]
        assert loaded.metadata.to_pylist()[1] == {"cell": "007", "x": 2, "y": 3, "type": "T", "input_x": 9}
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    backed.obs["added"] = 1
    assert_example(loaded := load(backed))
    assert "added" in loaded.metadata.column_names
    assert load(backed[:2]).counts == entries(COUNTS[:2])


def test_raw_has_its_own_genes_and_layers_are_chosen_by_name(tmp_path):
    data = example()
    data.raw = data
    data = data[:, :2].copy()
    data.layers["counts"], data.X = data.X.copy(), -data.X
    for source in stored_forms(data, tmp_path):
        assert_example(load(source, layer="raw"))
        assert load(source, layer="counts").counts == entries(COUNTS[:, :2])
        assert "Leave out --rows" in refusal(source, rows="genes")
        assert "negative" in refusal(source) and "'X', 'raw', 'counts'" in refusal(source, layer="other")


def test_damaged_h5ad(tmp_path):
    example().write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["X/indices"][0] = 5
    assert "outside the matrix" in refusal(path)
    path.write_bytes(path.read_bytes()[:-100])
    assert "truncated" in refusal(path)


def write_mtx(folder, matrix, features, prefix="", ending=".gz"):
    lines = [[j + 1, i + 1, value] for (i, j), value in entries(matrix, range(99), range(99)).items()][::-1]
    banner = "%%MatrixMarket matrix coordinate integer general\n%\n"
    write(folder / f"{prefix}barcodes.tsv{ending}", "\n".join(CELLS))
    write(folder / f"{prefix}{'features' if ending else 'genes'}.tsv{ending}", as_text(features, "\t"))
    return write(folder / f"{prefix}matrix.mtx{ending}", banner + as_text([[*matrix.T.shape, len(lines)], *lines], " "))


def write_h5(path, group, matrix, names):
    matrix = sparse.csr_array(matrix)
    arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "barcodes": np.array(CELLS, "S")}
    with h5py.File(path, "a") as file:
        for name, values in (arrays | {name: np.array(values, "S") for name, values in names.items()}).items():
            file[f"{group}/{name}"] = values
    return path


def test_tenx_version_3(tmp_path):
    write_mtx(tmp_path / "outs/raw_feature_bc_matrix", STORED * 2, FEATURES)
    write_mtx(tmp_path / "outs/filtered_feature_bc_matrix", STORED, FEATURES)
    names = dict(
        zip(["features/id", "features/name", "features/feature_type"], zip(*FEATURES, strict=True), strict=True)
    )
    for source in (tmp_path / "outs", write_h5(tmp_path / "a.h5", "matrix", STORED, names)):
        for size in (2, 1000):
            with block_size(size):
                assert_example(loaded := load(source))
        assert loaded.source.genes["gene_id"].to_pylist() == ["ID0", "ID1", "ID3", "ID4", "ID5"]


def test_tenx_version_2(tmp_path):
    path = write_mtx(tmp_path / "hg19", COUNTS, [[gene, gene] for gene in GENES], "GSM1_", "")
    assert_example(load(tmp_path))
    text = path.read_text()
    with block_size(2):
        assert_example(load(write(path, text.replace("\n", "\r\n") + "\r\n")))
    assert "promises" in refusal(write(path, text[: text.rindex("\n", 0, -1)]))
    assert "three files of one run" in refusal(write(path, text.replace("\n5 4 ", "\n5 3 ")))
    (path.parent / "GSM1_barcodes.tsv").unlink()
    assert "no GSM1_barcodes.tsv" in refusal(path)
    h5 = write_h5(tmp_path / "a.h5", "hg19", COUNTS, {"genes": GENES, "gene_names": GENES})
    assert_example(load(h5))
    write_h5(h5, "mm10", COUNTS * 2, {"genes": GENES, "gene_names": GENES})
    assert "--layer" in refusal(h5)
    assert_example(load(h5, layer="hg19"))


def convert(folder, *, finish=True):
    for index, rows in enumerate([slice(0, 3), slice(3, 4)]):
        counts, corrected = (sparse.csr_array(matrix[rows], dtype=np.float32) for matrix in (COUNTS, COUNTS // 2))
        converted.write_part(
            Location.of(folder), index, Counts(pa.array(CELLS[rows]), pa.array(GENES), counts, corrected)
        )
    if finish:
        readouts = pa.table({"gene": ["nan"], "readout": ["01"], "count": [8]})
        cells = pa.table({"cell": CELLS, "x": range(4)})
        converted.finish(Location.of(folder), genes=pa.table({"gene": GENES}), cells=cells, parts=2, readouts=readouts)
    return folder


def test_a_converted_data_set_reads_back_whole(tmp_path):
    write(tmp_path / "_cellpost-1/index.arrow", "begun")
    assert "unfinished" in refusal(tmp_path)
    assert "unfinished" in refusal(convert(tmp_path, finish=False))
    assert_example(loaded := load(convert(tmp_path)))
    assert loaded.corrected == entries(COUNTS // 2) and loaded.readouts == {("nan", "01"): 8}
    assert loaded.metadata["x"].to_pylist() == [0, 1, 2, 3]
    plain = pq.read_table(tmp_path / "counts")
    assert plain.schema.types == [pa.string(), pa.string(), pa.float32(), pa.float32()]
    assert load(plain).counts == entries(COUNTS)


def test_a_damaged_conversion(tmp_path):
    part = convert(tmp_path) / "counts/part-00000.parquet"
    content = bytearray(part.read_bytes())
    content[50] ^= 1
    part.write_bytes(content)
    assert "part-00000" in refusal(tmp_path)
    part.unlink()
    assert "missing" in refusal(tmp_path)


def test_formats_in_a_bucket(tmp_path, s3):
    stored_forms(example(), tmp_path)
    write_mtx(tmp_path / "tenx", STORED, FEATURES)
    convert(tmp_path / "converted")
    write(tmp_path / "a.csv", as_text(matrix_rows()))
    for file in Location.of(tmp_path).files(recursive=True):
        Location.of(file.address.replace(str(tmp_path), s3)).write(file.read())
    for name in ("a.h5ad", "a.zarr", "a.zarr.zip", "tenx", "converted", "a.csv"):
        with block_size(2):
            assert_example(load(f"{s3}/{name}"))


def write_chunked(store, matrix):
    anndata.AnnData(matrix).write_zarr(store)
    group = zarr.open_group(store / "X", use_consolidated=False)
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(3,), overwrite=True)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("chunk", ["data/0", "data/4", "indices/0", "indices/4", "indptr/0", "indptr/1"])
def test_a_lost_chunk_is_not_read_as_zeros(tmp_path, form, chunk):
    write_chunked(tmp_path / "a.zarr", form(np.ones((4, 4))))
    (tmp_path / "a.zarr" / "X" / chunk).unlink()
    assert any(cause in refusal(tmp_path / "a.zarr") for cause in ("lacks a chunk", "does not fit"))


def test_chunks_of_true_zeros_need_not_be_stored(tmp_path):
    counts = np.array([[0, 0]] * 3 + [[2, 0]] * 3 + [[1, 1]])
    write_chunked(tmp_path / "a.zarr", sparse.csr_matrix(counts))
    assert not any((tmp_path / "a.zarr" / "X" / name / "0").exists() for name in ("indices", "indptr"))
    assert load(tmp_path / "a.zarr").counts == entries(counts, "0123456", "01")


def test_a_failed_read_leaves_nothing_in_the_temporary_folder(tmp_path, monkeypatch):
    counts = np.ones((6, 20))
    counts[-1, -1] = -1
    anndata.AnnData(sparse.csc_matrix(counts)).write_h5ad(tmp_path / "a.h5ad")
    (spill := tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spill))
    opened, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: opened.append(real()) or opened[-1])
    with block_size(2):
        assert "negative" in refusal(tmp_path / "a.h5ad")
    assert [file.closed for file in opened] == [True] and not list(spill.iterdir())
