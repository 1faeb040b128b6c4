from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from typer.testing import CliRunner

import cellpost
from cellpost.cli import app
from cellpost.kernels.merfish.design import design_code
from cellpost.kernels.merfish.packing import johnson_bound
from cellpost_io.errors import InputError
from cellpost_io.readers import read_codebook


def distances(words):
    return pdist(words, "cityblock").astype(int)


@pytest.mark.parametrize(
    ("bits", "weight", "size"), [(14, 4, 91), (16, 4, 140), (16, 6, 448), (16, 8, 870), (20, 4, 285), (25, 4, 550)]
)
def test_mhd4_reaches_the_published_sizes(bits, weight, size):
    words = design_code(size, bits=bits, weight=weight, distance=4)
    assert words.shape == (size, bits)
    assert (words.sum(1) == weight).all()
    assert distances(words).min() == 4


@pytest.mark.parametrize(("bits", "weight"), [(14, 4), (16, 8)])
def test_mhd2_can_use_every_word(bits, weight):
    words = design_code(comb(bits, weight) + 1, bits=bits, weight=weight, distance=2)
    assert len(np.unique(words, axis=0)) == len(words) == comb(bits, weight)
    assert (words.sum(1) == weight).all()


@settings(max_examples=25)
@given(st.integers(4, 11), st.integers(2, 9), st.sampled_from([2, 4]), st.integers(2, 120))
def test_any_small_code_keeps_its_promise(bits, weight, distance, size):
    weight = min(weight, bits - 2)
    words = design_code(size, bits=bits, weight=weight, distance=distance)
    assert 2 <= len(words) <= min(size, johnson_bound(bits, weight) if distance == 4 else size)
    assert (words.sum(1) == weight).all()
    assert distances(words).min() >= distance


@pytest.mark.parametrize(("bits", "weight"), [(69, 4), (200, 6)])
def test_words_longer_than_64_bits(bits, weight):
    book = read_codebook(cellpost.codebook(genes=700, bits=bits, weight=weight).table)
    assert book.words.shape == (770, bits)
    assert distances(book.words).min() >= 4
    assert np.ptp(book.words.sum(0)) <= 6


@pytest.mark.parametrize(("size", "bits", "distance"), [(60, 16, 4), (110, 16, 4), (300, 14, 2)])
def test_a_partial_code_is_balanced_and_spread_out(size, bits, distance):
    words = design_code(size, bits=bits, weight=4, distance=distance)
    whole = design_code(1001 if distance == 2 else 140, bits=bits, weight=4, distance=distance)
    by_chance = (distances(whole) == distance).mean()
    assert np.ptp(words.sum(0)) <= 2
    assert (distances(words) == distance).mean() < by_chance


def test_default_length_and_blanks():
    for genes, shape in [(20, (22, 16)), (130, (140, 16)), (250, (275, 20))]:
        book = read_codebook(cellpost.codebook(genes=genes).table)
        assert (book.words.shape, (~book.blank).sum()) == (shape, genes)
        assert book.words[book.blank].sum(0).max() <= np.ceil(book.blank.sum() * 4 / shape[1]) + 1


@pytest.mark.parametrize("ending", ["tsv", "csv", "parquet"])
def test_names_survive_the_round_trip(tmp_path, ending):
    genes = ["nan", "NA", "1-Mar", "007", "HLA-A", "a,b", 'say "x"', "two words", "tab\there", "Gßγ", "a;b", "feat"]
    report = cellpost.codebook(output=tmp_path / f"book.{ending}", genes=[*genes, "Blank-1"], blanks=3)
    book = read_codebook(tmp_path / f"book.{ending}")
    assert book.genes == [*genes, "Blank-1", "Blank-2", "Blank-3"]
    assert book.blank.tolist() == [False] * len(genes) + [True] * 3
    assert cellpost.codebook(tmp_path / f"book.{ending}").table == report.table


@pytest.mark.parametrize("distance", [2, 4])
def test_expected_rates_match_enumeration_of_all_readouts(distance):
    report = cellpost.codebook(
        genes=14 * (3 if distance == 2 else 1), bits=8, blanks=0, distance=distance, p0=0.1, p1=0.2
    )
    words = read_codebook(report.table).words
    readouts = np.array(list(product([False, True], repeat=8)))
    wrong = words[:, None] != readouts
    flip = np.where(words, 0.2, 0.1)[:, None]
    calls = np.where(wrong, flip, 1 - flip).prod(2) @ (wrong.sum(2) <= (distance == 4)).T
    found = {name: np.asarray(report.words[name]) for name in ("exact", "corrected", "miscall", "dropout")}
    np.testing.assert_allclose(found["exact"] + found["corrected"], calls.diagonal())
    np.testing.assert_allclose(found["miscall"], calls.sum(1) - calls.diagonal(), atol=1e-3)
    np.testing.assert_allclose(found["dropout"], 1 - calls.sum(1), atol=1e-3)
    assert report.distances == dict(zip(*np.unique(distances(words), return_counts=True), strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genes": 141, "bits": 16}, "do not fit.*more than 140"),
        ({"genes": 135, "bits": 16, "blanks": 10}, "145 genes and blanks"),
        ({"genes": 1002, "bits": 14, "distance": 2}, "more than 1,001"),
        ({"genes": 10**9}, "limit"),
        ({"genes": 0}, "no genes"),
        ({"genes": 5, "bits": 0}, "--bits"),
        ({"genes": 5, "weight": 99}, "--weight"),
        ({"genes": 5, "distance": 3}, "--distance"),
        ({"genes": 5, "p0": 1.5}, "p0"),
        ({"genes": ["=1+1", "Actb"]}, "formulas"),
        ({}, "either"),
    ],
)
def test_refusals_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        cellpost.codebook(output=tmp_path / "book.tsv", **options)
    assert not list(tmp_path.iterdir())


def test_command_designs_describes_and_keeps_existing_files(tmp_path):
    genes, book = tmp_path / "genes.tsv", tmp_path / "book.tsv"
    genes.write_text("Actb\nGad1\nSst\n")

    def run(*arguments):
        return CliRunner().invoke(app, ["codebook", *map(str, arguments)])

    assert run("--genes", genes, "-o", book).exit_code == 0
    assert "3 genes and 1 blank" in run(book).output
    assert "already exists" in str(run("--genes", 9, "-o", book).exception)
    assert "is an input" in str(run("--genes", genes, "-o", genes, "--overwrite").exception)
    assert read_codebook(book).genes[:3] == genes.read_text().split()
