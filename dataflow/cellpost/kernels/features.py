"""Side information on a common scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def standardise(features: NDArray[Any]) -> NDArray[np.float32]:
    """Centre and scale each column; missing values become 0, the column's mean.

    A column with a long right tail and no negative value, such as a bulk sample's counts, is logged first.
    """
    scaled = np.zeros(features.shape, np.float32)
    for k, column in enumerate(features.T):
        known = np.isfinite(column)
        values = column[known]
        if not len(values) or values.min() == values.max():
            continue
        if values.min() >= 0 and np.mean(_scores(values) ** 3) > 2:
            values = np.log1p(values / np.quantile(values[values > 0], 0.1))
        scaled[known, k] = _scores(values)
    return scaled


def _scores(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((values - values.mean()) / values.std())
