"""scRNA-seq counts in, posteriors of each cell's expected counts out."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pyarrow as pa
from dask.delayed import delayed

from cellpost.api import job
from cellpost.api.inputs import grouping, side, split
from cellpost.api.results import Result
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.inputs import Inputs
from cellpost.kernels.scale import LARGEST_LOG, looks_logged
from cellpost.options import JobOptions
from cellpost_io import readers
from cellpost_io.errors import InputError
from cellpost_io.limits import check_limit
from cellpost_io.storage import PathLike

if TYPE_CHECKING:
    from anndata import AnnData


def impute(
    data: Any,
    output: PathLike | None = None,
    *,
    model: Literal["counts", "bfimpute"] = "counts",
    labels: Any = None,
    clusters: int | None = None,
    batches: Any = None,
    gene_features: Any = None,
    cell_features: Any = None,
    normalized: bool = False,
    rank: int = 32,
    sweeps: int | None = None,
    burn_in: int | None = None,
    genes: Any = None,
    validate: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    **options: Unpack[JobOptions],
) -> Result | AnnData:
    """Estimate each cell's expected counts from scRNA-seq counts, by Bayesian factorisation.

    Parameters
    ----------
    data
        Raw counts: a path or URI, an Arrow table, a data frame, an array of cells by genes, or an AnnData.
    output
        The result's folder. Without one, it is temporary.
    model
        ``counts`` has a likelihood for counts; ``bfimpute`` is Wen et al. 2021.
    labels, batches
        Groups of cells: a table of ``cell`` and ``label``, a mapping, or a column of the input's cell metadata.
    clusters
        For ``bfimpute`` without labels, the number of groups. Chosen from the data if not given.
    gene_features, cell_features
        Side information, such as bulk samples: a table of ``gene`` or ``cell``, then numbers.
    normalized
        For ``bfimpute``, the input is already on a log scale.
    rank
        The number of factors. The ``counts`` model takes fewer if the data support fewer.
    sweeps, burn_in
        Gibbs sweeps in all, and those of them that are discarded.
    genes
        The genes to write, as a list or a file. All genes are learned from.
    validate
        Measure the prediction of held-out molecules on a subset of cells.
    seed
        Fixes every random draw.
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
    >>> run = cellpost.simulate_scrna(cells=40, genes=100)
    >>> cellpost.impute(run.counts).matrix("estimate").shape
    (40, 100)
    """
    reading, running = split(options)
    sampler: dict[str, Any] = {"rank": rank, "sweeps": sweeps, "burn_in": burn_in}
    _check_sampler(**sampler)
    if clusters is not None and labels is not None:
        raise InputError("--labels and --clusters both set the groups. Give only one of them.")
    chosen = _model(model, clusters, normalized, sampler)
    inputs = Inputs(
        readers.open_counts(data, **reading),
        labels=grouping(labels, "labels"),
        batches=grouping(batches, "batches"),
        cell_features=side(cell_features, "cell features", partial(readers.read_features, key="cell")),
        gene_features=side(gene_features, "gene features", partial(readers.read_features, key="gene")),
        genes=side(genes, "genes", lambda source: pa.table({"gene": readers.read_gene_list(source)})),
    )
    parameters = sampler | {"clusters": clusters, "normalized": normalized, "validate": validate, **reading}
    validation = None
    if validate:
        from cellpost.graphs.models.validation import cross_validation

        validation = partial(cross_validation, chosen)
    task = job.Job("impute", model, chosen, inputs, parameters, seed, partial(_check_counts, normalized), validation)
    return job.returning(data, partial(job.run, task, output, overwrite, running))


def _model(name: str, clusters: int | None, normalized: bool, sampler: dict[str, Any]) -> Any:
    if name == "bfimpute":
        from cellpost.graphs.models.bfimpute import BfimputeModel

        if clusters is not None and clusters < 1:
            raise InputError(f"--clusters is {clusters}. Give 1 or more, or leave it out to have it chosen.")
        return BfimputeModel(clusters=clusters, normalized=normalized, **sampler)
    if name != "counts":
        raise InputError(f"--model is {name!r}. Choose counts or bfimpute.")
    if normalized:
        raise InputError("The counts model needs raw counts. Give those, or use --model bfimpute with --normalized.")
    if clusters is not None:
        raise InputError("The counts model needs no number of clusters. Leave out --clusters, or use --model bfimpute.")
    from cellpost.graphs.models.counts import CountsModel

    return CountsModel(**sampler)


def _check_sampler(rank: int, sweeps: int | None, burn_in: int | None) -> None:
    for name, value, least in (("--rank", rank, 1), ("--sweeps", sweeps, 2), ("--burn-in", burn_in, 0)):
        if value is not None and value < least:
            raise InputError(f"{name} is {value}. Give {least} or more.")
    check_limit("rank", rank, "--rank")
    if sweeps is not None and burn_in is not None and burn_in > sweeps - 2:
        raise InputError(
            f"--burn-in {burn_in} leaves under two of the {sweeps} sweeps to average. Lower it, or raise --sweeps."
        )


def _check_counts(normalized: bool, data: Dataset) -> None:
    if not data.largest:
        raise InputError(f"{data.name} holds only zeros. Check that it is the intended file or layer.")
    if normalized or data.integral or data.largest > LARGEST_LOG:
        return
    if data.compute(delayed(looks_logged)(data.sample(256).counts), "Checking the scale"):
        raise InputError(
            f"{data.name} holds log-scaled values (the largest is {data.largest:.3g}), not counts. Give raw counts "
            "(in an h5ad, choose them with --layer), or use --model bfimpute with --normalized."
        )
