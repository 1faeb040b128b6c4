"""Put the cells of one or more results into the groups that a user names."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost.api.inputs import side
from cellpost.api.results import Result
from cellpost.graphs import join
from cellpost.graphs.inputs import Side
from cellpost_io.errors import InputError, some
from cellpost_io.readers import read_labels
from cellpost_io.storage import Location

log = logging.getLogger("cellpost")


def assign_groups(results: list[Result], groups: Any, *, without_empty: bool) -> tuple[list[str], list[NDArray[Any]]]:
    """The sorted labels, and for each result its cells' positions among them: -1 for a cell that takes no part."""
    sides, named = _sides(results, groups)
    found = []
    for result, given in zip(results, sides, strict=True):
        warnings: list[str] = []
        names, codes = join.groups(result.cells, given, warnings)
        if given.table is None and (codes < 0).any():
            lacking = result.cells["cell"].filter(codes < 0)
            warnings.append(f"{len(lacking):,} cells have no {given.name!r}: {some(lacking)}.")
        if without_empty and (empty := (np.asarray(result.cells["total"]) == 0) & (codes >= 0)).any():
            warnings.append(f"{empty.sum():,} cells have no counts: {some(result.cells['cell'].filter(empty))}.")
            codes = np.where(empty, -1, codes)
        for warning in warnings:
            log.warning("In %s, some cells are left out. %s", result.location, warning)
        found.append((names, codes))

    labels = sorted({names[code] for names, codes in found for code in np.unique(codes[codes >= 0])})
    if missing := sorted(set(named).union(*(names for names, _ in found)) - set(labels)):
        raise InputError(f"{sides[0].name}: no usable cell has the label {some(missing)}. Mend the ids, or remove it.")
    if len(labels) < 2:
        raise InputError(f"{sides[0].name} gives only the group {some(labels)}. Label at least two groups of cells.")
    place = {label: index for index, label in enumerate(labels)}
    return labels, [np.array([*map(place.get, names), -1])[codes] for names, codes in found]


def _sides(results: list[Result], groups: Any) -> tuple[list[Side], list[str]]:
    """Each result's labels, and all labels that a table names."""
    if isinstance(groups, str) and not Location.of(groups).info().is_file:
        if groups != "result" or groups in results[0].cells.column_names:
            return [Side(groups)] * len(results), []
        names = [result.location.name for result in results]
        names = names if len(set(names)) == len(names) else [str(result.location) for result in results]
        tables = [
            result.cells.select(["cell"]).append_column("label", pa.repeat(name, result.shape[0]))
            for result, name in zip(results, names, strict=True)
        ]
        return [Side("--groups result", table) for table in tables], []
    given = side(groups, "groups", read_labels)
    if given is None or given.table is None:
        raise InputError("No groups are given. Give a table of cell and label.")
    tables = _by_result(results, given.table, given.name)
    return [Side(given.name, table) for table in tables], pc.unique(given.table["label"]).to_pylist()


def _by_result(results: list[Result], table: pa.Table, source: str) -> list[pa.Table]:
    if "result" not in table.column_names:
        if len(results) > 1:
            raise InputError(
                f"{source} has no column 'result', and cell ids may repeat between results. "
                f"Add it, with the folder of each cell: {some([result.location.name for result in results])}."
            )
        return [table]
    owners: list[list[str]] = [[] for _ in results]
    for name in pc.unique(table["result"]).to_pylist():
        exact = [i for i, result in enumerate(results) if name and result.location == Location.of(name)]
        ending = [i for i, result in enumerate(results) if str(result.location).endswith(f"/{name.strip('/')}")]
        if len(matches := exact or ending) != 1:
            raise InputError(
                f"{source} names the result {name!r}, which fits {len(matches) or 'none'} of those given: "
                f"{some([result.location for result in results])}. Write each as its path, or its folder's name."
            )
        owners[matches[0]].append(name)
    for result, names in zip(results, owners, strict=True):
        if len(names) != 1:
            fault = f"names {result.location} in several ways, {some(names)}" if names else f"lacks {result.location}"
            raise InputError(f"{source} {fault}. List the cells of every result under one name.")
    return [table.filter(pc.equal(table["result"], names[0])) for names in owners]
