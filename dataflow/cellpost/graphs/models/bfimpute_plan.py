"""Which group each cell is in, and which task imputes it. Arrays over all cells are indexed by `Cells.rank`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from dask.delayed import delayed
from numpy.typing import NDArray

from cellpost.graphs.compute import shared
from cellpost.graphs.dataset import Dataset, concatenate
from cellpost.graphs.model import Cells
from cellpost.kernels.bfimpute.clustering import SAMPLE, Centres, cluster, label_centres
from cellpost_io import bundle


class Share(NamedTuple):
    """The cells of one task, by partition and then by rank."""

    ranks: NDArray[Any]
    partitions: NDArray[Any]

    def load(self, data: Dataset) -> Cells:
        """These cells in order of rank, with one partition in memory at a time."""
        loaded = map(data.load, np.unique(self.partitions).tolist())
        return concatenate([cells.take(np.flatnonzero(np.isin(cells.rank, self.ranks))) for cells in loaded])


class Roster(NamedTuple):
    """Each cell's partition, group and batch."""

    partition: NDArray[Any]
    group: NDArray[Any]
    batch: NDArray[Any]

    def share(self, ranks: NDArray[Any]) -> Share:
        """These cells as one task's."""
        ranks = ranks[np.lexsort((ranks, self.partition[ranks]))]
        return Share(ranks, self.partition[ranks])

    def divide(self, limit: int) -> dict[int, list[Share]]:
        """For each group, up to `limit` cells to fit, drawn from its batches in proportion; then blocks of the rest."""
        order = np.argsort(self.group, kind="stable")
        groups, starts = np.unique(self.group[order], return_index=True)
        shares = {}
        for group, ranks in zip(groups.tolist(), np.split(order, starts[1:]), strict=True):
            place, size = _places(self.batch[ranks])
            ranks = ranks[np.argsort(place / size, kind="stable")]
            rest = self.share(ranks[limit:]).ranks
            blocks = [ranks[:limit], *(rest[first : first + limit] for first in range(0, len(rest), limit))]
            shares[group] = [self.share(block) for block in blocks]
        return shares


def find_groups(cells: Cells, clusters: int | None, normalized: bool) -> tuple[NDArray[Any], Centres]:
    """The groups of a few cells, from their labels if they have any; -1 for a cell that is to join the nearest."""
    if cells.label is None or cells.label.max() < 0:
        return cluster(cells.counts, clusters, normalized=normalized)
    known = np.flatnonzero(cells.label >= 0)
    return cells.label, label_centres(cells.counts[known], cells.label[known], normalized=normalized)


def make_roster(data: Dataset, clusters: int | None, normalized: bool) -> Roster:
    """Give every cell a group: its label, its cluster in a bounded sample, or else the nearest."""
    checkpoint = data.work / "bfimpute/roster.npz"
    if stored := data.compute(delayed(bundle.load)(checkpoint), "Grouping cells"):
        return Roster(**stored)
    roster = Roster(*np.zeros((3, data.cells), np.int32))
    listed = data.compute([delayed(_list)(data.node, i) for i in range(data.partitions)], "Grouping cells")
    for partition, (ranks, label, batch) in enumerate(listed):
        roster.partition[ranks], roster.group[ranks], roster.batch[ranks] = partition, label, batch

    if clusters == 1:
        roster.group[:] = 0
    if (roster.group < 0).any():
        if data.labels:
            known = np.flatnonzero(roster.group >= 0)
            sample = known[_places(roster.group[known])[0] < max(SAMPLE // len(data.labels), 1)]
        else:
            sample = np.arange(min(data.cells, SAMPLE))
        found = delayed(find_groups)(delayed(Share.load)(shared(roster.share(sample)), data.node), clusters, normalized)
        roster.group[sample], centres = data.compute(found, "Clustering")
        node, pending = shared(centres), np.unique(roster.partition[roster.group < 0]).tolist()
        for ranks, nearest in data.compute([delayed(_nearest)(node, data.node, i) for i in pending], "Grouping cells"):
            roster.group[ranks] = np.where(roster.group[ranks] < 0, nearest, roster.group[ranks])
    data.compute(delayed(bundle.save)(checkpoint, shared(roster._asdict())), "Grouping cells")
    return roster


def _list(data: Dataset, partition: int) -> list[Any]:
    cells = data.load(partition)
    return [cells.rank.copy(), *(-1 if codes is None else codes.copy() for codes in (cells.label, cells.batch))]


def _nearest(centres: Centres, data: Dataset, partition: int) -> tuple[NDArray[Any], NDArray[Any]]:
    cells = data.load(partition)
    return cells.rank.copy(), centres.nearest(cells.counts)


def _places(kinds: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each item, how many of its kind come before it, and how many there are."""
    _, kind, sizes = np.unique(kinds, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(kind, kind="stable")) - (sizes.cumsum() - sizes)[kind], sizes[kind]
