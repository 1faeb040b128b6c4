"""The files of a simulation. `labels.csv` is written last, so a folder without it is unfinished."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from cellpost_io.errors import InputError
from cellpost_io.exports.codebook import check_names, plain_table, wide_table
from cellpost_io.exports.table import refuse_replacing, write_table
from cellpost_io.exports.tenx import write_tenx
from cellpost_io.exports.text import write_matrix
from cellpost_io.simulation import Batch, Simulation
from cellpost_io.storage import Location

_LABELS, _TRUTH = "labels.csv", "truth.parquet"
_MOLECULES, _COUNTS, _CODEBOOK = "molecules.parquet", "counts.parquet", "codebook.tsv"
_BY_GENE, _METADATA, _WIDE_CODEBOOK = "cell_by_gene.csv", "cell_metadata.csv", "codebook_0_simulated.csv"
_MERSCOPE = {"cell": "EntityID", "x": "center_x", "y": "center_y"}
_TENX = "filtered_feature_bc_matrix"
_OWN = _LABELS, _TRUTH, _MOLECULES, _COUNTS, _CODEBOOK, _BY_GENE, _METADATA, _WIDE_CODEBOOK, _TENX
_INSIDE = re.compile(r"part-\d+\.parquet|(matrix\.mtx|features\.tsv|barcodes\.tsv)\.gz|\.cellpost-.*")


class SimulationFiles:
    """Writes an experiment as ``parquet``, ``merscope`` or ``10x``."""

    def __init__(self, experiment: Simulation, folder: Location, format: str) -> None:
        self.experiment, self.folder, self.format = experiment, folder, format
        if experiment.book is not None:
            check_names(experiment.book, folder / _CODEBOOK)
        plain = _COUNTS if experiment.book is None else _MOLECULES
        self.input = {"parquet": folder / plain, "merscope": folder, "10x": folder / _TENX}[format]

    def clear(self, inputs: Iterable[Any], *, overwrite: bool) -> None:
        """Remove an earlier simulation of any format, so that two never mix, and nothing else."""
        if self.folder.info().is_file:
            raise InputError(f"{self.folder} is a file, and a simulation is a folder. Choose another output.")
        present = [self.folder / name for name in _OWN if (self.folder / name).exists()]
        for file in present:
            # The truth is written first. Without it, files with these names are somebody's real data.
            if self.folder / _TRUTH not in present:
                raise InputError(f"{file} is not from a simulation, and would be lost. Choose another output.")
            refuse_replacing(file, inputs, overwrite=overwrite)
            for inner in file.files(recursive=True) if file.is_folder() else ():
                if not _INSIDE.fullmatch(inner.name):
                    raise InputError(f"{inner} is not from a simulation, and would be lost. Choose another output.")
        for file in sorted(present, key=lambda file: file.name == _TRUTH):
            file.delete()

    def write_batch(self, index: int) -> None:
        """Write one batch's part of the Parquet files."""
        batch = self._drawn(index)
        self._write_part(self.input, batch.counts() if batch.molecules is None else batch.molecules, index)

    def write_vendor(self) -> None:
        """Write the counts as an instrument's software does: in one file, batch after batch."""
        experiment = self.experiment
        blocks = ((batch.cells, batch.raw) for batch in map(self._drawn, range(len(experiment.batches))))
        if experiment.book is None:
            write_tenx(self.input, pa.array(experiment.genes, pa.string()), blocks)
            return
        write_matrix(self.folder / _BY_GENE, pa.array(experiment.book.genes, pa.string()), blocks, separator=",")
        cells = experiment.cells.drop_columns("label")
        write_table(self.folder / _METADATA, cells.rename_columns([_MERSCOPE[name] for name in cells.column_names]))

    def finish(self) -> None:
        book = self.experiment.book
        if book is not None and self.format == "merscope":
            write_table(self.folder / _WIDE_CODEBOOK, wide_table(book))
        elif book is not None:
            write_table(self.folder / _CODEBOOK, plain_table(book))
        write_table(self.folder / _LABELS, self.experiment.labels)

    def _drawn(self, index: int) -> Batch:
        batch = self.experiment.batches[index]()
        self._write_part(self.folder / _TRUTH, batch.truth_table(), index)
        return batch

    def _write_part(self, file: Location, table: pa.Table, index: int) -> None:
        """A table of several batches is a folder of parts under the same name."""
        write_table(file if len(self.experiment.batches) == 1 else file / f"part-{index:05}.parquet", table)
