"""Reduce calls in any order to a sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from cellpost_io.counts import Counts
from cellpost_io.limits import LIMITS, check_limit
from cellpost_io.readers.blocks import scratch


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
    """How many of each row's `count` were corrected."""
    flag: NDArray[Any] | None = None
    """Or a byte for each row: 1 if all were, 0 if none."""
    readout: tuple[NDArray[Any], pa.Array] | None = None
    position: Sequence[NDArray[Any]] = ()
    """x and y of each row's cell."""


def tally(calls: Calls, outside: NDArray[np.bool_], source: object) -> Counts:
    """Count by cell and gene. `outside` marks the ids in `calls.cells` that stand for no cell.

    A row of the result has each gene once, in any order. Zeros stay, so a cell or gene of only zeros is still seen.
    """
    cell, spans, order = _group(calls.cell, len(calls.cells))

    def grouped(rows: Any) -> Any:
        return rows if rows is None or order is None else rows.take(order, mode="wrap")

    left_out = outside[cell]
    unassigned = (
        np.diff(spans[left_out]).sum() if calls.count is None else calls.count[outside[calls.cell]].sum(dtype=float)
    )
    cells = calls.cells.take(cell[~left_out])
    add = partial(_add, spans[~left_out], grouped(calls.gene), grouped(calls.flag), len(calls.genes))
    sums = add(grouped(calls.count))
    if sums.largest > LIMITS["count"]:
        entry = sums.counts.argmax()
        names = cells[np.searchsorted(sums.indptr, entry, "right") - 1], calls.genes[sums.indices[entry]]
        check_limit("count", sums.largest, f"{source}: cell {names[0].as_py()!r}, gene {names[1].as_py()!r}")
    if calls.corrected is not None:
        corrected = add(grouped(calls.corrected)).counts
    elif calls.flag is not None:
        corrected = sums.flags if calls.count is None else add(grouped(calls.count * calls.flag)).counts
    else:
        corrected = None
    genes = calls.genes.filter(sums.used)
    indices = sums.indices if sums.used.all() else (np.cumsum(sums.used, dtype=np.int32) - 1).take(sums.indices)
    matrix = partial(csr_array, shape=(len(cells), len(genes)))
    # Should a cell's rows disagree, the least value counts, so that their order does not matter.
    least = [np.fmin.reduceat(grouped(axis), spans[:, 0])[~left_out] for axis in calls.position]
    return Counts(
        cells,
        genes,
        matrix((sums.counts, indices, sums.indptr)),
        None if corrected is None else matrix((corrected, indices, sums.indptr)),
        _readouts(calls, outside),
        int(unassigned),
        np.array(least, np.float64) if least else None,
    )


def _group(cell: NDArray[Any], cells: int) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[np.int64] | None]:
    """The cells that occur, where the rows of each start and stop, and in what order of rows if not their own."""
    from cellpost_io.readers import loops

    if np.count_nonzero(changes := cell[1:] != cell[:-1]) < cells:
        bounds = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(cell)]])
        if np.bincount(present := cell[bounds[:-1]]).max() == 1:
            return present, np.column_stack([bounds[:-1], bounds[1:]]), None
    bounds, order = np.zeros(cells + 2, np.uint32), scratch(len(cell), np.int64)
    loops.sort_rows(cell.view(np.uint32), bounds, order)
    present = np.flatnonzero(np.diff(bounds))
    return present, np.column_stack([bounds[present], bounds[present + 1]]).astype(np.int64), order


class _Sums(NamedTuple):
    counts: NDArray[np.float32]
    flags: NDArray[np.float32]
    indices: NDArray[np.int32]
    indptr: NDArray[np.int32]
    used: NDArray[np.bool_]
    largest: float


def _add(
    spans: NDArray[np.int64], gene: NDArray[Any], flag: NDArray[Any] | None, genes: int, count: NDArray[Any] | None
) -> _Sums:
    from cellpost_io.readers import loops

    flag = np.zeros(len(gene), np.uint8) if flag is None else flag.view(np.uint8)
    count = np.empty(0) if count is None else np.ascontiguousarray(count, np.float64)
    seen, sums, used = (np.zeros(genes, kind) for kind in (np.uint64, np.float64, np.uint8))
    kinds = np.uint8, np.float32, np.float32, np.uint32
    is_first, counts, flags, indices = (scratch(len(gene), kind) for kind in kinds)
    gene, indptr = gene.view(np.uint32), np.zeros(len(spans) + 1, np.uint32)
    largest = loops.add_rows(spans, gene, flag, count, seen, sums, used, is_first, counts, flags, indices, indptr)
    # SciPy would copy a plain slice of a much larger array.
    counts, flags, indices = (np.frombuffer(pa.py_buffer(a[: indptr[-1]]), a.dtype) for a in (counts, flags, indices))
    return _Sums(counts, flags, indices.view(np.int32), indptr.view(np.int32), used.view(np.bool_), largest)


def _readouts(calls: Calls, outside: NDArray[np.bool_]) -> pa.Table | None:
    if calls.readout is None:
        return None
    codes, texts = calls.readout
    weights = ~outside[calls.cell] * (1.0 if calls.count is None else calls.count.astype(np.float64))
    pairs = coo_array((weights, (calls.gene, codes)), (len(calls.genes), len(texts))).tocsr()
    pairs.eliminate_zeros()
    gene, readout = pairs.tocoo().coords
    columns = [calls.genes.take(gene), texts.take(readout), pairs.data.astype(np.int64)]
    return pa.table(columns, ["gene", "readout", "count"])
