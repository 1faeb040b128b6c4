"""The evaluation of Wen et al. 2021, for raw counts, both imputation models and MAGIC.

    python benchmarks/imputation_paper.py DATA [--methods raw magic ...] [--figures FILE.json]

DATA holds the folders named in `REAL`, each with `counts.parquet` and `cells.parquet`, and `bulk.parquet` for Chu
et al. Figures already in FILE.json are kept, so methods can run one at a time and in different environments.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import PCA

import cellpost
from cellpost.kernels import splat

METHODS = ("raw", "magic", "magic-linear", "bfimpute", "counts")
TAKE_LABELS = ("bfimpute", "counts")
REAL = {"Chu": "chu_celltype_subset", "Tang": "tang_zebrafish", "Zheng": "zheng_pbmc_facs", "Deng": "deng_subset"}
CELLS_PER_TYPE = 100
CLUSTERING = ["ARI", "Jaccard", "NMI", "purity", "ARI, 10 PCs", "r within", "r between"]
TABLES = {
    "Cell types": CLUSTERING,
    "Agreement with bulk": ["r with bulk", "AUC, fold change", "AUC, t test"],
    "Pseudotime": ["Spearman", "Kendall"],
}


@dataclass
class Case:
    name: str
    counts: np.ndarray
    types: np.ndarray
    seed: int = 0
    simulated: bool = False
    bulk: pd.DataFrame | None = None
    stage: np.ndarray | None = None


def simulations(seeds: int) -> Iterator[Case]:
    """The paper's: 20,000 genes and 100 cells a group, with dropout."""
    for groups in range(5, 9):
        for seed in range(seeds):
            rng, types = np.random.default_rng([groups, seed]), np.arange(100 * groups) % groups
            population = splat.draw_population(20_000, groups, rng)
            counts, _ = splat.draw_cells(population, types, rng, depth=np.exp(11), dropout=3)
            yield Case(f"Splat, {groups} groups", counts, types, seed, simulated=True)


def real(data: Path) -> Iterator[Case]:
    """Up to `CELLS_PER_TYPE` cells of each type, and the genes seen in at least five of them."""
    for name, folder in REAL.items():
        cells = pd.read_parquet(data / folder / "cells.parquet")
        cells = cells.sample(frac=1, random_state=0).groupby("label").head(CELLS_PER_TYPE).sort_index()
        counts = pd.read_parquet(data / folder / "counts.parquet").set_index("cell").loc[cells.cell]
        counts = counts.loc[:, (counts > 0).sum() >= 5]
        case = Case(name, counts.to_numpy(), cells.label.to_numpy())
        if (bulk := data / folder / "bulk.parquet").exists():
            case.bulk = pd.read_parquet(bulk).set_index("sample")[counts.columns]
        if "stage_order" in cells:
            case.stage = cells.stage_order.to_numpy()
        yield case


def impute(method: str, case: Case, labelled: bool) -> np.ndarray:
    """Estimates on the scale of counts. Without labels, Bfimpute is told the number of types, as in the paper."""
    if method == "raw":
        return case.counts
    if method.startswith("magic"):
        import magic

        power, totals = 1 if method == "magic-linear" else 2, case.counts.sum(axis=1, keepdims=True)
        scaled = (case.counts / totals * np.median(totals)) ** (1 / power)
        smooth = magic.MAGIC(random_state=case.seed, verbose=0).fit_transform(scaled)
        return smooth.clip(0) ** power * totals / np.median(totals)
    counts = pd.DataFrame(case.counts).rename(index=str, columns=str)
    groups = {}
    if labelled:
        groups = {"labels": dict(zip(counts.index, case.types, strict=True))}
    elif method == "bfimpute":
        groups = {"clusters": len(set(case.types))}
    return cellpost.impute(counts, model=method, seed=case.seed, validate=False, workers=1, **groups).matrix("estimate")


def logged(counts: np.ndarray, total: float) -> np.ndarray:
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * total)


def cell_types(estimate: np.ndarray, components: np.ndarray, types: np.ndarray) -> list[float]:
    """Spectral clustering of the first two components against the types, and correlations between cells."""
    spectral = SpectralClustering(len(set(types)), affinity="nearest_neighbors", random_state=0)
    found, finer = (spectral.fit_predict(components[:, :count]) for count in (2, 10))
    pairs = metrics.pair_confusion_matrix(types, found)
    r, same = np.corrcoef(np.log10(estimate + 1.0)), types[:, None] == types
    return [
        metrics.adjusted_rand_score(types, found),
        pairs[1, 1] / (pairs.sum() - pairs[0, 0]),
        metrics.normalized_mutual_info_score(types, found),
        metrics.cluster.contingency_matrix(types, found).max(axis=0).sum() / len(types),
        metrics.adjusted_rand_score(types, finer),
        r[np.triu(same, 1)].mean(),
        r[~same].mean(),
    ]


def bulk_agreement(estimate: np.ndarray, types: np.ndarray, samples: pd.DataFrame) -> list[float]:
    """Each cell against its type's bulk profile, and the genes that differ twofold between H1 and DEC in bulk."""
    bulk = pd.DataFrame(logged(samples.to_numpy(), 1e6)).groupby(samples.index.str.split("_").str[0]).mean()
    cells = logged(estimate, 1e6)
    differs, first, second = (
        abs(bulk.loc["H1"] - bulk.loc["DEC"]) > np.log(2),
        cells[types == "H1"],
        cells[types == "DEC"],
    )
    t = np.nan_to_num(stats.ttest_ind(first, second, equal_var=False).statistic)
    return [
        stats.pearsonr(cells, bulk.loc[types].to_numpy(), axis=1).statistic.mean(),
        metrics.roc_auc_score(differs, abs(first.mean(axis=0) - second.mean(axis=0))),
        metrics.roc_auc_score(differs, abs(t)),
    ]


def score(estimate: np.ndarray, case: Case) -> dict[str, float]:
    components = PCA(10, random_state=0).fit_transform(logged(estimate, 1e4))
    found = {}
    if case.stage is None:
        found["Cell types"] = cell_types(estimate, components, case.types)
    else:
        found["Pseudotime"] = [
            abs(f(components[:, 0], case.stage).statistic) for f in (stats.spearmanr, stats.kendalltau)
        ]
    if case.bulk is not None:
        found["Agreement with bulk"] = bulk_agreement(estimate, case.types, case.bulk)
    return {name: float(x) for table, values in found.items() for name, x in zip(TABLES[table], values, strict=True)}


def report(rows: list[dict]) -> None:
    """Markdown tables of means over seeds. Runs given the labels are kept apart: their scores are circular."""
    figures = pd.DataFrame(rows).astype({"method": pd.CategoricalDtype(METHODS)})
    for labelled, runs in figures.groupby("labelled"):
        for title, columns in TABLES.items():
            print(f"\n### {title}, {'with' if labelled else 'without'} labels\n")
            print("| Data | Method |", " | ".join(columns), "|\n|---|---|" + "--:|" * len(columns))
            for (data, method), seeds in runs.dropna(subset=columns).groupby(["data", "method"], observed=True):
                values = [f"{seeds[name].mean():.2f}" for name in columns]
                values[0] += f" ± {seeds[columns[0]].std():.2f}" if len(seeds) > 1 else ""
                print(f"| {data} | {method} |", " | ".join(values), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS, help="none: only print saved figures")
    parser.add_argument("--seeds", type=int, default=3, help="of each simulation")
    parser.add_argument("--figures", type=Path, help="a file that keeps the figures between runs")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Graph is not fully connected")  # which is what separate types give
    saved = json.loads(args.figures.read_text()) if args.figures and args.figures.exists() else {}
    for cases in (real(args.data), simulations(args.seeds)) if args.methods else ():
        for case in cases:
            for method in args.methods:
                for labelled in (False, True) if method in TAKE_LABELS and not case.simulated else (False,):
                    run = {"data": case.name, "seed": case.seed, "method": method, "labelled": labelled}
                    print(run, file=sys.stderr)
                    saved[str(run)] = run | score(impute(method, case, labelled), case)
                    if args.figures:
                        args.figures.write_text(json.dumps(saved, indent=1))
    report(list(saved.values()))


if __name__ == "__main__":
    main()
