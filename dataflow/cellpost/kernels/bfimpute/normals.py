"""Normal draws that depend only on a row's key and a step, whatever rows are drawn beside it."""

import numpy as np
from numpy.typing import NDArray

from cellpost.kernels.jit import jit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def keyed_normals(keys: NDArray[np.int64], seed: int, rank: int) -> NDArray[np.float32]:
    """Standard normal draws, keys by rank: the Box-Muller transform, in NumPy's vectorised float32 functions."""
    half = -(-rank // 2)
    radius, angle = np.empty((2, len(keys), half), np.float32)
    _uniforms(keys, np.uint64(seed), radius, angle)
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    normals = np.empty((len(keys), half, 2), np.float32)
    np.multiply(radius, np.cos(angle), out=normals[..., 0])
    np.multiply(radius, np.sin(angle, out=angle), out=normals[..., 1])
    return normals.reshape(len(keys), 2 * half)[:, :rank]


@jit
def _uniforms(keys: NDArray[np.int64], seed: np.uint64, unit: NDArray[np.float32], angle: NDArray[np.float32]) -> None:
    """Each key takes its own stretch of a SplitMix64 stream (Steele et al. 2014)."""
    for row in range(len(keys)):
        for k in range(unit.shape[1]):
            bits = seed + np.uint64(keys[row] * unit.shape[1] + k) * _GOLDEN
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            unit[row, k] = (np.float32(np.int32(bits >> np.uint64(33))) + np.float32(0.5)) * np.float32(2.0**-31)
            angle[row, k] = np.float32(np.int32(bits)) * np.float32(np.pi * 2.0**-31)
