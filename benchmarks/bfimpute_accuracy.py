"""How close `bfimpute` is to the R package, to a longer chain, and, on a divided group, to the undivided run.

    python benchmarks/bfimpute_accuracy.py DATA

DATA holds `bfimpute_reference/`: `counts.parquet`, `cells.parquet` and the R package's `imputed.parquet`.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import cellpost
from cellpost.graphs.models import bfimpute
from cellpost.kernels import splat


def impute(counts: pd.DataFrame, **options) -> cellpost.Result:
    return cellpost.impute(counts, model="bfimpute", validate=False, workers=1, **options)


def logged(estimate: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.log10(estimate / counts.sum(axis=1, keepdims=True) * 1e6 + 1.01)


def rms(differences: np.ndarray) -> str:
    return f"{np.sqrt(np.mean(differences**2)):.3f}"


def parity(folder: Path) -> None:
    counts, theirs = (pd.read_parquet(folder / f"{name}.parquet").set_index("cell") for name in ("counts", "imputed"))
    raw, labels = counts.to_numpy(), folder / "cells.parquet"
    ours = logged(impute(counts, labels=labels).matrix("estimate"), raw)
    others = {
        "The R package": theirs.to_numpy(),
        "Another seed": impute(counts, labels=labels, seed=1).matrix("estimate"),
        "1,500 sweeps": impute(counts, labels=labels, seed=2, sweeps=1500).matrix("estimate"),
    }
    print("| Compared with | Entries with the same dropout call | RMSE of imputed entries |\n|---|--:|--:|")
    for name, other in others.items():
        changed, they_changed = (~np.isclose(m, logged(raw, raw), atol=1e-4) for m in (ours, logged(other, raw)))
        print(f"| {name} | {np.mean(changed == they_changed):.2%} | {rms((ours - logged(other, raw))[changed])} |")


def division(cells: int = 3000, genes: int = 1000) -> None:
    """Three types as one group, so that the factors have something to learn. 10% of the non-zeros are masked."""
    rng = np.random.default_rng(0)
    population = splat.draw_population(genes, 3, rng)
    whole, _ = splat.draw_cells(population, np.arange(cells) % 3, rng, depth=30 * genes, dropout=1)
    masked = (whole > 0) & (rng.random(whole.shape) < 0.1)
    raw = whole * ~masked
    counts, undivided = pd.DataFrame(raw).rename(index=str, columns=str), None
    print("\n| Cells fitted | Same dropout call | RMSE to undivided | RMSE of masked entries | Coverage |")
    print("|---|--:|--:|--:|--:|")
    for seed, fitted in enumerate((cells, cells, 1500, 500)):
        with patch.object(bfimpute, "TASK_CELLS", (fitted, fitted)):
            result = impute(counts, clusters=1, seed=seed)
        estimate, lower, upper, imputed = (result.matrix(name) for name in ("estimate", "lower", "upper", "imputed"))
        undivided = undivided or (estimate, imputed)
        figures = (
            f"{np.mean(imputed == undivided[1]):.2%}",
            rms((logged(estimate, raw) - logged(undivided[0], raw))[imputed & undivided[1]]),
            rms((logged(estimate, raw) - logged(whole, raw))[masked]),
            f"{np.mean(((lower <= whole) & (whole <= upper))[masked]):.1%}",
        )
        print(f"| {fitted:,} of {cells:,}, seed {seed} |", " | ".join(figures), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parity(parser.parse_args().data / "bfimpute_reference")
    division()
