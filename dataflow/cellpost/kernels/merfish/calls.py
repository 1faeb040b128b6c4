"""The probability that a molecule of one word is called as another (Köster et al. 2019, section 2.1).

Throughout, `words` is words by bits, and `rates` is 2 by bits: the chances that a 0 reads as 1, and a 1 as 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from cellpost.kernels.jit import jit

Array = NDArray[Any]
Decoding = Literal["exact", "totals", "flagged"]
"""What was counted: exact calls alone, exact and corrected calls together, or each kind on its own."""

_NEGLIGIBLE = 1e-3  # miscalls to far words are left out while they sum to less than this share of the right calls
MOST_PAIRS = 2**24
_LEAST_RATE = 1e-12  # keeps the odds finite


@dataclass(frozen=True)
class Channel:
    """Where a molecule's call lands. There is one kind of call, or two: exact, then corrected."""

    own: Array
    """Kinds by words: the chance of being called as the right word."""
    miscalls: csr_array
    """(Kinds times target words) by source words: the chance of being called as another."""
    noise: Array
    """Kinds by words: the chance that the all-zero word is called as each."""

    @property
    def dropout(self) -> Array:
        """For each word, the chance that a molecule is not called at all."""
        return np.asarray(np.maximum(1 - self.own.sum(0) - self.miscalls.sum(0), 0))

    def stray(self, molecules: Array) -> Array:
        """Kinds by words (by columns of `molecules`): the calls that other words' molecules are expected to send."""
        return np.asarray(self.miscalls @ molecules).reshape(len(self.own), *molecules.shape)

    def decoded(self, decoding: Decoding) -> "Channel":
        """This channel of two kinds as it appears under `decoding`."""
        if decoding == "flagged":
            return self
        size = self.own.shape[1]
        if decoding == "exact":
            return Channel(self.own[:1], self.miscalls[:size], self.noise[:1])
        miscalls = self.miscalls[:size] + self.miscalls[size:]
        return Channel(self.own.sum(0, keepdims=True), miscalls, self.noise.sum(0, keepdims=True))


def call_probabilities(words: Array, rates: Array, source: Array, target: Array) -> Array:
    """For pairs of rows of `words`, the chance that the source's readout is the target, and one bit from it.

    Returns
    -------
    2 by pairs: the probabilities of an exact and of a corrected call.
    """
    flip = np.maximum(rates, _LEAST_RATE).T
    reads = np.stack([1 - flip[:, 0], flip[:, 0], flip[:, 1], 1 - flip[:, 1]], axis=1)
    out = np.empty((2, len(source)))
    pairs = source.astype(np.int32, copy=False), target.astype(np.int32, copy=False)
    _multiply_bits(
        np.array(words, np.uint8, order="C"), reads, reads[:, [1, 0, 3, 2]].ravel() / reads.ravel(), *pairs, out
    )
    return out


@jit
def _multiply_bits(words: Array, reads: Array, odds: Array, source: Array, target: Array, out: Array) -> None:
    for pair in range(len(source)):
        exact, one_off = 1.0, 0.0
        for bit in range(words.shape[1]):
            event = np.uint64(2 * words[source[pair], bit] + words[target[pair], bit])
            exact *= reads[bit, event]
            one_off += odds[np.uint64(4 * bit) + event]
        out[0, pair] = exact
        out[1, pair] = exact * one_off


def distance_blocks(words: Array) -> Iterator[Array]:
    """The matrix of Hamming distances, some rows at a time, with infinity from a word to itself."""
    ones = np.ones((len(words), 1), np.float32)
    weight = words.sum(1, keepdims=True, dtype=np.float32)
    left, right = np.hstack([np.float32(-2) * words, weight, ones]), np.hstack([words, ones, weight]).T.copy()
    step = max(2**19 // len(words), 32)
    for start in range(0, len(words), step):
        block = left[start : start + step] @ right
        np.fill_diagonal(block[:, start:], np.inf)
        yield block


def corrects(words: Array) -> bool:
    """Whether one wrong bit can be corrected, which takes a minimum distance of 3."""
    return all(block.min() >= 3 for block in distance_blocks(words))


def reach(words: Array, rates: Array, decoding: Decoding) -> int:
    """The Hamming distance beyond which miscalls are negligible, judged on evenly spaced words."""
    chosen = np.unique(np.linspace(0, len(words) - 1, max(2**16 // len(words), 16)).astype(int))
    source, target = np.repeat(chosen, len(words)), np.tile(np.arange(len(words)), len(chosen))
    distance = (words[chosen, None] != words).sum(2).ravel()
    called = call_probabilities(words, rates, source, target)[: 1 if decoding == "exact" else 2].sum(0)
    mass = np.bincount(distance, called)
    matters = np.cumsum(mass[::-1])[::-1] > _NEGLIGIBLE * mass[0]
    fits = np.cumsum(np.bincount(distance)) * len(words) / len(chosen) <= MOST_PAIRS
    nearest = distance[distance > 0].min(initial=words.shape[1])
    return int(max(np.flatnonzero(matters & fits).max(initial=0), nearest))


def neighbours(words: Array, distance: int, blank: Array | bool = False) -> csr_array:
    """Targets by sources: which pairs differ, and in at most `distance` bits. A blank is never a source."""
    limit = np.where(blank, -1, distance).astype(np.float32)
    counts, columns = [np.zeros(1, int)], []
    for block in distance_blocks(words):
        row, column = np.divmod(np.flatnonzero(block <= limit), len(words))
        counts.append(np.bincount(row, minlength=len(block)))
        columns.append(column.astype(np.int32))
    indices, indptr = np.concatenate(columns), np.cumsum(np.concatenate(counts), dtype=np.int32)
    return csr_array((np.ones(len(indices), bool), indices, indptr), shape=(len(words), len(words)))


def flagged_channel(words: Array, rates: Array, pairs: csr_array) -> Channel:
    """The channel of exact and of corrected calls, with miscalls between the given pairs of neighbours."""
    each = np.arange(len(words), dtype=np.int32)
    values = call_probabilities(words, rates, pairs.indices, np.repeat(each, np.diff(pairs.indptr)))
    miscalls = vstack([csr_array((kind, pairs.indices, pairs.indptr), shape=pairs.shape) for kind in values], "csr")
    with_zero = np.vstack([words, np.zeros_like(words[:1])])
    noise = call_probabilities(with_zero, rates, np.full_like(each, len(words)), each)
    return Channel(call_probabilities(words, rates, each, each), miscalls, noise)


def channel(words: Array, rates: Array, decoding: Decoding) -> Channel:
    """The channel of a code at these error rates. Unless `corrects(words)`, the decoding must be "exact"."""
    return flagged_channel(words, rates, neighbours(words, reach(words, rates, decoding))).decoded(decoding)
