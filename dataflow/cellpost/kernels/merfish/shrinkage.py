"""Empirical Bayes for pooled counts: how many of a word's calls are its own, given what all words look like."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from cellpost.kernels.merfish.calls import Array

_SPACING = 0.5  # of the grid, in natural logarithms
_SMOOTHING = (0.6 * _SPACING) ** 2  # each grid point stands for a gamma density with this squared CV
_FITTED_ON = 8192


class Shrunk(NamedTuple):
    mean: Array
    variance: Array
    stray: Array
    """The expected false calls, moved as far as their own uncertainty allows."""


def shrink(calls: Array, exposure: Array, stray: Array, *, spread: float = 0, jitter: Array | float = 0) -> Shrunk:
    """The posterior of each value v, where `calls` have the mean `v * exposure + stray`.

    The values share a prior on a grid, which is fitted by EM. Beyond Poisson noise, the own calls have the squared
    coefficient of variation `jitter`, and the stray ones `spread`.
    """
    lowest = 0.05 * min(np.median(np.sqrt(1 + stray + spread * stray**2) / exposure), np.median((calls + 1) / exposure))
    highest = 2 * np.max((calls + 1) / exposure)
    grid = np.exp(np.arange(np.log(lowest), np.log(highest) + _SPACING, _SPACING))
    calls, exposure, stray = calls[:, None], exposure[:, None], stray[:, None]
    own = exposure * grid
    mean, extra = own + stray, (_SMOOTHING + np.reshape(jitter, (-1, 1))) * own**2 + spread * stray**2
    shape = np.minimum(mean**2 / extra, 1e3 * (1 + mean))
    likelihood = (
        gammaln(calls + shape) - gammaln(shape) - shape * np.log1p(mean / shape) - calls * np.log1p(shape / mean)
    )
    likelihood = np.exp(likelihood - likelihood.max(1, keepdims=True))

    weights, some = np.full(len(grid), 1 / len(grid)), likelihood[:: len(calls) // _FITTED_ON + 1]
    for _ in range(100):
        # Half a word spread over the grid keeps every value possible.
        weights = (weights * ((1 / (some @ weights)) @ some) + 0.5 / len(grid)) / (len(some) + 0.5)
    posterior = likelihood * weights
    posterior /= posterior.sum(1, keepdims=True)

    # Within a grid point's own density, the update is taken to be linear.
    surprise = (calls - mean) / (mean + extra)
    values = grid * np.maximum(1 + _SMOOTHING * own * surprise, 0.1)
    within = _SMOOTHING * grid**2 * (1 - _SMOOTHING * own**2 / (mean + extra))
    value = (posterior * values).sum(1)
    variance = (posterior * (within + (values - value[:, None]) ** 2)).sum(1)
    return Shrunk(value, variance, (posterior * stray * np.maximum(1 + spread * stray * surprise, 0)).sum(1))


def blank_pattern(words: Array, blank: Array, calls: Array, stray: Array) -> tuple[Array, float]:
    """Each word's false calls as a multiple of `stray`, and the squared CV that remains between words.

    Some rounds of imaging bring more false spots than others, so the blanks' excess is regressed on their bits. The
    ridge penalty and the remaining spread maximise the marginal likelihood.
    """
    if not blank.any():
        return np.ones(len(words)), 0.0
    bits = words - words.mean(0)
    bits /= np.sqrt((bits**2).sum(1).mean()) + 1e-12
    expected = stray[blank] + 0.5
    excess, fits = (calls[blank] - stray[blank]) / expected, []
    for spread in (0.0, *np.geomspace(1e-4, 3, 40)):
        weight = 1 / (1 / expected + spread)
        information, axes = np.linalg.eigh(bits[blank].T * weight @ bits[blank])
        score = axes.T @ (bits[blank].T @ (weight * excess))
        for between_bits in (0.0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4):
            variance = between_bits / (1 + between_bits * information)
            deviance = weight @ excess**2 - variance @ score**2 - np.log(weight).sum()
            deviance += np.log1p(between_bits * information).sum() + 2 * (between_bits > 0)  # Akaike's penalty
            fits.append((deviance, spread + variance.mean(), axes @ (variance * score)))
    _, spread, effects = min(fits, key=lambda fit: fit[0])
    return np.maximum(1 + bits @ effects, 0.2), float(spread)
