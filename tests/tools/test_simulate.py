import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import cellpost
from cellpost.cli import app
from cellpost.graphs import simulate
from cellpost.kernels.merfish.calls import channel
from cellpost.kernels.merfish.design import design_code
from cellpost.kernels.merfish.simulate import Microscope
from cellpost_io.errors import InputError
from cellpost_io.readers import find_codebook, open_counts, read_codebook


def read_back(experiment, **options):
    """The counts that the readers find in the written files, in the simulation's order."""
    cells = {cell: row for row, cell in enumerate(experiment.cells["cell"].to_pylist())}
    genes = {gene: column for column, gene in enumerate(experiment.genes)}
    matrix = np.zeros((len(cells), len(genes) + 1))  # blanks go to the last column
    for piece in open_counts(experiment.input, **options).pieces:
        for block in piece():
            rows = np.array([cells[cell] for cell in block.cells.to_pylist()])
            columns = np.array([genes.get(gene, -1) for gene in block.genes.to_pylist()])
            np.add.at(matrix, (rows[:, None], columns), block.counts.toarray())
    return matrix[:, :-1]


@pytest.mark.parametrize(("bits", "distance"), [(10, 4), (8, 2), (70, 4)])
def test_calls_follow_the_closed_form_at_rates_that_differ_by_bit(bits, distance):
    rng = np.random.default_rng(0)
    words = design_code(30, bits=bits, weight=4, distance=distance)
    rates = rng.uniform(0.2, 2, (2, bits)) * [[0.5 / bits], [0.1]]
    counts = rng.integers(20_000, size=(1, len(words)))
    calls = Microscope(words, *rates).read(counts, np.array([200_000]), rng)
    theory = channel(words, rates, "flagged" if distance == 4 else "exact")
    expected = theory.own * counts + theory.stray(counts[0]) + 200_000 * theory.noise
    seen = np.bincount(calls.word + len(words) * (calls.corrected_bit >= 0)).reshape(expected.shape)
    assert np.abs((seen - expected) / np.sqrt(expected)).max() < 4


def test_without_errors_the_calls_are_the_truth():
    experiment = cellpost.simulate_merfish(cells=200, p0=0, p1=0)
    truth = experiment.matrix("truth")
    np.testing.assert_array_equal(experiment.matrix("raw"), truth)
    assert len(experiment.molecules) == truth.sum()
    assert (truth.mean(), truth.var()) == pytest.approx((25, 25), rel=0.03)


def test_rates_may_be_given_by_bit():
    only_first = pa.table({"pos": range(16), "p0": [0.0] * 16, "p1": [0.5] + [0.0] * 15})
    experiment = cellpost.simulate_merfish(cells=3, error_rates=only_first)
    corrected = {row["feat"] for row in experiment.molecules.to_pylist() if row["dist"]}
    assert corrected == {gene for gene, word in zip(experiment.genes, experiment.book.words, strict=False) if word[0]}


def test_readouts_lie_at_the_flagged_distance_from_their_word():
    experiment = cellpost.simulate_merfish(cells=3, readouts=True)
    word = {row["feat"]: row["codeword"] for row in experiment.codebook.to_pylist()}
    rows = experiment.molecules.to_pylist()
    assert {row["dist"] for row in rows} == {0, 1}
    assert all(sum(map(str.__ne__, row["readout"], word[row["feat"]])) == row["dist"] for row in rows)


def test_a_tissue_has_layers_markers_and_a_rare_type():
    experiment = cellpost.simulate_merfish(cells=1000, types=4)
    label, y, truth = np.asarray(experiment.cells["label"]), np.asarray(experiment.cells["y"]), experiment.matrix()
    rare = label == "type4"
    assert rare.sum() == 20
    assert y[label == "type1"].mean() + y.std() < y[label == "type3"].mean()
    assert (truth[rare].mean(0) > 50 * truth[~rare].mean(0)).sum() == 8
    assert truth.mean() == pytest.approx(2, rel=0.1)


def test_splat_has_its_depth_groups_and_dropout_curve():
    experiment = cellpost.simulate_scrna(cells=400, genes=1500, groups=2, depth=6000, dropout=2.5)
    raw, truth, first = (
        experiment.matrix("raw"),
        experiment.matrix(),
        np.asarray(experiment.labels["label"]) == "group1",
    )
    assert np.median(truth.sum(1)) == pytest.approx(6000, rel=0.05)
    assert (raw[abs(np.log(truth + 1e-9) - 2.5) < 0.1] == 0).mean() == pytest.approx(0.5, abs=0.02)
    high = truth.mean(0) > 5
    changed = abs(np.log(truth[first][:, high].mean(0) / truth[~first][:, high].mean(0))) > 0.25
    assert first.sum() == 200
    assert 0.04 < changed.mean() < 0.16


@pytest.mark.parametrize("batch", [2**22, 3000])
@pytest.mark.parametrize("format", ["parquet", "merscope", "long", "10x"])
def test_files_hold_what_the_tables_do(tmp_path, monkeypatch, format, batch):
    monkeypatch.setattr(simulate, "_BATCH", batch)
    if format in ("parquet", "merscope"):
        experiment = cellpost.simulate_merfish(tmp_path, cells=40, types=3, format=format, workers=2)
        book = read_codebook(tmp_path / "codebook.tsv" if format == "parquet" else find_codebook(tmp_path))
        np.testing.assert_array_equal(book.words, experiment.book.words)
        found = read_back(experiment, codebook=book)
    else:
        experiment = cellpost.simulate_scrna(tmp_path, cells=40, genes=200, format=format.replace("long", "parquet"))
        found = read_back(experiment)
    np.testing.assert_array_equal(found, experiment.matrix("raw"))
    assert (tmp_path / "truth.parquet").is_dir() == (batch == 3000)
    assert pq.read_table(tmp_path / "truth.parquet").to_pydict() == experiment.truth.to_pydict()


def test_empty_cells_and_unseen_genes_keep_a_row():
    counts = cellpost.simulate_scrna(cells=30, genes=300, depth=1).counts.to_pydict()
    assert (len(set(counts["cell"])), len(set(counts["gene"]))) == (30, 300)


def test_the_seed_decides_the_experiment():
    first, again, other = (cellpost.simulate_merfish(cells=5, seed=seed).matrix("raw") for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_only_an_earlier_simulation_is_replaced_and_only_when_asked(tmp_path):
    def files():
        return {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    (tmp_path / "notes.txt").write_text("mine")
    assert CliRunner().invoke(app, ["simulate", "merfish", "-o", str(tmp_path), "--cells", "5"]).exit_code == 0
    before = files()
    with pytest.raises(InputError, match="already exists"):
        cellpost.simulate_merfish(tmp_path, cells=6)
    with pytest.raises(InputError, match="is an input"):
        cellpost.simulate_merfish(tmp_path, codebook=tmp_path / "codebook.tsv", overwrite=True)
    assert files() == before
    cellpost.simulate_scrna(tmp_path, cells=5, genes=10, overwrite=True)
    assert set(files()) == {"notes.txt", "counts.parquet", "labels.csv", "truth.parquet"}


def test_a_real_run_is_never_replaced(tmp_path):
    (tmp_path / "cell_by_gene.csv").write_text("real")
    with pytest.raises(InputError, match="not from a simulation"):
        cellpost.simulate_merfish(tmp_path, cells=5, format="merscope", overwrite=True)
    assert (tmp_path / "cell_by_gene.csv").read_text() == "real"


@pytest.mark.parametrize(
    "options",
    [
        {"cells": 0},
        {"mean": float("nan")},
        {"mean": 1e9},
        {"types": 0},
        {"seed": -1},
        {"format": "10x"},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        cellpost.simulate_merfish(**options)
