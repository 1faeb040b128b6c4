"""The part of a result that is exported."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellpost_io.errors import InputError
from cellpost_io.result import Result, read_marked
from cellpost_io.schemas import expression_table


class Selection:
    """Some cells, in their stored order, and some genes, in the order asked for. Each is taken once."""

    def __init__(self, result: Result, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None) -> None:
        self.result = result
        self.asked = {"cells": _once(cells, "cell"), "genes": _once(genes, "gene")}
        self.rows = np.sort(result.positions("cell", self.asked["cells"]))
        self.genes = result.genes.take(result.positions("gene", self.asked["genes"]))
        self.gene_names = self.genes["gene"].combine_chunks()

    @property
    def cells(self) -> pa.Table:
        return self.result.cells if self.asked["cells"] is None else self.result.cells.take(self.rows)

    def ids(self, rows: NDArray[Any]) -> pa.Array:
        """The ids of the cells at these rows of the result."""
        return self._all_ids.take(rows)

    @cached_property
    def _all_ids(self) -> pa.Array:
        file = self.result.location / "cells.parquet"
        return read_marked(file, self.result.manifest["run"], ["cell"])["cell"].combine_chunks()

    def blocks(self, columns: Sequence[str]) -> Iterator[tuple[pa.Array, dict[str, NDArray[Any]]]]:
        """For each part, cell ids and these columns as matrices of cells by genes."""
        for block in self.result.blocks(columns, **self.asked):
            yield self.ids(block.rows), block.values

    def matrices(self, column: str) -> Iterator[tuple[pa.Array, NDArray[Any]]]:
        return ((ids, values[column]) for ids, values in self.blocks([column]))

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """For each part, a tidy table."""
        return (expression_table(ids, self.gene_names, values) for ids, values in self.blocks(columns))


def _once(names: Iterable[str] | None, kind: str) -> list[str] | None:
    if names is None:
        return None
    if not (unique := list(dict.fromkeys([names] if isinstance(names, str) else map(str, names)))):
        raise InputError(f"The list of {kind}s is empty. Name at least one {kind}, or leave the list out for all.")
    return unique


def has_position(cells: pa.Table) -> bool:
    """Whether a table of cells has coordinates, and not other columns that are called `x` and `y`."""
    return all(name in cells.column_names and pa.types.is_floating(cells[name].type) for name in "xy")
