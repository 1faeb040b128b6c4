"""Plots for a result of `quantify`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cellpost.api.results import Result
from cellpost.reporting import style
from cellpost.reporting.sample import sample
from cellpost.reporting.style import BLUE, GREY, INK, ORANGE
from cellpost_io.errors import InputError
from cellpost_io.storage import PathLike

_NO_BLANKS = "The run has no blanks, so its background was not measured."
_INSIDE, _OUTSIDE = "#8fb9e0", "#d3d8de"
_EXAMPLE_COUNTS = 0, 1, 2, 5, 15, 50


def error_rates(result: PathLike | Result) -> Figure:
    """For each bit, the chances that a 0 is read as 1 and a 1 as 0."""
    result = style.opened(result, "quantify")
    rates, source = result.table("error_rates"), result.manifest["fit"]["rates_source"]
    figure, axes = style.panels(2, height=2.7)
    for panel, name, meaning in zip(axes, ("p0", "p1"), ("a 0 read as 1", "a 1 read as 0"), strict=True):
        panel.bar(np.asarray(rates["pos"]), np.asarray(rates[name]), color=BLUE if source == "fitted" else GREY)
        panel.set(xlabel="Bit", xlim=(-0.8, len(rates) - 0.2), ylim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        style.title(panel, f"{name}, {meaning} ({source})")
    return figure


def blanks(result: PathLike | Result) -> Figure:
    """Every word's calls, in order, with the blanks marked among the genes."""
    result = style.opened(result, "quantify")
    blank = np.asarray(result.table("blanks")["total"])
    if not len(blank):
        raise style.NothingToPlot(_NO_BLANKS)
    totals = np.concatenate([result.genes["total"], blank])
    kind = np.concatenate([np.asarray(result.genes["like_blank"], int), np.full(len(blank), 2)])
    rank = np.argsort(np.argsort(-totals, kind="stable")) + 1
    figure, (panel,) = style.panels()
    entries = [("Genes", BLUE), ("Genes no higher than a blank", GREY), ("Blanks", ORANGE)]
    for code, (_, colour) in enumerate(entries):
        style.dots(
            panel, rank[kind == code], totals[kind == code], colour, among=len(totals) // (1 + 2 * code), alpha=1
        )
    style.count_scale(panel, "y", totals)
    style.legend(panel, entries, loc="upper right")
    panel.set(xlabel="Words, from most to least called", ylabel="Calls in all cells")
    return figure


def posteriors(result: PathLike | Result, pairs: Sequence[tuple[str, str]] | None = None) -> Figure:
    """The posteriors of these pairs of cell and gene; by default, of examples from few calls to many."""
    result = style.opened(result, "quantify")
    pairs = _examples(result) if pairs is None else pairs
    if not pairs:
        raise InputError("No posterior was asked for. Give pairs of cell and gene, or leave them out for examples.")
    rows = -(-len(pairs) // 3)
    figure, axes = style.panels(min(len(pairs), 3), rows, height=0.5 + 1.9 * rows)
    for panel, (cell, gene, counts, mass, summary) in zip(axes, _posteriors(result, pairs), strict=False):
        raw, estimate, lower, upper = summary
        edges = np.append(counts, counts[-1] + 1) - 0.5
        panel.stairs(mass, edges, fill=True, color=_OUTSIDE)
        panel.stairs(mass * ((lower <= counts) & (counts <= upper)), edges, fill=True, color=_INSIDE)
        panel.axvline(raw, color=ORANGE, linewidth=2)
        panel.axvline(estimate, color=INK, linewidth=1, linestyle="--")
        margin = 2.5 + (upper - lower) / 3
        panel.set(xlim=(max(min(lower, raw) - margin, -0.7), max(upper, raw) + margin), xlabel="Molecules")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        style.title(panel, f"{style.plain(gene)}\n")
        panel.text(0, 1.03, f"in {style.plain(cell)}", transform=panel.transAxes, fontsize=8, in_layout=False)
    for panel in axes[len(pairs) :]:
        panel.remove()
    entries = [("Raw count", ORANGE), ("Estimate", INK), ("95% interval", _INSIDE), ("Outside it", _OUTSIDE)]
    style.legend(figure, entries, loc="outside lower center", ncols=4)
    return figure


def model_fit(result: PathLike | Result) -> Figure:
    """Each blank's calls against what the model expects, and the spread of calls between cells."""
    result = style.opened(result, "quantify")
    table, totals = result.table("blanks"), np.asarray(result.cells["total"])
    figure, (*rest, cells) = style.panels(2 if len(table) else 1)
    for panel in rest:
        expected, observed = np.asarray(table["expected"]), np.asarray(table["total"])
        style.dots(panel, expected, observed, ORANGE)
        style.count_scale(panel, "xy", expected, observed)
        style.diagonal(panel)
        style.title(panel, "Each blank")
        panel.set(xlabel="Calls expected", ylabel="Calls observed")
    edges = np.unique(np.rint(np.geomspace(totals.min() + 1, totals.max() + 2, 40))) - 1
    cells.stairs(*np.histogram(totals, edges), fill=True, color=BLUE)
    style.count_scale(cells, "x", edges)
    style.title(cells, f"Calls in a cell (median {np.median(totals):,.0f})")
    cells.set(xlabel="Calls of genes", ylabel="Cells")
    cells.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _posteriors(result: Result, pairs: Sequence[tuple[str, str]]) -> Iterator[tuple[Any, ...]]:
    """Each pair with its counts, their probabilities and its summary. Pairs of one cell are read together."""
    from cellpost.api.posterior import pmf_blocks

    for cell, group in groupby(pairs, itemgetter(0)):
        genes = [gene for _, gene in group]
        (pmfs,) = pmf_blocks(result, cells=[cell], genes=genes)
        (block,) = result.blocks(["raw", "estimate", "lower", "upper"], cells=[cell], genes=genes)
        for i, mass in enumerate(np.split(pmfs.probability, pmfs.offsets[1:-1])):
            summary = [values[0, i] for values in block.values.values()]
            yield cell, genes[i], pmfs.first[i] + np.arange(len(mass)), mass, summary


def _examples(result: Result) -> list[tuple[str, str]]:
    """Different genes of one typical cell, whose raw counts are nearest to a range of values."""
    drawn = sample(result)
    cell = np.argsort(drawn.raw.sum(axis=1), kind="stable")[len(drawn.rows) // 2]
    raw, genes = drawn.raw[cell].copy(), []
    for count in _EXAMPLE_COUNTS[: len(raw)]:
        genes.append(np.abs(raw - count).argmin())
        raw[genes[-1]] = np.inf
    genes.sort(key=lambda gene: drawn.raw[cell, gene])
    name = result.cells["cell"][drawn.rows[cell]].as_py()
    return [(name, gene) for gene in result.genes["gene"].take(drawn.genes[genes]).to_pylist()]
