"""Molecular cross-validation (Batson et al. 2019): predict some of each cell's molecules from the rest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.counts import noise
from cellpost.kernels.counts.conditional import Array
from cellpost.kernels.counts.prior import Layout

_FLOOR = 0.01  # of the mean profile in every prediction, so that a predicted zero has a finite cost


@dataclass(frozen=True)
class Split:
    """Counts to learn from, and molecules to predict. Noise that both parts shared would reward copying the first."""

    genes: Array
    train: csr_array
    test: csr_array
    reads: float
    """For each molecule. They are held out together."""
    whole_entries: bool
    """Dropout takes whole entries, so where it occurs, whole entries are held out."""

    def gains(self, estimate: Array) -> Array:
        """Each cell's log-likelihood of its held-out molecules, in nats over that under the mean profile."""
        profile = np.broadcast_to(self.train.sum(axis=0, dtype=np.float64) + 0.5, self.train.shape)
        possible = self.train.toarray() == 0 if self.whole_entries else True
        cell, gene = noise.row_of(self.test), self.test.indices
        ours, plain = (
            values[cell, gene] / values.sum(axis=1, where=possible)[cell]
            for values in (estimate.astype(np.float64) + 1e-30, profile)
        )
        return np.bincount(cell, self.test.data * np.log((1 - _FLOOR) * ours / plain + _FLOOR), self.test.shape[0])

    def per_molecule(self, gains: Array) -> tuple[float, float]:
        """The cells' gains as an average over molecules, and its standard error over cells."""
        molecules = self.test.sum(axis=1, dtype=np.float64)
        mean = gains.sum() / molecules.sum()
        squares = ((gains - mean * molecules) ** 2).sum() * len(gains) / max(len(gains) - 1, 1)
        return float(mean), float(np.sqrt(squares) / molecules.sum())


def split(counts: csr_array, *, share: float, most_genes: int, rng: np.random.Generator) -> Split:
    """Hold out a share of the molecules, in the genes that are seen in the most cells."""
    reads, whole_entries = _technical_noise(counts)
    detected = np.bincount(counts.indices, minlength=counts.shape[1])
    genes = np.sort(np.argsort(-detected, kind="stable")[: min(most_genes, np.count_nonzero(detected))])
    train, test = counts[:, genes], counts[:, genes]
    units = np.ones(train.nnz, np.int64) if whole_entries else np.rint(train.data / reads).clip(1).astype(np.int64)
    held, size = rng.binomial(units, share), train.data / units
    train.data[:], test.data[:] = (units - held) * size, held * size / reads
    train.eliminate_zeros()
    test.eliminate_zeros()
    return Split(genes, train, test, reads, whole_entries)


def _technical_noise(counts: csr_array) -> tuple[float, bool]:
    """Reads for each molecule and whether there is dropout, judged round the mean profile so as to favour no model."""
    layout, totals, none = Layout(0, 0, 0), counts.sum(axis=0), np.empty((counts.shape[0], 0))
    cells = layout.cells(none, none, counts.sum(axis=1))
    genes = layout.genes(totals / totals.sum() + 1e-12, np.empty((len(totals), 0)))
    reads, midpoint, _ = noise.technical(counts, cells, genes, noise.scatter(counts, cells, genes))
    return reads, midpoint > 0
