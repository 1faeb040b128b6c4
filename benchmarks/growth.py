"""How time and memory grow with ten times the input, through the command line on two threads.

    python benchmarks/growth.py [merfish|shuffled|counts|bfimpute ...]

`merfish` also times diffexp and report on its million cells. `shuffled` has 10 and 100 million molecules in random
order. Imputation has 2,000 genes, and for `bfimpute` all cells are one group.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import Cost, command

import cellpost


def merfish(folder: Path, scale: int) -> Iterator[tuple[str, Cost]]:
    run = cellpost.simulate_merfish(folder / "in", cells=100_000 * scale, types=8, mean=1.5)
    yield (
        f"{100_000 * scale:,} cells",
        command("quantify", run.input, "--codebook", folder / "in/codebook.tsv", *output(folder)),
    )
    if scale > 1:
        groups = "--groups", folder / "in/labels.csv"
        yield "  diffexp", command("diffexp", folder / "out", *groups, "-o", folder / "tested.parquet", "--workers", 2)
        yield "  report", command("report", folder / "out")


def shuffled(folder: Path, scale: int) -> Iterator[tuple[str, Cost]]:
    run = cellpost.simulate_merfish(folder / "in", cells=2000, types=8)
    calls, rng = run.molecules, np.random.default_rng(0)
    cell = np.asarray(calls["cell"].combine_chunks().indices)
    copies = 10_000_000 * scale // len(calls)
    names, pool = pa.array([f"cell{i}" for i in range(2000 * copies)]), calls.select(["feat", "dist"]).combine_chunks()
    (folder / "molecules").mkdir()
    for part in range(5 * scale):
        picks = rng.integers(len(calls), size=2_000_000)
        cells = names.take(cell[picks] + 2000 * rng.integers(copies, size=len(picks)))
        pq.write_table(pool.take(picks).append_column("cell", cells), folder / f"molecules/{part:03}.parquet")
    options = "--codebook", folder / "in/codebook.tsv", *output(folder)
    yield f"{10 * scale} million molecules", command("quantify", folder / "molecules", *options)


def imputation(model: str, folder: Path, scale: int) -> Iterator[tuple[str, Cost]]:
    run = cellpost.simulate_scrna(folder / "in", cells=10_000 * scale, genes=2000, depth=3000, dropout=-1)
    groups = ["--clusters", 1] if model == "bfimpute" else []
    yield f"{10_000 * scale:,} cells", command("impute", run.input, "--model", model, *groups, *output(folder))


def output(folder: Path) -> list[object]:
    return ["-o", folder / "out", "--workers", 2]


CASES: dict[str, Callable[[Path, int], Iterator[tuple[str, Cost]]]] = {
    "merfish": merfish,
    "shuffled": shuffled,
    "counts": partial(imputation, "counts"),
    "bfimpute": partial(imputation, "bfimpute"),
}

if __name__ == "__main__":
    print(f"{'':36}{'wall s':>8}{'CPU s':>8}{'MB':>7}")
    for name in sys.argv[1:] or CASES:
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                for size, cost in CASES[name](Path(scratch), scale):
                    print(f"{name:10}{size:26}{cost.wall:8.1f}{cost.cpu:8.1f}{cost.megabytes:7.0f}", flush=True)
