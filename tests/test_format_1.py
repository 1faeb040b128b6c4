"""What release 0.1.0 stored must open whole in every later release. Never rewrite the files in `format_1`."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import cellpost
from cellpost_io.readers import open_counts

STORED = Path(__file__).with_name("format_1")
MODELS = ["published", "calibrated", "counts", "bfimpute"]


@pytest.mark.parametrize("model", MODELS)
def test_a_result_opens_whole(model, tmp_path):
    result, plain = cellpost.open(STORED / model), pq.read_table(STORED / model / "expression")
    assert (result.manifest["format_version"], result.shape, len(result.parts)) == (1, (40, 12), 2)
    for column in plain.column_names[2:]:
        np.testing.assert_array_equal(result.matrix(column).ravel(), plain[column])
    assert result.tables and all(len(result.table(name)) for name in result.tables)
    assert result.to_anndata().obs_names.tolist() == plain["cell"].unique().to_pylist()
    assert len(cellpost.diffexp(result, groups="label")) == 12
    assert cellpost.report(result, tmp_path / "report.html").exists()


@pytest.mark.parametrize("model", MODELS[:2])
def test_posteriors_are_rebuilt_as_they_were_summarised(model):
    result = cellpost.open(STORED / model)
    cell = result.cells["cell"][35].as_py()
    for gene, sd in zip(result.genes["gene"].to_pylist(), result.matrix("sd")[35], strict=True):
        counts, probabilities = result.pmf(cell, gene)
        assert np.sqrt(np.cov(counts, aweights=probabilities, ddof=0)) == pytest.approx(sd, abs=2e-3)


def test_a_converted_data_set_opens_whole():
    source, result = open_counts(STORED / "converted"), cellpost.open(STORED / "published")
    counts = np.vstack([block.counts.toarray() for piece in source.pieces for block in piece()])
    columns = [source.genes["gene"].to_pylist().index(gene) for gene in result.genes["gene"].to_pylist()]
    np.testing.assert_array_equal(counts[:, columns], result.matrix("raw"))
