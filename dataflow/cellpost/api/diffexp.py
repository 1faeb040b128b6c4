"""Which genes differ between groups of cells."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from math import isfinite
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellpost.api.grouping import assign_groups
from cellpost.api.results import Result, open
from cellpost.graphs import diffexp as graph
from cellpost.graphs.cluster import execution
from cellpost.kernels.diffexp import fold_change, variation
from cellpost.kernels.group_totals import upper_quartile_scales
from cellpost.options import RunOptions
from cellpost_io.errors import InputError, some
from cellpost_io.exports.table import table_target, write_table
from cellpost_io.storage import PathLike

log = logging.getLogger("cellpost")

_MOST_MEANS = 2**23  # groups times genes


def diffexp(
    results: PathLike | Result | Sequence[PathLike | Result],
    output: PathLike | None = None,
    *,
    groups: Any,
    threshold: float | None = None,
    scale: bool = True,
    overwrite: bool = False,
    **options: Unpack[RunOptions],
) -> pa.Table:
    """Compare the mean expression of groups of cells, from their raw counts.

    Parameters
    ----------
    results
        One or more results of `quantify`, or of `impute`.
    output
        A ``.parquet``, ``.csv`` or ``.tsv`` file for the table.
    groups
        A table of `cell`, `label` and, for several results, `result`; a mapping of cell to label; a column of the
        results' cells; or ``"result"`` to make each result a group.
    threshold
        The largest change that counts as none: by default 1 for |log2fc|, and 0.5 for cv.
    scale
        Scale several results to the same upper quartile.
    overwrite
        Replace `output` if it exists.
    **options
        Where to run: see `cellpost.options.RunOptions`.

    Returns
    -------
    A row for each gene, the most certain first: `gene`, `log2fc` (the first label in sorted order over the second;
    for more groups `cv`), `lower`, `upper`, `pep`, `fdr`, `odds`, and `mean_LABEL` for each group.

    Examples
    --------
    >>> import cellpost
    >>> run = cellpost.simulate_merfish(cells=60, types=2)
    >>> result = cellpost.quantify(run.molecules, codebook=run.codebook)
    >>> diffexp(result, groups=run.labels).column_names
    ['gene', 'log2fc', 'lower', 'upper', 'pep', 'fdr', 'odds', 'mean_type1', 'mean_type2']
    """
    if threshold is not None and not (isfinite(threshold) and threshold >= 0):
        raise InputError(f"--threshold is {threshold}. Give a size of 0 or more; the test is two-sided.")
    opened = _opened(results)
    target = None if output is None else table_target(output, [groups], overwrite=overwrite, results=opened)
    genes = _shared_genes(opened)
    labels, members = _members(opened, groups, genes)
    with execution(**options):
        found = graph.experiments(members, len(labels))
        scales = np.ones(len(found))
        if scale and len(found) > 1:
            scales = _scales(opened, np.stack([each.overall for each in found]))
        totals = graph.pooled(found, scales)
        threshold = (1 if len(labels) == 2 else 0.5) if threshold is None else threshold
        columns = (fold_change if len(labels) == 2 else variation)(totals, threshold)

    sizes = sum(each.sums.cells[:-1] for each in found) + np.zeros(len(labels))
    cells = dict(zip(labels, sizes.astype(int).tolist(), strict=True))
    measure = f"log2fc is {labels[0]!r} over {labels[1]!r}" if len(labels) == 2 else "cv is across their means"
    log.info("Compared %s: %s.", some([f"{label} ({count:,})" for label, count in cells.items()]), measure)
    if sizes.max() == 1:
        log.warning("No group has two cells, so the variation between cells is assumed, not measured.")
    facts = {"cells": cells, "threshold": threshold}
    facts["scales"] = {str(result.location): by for result, by in zip(opened, scales.tolist(), strict=True)}
    means = {f"mean_{label}": values for label, values in zip(labels, totals.means, strict=True)}
    table = pa.table({"gene": genes, **columns, **means}, metadata={"cellpost.diffexp": json.dumps(facts)})
    table = table.take(np.lexsort([-np.abs(next(iter(columns.values()))), columns["pep"]]))
    if target is not None:
        write_table(target, table)
    return table


def _opened(results: Any) -> list[Result]:
    opened = [open(each) for each in (results if isinstance(results, list | tuple) else [results])]
    if not opened:
        raise InputError("No result is given. Name at least one folder that quantify or impute wrote.")
    for index, result in enumerate(opened):
        if result.location in [earlier.location for earlier in opened[:index]]:
            raise InputError(f"{result.location} is given twice, which would count its cells twice. Name it once.")
        if result.manifest["command"] != opened[0].manifest["command"]:
            raise InputError(
                f"{opened[0].location} and {result.location} come from quantify and from impute, whose counts do "
                "not compare. Give results of one kind."
            )
    return opened


def _shared_genes(results: list[Result]) -> pa.Array:
    each = [result.genes["gene"].combine_chunks() for result in results]
    genes = each[0]
    for theirs, result in zip(each[1:], results[1:], strict=True):
        if not len(genes := genes.filter(pc.is_in(genes, theirs))):
            raise InputError(f"{result.location} shares no gene with the results before it. Use the same gene names.")
    every = pc.unique(pa.concat_arrays(each))
    if len(left := every.filter(pc.invert(pc.is_in(every, genes)))):
        log.warning("%s genes are not in every result, and are not tested: %s.", f"{len(left):,}", some(left))
    return genes


def _members(results: list[Result], groups: Any, genes: pa.Array) -> tuple[list[str], list[graph.Grouped]]:
    """MERFISH counts molecules in a cell. Sequencing samples them, so its cells are compared at equal depth."""
    sequenced = results[0].manifest["command"] == "impute"
    labels, codes = assign_groups(results, groups, without_empty=sequenced)
    if len(labels) * (most := max(result.shape[1] for result in results)) > _MOST_MEANS:
        raise InputError(
            f"{len(labels):,} groups by {most:,} genes is past the limit of {_MOST_MEANS:,} means. "
            "Check that the labels are groups and not ids, or compare fewer at once."
        )
    totals = [np.asarray(result.cells["total"], float) for result in results]
    depth = np.concatenate(totals).mean()
    members = []
    for result, group, total in zip(results, codes, totals, strict=True):
        size = total / depth if sequenced else np.ones(len(total))
        background = np.asarray(result.cells["background"]) if result.manifest["model"] == "calibrated" else total
        rows = np.asarray(pc.index_in(genes, result.genes["gene"]))
        members.append(graph.Grouped(result, np.where(group < 0, len(labels), group), size, background, rows))
    return labels, members


def _scales(results: list[Result], means: Any) -> Any:
    for result, theirs in zip(results, means, strict=True):
        if not theirs.any():
            raise InputError(
                f"{result.location} expresses none of the tested genes, so it has no scale. Add --no-scale."
            )
    scales = upper_quartile_scales(means)
    for result, scale in zip(results, scales, strict=True):
        log.info("Divided %s by %.3g, to match upper quartiles.", result.location, scale)
    return scales
