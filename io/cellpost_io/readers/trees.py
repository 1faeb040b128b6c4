"""HDF5 files and Zarr stores, and matrices in them, read by slices."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellpost_io.counts import Counts
from cellpost_io.errors import InputError, some
from cellpost_io.readers import blocks
from cellpost_io.readers.files import is_compressed, kind_of, reading
from cellpost_io.readers.regroup import among_genes, by_cell
from cellpost_io.storage import Location

_LOST = (
    "lacks a chunk of its sparse matrix, which would be read as zeros. Copy the store again; or, if the matrix "
    "holds long runs of explicit zeros, write it again after eliminate_zeros()."
)


@contextmanager
def opened(place: Location) -> Iterator[Any]:
    """The root group. h5py and zarr report damage with errors of many kinds, all taken here as the file's."""
    with reading(place, KeyError, ValueError, RuntimeError), ExitStack() as stack:
        if place.is_folder():
            listed = partial(_keys, place)
            yield _zarr(place.address if place.is_local else _Objects(lambda key: (place / key).read(), listed))
            return
        if is_compressed(place):
            raise InputError(f"{place} is compressed as a whole, so it cannot be read by slices. Unpack it first.")
        stored: Any = place.address if place.is_local else stack.enter_context(io.BufferedReader(place.open(), 1 << 20))
        if kind_of(place) == "zip":
            yield _zarr(_zipped(stack.enter_context(zipfile.ZipFile(stored)), place))
            return
        import h5py

        yield stack.enter_context(h5py.File(stored, "r"))


def _keys(folder: Location) -> list[str]:
    return [file.address[len(folder.address) + 1 :] for file in folder.files(recursive=True)]


class _Objects(Mapping[str, Any]):
    """Stored objects as zarr's in-memory store expects them, so that buckets need no second client."""

    def __init__(self, read: Callable[[str], Any], keys: Callable[[], Iterable[str]]) -> None:
        self._read, self._keys = read, keys

    def __getitem__(self, key: str) -> Any:
        from zarr.buffer.cpu import Buffer

        try:
            return Buffer.from_bytes(self._read(key))
        except FileNotFoundError:
            raise KeyError(key) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys())

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _zipped(archive: zipfile.ZipFile, place: Location) -> _Objects:
    members = [name for name in archive.namelist() if not name.endswith("/")]
    roots = [name for name in members if name.rpartition("/")[2] in (".zgroup", "zarr.json")]
    if not roots:
        raise InputError(
            f"{place} is a zip archive of {some(members, 3)}, not a Zarr store. Unpack it and give what it holds."
        )
    top = "".join(min(roots, key=lambda name: name.count("/")).rpartition("/")[:2])
    keys = [name.removeprefix(top) for name in members if name.startswith(top)]
    return _Objects(lambda key: archive.read(top + key), lambda: keys)


def _zarr(store: Any) -> Any:
    import zarr

    store = store if isinstance(store, str) else zarr.storage.MemoryStore(store, read_only=True)
    return zarr.open_group(store, mode="r", use_consolidated=False)


def matrix_pieces(
    place: Location,
    element: Any,
    cells: pa.Array,
    genes: pa.Array,
    *,
    by_gene: bool = False,
    kept: NDArray[np.bool_] | None = None,
) -> list[partial[Iterator[Counts]]]:
    """Pieces for a dense array, or a group of `data`, `indices` and `indptr`. `kept` picks `genes` from its columns."""
    major, width = (len(genes), len(cells)) if by_gene else (len(cells), len(genes) if kept is None else len(kept))
    if hasattr(element, "dtype"):
        fits, indptr = element.shape == (major, width), np.arange(major + 1) * width
    else:
        indptr = np.asarray(element["indptr"][:], np.int64)
        fits = len(indptr) == major + 1 and (np.diff(indptr) >= 0).all() and indptr[-1] <= element["data"].shape[0]
    if not fits:
        raise InputError(
            f"{place}: the matrix does not fit its {len(cells):,} cells and {len(genes):,} genes. Write the file again."
        )
    rows = partial(_rows, place, element.name, width, _lacks_chunks(place, element, indptr))
    if by_gene:
        return [partial(_read_by_gene, partial(rows, 0, indptr), cells, genes, place)]
    return [
        partial(
            _read,
            partial(rows, start, indptr[start : stop + 1]),
            pa.concat_arrays([cells[start:stop]]),
            genes,
            kept,
            place,
        )
        for start, stop in blocks.row_ranges(indptr, blocks.PIECE)
    ]


def _lacks_chunks(place: Location, element: Any, indptr: NDArray[np.int64]) -> bool:
    """Zarr stores no chunk of zeros, and so reads a lost one as zeros. Refuse a sparse matrix where that shows."""
    if hasattr(element, "dtype") or not hasattr(element["data"], "nchunks"):
        return False
    arrays = {name: element[name] for name in ("data", "indices", "indptr")}
    lacking = {name for name, array in arrays.items() if array.size and array.nchunks_initialized < array.nchunks}
    if "data" in lacking or ("indptr" in lacking and indptr[-1] != arrays["data"].size):
        raise InputError(f"{place} {_LOST}")
    return bool(lacking)


def _rows(
    place: Location, path: str, width: int, lacks_chunks: bool, first: int, indptr: NDArray[np.int64]
) -> Iterator[tuple[int, csr_array]]:
    """Runs of stored rows from row `first` on, each with its distance from there."""
    with opened(place) as root:
        element = root[path.lstrip("/")]
        for start, stop in blocks.row_ranges(indptr, blocks.BLOCK):
            if hasattr(element, "dtype"):
                yield start, blocks.sparse(element[first + start : first + stop])
                continue
            entries = slice(int(indptr[start]), int(indptr[stop]))
            data, indices = element["data"][entries], element["indices"][entries]
            if len(indices) and not 0 <= indices.min() <= indices.max() < width:
                raise ValueError("an index lies outside the matrix")
            pointers = (indptr[start : stop + 1] - indptr[start]).astype(np.int32)
            matrix = csr_array((data, indices.astype(np.int32, copy=False), pointers), (stop - start, width))
            # Zeros in place of lost indices or pointers make a row name the same column again.
            if lacks_chunks and not matrix.sorted_indices().has_canonical_format:
                raise InputError(f"{place} {_LOST}")
            yield start, matrix


_Rows = Callable[[], Iterator[tuple[int, csr_array]]]


def _read(
    rows: _Rows, cells: pa.Array, genes: pa.Array, kept: NDArray[np.bool_] | None, place: Location
) -> Iterator[Counts]:
    for start, matrix in rows():
        matrix = matrix if kept is None else matrix[:, kept]
        yield blocks.block(matrix, cells[start : start + matrix.shape[0]], genes, place)


def _read_by_gene(rows: _Rows, cells: pa.Array, genes: pa.Array, place: Location) -> Iterator[Counts]:
    parts = (among_genes(matrix.T.tocsr(), start, len(genes)) for start, matrix in rows())
    return by_cell(parts, cells, genes, place)
