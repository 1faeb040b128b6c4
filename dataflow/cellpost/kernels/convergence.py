"""Whether a Markov chain has settled."""

import numpy as np
from numpy.typing import ArrayLike

RHAT_LIMIT = 1.1
"""The usual bound on R-hat, above which a chain is reported as unsettled."""


def split_rhat(trace: ArrayLike) -> float:
    """Split R-hat (Gelman et al. 2013) of one quantity: near 1 when both halves of each chain agree.

    Parameters
    ----------
    trace
        Draws after burn-in: one chain, or chains by draws.

    Returns
    -------
    NaN with fewer than four draws, and 1 for a quantity that never changes.

    Examples
    --------
    >>> round(split_rhat(np.random.default_rng(0).normal(size=1000)), 1), split_rhat(np.arange(100)) > 2
    (1.0, True)
    """
    chains = np.atleast_2d(np.asarray(trace, np.float64))
    length = chains.shape[1] // 2
    if length < 2:
        return float("nan")
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    if np.ptp(halves) == 0:
        return 1.0
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(ddof=1)
    with np.errstate(divide="ignore"):
        return float(np.sqrt((length - 1) / length + between / within))
