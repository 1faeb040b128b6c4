from typing import Annotated, Any

import typer

import cellpost
from cellpost.commands.shared import Blanks, Input, Output, Overwrite, call, with_options


@with_options("Reading", "Running")
def convert(
    data: Input,
    output: Output,
    codebook: Annotated[str | None, typer.Option(metavar="FILE", help="Names the words of a binary list.")] = None,
    blanks: Blanks = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Write any input as a partitioned Parquet data set."""
    cells, genes = call(cellpost.convert, locals())
    typer.echo(f"Wrote {cells:,} cells by {genes:,} genes to {output}")
