"""Differential expression: the log2 fold change of two groups, or the coefficient of variation of several.

Either measure is reduced to a *score*: for a proposed value, by how many standard normal deviations the data lie
above it. The estimate and interval come from the score alone. Only the error probability uses a prior.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import log_ndtr, xlogy

from cellpost.kernels.group_totals import Array, Totals

Score = Callable[[Array], Array]

LARGEST_LOG2FC = 20.0
_Z95 = 1.959964
_WIDTHS = 2 ** np.arange(-4, 4, 0.5)  # of the prior's components
_POINT = 1e-6  # the half-width that stands for no change at all
_NULL_GENES = 10  # imagined unchanged genes, which keep a short gene list from fitting its own noise
_HALVINGS = 22


def fold_change(totals: Totals, threshold: float) -> dict[str, Array]:
    """`log2fc` of the first group over the second, `lower`, `upper`, `pep`, `fdr` and `odds`, for each gene."""
    means = totals.means
    # A group without a call is given half of one, unless even that is more than the other group shows.
    level = np.where(means > 0, means, np.minimum(0.5 / totals.exposure, means[::-1]))
    estimate = np.log2(np.divide(level[0], level[1], out=np.ones_like(level[0]), where=level[1] > 0))
    estimate = np.clip(estimate, -LARGEST_LOG2FC, LARGEST_LOG2FC)
    score = partial(_fold_score, totals)
    widths = _widths(threshold, LARGEST_LOG2FC)
    scores = np.stack([score(np.full(len(estimate), edge)) for edge in np.r_[-widths[::-1], widths]])
    bins, middle = _log_likelihoods(scores) + np.log(np.diff(np.r_[-widths[::-1], widths]))[:, None], len(widths) - 1
    rings = np.vstack([bins[middle], np.logaddexp(bins[:middle][::-1], bins[middle + 1 :])])
    return {
        "log2fc": estimate,
        "lower": _solve(score, _Z95, np.full_like(estimate, -LARGEST_LOG2FC), estimate),
        "upper": _solve(score, -_Z95, estimate, np.full_like(estimate, LARGEST_LOG2FC)),
        **_errors(rings, widths, threshold),
    }


def variation(totals: Totals, threshold: float) -> dict[str, Array]:
    """`cv` of the groups' means, `lower`, `upper`, `pep`, `fdr` and `odds`, for each gene."""
    groups, genes = totals.calls.shape
    none, most = np.zeros(genes), np.full(genes, np.sqrt(groups))  # the most is one group's marker
    plain = partial(_variation_score, totals)
    # Means may agree better than noise lets one expect. Measuring from the best value keeps the interval open.
    best = np.minimum(plain(none), 0)

    def score(cv: Array) -> Array:
        z = plain(cv)
        return np.asarray(np.sign(z) * np.sqrt(np.maximum(z * z - best * best, 0)))

    estimate = np.where(best < 0, 0, _solve(plain, 0, none, most)) * totals.means.any(axis=0)
    widths = _widths(threshold, np.sqrt(groups))
    scores = np.stack([score(none + edge) for edge in np.r_[0, widths]])
    rings = _log_likelihoods(scores) + np.log(np.diff(widths, prepend=0))[:, None]
    return {
        "cv": estimate,
        "lower": _solve(score, _Z95, none, estimate),
        "upper": _solve(score, -_Z95, estimate, most),
        **_errors(rings, widths, threshold),
    }


def _fold_score(totals: Totals, log2fc: Array) -> Array:
    """The signed root of the deviance, with the common level at its best for this fold change."""
    calls, stray, excess = totals.calls, totals.stray, totals.excess
    slope = totals.exposure * np.stack([2**log2fc, np.ones_like(log2fc)])
    own_best = np.maximum(calls - stray, 0) / slope
    low, high = np.log(np.sort(own_best, axis=0) + 1e-12 * own_best.max(axis=0) + 1e-100)
    for _ in range(_HALVINGS):
        level = (low + high) / 2
        signal = slope * np.exp(level)
        mean = signal + stray
        rises = (signal * (calls - mean) / (mean * (1 + excess * mean))).sum(axis=0) > 0
        low, high = np.where(rises, level, low), np.where(rises, high, level)
    best = np.maximum(calls, stray) + 1e-100
    gain = xlogy(calls, best / mean) - (calls + 1 / excess) * np.log1p(excess * (best - mean) / (1 + excess * mean))
    return np.asarray(np.sign(own_best[0] - own_best[1]) * _normal(2 * np.maximum(gain.sum(axis=0), 0), totals))


def _variation_score(totals: Totals, cv: Array) -> Array:
    """The observed squared CV against its distribution if the means, drawn together or apart, had this CV."""
    groups, means = len(totals.calls), totals.means
    level = means.mean(axis=0)
    seen = level > 0
    level = np.where(seen, level, 1)
    shape = np.where(seen, means / level - 1, 0)
    observed = (shape**2).sum(axis=0) / (groups - 1)
    shape = shape * cv / np.sqrt(np.maximum(observed, 1e-100))
    # A little of each group's own count enters, so that one call in a tiny group is no surprise.
    calls = 0.9 * (totals.exposure * level * np.maximum(1 + shape, 0) + totals.stray) + 0.1 * totals.calls
    noise = calls * (1 + totals.excess * calls) / (totals.exposure * level) ** 2
    total = noise.sum(axis=0)
    shift = total / groups + 3 * cv**2 * total / groups**2 - 4 * (shape * noise).sum(axis=0) / groups / (groups - 1)
    mean = cv**2 + np.maximum(shift, 0) + 1e-100
    unseen = (totals.exposure * level) ** -2.0  # a group without calls is still uncertain by about one
    linear = 4 * ((shape / (groups - 1) - cv**2 / groups) ** 2 * np.maximum(noise, unseen)).sum(axis=0)
    quadratic = 2 * ((1 - 2 / groups) * (noise**2).sum(axis=0) + (total / groups) ** 2) / (groups - 1) ** 2
    spread = (linear + quadratic) / (9 * mean**2) + 1e-100  # Wilson and Hilferty's cube root is nearly normal
    z = (np.cbrt(observed / mean) - 1 + np.minimum(spread, 2 / 9)) / np.sqrt(spread)
    return np.where(seen, np.sign(z) * _normal(z * z, totals), 0)


def _normal(squared: Array, totals: Totals) -> Array:
    """The normal deviate that is as rare as this squared t (Wallace 1959): the dispersions are estimates too."""
    return np.asarray(np.sqrt((totals.freedom - 0.5) * np.log1p(squared / totals.freedom)))


def _solve(score: Score, z: float, low: Array, high: Array) -> Array:
    """Where each gene's falling score passes `z`, or the end of the range if it does not."""
    first, last = low, high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        above = score(middle) > z
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return np.where(low == first, first, np.where(high == last, last, (low + high) / 2))


def _widths(threshold: float, largest: float) -> Array:
    widths = np.unique(np.r_[_POINT, _WIDTHS, max(threshold, _POINT), largest])
    return widths[widths <= largest]


def _log_likelihoods(scores: Array) -> Array:
    """The mean of the normal density between each two scores, which is right for a sharp likelihood and a flat one."""
    middle, half = np.abs(scores[1:] + scores[:-1]) / 2, np.abs(np.diff(scores, axis=0)) / 2 + 1e-4
    near, far = log_ndtr(half - middle), log_ndtr(-half - middle)
    return np.asarray(near + np.log(-np.expm1(far - near) / (2 * half)))


def _errors(rings: Array, widths: Array, threshold: float) -> dict[str, Array]:
    """Learn from all genes how large changes tend to be, and judge each gene by that.

    `rings` is widths by genes: the log of the likelihood's integral over changes of a size between one width and the
    one before. The prior is a mixture of uniform densities from no change up to each width (Stephens 2017).
    """
    rings = np.exp(rings - rings.max(axis=0))
    evidence = np.cumsum(rings, axis=0) / widths[:, None]
    imagined = np.r_[_NULL_GENES, np.full(len(widths) - 1, 1 / len(widths))]
    weights = imagined / imagined.sum()
    for _ in range(500):
        genes = weights * (evidence @ (1 / (weights @ evidence))) + imagined
        weights = genes / genes.sum()
    null = widths <= max(threshold, _POINT)
    # However many genes differ, one that has no evidence of its own is at best an even bet.
    weights[0] += max(1 - 2 * weights @ np.minimum(widths[null][-1] / widths, 1), 0)
    posterior = rings * np.cumsum((weights / widths)[::-1])[::-1, None]
    within, beyond = posterior[null].sum(axis=0), posterior[~null].sum(axis=0)
    pep = np.maximum(within / (within + beyond), 1e-300)  # keeps the odds finite
    return {"pep": pep, "fdr": false_discovery_rates(pep), "odds": beyond / (within + beyond) / pep}


def false_discovery_rates(pep: Array) -> Array:
    """For each gene, the mean error probability of the genes that are at least as certain.

    >>> false_discovery_rates(np.array([0.4, 0.0, 0.4, 0.1])).tolist()
    [0.225, 0.0, 0.225, 0.05]
    """
    ordered = np.sort(pep)
    called = np.searchsorted(ordered, pep, side="right")
    return np.asarray(np.cumsum(ordered)[called - 1] / called)
