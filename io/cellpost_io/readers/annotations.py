"""The small tables that go with counts: labels, features, gene lists, error rates and priors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost_io.errors import InputError, some
from cellpost_io.readers import names
from cellpost_io.readers.columns import among, as_numbers, as_text, is_number, whole
from cellpost_io.readers.files import reading
from cellpost_io.readers.matrix import dense
from cellpost_io.readers.tables import Table, is_path

_LABEL = ("label", "labels", "group", "batch", "celltype", "cluster", "condition", "type")


def read_labels(source: Any) -> pa.Table:
    """Read `cell`, `label` and, if present, `result`, as text, from a path, a table or a mapping of cell to label.

    Cells with an empty or missing label are left out. Rows may repeat, but may not disagree.
    """
    if isinstance(source, Mapping) and not any(np.ndim(value) for value in source.values()):
        labels = ["" if _is_missing(label) else str(label) for label in source.values()]
        source = pa.table({"cell": pa.array(map(str, source), pa.string()), "label": pa.array(labels, pa.string())})
    table = Table.of(source, (*names.CELL, *_LABEL, "result"), name="the labels")
    cell, result = table.find(*names.CELL), table.find("result")
    if cell is None:
        cell = table.find("", "id", "index", "unnamed0")
    others = [i for i, name in enumerate(table.columns) if name and i not in (cell, result)]
    label = table.find("label", "labels")
    if label is None and len(candidates := [i for i in others if len(others) == 1 or table.keywords[i] in _LABEL]) == 1:
        label = candidates[0]
    if cell is None or label is None:
        raise InputError(
            f"{table.name} has the columns {some(table.columns)}. Labels need a header with 'cell' and 'label'."
        )
    wanted = {"cell": cell, "label": label} | ({} if result is None else {"result": result})
    stored = dict(zip(wanted, table.read(list(wanted.values())).columns, strict=True))
    with reading(table.name):
        if pa.types.is_floating(stored["label"].type):
            stored["label"] = pa.array(np.asarray(stored["label"]), from_pandas=True).cast(pa.string())
        labels = pa.table({role: _text(column, table, wanted[role]) for role, column in stored.items()})
    labels = labels.filter(pc.not_equal(labels["label"], ""))
    if not len(labels):
        raise InputError(f"{table.name} gives no cell a label. Fill in the column {table.columns[label]!r}.")
    return _once_each(labels, [role for role in wanted if role != "label"], table.name)


def read_features(source: Any, key: str) -> pa.Table:
    """Read `key` ("gene" or "cell") and columns of finite float64. Gene features may also have samples in rows."""
    words = names.GENE if key == "gene" else names.CELL
    table = Table.of(source, (*words, "sample"), name=f"the {key} features")
    by_sample = key == "gene" and table.keywords[0] in ("sample", "samples", "sampleid")
    column = 0 if by_sample else table.find(*words, "", "id", "name", "index", "unnamed0")
    if column is None:
        raise InputError(
            f"{table.name} has the columns {some(table.columns)}. {key.capitalize()} features need a column {key!r}"
            + (" (or 'sample', with a column for each gene)" if key == "gene" else "")
            + ", then columns of numbers."
        )
    numbers = [i for i, name in enumerate(table.columns) if i != column and name]
    if texts := [table.columns[i] for i in numbers if table.first.holds_text(i)]:
        raise InputError(
            f"{table.name} has text in {some(texts)}. Features are numbers: remove or encode such columns."
        )
    if not numbers:
        raise InputError(f"{table.name} has no features. Add columns of numbers after {key!r}.")
    stored = table.read([column], numbers)
    ids, headings = _text(stored.column(0), table, column), [table.columns[i] for i in numbers]
    values = dense(stored.remove_column(0)).astype(np.float64)
    if not np.isfinite(values).all():
        row, feature = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{table.name}: {ids[row].as_py()!r} has a missing or infinite value for {headings[feature]!r}. "
            "Fill it in or remove the row."
        )
    if by_sample:
        ids, headings, values = pa.array(headings, pa.string()), ids.to_pylist(), values.T
    if len({key, *headings}) <= len(headings):
        raise InputError(f"{table.name} has two features of the same name. Give each its own.")
    return _once_each(pa.table([ids, *values.T], [key, *headings]), [key], table.name)


def read_gene_list(source: Any, *, key: str = "gene") -> list[str]:
    """Read gene (or cell) names, each once and in order: a list, a file with one a line, or a table's column `key`."""
    words = (*(names.GENE if key == "gene" else names.CELL), "name")
    if not is_path(source) and not hasattr(source, "columns"):
        genes = [str(gene) for gene in source]
    else:
        table = Table.of(source, words, header=False, name=f"the {key} list")
        column = table.find(*words)
        if column is None and len(table.columns) == 2 and table.first.first_values(1)[:1] == ["x"]:
            return read_gene_list(table.read([1]).column(0).to_pylist()[1:], key=key)  # as R's write.csv saves a vector
        if column is None and len(table.columns) > 1:
            raise InputError(f"{table.name} has several columns and none called {key!r}. Put one name on each line.")
        genes = _text(table.read([column or 0]).column(0), table, column or 0).to_pylist()
    if not any(genes):
        raise InputError(f"The {key} list is empty. Name at least one {key}.")
    return list(dict.fromkeys(filter(None, genes)))


def read_error_rates(source: Any) -> NDArray[np.float64]:
    """Read `pos`, `p0` (a 0 read as 1) and `p1` (a 1 read as 0) into two rows, p0 and p1, by bit."""
    table = Table.of(source, ("pos", "p0", "p1"), name="the error rates")
    wanted = _require(table, {"p0": ("p0",), "p1": ("p1",)}, "Error rates need 'pos', 'p0' and 'p1'")
    position = table.find("pos", "bit", "position")
    values = dense(table.read([], wanted if position is None else [*wanted, position])).astype(np.float64).T
    if position is not None:
        values = values[:, np.argsort(values[2])]
        if values[2, 0] not in (0, 1) or (np.diff(values[2]) != 1).any():
            raise InputError(f"{table.name}: 'pos' skips or repeats a bit. List each bit once, counting from 0.")
    rates = np.ascontiguousarray(values[:2])
    if not (valid := (rates >= 0) & (rates < 1)).all():
        kind, bit = np.argwhere(~valid)[0]
        raise InputError(
            f"{table.name}: p{kind} of bit {bit} is {rates[kind, bit]:g}. Give probabilities from 0 to below 1."
        )
    return rates


def read_prior(source: Any) -> pa.Table:
    """Read `gene`, `label` (null: every cell), `mean` and `dispersion` (null: not given)."""
    table = Table.of(source, (*names.GENE, "mean", "label", "dispersion"), name="the prior")
    gene, mean = _require(table, {"gene": names.GENE, "mean": ("mean",)}, "A prior needs 'gene' and 'mean'")
    label, dispersion = table.find("label"), table.find("dispersion")
    ids, numbers = (
        [first] if second is None else [first, second] for first, second in ((gene, label), (mean, dispersion))
    )
    stored = table.read(ids, numbers)
    genes = _text(stored.column(0), table, gene)
    labels = pa.repeat("", len(stored)) if label is None else _text(stored.column(1), table, label)
    columns = {"gene": genes, "label": labels, "mean": None, "dispersion": pa.nulls(len(stored), pa.float64())}
    for name, column in zip(("mean", "dispersion"), stored.columns[len(ids) :], strict=False):
        with reading(table.name):
            values = as_numbers(column).astype(np.float64)
        if (bad := (values < 0) | np.isinf(values) | (np.isnan(values) & (name == "mean"))).any():
            row = int(bad.argmax())
            raise InputError(
                f"{table.name}: {genes[row].as_py()!r} has the {name} {values[row]:g}. Give a number of at least 0."
            )
        columns[name] = pa.array(values, from_pandas=True)
    prior = _once_each(pa.table(columns), ["gene", "label"], table.name)
    unlabelled = pc.equal(prior["label"], "")
    return prior.set_column(1, "label", pc.if_else(unlabelled, None, prior["label"]))


def _is_missing(label: object) -> bool:
    return label is None or (isinstance(label, float | np.floating) and bool(np.isnan(label)))


def _require(table: Table, wanted: Mapping[str, Sequence[str]], needed: str) -> list[int]:
    found = [column for words in wanted.values() if (column := table.find(*words)) is not None]
    if len(found) < len(wanted):
        raise InputError(f"{table.name} has the columns {some(table.columns)}. {needed} in the header.")
    return found


def _text(column: pa.ChunkedArray, table: Table, position: int) -> pa.Array:
    return as_text(column, table.name, table.columns[position]).fill_null("")


def _once_each(table: pa.Table, keys: Sequence[str], source: str) -> pa.Table:
    """Keep the first of rows that repeat; refuse rows that have no id, or that share one and disagree."""
    if among(table[keys[0]], [""]).any():
        raise InputError(f"{source}: a row has no {keys[0]}. Fill it in or remove the row.")
    joined = whole(pc.binary_join_element_wise(*(table[key] for key in keys), "\0")).dictionary_encode()
    if len(joined.dictionary) == len(table):
        return table
    _, first, group = np.unique(np.asarray(joined.indices), return_index=True, return_inverse=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = np.asarray(column if is_number(column.type) else whole(column).dictionary_encode().indices)
        theirs = values[first[group]]
        if (differs := (values != theirs) & ~(np.isnan(values) & np.isnan(theirs))).any():
            row = int(differs.argmax())
            raise InputError(
                f"{source}: {keys[0]} {table[keys[0]][row].as_py()!r} is listed twice, with {name!r} as "
                f"{column[first[group[row]]].as_py()!r} and as {column[row].as_py()!r}. Keep one of the rows."
            )
    return table.take(first)
