"""Whether a run helped: either imputation model predicts held-out molecules of a few cells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from dask.delayed import Delayed, delayed
from numpy.typing import NDArray

from cellpost.graphs.compute import shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells
from cellpost.kernels import held_out

_CELLS, _GENES, _ENTRY_SHARE = (300, 1000), (400, 2000), 1 / 40
_HELD_OUT = 0.1
_LEAST_CELLS, _LEAST_MOLECULES = 10, 200
_STANDARD_ERRORS = 2


class Denoiser(Protocol):
    def denoise(self, cells: Cells, data: Dataset, genes: NDArray[Any]) -> NDArray[Any]:
        """Fit these cells in memory, whose counts hold only the columns `genes`, and return their estimates."""


def cross_validation(model: Denoiser, data: Dataset) -> Delayed:
    """The graph of the manifest's `validation`: nats gained for each held-out molecule over the mean profile."""
    if getattr(model, "normalized", False):
        return shared({"skipped": "normalised values are not molecules, so none can be held out."})
    cells = int(min(data.cells, np.clip(data.cells // 10, *_CELLS)))
    genes = int(np.clip(_ENTRY_SHARE * data.cells * len(data.genes) / cells, *_GENES))
    result: Delayed = delayed(_validate)(shared(model), data.sample(cells), data.node, genes)
    return result


def _validate(model: Denoiser, cells: Cells, data: Dataset, most_genes: int) -> dict[str, Any]:
    too_few = {"skipped": f"it takes {_LEAST_CELLS} cells and {_LEAST_MOLECULES} held-out molecules."}
    if np.count_nonzero(cells.counts.sum(axis=1)) < _LEAST_CELLS:
        return too_few
    split = held_out.split(cells.counts, share=_HELD_OUT, most_genes=most_genes, rng=np.random.default_rng(data.seed))
    if split.test.sum() < _LEAST_MOLECULES:
        return too_few
    estimate = model.denoise(replace(cells, counts=split.train, corrected=None), data, split.genes)
    ours, raw = split.gains(estimate), split.gains(split.train.toarray())
    (gain, error), (lead, lead_error) = split.per_molecule(ours), split.per_molecule(ours - raw)
    return {
        "cells": len(cells),
        "genes": len(split.genes),
        "molecules": round(float(split.test.sum())),
        "reads_per_molecule": split.reads,
        "held_out": "entries" if split.whole_entries else "molecules",
        "model": gain,
        "raw": gain - lead,
        "mean_profile": 0.0,
        "standard_error": error,
        # Where the cells are all alike, nothing can beat the mean profile: matching it is enough.
        "helped": lead > _STANDARD_ERRORS * lead_error and gain > -_STANDARD_ERRORS * error,
    }
