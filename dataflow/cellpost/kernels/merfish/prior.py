"""The calibrated model's prior: a mean and a dispersion for each cell state and gene, learned from the cells."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.merfish.calls import Array
from cellpost.kernels.merfish.rates import RateFit, deconvolve
from cellpost.kernels.merfish.shrinkage import blank_pattern, shrink
from cellpost.kernels.merfish.states import States, dispersions, find_states, state_sums


class Sizing(NamedTuple):
    """The gamma prior of a cell's size, whose mean is 1."""

    depth: float
    """The calls in a cell of average size."""
    shape: float

    def rough(self, calls: csr_array) -> Array:
        return np.asarray((calls.sum(1) + self.shape) / (self.depth + self.shape), np.float32)

    def place(self, states: States, calls: csr_array, label: Array) -> tuple[Array, Array]:
        """Each cell's state, and its size judged so that a few bright genes do not decide it."""
        size = self.rough(calls)
        state = states.assign(calls, size, label)
        weight = 1 / (1 + states.overdispersion * states.profiles)
        ceiling = states.profiles + 5 * np.sqrt(states.profiles / weight) + 2
        weight, ceiling = weight.astype(np.float32), ceiling.astype(np.float32)
        seen = (np.minimum(calls.toarray(), ceiling[state] * np.maximum(size, 1)[:, None]) * weight[state]).sum(1)
        size = (seen + self.shape) / ((weight * states.profiles).sum(1)[state] + self.shape)
        return state, size.astype(np.float32)


class Prior(NamedTuple):
    """Genes are the words that are not blank; amounts are for a cell of average size."""

    mean: Array
    """States by genes: molecules."""
    dispersion: Array
    """States by genes: how cells vary about the mean, and how unsure the mean itself is."""
    word_factor: Array
    """For each gene: how its false calls compare with what neighbours and background are expected to send."""
    background: Array
    """Kinds by genes: calls that come from no molecule."""
    blank_calls: Array
    """For each state: the calls expected on all blanks."""
    blank_background: float
    """The part of these that is background."""
    background_variance: float
    """Of a cell's level of background, whose mean is 1."""

    def background_level(self, blank_total: Array, state: Array, size: Array) -> Array:
        """Each cell's background against the run's, as the best linear estimate from its blanks."""
        expected, background = size * self.blank_calls[state], size * self.blank_background
        gain = self.background_variance * background / (self.background_variance * background**2 + expected + 1e-12)
        return np.asarray(np.maximum(1 + gain * (blank_total - expected), 0.1))


def learn_prior(
    counts: csr_array, label: Array, fit: RateFit, *, cells: int, labels: int, seed: int
) -> tuple[Sizing, States, Prior]:
    """Learn from a sample's `counts` (cells by words), and from the totals over all of the run's `cells`."""
    words, blank, totals = fit.pooled.words, fit.pooled.blank, fit.pooled.calls.sum(0)
    genes, channel = np.flatnonzero(~blank), fit.channel
    depths = counts @ (~blank).astype(float)
    # One object that holds a whole field's molecules would otherwise speak for all cells.
    ordinary = np.flatnonzero(depths <= 30 * (np.quantile(depths, 0.75, method="lower") + 10))
    counts, label, depths = counts[ordinary], label[ordinary], depths[ordinary]
    depth, whole = depths.mean() + 1e-9, len(ordinary) == cells
    run_size = (totals[genes].sum() + 1) / (depths.sum() + 1) * len(depths)  # in cells of average size
    calls, own, background = counts[:, genes], channel.own.sum(0)[genes], fit.background.sum(0) / run_size

    def stray_from(molecules: Array) -> Array:
        """States by words, from molecules of states by genes."""
        sources = np.zeros((len(blank), len(molecules)))
        sources[genes] = molecules.T
        return np.asarray(channel.stray(sources).sum(0).T + background)

    def unbiased_stray(mean_calls: Array) -> Array:
        linear = deconvolve(channel, blank, (mean_calls - background).T)[genes].T
        return np.asarray(np.maximum(stray_from(linear), 0.1 * stray_from(np.maximum(linear, 0))) + 1e-12)

    # First each gene over the whole run, which also settles how many of its calls are false.
    stray = run_size * unbiased_stray(totals[None] / run_size)[0]
    pattern, spread = blank_pattern(words, blank, totals, stray)
    overall = shrink(totals[genes], own * run_size, (pattern * stray)[genes], spread=spread)
    mean, variance = overall.mean[None], overall.variance[None]
    word_factor = overall.stray / (run_size * (stray_from(mean)[0, genes] + 1e-12))

    size_variance = ((((depths - depth) ** 2 - depths) / (depth + 1) ** 2).sum() + 0.5) / (len(depths) + 1)
    sizing = Sizing(depth, 1 / float(np.clip(size_variance, 1e-3, 2)))
    states = find_states(calls, sizing.rough(calls), label, labels, np.random.default_rng(seed))
    state, size = sizing.place(states, calls, label)

    # Then each state, as a multiple of the gene's overall mean.
    sizes = np.bincount(state, size)[:, None]
    if len(sizes) == 1 and whole:
        mean = mean / size.mean()
    else:
        sums = state_sums(counts, state)
        stray = sizes * word_factor * unbiased_stray(sums / sizes)[:, genes]
        jitter = states.overdispersion * np.bincount(state, size**2)[:, None] / sizes**2
        ratio = shrink(sums[:, genes].ravel(), (sizes * own * mean).ravel(), stray.ravel(), jitter=jitter.ravel())
        mean, variance = mean * ratio.mean.reshape(stray.shape), mean**2 * ratio.variance.reshape(stray.shape)

    stray = stray_from(mean)
    right, false = (
        (each.astype(np.float32)[state] * size[:, None]) for each in (own * mean, word_factor * stray[:, genes])
    )
    between_cells = dispersions(calls.toarray(), right + false, right, state)
    dispersion = between_cells + (1 + between_cells) * variance / mean**2

    blank_calls, blank_background = stray[:, blank].sum(1), float(background[blank].sum())
    blank_total, expected = counts @ blank.astype(float), size * blank_calls[state]
    excess = ((blank_total - expected) ** 2 - blank_total).sum() / (((size * blank_background) ** 2).sum() + 10)
    prior = Prior(
        mean.astype(np.float32),
        dispersion.astype(np.float32),
        word_factor,
        fit.background[:, genes] / run_size,
        blank_calls,
        blank_background,
        float(np.clip(excess, 0, 4)),
    )
    return sizing, states, prior
