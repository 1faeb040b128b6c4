"""The two MERFISH models, as what they fit once and what they map over partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed, delayed

from cellpost.graphs.compute import shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells, Columns, Estimates, Fit
from cellpost.graphs.models.merfish_rates import fit_run, load_channel, sample_size
from cellpost.kernels.merfish import calibrated, posterior, published
from cellpost.kernels.merfish.calls import MOST_PAIRS, Array
from cellpost.kernels.merfish.prior import Prior, Sizing, learn_prior
from cellpost.kernels.merfish.rates import RateFit
from cellpost.kernels.merfish.states import States
from cellpost_io.counts import Codebook

_BLOCK_ENTRIES = 2**18  # a block's arrays stay in the cache
_ENTRY_BYTES, _PAIR_BYTES, _BIT_BYTES = 64, 64, 200


@dataclass(frozen=True)
class PublishedModel:
    """Köster et al. 2019."""

    codebook: Codebook
    rates: Array | None

    def memory(self, data: Dataset) -> int:
        return _memory(self.codebook, data, data.partition_cells)

    def fit(self, data: Dataset) -> Delayed:
        fit: Delayed = delayed(itemgetter(1))(fit_run(data, self.codebook, self.rates))
        return fit

    def estimator(self, fit: Fit, data: Dataset) -> Callable[[Cells], Estimates]:
        channel, blank = load_channel(fit.arrays), self.codebook.blank
        urns = published.Urns(channel, blank)

        def estimate(cells: Cells) -> Estimates:
            calls = cells.counts.toarray()
            blank_total = calls[:, blank].sum(1, dtype=float)
            if len(channel.own) == 2 and cells.corrected is not None:
                corrected = cells.corrected.toarray()
                calls = np.hstack([calls - corrected, corrected])
            events, *_, converged = solution = urns.solve(calls)
            noise_rate = urns.noise_rate(solution, blank_total, float(fit.arrays["noise_rate"]))
            summary = urns.summarise(events)
            expression = {"estimate": summary["map"], **_interval(summary), "events": events}
            return Estimates(expression, {"noise_rate": noise_rate, "converged": converged, "blank_total": blank_total})

        return partial(_in_blocks, estimate)


@dataclass(frozen=True)
class CalibratedModel:
    """Miscalls summed over, not fixed, under a prior that is learned for each cell state."""

    codebook: Codebook
    rates: Array | None
    prior: pa.Table | None = None

    def memory(self, data: Dataset) -> int:
        return _memory(self.codebook, data, max(data.partition_cells, sample_size(data)))

    def fit(self, data: Dataset) -> Delayed:
        sample = data.sample(sample_size(data))
        rates = fit_run(data, self.codebook, self.rates, sample)
        fit: Delayed = delayed(CalibratedModel._learn)(shared(self), rates, sample, data.node)
        return fit

    def _learn(self, fitted: tuple[RateFit, Fit], sample: Cells, data: Dataset) -> Fit:
        rates, fit = fitted
        sizing, states, prior = learn_prior(
            sample.counts, _labels(sample), rates, cells=data.cells, labels=len(data.labels), seed=data.seed
        )
        count, genes = prior.mean.shape
        learned = {
            "state": np.repeat(np.arange(count, dtype=np.int32), genes),
            "gene": pa.array(data.genes).take(np.tile(data.written, count)),
            "mean": prior.mean.ravel(),
            "dispersion": prior.dispersion.ravel(),
        }
        own = rates.channel.own
        return replace(
            fit,
            arrays=fit.arrays
            | {name: value for part in (sizing, states, prior) for name, value in part._asdict().items()},
            genes=fit.genes | {"p_right": own.sum(0), "p_right_corrected": own[1:].sum(0)},
            tables=fit.tables
            | {"prior": pa.table(learned)}
            | ({} if self.prior is None else {"given_prior": self.prior}),
            summary=fit.summary | {"states": count, "prior_cells": len(sample)},
            notes=[
                *fit.notes,
                f"The prior has {count} cell state{'s' * (count > 1)}, from {len(sample):,} of the cells.",
            ],
        )

    def estimator(self, fit: Fit, data: Dataset) -> Callable[[Cells], Estimates]:
        channel, blank, genes = load_channel(fit.arrays), self.codebook.blank, data.written
        sizing, states, prior = (_restore(kind, fit.arrays) for kind in (Sizing, States, Prior))
        neighbourhood = calibrated.Neighbourhood(channel, blank, prior.word_factor, prior.background)
        given = given_priors(self.prior, pa.array(data.genes).take(genes), data.labels)
        own = np.stack([fit.genes["p_right"][genes], fit.genes["p_right_corrected"][genes]])

        def estimate(cells: Cells) -> Estimates:
            counts, label, blank_total = cells.counts[:, genes], _labels(cells), cells.counts @ blank.astype(float)
            state, size = sizing.place(states, counts, label)
            calls, (corrected, stray, stray_corrected) = counts.toarray(), np.zeros((3, *counts.shape), np.float32)
            if cells.corrected is not None:
                corrected = cells.corrected[:, genes].toarray()
            priors = calibrated.cell_priors(prior.mean, prior.dispersion, given, own[0], state, size, label)
            entries = posterior.Entries(calls, corrected, stray, stray_corrected, *priors, own)
            background = size * prior.background_level(blank_total, state, size)
            converged = neighbourhood.settle(entries, background)
            summary = posterior.summarise(entries)
            expression = {"estimate": summary["mean"], **_interval(summary), "map": summary["map"], "stray": stray}
            if len(channel.own) == 2:
                expression |= {"corrected": corrected, "stray_corrected": stray_corrected}
            background *= prior.background.sum()
            columns = {"state": state.astype(np.int32), "size": size, "background": background}
            return Estimates(expression, columns | {"converged": converged, "blank_total": blank_total})

        return partial(_in_blocks, estimate)


def given_priors(table: pa.Table | None, genes: pa.Array, labels: Sequence[str]) -> calibrated.Given:
    """A user's table of priors, with genes and labels as positions. Rows for other genes or labels are left out."""
    if table is None:
        return calibrated.Given(*np.zeros((4, 0), int))
    gene, label = pc.index_in(table["gene"], genes), pc.index_in(table["label"], pa.array(labels, pa.string()))
    wanted = pc.and_(gene.is_valid(), pc.or_(label.is_valid(), table["label"].is_null()))
    columns = gene, label.fill_null(-1), table["mean"], table["dispersion"].cast(pa.float64()).fill_null(np.nan)
    return calibrated.Given(*(np.asarray(column.filter(wanted)) for column in columns))


def _memory(codebook: Codebook, data: Dataset, cells: int) -> int:
    words = len(data.genes)
    channel = min(words**2, MOST_PAIRS) * _PAIR_BYTES + codebook.words.size * _BIT_BYTES
    return channel + min(cells, data.cells) * words * _ENTRY_BYTES


def _labels(cells: Cells) -> Array:
    return np.full(len(cells), -1) if cells.label is None else cells.label


def _restore(kind: Any, arrays: Columns) -> Any:
    return kind(*(arrays[name] for name in kind._fields))


def _interval(summary: Columns) -> Columns:
    return {name: summary[name] for name in ("sd", "lower", "upper")}


def _in_blocks(estimate: Callable[[Cells], Estimates], cells: Cells) -> Estimates:
    blocks = min(len(cells) * cells.counts.shape[1] // _BLOCK_ENTRIES + 1, len(cells))
    parts = [estimate(cells.take(rows)) for rows in np.array_split(np.arange(len(cells)), blocks)]
    expression = {name: np.concatenate([part.expression[name] for part in parts]) for name in parts[0].expression}
    return Estimates(
        expression, {name: np.concatenate([part.cells[name] for part in parts]) for name in parts[0].cells}
    )
