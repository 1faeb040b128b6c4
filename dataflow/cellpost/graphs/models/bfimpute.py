"""`impute --model bfimpute`: one task for each group of cells, and blocks for the rest of a group that is too large."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray

from cellpost.graphs.compute import shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells, Estimates, Fit
from cellpost.graphs.models.bfimpute_plan import Share, find_groups, make_roster
from cellpost.graphs.models.bfimpute_tasks import block_task, fit_cells, fit_task, read_rows
from cellpost.kernels.bfimpute.clustering import SAMPLE
from cellpost.kernels.bfimpute.group import THINNED, Settings
from cellpost.kernels.bfimpute.moments import BATCH
from cellpost.kernels.bfimpute.scale import Scale
from cellpost.kernels.convergence import RHAT_LIMIT
from cellpost_io.bundle import Bundle
from cellpost_io.errors import InputError, some
from cellpost_io.schemas import annotated

TASK_ENTRIES, TASK_CELLS = 2**25, (500, 10_000)
"""A task takes as many cells as make this many entries, within these bounds."""
_SWEEPS, _AVERAGED = 300, 100


@dataclass(frozen=True)
class BfimputeModel:
    """The method of Wen et al. 2021."""

    clusters: int | None = None
    normalized: bool = False
    rank: int = 32
    sweeps: int | None = None
    burn_in: int | None = None

    def memory(self, data: Dataset) -> int:
        """Bytes that the hungriest task needs: a group, the clustering, or the table of all groups' gene factors."""
        genes, cells = len(data.genes), min(data.cells, _task_cells(data))
        density = data.gene_cells.sum() / data.cells / genes
        draws = 3 * THINNED * (data.cells > cells) + BATCH + 8
        group = cells * genes * (24 + 32 * density) + 4 * self.rank * (genes + cells) * draws
        sample = min(data.cells, SAMPLE)
        clustering = sample * (40 * density * genes + 40 * sample)
        factors = 4 * 4 * self.rank * len(data.written) * (len(data.labels) or self.clusters or 1)
        return int(max(group, clustering, factors))

    def fit(self, data: Dataset) -> Delayed:
        """The graph that imputes every group. It leaves the posteriors in scratch files."""
        if self.clusters and self.clusters > min(data.cells, SAMPLE):
            raise InputError(
                f"{data.name}: --clusters is {self.clusters:,}, but there are only {min(data.cells, SAMPLE):,} cells "
                "to cluster. Ask for fewer, or give the groups with --labels."
            )
        shares = make_roster(data, self.clusters, self.normalized).divide(_task_cells(data))
        settings = shared(self._settings(data, np.arange(len(data.genes)), data.written))
        fits, blocks = [], []
        for group, (fitted, *rest) in shares.items():
            fits.append(delayed(fit_task)(data.node, settings, shared(fitted), group, bool(rest)))
            for block, share in enumerate(rest, 1):
                blocks.append(delayed(block_task)(data.node, settings, shared(share), (group, block), fits[-1]))
        fit: Delayed = delayed(_summarise)(data.node, settings, shared(shares), fits, blocks)
        return fit

    def estimator(self, fit: Fit, data: Dataset) -> Callable[[Cells], Estimates]:
        """The function that puts a partition's posteriors on the input's scale."""
        return partial(self._estimate, data, fit.arrays["places"])

    def denoise(self, cells: Cells, data: Dataset, genes: NDArray[Any]) -> NDArray[np.float32]:
        """Fit a few cells in memory, whose counts hold only the columns `genes`, and return their estimates."""
        group = cells.label
        if group is None or group.min() < 0:
            group, centres = find_groups(cells, self.clusters and min(self.clusters, len(cells)), self.normalized)
            group = np.where(group < 0, centres.nearest(cells.counts), group)
        settings = self._settings(data, genes, np.arange(len(genes)))
        estimate = np.empty(cells.counts.shape, np.float32)
        for number in np.unique(group).tolist():
            members = cells.take(np.flatnonzero(group == number))
            mean, sd, _ = fit_cells(members, settings, (data.seed, number))[0].posterior
            estimate[group == number] = settings.scale.posterior(members.counts, settings.written, mean, sd)["estimate"]
        return estimate

    def _settings(self, data: Dataset, genes: NDArray[Any], written: NDArray[Any]) -> Settings:
        sweeps = self.sweeps or max(_SWEEPS, (self.burn_in or 0) + _AVERAGED)
        burn_in = 2 * sweeps // 3 if self.burn_in is None else self.burn_in
        features = np.empty((len(genes), 0), np.float32) if data.gene_features is None else data.gene_features[genes]
        return Settings(Scale(self.normalized), self.rank, sweeps, burn_in, features, written)

    def _estimate(self, data: Dataset, places: NDArray[Any], cells: Cells) -> Estimates:
        places = places[cells.rank]
        mean, sd, factors = read_rows(data, self.rank, places)
        expression = Scale(self.normalized).posterior(cells.counts, data.written, mean, sd)
        return Estimates(expression, {"group": np.array([_name(data, g) for g in places[:, 0]]), "factor": factors})


def _task_cells(data: Dataset) -> int:
    return int(np.clip(TASK_ENTRIES // len(data.genes), *TASK_CELLS))


def _name(data: Dataset, group: int) -> str:
    return data.labels[group] if data.labels else str(group + 1)


def _summarise(
    data: Dataset, settings: Settings, shares: dict[int, list[Share]], fits: list[Bundle], _after: list[None]
) -> Fit:
    places = np.empty((data.cells, 3), np.int32)
    convergence: list[Bundle] = []
    genes, factors, traces = pa.array(data.genes), [], []
    for (group, blocks), fit in zip(shares.items(), fits, strict=True):
        for block, (ranks, _) in enumerate(blocks):
            places[ranks, :2], places[ranks, 2] = (group, block), np.arange(len(ranks))
        name, trace = _name(data, group), fit["trace"]
        rhat, cells = fit["rhat"], sum(len(block.ranks) for block in blocks)
        convergence.append({"group": name, "cells": cells, "rhat": rhat if np.isfinite(rhat) else None})
        ids = pa.table({"group": pa.repeat(name, len(fit["genes"])), "gene": genes.take(fit["genes"])})
        factors.append(annotated(ids, {"factor": fit["factors"]}))
        sweep = np.arange(1, len(trace) + 1, dtype=np.int32)
        traces.append(pa.table({"group": pa.repeat(name, len(trace)), "sweep": sweep, "value": trace}))

    def named(chosen: list[Any]) -> str:
        return some([_name(data, group) for group, yes in zip(shares, chosen, strict=True) if yes], 5)

    notes, warnings = [], []
    if not data.labels:
        notes.append(f"Clustering gave {len(shares)} {'group' if len(shares) == 1 else 'groups'} of cells.")
    if divided := named([len(blocks) > 1 for blocks in shares.values()]):
        notes.append(f"Fitted on {_task_cells(data):,} of its cells, with the rest sampled given those: {divided}.")
    if untouched := named([not len(fit["trace"]) for fit in fits]):
        warnings.append(f"Too few cells or counts to find dropouts, so left as given: group {untouched}.")
    if unsettled := named([(entry["rhat"] or 0) > RHAT_LIMIT for entry in convergence]):
        warnings.append(f"The sampler has not settled (R-hat above {RHAT_LIMIT}) in group {unsettled}. Raise --sweeps.")
    if settings.sweeps - settings.burn_in < 4:
        warnings.append("Too few sweeps were averaged to tell whether the sampler has settled. Raise --sweeps.")
    return Fit(
        arrays={"places": places},
        tables={"gene_factors": pa.concat_tables(factors), "trace": pa.concat_tables(traces)},
        summary={"convergence": convergence, "sweeps": settings.sweeps, "burn_in": settings.burn_in},
        notes=notes,
        warnings=warnings,
    )
