"""How many factors the counts support, and where the cells start."""

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.counts.conditional import Array

_CLIP = 8.0  # so that a single outlier makes no component
_MARGIN = 1.03
_SPARE = 1.5  # factors for each clear component: the log scale needs more, and the prior shrinks what is idle


def principal_factors(
    counts: csr_array, covariates: Array, features: Array, rank: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Scores of unit variance, and a first guess at the variance of their loadings.

    Pearson residuals are scaled to unit variance in rows and columns alike. Noise then has no singular value
    above the Marchenko-Pastur edge, so independent genes get no factor at all.
    """
    residuals = counts.toarray()
    expected = np.outer(residuals.sum(axis=1) / residuals.sum(), residuals.sum(axis=0)) + 1e-9
    residuals -= expected
    residuals /= np.sqrt(expected, out=expected)
    for _ in range(3):
        residuals -= residuals.mean(axis=0)
        residuals /= _root_mean_square(residuals.T)
        residuals.clip(-_CLIP, _CLIP, out=residuals)
        residuals /= _root_mean_square(residuals)[:, None]
    for matrix, known in ((residuals, covariates), (residuals.T, features)):
        if known.size:
            matrix -= known @ (np.linalg.pinv(known) @ matrix)
    basis = rng.standard_normal((counts.shape[1], rank + 16), np.float32)
    for _ in range(6):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis)).Q
    scores, strength, _ = np.linalg.svd(residuals @ basis, full_matrices=False)
    freedom = np.subtract(counts.shape, 1)  # centring took one from each side, and the scaling made up for it
    strength *= np.sqrt(np.prod(freedom / counts.shape)) / max(np.sqrt(freedom).sum(), 1)
    factors = min(rank, int(_SPARE * (strength > _MARGIN).sum() + 0.5), min(counts.shape) - 1)
    return scores[:, :factors] * np.sqrt(len(scores)), 0.02 * np.maximum(strength[:factors] ** 2 - 1, 0.05)


def _root_mean_square(matrix: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", matrix, matrix) / matrix.shape[1]) + 1e-6)
