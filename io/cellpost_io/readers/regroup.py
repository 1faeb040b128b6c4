"""Blocks of whole cells from a matrix that is stored in another order, in bounded memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from cellpost_io.counts import Counts
from cellpost_io.readers import blocks


class _Spilled:
    """An array moved to the end of a file, from which slices are read back."""

    def __init__(self, array: NDArray[Any], file: IO[bytes]) -> None:
        self._file, self._start, self._type = file, file.tell(), array.dtype
        try:
            file.write(array.data)
            file.flush()
        except OSError as error:
            error.add_note(f"while regrouping by cell in {tempfile.gettempdir()}; TMPDIR names another folder")
            raise

    def __getitem__(self, span: slice) -> NDArray[Any]:
        values = np.empty(span.stop - span.start, self._type)
        self._file.seek(self._start + span.start * values.itemsize)
        self._file.readinto(values)  # type: ignore[attr-defined]
        return values


def among_genes(part: csr_array, first: int, genes: int) -> csr_array:
    """A run of genes in its place among all of them. `part` is used up."""
    part.indices += first
    return csr_array((part.data, part.indices, part.indptr), (part.shape[0], genes))


def by_cell(parts: Iterable[csr_array], cells: pa.Array, genes: pa.Array, source: object) -> Iterator[Counts]:
    """The sum of `parts`, each all cells by all genes.

    Those beyond a piece's worth wait in a temporary file. It has no name, so not even a killed run leaves it behind.
    """
    with tempfile.TemporaryFile() as spill:
        stored, indptr, held = [], np.zeros(len(cells) + 1, np.int64), 0
        for part in parts:
            part = blocks.checked(part, cells, genes, source)
            indptr += part.indptr
            if len(occupied := np.flatnonzero(np.diff(part.indptr))):
                first, last = int(occupied[0]), int(occupied[-1]) + 1
                held += part.nnz + last - first
                arrays = part.indptr[first : last + 1].copy(), part.indices, part.data
                stored.append((first, last, [a if held <= blocks.PIECE else _Spilled(a, spill) for a in arrays]))
        for start, stop in blocks.row_ranges(indptr, blocks.BLOCK):
            shape, shares = (stop - start, len(genes)), []
            for first, last, (pointers, indices, data) in stored:
                low, high = max(start, first), min(stop, last)
                if low < high:
                    rows = np.pad(pointers[low - first : high - first + 1], (low - start, stop - high), "edge")
                    span = slice(int(rows[0]), int(rows[-1]))
                    shares.append(csr_array((data[span], indices[span], rows - rows[0]), shape))
            if len(shares) == 1:
                yield Counts(cells[start:stop], genes, shares[0])
            else:
                yield blocks.block(_total(shares, shape), cells[start:stop], genes, source)


def _total(shares: list[csr_array], shape: tuple[int, int]) -> csr_array:
    """Lay each row's shares end to end: their sum, at a cost that does not grow with their number."""
    if not shares:
        return csr_array(shape, dtype=np.float32)
    woven = vstack(shares, "csr")[np.arange(len(shares) * shape[0]).reshape(len(shares), -1).T.ravel()]
    return csr_array((woven.data, woven.indices, woven.indptr[:: len(shares)].copy()), shape)
