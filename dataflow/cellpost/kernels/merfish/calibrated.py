"""The calibrated model in each cell: every gene's prior, and the false calls that the other genes send it."""

from typing import NamedTuple

import numpy as np

from cellpost.kernels.jit import jit
from cellpost.kernels.merfish.calls import Array, Channel
from cellpost.kernels.merfish.posterior import FEW, WORKSPACE, Entries, own_calls

_FLOOR = 1e-4  # the flat part's mass for each call, in a gene that the cell's state does not express
_LEAST_DISPERSION = 1e-6  # as good as Poisson
_SWEEPS = 50
_TOLERANCE = 0.02  # of the cell's molecules, moved in one sweep; the false calls then lag by far less


class Given(NamedTuple):
    """A user's priors, one a row. A row for a label overrides a row for all cells."""

    gene: Array
    label: Array
    """-1 for all cells."""
    mean: Array
    dispersion: Array
    """NaN to keep the learned one."""


def cell_priors(
    mean: Array, dispersion: Array, given: Given, own: Array, state: Array, size: Array, label: Array
) -> tuple[Array, Array, Array]:
    """The mean, dispersion and floor, cells by genes, from the learned prior of states by genes."""
    mean, dispersion = mean[state], dispersion[state]
    floored = np.ones(mean.shape, bool)
    for each in np.intersect1d(given.label, np.append(label, -1)):
        gene, _, means, dispersions = (column[given.label == each] for column in given)
        at = np.ix_(np.flatnonzero((label == each) | (each < 0)), gene)
        mean[at] = means
        dispersion[at] = np.where(np.isnan(dispersions), dispersion[at], np.maximum(dispersions, _LEAST_DISPERSION))
        floored[at] = np.isnan(dispersions) & (means > 0)  # a prior that is given in full is used as it is
    mean *= size[:, None]
    return mean, dispersion, floored * np.float32(_FLOOR) / (1 + own.astype(np.float32) * mean)


class Neighbourhood:
    """The miscalls between genes, scaled by each target word's own factor."""

    def __init__(self, channel: Channel, blank: Array, word_factor: Array, background: Array) -> None:
        genes = np.flatnonzero(~blank)
        matrix = channel.miscalls[np.flatnonzero(np.tile(~blank, len(channel.own)))][:, genes]
        chances = matrix.data * np.repeat(np.tile(word_factor, len(channel.own)), np.diff(matrix.indptr))
        self.matrix = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), chances.astype(np.float32)
        self.background = np.ascontiguousarray(background * word_factor)

    def settle(self, entries: Entries, background: Array) -> Array:
        """Fill in the stray calls of `entries`, given each cell's multiple of the background; say which converged."""
        converged = np.empty(len(background), bool)
        _propagate(entries, *self.matrix, self.background, background.astype(float), converged)
        return converged


@jit
def _propagate(
    entries: Entries, indptr: Array, indices: Array, chances: Array, background: Array, level: Array, converged: Array
) -> None:
    """Visit the genes in turn: stray calls from the others' posterior rates, then its own rate given those.

    A gene's rate is judged by its own calls alone, so a target's calls are not used to predict themselves.
    """
    calls, corrected, stray, stray_corrected, means, dispersions, floors, own = entries
    genes = calls.shape[1]
    work, rate, sent = np.empty(WORKSPACE), np.empty(genes, np.float32), np.zeros(2)
    for cell in range(len(calls)):
        for gene in range(genes):
            mean, dispersion = means[cell, gene], dispersions[cell, gene]
            rate[gene] = mean * (1 + calls[cell, gene] * dispersion) / (1 + own[0, gene] * mean * dispersion)
        moved = total = 0.0
        for _ in range(_SWEEPS):
            moved = total = 0.0
            for gene in range(genes):
                at = cell, gene
                if calls[at] == 0:
                    continue
                for kind in range(len(background)):
                    row, amount = kind * genes + gene, np.float32(0)
                    # Where there is no call of a kind, what was sent does not matter; zeros compress well.
                    if (corrected[at] if kind else calls[at] - corrected[at]) > 0 or calls[at] > FEW:
                        for i in range(indptr[row], indptr[row + 1]):
                            amount += chances[i] * rate[indices[i]]
                        amount += np.float32(level[cell] * background[kind, gene])
                    sent[kind] = amount
                stray[at], stray_corrected[at] = sent[0] + sent[1], sent[1]
                mean, dispersion, a = np.float64(means[at]), np.float64(dispersions[at]), own[0, gene]
                first, size, flat_first, flat_size = own_calls(
                    int(calls[at]), int(corrected[at]), sent[0] + sent[1], sent[1],
                    a, own[1, gene], mean, dispersion, np.float64(floors[at]), work,
                )  # fmt: skip
                under_gamma = under_floor = 0.0
                for i in range(size):
                    under_gamma += work[0, i] * (1 + (first + i) * dispersion)
                for i in range(flat_size):
                    under_floor += work[1, i] * (1 + flat_first + i)
                new = under_gamma * mean / (1 + a * mean * dispersion) + under_floor / a
                moved += abs(new - rate[gene])
                total += new
                rate[gene] = new
            if moved <= _TOLERANCE * total:
                break
        converged[cell] = moved <= _TOLERANCE * total
