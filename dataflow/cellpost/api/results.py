"""Open a result."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cellpost_io import result
from cellpost_io.storage import PathLike

if TYPE_CHECKING:
    from anndata import AnnData


class Result(result.Result):
    """A finished result, on a disk or in a bucket. Nothing large is read until it is asked for."""

    scratch: object = None
    """Keeps the temporary folder of a run without an output alive."""

    def to_anndata(self, *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None) -> AnnData:
        """The result in memory: raw counts in `X`, and `estimate`, `sd`, `lower` and `upper` as layers."""
        from cellpost.api.export import to_anndata

        return to_anndata(self, cells=cells, genes=genes)


def open(path: PathLike | Result) -> Result:
    """Open the folder that `quantify` or `impute` wrote.

    An unfinished or damaged result is refused with an `InputError`.
    """
    return path if isinstance(path, Result) else Result(path)
