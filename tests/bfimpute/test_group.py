"""One group's fit, and clustering, on data whose truth is known."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score

from cellpost.kernels import splat
from cellpost.kernels.bfimpute.clustering import cluster
from cellpost.kernels.bfimpute.group import Settings, extend_group, fit_group
from cellpost.kernels.bfimpute.scale import Scale


def low_rank(cells, genes, seen):
    """Normalised values with entries masked at random, and the true factors of the cells and the genes."""
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((cells, 3), np.float32), rng.standard_normal((genes, 3), np.float32)
    truth = (8 + 0.4 * left @ right.T + rng.normal(0, 0.3, (cells, genes))).astype(np.float32)
    return csr_array(truth * (rng.random(truth.shape) < seen)), truth, left, right


def settings(gene_features):
    return Settings(Scale(normalized=True), 6, 240, 120, gene_features, np.arange(len(gene_features)))


def error(posterior, truth):
    return np.sqrt(np.mean((posterior.mean - 0.01 - truth)[posterior.sd > 0] ** 2))


def coverage(posterior, truth):
    return np.mean((np.abs(posterior.mean - 0.01 - truth) < 1.96 * posterior.sd)[posterior.sd > 0])


@pytest.mark.parametrize(("cells", "genes", "side"), [(30, 300, "gene"), (300, 30, "cell")])
def test_informative_features_lower_the_error_on_masked_entries(cells, genes, side):
    counts, truth, left, right = low_rank(cells, genes, seen=0.2)

    def error_with(change):
        of_cells, of_genes = (change(left), right[:, :0]) if side == "cell" else (left[:, :0], change(right))
        return error(fit_group(counts, of_cells, settings(of_genes), rng=np.random.default_rng(1)).posterior, truth)

    without = error_with(lambda features: features[:, :0])
    assert error_with(lambda features: features) < 0.85 * without
    assert error_with(np.random.default_rng(2).permutation) == pytest.approx(without, rel=0.08)


def test_further_cells_are_imputed_as_well_as_fitted_ones_and_each_on_its_own():
    counts, truth, left, right = low_rank(400, 80, seen=0.5)
    chosen, none, keys = settings(right[:, :0]), left[:200, :0], np.arange(200)
    fit = fit_group(counts[:200], none, chosen, rng=np.random.default_rng(1), keep=25)

    further = extend_group(counts[200:], none, chosen, draws=fit.draws, keys=keys, seed=3)

    np.testing.assert_array_equal(further.sd > 0, counts[200:].toarray() == 0)
    assert error(further, truth[200:]) < 1.05 * error(fit.posterior, truth[:200]) < 0.37
    assert 0.93 < coverage(fit.posterior, truth[:200]) < 0.97
    assert 0.93 < coverage(further, truth[200:]) < 0.97
    few = np.array([150, 7, 33])
    alone = extend_group(counts[200 + few], none[few], chosen, draws=fit.draws, keys=few, seed=3)
    for part, whole in zip(alone, further, strict=True):
        np.testing.assert_array_equal(part, whole[few])


@pytest.mark.parametrize("types", [1, 2, 4])
@pytest.mark.parametrize("told", [False, True])
def test_clustering_finds_the_types_and_their_number(types, told):
    rng, truth = np.random.default_rng(types), np.arange(240) % types
    counts = splat.draw_cells(splat.draw_population(1500, types, rng), truth, rng, depth=30_000, dropout=0)[0]
    counts = csr_array(np.vstack([counts, np.zeros(1500)]), dtype=np.float32)

    group, centres = cluster(counts, types if told else None, normalized=False)

    assert group[240] == -1
    nearest = centres.nearest(counts)
    assert len(set(nearest)) == types
    assert adjusted_rand_score(truth, nearest[:240]) > 0.95
    np.testing.assert_array_equal(group[group >= 0], nearest[group >= 0])
