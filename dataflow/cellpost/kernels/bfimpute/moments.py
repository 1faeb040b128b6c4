"""The posterior mean and standard deviation of every entry, gathered over draws (the paper's equation 6)."""

import numpy as np
from numpy.typing import NDArray

from cellpost.kernels.bfimpute.simd import LANES, fill, load, padded, spread, store, transpose
from cellpost.kernels.jit import jit

BATCH = 10  # draws that share one pass over the sums, which would otherwise wait for memory
_STRIP = 8 * LANES
_CELLS = 32


class Moments:
    """Running sums of the products G'C and their squares, for cells by genes."""

    def __init__(self, cells: int, genes: int, rank: int) -> None:
        self._shape = cells, genes, rank
        self._sums, self._squares = (padded(np.broadcast_to(0, (cells, genes)), 1, _STRIP) for _ in range(2))
        self._cells = np.zeros((BATCH, cells, rank), np.float32)
        self._genes = np.zeros((BATCH, self._sums.shape[1], -(-rank // LANES) * LANES), np.float32)
        self._factor_sums = np.zeros((cells, rank))
        self._noise, self._draws = 0.0, 0

    def add(self, cell_factors: NDArray[np.float32], gene_factors: NDArray[np.float32], alpha: float) -> None:
        """Count one draw."""
        slot, (_, genes, rank) = self._draws % BATCH, self._shape
        self._cells[slot], self._genes[slot, :genes, :rank] = cell_factors, gene_factors
        self._factor_sums += cell_factors
        self._noise += 1 / alpha
        self._draws += 1
        if slot == BATCH - 1:
            _add_products(self._cells, self._genes, self._sums, self._squares)

    def finish(self) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
        """Each entry's mean and sd, noise included, and the cells' mean factors. The sums are used up."""
        _add_products(self._cells[: self._draws % BATCH], self._genes, self._sums, self._squares)
        mean, variance = (sums[:, : self._shape[1]] for sums in (self._sums, self._squares))
        mean /= self._draws
        variance /= self._draws
        variance -= mean * mean
        variance.clip(0, out=variance)
        variance += float(self._noise / self._draws)
        return mean, np.sqrt(variance, out=variance), (self._factor_sums / self._draws).astype(np.float32)


@jit
def _add_products(
    cells: NDArray[np.float32], genes: NDArray[np.float32], sums: NDArray[np.float32], squares: NDArray[np.float32]
) -> None:
    """Unlike a BLAS product, this needs no temporary matrix and treats a cell the same wherever it stands."""
    (draws, rows, rank), (_, columns, width) = cells.shape, genes.shape
    strip = np.empty((draws, width, _STRIP), np.float32)
    for first in range(0, columns, _STRIP):
        for draw in range(draws):
            for gene in range(0, _STRIP, LANES):
                for k in range(0, width, LANES):
                    tile = load(genes, (draw * columns + first + gene) * width + k, width, 8)
                    store(strip, (draw * width + k) * _STRIP + gene, _STRIP, transpose(tile))
        for top in range(0, rows, _CELLS):
            for draw in range(draws):
                for row in range(top, min(top + _CELLS, rows)):
                    product, place = fill(0, 8), row * columns + first
                    for k in range(rank):
                        factor = spread(cells, (draw * rows + row) * rank + k, 0, 1)
                        product = product + factor * load(strip, (draw * width + k) * _STRIP, LANES, 8)
                    store(sums, place, LANES, load(sums, place, LANES, 8) + product)
                    store(squares, place, LANES, load(squares, place, LANES, 8) + product * product)
