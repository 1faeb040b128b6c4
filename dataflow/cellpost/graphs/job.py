"""The graph that all four models share: fit what cells share, map over partitions, commit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed

from cellpost.graphs.compute import compute, shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells, Estimates, Fit, Model
from cellpost_io import bundle
from cellpost_io.bundle import Bundle
from cellpost_io.errors import InputError
from cellpost_io.schemas import annotated, expression_table, portable
from cellpost_io.storage import Location
from cellpost_io.store import Entry, Store

Validation = Callable[[Dataset], Delayed]


def run(model: Model, data: Dataset, store: Store, validation: Validation | None, facts: Bundle) -> None:
    """Write a result. Every step leaves a checkpoint, so any task may run twice and a second run resumes."""
    fit = _once(data.work / "fit.npz", lambda: delayed(_fields)(model.fit(data)))
    held_out = validation and _once(data.work / "validation.npz", lambda: validation(data))
    estimator = delayed(_begin)(shared(model), fit, data.node, shared(store))
    parts = [delayed(_write_part)(estimator, data.node, i) for i in range(data.partitions)]
    commit = delayed(_commit)(parts, fit, held_out, data.node, shared((store, facts)))
    compute(commit, "Fitting and estimating", parts)


def _fields(fit: Fit) -> Bundle:
    return vars(fit)


def _once(checkpoint: Location, graph: Callable[[], Delayed]) -> Delayed:
    """The graph of a bundle, unless an earlier attempt stored it."""
    node: Delayed = delayed(_restore)(checkpoint) if checkpoint.exists() else delayed(_keep)(checkpoint, graph())
    return node


def _keep(checkpoint: Location, value: Bundle) -> Bundle:
    bundle.save(checkpoint, value)
    return _restore(checkpoint)  # so that a first run and a resumed one go on from the very same values


def _restore(checkpoint: Location) -> Bundle:
    if (value := bundle.load(checkpoint)) is None:
        checkpoint.delete()
        raise InputError(f"The checkpoint {checkpoint} was damaged. Run the same command again to redo that step.")
    return value


def _begin(model: Model, fit: Bundle, data: Dataset, store: Store) -> tuple[Callable[[Cells], Estimates], Store]:
    """Nothing can refuse the run once the fit stands, so only now does an old result give way."""
    estimator = model.estimator(Fit(**fit), data)
    store.claim()
    return estimator, store


def _write_part(begun: tuple[Callable[[Cells], Estimates], Store], data: Dataset, index: int) -> Entry:
    estimator, store = begun
    receipt = bundle.load(_receipt(data, index))
    if receipt is None or not store.intact(receipt["entry"]):
        metadata, cells = data.read(index)
        estimates = estimator(cells)
        raw = cells.counts if len(data.written) == len(data.genes) else cells.counts[:, data.written]
        genes = data.gene_metadata["gene"].combine_chunks().take(data.written)
        table = expression_table(
            metadata["cell"].combine_chunks(), genes, {"raw": raw.toarray()} | estimates.expression
        )
        receipt = {
            "entry": store.write_part(index, table, len(cells)),
            "columns": {field.name: np.dtype(field.type.to_pandas_dtype()).name for field in list(table.schema)[2:]},
            "cells": annotated(metadata, _cell_columns(cells, data, raw) | estimates.cells),
            "total_estimate": estimates.expression["estimate"].sum(axis=0, dtype=np.float64),
        }
        bundle.save(_receipt(data, index), receipt)
    return dict(receipt["entry"])


def _receipt(data: Dataset, index: int) -> Location:
    return data.work / f"parts/{index}.npz"


def _cell_columns(cells: Cells, data: Dataset, raw: Any) -> dict[str, Any]:
    columns = {}
    for name, codes, names in (("label", cells.label, data.labels), ("batch", cells.batch, data.batches)):
        if codes is not None:
            columns[name] = pa.array(names, pa.string()).take(pa.array(codes, mask=codes < 0))
    # A MERFISH cell's total leaves out blanks; a sequenced cell's depth counts genes that are not written too.
    counted = raw if "codeword" in data.gene_metadata.column_names else cells.counts
    return columns | {"total": counted @ np.ones(counted.shape[1])}


def _commit(
    parts: list[Entry], fitted: Bundle, held_out: Bundle | None, data: Dataset, target: tuple[Store, Bundle]
) -> None:
    (store, facts), fit = target, Fit(**fitted)
    total_estimate, columns = np.zeros(len(data.written)), {}

    def cell_tables() -> Any:
        for index in range(data.partitions):
            receipt = _restore(_receipt(data, index))
            total_estimate[:] += receipt["total_estimate"]
            columns.update(receipt["columns"])
            yield receipt["cells"]

    tables = [store.write_table("cells.parquet", cell_tables())]
    per_gene = {"total": data.gene_totals, "detected": data.gene_cells.astype(np.int32)} | fit.genes
    per_gene = {name: values[data.written] for name, values in per_gene.items()} | {"total_estimate": total_estimate}
    tables.append(store.write_table("genes.parquet", [annotated(data.gene_metadata.take(data.written), per_gene)]))
    tables += [store.write_table(f"model/{name}.parquet", [portable(table)]) for name, table in fit.tables.items()]
    summary = {
        "cells": data.cells,
        "genes": len(data.written),
        "columns": columns,
        "molecules": float(data.gene_totals.sum()),
        "unassigned": data.unassigned,
        "fit": fit.summary,
        "validation": held_out,
        "notes": facts["notes"] + fit.notes,
        "warnings": data.warnings + fit.warnings,
    }
    store.commit(parts, tables, facts | summary)
