"""Sum each result's raw counts by group, part by part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray

from cellpost.graphs.compute import compute, fold, shared
from cellpost.kernels import group_totals
from cellpost.kernels.group_totals import Experiment, Sums, Totals
from cellpost_io.result import Part, Result


@dataclass(frozen=True)
class Grouped:
    """A result and the groups of its cells."""

    result: Result
    group: NDArray[Any]
    """For each cell. Those outside the comparison form one more group, the last; they count only for scaling."""
    size: NDArray[Any]
    """Each cell's relative depth, or 1."""
    background: NDArray[Any]
    """Each cell's part in the background of a MERFISH run, up to a factor."""
    genes: NDArray[Any]
    """The rows of the genes that are tested."""


def experiments(members: Sequence[Grouped], groups: int) -> list[Experiment]:
    """Each result's sums, for `groups` groups and the remaining cells."""
    graphs: list[Delayed] = []
    steps: list[Delayed] = []
    for member in members:
        sums = []
        for part in member.result.parts:
            rows = slice(part.start, part.stop)
            sums.append(delayed(_sum_part)(shared(part), member.group[rows], member.size[rows], groups + 1))
        graphs.append(fold(group_totals.add, sums))
        steps += [delayed(len)(each) for each in sums]
    totals = compute([*graphs, *steps], "Summing groups", steps)
    return [_experiment(member, sums) for member, sums in zip(members, totals, strict=False)]


def _sum_part(part: Part, group: NDArray[Any], size: NDArray[Any], groups: int) -> Sums:
    return group_totals.sum_cells(part.matrices(["raw"])["raw"], group, size, groups)


def _experiment(member: Grouped, sums: Sums) -> Experiment:
    result = member.result
    if result.manifest["command"] != "quantify":
        return Experiment.faithful(sums).select(slice(None), member.genes)
    from cellpost.kernels.merfish.calls import channel
    from cellpost.kernels.merfish.group_calls import unmix

    fit, table = result.manifest["fit"], result.table("error_rates")
    digits = np.frombuffer("".join(result.genes["codeword"].to_pylist()).encode(), np.uint8)
    words, rates = digits.reshape(result.shape[1], -1) == ord("1"), np.stack([table["p0"], table["p1"]])
    calls = channel(words, rates, "exact" if fit["calls"] == "exact" else "totals")
    share = np.bincount(member.group, member.background, len(sums.cells)) / (member.background.sum() or 1)
    background = np.outer(share, result.genes["background"])
    found = unmix(sums, calls, background, fit["goodness_of_fit"]["blank_spread"] or 0)
    return found.select(slice(None), member.genes)


def pooled(found: Sequence[Experiment], scales: NDArray[Any]) -> Totals:
    """The compared groups over all results, each result at its scale."""
    compared = (each.select(slice(-1), np.arange(len(each.efficiency))) for each in found)
    return group_totals.pool(
        [each._replace(efficiency=each.efficiency * scale) for each, scale in zip(compared, scales, strict=True)]
    )
