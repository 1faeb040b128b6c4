"""Any input as a partitioned Parquet data set."""

import re
from typing import Any, Unpack

from cellpost.api.inputs import open_merfish, split
from cellpost.api.job import partitioned
from cellpost.graphs.convert import write
from cellpost.graphs.inputs import Inputs
from cellpost.options import JobOptions
from cellpost_io import readers
from cellpost_io.errors import InputError
from cellpost_io.readers.converted import MANIFEST
from cellpost_io.storage import SCRATCH_PREFIX, Location, PathLike

_WORKING = re.compile(rf"_cellpost-\w+/.*|(counts/)?{re.escape(SCRATCH_PREFIX)}.*|counts/part-\d+\.parquet")
_TABLES = (MANIFEST, "cells.parquet", "genes.parquet", "readouts.parquet")


def convert(
    data: Any,
    output: PathLike,
    *,
    codebook: Any = None,
    blanks: str | None = None,
    overwrite: bool = False,
    **options: Unpack[JobOptions],
) -> tuple[int, int]:
    """Write any input as long counts in Parquet parts, which every command and any Parquet reader can read.

    Parameters
    ----------
    data
        Molecules or counts, in any form that `quantify` or `impute` takes.
    output
        A new or empty folder.
    codebook, blanks
        For MERFISH input, as in `quantify`: genes then follow the codebook. Only a binary list needs one.
    overwrite
        Replace an earlier conversion in `output`.
    **options
        How to read the input and where to run: see `cellpost.options.JobOptions`.

    Returns
    -------
    The numbers of cells and of genes.
    """
    reading, running = split(options)
    if codebook is None:
        inputs = Inputs(readers.open_counts(data, **reading))
    else:
        inputs = Inputs(*open_merfish(data, codebook, blanks, reading))
    folder = Location.of(output)
    earlier = _earlier_files(folder, inputs, overwrite)
    with partitioned(inputs, folder, running) as dataset:
        for file in earlier:
            file.delete()
        write(dataset, folder)
    return dataset.cells, len(dataset.genes)


def _earlier_files(folder: Location, inputs: Inputs, overwrite: bool) -> list[Location]:
    """What an earlier conversion left in the folder, its manifest first. Anything else is refused."""
    if folder.info().is_file:
        raise InputError(f"{folder} is a file, and a data set is a folder. Choose another output.")
    files = {str(file).removeprefix(f"{folder}/"): file for file in folder.files(recursive=True)}
    if not set(inputs.source.files).isdisjoint(files.values()):
        raise InputError(f"{folder} holds the input. Choose another output.")
    begun = MANIFEST in files or any(name.startswith("_cellpost-") for name in files)
    if foreign := [name for name in files if not (begun and (name in _TABLES or _WORKING.fullmatch(name)))]:
        raise InputError(f"{folder} holds {foreign[0]}, which no conversion wrote. Choose a new or empty folder.")
    if MANIFEST in files and not overwrite:
        raise InputError(f"{folder} already holds a data set. Choose another output, or add --overwrite.")
    return [files[name] for name in sorted(files, key=lambda name: name != MANIFEST)]
