"""Partition an input by cell: stage each piece as counts, index the ids, then regroup.

Bounds depend on the ids alone, never on workers, files or the order of molecules.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import delayed
from numpy.typing import NDArray
from scipy import sparse

from cellpost.graphs.cluster import current_client
from cellpost.graphs.compute import compute, fold, shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.index import build_index, pool_readouts
from cellpost.graphs.inputs import Inputs
from cellpost_io import bundle, staging
from cellpost_io.bundle import Bundle
from cellpost_io.counts import Codebook, Counts
from cellpost_io.errors import InputError, some
from cellpost_io.limits import check_limit
from cellpost_io.storage import Location

_PARTITION_ENTRIES = 2**21
_BATCH_ENTRIES = 2**14  # the least that regrouping reads from a staged file


def partition_entries() -> int:
    """Cells times genes in a partition."""
    return int(dask.config.get("cellpost.partition-entries", _PARTITION_ENTRIES))


def partition(inputs: Inputs, work: Location, seed: int) -> Dataset:
    """Partition the input into `work`, or find that done."""
    if (client := current_client()) is not None:
        from cellpost.graphs.workers import check_visible

        check_visible(client, inputs.source.files, work)
    facts = bundle.checkpoint(work / "dataset.npz", lambda: _partition(inputs, work, seed))
    (work / "pieces").delete()
    return Dataset(**facts, work=work, seed=seed)


def _partition(inputs: Inputs, work: Location, seed: int) -> Bundle:
    source = inputs.source
    layout = shared((source.name, source.ordered, inputs.codebook))
    pieces = [delayed(_stage)(shared(piece), layout, work, i) for i, piece in enumerate(source.pieces)]
    ids_only = shared(replace(inputs, source=replace(source, pieces=())))
    facts: Bundle = compute(delayed(build_index)(pieces, ids_only, work, seed, partition_entries()), "Reading", pieces)

    genes = shared(pa.array(facts["genes"], pa.string()))
    flagged, spans = facts.pop("flagged"), facts.pop("spans")
    steps = [delayed(_regroup)(work, i, shared(found), genes, flagged) for i, found in enumerate(spans)]
    totals = compute(fold(_add_totals, steps), "Partitioning")
    check_limit("count", totals["largest"], source.name)
    return facts | dict(totals)


def _stage(piece: Any, layout: tuple[str, bool, Codebook | None], work: Location, index: int) -> Bundle:
    name, ordered, codebook = layout

    def stage() -> Bundle:
        blocks, genes, readouts, unassigned = list[Bundle](), pa.array([], pa.string()), None, 0
        for counts in piece():
            unassigned += counts.unassigned
            if not len(counts.cells):
                continue
            if codebook is not None:
                _check_words(counts, codebook, name)
            if not counts.genes.equals(genes):
                genes = pc.unique(pa.concat_arrays([genes, counts.genes]))
            if counts.readouts is not None:
                readouts = pool_readouts([counts.readouts] if readouts is None else [readouts, counts.readouts])
            blocks.append(_write_block(counts, work, f"pieces/{index}-{len(blocks)}.arrow", ordered))
        return {"blocks": blocks, "genes": pa.table({"gene": genes}), "readouts": readouts, "unassigned": unassigned}

    return bundle.checkpoint(work / f"pieces/{index}.npz", stage)


def _check_words(counts: Counts, codebook: Codebook, name: str) -> None:
    known = pa.array([*codebook.genes, *codebook.set_aside], pa.string())
    if len(unknown := counts.genes.filter(pc.invert(pc.is_in(counts.genes, known)))):
        raise InputError(
            f"{name} has genes that are not in {codebook.name}: {some(unknown)}. "
            "Give the codebook of this experiment, or spell the names alike in both."
        )


def _write_block(counts: Counts, work: Location, file: str, ordered: bool) -> Bundle:
    """Stage a block in small batches, sorted by id unless its order counts, and say which cells each spans."""
    cells = {"cell": counts.cells}
    if counts.positions is not None:
        cells |= {axis: pa.array(values, from_pandas=True) for axis, values in zip("xy", counts.positions, strict=True)}
    rows = staging.pack(pa.record_batch(cells), {"counts": counts.counts, "corrected": counts.corrected})
    if not ordered:
        rows = rows.sort_by("cell")
    step = max(1, _BATCH_ENTRIES * rows.num_rows // max(counts.counts.nnz, 1))
    batches = [rows[start:stop] for start, stop in pairwise([*range(0, rows.num_rows, step), rows.num_rows])]
    offsets = staging.write_batches(work / file, batches, genes=counts.genes)
    staging.write_batches(work / f"{file}.cells", [rows.select(list(cells))])  # all that the index reads
    ends = [(batch.num_rows, batch["cell"][0].as_py(), batch["cell"][-1].as_py()) for batch in batches]
    return {
        "file": file,
        "batches": ends,
        "offsets": offsets,
        "flagged": counts.corrected is not None,
        "columns": len(cells),
    }


def _regroup(
    work: Location, index: int, spans: tuple[staging.Span, dict[str, staging.Span]], genes: pa.Array, flagged: bool
) -> Bundle:
    def regroup() -> Bundle:
        cells = staging.read_batches(work / "index.arrow", spans[0])
        staged = [staging.read_batches(work / file, span) for file, span in spans[1].items()]
        found = pc.index_in(pa.chunked_array([rows["cell"] for rows in staged], pa.string()), cells["cell"])
        row = np.asarray(found.fill_null(-1))
        columns = [np.asarray(pc.index_in(staging.genes_of(rows), genes).fill_null(-1)) for rows in staged]
        shape = cells.num_rows, len(genes)
        matrices = {}
        for name in ("counts", "corrected") if flagged else ("counts",):
            pieces = [_in_columns(rows, name, at, len(genes)) for rows, at in zip(staged, columns, strict=True)]
            matrices[name] = _sum_rows(pieces, row, shape)
        staging.write_batches(work / f"partitions/{index}.arrow", [staging.pack(cells, matrices)])
        return _totals(matrices["counts"], matrices.get("corrected"))

    return bundle.checkpoint(work / f"partitions/{index}.npz", regroup)


def _in_columns(rows: pa.RecordBatch, name: str, columns: NDArray[Any], genes: int) -> sparse.csr_array:
    """A staged matrix with its genes moved to these columns; those at -1 are set aside."""
    matrix = staging.unpack(rows, name, len(columns))
    assert matrix is not None
    if (columns < 0).any():
        matrix, columns = matrix[:, columns >= 0], columns[columns >= 0]
    return sparse.csr_array((matrix.data, columns[matrix.indices], matrix.indptr), shape=(rows.num_rows, genes))


def _sum_rows(pieces: list[sparse.csr_array], row: NDArray[Any], shape: tuple[int, int]) -> sparse.csr_array:
    """Add each row of the stacked pieces into the given row; those at -1 belong to other partitions."""
    if not pieces:
        return sparse.csr_array(shape, dtype=np.float32)
    order = np.argsort(row, kind="stable")[np.count_nonzero(row < 0) :]
    picked = sparse.vstack(pieces, format="csr")[order]
    starts = picked.indptr[np.searchsorted(row[order], np.arange(shape[0] + 1))]
    matrix = sparse.csr_array((picked.data, picked.indices, starts), shape=shape)
    if not matrix.has_canonical_format:
        matrix = matrix.tocsc()  # transposing twice sorts in linear time
        matrix.sum_duplicates()
        matrix = matrix.tocsr()
    matrix.eliminate_zeros()
    return matrix


def _totals(counts: sparse.csr_array, corrected: sparse.csr_array | None) -> Bundle:
    genes = counts.shape[1]
    return {
        "gene_totals": np.bincount(counts.indices, counts.data, genes),
        "gene_corrected": None if corrected is None else np.bincount(corrected.indices, corrected.data, genes),
        "gene_cells": np.bincount(counts.indices, minlength=genes),
        "integral": bool(np.array_equal(counts.data, np.rint(counts.data))),
        "largest": float(counts.data.max(initial=0)),
    }


def _add_totals(pieces: list[Bundle]) -> Bundle:
    combine: dict[str, Any] = {"integral": all, "largest": max}
    return {
        name: None if first is None else combine.get(name, sum)([piece[name] for piece in pieces])
        for name, first in pieces[0].items()
    }
