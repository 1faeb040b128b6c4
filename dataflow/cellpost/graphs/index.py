"""The one task that sees every id: it fixes the order of cells and genes, and the partitions' bounds."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellpost.graphs import join
from cellpost.graphs.inputs import Inputs, Side
from cellpost_io import staging
from cellpost_io.bundle import Bundle
from cellpost_io.counts import bit_strings
from cellpost_io.errors import InputError, some
from cellpost_io.limits import check_limit
from cellpost_io.schemas import portable
from cellpost_io.storage import Location

_FEWEST_CELLS, _MOST_CELLS, _MOST_PARTS = 32, 32_768, 99_999


def build_index(pieces: list[Bundle], inputs: Inputs, work: Location, seed: int, entries: int) -> Bundle:
    """Write a batch of cells for each partition of about `entries` values, and say where their counts lie."""
    source, warnings = inputs.source, list[str]()
    blocks = [block for piece in pieces for block in piece["blocks"]]
    if not blocks:
        raise InputError(f"{source.name} holds no cell with counts. Check that it is the intended file.")
    if len({block["flagged"] for block in blocks}) > 1:
        raise InputError(
            f"{source.name}: only some parts say which calls were corrected. Give all parts the same columns."
        )
    genes = _genes(pieces, inputs, warnings)
    fields = list(range(min(block["columns"] for block in blocks)))
    staged = (pa.table(staging.read_batches(work / f"{block['file']}.cells").select(fields)) for block in blocks)
    cells = _cells(staged, inputs, warnings)
    facts, cells = _side_information(cells, inputs, seed, warnings)

    size = int(np.clip(entries // genes.num_rows, _FEWEST_CELLS, _MOST_CELLS))
    size = max(size, -(-cells.num_rows // _MOST_PARTS))
    batches = cells.combine_chunks().to_batches(size)
    offsets = staging.write_batches(work / "index.arrow", batches)
    bounds = [i * size if source.ordered else batch["cell"][0].as_py() for i, batch in enumerate(batches)]
    side = inputs.gene_features
    return facts | {
        "name": source.name,
        "cells": cells.num_rows,
        "partitions": len(batches),
        "partition_cells": size,
        "genes": genes["gene"].to_pylist(),
        "gene_metadata": portable(genes),
        "gene_features": side and join.features(genes["gene"], side, "gene", warnings),
        "written": _written(genes, inputs, warnings),
        "readouts": _readouts(pieces),
        "unassigned": sum(piece["unassigned"] for piece in pieces),
        "warnings": warnings,
        "flagged": blocks[0]["flagged"],
        "spans": [
            ((offsets[0], *offsets[i : i + 2]), staged)
            for i, staged in enumerate(_spans(blocks, bounds, source.ordered))
        ],
    }


def _genes(pieces: list[Bundle], inputs: Inputs, warnings: list[str]) -> pa.Table:
    source, codebook = inputs.source, inputs.codebook
    seen = _union(piece["genes"] for piece in pieces)["gene"].combine_chunks()
    if codebook is None:
        genes = pa.table({"gene": seen.sort()}) if source.genes is None else source.genes
        if not genes.num_rows:
            raise InputError(f"{source.name} holds no gene. Check that it is the intended file.")
        check_limit("genes", genes.num_rows, source.name)
        return genes
    words = pa.array(codebook.genes, pa.string())
    absent = pc.invert(pc.is_in(words, seen))
    if source.genes is not None and absent.true_count:
        names = some(words.filter(absent))
        warnings.append(f"{source.name} has no column for {absent.true_count:,} words, taken as never called: {names}.")
    return pa.table({"gene": words, "codeword": bit_strings(codebook.words)})


def _written(genes: pa.Table, inputs: Inputs, warnings: list[str]) -> Any:
    if inputs.codebook is not None:
        return np.flatnonzero(~inputs.codebook.blank)
    if inputs.genes is None or inputs.genes.table is None:
        return np.arange(genes.num_rows)
    wanted = inputs.genes.table["gene"]
    names = [genes[name] for name in ("gene", "name", "gene_id") if name in genes.column_names]
    names = pa.chunked_array([chunk for column in names for chunk in column.cast(pa.string()).chunks])
    unknown = wanted.filter(pc.invert(pc.is_in(wanted, names)))
    if len(unknown) == len(wanted):
        raise InputError(
            f"{inputs.genes.name} matches no gene: it has {some(wanted, 3)}, and the input has "
            f"{some(genes['gene'], 3)}. Use the input's own gene names."
        )
    if len(unknown):
        warnings.append(f"{inputs.genes.name} has {len(unknown):,} genes that the input lacks: {some(unknown)}.")
    return np.flatnonzero(np.asarray(pc.is_in(names, wanted)).reshape(-1, genes.num_rows).any(axis=0))


def _cells(staged: Iterator[pa.Table], inputs: Inputs, warnings: list[str]) -> pa.Table:
    """Ids with the input's metadata: in the order of a matrix's rows, otherwise sorted."""
    source = inputs.source
    metadata = source.cells and source.cells()
    if source.ordered:
        cells = pa.concat_tables(staged)["cell"].combine_chunks()
        ordered = cells.sort()
        if len(repeated := pc.unique(ordered[1:].filter(pc.equal(ordered[1:], ordered[:-1])))):
            raise InputError(
                f"{source.name} has more than one row for the cells {some(repeated)}. Give each cell its own id."
            )
    elif metadata is None:
        return _union(staged).sort_by("cell")
    else:
        cells = _union(staged)["cell"].combine_chunks()
        if pc.any(pc.is_in(cells, metadata["cell"])).as_py():
            cells = pc.unique(pa.chunked_array([cells, *metadata["cell"].chunks]))  # cells without calls keep a row
        cells = cells.sort()
    side = Side(f"The cell metadata of {source.name}", metadata)
    if metadata is None or metadata.num_columns == 1:
        return pa.table({"cell": cells})
    table = portable(join.match(cells, side, "cell", warnings))
    # A leading underscore marks the run's own columns in staged files.
    table = table.rename_columns([f"input{name}" if name.startswith("_") else name for name in table.column_names])
    return table.add_column(0, "cell", cells)


def _side_information(cells: pa.Table, inputs: Inputs, seed: int, warnings: list[str]) -> tuple[Bundle, pa.Table]:
    rank = np.empty(cells.num_rows, np.int32)
    rank[np.asarray(pc.sort_indices(cells["cell"]))] = np.random.default_rng(seed).permutation(cells.num_rows)
    facts: Bundle = {"labels": [], "batches": [], "label_sizes": np.zeros(0, np.int64)}
    columns: dict[str, Any] = {"_rank": rank}
    if inputs.labels is not None:
        facts["labels"], columns["_label"] = join.groups(cells, inputs.labels, warnings)
        facts["label_sizes"] = np.bincount(columns["_label"] + 1)[1:]
    if inputs.batches is not None:
        facts["batches"], columns["_batch"] = join.groups(cells, inputs.batches, warnings)
    if inputs.cell_features is not None:
        features = join.features(cells["cell"], inputs.cell_features, "cell", warnings)
        columns["_features"] = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
    for name, values in columns.items():
        cells = cells.append_column(name, [values])
    return facts, cells


def _union(tables: Iterable[pa.Table]) -> pa.Table:
    """A row for each id. Merging whenever the pending rows outnumber the known keeps time and memory linear."""
    held, known, pending = [], 0, 0
    for table in tables:
        held.append(table)
        pending += table.num_rows
        if pending > known:
            held = [_distinct(pa.concat_tables(held))]
            known, pending = held[0].num_rows, 0
    return _distinct(pa.concat_tables(held)) if len(held) > 1 else held[0]


def _distinct(table: pa.Table) -> pa.Table:
    """Each id of the first column once, with its least value in the others."""
    key, *others = table.column_names
    if not others:
        return pa.table({key: pc.unique(table[key])})
    least = table.group_by(key, use_threads=False).aggregate([(name, "min") for name in others])
    return least.rename_columns({f"{name}_min": name for name in others}).select(table.column_names)


def pool_readouts(tables: list[pa.Table]) -> pa.Table:
    pooled = pa.concat_tables(tables).group_by(["gene", "readout"], use_threads=False).aggregate([("count", "sum")])
    return pooled.rename_columns({"count_sum": "count"}).sort_by([("gene", "ascending"), ("readout", "ascending")])


def _readouts(pieces: list[Bundle]) -> pa.Table | None:
    tables = [piece["readouts"] for piece in pieces if piece["readouts"] is not None]
    return pool_readouts(tables) if tables else None


def _spans(blocks: list[Bundle], bounds: list[Any], ordered: bool) -> list[dict[str, staging.Span]]:
    """For each partition, the span of each staged file that may hold its cells."""
    spans: list[dict[str, staging.Span]] = [{} for _ in bounds]
    row = 0
    for block in blocks:
        file, offsets = block["file"], block["offsets"]
        for (rows, first, last), (start, stop) in zip(block["batches"], pairwise(offsets), strict=True):
            low, high = (row, row + rows - 1) if ordered else (first, last)
            for found in spans[bisect_right(bounds, low) - 1 : bisect_right(bounds, high)]:
                found[file] = offsets[0], found[file][1] if file in found else start, stop
            row += rows
    return spans
