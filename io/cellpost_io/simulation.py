"""A simulated experiment with its truth, as tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellpost_io.counts import Codebook
from cellpost_io.exports.codebook import plain_table
from cellpost_io.schemas import expression_table
from cellpost_io.storage import Location


@dataclass(frozen=True)
class Batch:
    """Some of the cells."""

    cells: pa.Array
    genes: pa.Array
    """For MERFISH, all words of the codebook."""
    raw: NDArray[Any]
    """Cells by genes."""
    truth: NDArray[Any]
    expressed: NDArray[np.bool_]
    """Which genes are not blanks."""
    molecules: pa.Table | None = None

    def counts(self) -> pa.Table:
        """Long counts, with enough zeros that every cell and every gene has a row."""
        listed = self.raw > 0
        listed[0] = True
        listed[:, 0] |= ~listed.any(axis=1)
        cell, gene = np.nonzero(listed)
        count = pa.array(self.raw[listed].astype(np.int32))
        return pa.table({"cell": coded(cell, self.cells), "gene": coded(gene, self.genes), "count": count})

    def truth_table(self) -> pa.Table:
        values = {"raw": self.raw[:, self.expressed], "truth": self.truth[:, self.expressed].astype(np.float32)}
        return expression_table(self.cells, self.genes.take(np.flatnonzero(self.expressed)), values)


def coded(codes: NDArray[Any], names: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), names, safe=False)


@dataclass(frozen=True)
class Simulation:
    """A simulated experiment. The large tables are drawn when first asked for, and equal the files."""

    cells: pa.Table = field(repr=False)
    """`cell`, `label` and, for a tissue, `x` and `y`."""
    genes: list[str] = field(repr=False)
    """The genes, without blanks."""
    batches: Sequence[Callable[[], Batch]] = field(repr=False)
    book: Codebook | None = field(default=None, repr=False)
    input: Location | None = None
    """The file or folder to give to `quantify` or `impute`, if the experiment was written."""

    @property
    def labels(self) -> pa.Table:
        """`cell` and `label`."""
        return self.cells.select(["cell", "label"])

    @property
    def codebook(self) -> pa.Table | None:
        """`feat`, `codeword` and `expressed`; None for scRNA-seq."""
        return None if self.book is None else plain_table(self.book)

    @cached_property
    def _drawn(self) -> list[Batch]:
        return [draw() for draw in self.batches]

    @cached_property
    def molecules(self) -> pa.Table | None:
        """A row for each call: `cell`, `feat`, `dist` and so on. None for scRNA-seq."""
        return None if self.book is None else pa.concat_tables(batch.molecules for batch in self._drawn)

    @cached_property
    def counts(self) -> pa.Table:
        """`cell`, `gene` and `count`, as observed. For MERFISH these are totals, blanks included."""
        return pa.concat_tables(batch.counts() for batch in self._drawn)

    @cached_property
    def truth(self) -> pa.Table:
        """`cell`, `gene`, `raw` and `truth`: a row for every cell and gene, like a result's `expression`."""
        return pa.concat_tables(batch.truth_table() for batch in self._drawn)

    def matrix(self, column: Literal["raw", "truth"] = "truth") -> NDArray[np.float32]:
        """A column of `truth` as a matrix of `cells` by `genes`."""
        return np.vstack([getattr(batch, column)[:, batch.expressed] for batch in self._drawn], dtype=np.float32)
