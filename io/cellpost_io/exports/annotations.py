"""A result's tables and facts, in the shapes that AnnData stores."""

import json
import re
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost_io.exports.selection import has_position
from cellpost_io.result import Result

_FACTOR = re.compile(r"factor_\d+")


def frame(table: pa.Table) -> pd.DataFrame:
    """`obs` or `var`: the cells or genes table without its factors, indexed by id."""
    factors, columns = _factor_columns(table), dict[str, Any]()
    for name in table.column_names[1:]:
        if name not in factors:
            columns[_key(name, columns)] = _values(table[name])
    return pd.DataFrame(columns, pd.Index(table[0].to_numpy(), object), copy=False)


def cell_matrices(cells: pa.Table) -> dict[str, NDArray[Any]]:
    """`obsm`: the position as `spatial`, and `factors`."""
    wanted = {"spatial": ["x", "y"] if has_position(cells) else [], "factors": _factor_columns(cells)}
    return {key: _stacked(cells, columns) for key, columns in wanted.items() if columns}


def gene_matrices(result: Result, genes: pa.Table) -> dict[str, NDArray[Any]]:
    """`varm`: `factors`, or `factors_GROUP` where each group of cells has its own. NaN for a gene without them."""
    table = result.table("gene_factors") if "gene_factors" in result.tables else genes
    if not (columns := _factor_columns(table)):
        return {}
    groups = {"factors": table}
    if table is not genes and "group" in table.column_names:
        names = pc.unique(table["group"]).to_pylist()
        groups = {f"factors_{name}": table.filter(pc.equal(table["group"], name)) for name in names}
    matrices: dict[str, NDArray[Any]] = {}
    for name, group in groups.items():
        matrices[_key(name, matrices)] = _stacked(group.take(pc.index_in(genes["gene"], group["gene"])), columns)
    return matrices


def run_facts(result: Result) -> dict[str, Any]:
    """`uns["cellpost"]`: what names the run, and as JSON its whole manifest but for the list of files."""
    manifest = {key: value for key, value in result.manifest.items() if key not in ("parts", "tables")}
    return {key: manifest[key] for key in ("model", "run", "cellpost_version")} | {"manifest": json.dumps(manifest)}


def input_columns(table: pa.Table) -> list[str]:
    """The columns that may have come with the input. The run's own follow them, from `total` on."""
    names: list[str] = table.column_names
    return names[: names.index("total")] if "total" in names else []


def _factor_columns(table: pa.Table) -> list[str]:
    given = set(input_columns(table))
    return [name for name in table.column_names if _FACTOR.fullmatch(name) and name not in given]


def _stacked(table: pa.Table, columns: Iterable[str]) -> NDArray[Any]:
    return np.column_stack([table[name].to_numpy() for name in columns])


def _key(name: str, taken: Container[str]) -> str:
    """A name that HDF5 does not take for a path."""
    key = name.replace("/", "_")
    while key in taken or key in ("", ".", "_index"):
        key += "_"
    return key


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_nested(column.type):
        return _values(pa.chunked_array([[json.dumps(value, default=str) for value in column.to_pylist()]]))
    if pa.types.is_string(column.type) and pc.count_distinct(column).as_py() < len(column):
        return pd.Categorical(column.to_numpy())
    if pa.types.is_boolean(column.type) and column.null_count:
        return pd.array(column.to_numpy(), "boolean")
    return np.array(column)
