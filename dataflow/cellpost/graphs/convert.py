"""Write a partitioned input as a Parquet data set."""

import pyarrow as pa
from dask.delayed import delayed

from cellpost.graphs.compute import compute
from cellpost.graphs.dataset import Dataset
from cellpost_io.counts import Counts
from cellpost_io.readers import converted
from cellpost_io.storage import Location


def write(data: Dataset, folder: Location) -> None:
    parts = [delayed(_write_part)(data.node, folder, i) for i in range(data.partitions)]
    compute(delayed(_finish)(data.node, folder, parts), "Writing", parts)


def _write_part(data: Dataset, folder: Location, index: int) -> pa.Table:
    metadata, cells = data.read(index)
    ids, genes = (column.combine_chunks() for column in (metadata["cell"], data.gene_metadata["gene"]))
    converted.write_part(folder, index, Counts(ids, genes, cells.counts, cells.corrected))
    return metadata


def _finish(data: Dataset, folder: Location, metadata: list[pa.Table]) -> None:
    cells = pa.concat_tables(metadata)
    converted.finish(folder, genes=data.gene_metadata, cells=cells, parts=data.partitions, readouts=data.readouts)
