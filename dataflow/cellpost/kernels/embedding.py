"""Cells in two dimensions, before and after imputation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

_GENES = 500
_DEPTH = 10_000


def before_and_after(raw: NDArray[Any], estimate: NDArray[Any], *, logged: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first two principal components of each matrix of cells by genes, on the same variable genes.

    Counts become log(1 + counts per 10,000) first, unless they are `logged` already.
    """
    if not logged:
        raw, estimate = (np.log1p(_DEPTH * x / np.maximum(x.sum(axis=1, keepdims=True), 1e-9)) for x in (raw, estimate))
    genes = np.argsort(-raw.var(axis=0), kind="stable")[:_GENES]
    before, after = _components(raw[:, genes]), _components(estimate[:, genes])
    return before, after * np.where((before * after).sum(axis=0) < 0, -1, 1)  # a component's sign is arbitrary


def _components(values: NDArray[Any]) -> NDArray[Any]:
    centred, genes = values - values.mean(axis=0, dtype=np.float64), values.shape[1]
    _, directions = eigh(centred.T @ centred, subset_by_index=[genes - 2, genes - 1])
    return np.asarray(centred @ directions[:, ::-1])
