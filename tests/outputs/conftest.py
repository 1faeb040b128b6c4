"""Small real results in several parts, with awkward names."""

import anndata
import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cellpost

AWKWARD = ["=1+1", "1-Mar", "nan", "NA", 'a,"b', "$\\frac{x$", "</script><img src=x onerror=alert(1)>", "@é;漢", "-1"]


def run_in_parts(function, data, folder, **options):
    with dask.config.set({"cellpost.partition-entries": 1}):
        function(data, folder, workers=1, **options)
    return cellpost.open(folder)


@pytest.fixture(scope="session")
def tissue():
    """An AnnData of MERFISH counts with blanks, and its codebook."""
    run = cellpost.simulate_merfish(cells=80, types=3, seed=3)
    book = run.codebook.to_pandas()
    table = run.counts.to_pandas().astype({"cell": str, "gene": str})
    counts = table.pivot(index="cell", columns="gene", values="count").fillna(0)
    counts = counts.loc[run.cells["cell"].to_pylist(), book["feat"]].to_numpy(np.float32)
    busiest = np.argsort(-counts.sum(axis=0))[: len(AWKWARD)]
    book.loc[busiest, "feat"] = AWKWARD
    obs = pd.DataFrame(index=[*AWKWARD, "007", "9" * 39, *(f"c{i}" for i in range(69))])
    obs["kind"] = pd.Categorical([AWKWARD[4 + i % 3] for i in range(80)])
    obs["passed"] = pd.array([True, False, None, True] * 20, "boolean")
    obs["volume"] = np.arange(80.0)
    place = np.column_stack([run.cells["x"], run.cells["y"]])
    return anndata.AnnData(counts, obs, pd.DataFrame(index=list(book["feat"])), obsm={"spatial": place}), pa.table(book)


@pytest.fixture(scope="session")
def sequenced():
    run = cellpost.simulate_scrna(cells=70, genes=120, groups=2, seed=3)
    obs = pd.DataFrame({"kind": [AWKWARD[5 + (label == run.cells["label"][0])] for label in run.cells["label"]]})
    obs.index = run.cells["cell"].to_pylist()
    var = pd.DataFrame({"gene_id": [f"ENSG{i}" for i in range(120)]}, [*AWKWARD, *run.genes[len(AWKWARD) :]])
    return anndata.AnnData(run.matrix("raw"), obs, var)


@pytest.fixture(scope="session")
def calibrated(tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    return run_in_parts(cellpost.quantify, tissue[0], folder, codebook=tissue[1], labels="kind")


@pytest.fixture(scope="session")
def published(tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    return run_in_parts(cellpost.quantify, tissue[0], folder, codebook=tissue[1], model="published", p0=0.04, p1=0.1)


@pytest.fixture(scope="session")
def counts(sequenced, tmp_path_factory):
    return run_in_parts(cellpost.impute, sequenced, tmp_path_factory.mktemp("counts"), rank=4, labels="kind")


@pytest.fixture(scope="session")
def bfimpute(sequenced, tmp_path_factory):
    options = {"model": "bfimpute", "rank": 4, "labels": "kind", "sweeps": 30, "validate": False}
    return run_in_parts(cellpost.impute, sequenced, tmp_path_factory.mktemp("bfimpute"), **options)


@pytest.fixture(params=["calibrated", "published", "counts", "bfimpute"])
def result(request):
    return request.getfixturevalue(request.param)
