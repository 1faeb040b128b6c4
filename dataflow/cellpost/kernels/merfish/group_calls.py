"""The false calls among a group's pooled MERFISH counts."""

import numpy as np

from cellpost.kernels.group_totals import Array, Experiment, Sums
from cellpost.kernels.merfish.calls import Channel
from cellpost.kernels.merfish.rates import deconvolve

_LEAST_DOUBT = 0.05  # fitted rates and background are never exact


def unmix(sums: Sums, channel: Channel, background: Array, spread: float) -> Experiment:
    """Solve each group's mixing equations, which are linear and so unbiased.

    `channel` has one kind of call and no blanks, `background` is groups by genes, and `spread` is the relative error
    of a word's expected false calls, however many cells there are.
    """
    own = channel.own[0]
    molecules = deconvolve(channel, np.zeros(len(own), bool), (sums.calls - background).T)
    stray = np.maximum(channel.stray(molecules)[0].T + background, 0)
    # The false calls are predicted from the neighbours' counts, which have their own sampling error.
    scatter = sums.calls_squared - sums.calls**2 / np.maximum(sums.cells, 1)[:, None]
    sampling = channel.miscalls.power(2) @ (np.maximum(scatter, sums.calls) / own**2).T
    return Experiment(sums, own, stray, sampling.T + (max(spread, _LEAST_DOUBT) * stray) ** 2)
