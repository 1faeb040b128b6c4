"""What a run may replace, and what it must leave."""

import json
import shutil

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from running import snapshot

import cellpost
from cellpost import InputError
from cellpost_io.storage import Location
from cellpost_io.store import Store


def test_expression_is_tidy_and_dense(quantify, tiny):
    result = quantify()
    table, cells = result.expression.to_table(), result.cells["cell"].to_pylist()
    assert table["cell"].to_pylist() == np.repeat(cells, 20).tolist()
    assert table["gene"].to_pylist() == tiny.genes * 70
    np.testing.assert_array_equal(table["raw"].to_numpy().reshape(70, 20), tiny.matrix("raw"))
    picked = result.matrix("raw", cells=[cells[9], cells[2], cells[9]], genes=tiny.genes[::-7])
    np.testing.assert_array_equal(picked, tiny.matrix("raw")[[9, 2, 9], ::-7])


def test_an_existing_result_is_kept_unless_overwritten(quantify, tmp_path):
    quantify(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="already holds a result"):
        quantify(tmp_path)
    with pytest.raises(InputError, match="not in"):
        quantify(tmp_path, pa.table({"cell": ["a"], "gene": ["Unknown"]}), overwrite=True)
    assert snapshot(tmp_path) == before and not (tmp_path / "_work").exists()


def test_overwrite_removes_old_parts_and_nothing_of_the_users(quantify, tmp_path):
    with dask.config.set({"cellpost.partition-entries": 1}):
        cellpost.report(quantify(tmp_path, model="calibrated"))
    theirs = [tmp_path / name for name in ("notes.txt", "expression/mine.csv", "model/mine.parquet", "_work/mine")]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    manifest = quantify(tmp_path, overwrite=True).manifest
    ours = [tmp_path / entry["file"] for entry in manifest["parts"] + manifest["tables"]]
    assert set(snapshot(tmp_path)) == {*theirs, *ours, tmp_path / "_manifest.json"}


def test_a_result_never_replaces_its_input_or_a_foreign_table(quantify, tiny, tmp_path):
    pq.write_table(tiny.molecules, tmp_path / "cells.parquet")
    with pytest.raises(InputError, match="is an input"):
        quantify(tmp_path, tmp_path / "cells.parquet", overwrite=True)
    with pytest.raises(InputError, match="is not cellpost's"):
        quantify(tmp_path, overwrite=True)
    assert list(snapshot(tmp_path)) == [tmp_path / "cells.parquet"]


def test_parts_of_two_runs_are_neither_committed_nor_read_together(quantify, tmp_path):
    first, second = (Store(Location.of(tmp_path / "out"), json.dumps({"seed": seed})) for seed in (0, 1))
    table = pa.table({"cell": ["a"], "gene": ["g"]})
    with pytest.raises(InputError, match="another run wrote it"):
        first.commit([first.write_part(0, table, 1), second.write_part(1, table, 1)], [], {})
    assert not (tmp_path / "out/_manifest.json").exists()

    result, other = quantify(tmp_path / "a"), quantify(tmp_path / "b", seed=1)
    shutil.copy(other.parts[0].location.path, result.parts[0].location.path)
    with pytest.raises(InputError, match="another run wrote it"):
        result.matrix()


def test_a_later_format_is_refused(quantify, tmp_path):
    manifest = quantify(tmp_path).manifest
    (tmp_path / "_manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        cellpost.open(tmp_path)
