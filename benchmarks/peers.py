"""Imputation beside the fastest peers that install from PyPI, and the cost of a MERFISH cell. CPU on one thread.

python benchmarks/peers.py
"""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

import cellpost
from cellpost.graphs.cluster import one_blas_thread
from cellpost.kernels.bfimpute.chain import Chain


def cpu(call: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times)


def simulated(cells: int, genes: int, **options: float) -> np.ndarray:
    counts = cellpost.simulate_scrna(cells=cells, genes=genes, seed=7, **options).matrix("raw")
    return counts[:, (counts > 0).sum(axis=0) >= 2]


def sweep(cells: int, genes: int) -> None:
    """Both samplers get the same observed entries and rank 32."""
    import smurff

    counts = simulated(cells, genes, groups=1, dropout=0.5)
    values = np.where(counts > 0, np.log10(counts / counts.sum(axis=1, keepdims=True) * 1e6 + 1.01), 0)
    theirs = smurff.TrainSession(priors=["normal"] * 2, num_latent=32, num_threads=1, burnin=99, nsamples=1, verbose=0)
    theirs.setTrain(sparse.csr_matrix(values.T, dtype=float), smurff.AdaptiveNoise(1.0, 10.0), True)
    theirs.init()
    none = {
        name: np.zeros((size, 0), np.float32)
        for name, size in zip(("cell_features", "gene_features"), values.shape, strict=True)
    }
    ours = Chain(values.astype(np.float32), counts > 0, rank=32, rng=np.random.default_rng(0), **none)
    report(f"Gibbs sweep, {cells:,} x {genes:,}", cpu(ours.sweep, 15), "SMURFF", cpu(theirs.step, 7))


def whole(cells: int, genes: int) -> None:
    """MAGIC's time is only its call, in memory; ours includes intervals, validation and writing the result."""
    import magic

    counts = simulated(cells, genes, depth=genes / 2)
    scaled = np.sqrt(counts / counts.sum(axis=1, keepdims=True) * np.median(counts.sum(axis=1)))
    theirs = cpu(lambda: magic.MAGIC(verbose=0, random_state=0).fit_transform(scaled, genes="all_genes"))
    report(f"impute, {cells:,} x {genes:,}", cpu(lambda: cellpost.impute(counts, workers=1)), "MAGIC", theirs)


def merfish_cell(cells: int, **code: int) -> None:
    """MERFISHtools is on neither PyPI nor conda-forge, so docs/benchmarks.md quotes recorded figures for it."""
    run = cellpost.simulate_merfish(cells=cells, codebook=cellpost.codebook(**code).table, types=7, mean=1.7)
    for model in ("published", "calibrated"):
        options = {"codebook": run.codebook, "model": model, "p0": 0.04, "p1": 0.1, "workers": 1}
        seconds = cpu(partial(cellpost.quantify, run.molecules, **options), 3)
        print(f"{model}, {len(run.codebook):,} words: {seconds / cells * 1e3:.3f} ms a cell", flush=True)


def report(name: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{name:32}{ours:9.3f}   {peer:7}{theirs:9.3f}{theirs / ours:8.2f} times as fast", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with one_blas_thread():
        for shape in ((150, 15_000), (3000, 4000)):
            sweep(*shape)
        cellpost.impute(simulated(50, 100))  # loads the kernels
        for shape in ((400, 2000), (4000, 12_000), (20_000, 3000)):
            whole(*shape)
        merfish_cell(40_000, genes=130, blanks=10)
        merfish_cell(5000, genes=985, blanks=16, bits=14, distance=2)
