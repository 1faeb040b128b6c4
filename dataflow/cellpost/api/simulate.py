"""Simulate an experiment whose truth is known."""

from __future__ import annotations

from math import inf, isfinite
from typing import Any, Literal

from cellpost.api.codebook import assumed_rates, design
from cellpost.graphs import simulate
from cellpost_io.errors import InputError
from cellpost_io.limits import check_limit
from cellpost_io.readers import read_codebook
from cellpost_io.simulation import Simulation
from cellpost_io.storage import Location, PathLike

_MOST_CELLS = 10**8
_MOST_MOLECULES = 10**7  # in one cell


def simulate_merfish(
    output: PathLike | None = None,
    *,
    cells: int = 1000,
    codebook: Any = None,
    genes: Any = None,
    types: int | None = None,
    mean: float | None = None,
    noise: float = 0.5,
    p0: float | None = None,
    p1: float | None = None,
    error_rates: Any = None,
    readouts: bool = False,
    format: Literal["parquet", "merscope"] = "parquet",
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
) -> Simulation:
    """Simulate MERFISH as Köster et al. (2019) did: flip the bits of every molecule, add noise, and call.

    Parameters
    ----------
    output
        A folder for `molecules.parquet`, `codebook.tsv`, `labels.csv` and `truth.parquet`.
    cells
        The number of cells.
    codebook, genes
        A codebook, or else the genes (names or a number; by default 130) to design an MHD4 code for.
    types
        Make a tissue of this many cell types, with markers, overdispersion and positions. By default every gene
        in every cell is Poisson with one mean, as in the paper.
    mean
        Molecules of a gene in a cell, on average: by default 25, or 2 in a tissue.
    noise
        All-zero words for each true molecule. They are misread like any other.
    p0, p1, error_rates
        The chances that a 0 reads as 1 and a 1 as 0, or a table of them by bit. By default 0.04 and 0.1.
    readouts
        Add the column `readout`: the bits as read.
    format
        With ``merscope``, write a region folder, which has totals in place of molecules.
    seed
        The same seed gives the same experiment.
    workers
        Threads that write the files.
    overwrite
        Replace an earlier simulation in `output`.

    Examples
    --------
    >>> experiment = simulate_merfish(cells=20, types=3)
    >>> experiment.molecules.column_names, experiment.matrix("truth").shape
    (['cell', 'feat', 'dist', 'cell_x', 'cell_y'], (20, 130))
    """
    mean = (25 if types is None else 2) if mean is None else mean
    _within(cells=(cells, 1, _MOST_CELLS), mean=(mean, 1e-6, inf), noise=(noise, 0, 100), seed=(seed, 0, inf))
    _within(types=(1 if types is None else types, 1, min(cells, 1000)))
    _one_of(format, "parquet", "merscope")
    if codebook is not None and genes is not None:
        raise InputError("--genes designs a codebook, and --codebook names one. Give only one of them.")
    if readouts and format == "merscope":
        raise InputError("A MERSCOPE folder holds totals, not readouts. Leave out --readouts or --format.")
    book = design(130 if genes is None else genes, seed=seed) if codebook is None else read_codebook(codebook)
    _within(mean=(mean, 0, _MOST_MOLECULES / len(book.genes) / (1 + noise)))
    rates = assumed_rates(book, p0, p1, error_rates)
    experiment = simulate.merfish(
        book, rates, cells=cells, mean=mean, types=types, noise=noise, readouts=readouts, seed=seed
    )
    if output is None:
        return experiment
    inputs = [codebook, genes, error_rates]
    return simulate.write(experiment, Location.of(output), format, inputs=inputs, workers=workers, overwrite=overwrite)


def simulate_scrna(
    output: PathLike | None = None,
    *,
    cells: int = 500,
    genes: int = 2000,
    groups: int = 5,
    depth: float | None = None,
    dropout: float | None = None,
    format: Literal["parquet", "10x"] = "parquet",
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
) -> Simulation:
    """Simulate scRNA-seq as Wen et al. (2021) did, with the Splat model. The truth is each entry's expected count.

    Parameters
    ----------
    output
        A folder for `counts.parquet`, `labels.csv` and `truth.parquet`.
    cells, genes, groups
        Their numbers. Groups are of equal size, and each changes 8% of the genes.
    depth
        A typical cell's total count before dropout. By default three for each gene, as in the paper.
    dropout
        Lose entries, half of them where the natural logarithm of the expected count is this. Splatter's default is 0.
    format
        With ``10x``, the counts are the folder `filtered_feature_bc_matrix`.
    seed
        The same seed gives the same experiment.
    workers
        Threads that write the files.
    overwrite
        Replace an earlier simulation in `output`.

    Examples
    --------
    >>> experiment = simulate_scrna(cells=30, genes=100, groups=2, dropout=0)
    >>> experiment.counts.column_names, experiment.matrix("raw").shape
    (['cell', 'gene', 'count'], (30, 100))
    """
    _within(cells=(cells, 1, _MOST_CELLS), genes=(genes, 1, inf), groups=(groups, 1, min(cells, 1000)))
    check_limit("genes", genes, "--genes")
    depth = 3 * genes if depth is None else depth
    _within(depth=(depth, 1, _MOST_MOLECULES), dropout=(dropout or 0, -20, 20), seed=(seed, 0, inf))
    _one_of(format, "parquet", "10x")
    experiment = simulate.scrna(cells=cells, genes=genes, groups=groups, depth=depth, dropout=dropout, seed=seed)
    if output is None:
        return experiment
    return simulate.write(experiment, Location.of(output), format, inputs=[], workers=workers, overwrite=overwrite)


def _within(**options: tuple[float, float, float]) -> None:
    for name, (value, low, high) in options.items():
        if not low <= value <= high:
            allowed = f"from {low:g} to {high:,.0f}" if isfinite(high) else f"of at least {low:g}"
            raise InputError(f"--{name} is {value:,}. Give a number {allowed}.")


def _one_of(format: str, *formats: str) -> None:
    if format not in formats:
        raise InputError(f"--format is {format!r}. Choose {' or '.join(formats)}.")
