"""Read a source the way workers do, into something that is easy to compare."""

import pickle
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from cellpost_io.errors import InputError
from cellpost_io.readers import blocks, open_counts, read_codebook

CELLS = ["110614354280338837914634230040520801963", "007", "empty", "NA"]
GENES = ["nan", "1-Mar", "never", "Actb", "Blank-1"]
COUNTS = np.array([[1, 0, 0, 2500, 0], [0, 3, 0, 1, 1], [0, 0, 0, 0, 0], [7, 0, 0, 0, 2]])
WORDS = ["00001111", "11110000", "00111100", "11000011", "01010101"]


def codebook():
    return read_codebook(pa.table({"feat": GENES, "codeword": WORDS}))


def entries(matrix, cells=CELLS, genes=GENES):
    return {(cells[i], genes[j]): matrix[i, j] for i, j in zip(*np.nonzero(matrix), strict=True)}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(str(path)) as stream:
        stream.write(text.encode())
    return path


def as_text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def matrix_rows(corner="cell", matrix=COUNTS, down=CELLS, across=GENES):
    return [[corner, *across], *([name, *row] for name, row in zip(down, matrix.tolist(), strict=True))]


def load(data, **options):
    source = open_counts(data, **options)
    found = [block for piece in source.pieces for block in pickle.loads(pickle.dumps(piece))()]
    counts, corrected, readouts = Counter(), Counter(), Counter()
    for block in found:
        ids = block.cells.to_pylist(), block.genes.to_pylist()
        assert block.cells.type == block.genes.type == pa.string()
        assert block.counts.dtype == np.float32 and block.counts.shape == tuple(len(set(axis)) for axis in ids)
        assert source.genes is None or ids[1] == source.genes["gene"].to_pylist()
        counts.update(entries(block.counts.toarray(), *ids))
        if block.corrected is not None:
            corrected.update(entries(block.corrected.toarray(), *ids))
        for row in [] if block.readouts is None else block.readouts.to_pylist():
            readouts[row["gene"], row["readout"]] += row["count"]
    return SimpleNamespace(
        source=source,
        blocks=found,
        cells=[cell for block in found for cell in block.cells.to_pylist()],
        genes=source.genes["gene"].to_pylist() if source.genes else {g.as_py() for b in found for g in b.genes},
        counts=dict(counts),
        corrected=dict(corrected) if any(block.corrected is not None for block in found) else None,
        readouts=dict(readouts),
        unassigned=sum(block.unassigned for block in found),
        metadata=source.cells and pickle.loads(pickle.dumps(source.cells))(),
    )


def assert_example(loaded):
    assert loaded.source.ordered
    assert (loaded.cells, loaded.genes, loaded.counts) == (CELLS, GENES, entries(COUNTS))


def refusal(data, **options):
    with pytest.raises(InputError) as caught:
        load(data, **options)
    return str(caught.value)


@contextmanager
def block_size(size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK", size)
        patch.setattr(blocks, "PIECE", 4 * size)
        yield
