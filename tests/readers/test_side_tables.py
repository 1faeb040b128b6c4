"""Codebooks, labels, features, gene lists, error rates and priors."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from readers.loading import write

from cellpost_io.errors import InputError
from cellpost_io.readers import read_codebook, read_error_rates, read_features, read_gene_list, read_labels, read_prior

LAYOUTS = {
    "MERlin": "name,id,RS1,RS2,RS3,RS4\nnan,T1,0,0,1,1\n1-Mar,,1,1,0,0\nBlank-0,-1,0,1,1,0\n",
    "MERSCOPE": "# chemistryVersion: Merfish 2.0\nname,id,barcodeType,V1,V2,V3,V4,Aux1\nnan,T,merfish,0,0,1,1,\n"
    "Mbp,T,sequential,,,,,1\n1-Mar,T,merfish,1,1,0,0,\nBlank-0,T,merfish,0,1,1,0,\n",
    "Zhuang": "version, 1.0\ncodebook_name, X\nbit_names, a, b, c, d\nname, id, barcode\n"
    "nan, T, 0  0  1  1\n1-Mar, T, 1 1 0 0\nBlank-0, , 0110",
    "Zhuang, from a spreadsheet": "version,1,,,\rbit_names,a,b,c,d\rname,id,barcode,,\r"
    "nan,T,0011,,\r1-Mar,T,1100,,\rBlank-0,,0110,,\r,,,,",
    "MERFISHtools": "feat\tcodeword\texpressed\nnan\t0011\t1\n1-Mar\t1100\t1\nBlank-0\t0110\t1\n",
    "merfish3d": "gene_id\tbit01\tbit02\tbit03\tbit04\tfpkm\nnan\t0.0\t0\t1\t1\t5.5\n"
    "1-Mar\t1E+00\t1\t0\t0\t12\nBlank-0\t0\t1\t1\t0\t0\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_codebook_layouts(tmp_path, layout):
    book = read_codebook(write(tmp_path / "book.csv", LAYOUTS[layout]))
    assert book.genes == ["nan", "1-Mar", "Blank-0"] and book.blank.tolist() == [False, False, True]
    assert book.words.tolist() == [[0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 0]]
    assert list(book.set_aside) == ["Mbp"] * (layout == "MERSCOPE")


def test_blanks_by_flag_or_pattern_and_words_past_64_bits():
    words = ["0" * 68 + "1", "0" * 67 + "10", "1" + "0" * 68]
    table = pa.table({"feat": ["Blankin", "Neg1", "spare"], "codeword": words, "expressed": [1, 1, 0]})
    book = read_codebook(table, blanks="^neg")
    assert book.blank.tolist() == [False, True, True] and book.words.argmax(axis=1).tolist() == [68, 67, 0]
    with pytest.raises(InputError, match="no name matches"):
        read_codebook(table, blanks="control")


@pytest.mark.parametrize(
    "text",
    [
        "cell,label\n007,01\nb,T cell\nc,\n007,01\n",
        "Labels\n\nLabel;note;Cell ID\n01;;007\nT cell;x;b\n",
        '"","x"\n"007","01"\n"b","T cell"\n',
        '"cluster"\n"007" "01"\n"b" "T cell"\n',
    ],
)
def test_labels_are_text(tmp_path, text):
    assert read_labels(write(tmp_path / "a.csv", text)).to_pydict() == {"cell": ["007", "b"], "label": ["01", "T cell"]}


def test_labels_in_memory():
    given = {7: 1, 8: 2, 9: None}
    for source in (given, pd.Series(given), pa.table({"cell": list(given), "label": list(given.values())})):
        assert read_labels(source).to_pydict() == {"cell": ["7", "8"], "label": ["1", "2"]}
    by_result = {"cell": ["a", "a"], "label": ["x", "y"], "result": ["r1", "r2"]}
    assert read_labels(by_result).to_pydict() == by_result


def test_features_either_way_round(tmp_path):
    expected = pa.table({"gene": ["nan", "b"], "s1": [1.0, -2.0], "s2": [3.0, 4.5]})
    for text in (
        "gene,s1,s2\nnan,1,3\nb,-2,4.5\nnan,1,3\n",
        "sample;nan;b\ns1;1;-2\ns2;3;4,5\n",
        "s1 s2\nnan 1 3\nb -2 4.5\n",
    ):
        assert read_features(write(tmp_path / "a.csv", text), "gene").equals(expected)


@pytest.mark.parametrize(
    "text",
    ["nan\n1-Mar\n\nnan", "n,Gene\n1,nan\n2,1-Mar\n", "gene,\nnan,\n1-Mar,\n", '"","x"\n"1","nan"\n"2","1-Mar"\n'],
)
def test_gene_lists(tmp_path, text):
    assert read_gene_list(write(tmp_path / "a.txt", text)) == ["nan", "1-Mar"]


def test_error_rates_follow_their_positions(tmp_path):
    rates = read_error_rates(write(tmp_path / "a.tsv", "pos\tp1\tp0\n1\t0.4\t0.2\n0\t0.3\t0.1\n"))
    np.testing.assert_array_equal(rates, [[0.1, 0.2], [0.3, 0.4]])


def test_prior(tmp_path):
    prior = read_prior(write(tmp_path / "a.csv", "gene, label, mean, dispersion\ng, A, 2, 0.5\ng, , 3, \n"))
    assert prior.to_pydict() == {"gene": ["g", "g"], "label": ["A", None], "mean": [2, 3], "dispersion": [0.5, None]}
    assert read_prior({"gene": ["g"], "mean": [2]}).to_pylist() == [
        {"gene": "g", "label": None, "mean": 2, "dispersion": None}
    ]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_codebook, "feat,codeword\na,0011\nb,1100\nc,110\n", "'c', '110', has 3 bits where most have 4"),
        (read_codebook, "feat,codeword\na,0011\nb,0011\n", "same codeword"),
        (read_codebook, "feat,codeword\na,0011\na,1100\n", "repeats the names 'a'"),
        (read_codebook, "feat,codeword\na,0211\n", "not made of 0 and 1"),
        (read_codebook, "feat,codeword\na,0000\n", "no bit set"),
        (read_codebook, "feat,codeword\na," + "1" * 257, "limit"),
        (read_codebook, "name,id,b1,b2,b3\na,,1,x,0\nb,,0,x,1\n", "'x' for bit 'b2'"),
        (read_codebook, "a,0,1,1\nb,1,1,0\n", "header"),
        (read_codebook, "0 1 1\n1 1 0\n", "no names"),
        (read_codebook, "cell,a,b\nc,0,1\n", "looks like counts"),
        (read_labels, "cell,label\na,x\na,y\n", "'a' is listed twice"),
        (read_labels, "a,x\nb,y\n", "'cell' and 'label'"),
        (read_labels, "cell,label\na,\n", "no cell a label"),
        (partial(read_features, key="cell"), "cell,f\na,1\na,2\n", "listed twice"),
        (partial(read_features, key="cell"), "cell,f\na,1\nb,\n", "'b' has a missing"),
        (partial(read_features, key="cell"), "gene,f\na,1\n", "a column 'cell'"),
        (read_error_rates, "pos,p0,p1\n0,4,10\n", "probabilities"),
        (read_error_rates, "pos,p0,p1\n0,0.1,0.1\n2,0.1,0.1\n", "skips or repeats"),
        (read_prior, "gene,mean\ng,-1\n", "at least 0"),
        (read_prior, "gene,mean\ng,1\ng,2\n", "listed twice"),
    ],
)
def test_bad_tables(tmp_path, read, text, cause):
    with pytest.raises(InputError) as caught:
        read(write(tmp_path / "bad.csv", text))
    assert cause in str(caught.value) and "bad.csv" in str(caught.value)
