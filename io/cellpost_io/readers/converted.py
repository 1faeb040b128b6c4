"""The data set that `cellpost convert` writes: long counts in Parquet parts, each of whole cells, in order."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from cellpost_io.counts import Counts, Source
from cellpost_io.errors import InputError
from cellpost_io.readers.blocks import checked
from cellpost_io.readers.columns import encode, whole
from cellpost_io.readers.files import reading
from cellpost_io.storage import Location

MANIFEST = "_counts.json"
FORMAT = 1
_AGAIN = "Run `cellpost convert` again."


def _part(index: int) -> str:
    return f"counts/part-{index:05}.parquet"


def write_part(folder: Location, index: int, block: Counts) -> None:
    """Write `cell`, `gene`, `count` and, if known, `corrected`. A cell without counts has one row, of 0."""
    counts = block.counts if block.counts.has_sorted_indices else block.counts.sorted_indices()
    sizes = np.diff(counts.indptr)
    empty = counts.indptr[:-1][sizes == 0]
    cell = np.repeat(np.arange(len(sizes), dtype=np.int32), np.maximum(sizes, 1))
    gene = np.insert(counts.indices.astype(np.int32, copy=False), empty, 0)
    columns = {
        "cell": pa.DictionaryArray.from_arrays(cell, block.cells),
        "gene": pa.DictionaryArray.from_arrays(gene, block.genes),
        "count": pa.array(np.insert(counts.data.astype(np.float32, copy=False), empty, 0)),
    }
    if block.corrected is not None:
        # Adding to a matrix of ones lines the corrected calls up with the entries of `counts`.
        ones = csr_array((np.ones(counts.nnz), counts.indices, counts.indptr), counts.shape)
        lined_up = ones + block.corrected
        lined_up.sort_indices()
        columns["corrected"] = pa.array(np.insert((lined_up.data - 1).astype(np.float32), empty, 0))
    _write(folder / _part(index), pa.table(columns), plain=True)


def finish(folder: Location, *, genes: pa.Table, cells: pa.Table, parts: int, readouts: pa.Table | None) -> None:
    """Write the tables of genes, cells and readouts, and last the manifest that makes the data set readable."""
    tables = {"genes.parquet": genes, "cells.parquet": cells} | (
        {} if readouts is None else {"readouts.parquet": readouts}
    )
    for name, table in tables.items():
        _write(folder / name, table)
    stored = folder.files(recursive=True)
    sizes = {name: stored[folder / name].size for name in [*map(_part, range(parts)), *tables]}
    (folder / MANIFEST).write(json.dumps({"format": FORMAT, "parts": parts, "bytes": sizes}, indent=1).encode())


def _write(file: Location, table: pa.Table, *, plain: bool = False) -> None:
    """With `plain`, other programs see ids as strings, not as dictionaries."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, max(1, len(table)), compression="zstd", store_schema=not plain, write_page_checksum=True
    )
    file.write(sink.getvalue())


def is_converted(folder: Location, files: Collection[Location]) -> bool:
    """Whether this is such a data set, finished or not."""
    return (folder / MANIFEST).exists() or any(
        file.parent == folder / "counts" and file.name.startswith("part-") for file in files
    )


def open_converted(folder: Location) -> Source:
    if not (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} is an unfinished conversion: it has no {MANIFEST}. {_AGAIN} If another program wrote these "
            f"parts, give {folder / 'counts'}."
        )
    with reading(folder / MANIFEST, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read().to_pybytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder} is in format {manifest['format']}, and this cellpost reads up to {FORMAT}. Upgrade it."
            )
        sizes, parts = manifest["bytes"], manifest["parts"]
    stored = folder.files(recursive=True)
    for name, size in sizes.items():
        if folder / name not in stored or stored[folder / name].size != size:
            raise InputError(f"{folder / name} is missing, truncated or changed since it was written. {_AGAIN}")
    genes = _load(folder / "genes.parquet")
    readouts = folder / "readouts.parquet" if "readouts.parquet" in sizes else None
    names = whole(genes["gene"]).cast(pa.string())
    pieces = [partial(_read, folder / _part(index), names, None if index else readouts) for index in range(parts)]
    files = [folder / name for name in (MANIFEST, *sizes)]
    cells = partial(_load, folder / "cells.parquet")
    return Source(str(folder), f"converted counts of {len(genes):,} genes", pieces, files, genes, cells, ordered=True)


def _load(file: Location, coded: list[str] | None = None) -> pa.Table:
    with reading(file), file.open() as stored:
        return pq.ParquetFile(stored, read_dictionary=coded, page_checksum_verification=True).read(use_threads=False)


def _read(file: Location, genes: pa.Array, readouts: Location | None) -> Iterator[Counts]:
    table = _load(file, ["cell", "gene"])
    (cell, cells), (gene, named) = (encode(table[name], file, name) for name in ("cell", "gene"))
    position = pc.index_in(named, value_set=genes)
    if position.null_count:
        raise InputError(f"{file} has genes that genes.parquet lacks, so it is from another conversion. {_AGAIN}")
    indptr = np.flatnonzero(np.concatenate([[len(cell) > 0], cell[1:] != cell[:-1], [True]])).astype(np.int32)
    cells, indices = cells.take(cell[indptr[:-1]]), np.asarray(position).take(gene)
    counts, *corrected = (
        checked(csr_array((np.asarray(column).copy(), indices, indptr), (len(cells), len(genes))), cells, genes, file)
        for column in table.columns[2:]
    )
    yield Counts(cells, genes, counts, corrected[0] if corrected else None, _load(readouts) if readouts else None)
