"""Tell fractional counts from logarithms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

LARGEST_LOG = 25.0
"""No logarithm of a count, to base 2 or above, is larger."""


def looks_logged(counts: csr_array) -> bool:
    """Whether small fractional values, cells by genes, are logarithms and not expected counts.

    Undoing a logarithm shows the counts beneath: every cell has one total, or a cell's values are whole multiples
    of its smallest. Failing that, logarithms vary far less between cells than any count can.
    """
    rows = [row.astype(np.float64) for row in np.split(counts.data, counts.indptr[1:-1]) if len(row)]
    if _shows_counts(rows):
        return False
    if any(_shows_counts([np.expm1(row * np.log(base)) for row in rows]) for base in (np.e, 2.0, 10.0)):
        return True
    mean = counts.mean(axis=0)
    high = mean >= max(2, np.quantile(mean, 0.9))
    variance = counts.power(2).mean(axis=0) - mean**2
    return bool(len(rows) >= 20 and high.any() and np.median(variance[high] / mean[high]) < 0.15)


def _shows_counts(rows: list[NDArray[Any]]) -> bool:
    totals = [row.sum() for row in rows]
    if len(totals) > 2 and np.std(totals) < 1e-3 * np.mean(totals):
        return True
    ratios = [levels[1:] / levels[0] for row in rows if len(levels := np.unique(row)[:4]) > 1]
    whole = [np.all((np.abs(ratio - np.round(ratio)) < 0.03) & (ratio > 1.5) & (ratio < 1000)) for ratio in ratios]
    return bool(whole) and bool(np.mean(whole) > 0.8)
