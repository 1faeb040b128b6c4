"""Error rates and background from a run's pooled counts.

The genes' totals fix their molecules, by linear deconvolution. What is left over informs the rates: each blank's
total, each word's share of corrected calls, the bit at which each correction was made, and how blanks follow their
neighbours between cells. These are fitted by Fisher scoring, with a weak normal prior on the log odds and variances
that allow for misfit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.jit import jit
from cellpost.kernels.merfish.calls import Array, Channel, Decoding, flagged_channel, neighbours, reach
from cellpost.kernels.merfish.following import following_share

_TYPICAL = np.log([0.005, 0.0125])  # the odds of each error in protocol 2 (Moffitt et al. 2016)
_KNEE = 2.1  # the level of protocol 1 as reported, 4% and 10%
_LEVEL_SD, _RATIO_SD, _BIT_SD = 1.5, 0.2, 0.5  # of the log odds: both rates together, apart, and one bit's
_EVIDENCE = 3  # standard errors by which blanks must follow their neighbours before they may raise the rates
_MOST_SPREAD = 0.1  # bit errors that leave the blanks a larger squared CV are not what made them
_BACKGROUND = np.log([0.7, 0.005])  # noise molecules, and evenly spread false calls, for each call
_BACKGROUND_SD = np.array([1.5, 3.0])
_STEPS = 40
HIGHEST = np.array([[0.3], [0.65]])  # a 1 must still be read more often where there is one


class Pooled(NamedTuple):
    """A run's counts, summed over its cells."""

    words: Array
    blank: Array
    decoding: Decoding
    calls: Array
    """Kinds by words."""
    flips: Array | None = None
    """2 by bits: corrected calls in which this bit, a 0 or a 1 in the word, was the one misread."""
    following: tuple[float, float] | None = None
    """Without flags: the share of the blanks' calls that follow their neighbours between cells, and its error."""


@dataclass(frozen=True)
class RateFit:
    pooled: Pooled
    rates: Array
    per_bit: bool
    measured: bool
    """Whether the data settled the level of the rates."""
    channel: Channel
    molecules: Array
    """For each word, unbiased and so at times negative."""
    background: Array
    """Kinds by words: the calls expected from no molecule at all."""
    spread: float
    """The squared coefficient of variation, between words, of the false calls about their expectation."""
    chi_square: float
    """Pearson's statistic, under Poisson noise alone."""
    freedom: int

    @property
    def stray(self) -> Array:
        """Kinds by words: expected false calls."""
        return np.asarray(self.channel.stray(np.maximum(self.molecules, 0)) + self.background)

    @property
    def expected(self) -> Array:
        """Kinds by words: all expected calls."""
        return np.asarray(self.channel.own * np.maximum(self.molecules, 0) + self.stray)


class _Residuals(NamedTuple):
    """Observed less expected, with variance `noise + misfit * scale**2` for an unknown misfit."""

    value: Array
    jacobian: Array
    noise: Array
    scale: Array

    def misfit(self, fitted: float) -> float:
        """The misfit at which Pearson's statistic equals its degrees of freedom."""
        freedom = max(len(self.value) - fitted, 1)
        candidates = np.concatenate([[0], np.geomspace(1e-6, 10, 300)])
        statistic = (self.value**2 / (self.noise + candidates[:, None] * self.scale**2)).sum(1)
        return float(np.interp(-freedom, -statistic, candidates))


def consult_cells(fit: RateFit, counts: csr_array) -> RateFit:
    """Where unflagged totals left the rates open, refit if a sample's `counts` (cells by words) show miscalls."""
    if fit.measured:
        return fit
    share, error = following_share(counts, fit.pooled.blank, fit.channel)
    if share < _EVIDENCE * error:
        return fit
    # Overlapping spots make blanks follow their neighbours too, and say nothing of how many molecules were lost.
    refit = fit_rates(fit.pooled._replace(following=(share, error)))
    return refit if refit.spread < _MOST_SPREAD else fit


def fit_rates(pooled: Pooled, given: Array | None = None) -> RateFit:
    """Fit the background and, unless they are given, the rates."""
    words, blank, decoding, calls, *_ = pooled
    bits = words.shape[1]
    per_bit = given is None and (decoding == "flagged" or blank.sum() >= 8 * bits)
    # Parameters are standard normal a priori: level, ratio and each bit's own, if free, then the two backgrounds.
    theta = np.zeros(2 if given is not None else 4 + 2 * bits * per_bit)
    typical = _rates(np.zeros(2), bits)[0]
    distance = reach(words, typical if given is None else given, decoding)
    pairs = neighbours(words, distance, blank)
    if given is None:
        theta[0] = _starting_level(pooled, pairs)
        # Flagged calls can be mimicked with p0 and p1 the other way round; start on the side where p1 is larger.
        theta[1] = 0.5 / _RATIO_SD * (decoding == "flagged")
        if decoding != "flagged" and calls[0, blank].any():
            # The data have no slope at low background either, so it starts with half of the blanks' calls.
            theta[-1] = (np.log(0.5 * calls[0, blank].mean() / calls.mean()) - _BACKGROUND[1]) / _BACKGROUND_SD[1]
    measurable = calls.sum() * (blank.any() or decoding == "flagged") * np.array([1, blank.any()])

    pace, last, full = 1.0, np.zeros_like(theta), None
    fitted = [1.0, 1.0, 1.0]  # the degrees of freedom that each group of residuals gives up to the parameters
    for _ in range(_STEPS):
        rates, basis = _rates(theta[:-2], bits) if given is None else (given, np.zeros((2 * bits, 0)))
        if given is None and (needed := reach(words, rates, decoding)) > distance:
            distance, pairs = needed, neighbours(words, needed, blank)
        if given is None or full is None:
            full = flagged_channel(words, rates, pairs)
            channel = full.decoded(decoding)
        amounts = measurable * np.exp(_BACKGROUND + _BACKGROUND_SD * theta[-2:])
        molecules, background, groups = _residuals(pooled, rates, full, channel, amounts, basis)

        information, score = np.eye(len(theta)), -theta
        misfits = [group.misfit(used) for group, used in zip(groups, fitted, strict=False)]
        parts = []
        for group, misfit in zip(groups, misfits, strict=True):
            weighted = group.jacobian.T / (group.noise + misfit * group.scale**2)
            parts.append(weighted @ group.jacobian)
            information, score = information + parts[-1], score + weighted @ group.value
        covariance = np.linalg.inv(information)
        step, fitted = covariance @ score, [float((covariance * part).sum()) for part in parts]
        if step @ score < 0.01:
            break
        pace = pace / 2 if step @ information @ last < 0 else min(1.5 * pace, 1)
        largest = max(np.abs(basis @ step[:-2]).max(), np.abs(_BACKGROUND_SD * step[-2:]).max() / 3)
        last = step * pace * min(0.5 / largest, 1)
        theta = theta + last

    chi_square = sum(float((group.value**2 / group.noise).sum()) for group in groups)
    measured = given is None and decoding == "flagged" and bool(calls.any())
    if given is None and decoding != "flagged":
        slope = np.append(groups[0].jacobian[:, :-2].sum(0), [0, 0])
        from_neighbours = channel.stray(molecules)[0, blank].sum()
        error = np.sqrt(slope @ covariance @ slope)
        measured = pooled.following is not None or bool(from_neighbours > _EVIDENCE * error)
        if theta[0] > 0:
            # Blanks as bright as the genes fit any high rates, but even background explains them as well.
            modest = fit_rates(pooled, typical)
            if not measured or modest.chi_square - chi_square < _EVIDENCE**2:
                return modest
    freedom = sum(len(group.value) for group in groups) - round(sum(fitted))
    return RateFit(
        pooled, rates, per_bit, measured, channel, molecules, background, misfits[0], chi_square, max(freedom, 0)
    )


def _rates(theta: Array, bits: int) -> tuple[Array, Array]:
    """The rates at these parameters, and the derivatives of their log odds.

    The level raises both odds alike up to protocol 1's reported rates, and from there only p1: in the worst runs on
    record, spots go missing (p1 near 40%) while false ones stay rare.
    """
    level, apart = _LEVEL_SD * theta[0], np.repeat([-1, 1], bits)
    bend, bending = np.logaddexp(0, 6 * (level - _KNEE)) / 6, 1 / (1 + np.exp(-6 * (level - _KNEE)))
    basis = np.column_stack([_LEVEL_SD * (1 + apart * bending), _RATIO_SD * apart, _BIT_SD * np.eye(2 * bits)])
    log_odds = np.repeat(_TYPICAL, bits) + level + apart * bend + basis[:, 1 : len(theta)] @ theta[1:]
    rates = np.clip(1 / (1 + np.exp(-log_odds.reshape(2, -1))), 1e-6, HIGHEST)
    return rates, basis[:, : len(theta)]


def _starting_level(pooled: Pooled, pairs: csr_array) -> float:
    """The level at which bit errors alone explain the corrected calls, or else the blanks.

    Scoring must start here: at low rates the data have no slope, and background would take everything.
    """
    words, blank, decoding, calls, *_ = pooled
    level = 0.0
    while level < 2.25:
        channel = flagged_channel(words, _rates(np.array([level + 0.125]), words.shape[1])[0], pairs).decoded(decoding)
        molecules = calls.sum(0) * ~blank / np.maximum(1 - channel.dropout, 1e-12)
        expected = channel.own * molecules + channel.stray(molecules)
        telling = 1 if decoding == "flagged" else (0, blank)
        if expected[telling].sum() >= calls[telling].sum():
            break
        level += 0.25
    return level


def _residuals(
    pooled: Pooled, rates: Array, full: Channel, channel: Channel, amounts: Array, basis: Array
) -> tuple[Array, Array, list[_Residuals]]:
    """The molecules, the background, and residuals for blanks, then for whatever else the run shows."""
    words, blank, decoding, calls, flips, following = pooled
    sources = np.stack([amounts[0] * channel.noise, amounts[1] * channel.own / channel.own.sum(0) / len(words)], -1)
    background = sources.sum(-1)
    molecules = deconvolve(channel, blank, (calls - background).sum(0)[:, None])[:, 0]
    expected = channel.own * molecules + channel.stray(molecules) + background

    jacobian = sources * _BACKGROUND_SD
    if basis.size:
        slopes, one_off = _slopes(words, rates, full, molecules, amounts[0])
        slopes = {"exact": slopes[:1], "totals": slopes.sum(0, keepdims=True), "flagged": slopes}[decoding]
        jacobian = np.concatenate([slopes @ basis, jacobian], axis=-1)
    # Molecules are refitted at every step, which takes up part of each change.
    shift = deconvolve(channel, blank, jacobian.sum(0))
    jacobian = jacobian - channel.own[..., None] * shift - channel.stray(shift)

    present = np.maximum(molecules, 0)
    smooth = channel.own * present + channel.stray(present) + background + 1e-12
    total, excess, slope = smooth.sum(0), (calls - expected).sum(0), jacobian.sum(0)
    groups = [_Residuals(excess[blank], slope[blank], total[blank] + 0.5, total[blank])]
    if following is not None:
        share, error = np.array(following)[:, None] * calls[0, blank].sum()
        sent = channel.stray(present)[0, blank].sum()
        # The rates move miscalls and noise about alike, and the background's parameters do not move miscalls.
        moves = np.append(slope[blank, :-2].sum(0) * sent / (sent + sources[0, blank, 0].sum()), [0, 0])
        groups.append(_Residuals(share - sent, moves[None], error**2, np.zeros(1)))
    if decoding == "flagged":
        share = smooth[1] / total
        binomial = np.maximum(total, calls.sum(0)) * share * (1 - share)
        value = calls[1] - expected[1] - share * excess
        groups.append(_Residuals(value, jacobian[1] - share[:, None] * slope, binomial + 0.5, binomial))
    if decoding == "flagged" and flips is not None and basis.size:
        share = np.maximum(np.stack([(one_off * ~words).sum(0), (one_off * words).sum(0)]).ravel(), 1e-12)
        share /= share.sum()
        mean = flips.sum() * share
        # Each count is nearly proportional to its own bit's odds, and scoring needs the slope only roughly.
        slope = np.pad((np.diag(mean) - np.outer(mean, share)) @ basis, ((0, 0), (0, 2)))
        groups.append(_Residuals(flips.ravel() - mean, slope, mean + 0.5 + (0.01 * mean) ** 2, np.zeros_like(mean)))
    return molecules, background, groups


def _slopes(words: Array, rates: Array, full: Channel, molecules: Array, noise: float) -> tuple[Array, Array]:
    """The derivatives of the expected calls by each log odds, and the corrected calls by target word and bit."""
    holding = molecules[:, None] * np.hstack([~words, words])  # molecules with a 0, then a 1, at each bit
    calls = full.own[..., None] * holding + full.stray(holding)
    calls[..., : words.shape[1]] += noise * full.noise[..., None]
    flipped, p = np.hstack([words, ~words]), rates.ravel()
    one_off = calls[0] * np.where(flipped, (1 - p) / p, p / (1 - p))
    slopes = calls * (flipped - p)
    slopes[1] += np.where(flipped, -one_off, one_off)
    return slopes, one_off.reshape(len(words), 2, -1).sum(1)


def deconvolve(channel: Channel, blank: Array, calls: Array) -> Array:
    """The molecules, words by columns, that are expected to give the genes these calls; none for blanks."""
    molecules, matrix = np.zeros(calls.shape), channel.miscalls
    own = np.where(blank, 0, channel.own.sum(0))
    _gauss_seidel(own, matrix.indptr, matrix.indices, matrix.data, np.ascontiguousarray(calls, float), molecules)
    return molecules


@jit
def _gauss_seidel(own: Array, indptr: Array, indices: Array, chances: Array, calls: Array, x: Array) -> None:
    words, columns = calls.shape
    left = np.empty(columns)
    for _ in range(200):
        change = size = 0.0
        for word in range(words):
            if own[word] == 0:
                continue
            for c in range(columns):
                left[c] = calls[word, c]
            for row in range(word, len(indptr) - 1, words):
                for i in range(indptr[row], indptr[row + 1]):
                    source, chance = np.uint32(indices[i]), chances[i]
                    for c in range(columns):
                        left[c] -= chance * x[source, c]
            for c in range(columns):
                change += abs(left[c] / own[word] - x[word, c])
                x[word, c] = left[c] / own[word]
                size += abs(x[word, c])
        if change <= 1e-4 * size:
            break
