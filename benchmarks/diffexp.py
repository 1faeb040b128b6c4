"""Accuracy of diffexp: `python benchmarks/diffexp.py [DATA]`.

DATA holds a folder for each real scRNA-seq data set, with its counts in `counts.parquet`.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import cellpost
from cellpost.api.codebook import design
from cellpost.kernels.merfish.simulate import Microscope

RUNS = 10
REAL = "zheng_pbmc_facs", "chu_celltype_subset", "tang_zebrafish"


def labels(cells, sizes):
    return pa.table({"cell": cells, "label": np.repeat(["a", "b"], sizes)})


def simulated(book, sizes, rng):
    """Tested and true log2 fold changes, with a fifth of the genes changed threefold to eightfold."""
    genes, cells = (~book.blank).sum(), [f"c{i}" for i in range(sum(sizes))]
    log2fc = rng.choice([-1, 0, 1], genes, p=[0.1, 0.8, 0.1]) * rng.uniform(np.log2(3), 3, genes)
    means = rng.lognormal(1, 1, genes) * 2 ** np.outer(np.repeat([0.5, -0.5], sizes), log2fc)
    truth = np.pad(rng.poisson(rng.gamma(2, means / 2)), ((0, 0), (0, book.blank.sum())))
    calls = Microscope(book.words, 0.04, 0.1).read(truth, truth.sum(1) // 2, rng).counts(truth.shape)
    data = pa.table({"cell": cells, **dict(zip(book.genes, calls.T, strict=True))})
    result = cellpost.quantify(data, codebook=book, p0=0.04, p1=0.1)
    table = cellpost.diffexp(result, groups=labels(cells, sizes)).sort_by("gene")
    return np.stack([log2fc, *(table[name] for name in ("log2fc", "lower", "upper", "fdr"))])


def merfish(rng):
    print(
        "| Code | Cells | Estimated / true log2fc | Coverage | Power | False among found |\n|---|---|---|---|---|---|"
    )
    for name, book in {"MHD4": design(130), "MHD2": design(300, bits=11, distance=2)}.items():
        for sizes in (5, 5), (40, 40), (20, 1000), (1000, 1000):
            truth, estimate, lower, upper, fdr = np.hstack([simulated(book, sizes, rng) for _ in range(RUNS)])
            changed, found = truth != 0, fdr <= 0.05
            shares = (lower <= truth) & (truth <= upper), found[changed], ~changed[found]
            figures = " | ".join(f"{share.sum() / max(len(share), 1):.1%}" for share in shares)
            ratio = np.mean(estimate[changed] / truth[changed])
            print(f"| {name} | {sizes[0]:,} and {sizes[1]:,} | {ratio:.2f} | {figures} |", flush=True)


def random_groups(folder, rng):
    """Nothing differs between groups that are drawn at random, so every finding is false."""
    print("\n| Data | Cells by genes | Halves | 20 and the rest | 3 and 3 |\n|---|---|---|---|---|")
    for name in REAL:
        result = cellpost.impute(folder / name / "counts.parquet", rank=2, sweeps=10, burn_in=2)
        cells, figures = result.cells["cell"].to_pylist(), []
        for sizes in (len(cells) // 2,) * 2, (20, len(cells) - 20), (3, 3):
            tables = [
                cellpost.diffexp(result, groups=labels(rng.permutation(cells)[: sum(sizes)], sizes)) for _ in range(3)
            ]
            figures.append(", ".join(str((np.asarray(table["fdr"]) <= 0.05).sum()) for table in tables))
        print(f"| {name} | {len(cells):,} by {result.shape[1]:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    merfish(np.random.default_rng(0))
    if len(sys.argv) > 1:
        random_groups(Path(sys.argv[1]), np.random.default_rng(0))
