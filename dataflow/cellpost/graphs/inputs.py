"""Everything that a job reads."""

from dataclasses import dataclass

import pyarrow as pa

from cellpost_io.counts import Codebook, Source


@dataclass(frozen=True)
class Side:
    """A table to be joined by id, or without `table` the name of a column of the input's cell metadata."""

    name: str
    table: pa.Table | None = None


@dataclass(frozen=True)
class Inputs:
    source: Source
    codebook: Codebook | None = None
    labels: Side | None = None
    batches: Side | None = None
    cell_features: Side | None = None
    gene_features: Side | None = None
    genes: Side | None = None
    """The genes to write."""
    prior: Side | None = None
