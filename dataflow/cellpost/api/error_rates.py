"""A MERFISH run's error rates, without estimating expression."""

from __future__ import annotations

from typing import Any, Unpack

import pyarrow as pa

from cellpost.api import job
from cellpost.api.inputs import log, open_merfish, split
from cellpost.api.quantify import check_whole
from cellpost.graphs.inputs import Inputs
from cellpost.graphs.models.merfish_rates import fit_run
from cellpost.options import JobOptions
from cellpost_io.storage import Location, PathLike


def error_rates(
    data: Any,
    *,
    codebook: Any = None,
    blanks: str | None = None,
    scratch: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> pa.Table:
    """Fit the chance that each bit is misread, as `quantify` does when it is given no rates.

    Parameters
    ----------
    data, codebook, blanks, **options
        As for `quantify`.
    scratch
        A folder for temporary files, which a cluster's workers must share. Default: the system's.

    Returns
    -------
    A row for each bit: ``pos``, ``p0`` (a 0 read as 1) and ``p1`` (a 1 read as 0). What the data could not settle
    is logged.

    Examples
    --------
    >>> import cellpost
    >>> run = cellpost.simulate_merfish(cells=20)
    >>> cellpost.error_rates(run.molecules, codebook=run.codebook).shape
    (16, 3)
    """
    reading, running = split(options)
    source, book = open_merfish(data, codebook, blanks, reading)
    with job.partitioned(Inputs(source, book), None if scratch is None else Location.of(scratch), running) as dataset:
        check_whole(dataset)
        _, fit = dataset.compute(fit_run(dataset, book, None), "Fitting error rates")
    unknown = fit.summary["not_identified"]
    for note in fit.notes:
        if note not in unknown:
            log.info("%s", note)
    for sentence in unknown:
        (log.warning if fit.summary["rates_source"] == "assumed" else log.info)("%s", sentence)
    return fit.tables["error_rates"]
