"""MERFISH calls in, posteriors of each cell's molecule counts out."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pyarrow as pa
from numpy.typing import ArrayLike

from cellpost.api import job
from cellpost.api.inputs import given_rates, grouping, open_merfish, side, split
from cellpost.api.results import Result
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.inputs import Inputs, Side
from cellpost.graphs.model import Model
from cellpost.options import JobOptions
from cellpost_io import readers
from cellpost_io.counts import Codebook
from cellpost_io.errors import InputError, some
from cellpost_io.storage import PathLike

if TYPE_CHECKING:
    from anndata import AnnData


def quantify(
    data: Any,
    output: PathLike | None = None,
    *,
    codebook: Any = None,
    model: Literal["calibrated", "published"] = "calibrated",
    p0: ArrayLike | None = None,
    p1: ArrayLike | None = None,
    error_rates: Any = None,
    prior: Any = None,
    labels: Any = None,
    blanks: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **options: Unpack[JobOptions],
) -> Result | AnnData:
    """Estimate how many molecules of each gene each cell held, from MERFISH calls.

    Parameters
    ----------
    data
        Molecules or counts: a path or URI, an Arrow table, a data frame, an array of cells by words, or an AnnData.
    output
        The result's folder. Without one, it is temporary.
    codebook
        A path or a table. A MERSCOPE folder that holds its codebook needs none.
    model
        ``calibrated`` carries miscall uncertainty and learns a prior; ``published`` is Köster et al. 2019.
    p0, p1
        The chances that a 0 is read as 1 and a 1 as 0: one number each, or one for each bit. Fitted if not given.
    error_rates
        The same as a table of ``pos``, ``p0`` and ``p1``.
    prior
        A table of ``gene``, ``mean`` and optionally ``label`` and ``dispersion``, in place of the learned prior.
    labels
        Groups of cells: a table of ``cell`` and ``label``, a mapping, or a column of the input's cell metadata.
    blanks
        A regular expression for the names of blanks.
    seed
        Picks the cells that shared parameters are fitted on.
    overwrite
        Replace a result in `output`.
    **options
        How to read the input and where to run: see `cellpost.options.JobOptions`.

    Returns
    -------
    The result; for an AnnData, a copy of it with the estimates as layers.

    Examples
    --------
    >>> import cellpost
    >>> run = cellpost.simulate_merfish(cells=20)
    >>> cellpost.quantify(run.molecules, codebook=run.codebook).matrix("estimate").shape
    (20, 130)
    """
    from cellpost.graphs.models.merfish import CalibratedModel, PublishedModel

    reading, running = split(options)
    source, book = open_merfish(data, codebook, blanks, reading)
    rates = given_rates(p0, p1, error_rates, book)
    given = side(prior, "priors", readers.read_prior)
    chosen: Model
    if model == "calibrated":
        chosen = CalibratedModel(book, rates, given and given.table)
    elif model != "published":
        raise InputError(f"--model is {model!r}. Choose calibrated or published.")
    elif given is not None:
        raise InputError("The published model has a flat prior. Leave out --prior, or use --model calibrated.")
    else:
        chosen = PublishedModel(book, rates)
    inputs = Inputs(source, book, labels=grouping(labels, "labels"), prior=given)
    parameters = {"error_rates": rates, "codebook": book.name, **reading}
    task = job.Job("quantify", model, chosen, inputs, parameters, seed, partial(_check, book, given))
    return job.returning(data, partial(job.run, task, output, overwrite, running))


def check_whole(data: Dataset) -> None:
    if not data.integral:
        raise InputError(
            f"{data.name} has fractional counts, and the MERFISH models count molecules. "
            "Give raw counts, not normalised or logged ones (in an h5ad, choose them with --layer)."
        )


def _check(book: Codebook, prior: Side | None, data: Dataset) -> None:
    check_whole(data)
    if prior is None:
        return
    table: pa.Table = prior.table
    genes = {book.genes[i] for i in data.written}
    if unknown := sorted(set(table["gene"].to_pylist()) - genes):
        raise InputError(
            f"{prior.name} names {some(unknown)}, which are not genes of {book.name}. Remove or respell them."
        )
    if unknown := sorted(set(table["label"].drop_null().to_pylist()) - set(data.labels)):
        raise InputError(f"{prior.name} names the labels {some(unknown)}, which no cell has. Give them with --labels.")
