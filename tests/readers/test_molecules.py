import struct
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from readers.loading import (
    CELLS,
    WORDS,
    as_text,
    assert_example,
    block_size,
    codebook,
    load,
    matrix_rows,
    refusal,
    write,
)

import cellpost
from cellpost_io.errors import InputError
from cellpost_io.readers import find_codebook, open_counts

TRANSCRIPTS = ",barcode_id,global_x,global_y,fov,gene,transcript_id,cell_id\n"
METADATA = as_text(
    [["EntityID", "fov", "volume", "center_x", "center_y"], *([cell, "", 9.5, i, -i] for i, cell in enumerate(CELLS))]
)


def test_merfishtools_molecules(tmp_path):
    rows = [["cell", "feat", "dist", "x", "y"], [0, "nan", 1, 2, 3], [0, " nan ", 0, 2, 3], ["00", "a", 0, 2, 3]]
    loaded = load(write(tmp_path / "a.tsv", as_text(rows, "\t")))
    assert loaded.counts == {("0", "nan"): 2, ("00", "a"): 1} and loaded.corrected == {("0", "nan"): 1}


def test_chen_flags_exact_calls_and_restarts_cell_ids(tmp_path):
    loaded = load(write(tmp_path / "a.csv", "Experiment\tCell_ID\tGene_Name\tExact_Match\n1\t0\tg\t1\n2\t0\tg\t0\n"))
    assert loaded.counts == {("1_0", "g"): 1, ("2_0", "g"): 1} and loaded.corrected == {("2_0", "g"): 1}


def test_cosmx_restarts_cell_ids_in_each_field(tmp_path):
    loaded = load(write(tmp_path / "a.csv", "fov,cell_ID,x_global_px,target\n1,0,5,g\n1,1,5,g\n2,1,5,g\n"))
    assert loaded.counts == {("1_1", "g"): 1, ("2_1", "g"): 1} and loaded.unassigned == 1


def test_long_ids_stay_apart_and_molecules_outside_cells_are_counted():
    ids = [2317032900000100001, 2317032900000100002, -1, None]
    loaded = load(pa.table({"cell_id": ids, "gene": ["g", "g", "only outside", "g"]}))
    assert loaded.cells == list(map(str, ids[:2])) and loaded.genes == {"g"}
    assert loaded.unassigned == 2 and loaded.corrected is None


def test_unused_categories_are_neither_cells_nor_genes():
    coded = pa.DictionaryArray.from_arrays(pa.array([1], pa.int8()), ["a", "b", "c"])
    loaded = load(pa.table({"cell": coded, "gene": coded}))
    assert (loaded.cells, loaded.genes) == (["b"], {"b"})


def test_many_cells_by_many_genes():
    ids = np.random.default_rng(0).permutation(70_000)
    (block,) = open_counts(pa.table({"cell": ids.astype(str), "gene": ids, "dist": ids % 2})).pieces[0]()
    assert block.cells.equals(block.genes) and block.counts.nnz == block.counts.trace() == 70_000
    assert (block.corrected.diagonal() == np.array(block.cells.to_pylist(), int) % 2).all()


def test_long_counts_keep_zeros_and_sum_repeats():
    ids = {"cell": ["a", "a", "zero"], "gene": ["g", "g", "never"]}
    for counts in (
        {"exact": [1, 2, 0], "corrected": [4, 0, 0]},
        {"count": [5, 2, 0], "corrected": [4, 0, 0]},
        {"count": [4, 3, 0], "dist": [1, 0, 0]},
    ):
        loaded = load(pa.table(ids | counts))
        assert (loaded.cells, loaded.genes) == (["a", "zero"], {"g", "never"})
        assert loaded.counts == {("a", "g"): 7} and loaded.corrected == {("a", "g"): 4}


def test_other_column_names(tmp_path):
    path = write(tmp_path / "a.csv", "My run\nroi,probe,perfect,size\n0,g,TRUE,4\n-1,g,FALSE,5\n")
    options = {"cell_column": "roi", "gene_column": "Probe", "unassigned": "0"}
    loaded = load(path, exact_column="perfect", **options)
    assert loaded.counts == loaded.corrected == {("-1", "g"): 1} and loaded.unassigned == 1
    assert "--count-column" in refusal(path, **options)
    assert load(path, count_column="size", **options).counts == {("-1", "g"): 5}
    assert load(path, count_column="none", **options).counts == {("-1", "g"): 1}
    assert "no column 'n'" in refusal(path, count_column="n", **options)


def test_readouts_are_pooled_and_show_which_calls_were_corrected(tmp_path):
    path = write(
        tmp_path / "a.csv", "cell,gene,readout\na,nan,00001111\nb,nan,00001110\nb,nan,00001111\n-1,nan,00001111\n"
    )
    loaded = load(path, codebook=codebook())
    assert loaded.readouts == {("nan", "00001111"): 2, ("nan", "00001110"): 1} and loaded.corrected == {("b", "nan"): 1}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"dist": [0, 2]}, "cell 'b', gene 'h' has 2 in column 'dist'"),
        ({"dist": pa.array([0, -1], pa.int8())}, "has -1"),
        ({"dist": [0, 256]}, "has 256"),
        ({"dist": [0, 0.5]}, "has 0.5"),
        ({"dist": [0, None]}, "has None"),
        ({"cell": [1.0, 2.0]}, "floating-point"),
        ({"gene": ["g", None]}, "no gene"),
        ({"cell": ["a", None], "count": [1, 1]}, "no cell"),
        ({"count": [1, 1], "corrected": [1, 2]}, "more corrected"),
        ({"cell": ["a", "a"], "gene": ["g", "g"], "count": [2**24, 1]}, "limit"),
        ({"readout": [11, 1]}, "leading zeros"),
        ({"readout": ["01", "0x"]}, "'0x'"),
    ],
)
def test_bad_molecules(columns, cause):
    assert cause in refusal(pa.table({"cell": ["a", "b"], "gene": ["g", "h"]} | columns))


def test_a_merscope_folder(tmp_path):
    region = tmp_path / "region_0"
    write(region / "cell_by_gene.csv.gz", as_text(matrix_rows("")))
    write(region / "detected_transcripts.csv", TRANSCRIPTS + "5,0,1,1,0,nan,T1,007\n6,0,1,1,0,nan,T1,-1\n")
    write(region / "cell_metadata.csv", METADATA)
    for source in (tmp_path, region, region / "cell_by_gene.csv.gz"):
        assert_example(loaded := load(source, codebook=codebook()))
        assert loaded.metadata.to_pylist()[1] == {"cell": "007", "x": 1, "y": -1, "fov": None, "volume": 9.5}
        assert [file.name for file in loaded.source.files] == ["cell_by_gene.csv.gz", "cell_metadata.csv"]
    with pytest.raises(InputError, match="raw data folder"):
        find_codebook(region)
    write(region / "codebook_0_panel.csv", "name,id,a,b\n")
    assert find_codebook(region).name == find_codebook(region / "cell_by_gene.csv.gz").name == "codebook_0_panel.csv"
    (region / "cell_by_gene.csv.gz").unlink()
    loaded = load(region)
    assert loaded.counts == {("007", "nan"): 1} and loaded.unassigned == 1 and len(loaded.metadata) == 4


def test_each_segmentation_has_its_own_metadata(tmp_path):
    for prefix in ("", "cellpose_"):
        write(tmp_path / f"{prefix}cell_by_gene.csv", as_text(matrix_rows()))
    write(tmp_path / "cell_metadata.csv", METADATA)
    assert "several regions or segmentations" in refusal(tmp_path)
    assert load(tmp_path / "cellpose_cell_by_gene.csv").metadata is None


def test_molecules_without_cells(tmp_path):
    assert "cell_by_gene.csv" in refusal(write(tmp_path / "a.csv", ",barcode_id,global_x,gene\n1,0,2,g\n"))


def test_a_xenium_run_is_not_asked_for_a_codebook(tmp_path):
    pq.write_table(pa.table({"cell_id": ["a"], "feature_name": ["g"], "qv": [40]}), tmp_path / "transcripts.parquet")
    assert "Xenium" in refusal(tmp_path)
    with pytest.raises(InputError, match="Xenium"):
        find_codebook(tmp_path / "transcripts.parquet")


def test_merlin(tmp_path):
    header, *rows = matrix_rows("")
    write(tmp_path / "PartitionBarcodes/counts_per_cell_0.csv", as_text([header, *rows[:3]]))
    write(tmp_path / "PartitionBarcodes/counts_per_cell_1.csv", as_text([header, *rows[3:]]))
    write(tmp_path / "PartitionBarcodes/counts_per_cell_2.csv", as_text([header]))
    write(tmp_path / "ExportCellMetadata/feature_metadata.csv", METADATA.replace("EntityID", ""))
    assert_example(loaded := load(tmp_path, codebook=codebook()))
    assert loaded.metadata["x"].to_pylist() == [0, 1, 2, 3]
    text = "barcode_id,global_x,global_y,cell_index\n0,1,1,-1\n"
    path = write(tmp_path / "barcodes.csv", text)
    assert "--codebook" in refusal(path) and "barcodes_per_feature" in refusal(path, codebook=codebook())
    assert load(write(path, text + "3,1,1,8\n"), codebook=codebook()).counts == {("8", "Actb"): 1}
    assert "not a row" in refusal(write(path, text + "5,1,1,8\n"), codebook=codebook())


def write_list(path, molecules):
    """Each molecule is a codebook row, its corrected bit from 1, the nearest cell and whether it is inside."""
    layout = b"barcode,1  1,uint64,barcode_id,1  1,uint16,trace,1  8,single,is_exact,1  1,uint8,error_bit,1  1,uint8,"
    layout += b"feature_id,1  1,int32,in_feature,1  1,uint8"
    records = [
        struct.pack("<QH8fBBiB", int(WORDS[row][::-1], 2), row + 1, *range(8), not bit, bit, cell, inside)
        for row, bit, cell, inside in molecules
    ]
    path.write_bytes(struct.pack("<BBII", 1, 0, len(records), len(layout)) + layout + b"".join(records))
    return path


def test_zhuang_lists(tmp_path):
    path = write_list(tmp_path / "fov_0_blist.bin", [(0, 0, 2, 1), (0, 1, 2, 1), (3, 8, 0, 1), (3, 0, 2, 0)])
    write_list(tmp_path / "fov_1_blist.bin", [])
    with block_size(3):
        loaded = load(tmp_path, codebook=codebook())
    assert loaded.counts == {("2", "nan"): 2, ("0", "Actb"): 1} and loaded.unassigned == 1
    assert loaded.corrected == {("2", "nan"): 1, ("0", "Actb"): 1}
    assert loaded.readouts == {("nan", "00001111"): 1, ("nan", "10001111"): 1, ("Actb", "11000010"): 1}
    other = codebook()
    other.words[:] = other.words[::-1].copy()
    assert "original order" in refusal(path, codebook=other) and "--codebook" in refusal(path)
    path.write_bytes(path.read_bytes()[:-1])
    assert "truncated" in refusal(path, codebook=codebook())


@pytest.mark.parametrize("name", [int, str, "{:039}".format, "é{}".format, "{:060}".format])
def test_shuffled_molecules_of_very_many_cells(tmp_path, name):
    cell = np.random.default_rng(0).integers(300_000, size=80_000).tolist()
    pq.write_table(pa.table({"cell": list(map(name, cell)), "gene": ["g"] * len(cell)}), tmp_path / "a.parquet")
    (block,) = open_counts(tmp_path / "a.parquet").pieces[0]()
    assert dict(zip(block.cells.to_pylist(), block.counts.data, strict=True)) == Counter(map(str, map(name, cell)))


@pytest.mark.parametrize("axes", [("cell_x", "cell_y"), ("Cell_Position_X", "Cell_Position_Y")])
@pytest.mark.parametrize("size", [2, 100])
def test_cell_positions_reach_the_metadata(tmp_path, axes, size):
    rows = [["b", "g", 3, 4, 9], ["-1", "g", 0, 0, 9], ["a", "g", "", 2, 9], ["b", "h", 3.5, 4, 9]]
    rows += [["nowhere", "g", "NA", "NA", 9], ["a", "h", -1.5, 2, 9]]
    path = write(tmp_path / "a.tsv", as_text([["cell", "feat", *axes, "x"], *rows], "\t"))
    with block_size(size):
        cellpost.convert(path, tmp_path / "out")
    cells = pq.read_table(tmp_path / "out" / "cells.parquet").to_pydict()
    assert cells == {"cell": ["a", "b", "nowhere"], "x": [-1.5, 3, None], "y": [2, 4, None]}


def test_codes_outside_their_dictionary_are_refused():
    for code in (2, -1):
        gene = pa.DictionaryArray.from_arrays(pa.array([0, code], pa.int32()), ["g", "h"], safe=False)
        assert "outside its dictionary" in refusal(pa.table({"cell": ["a", "b"], "gene": gene}))


def test_ids_that_are_not_text_are_refused(tmp_path):
    feather.write_feather(pa.table({"cell": pa.array([b"a\xff"]).view(pa.string()), "gene": ["g"]}), tmp_path / "a")
    assert "cannot be read" in refusal(tmp_path / "a")


def test_a_sum_past_the_limit_is_refused_by_place():
    message = refusal(pa.table({"cell": ["a", "b", "b"], "gene": ["g", "h", "h"], "count": [1, 2**24, 1]}))
    assert "cell 'b', gene 'h'" in message
