"""NumPy and SciPy arrays of cells by genes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, issparse

from cellpost_io.counts import Codebook, Counts, Source
from cellpost_io.errors import InputError
from cellpost_io.options import ReadOptions
from cellpost_io.readers import blocks
from cellpost_io.readers.columns import whole


def open_array(array: Any, codebook: Codebook | None, options: ReadOptions) -> Source:
    """Cells are named by position; so are genes, unless a codebook names them."""
    if array.ndim != 2:
        raise InputError(f"The array has {array.ndim} dimensions. Give a matrix of cells by genes.")
    array = array.T if options.get("rows") == "genes" else array
    if codebook is not None and array.shape[1] != len(codebook.genes):
        raise InputError(
            f"The array has {array.shape[1]:,} columns, but {codebook.name} has {len(codebook.genes):,} words. Give a "
            "column for each word, blanks included, in the codebook's order, or a table with named columns."
        )
    genes, _ = blocks.gene_table(codebook.genes if codebook else [str(i) for i in range(array.shape[1])], "the array")
    cells = pa.array(np.arange(array.shape[0])).cast(pa.string())
    pieces = array_pieces(array, cells, whole(genes["gene"]), "the array")
    return Source(
        "the array", f"array of {len(cells):,} cells by {len(genes):,} genes", pieces, (), genes, ordered=True
    )


def array_pieces(array: Any, cells: pa.Array, genes: pa.Array, name: str) -> list[partial[Iterator[Counts]]]:
    """A piece for each block, holding only its own rows."""
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked entries. Write 0 where nothing was counted.")
    array = csr_array(array) if issparse(array) else np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {array.dtype}, not numbers. Give raw counts.")
    indptr = array.indptr if issparse(array) else np.arange(len(cells) + 1) * len(genes)
    return [
        partial(
            _read,
            blocks.row_slice(array, start, stop) if issparse(array) else array[start:stop],
            pa.concat_arrays([cells[start:stop]]),  # a bare slice would be pickled with all that it was cut from
            genes,
            name,
        )
        for start, stop in blocks.row_ranges(indptr, blocks.BLOCK)
    ]


def _read(rows: Any, cells: pa.Array, genes: pa.Array, name: str) -> Iterator[Counts]:
    yield blocks.block(rows.copy() if issparse(rows) else blocks.sparse(rows), cells, genes, name)
