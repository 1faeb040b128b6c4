"""Plots for a result of any model."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from cellpost.api import results
from cellpost.api.results import Result
from cellpost.reporting import style
from cellpost.reporting.sample import sample, some_of
from cellpost_io.exports.selection import has_position
from cellpost_io.storage import PathLike

_ENTRIES, _MAP_CELLS = 6000, 40_000


def raw_against_estimate(result: PathLike | Result) -> Figure:
    """Estimates against raw counts: for single genes in a sample of cells, and for each gene's total."""
    result = results.open(result)
    figure, (single, totals) = style.panels(2, height=3.8)
    drawn = sample(result)
    raw, estimate = drawn.raw.ravel(), drawn.estimate.ravel()
    # Most entries are zero, so half of the dots are kept for those that are not.
    shown = np.concatenate([at[some_of(len(at), _ENTRIES // 2)] for at in map(np.flatnonzero, (raw == 0, raw > 0))])
    raw, estimate = raw[shown], estimate[shown]
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, len(raw)) * (raw == np.rint(raw))
    style.dots(single, raw + jitter, estimate, alpha=0.4)
    style.count_scale(single, "xy", raw, estimate)
    style.title(single, "One gene in one cell")

    raw, estimate = np.asarray(result.genes["total"]), np.asarray(result.genes["total_estimate"])
    style.dots(totals, raw, estimate)
    style.count_scale(totals, "xy", raw, estimate)
    style.title(totals, "Each gene, over all cells")
    for panel in (single, totals):
        style.diagonal(panel)
        panel.set(xlabel="Raw count", ylabel="Estimate")
    return figure


def tissue(result: PathLike | Result, gene: str | None = None) -> Figure:
    """Up to 40,000 cells in place: their counts and groups or, for a `gene`, its raw counts and estimates."""
    result = results.open(result)
    if not has_position(result.cells):
        raise style.NothingToPlot("The input gave no cell coordinates, so there is no tissue map.")
    rows = some_of(result.shape[0], _MAP_CELLS)
    cells: pa.Table = result.cells.take(rows)
    x, y, groups = np.asarray(cells["x"]), np.asarray(cells["y"]), style.grouping(cells, ["label", "group", "state"])
    if gene is None:
        shaded = {"Raw counts in each cell": np.asarray(cells["total"])}
    else:
        shaded = {
            f"{style.plain(gene)}: {name}": result.matrix(name, genes=[gene])[rows, 0] for name in ("raw", "estimate")
        }
    figure, axes = style.panels(2 if gene or groups else 1, height=4)
    top = max(np.quantile(values, 0.99) for values in shaded.values()) or 1
    for panel, (name, values) in zip(axes, shaded.items(), strict=False):
        shading = style.dots(panel, x, y, values, vmin=0, vmax=top, alpha=1)
        style.title(panel, name)
    figure.colorbar(shading, ax=axes[len(shaded) - 1], shrink=0.6).ax.tick_params(labelsize=9)
    if gene is None and groups:
        colours, entries = style.group_colours(cells[groups])
        style.dots(axes[1], x, y, colours, alpha=1)
        style.title(axes[1], "The prior's cell states" if groups == "state" else f"{groups.capitalize()}s")
        style.legend(figure, entries, loc="outside right center")
    for panel in axes:
        panel.set_aspect("equal", adjustable="datalim")
        panel.locator_params(nbins=4)
    return figure
