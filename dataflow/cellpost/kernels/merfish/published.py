"""The model of Köster et al. 2019: joint maximum likelihood per cell, then a flat prior with the miscalls fixed."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, diags_array, hstack, vstack

from cellpost.kernels.jit import jit
from cellpost.kernels.merfish.calls import Array, Channel
from cellpost.kernels.merfish.posterior import Entries, summarise

_SWEEPS = 500
_TOLERANCE = 0.01  # calls
_TABLE_ENTRIES = 2**17


class Solution(NamedTuple):
    events: Array
    """Cells by genes: the calls, right or wrong, that are attributed to each gene's molecules, rounded."""
    molecules: Array
    """Each cell's, over all genes."""
    blank_miscalls: Array
    """The calls that they are expected to send to blanks."""
    converged: Array


class Urns:
    """Each gene's urn, and one for noise if there are blanks to measure it."""

    def __init__(self, channel: Channel, blank: Array) -> None:
        self.words, self.genes = len(blank), np.flatnonzero(~blank)
        self.dropout = channel.dropout[self.genes]
        self.called = 1 - self.dropout
        self.noise_to_blanks = channel.noise[:, blank].sum()
        self.to_blanks = (np.tile(blank, len(channel.own)) @ channel.miscalls)[self.genes]
        calls = csc_array(channel.miscalls + vstack([diags_array(own) for own in channel.own]))[:, self.genes]
        # Sources are measured in calls, so that each column sums to 1.
        columns = [calls @ diags_array(1 / self.called)]
        if self.noise_to_blanks > 0:
            columns.append(csc_array(channel.noise.reshape(-1, 1) / channel.noise.sum()))
        self.matrix = hstack(columns, "csc")
        self.right = channel.own.sum(0)[self.genes] / self.called
        few = np.arange(min(max(_TABLE_ENTRIES // len(self.genes), 8), 64))
        self.table = summarise(entries(np.repeat(few[:, None], len(self.genes), 1), self.dropout))

    def solve(self, calls: Array) -> Solution:
        """Fit each cell, given float32 counts of cells by (kinds times words)."""
        events = np.zeros((len(calls), self.matrix.shape[1]), np.float32)
        genes = events[:, : len(self.genes)]
        totals = calls.reshape(len(calls), -1, self.words).sum(1)
        genes[:] = totals[:, self.genes]
        # A gene without a call of its own is absent, unless its molecules are often called as other words.
        genes += np.float32(0.01) * (self.right < 2 / 3)
        events[:, len(self.genes) :] = 0.01 * totals.sum(1, keepdims=True)
        converged = np.empty(len(calls), bool)
        indptr, indices = self.matrix.indptr.astype(np.uint32), self.matrix.indices.astype(np.uint32)
        _maximise(calls, indptr, indices, self.matrix.data, events, converged)
        x = genes / self.called
        return Solution(np.rint(genes).astype(np.int32), x.sum(1), np.einsum("cg,g->c", x, self.to_blanks), converged)

    def noise_rate(self, solution: Solution, blank_total: Array, overall: float) -> Array:
        """Each cell's noise molecules for each real one, from the blank calls that miscalls leave unexplained.

        The joint maximum is of no use here: in a sparse cell it gives each lone false call to its gene. This is the
        best linear estimate if cells vary about the run's `overall` rate with a CV of 1.
        """
        noise = overall * solution.molecules * self.noise_to_blanks
        expected = noise + solution.blank_miscalls
        level = 1 + noise / (noise**2 + expected + 1e-12) * (blank_total - expected)
        return np.where(solution.molecules > 0, overall * np.maximum(level, 0), np.nan).astype(np.float32)

    def summarise(self, events: Array) -> dict[str, Array]:
        """The posteriors' summaries. They depend on the gene and its events alone, so most are looked up."""
        rows, genes = self.table["map"].shape
        at, beyond = np.minimum(events, rows - 1) * genes + np.arange(genes), np.flatnonzero(events >= rows)
        computed = summarise(entries(events.take(beyond)[None], self.dropout[beyond % genes]))
        summary = {name: self.table[name].take(at) for name in ("map", "sd", "lower", "upper")}
        for name, values in summary.items():
            values.put(beyond, computed[name])
        return summary


def entries(events: Array, dropout: Array) -> Entries:
    """The posteriors X = n + NegativeBinomial(n + 1, 1 - dropout), for n of cells by genes."""
    none, one = np.zeros(events.shape, np.float32), np.ones(events.shape, np.float32)
    own = np.stack([1 - dropout, np.zeros_like(dropout)])
    return Entries(np.ascontiguousarray(events, np.float32), none, none, none, one * np.inf, one, one, own)


@jit
def _maximise(calls: Array, indptr: Array, indices: Array, chances: Array, events: Array, converged: Array) -> None:
    """Space-alternating EM (Fessler and Hero 1994) on each cell's Poisson likelihood, from and into `events`."""
    sources = events.shape[1]
    starts, outcome, chance = np.zeros(sources + 1, np.uint32), np.empty_like(indices), np.empty_like(chances)
    x, expected = np.empty(sources), np.empty(calls.shape[1])
    for cell in range(len(calls)):
        # Only outcomes that were seen enter the likelihood's sum, so each urn is cut down to those.
        seen, kept = calls[cell], np.uint32(0)
        for t in range(len(seen)):
            expected[t] = 0.0
        for s in range(sources):
            x[s] = events[cell, s]
            if x[s] > 0:
                for i in range(indptr[s], indptr[s + 1]):
                    outcome[kept], chance[kept] = indices[i], chances[i]
                    kept += np.uint32(seen[indices[i]] > 0)
                for i in range(starts[s], kept):
                    expected[outcome[i]] += chance[i] * x[s]
            starts[s + 1] = kept
        change = 0.0
        for _ in range(_SWEEPS):
            change = 0.0
            for s in range(sources):
                slope = curvature = 0.0
                for i in range(starts[s], starts[s + 1]):
                    share = chance[i] / max(expected[outcome[i]], 1e-12)
                    slope += share * seen[outcome[i]]
                    curvature += share * share * seen[outcome[i]]
                # The EM step x <- x * slope, taken from the origin that is exact when one outcome dominates.
                step = max(slope * (slope - 1) / curvature, -x[s]) if curvature > 0 else -x[s]
                if step != 0:
                    x[s] += step
                    change = max(change, abs(step))
                    for i in range(starts[s], starts[s + 1]):
                        expected[outcome[i]] += chance[i] * step
            if change < _TOLERANCE:
                break
        converged[cell] = change < _TOLERANCE
        for s in range(sources):
            events[cell, s] = x[s]
