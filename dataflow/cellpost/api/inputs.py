"""Open what a user names as a job's inputs."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from cellpost.graphs.inputs import Side
from cellpost.options import JobOptions, RunOptions
from cellpost_io import readers
from cellpost_io.counts import Codebook, Source
from cellpost_io.errors import InputError
from cellpost_io.options import ReadOptions
from cellpost_io.readers.tables import is_path
from cellpost_io.storage import Location

log = logging.getLogger("cellpost")


def split(options: Mapping[str, Any]) -> tuple[ReadOptions, RunOptions]:
    """Tell the options for reading from those for running."""
    if unknown := sorted(set(options) - set(JobOptions.__annotations__)):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    reading = {name: value for name, value in options.items() if name in ReadOptions.__annotations__}
    running = {name: value for name, value in options.items() if name not in reading}
    return cast(ReadOptions, {name: value for name, value in reading.items() if value is not None}), cast(
        RunOptions, running
    )


def side(value: Any, role: str, read: Callable[[Any], pa.Table]) -> Side | None:
    return (
        None
        if value is None
        else Side(str(Location.of(value)) if is_path(value) else f"The table of {role}", read(value))
    )


def grouping(value: Any, role: str) -> Side | None:
    """Labels or batches: a table, a file, or else the name of a column of the input's cell metadata."""
    if isinstance(value, str) and not Location.of(value).exists():
        return Side(value)
    return side(value, role, lambda source: readers.read_labels(source).select(["cell", "label"]))


def open_merfish(data: Any, codebook: Any, blanks: str | None, reading: ReadOptions) -> tuple[Source, Codebook]:
    """Open MERFISH calls with their codebook, which is looked for beside them if none is given."""
    book = readers.read_codebook(readers.find_codebook(data) if codebook is None else codebook, blanks=blanks)
    source = readers.open_counts(data, codebook=book, **reading)
    if source.genes is not None and book.blank.any():
        columns = set(source.genes["gene"].to_pylist())
        if columns.isdisjoint(np.array(book.genes, object)[book.blank]):
            # Blanks that were removed are not blanks that were never called: the latter would vouch for the run.
            genes = [gene for gene, blank in zip(book.genes, book.blank, strict=True) if not blank]
            note = f"{source.name} has no column for any blank, so the blanks are taken as not measured."
            book = replace(
                book,
                genes=genes,
                words=book.words[~book.blank],
                blank=book.blank[~book.blank],
                notes=[*book.notes, note],
            )
    return source, book


def given_rates(p0: ArrayLike | None, p1: ArrayLike | None, table: Any, book: Codebook) -> NDArray[np.float64] | None:
    """p0 and p1 by bits, from the options or from a table; None if neither gives them."""
    bits = book.words.shape[1]
    if table is not None and (p0 is not None or p1 is not None):
        raise InputError("Error rates are given twice. Use --p0 and --p1, or --error-rates.")
    if (p0 is None) != (p1 is None):
        raise InputError("Only one of --p0 and --p1 is given. Give both, or neither to have them fitted.")
    if table is None and p0 is None:
        return None
    pair = readers.read_error_rates(table) if table is not None else [np.asarray(p, float) for p in (p0, p1)]
    for name, rate in zip(("p0", "p1"), pair, strict=True):
        if rate.shape not in ((), (bits,)):
            raise InputError(f"{name} has {rate.size} values, and {book.name} has {bits} bits. Give one for each bit.")
        if not ((rate >= 0) & (rate < 1)).all():
            raise InputError(f"{name} is {rate}. Give probabilities from 0 to below 1, such as 0.04 for 4%.")
    rates = np.stack([np.broadcast_to(rate, bits) for rate in pair])
    if (rates.sum(axis=0) >= 1).any():
        raise InputError("p0 and p1 add up to 1 or more, so a bit would say nothing. Give the rates of errors.")
    return rates
