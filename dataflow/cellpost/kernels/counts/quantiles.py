"""Central 95% intervals of gamma distributions, from a table."""

from functools import cache

import numpy as np
from scipy.special import gammaincinv

from cellpost.kernels.counts.conditional import Array

# The leading bits of a float32 are a logarithmic scale, so they index the table and the rest interpolate.
_SHIFT = 17
_SHAPES = np.array([2.0**-8, 2.0**30], np.float32)
_FIRST, _LAST = _SHAPES.view(np.int32) >> _SHIFT
_NEGLIGIBLE = 1e-9


def interval(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The 2.5% and 97.5% quantiles. Where over 97.5% of the mass lies below the mean, the upper bound is the mean."""
    bits = (mean * mean / (variance + np.float32(1e-36))).clip(*_SHAPES).view(np.int32)
    row, rest = ((bits >> _SHIFT) - _FIRST).astype(np.intp), (bits & (1 << _SHIFT) - 1).astype(np.float32)
    lower, upper = (
        (ratio.take(row, mode="wrap") + slope.take(row, mode="wrap") * rest) * mean for ratio, slope in _tables()
    )
    return lower, upper


@cache
def _tables() -> list[tuple[Array, Array]]:
    shape = (np.arange(_FIRST, _LAST + 2, dtype=np.int32) << _SHIFT).view(np.float32).astype(np.float64)
    lower, upper = (gammaincinv(shape, level) / shape for level in (0.025, 0.975))
    ratios = np.where(lower > _NEGLIGIBLE, lower, 0), np.maximum(upper, 1)
    return [(ratio.astype(np.float32), (np.diff(ratio) / 2**_SHIFT).astype(np.float32)) for ratio in ratios]
