"""The tasks that impute a group or a block of it, and the scratch files in which they leave their cells' posteriors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells
from cellpost.graphs.models.bfimpute_plan import Share
from cellpost.kernels.bfimpute.group import (
    THINNED,
    Draws,
    GroupFit,
    Posterior,
    Settings,
    extend_group,
    fit_group,
    side_information,
)
from cellpost_io import bundle
from cellpost_io.bundle import Bundle
from cellpost_io.errors import InputError
from cellpost_io.storage import Location


def fit_cells(
    cells: Cells, settings: Settings, stream: tuple[int, int], keep: int = 0
) -> tuple[GroupFit, NDArray[Any]]:
    """Fit these cells as one group, with the random `stream` of a seed and a group. Also returns their batches."""
    batches = np.unique([] if cells.batch is None else cells.batch[cells.batch >= 0])
    features = side_information(cells.features, cells.batch, batches=batches, cells=len(cells))
    return fit_group(cells.counts, features, settings, rng=np.random.default_rng(stream), keep=keep), batches


def fit_task(data: Dataset, settings: Settings, share: Share, group: int, divided: bool) -> Bundle:
    """Fit a group, unless an earlier attempt did, and return what the result says of it."""

    def make() -> Bundle:
        fit, batches = fit_cells(share.load(data), settings, (data.seed, group), THINNED * divided)
        _write_rows(_rows(data, group, 0), fit.posterior, share)
        if divided:
            bundle.save(_draws(data, group), {"draws": fit.draws._asdict(), "batches": batches})
        written = np.isin(fit.draws.genes, data.written)
        genes, factors = fit.draws.genes[written], fit.gene_factors[written]
        return {"genes": genes, "factors": factors, "trace": fit.trace, "rhat": fit.rhat}

    return bundle.checkpoint(data.work / f"bfimpute/{group}.npz", make)


def block_task(data: Dataset, settings: Settings, share: Share, place: tuple[int, int], _after: Bundle) -> None:
    """Sample a further block of a fitted group, unless an earlier attempt did."""
    group, block = place
    if _rows(data, group, block).exists():
        return
    if (stored := bundle.load(_draws(data, group))) is None:
        raise _damaged(_draws(data, group), data)
    cells, seed = share.load(data), int(np.random.default_rng((data.seed, group, 1)).integers(2**63))
    features = side_information(cells.features, cells.batch, batches=stored["batches"], cells=len(cells))
    posterior = extend_group(
        cells.counts, features, settings, draws=Draws(**stored["draws"]), keys=cells.rank, seed=seed
    )
    _write_rows(_rows(data, group, block), posterior, share)


def read_rows(data: Dataset, rank: int, places: NDArray[Any]) -> Posterior:
    """The posteriors of a partition's cells, from each one's group, block and row. Those of one file lie together."""
    genes = len(data.written)
    rows = np.empty((len(places), 2 * genes + rank), np.float32)
    for group, block in np.unique(places[:, :2], axis=0).tolist():
        cells = np.flatnonzero((places[:, 0] == group) & (places[:, 1] == block))
        start, size = places[cells, 2].min() * rows[0].nbytes, len(cells) * rows[0].nbytes
        with _rows(data, group, block).open() as file:
            if file.size() < start + size:
                raise _damaged(_rows(data, group, block), data)
            file.seek(start)
            stored = np.frombuffer(file.read_buffer(size), np.float32)
        rows[cells[np.argsort(places[cells, 2])]] = stored.reshape(len(cells), -1)
    return Posterior(rows[:, :genes], rows[:, genes : 2 * genes], rows[:, 2 * genes :].copy())


def _write_rows(location: Location, posterior: Posterior, share: Share) -> None:
    """Store cells that are in order of rank in the share's order instead."""
    with location.writing() as path, path.open("wb") as file:
        for cell in np.argsort(np.argsort(share.ranks)):
            file.write(np.concatenate([part[cell] for part in posterior]).data)


def _damaged(file: Location, data: Dataset) -> InputError:
    return InputError(f"The scratch file {file} is damaged. Delete {data.work}, then run the same command again.")


def _rows(data: Dataset, group: int, block: int) -> Location:
    return data.work / f"bfimpute/{group}-{block}.f32"


def _draws(data: Dataset, group: int) -> Location:
    return data.work / f"bfimpute/{group}-draws.npz"
