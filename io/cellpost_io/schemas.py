"""The tables of a result. Only column types that R reads exactly are written."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

FORMAT_VERSION = 1
RUN_KEY = b"cellpost.run"
"""The schema metadata that marks every file of a result with the run that wrote it."""

POSTERIOR = ("estimate", "sd", "lower", "upper")


def expression_table(cells: pa.Array, genes: pa.Array, values: Mapping[str, NDArray[Any]]) -> pa.Table:
    """Matrices of cells by genes as a tidy table: a row for every gene, cell by cell."""
    rows, columns = np.arange(len(cells), dtype=np.int32), np.arange(len(genes), dtype=np.int32)
    table = {
        "cell": pa.DictionaryArray.from_arrays(pa.array(np.repeat(rows, len(genes))), cells, safe=False),
        "gene": pa.DictionaryArray.from_arrays(pa.array(np.tile(columns, len(cells))), genes, safe=False),
    }
    for name, matrix in values.items():
        kind = np.float32 if name == "raw" or name in POSTERIOR else matrix.dtype
        table[name] = pa.array(np.ravel(matrix.astype(kind, copy=False)))
    return pa.table(table)


def annotated(metadata: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Ids and the input's metadata, then the run's own columns. A matrix gives NAME_00, NAME_01 and so on."""
    own: dict[str, Any] = {}
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.ndim == 2:
            own |= {f"{name}_{k:02}": column for k, column in enumerate(values.T)}
        else:
            own[name] = values
    kept: dict[str, Any] = {}
    for name, values in zip(metadata.column_names, metadata.columns, strict=True):
        while name in own or name in kept:
            name = f"input_{name}"
        kept[name] = values
    return pa.table(kept | own)


def portable(table: pa.Table) -> pa.Table:
    """Users' metadata in types that R reads exactly. Whole numbers too large for a double become text."""

    def convert(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            return convert(column.cast(column.type.value_type))
        if pa.types.is_integer(column.type):
            largest = max(abs(bound or 0) for bound in pc.min_max(column).as_py().values())
            return column.cast(pa.int32() if largest < 2**31 else pa.float64() if largest <= 2**53 else pa.string())
        if pa.types.is_float16(column.type):
            return column.cast(pa.float32())
        if pa.types.is_floating(column.type) or pa.types.is_boolean(column.type) or pa.types.is_nested(column.type):
            return column
        return column.cast(pa.string())

    return pa.Table.from_arrays([convert(column) for column in table.columns], names=table.column_names)
