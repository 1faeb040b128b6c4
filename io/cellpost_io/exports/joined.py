"""Add a result to the AnnData that it was made from."""

import logging
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from numpy.typing import NDArray

from cellpost_io.errors import InputError, some
from cellpost_io.exports import annotations
from cellpost_io.readers.blocks import gene_table
from cellpost_io.result import Result
from cellpost_io.schemas import POSTERIOR

log = logging.getLogger("cellpost")


def joined(data: AnnData, result: Result) -> AnnData:
    """A copy of `data` with the result's layers and annotations. Nothing that it had is changed."""
    rows = _positions(_ids(data.obs_names), result, "cell")
    columns = _positions(_gene_ids(data, result), result, "gene")
    if missing := np.count_nonzero(rows < 0):
        log.warning("%s lacks %s of the AnnData's cells; their estimates are NaN.", result.location, f"{missing:,}")
    if missing := result.shape[1] - np.count_nonzero(columns >= 0):
        log.info("%s of the result's genes are not in the AnnData's var, so they are in no layer.", f"{missing:,}")

    cells = result.cells.take(pa.array(rows, mask=rows < 0))
    genes = result.genes.take(pa.array(columns, mask=columns < 0))
    copy = data.to_memory(copy=True) if data.isbacked else data.copy()
    prefix = _prefix(POSTERIOR, copy.layers)
    if prefix:
        log.warning("The AnnData has layers with cellpost's names, which are kept. See the layer '%sestimate'.", prefix)
    for name, layer in _layers(result, rows, columns).items():
        copy.layers[prefix + name] = layer
    matrices = annotations.cell_matrices(cells)
    if "spatial" in copy.obsm:
        matrices.pop("spatial", None)
    _add(copy.obsm, matrices)
    _add(copy.varm, annotations.gene_matrices(result, genes))
    _add(copy.obs, _news(cells, copy.obs))
    _add(copy.var, _news(genes, copy.var) | {"estimated": columns >= 0})
    _add(copy.uns, {"cellpost": annotations.run_facts(result)})
    return copy


def _ids(index: pd.Index) -> pd.Index:
    return index.astype(str).str.strip()  # as the reader does


def _gene_ids(data: AnnData, result: Result) -> pd.Index:
    """The name that each row of `var` has in the result, where repeated names were made unique."""

    def unique(var: pd.DataFrame) -> NDArray[Any]:
        return np.asarray(gene_table(_ids(var.index).tolist(), "the AnnData")[0]["gene"])

    layer = result.manifest["parameters"].get("layer")
    if layer not in ("raw", "raw.X", "raw/X") or layer in data.layers or data.raw is None:
        return pd.Index(unique(data.var))
    # `var` is some of `raw.var`. Which of several genes with one name it kept, only their other columns can say.
    ours, raw = _ids(data.var_names), _ids(data.raw.var_names)
    ids, raw_ids = ours.to_numpy(object, copy=True), unique(data.raw.var)
    shared = [name for name in data.var if name in data.raw.var and data.raw.var[name].is_unique]
    for name in raw[raw.duplicated()].unique().intersection(ours):
        here, there = np.flatnonzero(ours == name), np.flatnonzero(raw == name)
        matches = (pd.Index(data.raw.var[key].iloc[there]).get_indexer(data.var[key].iloc[here]) for key in shared)
        found = next((match for match in matches if (match >= 0).all()), None)
        if found is None and len(here) != len(there):
            log.warning("raw has several genes called %r, and var does not say which it kept: left as NaN.", name)
            ids[here] = None
        else:
            ids[here] = raw_ids[there if found is None else there[found]]
    return pd.Index(ids)


def _positions(ids: pd.Index, result: Result, kind: str) -> NDArray[Any]:
    """Each id's row in the result, or -1."""
    stored = (result.cells if kind == "cell" else result.genes)[kind]
    found: NDArray[Any] = pd.Index(stored.to_numpy()).get_indexer(ids)
    if (found < 0).all():
        raise InputError(
            f"The AnnData and {result.location} share no {kind}: one has {some(ids, 3)}, the other {some(stored, 3)}. "
            "Give the AnnData that the result was made from."
        )
    return found


def _layers(result: Result, rows: NDArray[Any], columns: NDArray[Any]) -> dict[str, NDArray[Any]]:
    layers = {name: np.empty((len(rows), len(columns)), np.float32) for name in POSTERIOR}
    order = np.argsort(rows, kind="stable")
    ascending, aligned = rows[order], np.array_equal(columns, np.arange(result.shape[1]))
    for part in result.parts:
        if len(inside := order[slice(*np.searchsorted(ascending, [part.start, part.stop]))]):
            for name, values in part.matrices(POSTERIOR).items():
                chosen = values[rows[inside] - part.start]
                layers[name][inside] = chosen if aligned else np.where(columns < 0, np.nan, chosen.take(columns, 1))
    for layer in layers.values():
        layer[rows < 0] = np.nan
    return layers


def _news(table: pa.Table, had: pd.DataFrame) -> dict[str, Any]:
    """The table's columns, but for those that only repeat the input's."""
    present = {str(name) for name in had.columns} | {"x", "y"}
    repeats = [
        name
        for name in annotations.input_columns(table)[1:]
        if {name, name.removeprefix("input_"), name.removeprefix("input")} & present
        if name not in ("label", "batch") or f"input_{name}" not in table.column_names
    ]
    return {name: column.values for name, column in annotations.frame(table.drop_columns(repeats)).items()}


def _prefix(names: Sequence[str], taken: Container[str]) -> str:
    prefix = ""
    while any(prefix + name in taken for name in names):
        prefix += "cellpost_"
    return prefix


def _add(slot: Any, new: Mapping[str, Any]) -> None:
    for name, value in new.items():
        slot[_prefix([name], slot) + name] = value
