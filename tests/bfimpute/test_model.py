"""`impute(model="bfimpute")` from end to end."""

import dask
import numpy as np
import pandas as pd
import pytest

import cellpost
from cellpost.graphs.models import bfimpute, bfimpute_plan, bfimpute_tasks
from cellpost.kernels import splat
from cellpost_io.errors import InputError

COLUMNS = ("estimate", "sd", "lower", "upper", "imputed")


def frame(counts):
    return pd.DataFrame(counts).rename(index="c{}".format, columns="g{}".format)


def impute(counts, output=None, **options):
    options = {"sweeps": 30, "rank": 8, "validate": False, "workers": 1} | options
    return cellpost.impute(counts, output, model="bfimpute", **options)


def assert_sound(result, counts):
    estimate, sd, lower, upper, imputed = (result.matrix(column) for column in COLUMNS)
    assert np.isfinite([estimate, sd, upper]).all()
    assert ((lower >= 0) & (lower <= estimate) & (estimate <= upper)).all()
    np.testing.assert_array_equal(sd > 0, imputed)
    for values in (estimate, lower, upper):
        np.testing.assert_array_equal(values[~imputed], np.asarray(counts, np.float32)[~imputed])


def assert_same(result, other):
    cells, genes = (table[0].to_pylist() for table in (result.cells, result.genes))
    for column in COLUMNS:
        np.testing.assert_array_equal(result.matrix(column), other.matrix(column, cells=cells, genes=genes))
    assert result.cells.sort_by("cell") == other.cells.sort_by("cell")


@pytest.fixture(scope="module")
def experiment():
    rng, types = np.random.default_rng(0), np.arange(150) % 3
    counts, expected = splat.draw_cells(splat.draw_population(600, 3, rng), types, rng, depth=40_000, dropout=1)
    return frame(counts), expected, {f"c{cell}": "abc"[kind] for cell, kind in enumerate(types)}


@pytest.fixture
def divided(monkeypatch):
    monkeypatch.setattr(bfimpute, "TASK_CELLS", (20, 20))


def test_dropouts_are_filled_and_the_fit_is_reported(experiment):
    counts, expected, labels = experiment
    result = impute(counts, labels=labels, sweeps=90)

    assert_sound(result, counts)
    errors = [np.mean((np.log1p(m) - np.log1p(expected)) ** 2) for m in (result.matrix("estimate"), counts.to_numpy())]
    assert errors[0] < 0.4 * errors[1]
    fit, trace = result.manifest["fit"], result.table("trace").to_pandas()
    assert (fit["sweeps"], fit["burn_in"]) == (90, 60)
    assert [(entry["group"], entry["cells"]) for entry in fit["convergence"]] == [("a", 50), ("b", 50), ("c", 50)]
    assert trace.groupby("group").sweep.max().tolist() == [90] * 3

    cells, genes = (table.to_pandas().query("group == 'b'") for table in (result.cells, result.table("gene_factors")))
    product = cells.filter(like="factor").to_numpy() @ genes.filter(like="factor").to_numpy().T
    estimate, imputed = (result.matrix(c, cells=cells.cell, genes=genes.gene) for c in ("estimate", "imputed"))
    logged = np.log10(estimate / cells.total.to_numpy()[:, None] * 1e6 + 1.01)
    assert np.abs(product - logged)[imputed].mean() < 0.03


@pytest.mark.parametrize("known", [0, 30])
def test_cells_beyond_the_sample_or_without_a_label_join_the_nearest_group(experiment, monkeypatch, known):
    counts, _, labels = experiment
    monkeypatch.setattr(bfimpute_plan, "SAMPLE", 90)
    result = impute(counts, sweeps=3, labels=dict(list(labels.items())[:known]) or None)
    table = pd.crosstab(result.cells["group"].to_pandas(), pd.Series(labels.values()))
    assert table.shape == (3, 3)
    assert (np.diag(table) if known else table.max(axis=1)).min() >= 47
    assert result.cells["group"].to_pylist()[:known] == list(labels.values())[:known]


@pytest.mark.usefixtures("divided")
def test_divided_groups_do_not_depend_on_order_partitions_workers_or_written_genes(experiment):
    counts, rng = experiment[0], np.random.default_rng(1)
    side = {
        "batches": {cell: f"batch{rng.integers(3)}" for cell in counts.index[5:]},
        "cell_features": pd.DataFrame({"cell": counts.index, "size": rng.normal(size=150)}),
        "gene_features": pd.DataFrame({"gene": counts.columns, "bulk": counts.sum().to_numpy()}),
    }
    result = impute(counts, **side)
    with dask.config.set({"cellpost.partition-entries": 600 * 17}):
        shuffled = impute(counts.sample(frac=1, random_state=0), workers=2, **side)

    assert len(shuffled.parts) > 1
    assert any("Fitted on 20" in note for note in result.manifest["notes"])
    assert_sound(result, counts)
    assert_same(result, shuffled)
    assert_same(impute(counts, genes=["g5", "g400", "g77"], **side), result)
    assert not np.array_equal(impute(counts, seed=1, **side).matrix("estimate"), result.matrix("estimate"))
    for name in side:
        fewer = {key: value for key, value in side.items() if key != name}
        assert not np.array_equal(impute(counts, **fewer).matrix("estimate"), result.matrix("estimate"))


def test_the_fitted_cells_of_a_divided_group_include_every_batch():
    batch = np.repeat([0, 1, 2], [900, 98, 2])
    fitted, *rest = bfimpute_plan.Roster(np.arange(1000) % 7, np.zeros(1000, int), batch).divide(100)[0]
    assert np.bincount(batch[fitted.ranks]).tolist() == [89, 10, 1]
    assert sorted(np.concatenate([share.ranks for share in (fitted, *rest)])) == list(range(1000))
    assert {len(share.ranks) for share in rest} == {100}


@pytest.mark.usefixtures("divided")
def test_a_resumed_run_redoes_only_unfinished_tasks(experiment, tmp_path, monkeypatch):
    counts, _, labels = experiment
    whole, write, written = impute(counts, labels=labels), bfimpute_tasks._write_rows, []

    def fail_once(location, *rest):
        written.append(location.name)
        if len(written) == 6:
            raise OSError("No space left on device")
        write(location, *rest)

    monkeypatch.setattr(bfimpute_tasks, "_write_rows", fail_once)
    with pytest.raises(OSError, match="No space"):
        impute(counts, tmp_path / "out", labels=labels)
    assert_same(impute(counts, tmp_path / "out", labels=labels), whole)
    assert len(written) == len(set(written)) + 1 == 10


def awkward():
    rng = np.random.default_rng(2)
    counts = rng.poisson(9, (12, 20)) * (rng.random((12, 20)) < 0.7)
    hollow = counts.copy()
    hollow[[0, 5]] = hollow[:, [0, 7]] = 0
    tiny = {f"c{cell}": label for cell, label in enumerate("abbccccccccc")}
    return {
        "one cell": (counts[:1], {}),
        "two cells": (counts[:2], {}),
        "one gene": (counts[:, :1], {}),
        "one cluster": (counts, {"clusters": 1}),
        "a cluster a cell": (hollow, {"clusters": 12}),
        "identical cells": (np.tile(counts[0], (30, 1)), {"clusters": 3}),
        "groups of one and two": (counts, {"labels": tiny}),
        "one labelled cell": (counts, {"labels": {"c3": "a"}}),
        "fewer cells and genes than the rank": (counts, {"rank": 256}),
        "rank one": (counts, {"rank": 1}),
        "empty cells and genes": (hollow, {}),
        "fractional": (counts * 7.3, {}),
        "huge": (counts * 700_000, {}),
        "normalised": (np.log1p(hollow), {"normalized": True}),
        "normalised, not logged": (counts * 4321.5, {"normalized": True, "rank": 32, "sweeps": 300}),
        "only burn-in given": (counts, {"sweeps": None, "burn_in": 310}),
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", awkward())
def test_awkward_input(case):
    counts, options = awkward()[case]
    result = impute(frame(counts), **options)
    assert_sound(result, counts)
    estimate = result.matrix("estimate")
    assert not estimate[:, ~counts.any(axis=0)].any()
    assert "normalized" in options or not estimate[~counts.any(axis=1)].any()
    assert estimate.max() <= 3 * counts.max()
    if "clusters" in options:
        assert len(set(result.cells["group"].to_pylist())) == options["clusters"]


def test_a_group_that_cannot_be_fitted_is_named():
    counts, options = awkward()["groups of one and two"]
    result = impute(frame(counts), **options)
    assert result.manifest["fit"]["convergence"][0] == {"group": "a", "cells": 1, "rhat": None}
    assert any("left as given: group 'a'" in warning for warning in result.manifest["warnings"])


@pytest.mark.parametrize(("sweeps", "warned"), [(2, True), (15, True), (300, False)])
def test_too_few_sweeps_are_reported(experiment, sweeps, warned):
    result = impute(experiment[0], sweeps=sweeps)
    assert_sound(result, experiment[0])
    assert any("Raise --sweeps" in warning for warning in result.manifest["warnings"]) == warned


@pytest.mark.parametrize("known", [0, 30, 150])
def test_the_cross_validation_runs_with_any_share_of_labels(experiment, known):
    counts, _, labels = experiment
    held_out = impute(counts, labels=dict(list(labels.items())[:known]) or None, validate=True).manifest["validation"]
    assert held_out["cells"] == 150
    assert abs(held_out["model"] - held_out["raw"]) > 0.01


def test_denoise_gives_the_estimates_of_a_run(experiment, monkeypatch):
    found, fit = {}, bfimpute.BfimputeModel.fit

    def fit_and_denoise(model, data):
        cells = data.load(0)
        order = np.argsort(cells.rank)
        found["estimate"] = model.denoise(cells.take(order), data, np.arange(600))[np.argsort(order)]
        return fit(model, data)

    monkeypatch.setattr(bfimpute.BfimputeModel, "fit", fit_and_denoise)
    np.testing.assert_array_equal(impute(experiment[0]).matrix("estimate"), found["estimate"])


def test_more_clusters_than_cells_are_refused():
    with pytest.raises(InputError, match="--clusters is 13, but there are only 12 cells"):
        impute(frame(awkward()["one cluster"][0]), clusters=13)
