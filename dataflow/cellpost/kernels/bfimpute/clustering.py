"""Groups of cells: principal components and spectral clustering of a sample, then the nearest group for the rest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csr_array

SAMPLE = 2_000  # cells; the cost of clustering is cubic in this
_GENES = 8_000
_DEPTH = 1_000
_LEAST_COMPONENTS, _MOST_COMPONENTS, _CLEAR_DROP = 5, 30, 1.15
_NEIGHBOUR = 7


class Centres(NamedTuple):
    """Groups as points among the principal components."""

    normalized: bool
    loadings: NDArray[np.float32]
    """Genes by components."""
    groups: NDArray[Any]
    points: NDArray[np.float64]

    def nearest(self, counts: csr_array) -> NDArray[Any]:
        """The group of each cell."""
        scores = _profiles(counts, self.normalized) @ self.loadings
        return np.asarray(self.groups[_squared_distances(scores, self.points).argmin(axis=1)])


def cluster(counts: csr_array, clusters: int | None, *, normalized: bool) -> tuple[NDArray[Any], Centres]:
    """Split a sample into `clusters` groups, or as many as it shows. Empty and outlying cells get -1."""
    profiles, least = _profiles(counts, normalized), clusters or 1
    kept = np.flatnonzero(profiles.sum(axis=1) > 0)
    kept = kept if len(kept) >= least else np.arange(counts.shape[0])
    loadings = _principal_axes(profiles[kept], least)
    scores = profiles @ loadings
    squared = _squared_distances(scores[kept], scores[kept])

    nearest = np.sqrt(np.sort(squared, axis=1)[:, min(1, len(kept) - 1)])
    low, high = np.quantile(nearest, [0.25, 0.75])
    inside = nearest <= high + 1.5 * (high - low)
    if inside.sum() >= least:
        kept, squared = kept[inside], squared[np.ix_(inside, inside)]
    group = np.full(counts.shape[0], -1)
    group[kept] = _spectral(squared, clusters)
    return group, _centres(scores, group, loadings, normalized)


def label_centres(counts: csr_array, label: NDArray[Any], *, normalized: bool) -> Centres:
    """The centres of labelled cells."""
    profiles = _profiles(counts, normalized)
    loadings = _principal_axes(profiles[:SAMPLE], len(np.unique(label)))
    return _centres(profiles @ loadings, label, loadings, normalized)


def _profiles(counts: csr_array, normalized: bool) -> csr_array:
    """log1p(counts per thousand). Per million, as the model has it, dropouts would drown the differences."""
    profiles = counts.astype(np.float64)
    if not normalized:
        totals = np.repeat(profiles.sum(axis=1), np.diff(profiles.indptr))
        profiles.data = np.log1p(_DEPTH * profiles.data / totals.clip(1e-300))
    return profiles


def _principal_axes(profiles: csr_array, least: int) -> NDArray[np.float32]:
    """Loadings on the most variable genes, up to the last clear drop in variance."""
    variance = profiles.power(2).mean(axis=0) - profiles.mean(axis=0) ** 2
    genes = np.argsort(-variance, kind="stable")[:_GENES]
    centred = profiles[:, genes].astype(np.float32).toarray()
    centred -= centred.mean(axis=0)
    power, cell_axes = _largest_eigenpairs(centred @ centred.T, _MOST_COMPONENTS + 1)
    leading = power[: len(centred) // 4 + 1]
    drops = np.flatnonzero(leading[:-1] > _CLEAR_DROP * leading[1:]) + 1
    count = max(*drops, least, _LEAST_COMPONENTS)
    axes = centred.T @ cell_axes[:, :count] / np.sqrt(power[:count].clip(1e-6 * power[0] + 1e-30))
    loadings = np.zeros((profiles.shape[1], axes.shape[1]), np.float32)
    loadings[genes] = axes
    return loadings


def _spectral(squared: NDArray[Any], clusters: int | None) -> NDArray[Any]:
    """Locally scaled affinities (Zelnik-Manor and Perona 2004), and groups by pivoted QR (Damle et al. 2019)."""
    cells = len(squared)
    reach = np.sqrt(np.sort(squared, axis=1)[:, min(_NEIGHBOUR, cells - 1)]).clip(1e-6)
    affinity = np.exp(-squared / np.outer(reach, reach))
    degree = np.sqrt(affinity.sum(axis=1))
    most = clusters or min(_MOST_COMPONENTS, max(cells // _NEIGHBOUR, 1))
    strength, embedding = _largest_eigenpairs(affinity / np.outer(degree, degree), most + 1)
    clusters = clusters or int(np.argmax(strength - np.append(strength[1:], strength[-1]))) + 1
    embedding = embedding[:, :clusters]
    pivots = linalg.qr(embedding.T, pivoting=True, mode="r")[1][:clusters]
    group = np.abs(embedding @ linalg.polar(embedding[pivots].T)[0]).argmax(axis=1)
    group[pivots] = np.arange(clusters)  # so that none is empty
    return np.asarray(np.argsort(np.argsort(-np.bincount(group), kind="stable"))[group])


def _largest_eigenpairs(matrix: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    values, vectors = linalg.eigh(matrix, subset_by_index=(max(len(matrix) - count, 0), len(matrix) - 1))
    return values[::-1], vectors[:, ::-1]


def _squared_distances(points: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(points, others, "sqeuclidean"))


def _centres(scores: NDArray[Any], group: NDArray[Any], loadings: NDArray[np.float32], normalized: bool) -> Centres:
    groups = np.unique(group[group >= 0])
    return Centres(normalized, loadings, groups, np.array([scores[group == g].mean(axis=0) for g in groups]))
