"""`impute --model counts`: learn the genes from a bounded sample of cells, then map over the partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray

from cellpost.graphs.compute import shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells, Columns, Estimates, Fit
from cellpost.kernels.convergence import RHAT_LIMIT
from cellpost.kernels.counts import side
from cellpost.kernels.counts.gibbs import Schedule
from cellpost.kernels.counts.learn import CORE_GENES, Learned, learn
from cellpost.kernels.counts.posterior import Posterior, denoise

SAMPLE_CELLS = 10_000, 20_000
"""The sample is a fifth of the cells, within these bounds."""
_SAMPLE_COUNTS = 2**24  # and it holds about this many counts above zero at most
_PER_LABEL = 100
_BURN_IN, _KEPT = 8, (24, 120)
_ENCODER = "encoder of "


@dataclass(frozen=True)
class CountsModel:
    """Bayesian log-linear factorisation of counts."""

    rank: int = 32
    sweeps: int | None = None
    burn_in: int | None = None

    def memory(self, data: Dataset) -> int:
        """Bytes that the hungriest task needs: the fit, or a partition beside the tables that all partitions use."""
        cells, genes = min(data.cells, _sample_size(data) * (2 if data.labels else 1)), len(data.genes)
        width = min(self.rank, cells, genes) + side.COLUMNS
        sample = data.gene_cells.sum() / data.cells * cells
        fit = 72 * sample + 12 * cells * min(genes, CORE_GENES) + 12 * width**2 * (cells + CORE_GENES)
        tables = 4 * width**2 * np.count_nonzero(data.gene_cells)
        return int(max(fit, tables + 48 * data.partition_cells * genes) + 2000 * genes)

    def fit(self, data: Dataset) -> Delayed:
        """The graph of the fit. Small labelled groups are sampled more densely, so that none is missed."""
        bounds = np.array([_sample_size(data)])
        if data.labels:
            wanted = min(_PER_LABEL, bounds[0] / len(data.labels))
            bounds = np.append(np.maximum(bounds, wanted * data.cells / np.maximum(data.label_sizes, 1)), bounds)
        fit: Delayed = delayed(_fit)(shared(self), data.gather(partial(_sampled, bounds)), data.node)
        return fit

    def estimator(self, fit: Fit, data: Dataset) -> Callable[[Cells], Estimates]:
        """The function from a partition to its posteriors."""
        learned = Learned(**{field.name: fit.arrays[field.name] for field in fields(Learned)})
        encoders = {name.removeprefix(_ENCODER): fit.arrays[name] for name in fit.arrays if name.startswith(_ENCODER)}
        posterior = Posterior(learned, data.written)

        def estimate(cells: Cells) -> Estimates:
            known = _encoded(cells, encoders)
            coefficients = posterior.cells(cells.counts, side.stack(known, list(known), cells.counts.shape)[0])
            factors = learned.cell_factors(coefficients, self.rank)
            return Estimates(posterior.entries(cells.counts, coefficients), {"factor": factors})

        return estimate

    def denoise(self, cells: Cells, data: Dataset, genes: NDArray[Any]) -> NDArray[np.float32]:
        """Fit a few cells in memory, whose counts hold only the columns `genes`, and return their estimates.

        Side information is left out: it has a trial of its own, and is used only where it does better still.
        """
        covariates, features = side.stack({}, [], cells.counts.shape)
        rng = np.random.default_rng(data.seed)
        learned, _ = learn(cells.counts, covariates, features, rank=self.rank, schedule=self.schedule, rng=rng)
        return denoise(cells.counts, covariates, learned)

    @property
    def schedule(self) -> Schedule:
        """Exactly the sweeps asked for, or else as many as it takes to settle."""
        burn_in = _BURN_IN if self.burn_in is None else self.burn_in
        if self.sweeps:
            return Schedule(self.sweeps // 4 if self.burn_in is None else burn_in, self.sweeps, self.sweeps)
        return Schedule(burn_in, burn_in + _KEPT[0], burn_in + _KEPT[1])


def _sample_size(data: Dataset) -> int:
    affordable = max(_SAMPLE_COUNTS * data.cells // int(data.gene_cells.sum()), 1000)
    return int(min(np.clip(data.cells // 5, *SAMPLE_CELLS), affordable))


def _sampled(bounds: NDArray[Any], cells: Cells) -> NDArray[np.bool_]:
    return np.asarray(cells.rank < bounds[-1 if cells.label is None else cells.label])


def _described(cells: Cells) -> Columns:
    kinds = {"batches": cells.batch, "labels": cells.label, "cell_features": cells.features}
    return {kind: values for kind, values in kinds.items() if values is not None}


def _encoded(cells: Cells, encoders: Columns) -> Columns:
    return {kind: side.encode(values, encoders[kind]) for kind, values in _described(cells).items() if kind in encoders}


def _fit(model: CountsModel, cells: Cells, data: Dataset) -> Fit:
    trial_rng, rng = np.random.default_rng(data.seed).spawn(2)  # so that ignored side information changes nothing
    encoders = {kind: side.encoder(values) for kind, values in _described(cells).items()}
    known = _encoded(cells, encoders)
    if data.gene_features is not None:
        known[side.GENE_FEATURES] = side.gene_columns(data.gene_features)
    verdicts = side.trial(cells.counts, known, rank=model.rank, rng=trial_rng)
    used = [kind for kind, verdict in verdicts.items() if verdict["used"]]
    covariates, features = side.stack(known, used, cells.counts.shape)
    learned, trace = learn(
        cells.counts,
        covariates,
        features,
        rank=model.rank,
        schedule=model.schedule,
        rng=rng,
        gene_totals=data.gene_totals,
    )
    rhat = trace.rhat
    summary = {
        "sweeps": len(trace.likelihood),
        "burn_in": model.schedule.burn_in,
        "factors": learned.layout.factors,
        "reads_per_molecule": float(learned.amplification[0]),
        "dropout_midpoint": float(learned.dropout[0]),
        "side_information": verdicts,
        "convergence": [{"group": "all", "cells": len(cells), "rhat": rhat if np.isfinite(rhat) else None}],
    }
    sweep = np.arange(1, len(trace.likelihood) + 1, dtype=np.int32)
    unsettled = f"The sampler has not settled (R-hat {rhat:.2f}, above {RHAT_LIMIT}). Raise --sweeps."
    return Fit(
        arrays=vars(learned) | {_ENCODER + kind: encoders[kind] for kind in used if kind in encoders},
        genes={"fano": learned.fano, "factor": learned.gene_factors(model.rank)},
        tables={"trace": pa.table({"group": pa.repeat("all", len(sweep)), "sweep": sweep, "value": trace.likelihood})},
        summary=summary,
        notes=_notes(summary, len(cells), data),
        warnings=[unsettled] if rhat > RHAT_LIMIT else [],
    )


def _notes(summary: dict[str, Any], sampled: int, data: Dataset) -> list[str]:
    source = f"A sample of {sampled:,} cells supports" if sampled < data.cells else "The counts support"
    notes = [f"{source} {summary['factors']} {'factor' if summary['factors'] == 1 else 'factors'}."]
    if (reads := summary["reads_per_molecule"]) > 1:
        notes.append(f"The counts vary as if each molecule gave {reads:.3g} reads, which is taken as technical noise.")
    if midpoint := summary["dropout_midpoint"]:
        notes.append(
            f"Dropout takes half of the entries whose mean is {midpoint:.3g}. "
            "Estimates restore them, so their totals exceed the raw ones."
        )
    for kind, verdict in summary["side_information"].items():
        outcome = "were used" if verdict["used"] else "were ignored, for want of a clear gain"
        gain = f"{verdict['gain']:+.4f} ± {verdict['standard_error']:.4f} nats a held-out molecule"
        notes.append(f"The {kind.replace('_', ' ')} {outcome}: {gain}.")
    return notes
