"""Reduce calls in any order to a sparse matrix, in NumPy calls that release the GIL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from cellpost_io.counts import Counts
from cellpost_io.readers.blocks import checked
from cellpost_io.readers.columns import from_numpy


@dataclass(frozen=True)
class Calls:
    """Rows as codes into lists of ids, which may hold ids that no row uses."""

    cell: NDArray[Any]
    cells: pa.Array
    gene: NDArray[Any]
    genes: pa.Array
    count: NDArray[Any] | None = None
    """None where each row is one molecule."""
    corrected: NDArray[Any] | None = None
    readout: tuple[NDArray[Any], pa.Array] | None = None


def tally(calls: Calls, outside: NDArray[np.bool_], source: object) -> Counts:
    """Count by cell and gene. `outside` marks the ids in `calls.cells` that stand for no cell."""
    counts, corrected = _count_molecules(calls) if calls.count is None else _sum_counts(calls)
    unassigned = int(counts[np.flatnonzero(outside)].sum(dtype=np.float64)) if outside.any() else 0
    rows = np.flatnonzero((np.diff(counts.indptr) > 0) & ~outside)
    matrices = [counts] if corrected is None else [counts, corrected]
    cells, genes = calls.cells, calls.genes
    if len(rows) < len(cells):
        cells, matrices = cells.take(from_numpy(rows)), [_rows(matrix, rows) for matrix in matrices]
    used = np.zeros(len(genes), np.bool_)
    used[matrices[0].indices] = True
    if not used.all():
        genes, position = genes.take(from_numpy(np.flatnonzero(used))), np.cumsum(used, dtype=np.int32) - 1
        matrices = [csr_array((m.data, position.take(m.indices), m.indptr), (len(cells), len(genes))) for m in matrices]
    counts, *flagged = (checked(matrix, cells, genes, source) for matrix in matrices)
    return Counts(cells, genes, counts, flagged[0] if flagged else None, _readouts(calls, outside), unassigned)


def _rows(matrix: csr_array, rows: NDArray[np.intp]) -> csr_array:
    if np.diff(matrix.indptr)[rows].sum() < matrix.nnz:
        return matrix[rows]
    indptr = np.append(matrix.indptr[rows], matrix.indptr[-1:])
    return csr_array((matrix.data, matrix.indices, indptr), (len(rows), matrix.shape[1]))


def _count_molecules(calls: Calls) -> tuple[csr_array, csr_array | None]:
    """Pack cell and gene into one key, which NumPy sorts with vector instructions, and measure the runs."""
    shape = len(calls.cells), len(calls.genes)
    shift = shape[1].bit_length()
    kind = np.uint32 if (shape[0] + 1) << shift < 1 << 32 else np.uint64
    key = calls.cell.astype(kind)
    key <<= shift
    np.bitwise_or(key, calls.gene, out=key, dtype=kind, casting="unsafe")
    corrected = None if calls.corrected is None else _runs(key.compress(calls.corrected.view(np.bool_)), shift, shape)
    return _runs(key, shift, shape), corrected


def _runs(key: NDArray[Any], shift: int, shape: tuple[int, int]) -> csr_array:
    if (key[1:] < key[:-1]).any():
        key.sort()
    change = np.ones(len(key) + 1, np.bool_)
    np.not_equal(key[1:], key[:-1], out=change[1:-1])
    starts = np.flatnonzero(change)
    key = key.take(starts[:-1])
    indptr = np.searchsorted(key, np.arange(shape[0] + 1, dtype=key.dtype) << shift).astype(np.int32)
    key &= (1 << shift) - 1
    return csr_array((np.diff(starts).astype(np.float32), key.astype(np.int32), indptr), shape)


def _sum_counts(calls: Calls) -> tuple[csr_array, csr_array | None]:
    """Zeros stay as entries, so that a cell or gene which has only zeros is still seen."""

    def total(values: NDArray[Any] | None) -> csr_array | None:
        if values is None:
            return None
        return coo_array(
            (values.astype(np.float64), (calls.cell, calls.gene)), (len(calls.cells), len(calls.genes))
        ).tocsr()

    return total(calls.count), total(calls.corrected)


def _readouts(calls: Calls, outside: NDArray[np.bool_]) -> pa.Table | None:
    if calls.readout is None:
        return None
    codes, texts = calls.readout
    weights = ~outside[calls.cell] * (1.0 if calls.count is None else calls.count.astype(np.float64))
    pairs = coo_array((weights, (calls.gene, codes)), (len(calls.genes), len(texts))).tocsr()
    pairs.eliminate_zeros()
    gene, readout = pairs.tocoo().coords
    columns = (
        calls.genes.take(from_numpy(gene)),
        texts.take(from_numpy(readout)),
        from_numpy(pairs.data.astype(np.int64)),
    )
    return pa.table(list(columns), ["gene", "readout", "count"])
