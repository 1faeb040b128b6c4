"""Whether, from cell to cell, a blank is called more where its neighbours are expressed.

Miscalls do so and background does not. This tells them apart where the blanks are too few for their totals to.
"""

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.merfish.calls import Array, Channel


def following_share(counts: csr_array, blank: Array, channel: Channel) -> tuple[float, float]:
    """The share of the blanks' calls that their neighbours send, and its standard error, which may be infinite.

    `counts` is cells by words. Each cell's and each blank's total is taken as given, so background may vary freely
    with either. Only the proportions within a row of the channel matter, and they hardly depend on the rates.
    """
    calls, genes = counts[:, blank].toarray().astype(float), counts[:, ~blank].astype(float)
    by_cell, by_blank = calls.sum(1), calls.sum(0)
    if np.count_nonzero(by_blank) < 2:
        return 0.0, np.inf
    mix = by_blank / by_blank.sum()
    weights = channel.miscalls[np.flatnonzero(blank)][:, ~blank]
    weights = csr_array(weights / np.maximum(weights @ genes.sum(0), 1e-100)[:, None])
    sent = (genes @ weights.T).toarray()  # cells by blanks: where each blank's miscalls would fall
    size = np.maximum(sent @ mix, 1e-100)[:, None]
    contrast = sent / size
    contrast -= (contrast @ mix)[:, None]
    contrast -= by_cell @ contrast / by_cell.sum()

    # The neighbours' own Poisson noise adds to the contrast, and no miscall follows it.
    chance = (genes.T @ (1 / size)).T * weights
    chance = chance.multiply(weights).sum(1) - chance @ (mix @ weights)
    seen, if_all = (calls * contrast).sum(0), by_blank * ((sent * contrast).sum(0) - chance)
    if if_all.sum() <= 0:
        return 0.0, np.inf
    share = seen.sum() / if_all.sum()
    # A blank may also follow a cell type for reasons of its own, so the blanks must agree with each other.
    variance = max(by_cell @ contrast**2 @ mix, ((seen - share * if_all) ** 2).sum() / (1 - mix @ mix))
    return float(share), float(np.sqrt(variance) / if_all.sum())
