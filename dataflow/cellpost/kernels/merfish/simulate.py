"""Simulated MERFISH molecules: true counts, flipped bits and calls (Köster et al. 2019, section 3.3)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellpost.kernels.jit import jit

_CELL_SPACING = 12.0  # micrometres


@dataclass(frozen=True)
class Calls:
    """One entry for each molecule that was called, cell by cell."""

    cell: NDArray[np.int32]
    word: NDArray[np.int32]
    corrected_bit: NDArray[np.int32]
    """The bit in which the readout differs from the word called; -1 for an exact call."""

    def counts(self, shape: tuple[int, ...]) -> NDArray[np.intp]:
        """Calls by cell and word."""
        return np.bincount(self.cell * np.intp(shape[1]) + self.word, minlength=shape[0] * shape[1]).reshape(shape)

    def readouts(self, words: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """The distinct readouts as rows of bits, after each call's index among them."""
        bits = words.shape[1]
        kinds = self.word * (bits + 1) + self.corrected_bit + 1
        seen = np.bincount(kinds) > 0
        word, column = np.divmod(np.flatnonzero(seen), bits + 1)
        return np.cumsum(seen, dtype=np.int32)[kinds] - 1, words[word] ^ (column[:, None] - 1 == np.arange(bits))


@dataclass(frozen=True)
class Tissue:
    """Cell types, their expression and where their cells lie."""

    profiles: NDArray[np.float64]
    """Types by genes: expected molecules in a cell of average size."""
    types: NDArray[np.intp]
    positions: NDArray[np.float32]
    """Cells by x and y, in micrometres."""


def draw_tissue(cells: int, genes: int, types: int, mean: float, rng: np.random.Generator) -> Tissue:
    """A round section with wavy layers, each rich in one type. Of three or more types, the last is rare."""
    profiles = rng.lognormal(0, 1.3, genes) * rng.lognormal(0, 0.6, (types, genes))
    profiles *= mean / profiles.mean()
    if types > 1:
        markers = rng.permutation(genes)[: types * max(genes // (4 * types), 1)]
        profiles[:, markers] = 0.03 * mean
        profiles[np.arange(len(markers)) % types, markers] = mean * rng.lognormal(1.8, 0.4, len(markers))
    profiles *= mean / profiles.mean(axis=1, keepdims=True)

    # A sunflower spiral fills a disc evenly, whatever the number of cells.
    place = rng.permutation(cells) + 0.5
    spiral = np.sqrt(place / np.pi) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * place)
    radius = np.sqrt(cells / np.pi)
    positions = np.column_stack([spiral.real, spiral.imag]) + rng.normal(0, 0.2, (cells, 2))
    depth = positions[:, 1] / radius + 0.15 * np.sin(4 * positions[:, 0] / radius) + rng.normal(0, 0.1, cells)
    common = types - (types > 2)
    kinds = np.argsort(np.argsort(depth)) * common // cells
    if common < types:
        kinds[rng.choice(cells, max(cells // 50, 1), replace=False)] = common
    return Tissue(profiles, kinds, ((positions + radius + 1) * _CELL_SPACING).astype(np.float32))


def draw_counts(means: NDArray[Any], rng: np.random.Generator, *, vary: bool) -> NDArray[np.int64]:
    """Poisson counts, cells by genes; with `vary`, cells differ in size and genes are overdispersed."""
    if vary:
        sizes = rng.gamma(7, 1 / 7, (len(means), 1))
        means = means * sizes * rng.standard_gamma(3, means.shape, np.float32) / 3
    return rng.poisson(means)


class Microscope:
    """Reads molecules with independent bit errors, and calls them against the words.

    One bit is corrected if the words are at least 3 apart. A readout is known by the exclusive-or of a random
    64-bit key for each set bit, so words of any length cost the same.
    """

    def __init__(self, words: NDArray[np.bool_], p0: NDArray[Any] | float, p1: NDArray[Any] | float) -> None:
        sources = np.vstack([words, np.zeros_like(words[:1])])
        self._bit_keys = np.asarray(np.random.default_rng(0).integers(2**63, size=words.shape[1]))
        self._source_keys = np.bitwise_xor.reduce(sources * self._bit_keys, axis=1)
        # A flip is the first event of a process with this cumulative hazard, so clean stretches cost one draw.
        self._hazard = -np.log1p(-np.where(sources, p1, p0).astype(float)).cumsum(axis=1)

        keys = self._source_keys[:-1, None] ^ np.r_[0, self._bit_keys]
        self.corrects = bool(np.diff(np.sort(keys, axis=None)).all())
        keys = keys if self.corrects else keys[:, :1]
        order = np.argsort(keys, axis=None)
        self._keys = keys.ravel()[order]
        word, column = np.divmod(order.astype(np.int32), np.int32(keys.shape[1]))
        self._word, self._corrected_bit = word, column - np.int32(1)
        self._shift = 62 - len(order).bit_length()
        self._buckets = np.searchsorted(self._keys >> self._shift, np.arange(2 ** (63 - self._shift) + 1))

    def read(self, counts: NDArray[Any], noise: NDArray[Any], rng: np.random.Generator) -> Calls:
        """Call `counts` (cells by words) molecules, and each cell's `noise` words, which have no bit set."""
        sources = np.column_stack([counts, noise]).astype(np.int64, order="C")
        found, called = np.empty(sources.sum(), np.int32), np.zeros(len(sources), np.int64)
        tables = self._hazard, self._source_keys, self._bit_keys, self._keys, self._buckets
        found = found[: _read(sources, *tables, self._shift, rng, found, called)]
        cell = np.repeat(np.arange(len(sources), dtype=np.int32), called)
        return Calls(cell, self._word[found], self._corrected_bit[found])


@jit
def _read(
    sources: NDArray[np.int64],
    hazard: NDArray[np.float64],
    source_keys: NDArray[np.int64],
    bit_keys: NDArray[np.int64],
    keys: NDArray[np.int64],
    buckets: NDArray[np.intp],
    shift: int,
    rng: np.random.Generator,
    found: NDArray[np.int32],
    called: NDArray[np.int64],
) -> int:
    calls = 0
    for cell in range(sources.shape[0]):
        for source in range(sources.shape[1]):
            for _ in range(sources[cell, source]):
                key, bit, time = source_keys[source], 0, rng.standard_exponential()
                while time < hazard[source, -1]:
                    while hazard[source, bit] <= time:
                        bit += 1
                    key ^= bit_keys[bit]
                    time = hazard[source, bit] + rng.standard_exponential()
                for entry in range(buckets[key >> shift], buckets[(key >> shift) + 1]):
                    if keys[entry] == key:
                        found[calls] = entry
                        calls += 1
                        called[cell] += 1
    return calls
