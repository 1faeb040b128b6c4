import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix, eye

import cellpost

QUICK = {"rank": 2, "sweeps": 10, "validate": False, "workers": 1}

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")


def test_an_anndata_comes_back_whole_with_its_layers(tissue, calibrated, tmp_path):
    source, book = tissue[0].copy(), tissue[1]
    source.layers["mine"], source.obsp["near"], source.uns["note"], source.raw = (
        source.X * 2,
        eye(80).tocsr(),
        1,
        source,
    )
    data = cellpost.quantify(source, codebook=book, labels="kind")
    assert list(source.layers) == ["mine"]
    assert (data.uns["note"], data.obsp["near"].nnz, data.raw.shape) == (1, 80, source.shape)
    np.testing.assert_array_equal(data.X, source.X)
    pd.testing.assert_frame_equal(data.obs[source.obs.columns], source.obs)
    assert not {"x", "cellpost_kind", "cellpost_volume"} & set(data.obs)
    np.testing.assert_array_equal(data.obs["blank_total"], calibrated.cells["blank_total"])
    genes = np.asarray(book["expressed"]) == 1
    np.testing.assert_array_equal(data.var["estimated"], genes)
    np.testing.assert_allclose(data.layers["estimate"][:, genes], calibrated.matrix(), rtol=1e-3)
    assert np.isnan(data.layers["sd"][:, ~genes]).all()
    data.write_h5ad(tmp_path / "a.h5ad")


def test_the_join_is_by_id(tissue, calibrated, caplog):
    source = tissue[0][::-2, ["nan", "=1+1"]].copy()
    source.obs_names = ["stranger", *source.obs_names[1:]]
    del source.obsm["spatial"]
    data, known = cellpost.annotate(source, calibrated), list(source.obs_names[1:])
    np.testing.assert_array_equal(data.layers["sd"][1:], calibrated.matrix("sd", cells=known, genes=["nan", "=1+1"]))
    np.testing.assert_array_equal(data.obsm["spatial"][1:], tissue[0][known].obsm["spatial"])
    assert np.isnan(data.layers["sd"][0]).all()
    assert "lacks 1 of" in caplog.text


def test_taken_names_are_kept(tissue, calibrated, caplog):
    source = tissue[0].copy()
    source.layers["sd"], source.obs["total"], source.obs["state"] = source.X, -1, "mine"
    data = cellpost.annotate(source, calibrated)
    np.testing.assert_array_equal(data.layers["sd"], source.X)
    assert sorted(data.layers) == ["cellpost_estimate", "cellpost_lower", "cellpost_sd", "cellpost_upper", "sd"]
    assert (set(data.obs["total"]), set(data.obs["state"])) == ({-1}, {"mine"})
    np.testing.assert_array_equal(data.obs["cellpost_total"], calibrated.cells["total"])
    assert "cellpost_estimate" in caplog.text


def test_a_backed_anndata_and_its_file_are_left_alone(tissue, calibrated, tmp_path):
    tissue[0].copy().write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    assert "estimate" in cellpost.annotate(backed, calibrated).layers
    assert not backed.layers
    np.testing.assert_array_equal(backed.X[:], tissue[0].X)


def test_another_experiment_is_refused(sequenced, calibrated):
    with pytest.raises(cellpost.InputError, match="share no cell"):
        cellpost.annotate(sequenced, calibrated)


@pytest.fixture
def repeated(sequenced):
    source = sequenced.copy()
    source.X, source.var_names = csr_matrix(source.X), ["A", "A-1", "A", *source.var_names[3:]]
    return source


def test_repeated_names_get_their_own_estimates(repeated, tmp_path):
    data = cellpost.impute(repeated, tmp_path, **QUICK)
    assert list(data.var_names) == list(repeated.var_names)
    np.testing.assert_array_equal(data.layers["estimate"], cellpost.open(tmp_path).matrix())


@pytest.mark.parametrize("told_apart", [True, False])
def test_counts_in_raw_reach_the_genes_that_were_kept(repeated, tmp_path, told_apart):
    repeated.raw, kept = repeated, [50, 2, 1]
    source = repeated[:, kept].copy()
    if not told_apart:
        del source.var["gene_id"]
    data = cellpost.impute(source, tmp_path, layer="raw", **QUICK)
    expected = cellpost.open(tmp_path).matrix()[:, kept]
    expected[:, 1] *= 1 if told_apart else np.nan
    np.testing.assert_array_equal(data.layers["estimate"], expected)
