"""What a model supplies to the one path that partitions, writes and resumes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa
from dask.delayed import Delayed
from numpy.typing import NDArray
from scipy.sparse import csr_array

if TYPE_CHECKING:
    from cellpost.graphs.dataset import Dataset

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Cells:
    """Some cells with their counts: a partition, or a sample gathered from all partitions."""

    rank: NDArray[Any]
    """Each cell's place in a seeded shuffle of all ids. It picks samples and keys the cell's random stream."""
    counts: csr_array
    """Cells by all genes (for MERFISH, all words in the codebook's order), float32, with sorted indices."""
    corrected: csr_array | None = None
    label: NDArray[Any] | None = None
    """Index into `Dataset.labels`; -1 for a cell without one."""
    batch: NDArray[Any] | None = None
    """Index into `Dataset.batches`; -1 for a cell without one."""
    features: NDArray[Any] | None = None
    """Cells by features, standardised; 0 for a cell without them."""
    partition: int | None = None

    def __len__(self) -> int:
        return len(self.rank)

    def take(self, rows: NDArray[Any]) -> Cells:
        """The cells at these positions."""
        parts = {name: value[rows] for name, value in vars(self).items() if name != "partition" and value is not None}
        return Cells(**parts)


@dataclass(frozen=True)
class Fit:
    """What the cells share. It is stored once made, so that a resumed run does not fit again."""

    arrays: Columns = field(default_factory=dict)
    """What `Model.estimator` needs; dropped when the run ends."""
    genes: Columns = field(default_factory=dict)
    """Columns for `genes.parquet`, one value for each of the data set's genes."""
    tables: dict[str, pa.Table] = field(default_factory=dict)
    """Kept in the result as `model/NAME.parquet`."""
    summary: dict[str, Any] = field(default_factory=dict)
    """Kept in the manifest under `fit`; plain JSON."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the closing summary."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Estimates:
    """A partition's posteriors."""

    expression: Columns
    """Cells by written genes: `estimate`, `sd`, `lower`, `upper`, then the model's own; float32, int32 or bool."""
    cells: Columns = field(default_factory=dict)
    """Columns for `cells.parquet`. A matrix called NAME becomes NAME_00, NAME_01 and so on."""


class Model(Protocol):
    """A model with its settings. It is pickled to workers, so it holds nothing large."""

    def memory(self, data: Dataset) -> int:
        """Bytes that the hungriest task needs."""

    def fit(self, data: Dataset) -> Delayed:
        """The graph of a `Fit`."""

    def estimator(self, fit: Fit, data: Dataset) -> Callable[[Cells], Estimates]:
        """Prepare, once and on a worker, the function that is mapped over the partitions."""
