"""Small MERFISH runs with a known truth, made by flipping bits and with none of the product's code."""

from itertools import combinations

import numpy as np
import pyarrow as pa


def constant_weight(bits, weight):
    return np.array([[i in on for i in range(bits)] for on in combinations(range(bits), weight)])


def mhd4():
    """The 140 words of 16 bits whose four set positions XOR to zero."""
    return np.array([word for word in constant_weight(16, 4) if not np.bitwise_xor.reduce(np.flatnonzero(word))])


def text(words):
    return ["".join("01"[int(bit)] for bit in word) for word in words]


def tissue(rng, cells, blank, types=3, mean=2.0):
    """Overdispersed counts, cells by words, and each cell's type."""
    profiles = rng.lognormal(0, 1, len(blank)) * rng.lognormal(0, 1, (types, len(blank))) * ~blank
    kind = np.arange(cells) % types
    rates = (mean * profiles / profiles.mean())[kind] * rng.lognormal(0, 0.3, (cells, 1))
    return rng.poisson(rates * rng.gamma(4, 0.25, rates.shape)), kind


class Run:
    def __init__(self, words, blank, truth, rates, rng, *, correct, noise=0.5):
        self.words, self.blank, self.truth = words, blank, truth[:, ~blank]
        self.rates = np.broadcast_to(np.reshape(rates, (2, -1)), (2, words.shape[1]))
        self.names = np.array([f"{'Blank-' if is_blank else 'g'}{i}" for i, is_blank in enumerate(blank)])
        self.cells = np.array([f"c{i:05}" for i in range(len(truth))])
        sources = np.column_stack([truth, (noise * truth.sum(1)).astype(int)])
        cell, source = np.divmod(np.repeat(np.arange(sources.size), sources.ravel()), sources.shape[1])
        bits = np.vstack([words, np.zeros_like(words[0])])[source]
        bits ^= rng.random(bits.shape, np.float32) < np.where(bits, self.rates[1], self.rates[0])
        seen, which = np.unique(np.packbits(bits, axis=1).view(f"V{-(-bits.shape[1] // 8)}"), return_inverse=True)
        seen = np.unpackbits(seen.view(np.uint8).reshape(len(seen), -1), axis=1, count=bits.shape[1])
        distance = seen.sum(1)[:, None] + words.sum(1) - 2 * seen.astype(np.float32) @ words.T
        called = distance.min(1)[which.ravel()] <= correct
        self.cell, self.seen, self.which = cell[called], seen, which.ravel()[called]
        self.word, self.dist = distance.argmin(1)[self.which], distance.min(1)[self.which].astype(int)

    @property
    def codebook(self):
        return pa.table({"feat": self.names, "codeword": text(self.words), "expressed": (~self.blank).astype(int)})

    def molecules(self, readouts=False):
        table = pa.table({"cell": self.cells[self.cell], "feat": self.names[self.word], "dist": self.dist})
        return table.append_column("readout", pa.array(text(self.seen)).take(self.which)) if readouts else table

    @property
    def counts(self):
        counts = np.zeros((len(self.cells), len(self.words)), int)
        np.add.at(counts, (self.cell, self.word), 1)
        return counts

    def totals(self, counts=None):
        counts = self.counts if counts is None else counts
        return pa.table({"cell": self.cells[: len(counts)]} | dict(zip(self.names, counts.T, strict=True)))


def mhd4_run(seed=0, cells=300, rates=(0.04, 0.1), blanks=True, **options):
    rng, blank = np.random.default_rng(seed), (np.arange(140) % 14 == 0) & blanks
    return Run(mhd4(), blank, tissue(rng, cells, blank, **options)[0], rates, rng, correct=True)


def mhd2_run(seed=0, cells=300, rates=(0.04, 0.1), blanks=True):
    rng, blank = np.random.default_rng(seed), (np.arange(210) % 7 == 0) & blanks
    return Run(constant_weight(10, 4), blank, tissue(rng, cells, blank)[0], rates, rng, correct=False)
