"""Sparse counts at rest between the steps of a run: Arrow IPC streams with a row for each cell."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from cellpost_io.bundle import to_ipc
from cellpost_io.storage import Location

Span = tuple[int, int, int]
"""Where a file's first batch starts, and where the wanted ones start and stop."""


def pack(cells: pa.RecordBatch, matrices: Mapping[str, csr_array | None]) -> pa.RecordBatch:
    """Append each matrix's rows to the cells, as lists of genes and of values."""
    for name, matrix in matrices.items():
        if matrix is not None:
            offsets = pa.array(matrix.indptr.astype(np.int32, copy=False))
            for part, values in (("gene", matrix.indices.astype(np.int32, copy=False)), ("value", matrix.data)):
                cells = cells.append_column(f"_{name}_{part}", pa.ListArray.from_arrays(offsets, pa.array(values)))
    return cells


def unpack(rows: pa.RecordBatch, name: str, genes: int) -> csr_array | None:
    """The matrix that `pack` stored under this name, if any."""
    if f"_{name}_gene" not in rows.schema.names:
        return None
    gene, value = rows[f"_{name}_gene"], rows[f"_{name}_value"]
    offsets = np.asarray(gene.offsets)
    parts = np.asarray(value.flatten()).copy(), np.asarray(gene.flatten()).copy(), offsets - offsets[0]
    return csr_array(parts, shape=(rows.num_rows, genes))


def write_batches(location: Location, batches: list[pa.RecordBatch], *, genes: pa.Array | None = None) -> list[int]:
    """Store batches of one schema, with the names of their matrices' columns if those are the file's own.

    Returns the offset of each batch, and of the end of the last.
    """
    schema = batches[0].schema
    if genes is not None:
        schema = schema.with_metadata({"genes": to_ipc(pa.table({"gene": genes})).to_pybytes()})
    sink, offsets = pa.BufferOutputStream(), [schema.serialize().size]
    with pa.ipc.new_stream(
        sink, schema, options=pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
            offsets.append(sink.tell())
    location.write(sink.getvalue())
    return offsets


def read_batches(location: Location, span: Span | None = None) -> pa.RecordBatch:
    """Some batches (default: all) of a file as one. However many they are, a bucket gets at most two reads."""
    with location.open() as file:
        if span is None:
            content = file.read_buffer()
        else:
            header, start, stop = span
            content = file.read_at(header, 0) + file.read_at(stop - start, start)
    found = list(pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)))
    return found[0] if len(found) == 1 else pa.concat_batches(found)


def genes_of(rows: pa.RecordBatch) -> pa.ChunkedArray:
    """The gene names that `write_batches` stored."""
    return pa.ipc.open_stream(rows.schema.metadata[b"genes"]).read_all()["gene"]
