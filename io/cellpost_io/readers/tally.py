"""Reduce calls in any order to a sparse matrix, in NumPy calls that release the GIL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from cellpost_io.counts import Counts
from cellpost_io.readers.blocks import checked, sparse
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
    cells, genes = calls.cells, calls.genes
    first, matrices = _count_molecules(calls) if calls.count is None else (0, _sum_counts(calls))
    counts = matrices[0]
    left_out = outside[first : first + counts.shape[0]]
    unassigned = int(counts[left_out].sum(dtype=np.float64)) if left_out.any() else 0
    rows = np.flatnonzero((np.diff(counts.indptr) > 0) & ~left_out)
    if len(rows) < len(cells):
        cells, matrices = cells.take(from_numpy(first + rows)), [_rows(matrix, rows) for matrix in matrices]
    counts = matrices[0]
    entries = (
        counts if calls.count is None else csr_array((counts.data + 1, counts.indices, counts.indptr), counts.shape)
    )
    used = np.ones(len(cells), np.float32) @ entries > 0
    if not used.all():
        genes, position = genes.take(from_numpy(np.flatnonzero(used))), np.cumsum(used, dtype=np.int32) - 1
        matrices = [csr_array((m.data, position.take(m.indices), m.indptr), (len(cells), len(genes))) for m in matrices]
    if calls.count is not None:
        matrices = [checked(matrix, cells, genes, source) for matrix in matrices]
    corrected = matrices[1] if len(matrices) > 1 else None
    return Counts(cells, genes, matrices[0], corrected, _readouts(calls, outside), unassigned)


def _rows(matrix: csr_array, rows: NDArray[np.intp]) -> csr_array:
    if np.diff(matrix.indptr)[rows].sum() < matrix.nnz:
        return matrix[rows]
    indptr = np.append(matrix.indptr[rows], matrix.indptr[-1:])
    return csr_array((matrix.data, matrix.indices, indptr), (len(rows), matrix.shape[1]))


def _count_molecules(calls: Calls) -> tuple[int, list[csr_array]]:
    """The lowest cell code, and from that row on the counts and, with the same entries, the corrected counts."""
    first = int(calls.cell.min())
    shape = int(calls.cell.max()) + 1 - first, len(calls.genes)
    cell = calls.cell - first if first else calls.cell
    dense_enough = shape[0] * shape[1] <= 8 * len(cell)
    counts, corrected = (dense_enough and _by_adding(calls, cell, shape)) or _by_sorting(calls, cell, shape)
    if corrected is None:
        return first, [counts]
    return first, [
        counts,
        csr_array((corrected.astype(np.float32), counts.indices.copy(), counts.indptr.copy()), shape),
    ]


def _by_adding(
    calls: Calls, cell: NDArray[Any], shape: tuple[int, int]
) -> tuple[csr_array, NDArray[Any] | None] | None:
    """Add into a dense matrix whose entries hold both counts, in 16 bits each. None if that is too few."""
    if calls.corrected is None:
        weights = np.ones(len(cell), np.uint32)
    else:
        weights = np.left_shift(calls.corrected, 16, dtype=np.uint32)
        weights |= 1
    packed = sparse(coo_array((weights, (cell, calls.gene)), shape).toarray())
    corrected = None if calls.corrected is None else packed.data >> 16
    packed.data &= 0xFFFF
    if packed.data.sum() != len(cell):
        return None
    packed.data = packed.data.view(np.int32).astype(np.float32)
    return packed, corrected


def _by_sorting(calls: Calls, cell: NDArray[Any], shape: tuple[int, int]) -> tuple[csr_array, NDArray[Any] | None]:
    """Pack cell, gene and flag into one key, which NumPy sorts with vector instructions, and measure the runs."""
    shift = shape[1].bit_length()
    key: NDArray[Any] = cell.astype(np.uint32 if (shape[0] + 1) << (shift + 1) < 1 << 32 else np.uint64)
    key <<= shift
    key |= calls.gene.view(np.uint32)
    flags = calls.corrected
    if flags is not None:
        key <<= 1
        key |= flags
    key.sort()
    if flags is not None:
        flags = key & 1
        key >>= 1
    change = np.ones(len(key) + 1, np.bool_)
    np.not_equal(key[1:], key[:-1], out=change[1:-1])
    starts = np.flatnonzero(change)
    key = key.take(starts[:-1])
    indptr = np.cumsum(np.bincount((key >> shift).astype(np.intp) + 1, minlength=shape[0] + 1), dtype=np.int32)
    key &= (1 << shift) - 1
    counts = csr_array((np.diff(starts.astype(np.int32)).astype(np.float32), key.astype(np.int32), indptr), shape)
    return counts, None if flags is None else np.diff(
        np.cumsum(flags, out=flags).take(starts[1:] - 1), prepend=flags.dtype.type(0)
    )


def _sum_counts(calls: Calls) -> list[csr_array]:
    """Zeros stay as entries, so that a cell or gene which has only zeros is still seen."""
    shape = len(calls.cells), len(calls.genes)
    # Going by way of columns puts each row in order for less than sorting it would cost.
    return [
        coo_array((values.astype(np.float64), (calls.cell, calls.gene)), shape).tocsc().tocsr()
        for values in (calls.count, calls.corrected)
        if values is not None
    ]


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
