"""A page that says how far a result can be trusted."""

from __future__ import annotations

from cellpost.api import results
from cellpost.api.results import Result
from cellpost_io.errors import InputError
from cellpost_io.exports.targets import check_target
from cellpost_io.result import REPORT
from cellpost_io.storage import Location, PathLike


def report(result: PathLike | Result, output: PathLike | None = None, *, overwrite: bool = False) -> Location:
    """Write one self-contained HTML page: a verdict, the checks behind it, and plots from a bounded sample.

    Parameters
    ----------
    result
        A result, or its folder.
    output
        The page's file. By default `report.html` in the result's folder, which is replaced if it is there.
    overwrite
        Replace any other earlier file.

    Returns
    -------
    Where the page is.

    Examples
    --------
    >>> import cellpost
    >>> run = cellpost.simulate_merfish(cells=20)
    >>> cellpost.report(result := cellpost.quantify(run.molecules, codebook=run.codebook)).name
    'report.html'
    """
    from cellpost.reporting.page import render

    opened = results.open(result)
    default = opened.location / REPORT
    target = default if output is None else Location.of(output)
    if target.address != default.address or target.is_folder():
        check_target(target, opened, overwrite=overwrite)
    if not target.name.lower().endswith((".html", ".htm")):
        raise InputError(f"{target} would not open as a page. Name a file that ends in .html.")
    target.write(render(opened).encode())
    return target
