"""Open a result."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from cellpost_io import result
from cellpost_io.storage import PathLike

if TYPE_CHECKING:
    from anndata import AnnData


class Result(result.Result):
    """A finished result, on a disk or in a bucket. Nothing large is read until it is asked for."""

    scratch: object = None
    """Keeps the temporary folder of a run without an output alive."""

    def pmf(self, cell: str, gene: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """A MERFISH result's whole posterior for one cell and gene: molecule counts, and their probabilities."""
        from cellpost.api.posterior import pmf

        return pmf(self, cell, gene)

    def draws(
        self, n: int, *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None, seed: int = 0
    ) -> NDArray[Any]:
        """Molecule counts drawn from a MERFISH result's posteriors, as an array of `n` by cells by genes."""
        from cellpost.api.posterior import draws

        return draws(self, n, cells=cells, genes=genes, seed=seed)

    def to_anndata(self, *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None) -> AnnData:
        """The result in memory: raw counts in `X`, and `estimate`, `sd`, `lower` and `upper` as layers."""
        from cellpost.api.export import to_anndata

        return to_anndata(self, cells=cells, genes=genes)


def open(path: PathLike | Result) -> Result:
    """Open the folder that `quantify` or `impute` wrote.

    An unfinished or damaged result is refused with an `InputError`.
    """
    return path if isinstance(path, Result) else Result(path)
