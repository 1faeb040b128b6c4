from typing import Annotated

import typer

import cellpost
from cellpost.commands.shared import Overwrite, ResultFolder, call


def report(
    result: ResultFolder,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Default: report.html in RESULT.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an HTML page with a verdict on a result, and print its path."""
    typer.echo(call(cellpost.report, locals()))
