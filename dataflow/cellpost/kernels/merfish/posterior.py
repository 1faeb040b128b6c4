"""The posterior of one gene's molecules X in one cell, under either model.

Each molecule is called as its own word with probability a, and other sources add Poisson(b) calls. X is Poisson with
a rate whose prior is a gamma density plus a flat floor. Given that j of the calls are the gene's own, X - j is
negative binomial under either part of the prior, so the posterior is a mixture over j and the two parts.
"""

import math
from typing import NamedTuple

import numpy as np

from cellpost.kernels.jit import jit
from cellpost.kernels.merfish.calls import Array

_TAIL = 1e-8  # terms below this probability are left out
FEW = 96  # up to this many calls, every split into own and stray calls of each kind is summed
_ROOM = 2**17  # holds 16 standard deviations either side of the own calls, at the largest count
WORKSPACE = (4, _ROOM)


class Entries(NamedTuple):
    """What determines the posteriors. Each field is cells by genes and float32, except where noted."""

    calls: Array
    corrected: Array
    """Those of `calls` that were corrected."""
    stray: Array
    """Calls that other sources are expected to send."""
    stray_corrected: Array
    mean: Array
    """Of the gamma prior. Zero rules the gene out; infinity leaves the floor alone, and every call the gene's."""
    dispersion: Array
    floor: Array
    """The flat part's mass for each number of own calls, beside the gamma's total of 1."""
    own: Array
    """2 by genes, float64: the chance of a right call, and of a right call that is corrected."""


def summarise(entries: Entries) -> dict[str, Array]:
    """The `mean`, `sd`, `map`, and the `lower` and `upper` ends of the central 95% interval."""
    return dict(zip(("mean", "sd", "map", "lower", "upper"), _evaluate(entries, False)[0], strict=True))


def distributions(entries: Entries) -> tuple[Array, Array, Array]:
    """The whole PMFs end to end, cell by cell: each one's first count, their offsets, and the probabilities."""
    return _evaluate(entries, True)[1:]


def sample(first: Array, offsets: Array, probability: Array, uniform: Array) -> Array:
    """Turn uniform numbers, draws by entries, into draws from `distributions`."""
    cumulative = np.concatenate([[0], np.cumsum(probability)])
    found = np.searchsorted(cumulative, cumulative[offsets[:-1]] + uniform, side="right")
    return np.asarray(first + np.minimum(found, offsets[1:]) - 1 - offsets[:-1])


@jit
def own_calls(
    calls: int,
    corrected: int,
    stray: float,
    stray_corrected: float,
    own: float,
    own_corrected: float,
    mean: float,
    dispersion: float,
    flat: float,
    work: Array,
) -> tuple[int, int, int, int]:
    """The posterior weights of j, the gene's own calls, under the gamma (`work[0]`) and the floor (`work[1]`).

    `work` has the shape `WORKSPACE`. Returns the first j and the number of weights, for one part and then the other.
    All weights together sum to 1.
    """
    shape, scale = 1 / dispersion, own * mean * dispersion
    ratio = scale / (1 + scale)  # own calls are negative binomial with this ratio
    log_none = -shape * math.log(1 + scale)

    if calls <= FEW:
        # Each kind's calls are own ones plus stray ones; convolving the kinds gives the likelihood of j, over j!.
        for kind in range(2):
            count, b = (corrected, stray_corrected) if kind else (calls - corrected, max(stray - stray_corrected, 0.0))
            share, term = (own_corrected if kind else own - own_corrected) / own, 1.0
            for j in range(count + 1):
                work[2 + kind, j] = term
                term *= share / (j + 1)
            term = 1.0
            for false in range(1, count + 1):
                term *= b / false
                work[2 + kind, count - false] *= term
        prior, floor, total = math.exp(log_none), flat, 0.0
        for j in range(calls + 1):
            likelihood = 0.0
            for i in range(max(j - calls + corrected, 0), min(j, corrected) + 1):
                likelihood += work[2, j - i] * work[3, i]
            work[0, j], work[1, j] = likelihood * prior, likelihood * floor
            total += likelihood * (prior + floor)
            prior *= (shape + j) * ratio
            floor *= j + 1
        if 1e-280 < total < 1e280:
            for j in range(calls + 1):
                work[0, j] /= total
                work[1, j] /= total
            return 0, calls + 1, 0, calls + 1

    # Many calls: pool the kinds, and keep a window round each part's mode.
    stray = max(stray, 1e-30)
    first, size, log_mass = _window(calls, stray, shape, ratio, work[0])
    flat_first, flat_size, flat_log_mass = _window(calls, stray, 1.0, 1.0, work[1])
    flat = 1 / (1 + math.exp(log_mass + log_none - flat_log_mass - math.log(flat))) if flat > 0 else 0.0
    for i in range(size):
        work[0, i] *= 1 - flat
    for i in range(flat_size):
        work[1, i] *= flat
    return first, size, flat_first, flat_size


@jit
def _window(calls: int, stray: float, shape: float, ratio: float, weights: Array) -> tuple[int, int, float]:
    """Normalised weights of Gamma(shape + j) / j! ratio^j stray^(calls - j) / (calls - j)!, and their log sum."""
    if ratio == 0:
        weights[0] = 1.0
        return 0, 1, calls * math.log(stray) - math.lgamma(calls + 1.0)
    # Successive weights are equal where (shape + j) (calls - j) ratio = (j + 1) stray.
    half = (calls - shape - stray / ratio) / 2
    square = half * half + shape * calls - stray / ratio
    mode = min(max(math.ceil(half + math.sqrt(square)), 0), calls) if square > 0 else 0
    first, weight = mode, 1.0
    while first > max(mode - _ROOM // 2, 0) and weight > _TAIL * _TAIL:
        weight *= first * stray / ((shape + first - 1) * (calls - first + 1) * ratio)
        first -= 1
    log_first = math.lgamma(shape + first) - math.lgamma(shape) - math.lgamma(first + 1.0) + first * math.log(ratio)
    log_first += (calls - first) * math.log(stray) - math.lgamma(calls - first + 1.0)
    size, weight, total = 0, 1.0, 0.0
    for j in range(first, min(calls + 1, first + _ROOM)):
        weights[size] = weight
        size += 1
        total += weight
        weight *= (shape + j) * (calls - j) * ratio / ((j + 1) * stray)
        if j >= mode and weight < _TAIL * _TAIL * total:
            break
    for i in range(size):
        weights[i] /= total
    return first, size, log_first + math.log(total)


@jit
def _extent(weights: Array, first: int, size: int, shape: float, lost: float) -> tuple[int, int]:
    """Bounds on the values that `_add_part` reaches."""
    low, high = 0, size - 1
    while low < size and weights[low] < _TAIL:
        low += 1
    if low == size:
        return 2**62, 0
    while weights[high] < _TAIL:
        high -= 1
    most = (shape + first + high) * lost
    high += first + int((most + 7 * math.sqrt(most) + 25) / (1 - lost))
    return first + low + _fewest_missed(shape + first + low, lost), high


@jit
def _fewest_missed(successes: float, lost: float) -> int:
    """Where a negative binomial's empty left tail ends."""
    return int((successes * lost - 7 * math.sqrt(successes * lost)) / (1 - lost)) if successes * lost > 49 else 0


@jit
def _add_part(pmf: Array, origin: int, weights: Array, first: int, size: int, shape: float, lost: float) -> int:
    """Add j + NegativeBinomial(shape + j, 1 - lost) for each weighted j to `pmf`, which starts at `origin`.

    Returns the length of `pmf` that was touched.
    """
    # Where the weights and each term are both wide and smooth, every few j do as well as all.
    stride = 1
    if size > FEW and max(weights[0], weights[size - 1]) < _TAIL:
        stride = max(int(min(size / 40, math.sqrt((shape + first) * lost) / 2)), 1)
    none, used = -1.0, 0  # the chance that no molecule was missed, carried from one j to the next
    for i in range(0, size, stride):
        none *= 1 - lost
        if weights[i] < _TAIL:
            continue
        successes, term = shape + first + i, weights[i] * stride
        missed = _fewest_missed(successes, lost)
        if missed:
            log_ways = math.lgamma(successes + missed) - math.lgamma(successes) - math.lgamma(missed + 1.0)
            term *= math.exp(log_ways + missed * math.log(lost) + successes * math.log(1 - lost))
        else:
            if none <= 0 or stride > 1:
                none = 1 - lost if successes == 1 else math.exp(successes * math.log(1 - lost))
            term *= none
        peak, place = successes * lost / (1 - lost), first + i + missed - origin
        while (term > _TAIL * (1 - lost) or missed < peak) and place < len(pmf):
            pmf[np.uint64(place)] += term
            term *= lost + (successes - 1) * lost / (missed + 1)  # as a sum, the division need not wait for `term`
            missed += 1
            place += 1
        used = max(used, place)
    return used


@jit
def _evaluate(entries: Entries, whole: bool) -> tuple[Array, Array, Array, Array]:
    """Each posterior's summary and, if `whole`, the `distributions`."""
    cells, genes = entries.calls.shape
    summary = np.empty((5, cells, genes), np.float32)
    firsts, offsets = np.zeros(cells * genes * whole, np.int64), np.zeros(cells * genes * whole + 1, np.int64)
    work, pmf, kept = np.empty(WORKSPACE), np.zeros(1024), np.empty(1024)
    on_gamma, on_floor = work[0], work[1]
    calls, corrected, stray, stray_corrected, means, dispersions, floors, own = entries
    for cell in range(cells):
        for gene in range(genes):
            at = cell, gene
            mean, dispersion, a = np.float64(means[at]), np.float64(dispersions[at]), own[0, gene]
            if mean == np.inf:
                work[1, 0], mean = 1.0, np.float64(0)
                first, size, flat_first, flat_size = 0, 0, int(calls[at]), 1
            else:
                first, size, flat_first, flat_size = own_calls(
                    int(calls[at]), int(corrected[at]), np.float64(stray[at]), np.float64(stray_corrected[at]),
                    a, own[1, gene], mean, dispersion, np.float64(floors[at]), work,
                )  # fmt: skip
            lost = (1 - a) * mean * dispersion / (1 + mean * dispersion)
            low, high = _extent(on_gamma, first, size, 1 / dispersion, lost)
            flat_low, flat_high = _extent(on_floor, flat_first, flat_size, 1.0, 1 - a)
            origin = min(low, flat_low)
            if max(high, flat_high) - origin > len(pmf):
                pmf = np.zeros(2 * (max(high, flat_high) - origin))
            used = _add_part(pmf, origin, on_gamma, first, size, 1 / dispersion, lost)
            used = max(used, _add_part(pmf, origin, on_floor, flat_first, flat_size, 1.0, 1 - a))

            total = moment = square = top = 0.0
            mode = lower = upper = 0
            for i in range(used):
                p = pmf[i]
                total += p
                moment += p * i
                square += p * i * i
                lower += total < 0.025
                upper += total < 0.975
                mode = i if p >= top else mode
                top = max(p, top)
            moment /= total
            summary[0, cell, gene] = origin + moment
            summary[1, cell, gene] = math.sqrt(max(square / total - moment * moment, 0.0))
            summary[2, cell, gene] = origin + mode
            summary[3, cell, gene] = origin + lower
            summary[4, cell, gene] = origin + upper
            if whole:
                entry = cell * genes + gene
                start = offsets[entry]
                firsts[entry], offsets[entry + 1] = origin, start + used
                if start + used > len(kept):
                    full, kept = kept, np.empty(2 * (start + used))
                    for i in range(start):
                        kept[i] = full[i]
                for i in range(used):
                    kept[start + i] = pmf[i] / total
            for i in range(used):
                pmf[i] = 0.0
    return summary, firsts, offsets, kept[: offsets[-1]]
