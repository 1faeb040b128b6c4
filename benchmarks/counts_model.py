"""The accuracy figures of docs/counts.md.

    python benchmarks/counts_model.py DATA [--tables models splits accuracy coverage side sample] [--seeds 3]

DATA holds `zheng_pbmc_facs`, `cellbench_rnamix_celseq2` and `chu_celltype_subset`, each with `counts.parquet` and
`cells.parquet`, and `bulk.parquet` for the last. A figure is the mean over the seeds, then their range.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse, stats

import cellpost
from cellpost.graphs.models import counts as counts_graph
from cellpost.kernels import splat
from cellpost.kernels.held_out import Split

Rows = Iterator[tuple[str, dict[str, float]]]


def load(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    counts, cells = (pd.read_parquet(folder / f"{name}.parquet").set_index("cell") for name in ("counts", "cells"))
    return counts, cells.label


def impute(counts: pd.DataFrame | np.ndarray, **options) -> cellpost.Result:
    return cellpost.impute(counts, validate=False, workers=1, **options)


def logged(counts: pd.DataFrame | np.ndarray, total: float = 1e4) -> np.ndarray:
    counts = np.asarray(counts, float)
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * total)


def error_ratio(estimate: np.ndarray, raw: np.ndarray, truth: np.ndarray) -> float:
    return np.mean((estimate - truth) ** 2) / np.mean((raw - truth) ** 2)


def hold_out(counts: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Split]:
    """Nine tenths of the molecules, and the split that scores the rest."""
    train = pd.DataFrame(rng.binomial(counts, 0.9), counts.index, counts.columns)
    parts = (sparse.csr_array(part.to_numpy()) for part in (train, counts - train))
    return train, Split(np.arange(counts.shape[1]), *parts, reads=1, whole_entries=False)


def gain(estimate: np.ndarray, split: Split) -> float:
    return split.per_molecule(split.gains(estimate))[0]


def subset(counts: pd.DataFrame, cells: int, genes: int, rng: np.random.Generator) -> pd.DataFrame:
    counts = counts.sample(cells, random_state=rng)
    return counts[(counts > 0).sum().nlargest(genes).index]


def models(data: Path, rng: np.random.Generator) -> Rows:
    """Both models on UMI counts: 360 PBMCs, and 300 B cells with labels drawn at random."""
    pbmc, types = load(data / "zheng_pbmc_facs")
    train, split = hold_out(subset(pbmc, 360, 1200, rng), rng)
    alike, first = subset(pbmc[types == "CD19+ B"], 300, 1200, rng), rng.permutation(300) < 150
    for model in ("raw", "counts", "bfimpute"):
        estimate, labelled = train.to_numpy(), alike.to_numpy()
        if model != "raw":
            estimate = impute(train, model=model).matrix()
            labelled = impute(
                alike, model=model, labels=dict(zip(alike.index, first.astype(str), strict=True))
            ).matrix()
        p = stats.mannwhitneyu(logged(labelled)[first], logged(labelled)[~first]).pvalue
        figures = {"gain": gain(estimate, split), "total / raw": np.median(estimate.sum(axis=1) / train.sum(axis=1))}
        yield model, figures | {"false genes": (stats.false_discovery_control(p) <= 0.05).sum()}


def accuracy(data: Path, rng: np.random.Generator) -> Rows:
    """Replicate wells, half of which are pooled as the truth; and read counts against bulk samples."""
    counts, mixture = load(data / "cellbench_rnamix_celseq2")
    counts, given = counts.loc[:, counts.mean() >= 0.5], rng.random(len(counts)) < 0.5
    truth = logged(counts[~given].groupby(mixture[~given]).sum().loc[mixture[given]])
    yield "RNA mixtures", {"value": error_ratio(logged(impute(counts[given]).matrix()), logged(counts[given]), truth)}
    counts, types = load(data / "chu_celltype_subset")
    counts = counts.loc[:, (counts > 0).sum() >= 10]
    samples = pd.read_parquet(data / "chu_celltype_subset/bulk.parquet").set_index("sample")[counts.columns]
    bulk = pd.DataFrame(logged(samples, 1e6)).groupby(samples.index.str.split("_").str[0]).mean().loc[types]
    for name, values in (("raw", counts), ("estimate", impute(counts, seed=int(rng.integers(99))).matrix())):
        yield f"r with bulk, {name}", {"value": stats.pearsonr(logged(values, 1e6), bulk, axis=1).statistic.mean()}


def splits(data: Path, rng: np.random.Generator) -> Rows:
    """1,000 random halvings of 300 B cells, without labels: how often over six genes pass a rank test at FDR 5%."""
    pbmc, types = load(data / "zheng_pbmc_facs")
    alike = subset(pbmc[types == "CD19+ B"], 300, 1200, rng)
    halves = rng.permuted(np.tile(np.arange(300) < 150, (1000, 1)), axis=1)
    for name, values in (("raw", alike), ("estimate", impute(alike).matrix())):
        z = halves @ stats.zscore(stats.rankdata(logged(values), axis=0)) / np.sqrt(150 * 150 / 299)
        found = (stats.false_discovery_control(2 * stats.norm.sf(abs(z)), axis=1) <= 0.05).sum(axis=1)
        yield name, {"share": (found > 6).mean()}


def coverage(_: Path, rng: np.random.Generator) -> Rows:
    """Splat simulations, whose expected counts are known."""
    cases = {
        "one type, 1,000 x 2,000": (1000, 2000, 1, 6000, None),
        "five types, 1,000 x 2,000": (1000, 2000, 5, 6000, None),
        "one type, 8 x 2,000": (8, 2000, 1, 6000, None),
        "three types, 30 x 2,000": (30, 2000, 3, 6000, None),
        "five types, 500 x 20,000, dropout": (500, 20_000, 5, np.exp(11), 3),
    }
    for name, (cells, genes, groups, depth, dropout) in cases.items():
        population = splat.draw_population(genes, groups, rng)
        counts, truth = splat.draw_cells(population, np.arange(cells) % groups, rng, depth=depth, dropout=dropout)
        estimate, lower, upper = map(impute(counts).matrix, ("estimate", "lower", "upper"))
        covered = ((lower <= truth) & (truth <= upper))[:, truth.mean(axis=0) >= 0.2].mean()
        yield name, {"error / raw": error_ratio(*map(np.log1p, (estimate, counts, truth))), "coverage": covered}


def side(data: Path, rng: np.random.Generator) -> Rows:
    """40 PBMCs. The bulk samples pool the other cells by type. The molecules scored here are hidden from the trial."""
    pbmc, types = load(data / "zheng_pbmc_facs")
    train, split = hold_out(subset(pbmc, 40, 3000, rng), rng)
    bulk = pbmc.drop(train.index)[train.columns].groupby(types).sum().T.rename_axis("gene").reset_index()
    labels = types[train.index]
    cases = {
        "none": {},
        "bulk samples": {"gene_features": bulk},
        "bulk samples, genes shuffled": {"gene_features": bulk.assign(gene=rng.permutation(bulk.gene))},
        "true labels": {"labels": labels.to_dict()},
        "shuffled labels": {"labels": dict(zip(labels.index, rng.permutation(labels), strict=True))},
    }
    for name, options in cases.items():
        result = impute(train, **options)
        used = any(verdict["used"] for verdict in result.manifest["fit"]["side_information"].values())
        yield name, {"gain": gain(result.matrix(), split), "used": used}


def sample(data: Path, rng: np.random.Generator) -> Rows:
    """All 3,774 PBMCs, with the genes learned from all of them or from a sample."""
    pbmc, _ = load(data / "zheng_pbmc_facs")
    train, split = hold_out(pbmc.loc[:, (pbmc > 0).sum() >= 20], rng)
    for cells in (len(train), len(train) // 2, len(train) // 5):
        with patch.object(counts_graph, "SAMPLE_CELLS", (cells, cells)):
            yield f"{cells:,} cells", {"gain": gain(impute(train).matrix(), split)}


def main() -> None:
    tables = {table.__name__: table for table in (models, splits, accuracy, coverage, side, sample)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.tables:
        rows = defaultdict(list)
        for seed in range(args.seeds):
            for row, figures in tables[name](args.data, np.random.default_rng(seed)):
                rows[row].append(figures)
        print(f"\n{tables[name].__doc__}")
        for row, seeds in rows.items():
            columns = pd.DataFrame(seeds, dtype=float).items()
            print(f"  {row}:", "; ".join(f"{k} {v.mean():.4g} ({v.min():.4g} to {v.max():.4g})" for k, v in columns))


if __name__ == "__main__":
    main()
