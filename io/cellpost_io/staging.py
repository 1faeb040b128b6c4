"""Sparse counts at rest between the steps of a run: Arrow IPC files with a row for each cell."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from cellpost_io.bundle import to_ipc
from cellpost_io.storage import Location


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


def write_batches(location: Location, batches: list[pa.RecordBatch], *, genes: pa.Array | None = None) -> None:
    """Store batches of one schema, with the names of their matrices' columns if those are the file's own."""
    schema = batches[0].schema
    if genes is not None:
        schema = schema.with_metadata({"genes": to_ipc(pa.table({"gene": genes})).to_pybytes()})
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(sink, schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    location.write(sink.getvalue())


def read_batches(
    location: Location, batches: Iterable[int] | None = None, *, fields: list[int] | None = None
) -> pa.RecordBatch:
    """These batches (default: all) of a file as one; the rest is not read."""
    with location.open() as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields))
        found = [reader.get_batch(i) for i in (range(reader.num_record_batches) if batches is None else batches)]
    return found[0] if len(found) == 1 else pa.concat_batches(found)


def genes_of(rows: pa.RecordBatch) -> pa.ChunkedArray:
    """The gene names that `write_batches` stored."""
    return pa.ipc.open_stream(rows.schema.metadata[b"genes"]).read_all()["gene"]
