"""The Gaussian prior of one side's factors, with its hyperpriors (the paper's equations 2 to 5 and 8 to 12)."""

import numpy as np
from numpy.typing import NDArray

BETA_0 = 2.0  # mu_0 is 0, nu_0 the rank and W_0 the identity


class Prior:
    """Row i has the mean ``design[i] @ weights`` and the `precision` Lambda.

    The first column of `design` is 1 and the others are the side information, so `weights` stacks mu on beta.
    """

    def __init__(self, features: NDArray[np.float32], rank: int, rng: np.random.Generator) -> None:
        self.design = with_intercept(features)
        self.weights = rng.normal(0, 0.1, (self.design.shape[1], rank))
        self.precision = np.eye(rank)
        self.shrinkage = 1.0
        """The precision of beta: alpha_G or alpha_C."""
        self._rng = rng
        spectrum, self._axes = np.linalg.eigh(features.T.astype(np.float64) @ features)
        self._spectrum = spectrum.clip(0)[:, None]

    def draw_mean_and_precision(self, factors: NDArray[np.float32]) -> None:
        """Equation 8: a Normal-Wishart draw."""
        (rows, rank), beta = factors.shape, self.weights[1:]
        # Sums are taken about the present mean, where float32 loses nothing.
        residual = factors - np.dot(self.design, self.weights.astype(np.float32))
        shift = (np.ones(rows, np.float32) @ residual).astype(np.float64) / rows
        mean, weight = self.weights[0] + shift, BETA_0 + rows
        inverse_scale = np.eye(rank) + residual.T @ residual - rows * np.outer(shift, shift)
        inverse_scale += BETA_0 * rows / weight * np.outer(mean, mean) + self.shrinkage * beta.T @ beta

        bartlett = np.tril(self._rng.standard_normal((rank, rank)), -1)
        np.fill_diagonal(bartlett, np.sqrt(self._rng.chisquare(rank + rows + len(beta) - np.arange(rank))))
        factor = np.linalg.solve(np.linalg.cholesky(inverse_scale).T, bartlett)
        self.precision = factor @ factor.T
        self.weights[0] = (
            rows / weight * mean + np.linalg.solve(factor.T, self._rng.standard_normal(rank)) / weight**0.5
        )

    def draw_shrinkage(self) -> None:
        """Equation 9, with k = theta = 1."""
        beta = self.weights[1:]
        self.shrinkage = self._rng.gamma((beta.size + 1) / 2, 2 / (1 + np.sum(beta @ self.precision * beta)))

    def draw_feature_weights(self, factors: NDArray[np.float32]) -> None:
        """Equation 12. Its noise is drawn already summed over the rows: one value a weight."""
        beta = self.weights[1:]
        if beta.size:
            target = self._axes.T @ (self.design[:, 1:].T @ (factors - self.weights[0].astype(np.float32)))
            noise = np.linalg.solve(np.linalg.cholesky(self.precision).T, self._rng.standard_normal(beta.T.shape)).T
            ridge = self._spectrum + self.shrinkage
            beta[:] = self._axes @ (target / ridge + noise / np.sqrt(ridge))


def with_intercept(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Rows by features, after a column of ones."""
    return np.ascontiguousarray(np.column_stack([np.ones(len(features)), features]), np.float32)
