"""Side information as known columns of the factorisation, and the trial that it must pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from cellpost.kernels import held_out
from cellpost.kernels.counts.conditional import Array
from cellpost.kernels.counts.learn import learn
from cellpost.kernels.counts.posterior import denoise

COLUMNS = 24
"""The most that one kind of side information adds."""
GENE_FEATURES = "gene_features"
TRIAL_CELLS, TRIAL_GENES = 1000, 1500
_HELD_OUT = 0.2
_STANDARD_ERRORS, _LEAST_GAIN = 3, 2e-4


def encoder(values: Array) -> Array:
    """A matrix that `encode` applies: it centres group codes or features and keeps their main, whitened directions."""
    if values.ndim == 2:
        return _whitener(values)
    sizes = np.bincount(values + 1)[1:]
    largest = np.argsort(-sizes, kind="stable")[: min(COLUMNS, np.count_nonzero(sizes > 1))]
    whitener = _whitener(values[:, None] == largest)
    table = np.zeros((len(sizes) + 1, whitener.shape[1]), np.float32)
    table[largest] = whitener[:-1]
    return np.asarray(table + whitener[-1])


def encode(values: Array, matrix: Array) -> Array:
    """Columns for these cells. A code of -1, or one that the encoder never saw, takes the last row."""
    if values.ndim == 2:
        return np.asarray(values @ matrix[:-1] + matrix[-1], np.float32)
    return np.asarray(matrix[np.minimum(values, len(matrix) - 1)])


def gene_columns(features: Array) -> Array:
    """Columns for all genes. Ranks put bulk counts and their logarithms on the same footing."""
    scores = np.empty(features.shape, np.float32)
    for score, feature in zip(scores.T, features.T, strict=True):
        _, place, ties = np.unique(feature, return_inverse=True, return_counts=True)
        score[:] = ndtri((np.cumsum(ties) - ties / 2) / len(feature))[place]
    return encode(scores, encoder(scores))


def _whitener(values: Array) -> Array:
    """Rows for the columns of `values`, then a row to add."""
    centre = values.mean(axis=0)
    _, size, directions = np.linalg.svd((values - centre) / np.sqrt(len(values)), full_matrices=False)
    kept = np.flatnonzero(size > 1e-3)[:COLUMNS]
    matrix = directions[kept].T / size[kept]
    return np.vstack([matrix, -centre @ matrix]).astype(np.float32)


def stack(known: Mapping[str, Array], used: Sequence[str], shape: tuple[int, int]) -> tuple[Array, Array]:
    """The covariates of cells and the features of genes that these kinds make."""
    covariates = [known[kind] for kind in used if kind != GENE_FEATURES]
    features = known[GENE_FEATURES] if GENE_FEATURES in used else np.empty((shape[1], 0), np.float32)
    return np.hstack([np.empty((shape[0], 0), np.float32), *covariates]), features


def trial(
    counts: csr_array, known: Mapping[str, Array], *, rank: int, rng: np.random.Generator
) -> dict[str, dict[str, float | bool]]:
    """Add each kind in turn, and keep it if held-out molecules are then clearly better predicted.

    Returns, for each kind, `used`, and the `gain` in nats for each molecule with its `standard_error`.
    """
    verdicts: dict[str, dict[str, float | bool]] = {
        kind: {"used": False, "gain": 0.0, "standard_error": 0.0} for kind in known
    }
    kinds = [kind for kind, columns in known.items() if columns.shape[1]]
    if not kinds or not counts[:TRIAL_CELLS].nnz:
        return verdicts
    split = held_out.split(counts[:TRIAL_CELLS], share=_HELD_OUT, most_genes=TRIAL_GENES, rng=rng)
    train, seed = split.train, rng.integers(2**63)
    if not train.nnz or not split.test.nnz:
        return verdicts
    known = {kind: known[kind][split.genes if kind == GENE_FEATURES else slice(TRIAL_CELLS)] for kind in kinds}

    def gains(kinds: list[str]) -> Array:
        covariates, features = stack(known, kinds, train.shape)
        learned, _ = learn(train, covariates, features, rank=rank, schedule=None, rng=np.random.default_rng(seed))
        return split.gains(denoise(train, covariates, learned))

    used: list[str] = []
    best = gains(used)
    for kind in kinds:
        with_it = gains([*used, kind])
        gain, error = split.per_molecule(with_it - best)
        verdicts[kind] = {
            "used": gain > max(_STANDARD_ERRORS * error, _LEAST_GAIN),
            "gain": gain,
            "standard_error": error,
        }
        if verdicts[kind]["used"]:
            used, best = [*used, kind], with_it
    return verdicts
