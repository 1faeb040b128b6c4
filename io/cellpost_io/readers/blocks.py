"""From values as stored to checked blocks of counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from cellpost_io.counts import Counts
from cellpost_io.errors import InputError
from cellpost_io.limits import LIMITS, check_limit

BLOCK = 1 << 22
"""Molecules or entries in a block."""
PIECE = 4 * BLOCK
"""Molecules or entries that one task reads."""


def check_values(values: NDArray[Any], source: object, place: Callable[[int], str]) -> None:
    """Refuse anything that is not a count, saying where it is."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{source} holds values of type {values.dtype}, not numbers. Give raw counts.")
    if not values.size or (values.min() >= 0 and float(values.max()) <= LIMITS["count"]):
        return
    values = values.astype(np.float64)
    first = int(np.argmin((values >= 0) & (values <= LIMITS["count"])))
    value, where = float(values[first]), f"{source}: {place(first)}"
    if np.isnan(value):
        raise InputError(f"{where} has a missing value (empty, NA or NaN). Write 0 where nothing was counted.")
    if value < 0:
        raise InputError(
            f"{where} has the negative value {value:g}. Give raw counts, not scaled ones; "
            "in AnnData, --layer chooses them."
        )
    if np.isinf(value):
        raise InputError(f"{where} has an infinite value. Give raw counts.")
    check_limit("count", value, where)


def checked(matrix: csr_array, cells: pa.Array, genes: pa.Array, source: object) -> csr_array:
    """The matrix as float32 in canonical form, once its values have passed. The argument is not changed."""

    def place(entry: int) -> str:
        row = int(np.searchsorted(matrix.indptr, entry, "right")) - 1
        return f"cell {cells[row].as_py()!r}, gene {genes[matrix.indices[entry]].as_py()!r}"

    check_values(matrix.data, source, place)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = csr_array((matrix.data.astype(np.float64), matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        check_values(matrix.data, source, place)
    indices, indptr = (index.astype(np.int32, copy=False) for index in (matrix.indices, matrix.indptr))
    return csr_array((matrix.data.astype(np.float32, copy=False), indices, indptr), matrix.shape)


def block(matrix: csr_array, cells: pa.Array, genes: pa.Array, source: object) -> Counts:
    return Counts(cells, genes, checked(matrix, cells, genes, source))


def scratch(size: int, kind: DTypeLike) -> NDArray[Any]:
    """An unfilled array from Arrow's pool, which reuses memory. Fresh pages would cost as much as filling them."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(kind).itemsize), kind)


def sparse(dense: NDArray[Any]) -> csr_array:
    """The non-zeros of a matrix: as float32, unless there is a value for `checked` to look at as it was stored."""
    from cellpost_io.readers import loops

    if dense.flags.f_contiguous and not dense.flags.c_contiguous:
        return sparse(dense.T).T.tocsr()
    if dense.dtype.kind not in "biuf":
        raise ValueError(f"it holds values of type {dense.dtype}, not numbers")
    with np.errstate(over="ignore"):
        bits = np.ascontiguousarray(dense, np.float32).view(np.uint32)
    size = int(np.count_nonzero(bits))
    data, indices = (scratch(size + 1, np.uint32) for _ in range(2))
    indptr = np.zeros(len(bits) + 1, np.uint32)
    loops.compress_rows(bits, data, indices, indptr)
    values, columns = data[:size].view(np.float32), indices[:size].view(np.int32)
    # Taken as integers, the bits of NaN and of negative numbers come after those of every count.
    if data[:size].max(initial=0) >= np.float32(LIMITS["count"]).view(np.uint32):
        values = dense[np.repeat(np.arange(len(bits)), np.diff(indptr)), columns].astype(np.float64)
    matrix = csr_array((values, columns, indptr.view(np.int32)), dense.shape)
    matrix.has_canonical_format = True
    return matrix


def row_ranges(indptr: NDArray[Any], entries: int) -> list[tuple[int, int]]:
    """Consecutive ranges of whole rows, each of about so many entries; a row counts as one more."""
    weight = indptr - indptr[0] + np.arange(len(indptr))
    starts = np.searchsorted(weight, np.arange(0, weight[-1], entries))
    return list(pairwise(np.unique(np.append(starts, len(indptr) - 1)).tolist()))


def row_slice(matrix: csr_array, start: int, stop: int) -> csr_array:
    first, last = matrix.indptr[start], matrix.indptr[stop]
    arrays = matrix.data[first:last], matrix.indices[first:last], matrix.indptr[start : stop + 1] - first
    return csr_array(arrays, (stop - start, matrix.shape[1]))


def gene_table(names: Sequence[str], source: object, metadata: pa.Table | None = None) -> tuple[pa.Table, list[str]]:
    """`gene` and metadata, with notes. Repeated names become `A`, `A-1`, `A-2`, and `name` keeps the original."""
    check_limit("genes", len(names), source)
    if not names:
        raise InputError(f"{source} has no genes. Give a matrix of cells by genes.")
    if "" in names:
        raise InputError(f"{source}: gene number {names.index('') + 1:,} has no name. Name it or remove it.")
    columns, notes, taken = {"gene": pa.array(names, pa.string())}, [], set(names)
    if len(taken) < len(names):
        unique, seen = [], Counter[str]()
        for name in names:
            new = name
            while seen[name] and new in taken:
                new = f"{name}-{seen[name]}"
                seen[name] += new in taken
            seen[name] += 1
            taken.add(new)
            unique.append(new)
        columns = {"gene": pa.array(unique, pa.string()), "name": columns["gene"]}
        renamed = [new for new, name in zip(unique, names, strict=True) if new != name]
        notes.append(f"{len(renamed):,} repeated gene names were made unique, such as {renamed[0]!r}.")
    for name in metadata.column_names if metadata is not None else ():
        columns[f"input_{name}" if name in columns else name] = metadata[name]  # type: ignore[index]
    return pa.table(columns), notes
