from typing import Annotated, Any

import typer

import cellpost
from cellpost.commands.shared import Blanks, Codebook, Input, call, with_options


@with_options("Reading", "Running")
def error_rates(
    data: Input,
    codebook: Codebook = None,
    blanks: Blanks = None,
    scratch: Annotated[
        str | None, typer.Option(metavar="DIR", help="For temporary files; a cluster's workers must share it.")
    ] = None,
    **options: Any,
) -> None:
    """Fit a MERFISH run's error rates, and print them as the table that --error-rates reads."""
    rows = call(cellpost.error_rates, locals()).to_pylist()
    typer.echo("\n".join(["pos\tp0\tp1", *("{pos}\t{p0:.6g}\t{p1:.6g}".format(**row) for row in rows)]))
