"""Results do not depend on the order of rows, on how files are split, or on the size of partitions."""

import tempfile
from collections import Counter
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cellpost
from cellpost.graphs.inputs import Inputs
from cellpost.graphs.partition import partition
from cellpost_io.readers import open_counts
from cellpost_io.storage import Location


@settings(max_examples=25)
@given(
    ids=st.lists(st.text("ab1é_", min_size=1, max_size=6), min_size=1, max_size=150, unique=True),
    files=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_partitions_hold_exactly_the_molecules(ids, files, seed):
    rng = np.random.default_rng(seed)
    columns = {"cell": rng.choice(ids, 600), "gene": rng.choice(list("pqrs"), 600), "dist": rng.integers(2, size=600)}
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"cellpost.partition-entries": 1}):
        (Path(folder) / "in").mkdir()
        for index, rows in enumerate(np.array_split(np.arange(600), files)):
            pq.write_table(pa.table(columns).take(rows), f"{folder}/in/{index}.parquet")
        data = partition(Inputs(open_counts(f"{folder}/in")), Location.of(folder) / "work", 0)
        found, order = Counter(), []
        for table, cells in map(data.read, range(data.partitions)):
            order += (names := table["cell"].to_pylist())
            for dist, matrix in enumerate((cells.counts - cells.corrected, cells.corrected)):
                found += {(names[i], data.genes[j], dist): n for (i, j), n in matrix.todok().items()}
    assert order == sorted(set(columns["cell"]))
    assert found == Counter(zip(*columns.values(), strict=True))


@pytest.mark.parametrize("model", ["published", "calibrated", "counts", "bfimpute"])
def test_estimates_do_not_depend_on_row_order_or_partitions(model, tiny):
    merfish = model in ("published", "calibrated")
    if merfish:
        table, job, options = tiny.molecules, cellpost.quantify, {"codebook": tiny.codebook}
    else:
        counts = cellpost.simulate_scrna(cells=70, genes=120, groups=2, dropout=0).matrix("raw")
        table = pa.table(
            {"cell": [f"c{i}" for i in range(70)]} | {f"g{j}": column for j, column in enumerate(counts.T)}
        )
        job, options = cellpost.impute, {"sweeps": 12, "rank": 4}
    whole = job(table, model=model, **options)
    with dask.config.set({"cellpost.partition-entries": 1}):
        shuffled = job(table.take(np.random.default_rng(1).permutation(len(table))), model=model, **options)
    assert (len(whole.parts), len(shuffled.parts)) == (1, 3)
    for column in ("raw", "estimate", "sd", "lower", "upper"):
        theirs = shuffled.matrix(column, cells=whole.cells["cell"].to_pylist())
        np.testing.assert_allclose(theirs, whole.matrix(column), rtol=1e-4, atol=1e-5)


def test_a_conversion_reads_back_as_its_input(tiny, quantify, tmp_path):
    assert cellpost.convert(tiny.molecules, tmp_path / "set", codebook=tiny.codebook) == (70, len(tiny.codebook))
    np.testing.assert_array_equal(quantify(data=tmp_path / "set").matrix(), quantify().matrix())
    with pytest.raises(cellpost.InputError, match="--overwrite"):
        cellpost.convert(tiny.molecules, tmp_path / "set")
    with pytest.raises(cellpost.InputError, match="holds the input"):
        cellpost.convert(tmp_path / "set", tmp_path / "set", overwrite=True)
    cellpost.convert(tiny.molecules[:5], tmp_path / "set", overwrite=True)
    assert pq.read_table(tmp_path / "set/counts")["count"].to_numpy().sum() == 5
