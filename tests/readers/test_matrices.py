import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from readers.loading import (
    CELLS,
    COUNTS,
    GENES,
    as_text,
    assert_example,
    codebook,
    entries,
    load,
    matrix_rows,
    refusal,
    write,
)
from scipy import sparse

TABLE = pa.table([CELLS, *COUNTS.T], ["cell", *GENES])
CLEAN = as_text(matrix_rows())
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaced and quoted": as_text([[f'"{field}"' for field in row] for row in matrix_rows()], ", "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("cell", "Cell ID"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "title": "Counts, by cell\nRun 3,,,,,\n\n# note\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "row ends": CLEAN.replace("\n", ",\n").replace("Blank-1,", "Blank-1"),
    "decimal commas": CLEAN.replace(",", ";").replace(";3;", ";3,0;"),
    "numbered rows": as_text([[number or "", *row] for number, row in enumerate(matrix_rows())]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    assert_example(load(write(tmp_path / "counts.csv", SAVED[form])))


@pytest.mark.parametrize("ending", ["gz", "bz2", "zst"])
def test_compressed_files(tmp_path, ending):
    assert_example(load(write(tmp_path / f"counts.csv.{ending}", CLEAN)))
    with pa.output_stream(str(tmp_path / f"counts.parquet.{ending}")) as stream:
        pq.write_table(TABLE, stream)
    assert_example(load(tmp_path / f"counts.parquet.{ending}"))


def test_typed_files_and_tables(tmp_path):
    pq.write_table(TABLE, tmp_path / "pages.parquet.gz", compression="gzip", filesystem=pa.fs.LocalFileSystem())
    feather.write_feather(TABLE.select([1, 2, 0, 3, 4, 5]), tmp_path / "file.arrow", chunksize=3)
    with pa.ipc.new_stream(tmp_path / "stream.arrows", TABLE.schema) as writer:
        writer.write_table(TABLE)
    frame = pd.DataFrame(COUNTS, CELLS, GENES)
    frame.to_parquet(tmp_path / "indexed.parquet")
    for source in [TABLE, frame, TABLE.to_pandas(), *tmp_path.iterdir()]:
        assert_example(load(source, codebook=codebook()))


def test_parts_are_matched_by_column_name(tmp_path):
    pq.write_table(TABLE[:1], tmp_path / "a.parquet")
    pq.write_table(TABLE[1:].select([5, 4, 3, 2, 1, 0]), tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_example(load(tmp_path))
    pq.write_table(TABLE.drop_columns("Actb"), tmp_path / "c.parquet")
    assert "c.parquet differs" in refusal(tmp_path) and "'Actb'" in refusal(tmp_path)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float16, sparse.csc_matrix, sparse.coo_array])
def test_arrays_are_named_by_position_or_by_the_codebook(form):
    assert load(form(COUNTS), codebook=codebook()).counts == entries(COUNTS, "0123")
    assert load(form(COUNTS.T), rows="genes").counts == entries(COUNTS, "0123", "01234")
    assert "has 4 columns" in refusal(form(COUNTS.T), codebook=codebook())


def test_a_sparse_array_is_left_as_it_was():
    given = sparse.csr_array(([1.0, 0.0, 2.0], [1, 0, 1], [0, 3]), (1, 2))
    assert load(given).counts == {("0", "1"): 3}
    assert given.data.tolist() == [1, 0, 2] and given.indices.tolist() == [1, 0, 1]


def test_genes_in_rows(tmp_path):
    rows = matrix_rows("Gene", COUNTS.T, GENES, CELLS)
    assert_example(load(write(tmp_path / "a.csv", as_text(rows).replace("\n", "\n,,,,\n"))))
    pq.write_table(pa.table([*COUNTS, GENES], [*CELLS, "gene"]), tmp_path / "a.parquet")
    assert_example(load(tmp_path / "a.parquet"))
    from_r = write(tmp_path / "r.txt", as_text([[f'"{cell}"' for cell in CELLS], *rows[1:]], " "))
    assert "--rows cells or --rows genes" in refusal(from_r)
    assert_example(load(from_r, rows="genes"))
    assert_example(load(from_r, codebook=codebook()))


@pytest.mark.parametrize(
    ("cells", "genes"),
    [
        (["AAACCCAAGGAGAGTA-1", "AAACGCTTCAGCCCAG.1"], "ab"),
        ("ab", ["ENSG00000279493", "ENSG00000277117"]),
        ("ab", ["Actb", "Rpl3"]),
    ],
)
def test_names_show_the_orientation(tmp_path, cells, genes):
    counts = np.array([[1, 2], [3, 4]])
    for rows in (matrix_rows("", counts, cells, genes), matrix_rows("", counts.T, genes, cells)):
        assert load(write(tmp_path / "a.csv", as_text(rows))).counts == entries(counts, cells, genes)


def test_a_header_that_contradicts_the_names_is_not_trusted(tmp_path):
    assert "--rows" in refusal(write(tmp_path / "a.csv", "gene,a,b\nAAACCCAAGGAGAGTA-1,1,2\n"))


def test_a_gene_that_is_also_a_keyword_is_still_a_gene(tmp_path):
    wide = as_text([["cell", "FEAT", *range(99)], ["c", 1, *[0] * 99]])
    assert load(write(tmp_path / "a.csv", wide)).counts == {("c", "FEAT"): 1}
    assert load(write(tmp_path / "b.csv", ",cell1,cell2\nFEAT,1,0\nb,0,0\n")).counts == {("cell1", "FEAT"): 1}


def test_featurecounts_and_htseq_extras_are_not_counts(tmp_path):
    text = "# Program:featureCounts\nGeneid\tChr\tStart\tEnd\tStrand\tLength\ta.bam\ng\t1\t5\t9\t+\t4\t3\n"
    loaded = load(write(tmp_path / "a.txt", text + "__no_feature\t\t\t\t\t\t99\n"))
    assert loaded.counts == {("a.bam", "g"): 3} and loaded.source.genes["Length"].to_pylist() == ["4"]


def test_columns_that_describe_cells_become_metadata(tmp_path):
    loaded = load(write(tmp_path / "a.csv", "cell,type,X,Y,g\nc,B,-1.5,2,3\n"))
    assert loaded.counts == {("c", "g"): 3}
    assert loaded.metadata.to_pylist() == [{"cell": "c", "x": -1.5, "y": 2, "type": "B"}]


def test_repeated_genes_are_named_as_anndata_names_them(tmp_path):
    from anndata.utils import make_index_unique

    names = ["A", "A", "B", "A-1", "A", "B"]
    pq.write_table(pa.table([["c"], *([n] for n in range(1, 7))], ["cell", *names]), tmp_path / "a.parquet")
    with pytest.warns(UserWarning):
        expected = make_index_unique(pd.Index(names)).tolist()
    for path in (tmp_path / "a.parquet", write(tmp_path / "a.csv", as_text([["cell", *names], ["c", *range(1, 7)]]))):
        loaded = load(path)
        assert loaded.counts == {("c", gene): n for n, gene in enumerate(expected, 1)}
        assert loaded.source.genes["name"].to_pylist() == names


@pytest.mark.parametrize(
    ("value", "cause"),
    [(-1, "negative"), (None, "missing"), (np.nan, "missing"), (np.inf, "infinite"), (2**24 + 1, "limit")],
)
def test_values_that_are_not_counts_are_refused_by_place(tmp_path, value, cause):
    wide = pa.table({"cell": ["a", "b"], "g": pa.array([1, 1], pa.float32()), "h": [0, value]})
    long = pa.table({"cell": ["a", "b"], "gene": ["g", "h"], "count": [1, value]})
    text = write(tmp_path / "a.csv", f"gene,a,b\ng,1,1\nh,0,{'' if value is None else value}\n")
    for source in (wide, long, text):
        assert cause in refusal(source) and "cell 'b', gene 'h'" in refusal(source)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cell,a,b\n\nc,1,2\nd,1", "line 4 has 2 fields"),
        ("cell,a,b\nc,1,2,3\nd,1,2,3\n", "line 2 has 4 fields"),
        ("cell,a,b\nc,1,2\nd,x,2\n", "line 3 has 'x' in column 'a'"),
        ('cell,a\nc,"1,204"\n', "thousands"),
        ("cell;a\nc;1,204\n", "thousands"),
        ("cell;a\nc;1.204\n", "thousands"),
        ("cell,a\nc,1\n,2\n", "after cell 'c' has no cell id"),
        ("cell,a\n2.31703E+18,1\n", "rounded"),
        ("cell,a\nc,1\nTotal,1\n", "a sum"),
        ("c,1,2\nd,3,4\n", "no header"),
        ("a,b\n1,2\n", "no column of ids"),
        ("cell,a\n", "no rows"),
        ("", "is empty"),
        ("cell,label\nc,1\n", "labels"),
        ("cell,transcript,count\nc,g,1\n", "--gene-column"),
        ("feat\tcodeword\texpressed\ng\t0011\t1\n", "a codebook"),
        ("EntityID,volume,center_x,center_y\n1,2,3,4\n", "cell metadata"),
        ("cell_id,feature_name,qv\na,g,40\n", "Xenium"),
        ('{"a": 1}', "JSON"),
    ],
)
def test_a_bad_file_is_told_its_fault(tmp_path, text, cause):
    message = refusal(write(tmp_path / "bad.csv", text))
    assert cause in message and "bad.csv" in message


def test_bytes_that_are_not_a_table(tmp_path):
    path = tmp_path / "a.csv"
    assert "does not exist" in refusal(path) and "is empty" in refusal(tmp_path)
    for encoding in ("utf-16", "latin-1"):
        path.write_text("cell,gène\nc,1\n", encoding)
        assert "UTF-8" in refusal(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.csv.gz", "a.csv.bz2"])
def test_truncated_files(tmp_path, name):
    path = tmp_path / name
    {".parquet": pq.write_table, ".arrow": feather.write_feather}.get(path.suffix, lambda _, path: write(path, CLEAN))(
        TABLE, path
    )
    path.write_bytes(path.read_bytes()[:-12])
    assert name in refusal(path) and "truncated" in refusal(path)


def test_plain_inputs_import_no_pandas(tmp_path):
    write(tmp_path / "matrix.csv", CLEAN)
    write(tmp_path / "molecules.csv", "cell,gene,dist,readout\n-1,g,0,01\nc,g,1,11\n")
    pq.write_table(pa.table({"cell": [1, None], "gene": ["g", "g"]}), tmp_path / "molecules.parquet")
    code = """
import pathlib, sys
from cellpost_io.readers import open_counts
blocks = [block for file in pathlib.Path().iterdir() for piece in open_counts(file).pieces for block in piece()]
print(len(blocks), {"h5py", "anndata", "zarr"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "3 set()\n"
