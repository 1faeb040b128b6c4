"""An input once it is partitioned: what is known of it, and how workers get its cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray
from scipy import sparse

from cellpost.graphs.compute import compute, shared
from cellpost.graphs.model import Cells
from cellpost_io import staging
from cellpost_io.storage import Location


class Dataset:
    """A small summary of the input. Not a dataclass: Dask would walk its lists once for every task."""

    name: str
    seed: int
    work: Location
    """For scratch files, which are deleted when the run is committed."""
    cells: int
    partitions: int
    partition_cells: int
    """The cells in each partition but the last."""
    genes: list[str]
    """For MERFISH, all words in the codebook's order."""
    gene_metadata: pa.Table
    written: NDArray[Any]
    """The positions of the genes that go into `expression`."""
    gene_totals: NDArray[Any]
    gene_corrected: NDArray[Any] | None
    """Corrected calls of each gene; None where calls are not flagged."""
    gene_cells: NDArray[Any]
    """How many cells have a count of each gene."""
    readouts: pa.Table | None
    """Molecules by `gene` and `readout`, in `count`."""
    unassigned: int
    integral: bool
    largest: float
    labels: list[str]
    label_sizes: NDArray[Any]
    batches: list[str]
    gene_features: NDArray[Any] | None
    """Genes by features, standardised."""
    warnings: list[str]

    def __init__(self, **facts: Any) -> None:
        vars(self).update(facts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "node"}

    @cached_property
    def node(self) -> Delayed:
        """This data set as one task, so that a cluster sends it to each worker once."""
        return shared(self)

    compute = staticmethod(compute)

    def read(self, partition: int) -> tuple[pa.Table, Cells]:
        """A partition's ids and metadata, and its cells."""
        rows = staging.read_batches(self.work / f"partitions/{partition}.arrow")
        table = pa.table(rows.select([name for name in rows.schema.names if not name.startswith("_")]))
        side: dict[str, Any] = {
            name: np.asarray(rows[f"_{name}"]) for name in ("rank", "label", "batch") if f"_{name}" in rows.schema.names
        }
        if "_features" in rows.schema.names:
            side["features"] = np.asarray(rows["_features"].flatten()).reshape(rows.num_rows, -1)
        matrices: dict[str, Any] = {
            name: staging.unpack(rows, name, len(self.genes)) for name in ("counts", "corrected")
        }
        return table, Cells(**side, **matrices, partition=partition)

    def load(self, partition: int) -> Cells:
        return self.read(partition)[1]

    def gather(self, keep: Callable[[Cells], NDArray[np.bool_]]) -> Delayed:
        """The graph of the cells that `keep` marks in each partition, sorted by rank."""
        rule = shared(keep)
        picked: Delayed = delayed(concatenate)([delayed(_pick)(self.node, i, rule) for i in range(self.partitions)])
        return picked

    def sample(self, cells: int) -> Delayed:
        """The graph of a random sample, which does not depend on the input's order."""
        return self.gather(partial(_ranked_below, cells))


def _ranked_below(bound: int, cells: Cells) -> NDArray[np.bool_]:
    return np.asarray(cells.rank < bound)


def _pick(data: Dataset, partition: int, keep: Callable[[Cells], NDArray[np.bool_]]) -> Cells:
    cells = data.load(partition)
    return cells.take(np.flatnonzero(keep(cells)))


def concatenate(pieces: Sequence[Cells]) -> Cells:
    fields: dict[str, Any] = {}
    for name, first in vars(pieces[0]).items():
        if first is not None:
            join = partial(sparse.vstack, format="csr") if sparse.issparse(first) else np.concatenate
            fields[name] = join([getattr(piece, name) for piece in pieces])
    return Cells(**fields).take(np.argsort(fields["rank"]))
