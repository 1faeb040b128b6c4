"""Cell states: groups of cells with one profile of calls, so that each cell's prior comes from cells like it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellpost.kernels.merfish.calls import Array

_MOST_STATES = 32
_FEWEST_CELLS = 5
_COMPONENTS = 24


class States(NamedTuple):
    profiles: Array
    """States by genes: the calls expected in a cell of average size."""
    overdispersion: Array
    """For each gene: the calls' variance is mean + overdispersion * mean**2."""
    log_weights: Array
    """Labels by states, with a last row for cells without a label."""

    def assign(self, calls: csr_array, size: Array, label: Array) -> Array:
        """Each cell's likeliest state, under a negative binomial quasi-likelihood that is linear in the calls."""
        excess = self.profiles * self.overdispersion
        empty = (np.log1p(excess) / self.overdispersion).sum(1)
        scores = calls @ np.log(self.profiles / (1 + excess)).T.astype(np.float32)
        return np.asarray((scores - size[:, None] * empty + self.log_weights[label]).argmax(1))


def find_states(calls: csr_array, size: Array, label: Array, labels: int, rng: np.random.Generator) -> States:
    """Split the cells finely, and later by label, each time merging the groups that differ no more than noise would."""
    dense = calls.toarray()
    state, given, label = _split(dense, size, rng), label, np.full_like(label, -1)
    for step in range(9):
        if step == 3:
            label = np.where(_common(given), given, -1)
            both = state * (labels + 1) + label + 1
            state = np.where(_common(both), both, state * (labels + 1))
        state = np.unique(state, return_inverse=True)[1]
        if step % 3 == 0:
            expected = _profiles(calls, size, state)[state].astype(np.float32) * size[:, None]
            overdispersion = dispersions(dense, expected, expected, state)
            state = _merge(calls, size, state, _members(label, labels, state), overdispersion)
        members = _members(label, labels, state)
        kept = members.sum(0) >= min(_FEWEST_CELLS, members.sum(0).max())
        weights = members + 2 * members.sum(0) / len(state)
        states = States(_profiles(calls, size, state)[kept], overdispersion, np.log(weights[:, kept]))
        state = states.assign(calls, size, label)
    used = np.unique(states.assign(calls, size, given))
    return States(states.profiles[used], overdispersion, states.log_weights[:, used])


def state_sums(calls: csr_array, state: Array) -> Array:
    """States by genes: the calls of each state's cells."""
    members = csr_array((np.ones(len(state)), (state, np.arange(len(state)))))
    return np.asarray((members @ calls).toarray())


def dispersions(calls: Array, expected: Array, own: Array, state: Array) -> Array:
    """Each gene's d in variance = expected + d * own**2, by weighted moments, shrunk to the genes' common value.

    A few cells say nothing about it, and then it tends to 1: a prior that is close to flat.
    """
    members = np.bincount(state)[state].astype(np.float32)[:, None]
    excess = (calls - expected) ** 2 * members / np.maximum(members - 1, 1) - calls
    square, common = own**2, 0.5
    for _ in range(2):
        weight = square / (expected + np.float32(common) * square + np.float32(0.1)) ** 2 * (1 - 1 / members)
        score, information = (weight * excess).sum(0, dtype=float), (weight * square).sum(0, dtype=float)
        # Capping each gene's say keeps the few brightest from speaking for all.
        say = 1 / (1 + information * common**2 / 8)
        common = max(float((say @ score + 2) / (say @ information + 2)), 1e-3)
    prior_information = 2 / (0.7 * common) ** 2
    return np.asarray(
        np.clip((score + prior_information * common) / (information + prior_information), common / 4, 100)
    )


def _common(group: Array) -> Array:
    """Which cells are in a group large enough to be tried as a state."""
    _, index, cells = np.unique(group, return_inverse=True, return_counts=True)
    return np.asarray(cells[index] >= max(2 * _FEWEST_CELLS, len(group) / (4 * _MOST_STATES)))


def _members(label: Array, labels: int, state: Array) -> Array:
    members = np.zeros((labels + 1, state.max() + 1))
    np.add.at(members, (label, state), 1)
    return members


def _profiles(calls: csr_array, size: Array, state: Array) -> Array:
    sums, sizes = state_sums(calls, state), np.bincount(state, size)[:, None]
    overall = (sums.sum(0) + 0.5) / sizes.sum()
    borrowed = 1 / np.maximum(overall, 1)  # cells of the overall profile: one, or fewer if they bring a call
    return np.asarray((sums + borrowed * overall) / (sizes + borrowed))


def _split(calls: Array, size: Array, rng: np.random.Generator) -> Array:
    """k-means on principal components."""
    values = np.log1p(calls / size[:, None])
    values -= values.mean(0)
    values *= np.sqrt(np.minimum(size, 1))[:, None]  # small cells are noisier
    basis = rng.standard_normal((values.shape[1], _COMPONENTS), np.float32)
    for _ in range(4):
        basis = np.linalg.qr(values.T @ (values @ basis))[0]
    return _k_means(values @ basis, max(min(_MOST_STATES, len(size) // (2 * _FEWEST_CELLS)), 1), rng)


def _k_means(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ and a few of Lloyd's steps; importing scikit-learn would take longer than a small run."""
    norms = (points**2).sum(1)
    seeds, gaps = [], np.full(len(points), 4.0 * norms.max() + 1)
    for _ in range(count):
        tried = rng.choice(len(points), 8, p=gaps / gaps.sum(dtype=float))
        closer = np.clip(norms[tried, None] - 2 * points[tried] @ points.T + norms, 1e-9, gaps).astype(float)
        best = closer.sum(1).argmin()
        seeds.append(tried[best])
        gaps = closer[best]
    centres = points[seeds]
    for _ in range(8):
        nearest = ((centres**2).sum(1) - 2 * points @ centres.T).argmin(1)
        members = (nearest == np.unique(nearest)[:, None]).astype(np.float32)
        centres = members @ points / members.sum(1, keepdims=True)
    return np.asarray(nearest)


def _merge(calls: csr_array, size: Array, state: Array, members: Array, overdispersion: Array) -> Array:
    """Merge the closest two states until all differ by more than the best split of pure noise would."""
    sums, members = state_sums(calls, state).astype(np.float32), members[members.any(1)].T.copy()
    sizes, squares = (np.bincount(state, size**power).astype(np.float32)[:, None] for power in (1, 2))
    overdispersion = overdispersion.astype(np.float32)

    def separation(a: int, b: Array) -> Array:
        mean = (sums[a] + sums[b]) / (sizes[a] + sizes[b]) + np.float32(1e-9)
        excess = overdispersion * mean * (squares[a] / sizes[a] ** 2 + squares[b] / sizes[b] ** 2)
        variance = mean * (1 / sizes[a] + 1 / sizes[b] + excess)
        chi_square = ((sums[a] / sizes[a] - sums[b] / sizes[b]) ** 2 / variance).sum(1)
        # The top eigenvalue of noise (Marchenko and Pastur) bounds what choosing the split can add. Cells that their
        # labels keep apart were not chosen.
        cells = members.sum(1)
        chosen = (cells[a] + cells[b]) * np.minimum(members[a] / cells[a], members[b] / cells[b, None]).sum(1)
        return np.asarray(chi_square / (np.sqrt(chosen + 9) + np.sqrt((sums[a] + sums[b] > 0).sum(1))) ** 2)

    gaps, merged = np.full((len(sums), len(sums)), np.inf), np.arange(len(sums))
    for i in range(1, len(sums)):
        gaps[i, :i] = gaps[:i, i] = separation(i, np.arange(i))
    while gaps.min() < 1:
        i, j = divmod(int(gaps.argmin()), len(gaps))
        for total in (sums, members, sizes, squares):
            total[i] += total[j]
        merged[merged == j] = i
        gaps[j] = gaps[:, j] = np.inf
        others = np.flatnonzero(np.isfinite(gaps[i]))
        gaps[i, others] = gaps[others, i] = separation(i, others)
    return np.asarray(np.unique(merged, return_inverse=True)[1][state])
