"""Large sets of words of one weight that lie at distance 4 or more from each other.

A word is the sorted positions of its set bits. Two words of one weight are at distance 2 exactly if
they share a *face*, a word with one bit cleared; so a code of distance 4 is a packing of faces.
"""

from collections.abc import Iterator
from itertools import chain, combinations
from math import comb, gcd

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Positions = NDArray[np.intp]

_LISTED = 1_000_000  # the most faces that are listed; beyond, they are sampled
_SAMPLED = 200_000
_SEARCHED = 300_000  # the most words among which symmetric codes are sought
_GROUPS = 24
_STEPS = 1_500


def johnson_bound(bits: int, weight: int) -> int:
    """A size that no code of distance 4 exceeds."""
    size = 1
    weight = min(weight, bits - weight)
    for k in range(2, weight + 1):
        size = size * (bits - weight + k) // k
    return size


def sum_classes(bits: int, weight: int, rng: np.random.Generator) -> Iterator[Positions]:
    """Split all words into codes of distance 4 by the sum of their positions, a large one first.

    The construction is Graham and Sloane's. Where the words are too many to list, each code is a sample.
    """
    if comb(bits, weight - 1) <= _LISTED:
        faces = _subsets(bits, weight - 1)
    else:
        # Repeats are allowed among the draws; moving the kth smallest up by k makes them distinct.
        draws = rng.integers(bits - weight + 2, size=(_SAMPLED, weight - 1))
        faces = np.sort(draws, axis=1) + np.arange(weight - 1)
    # Exclusive-or gives the extended Hamming code, whose class 0 is larger than any class modulo `bits`.
    binary = bits & (bits - 1) == 0
    partial = np.bitwise_xor.reduce(faces, axis=1) if binary else faces.sum(axis=1)
    for total in range(bits):
        last = (partial ^ total if binary else (total - partial) % bits)[:, None]
        yield _distinct(np.sort(np.hstack([faces, last])[(faces != last).all(axis=1)], axis=1))


def distance_four(bits: int, weight: int, wanted: int, rng: np.random.Generator) -> Positions:
    """The first code found with at least `wanted` words, or else the largest. Weight is at most half of bits."""
    best = np.empty((0, weight), np.intp)
    for code in _constructions(bits, weight, rng):
        best = max(best, code, key=len)
        if len(best) >= min(wanted, johnson_bound(bits, weight)):
            break
    return best


def _constructions(bits: int, weight: int, rng: np.random.Generator) -> Iterator[Positions]:
    """Codes from the cheapest construction to the dearest."""
    yield next(sum_classes(bits, weight, rng))
    # The best codes have even length; one of odd length is what is left of them without a bit.
    even = bits + bits % 2
    for code in _even_constructions(even, weight, rng) if weight > 1 else ():
        yield code if even == bits else _shortened(code, even)
    if comb(bits, weight) <= _SEARCHED and even != bits:
        yield from _symmetric(bits, weight, rng)


def _even_constructions(bits: int, weight: int, rng: np.random.Generator) -> Iterator[Positions]:
    yield next(sum_classes(bits, weight, rng))
    if weight == 4 and bits >= 12:
        yield _doubled(bits, rng)
    if comb(bits, weight) <= _SEARCHED:
        yield from _symmetric(bits, weight, rng)


def _shortened(code: Positions, bits: int) -> Positions:
    """Drop the least used bit, and the words that use it."""
    bit = np.bincount(code.ravel(), minlength=bits).argmin()
    kept = code[(code != bit).all(axis=1)]
    return np.asarray(kept - (kept > bit))


def _doubled(bits: int, rng: np.random.Generator) -> Positions:
    """Weight 4: a code on each half of the bits, and pairs from both halves that meet in the same round robin."""
    left = bits // 4 * 2
    right = bits - left
    halves = {size: distance_four(size, 4, comb(size, 4), rng) for size in sorted({left, right})}
    words = [halves[left], halves[right] + left]
    for ours, theirs in zip(_rounds(left), _rounds(right), strict=False):
        words.append(np.hstack([np.repeat(ours, len(theirs), axis=0), np.tile(theirs + left, (len(ours), 1))]))
    return np.vstack(words)


def _rounds(players: int) -> Iterator[Positions]:
    """The rounds of a tournament in which every pair meets once."""
    pairs = _subsets(players, 2)
    first, second = pairs.T
    rounds = (first + np.where(second == players - 1, first, second)) % (players - 1)
    return (pairs[rounds == k] for k in range(players - 1))


def _symmetric(bits: int, weight: int, rng: np.random.Generator) -> Iterator[Positions]:
    """Codes that a group of bit permutations maps to themselves: whole orbits are packed, which are far fewer."""
    words, faces = _subsets(bits, weight), _subsets(bits, weight - 1)
    for generators in _groups(bits, len(words)):
        orbit, face_orbit = _orbits(words, generators), _orbits(faces, generators)
        _, leaders, sizes = np.unique(orbit, return_index=True, return_counts=True)
        covered = np.stack([face_orbit[_rank(np.delete(words[leaders], k, axis=1))] for k in range(weight)], axis=1)
        repeats = (covered[:, :, None] == covered[:, None, :]).sum(axis=2)
        usable = np.flatnonzero((sizes[:, None] * repeats <= np.bincount(face_orbit)[covered]).all(axis=1))
        if len(usable):
            yield words[np.isin(orbit, usable[_heaviest_packing(covered[usable], sizes[usable], rng)])]


def _groups(bits: int, words: int) -> list[list[Positions]]:
    """Generators of groups that shift and multiply within equal cycles of bits and fix up to two more."""
    groups = {}
    for fixed in range(3):
        moved = np.arange(bits - fixed)
        for cycle in (m for m in range(2, len(moved) + 1) if len(moved) % m == 0):
            block, place = np.divmod(moved, cycle)
            for factor in (a for a in range(1, cycle) if gcd(a, cycle) == 1):
                powers = frozenset(pow(factor, k, cycle) for k in range(cycle))
                images = (place + 1) % cycle, place * factor % cycle
                generators = [np.r_[block * cycle + image, len(moved) : bits] for image in images]
                groups[fixed, cycle, powers] = generators
    # Some hundreds of orbits leave enough freedom, and are few enough to search well.
    ranked = sorted(groups, key=lambda key: abs(np.log(words / (key[1] * len(key[2])) / 200)))
    return [groups[key] for key in ranked[:_GROUPS]]


def _orbits(subsets: Positions, generators: list[Positions]) -> Positions:
    from scipy.sparse.csgraph import connected_components

    images = np.stack([_rank(np.sort(generator[subsets], axis=1)) for generator in generators], axis=1)
    return np.asarray(connected_components(_incidence(images), directed=False)[1])


def _heaviest_packing(covered: Positions, sizes: Positions, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Tabu search for rows of `covered` that share no entry and whose sizes sum to most."""
    incidence = _incidence(covered)
    clashes = incidence @ incidence.T
    rivals = np.split(clashes.indices, clashes.indptr[1:-1])
    chosen = np.zeros(len(sizes), bool)
    best, most, total = chosen.copy(), 0, 0
    gain, barred = sizes.astype(float), np.zeros(len(sizes))
    for step in range(_STEPS):
        row = np.argmax(np.where(chosen | (barred > step), -np.inf, gain + rng.random(len(sizes))))
        for out in rivals[row][chosen[rivals[row]]]:
            chosen[out], barred[out] = False, step + rng.integers(3, 12)
            gain[rivals[out]] += sizes[out]
            total -= sizes[out]
        chosen[row] = True
        gain[rivals[row]] -= sizes[row]
        total += sizes[row]
        if total > most:
            best, most = chosen.copy(), total
    return best


def _incidence(columns: Positions) -> csr_array:
    """The matrix whose row i has ones in `columns[i]`."""
    return csr_array((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, columns.shape[1])))


def _subsets(bits: int, weight: int) -> Positions:
    """All words of a weight, in the order of `_rank`."""
    flat = np.fromiter(chain.from_iterable(combinations(range(bits - 1, -1, -1), weight)), np.intp)
    return flat.reshape(comb(bits, weight), weight)[::-1, ::-1]


def _rank(subsets: Positions) -> Positions:
    """Each word's place in the combinatorial number system."""
    weight = subsets.shape[1]
    table = np.array([[comb(bit, k + 1) for k in range(weight)] for bit in range(subsets.max() + 1)])
    return np.asarray(table[subsets, np.arange(weight)].sum(axis=1))


def _distinct(words: Positions) -> Positions:
    words = words[np.lexsort(words.T)]
    return words[np.diff(words, axis=0, prepend=-1).any(axis=1)]
