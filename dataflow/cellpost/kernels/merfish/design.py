"""Codebook design: choose words of one weight that are far apart and use every bit alike."""

from math import comb

import numpy as np
from numpy.typing import NDArray

from cellpost.kernels.merfish.packing import Positions, distance_four, johnson_bound, sum_classes

_WINDOW = 512  # candidates compared for each word, so that cost is linear in the words chosen


def most_words(bits: int, weight: int, distance: int) -> int:
    """An upper bound on the size of a code of distance 2 or 4; at distance 2 it is reached."""
    return comb(bits, weight) if distance == 2 else johnson_bound(bits, weight)


def design_code(size: int, *, bits: int, weight: int, distance: int) -> NDArray[np.bool_]:
    """Words by bits: `size` words at least `distance` (2 or 4) apart, or the most that were found.

    The same arguments always give the same words.
    """
    if 2 * weight > bits:
        return ~design_code(size, bits=bits, weight=bits - weight, distance=distance)
    rng = np.random.default_rng(0)
    if distance == 4:
        return _spread([distance_four(bits, weight, size, rng)], size, bits, rng)
    # Whole codes of distance 4 come first, since none holds a pair of words at distance 2.
    classes = []
    for code in sum_classes(bits, weight, rng):
        classes.append(code)
        if sum(map(len, classes)) >= size:
            break
    return _spread(classes, size, bits, rng)


def assign_words(words: NDArray[np.bool_], blanks: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Shuffle the words so that the last `blanks` of them are spread over the bits."""
    order = rng.permutation(len(words))
    positions = np.nonzero(words[order])[1].reshape(len(words), -1)
    is_blank = np.zeros(len(words), bool)
    is_blank[_pick(positions, blanks, np.zeros(words.shape[1] ** 2))] = True
    return words[np.r_[order[~is_blank], order[is_blank]]]


def _spread(classes: list[Positions], size: int, bits: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """All words of the earlier classes, and those of the last that even out the use of bits."""
    last = rng.permutation(classes[-1])
    taken = np.vstack([*classes[:-1], last[:0]])
    wanted = min(size - len(taken), len(last))
    if 2 * wanted <= len(last):
        kept = last[_pick(last, wanted, _load(taken, bits))]
    else:  # it is quicker to pick those that are left out
        kept = np.delete(last, _pick(last, len(last) - wanted, -_load(np.vstack([taken, last]), bits)), axis=0)
    positions = np.vstack([taken, kept])
    words = np.zeros((len(positions), bits), bool)
    np.put_along_axis(words, positions, True, axis=1)
    return words


def _pairs(positions: Positions, bits: int) -> Positions:
    """Each word's pairs of set bits, a bit with itself included, as indices into a flat bits-by-bits table."""
    first, second = np.triu_indices(positions.shape[1])
    return np.asarray(positions[:, first] * bits + positions[:, second])


def _load(positions: Positions, bits: int) -> NDArray[np.float64]:
    return np.bincount(_pairs(positions, bits).ravel(), minlength=bits * bits).astype(float)


def _pick(candidates: Positions, count: int, load: NDArray[np.float64]) -> Positions:
    """Greedily take the word whose bits, and then pairs of bits, are least used so far."""
    bits = round(len(load) ** 0.5)
    first, second = np.triu_indices(candidates.shape[1])
    importance = np.where(first == second, 2.0 * candidates.shape[1], 1.0)
    order = np.arange(len(candidates))
    fresh = min(_WINDOW, len(order))
    window, pairs = order[:fresh].copy(), _pairs(candidates[:fresh], bits)
    spent = np.zeros(fresh)
    picked = np.empty(count, np.intp)
    for step in range(count):
        slot = np.argmin(load[pairs] @ importance + spent)
        picked[step] = window[slot]
        load[pairs[slot]] += 1
        if fresh < len(order):
            window[slot], pairs[slot] = fresh, _pairs(candidates[fresh : fresh + 1], bits)
            fresh += 1
        else:
            spent[slot] = np.inf
    return picked
