"""Simulations in batches of cells. Each batch has its own random stream, so any may be drawn at any time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask.config
import numpy as np
import pyarrow as pa
from dask.delayed import delayed
from numpy.typing import NDArray

from cellpost.graphs.cluster import execution
from cellpost.graphs.compute import compute
from cellpost.kernels import splat
from cellpost.kernels.merfish.simulate import Microscope, draw_counts, draw_tissue
from cellpost_io.counts import Codebook, bit_strings
from cellpost_io.exports.codebook import numbered
from cellpost_io.exports.simulation import SimulationFiles
from cellpost_io.simulation import Batch, Simulation, coded
from cellpost_io.storage import Location

_BATCH = 2**22  # molecules, or entries of the count matrix


def merfish(
    book: Codebook,
    rates: NDArray[Any],
    *,
    cells: int,
    mean: float,
    types: int | None,
    noise: float,
    readouts: bool,
    seed: int,
) -> Simulation:
    """The paper's experiment or, given a number of cell types, a tissue."""
    genes = [gene for gene, blank in zip(book.genes, book.blank, strict=True) if not blank]
    if types is None:
        profiles, kinds, places = np.full((1, len(genes)), mean), np.zeros(cells, np.intp), {}
    else:
        tissue = draw_tissue(cells, len(genes), types, mean, np.random.default_rng(seed))
        profiles, kinds, places = tissue.profiles, tissue.types, dict(zip("xy", tissue.positions.T, strict=True))
    table = _cell_table(kinds, numbered("type", len(profiles)), places)
    microscope, words = Microscope(book.words, rates[0], rates[1]), pa.array(book.genes, pa.string())

    def draw(rows: slice) -> Batch:
        rng, names = _stream(seed, rows), _names(table, rows)
        truth = np.zeros((len(names), len(words)), np.int32)
        truth[:, ~book.blank] = draw_counts(profiles[kinds[rows]], rng, vary=types is not None)
        calls = microscope.read(truth, truth.sum(axis=1) * noise, rng)
        columns = {
            "cell": coded(calls.cell, names),
            "feat": coded(calls.word, words),
            "dist": pa.array((calls.corrected_bit >= 0).view(np.int8)),
        }
        if readouts:
            codes, distinct = calls.readouts(book.words)
            columns["readout"] = coded(codes, bit_strings(distinct))
        columns |= {f"cell_{axis}": pa.array(values[rows][calls.cell]) for axis, values in places.items()}
        return Batch(names, words, calls.counts(truth.shape), truth, ~book.blank, pa.table(columns))

    size = max(len(words), len(genes) * mean * (1 + noise))
    return Simulation(table, genes, [partial(draw, rows) for rows in _batches(cells, size)], book)


def scrna(*, cells: int, genes: int, groups: int, depth: float, dropout: float | None, seed: int) -> Simulation:
    """Splat, with groups of equal size."""
    rng = np.random.default_rng(seed)
    population = splat.draw_population(genes, groups, rng)
    kinds, gene_names = rng.permutation(cells) % groups, numbered("Gene", genes)
    table = _cell_table(kinds, numbered("group", groups), {})

    def draw(rows: slice) -> Batch:
        raw, truth = splat.draw_cells(population, kinds[rows], _stream(seed, rows), depth=depth, dropout=dropout)
        return Batch(_names(table, rows), pa.array(gene_names, pa.string()), raw, truth, np.ones(genes, bool))

    return Simulation(table, gene_names, [partial(draw, rows) for rows in _batches(cells, genes)])


def write(
    experiment: Simulation, folder: Location, format: str, *, inputs: list[Any], workers: int | None, overwrite: bool
) -> Simulation:
    """Draw and write the batches on threads, so that only a few are in memory at once."""
    files = SimulationFiles(experiment, folder, format)
    # Batches are closures over one table of cells, which is not worth sending to a cluster.
    with dask.config.set(scheduler="threads"), execution(workers=workers):
        files.clear(inputs, overwrite=overwrite)
        if format == "parquet":
            steps = [delayed(files.write_batch)(index) for index in range(len(experiment.batches))]
        else:
            steps = [delayed(files.write_vendor)()]
        compute(steps, "Simulating", steps)
        files.finish()
    return replace(experiment, input=files.input)


def _cell_table(kinds: NDArray[Any], labels: list[str], places: dict[str, NDArray[Any]]) -> pa.Table:
    columns = {"cell": numbered("cell", len(kinds)), "label": pa.array(labels).take(kinds)}
    return pa.table(columns | places)


def _names(cells: pa.Table, rows: slice) -> pa.Array:
    return pa.concat_arrays(cells["cell"][rows].chunks)


def _stream(seed: int, rows: slice) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[rows.start]))


def _batches(cells: int, size_of_cell: float) -> Iterator[slice]:
    step = max(int(_BATCH / size_of_cell), 1)
    return (slice(start, start + step) for start in range(0, cells, step))
