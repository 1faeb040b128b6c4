"""What a fit of the error rates says about a run."""

import numpy as np
from scipy.special import betainc

from cellpost.kernels.merfish.calls import Array
from cellpost.kernels.merfish.rates import RateFit, fit_rates


def misread_bits(words: Array, word: Array, readouts: Array, count: Array) -> Array:
    """2 by bits: how often each bit, as a 0 and as a 1, was a readout's one error. Each row names its `word`."""
    wrong = readouts != words[word]
    single = wrong.sum(1) == 1
    bit = wrong[single].argmax(1)
    flips = np.zeros((2, words.shape[1]))
    np.add.at(flips, (words[word[single], bit].astype(int), bit), count[single])
    return flips


def recovered(fit: RateFit) -> float:
    """The chance that an average gene's molecule is called as that gene."""
    return float(fit.channel.own.sum(0)[~fit.pooled.blank].mean())


def misidentification_rate(fit: RateFit) -> float:
    """The share of the genes' calls that are expected to be false."""
    return float(fit.stray[:, ~fit.pooled.blank].sum() / max(fit.expected[:, ~fit.pooled.blank].sum(), 1e-12))


def noise_rate(fit: RateFit) -> float:
    """The run's noise molecules for each real one, were noise its only background; NaN if the blanks cannot tell."""
    blank = fit.pooled.blank
    stray = fit.stray.sum(0)[blank]
    unexplained = fit.pooled.calls[:, blank].sum() - stray.sum() + fit.background[:, blank].sum()
    at_one = fit.molecules.sum() * fit.channel.noise[:, blank].sum()
    error = np.sqrt(1 + stray.sum() + fit.spread * stray @ stray)
    return float(max(unexplained, 0) / at_one) if at_one > 0 and 3 * error < max(at_one, unexplained) else np.nan


def like_blank(fit: RateFit) -> Array:
    """Which words have no more calls than 99% of blanks in their place would."""
    calls, stray = fit.pooled.calls.sum(0), fit.stray.sum(0)
    shape = 1 / max(fit.spread, 1e-9)
    at_least = betainc(np.maximum(calls, 1), shape, stray / (stray + shape))  # a negative binomial's upper tail
    return np.asarray((calls == 0) | (at_least > 0.01))


def contradiction(given: RateFit) -> RateFit | None:
    """The fit that the data prefer, if they reject the given rates and the difference matters to the estimates."""
    chance = 10 + 4 * np.sqrt(2 * given.freedom)
    if given.chi_square < given.freedom + chance:
        return None
    free = fit_rates(given.pooled)
    better = given.chi_square - free.chi_square > max(chance, 0.2 * given.chi_square)
    differs = abs(np.log(recovered(free) / recovered(given))) > 0.03
    return free if better and differs else None
