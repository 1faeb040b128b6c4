"""Between the input's scale and the model's: log10(counts per million + 1.01), or normalised values + 0.01."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

_BIAS = 1.01
_Z_95 = 1.959964
_LN_10 = 2.302585092994046


@dataclass(frozen=True)
class Scale:
    """The paper's optional normalisation."""

    normalized: bool

    @property
    def zero(self) -> float:
        """What a count of zero becomes."""
        return float(np.float32(0.01 if self.normalized else np.log10(_BIAS)))

    @property
    def one(self) -> float:
        """What one count per million becomes, or a normalised value of one."""
        return 1.01 if self.normalized else float(np.log10(1 + _BIAS))

    def values(self, counts: csr_array) -> NDArray[np.float32]:
        """Cells by genes on the model's scale."""
        cell = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        data = counts.data.astype(np.float64)
        values = np.full(counts.shape, self.zero, np.float32)
        values[cell, counts.indices] = (
            data + 0.01 if self.normalized else np.log10(data / _millions(counts)[cell].clip(1e-300) + _BIAS)
        )
        return values

    def posterior(
        self, counts: csr_array, genes: NDArray[Any], mean: NDArray[np.float32], sd: NDArray[np.float32]
    ) -> dict[str, NDArray[Any]]:
        """Turn normal posteriors for the columns `genes` back into the input's scale. An sd of 0 keeps the count."""
        raw = counts[:, genes].toarray()
        if self.normalized:
            imputed, deviation = sd > 0, sd
            points = (mean + z * sd - 0.01 for z in (0, -_Z_95, _Z_95))
        else:
            size = _millions(counts).astype(np.float32)[:, None]
            imputed, centre, width = (sd > 0) & (size > 0), _LN_10 * mean, _LN_10 * sd
            deviation = size * _exp(centre + width * width) * np.sqrt(-np.expm1(-width * width))
            points = (size * (_exp(centre + z * width) - _BIAS) for z in (0, -_Z_95, _Z_95))
        estimate, lower, upper = (np.where(imputed, np.maximum(point, 0), raw) for point in points)
        return {"estimate": estimate, "sd": deviation, "lower": lower, "upper": upper, "imputed": imputed}


def _exp(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.exp(np.minimum(x, 70)))  # a posterior that says nothing must still fit a float32


def _millions(counts: csr_array) -> NDArray[np.float64]:
    return np.asarray(counts @ np.ones(counts.shape[1]) / 1e6)
