"""Whole posteriors of a MERFISH result, rebuilt from the few numbers that it stores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost.graphs.models.merfish import given_priors
from cellpost.kernels.merfish import calibrated, posterior, published
from cellpost_io.errors import InputError
from cellpost_io.result import Result

_BLOCK_POINTS = 2**22


@dataclass(frozen=True)
class PmfBlock:
    """The PMFs of some cells, end to end: cell by cell, and within a cell gene by gene.

    Entry i gives the counts `first[i]`, `first[i] + 1`... the probabilities `probability[offsets[i]:offsets[i + 1]]`.
    """

    rows: NDArray[Any]
    """The cells' rows in `cells.parquet`, ascending."""
    first: NDArray[Any]
    offsets: NDArray[Any]
    probability: NDArray[Any]


def pmf(result: Result, cell: str, gene: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The posterior of one gene's molecules in one cell.

    Returns
    -------
    Consecutive counts, and their probabilities. Tails below about 1e-8 are left out.

    Examples
    --------
    >>> import cellpost
    >>> run = cellpost.simulate_merfish(cells=20)
    >>> result = cellpost.quantify(run.molecules, codebook=run.codebook)
    >>> counts, probabilities = pmf(result, result.cells["cell"][0].as_py(), result.genes["gene"][0].as_py())
    >>> float(probabilities.sum().round(6))
    1.0
    """
    (block,) = pmf_blocks(result, cells=[cell], genes=[gene])
    return block.first[0] + np.arange(len(block.probability)), block.probability


def draws(
    result: Result, n: int, *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None, seed: int = 0
) -> NDArray[np.int64]:
    """Draw molecule counts from the posteriors, each cell and gene on its own.

    Returns
    -------
    An array of `n` by cells by genes, both in the order asked for. A cell's draws do not depend on the other cells.
    """
    if n < 1:
        raise InputError(f"{n} draws were asked for. Ask for at least one.")
    rows, order = np.unique(result.positions("cell", cells), return_inverse=True)
    genes = _listed(genes)
    out = np.empty((n, len(rows), len(result.positions("gene", genes))), np.int64)
    for block in pmf_blocks(
        result, cells=None if cells is None else result.cells["cell"].take(rows).to_pylist(), genes=genes
    ):
        uniform = np.hstack([np.random.default_rng([seed, row]).random((n, out.shape[2])) for row in block.rows])
        drawn = posterior.sample(block.first, block.offsets, block.probability, uniform)
        out[:, np.searchsorted(rows, block.rows)] = drawn.reshape(n, len(block.rows), -1)
    return out if cells is None else out[:, order]


def pmf_blocks(
    result: Result, *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None
) -> Iterator[PmfBlock]:
    """Stream whole PMFs in blocks of bounded size: cells in stored order, genes in the order asked for."""
    model = result.manifest["model"]
    if model not in ("published", "calibrated"):
        raise InputError(f"{result.location} is a result of the {model} model. Only results of quantify have PMFs.")
    genes = _listed(genes)
    stored = [
        name for name in ("raw", "sd", "events", "corrected", "stray", "stray_corrected") if name in result.columns
    ]
    rebuild = (_Published if model == "published" else _Calibrated)(result, result.positions("gene", genes))
    for block in result.blocks(stored, cells=cells, genes=genes):
        points = np.cumsum((16 + 16 * block.values["sd"]).sum(1, dtype=float)) // _BLOCK_POINTS
        for rows in np.split(np.arange(len(block.rows)), np.flatnonzero(np.diff(points)) + 1):
            values = {name: np.ascontiguousarray(matrix[rows]) for name, matrix in block.values.items()}
            yield PmfBlock(block.rows[rows], *posterior.distributions(rebuild.entries(block.rows[rows], values)))


def _listed(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


class _Published:
    def __init__(self, result: Result, genes: NDArray[Any]) -> None:
        self.dropout = np.asarray(result.genes["dropout"])[genes]

    def entries(self, rows: NDArray[Any], values: dict[str, NDArray[Any]]) -> posterior.Entries:
        return published.entries(values["events"], self.dropout)


class _Calibrated:
    def __init__(self, result: Result, genes: NDArray[Any]) -> None:
        cells, prior = result.cells, result.table("prior")
        genes, self.order = np.unique(genes, return_inverse=True)
        self.state, self.size = np.asarray(cells["state"]), np.asarray(cells["size"])
        self.own = np.stack([np.asarray(result.genes[name])[genes] for name in ("p_right", "p_right_corrected")])
        self.mean, self.dispersion = (
            np.asarray(prior[name]).reshape(-1, result.shape[1])[:, genes] for name in ("mean", "dispersion")
        )
        given = result.table("given_prior") if "given_prior" in result.tables else None
        labels = [] if given is None else pc.unique(given["label"].drop_null()).to_pylist()
        self.given = given_priors(given, result.genes["gene"].combine_chunks().take(genes), labels)
        self.label = np.full(len(cells), -1)
        if labels:
            self.label = np.asarray(pc.index_in(cells["label"], pa.array(labels)).fill_null(-1))

    def entries(self, rows: NDArray[Any], values: dict[str, NDArray[Any]]) -> posterior.Entries:
        cells = self.state[rows], self.size[rows], self.label[rows]
        priors = calibrated.cell_priors(self.mean, self.dispersion, self.given, self.own[0], *cells)
        none = np.zeros_like(values["raw"])
        observed = values["raw"], values.get("corrected", none), values["stray"], values.get("stray_corrected", none)
        return posterior.Entries(*observed, *(each.take(self.order, 1) for each in (*priors, self.own)))
