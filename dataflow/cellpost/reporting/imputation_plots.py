"""Plots for a result of `impute`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from cellpost.api.results import Result
from cellpost.kernels.embedding import before_and_after
from cellpost.reporting import style
from cellpost.reporting.sample import sample
from cellpost.reporting.style import BLUE, GREY, INK, ORANGE, PALETTE
from cellpost_io.storage import PathLike

_TRACED = {"counts": "Log likelihood for each count", "bfimpute": "Error on observed entries"}


def held_out(result: PathLike | Result) -> Figure:
    """How much better than the mean profile the estimates and the raw counts predict held-out molecules."""
    validation = style.opened(result, "impute").manifest["validation"] or {"skipped": "it was switched off."}
    if "skipped" in validation:
        raise style.NothingToPlot(f"There was no cross-validation: {validation['skipped']}")
    bars = [
        ("Estimates", validation["model"], validation["standard_error"], BLUE if validation["helped"] else ORANGE),
        ("Raw counts", validation["raw"], 0, GREY),
    ]
    return _gains(bars, "the mean profile")


def side_information(result: PathLike | Result) -> Figure:
    """What each kind of side information added on held-out molecules, and whether it was used."""
    manifest = style.opened(result, "impute").manifest
    if not (trials := manifest["fit"].get("side_information")):
        given = ", ".join(role.replace("_", " ") for role in manifest["annotations"] if role != "genes")
        raise style.NothingToPlot(f"Given, and taken without a trial: {given}." if given else "None was given.")
    bars = [
        (
            f"{kind.replace('_', ' ').capitalize()}: {'used' if trial['used'] else 'ignored'}",
            trial["gain"],
            trial["standard_error"],
            BLUE if trial["used"] else GREY,
        )
        for kind, trial in trials.items()
    ]
    return _gains(bars, "the model without it")


def embeddings(result: PathLike | Result) -> Figure:
    """The first two principal components of a sample of cells, from raw counts and from estimates."""
    result = style.opened(result, "impute")
    drawn = sample(result)
    if min(drawn.raw.shape) < 3:
        raise style.NothingToPlot("An embedding takes at least three cells and three genes.")
    places = before_and_after(drawn.raw, drawn.estimate, logged=result.manifest["parameters"]["normalized"])
    figure, axes = style.panels(2, height=3.9)
    colours: Any = BLUE
    if groups := style.grouping(result.cells, ["label", "group", "batch"]):
        colours, entries = style.group_colours(result.cells[groups].take(drawn.rows))
        style.legend(figure, entries, loc="outside right center", title=groups.capitalize())
    for panel, place, name in zip(axes, places, ("Raw counts", "Estimates"), strict=True):
        style.dots(panel, place[:, 0], place[:, 1], colours)
        style.title(panel, name)
        panel.set(xlabel="PC 1", ylabel="PC 2", xticks=[], yticks=[])
    return figure


def convergence(result: PathLike | Result) -> Figure:
    """The sampler's trace, for the ten groups of cells that settled least."""
    result = style.opened(result, "impute")
    fit, trace = result.manifest["fit"], result.table("trace")
    sampled = set(pc.unique(trace["group"]).to_pylist())
    chains = sorted((c for c in fit["convergence"] if c["group"] in sampled), key=lambda chain: -(chain["rhat"] or 0))
    if not chains:
        raise style.NothingToPlot("Nothing was sampled, so there is no trace.")
    figure, axes = style.panels(2)
    entries = []
    for chain, colour in zip(chains, PALETTE, strict=False):
        steps = trace.filter(pc.equal(trace["group"], chain["group"]))
        sweep, value = np.asarray(steps["sweep"]), np.asarray(steps["value"])
        kept = sweep > fit["burn_in"]
        axes[0].plot(sweep, value, color=colour, linewidth=1)
        axes[1].plot(sweep[kept], value[kept] - value[kept].mean(), color=colour, linewidth=1)
        rhat = "" if chain["rhat"] is None else f" ({chain['rhat']:.2f})"
        entries.append((style.plain(chain["group"]) + rhat, colour))
    axes[0].axvspan(0, fit["burn_in"], color=GREY, alpha=0.2, linewidth=0)
    axes[0].set(ylabel=_TRACED[result.manifest["model"]], xlim=(0, None))
    for panel, name in zip(axes, ("All sweeps, burn-in shaded", "Kept sweeps, less their mean"), strict=True):
        style.title(panel, name)
        panel.set(xlabel="Sweep")
        panel.ticklabel_format(useOffset=False, style="plain")
        panel.locator_params(axis="x", integer=True, nbins=5)
    style.legend(figure, entries, loc="outside right center", title="Group (R-hat)")
    return figure


def _gains(bars: Sequence[tuple[str, float, float, str]], baseline: str) -> Figure:
    """Bars of a name, a gain, its standard error and a colour."""
    names, gains, errors, colours = zip(*bars, strict=True)
    figure, (panel,) = style.panels(height=0.9 + 0.45 * len(bars))
    drawn = panel.barh(names, gains, 0.6, xerr=2 * np.array(errors), color=colours, ecolor=INK)
    panel.bar_label(drawn, [f"{gain:+.4f}" for gain in gains], padding=5, fontsize=9)
    panel.axvline(0, color=INK, linewidth=0.7)
    panel.use_sticky_edges = False
    panel.margins(x=0.15, y=0.15)
    panel.invert_yaxis()
    panel.set(xlabel=f"Nats gained for each held-out molecule over {baseline}")
    return figure
