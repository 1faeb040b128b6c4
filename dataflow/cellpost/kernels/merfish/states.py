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
    """Split the cells finely, within labels, then merge the groups that differ no more than split noise would."""
    dense = calls.toarray()
    state = _split(dense, size, label, rng)
    for step in range(8):
        state = np.unique(state, return_inverse=True)[1]
        if step in (0, 3, 6):
            expected = _profiles(calls, size, state)[state].astype(np.float32) * size[:, None]
            overdispersion = dispersions(dense, expected, expected, state)
        if step in (3, 6):
            state = _merge(calls, size, state, overdispersion)
        members = np.zeros((labels + 1, state.max() + 1))
        np.add.at(members, (label, state), 1)
        kept = members.sum(0) >= min(_FEWEST_CELLS, members.sum(0).max())
        weights = members + 2 * members.sum(0) / len(state)
        states = States(_profiles(calls, size, state)[kept], overdispersion, np.log(weights[:, kept]))
        state = states.assign(calls, size, label)
    used = np.unique(state)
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


def _profiles(calls: csr_array, size: Array, state: Array) -> Array:
    sums, sizes = state_sums(calls, state), np.bincount(state, size)[:, None]
    overall = (sums.sum(0) + 0.5) / sizes.sum()
    borrowed = 1 / np.maximum(overall, 1)  # cells of the overall profile: one, or fewer if they bring a call
    return np.asarray((sums + borrowed * overall) / (sizes + borrowed))


def _split(calls: Array, size: Array, label: Array, rng: np.random.Generator) -> Array:
    """k-means on principal components, within each label that is common enough to have a state."""
    values = np.log1p(calls / size[:, None])
    values -= values.mean(0)
    values *= np.sqrt(np.minimum(size, 1))[:, None]  # small cells are noisier
    basis = rng.standard_normal((values.shape[1], _COMPONENTS), np.float32)
    for _ in range(4):
        basis = np.linalg.qr(values.T @ (values @ basis))[0]
    points = values @ basis

    _, group, members = np.unique(label, return_inverse=True, return_counts=True)
    group = np.where(members[group] >= max(2 * _FEWEST_CELLS, len(label) / (4 * _MOST_STATES)), group, -1)
    state = np.zeros(len(label), int)
    for rows in (np.flatnonzero(group == each) for each in np.unique(group)):
        count = min(np.ceil(_MOST_STATES * len(rows) / len(label)), len(rows) / (2 * _FEWEST_CELLS))
        state[rows] = state.max() + 1 + _k_means(points[rows], max(int(count), 1), rng)
    return state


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


def _merge(calls: csr_array, size: Array, state: Array, overdispersion: Array) -> Array:
    """Merge the closest two states until all differ by more than the best split of pure noise would."""
    # A state's calls by gene, then its summed size, squared size, and cells: all of which add up.
    totals = np.column_stack([state_sums(calls, state), *(np.bincount(state, size**power) for power in (1, 2, 0))])
    totals, overdispersion = totals.astype(np.float32), overdispersion.astype(np.float32)

    def separation(one: Array, others: Array) -> Array:
        (a, a_size, a_square, a_cells), (b, b_size, b_square, b_cells) = (
            np.split(each, [-3, -2, -1], axis=-1) for each in (one, others)
        )
        mean = (a + b) / (a_size + b_size) + np.float32(1e-9)
        variance = mean * (
            1 / a_size + 1 / b_size + overdispersion * mean * (a_square / a_size**2 + b_square / b_size**2)
        )
        chi_square = ((a / a_size - b / b_size) ** 2 / variance).sum(1)
        # The top eigenvalue of noise (Marchenko and Pastur) bounds what choosing the split can add.
        return np.asarray(chi_square / (np.sqrt(a_cells + b_cells)[:, 0] + np.sqrt((a + b > 0).sum(1))) ** 2)

    gaps, merged = np.full((len(totals), len(totals)), np.inf), np.arange(len(totals))
    for i in range(1, len(totals)):
        gaps[i, :i] = gaps[:i, i] = separation(totals[i], totals[:i])
    while gaps.min() < 1:
        i, j = np.unravel_index(gaps.argmin(), gaps.shape)
        totals[i] += totals[j]
        merged[merged == j] = i
        gaps[j] = gaps[:, j] = np.inf
        others = np.flatnonzero(np.isfinite(gaps[i]))
        gaps[i, others] = gaps[others, i] = separation(totals[i], totals[others])
    return np.asarray(np.unique(merged, return_inverse=True)[1][state])
