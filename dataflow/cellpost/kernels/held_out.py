"""Molecular cross-validation (Batson et al. 2019): predict some of each cell's molecules from the rest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellpost.kernels.counts.noise import amplification, profile_fano, row_of

Array = NDArray[Any]

_FLOOR = 0.01  # of the mean profile in every prediction, so that a predicted zero has a finite cost


def reads_per_molecule(counts: csr_array) -> float:
    """1 for UMI counts; for read counts, about how many copies each molecule left."""
    return amplification(counts, profile_fano(counts))


def split(counts: csr_array, share: float, reads: float, rng: np.random.Generator) -> tuple[csr_array, csr_array]:
    """The counts to learn from, and the molecules held out. The reads of one molecule stay together."""
    molecules = np.maximum(np.rint(counts.data / reads), 1).astype(np.int64)
    held = rng.binomial(molecules, share)
    size = counts.data / molecules
    train, test = counts.copy(), counts.copy()
    train.data[:], test.data[:] = (molecules - held) * size, held * size / reads
    train.eliminate_zeros()
    test.eliminate_zeros()
    return train, test


def gains(estimate: Array, train: csr_array, test: csr_array) -> Array:
    """Each cell's log-likelihood of its held-out molecules, in nats over that under the mean profile."""
    profile = train.sum(axis=0, dtype=np.float64) + 0.5
    profile /= profile.sum()
    cell, gene, totals = row_of(test), test.indices, estimate.sum(axis=1, dtype=np.float64)
    ratio = np.divide(estimate[cell, gene], totals[cell] * profile[gene], out=np.ones(test.nnz), where=totals[cell] > 0)
    return np.bincount(cell, test.data * np.log((1 - _FLOOR) * ratio + _FLOOR), test.shape[0])


def per_molecule(gain: Array, test: csr_array) -> tuple[float, float]:
    """The cells' gains as an average over molecules, and its standard error over cells."""
    molecules = test.sum(axis=1, dtype=np.float64)
    mean = gain.sum() / molecules.sum()
    error = np.sqrt(((gain - mean * molecules) ** 2).sum() * len(gain) / max(len(gain) - 1, 1)) / molecules.sum()
    return float(mean), float(error)


def common_genes(counts: csr_array, most: int) -> Array:
    """The genes that are seen in the most cells, in their own order."""
    detected = np.bincount(counts.indices, minlength=counts.shape[1])
    return np.sort(np.argsort(-detected, kind="stable")[: min(most, np.count_nonzero(detected))])
