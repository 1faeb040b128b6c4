"""Whatever the format, the order of rows and the size of blocks, a reader gives what plain counting gives."""

import csv
import io
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pyarrow import feather
from readers.loading import as_text, block_size, entries, load, matrix_rows, write

from cellpost_io.errors import InputError
from cellpost_io.readers import open_counts, read_codebook, read_labels
from cellpost_io.readers.columns import encode

ids = st.integers(0, 10**39).map(str) | st.sampled_from(
    ["007", "1-Mar", "é", "a b", "a,b", "a;b", 'a"b', "'a", "A.1", "1e5"]
)
sizes = st.sampled_from([1, 3, 16, 1000])
forms = st.sampled_from(["a.parquet", "a.arrow", "a.csv", "a.tsv", "a.csv.gz", "parts"])
line_ends = st.sampled_from(["\n", "\r\n", "\r"])


def save(table, path, line_end, rows):
    if path.name == "parts":
        path.mkdir()
        for start in range(0, len(table), rows):
            pq.write_table(table.slice(start, rows), path / f"{start:04}.parquet")
    elif path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows)
    elif path.suffix == ".arrow":
        feather.write_feather(table, path, chunksize=rows)
    else:
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t" if path.suffix == ".tsv" else ",", lineterminator=line_end)
        writer.writerows([table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True)])
        write(path, text.getvalue())
    return path


@st.composite
def molecules(draw):
    cells, genes = (st.sampled_from(draw(st.lists(ids, min_size=1, max_size=12))) for _ in range(2))
    return draw(st.lists(st.tuples(cells | st.just("-1"), genes, st.integers(0, 1)), min_size=1, max_size=40))


@settings(max_examples=60)
@given(molecules(), forms, line_ends, sizes, st.integers(3, 40))
def test_molecules(rows, form, line_end, size, group):
    table = pa.table(list(map(list, zip(*rows, strict=True))), ["cell", "gene", "dist"])
    with tempfile.TemporaryDirectory() as folder, block_size(size):
        loaded = load(save(table.select([2, 1, 0]), Path(folder) / form, line_end, group))
    inside = [row for row in rows if row[0] != "-1"]
    assert loaded.counts == Counter(row[:2] for row in inside)
    assert loaded.corrected == Counter(row[:2] for row in inside if row[2])
    assert set(loaded.cells) == {row[0] for row in inside} and loaded.unassigned == len(rows) - len(inside)


@given(st.lists(st.text("a\0é", max_size=12), min_size=1), st.sampled_from(["", "8 bytes.", "x" * 19]), st.data())
def test_ids_get_the_same_code_only_if_they_are_equal(middles, ends, data):
    ids = [ends + middle + ends for middle in middles * 2]
    start = data.draw(st.integers(0, len(ids) - 1))
    codes, names = encode(pa.array(ids)[start:], "", "")
    assert names.to_pylist() == list(dict.fromkeys(ids[start:])) and names.take(codes).to_pylist() == ids[start:]


@given(st.data(), forms, line_ends, sizes, st.sampled_from(["cell", "gene"]))
def test_matrices(data, form, line_end, size, rows):
    cells, genes = (data.draw(st.lists(ids, min_size=1, max_size=8, unique=True)) for _ in range(2))
    counts = data.draw(arrays(np.float64, (len(cells), len(genes)), elements=st.sampled_from([0, 0, 1, 2.5, 2**24])))
    down, across, columns = (cells, genes, counts.T) if rows == "cell" else (genes, cells, counts)
    with tempfile.TemporaryDirectory() as folder, block_size(size):
        loaded = load(
            save(pa.table([down, *columns], [rows, *across]), Path(folder) / form, line_end, 3), rows=f"{rows}s"
        )
    assert (loaded.cells, loaded.genes, loaded.counts) == (cells, genes, entries(counts, cells, genes))


@settings(max_examples=300)
@given(
    st.sampled_from(["", "cell,gene\n", "gene;a;b\n", as_text(matrix_rows())]),
    st.lists(st.sampled_from([*',;\t \n\r"#01a-.', "cell", "gene", "name", "label", "\xff"]), max_size=25),
)
def test_any_text_is_read_or_refused_but_never_crashes(start, tokens):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "a.csv").write_bytes((start + "".join(tokens)).encode("latin-1"))
        with suppress(InputError):
            assert all(block.counts.sum() >= 0 for piece in open_counts(path).pieces for block in piece())
        with suppress(InputError):
            assert read_codebook(path).words.any(axis=1).all()
        with suppress(InputError):
            assert all(read_labels(path)["label"].to_pylist())


def test_large_inputs_are_split_into_bounded_blocks(tmp_path):
    table = pa.table({"cell": np.arange(2000) // 2, "gene": np.arange(2000) % 2})
    for form in ("a.parquet", "a.arrow", "a.csv", "parts"):
        with block_size(50):
            loaded = load(save(table, tmp_path / form, "\n", 200))
        assert len(loaded.source.pieces) > 4 and max(block.counts.sum() for block in loaded.blocks) <= 60
        assert len(loaded.counts) == 2000
    assert len(open_counts(tmp_path / "parts").pieces) == 1
