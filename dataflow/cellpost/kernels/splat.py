"""The Splat simulation of scRNA-seq counts (Zappia et al. 2017), with the group effects of Wen et al. 2021."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Splatter's defaults.
_MEAN_SHAPE, _MEAN_RATE = 0.6, 0.3
_OUTLIER_SHARE, _OUTLIER_LOCATION, _OUTLIER_SCALE = 0.05, 4.0, 0.5
_DEPTH_SCALE = 0.2
_COMMON_BCV, _BCV_FREEDOM = 0.1, 60
# Wen et al.'s settings.
_CHANGED_SHARE, _CHANGE_LOCATION, _CHANGE_SCALE = 0.08, 0.3, 0.5


@dataclass(frozen=True)
class Population:
    """What the cells share."""

    profiles: NDArray[np.float64]
    """Groups by genes: each gene's share of a cell's molecules."""
    variability: NDArray[np.float64]
    """Each gene's factor on the trend of the biological coefficient of variation."""


def draw_population(genes: int, groups: int, rng: np.random.Generator) -> Population:
    """Gene means with a few high outliers, of which each group changes some."""
    means = rng.gamma(_MEAN_SHAPE, 1 / _MEAN_RATE, genes)
    outliers = np.flatnonzero(rng.random(genes) < _OUTLIER_SHARE)
    means[outliers] = np.median(means) * rng.lognormal(_OUTLIER_LOCATION, _OUTLIER_SCALE, len(outliers))
    direction = rng.choice([-1, 0, 1], (groups, genes), p=[_CHANGED_SHARE / 2, 1 - _CHANGED_SHARE, _CHANGED_SHARE / 2])
    profiles = means * rng.lognormal(_CHANGE_LOCATION, _CHANGE_SCALE, direction.shape) ** direction
    variability = np.sqrt(_BCV_FREEDOM / rng.chisquare(_BCV_FREEDOM, genes))
    return Population(profiles / profiles.sum(axis=1, keepdims=True), variability)


def draw_cells(
    population: Population, groups: NDArray[np.intp], rng: np.random.Generator, *, depth: float, dropout: float | None
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Observed counts, and the expected counts before sampling and dropout; both cells by genes.

    `depth` is the median of a cell's expected total. `dropout` is the natural logarithm of the expected count
    at which half of the entries are lost.
    """
    trend = population.profiles[groups] * rng.lognormal(np.log(depth), _DEPTH_SCALE, (len(groups), 1))
    scale = ((_COMMON_BCV * np.sqrt(trend) + 1) * population.variability) ** 2  # the mean times the squared BCV
    expected = rng.gamma(trend / scale, scale)
    counts = rng.poisson(expected)
    if dropout is not None:
        seen = np.nonzero(counts)
        counts[seen] *= rng.logistic(dropout, 1, len(seen[0])) < np.log(expected[seen])
    return counts, expected
