from typing import Annotated, Any

import typer
from typer import Argument, Option

import cellpost
from cellpost.commands.shared import Overwrite, call, with_options

_FDR = 0.05


@with_options("Running")
def diffexp(
    results: Annotated[list[str], Argument(metavar="RESULT...", help="Folders that quantify or impute wrote.")],
    output: Annotated[str, Option("--output", "-o", metavar="TABLE", help="A .parquet, .csv or .tsv file.")],
    groups: Annotated[
        str,
        Option(metavar="FILE", help="A table of cell, label and, for several results, result; or a column of cells."),
    ],
    threshold: Annotated[
        float | None, Option(help="The largest |log2fc|, or cv, that counts as no change. Default: 1, or 0.5.")
    ] = None,
    scale: Annotated[bool, Option(help="Scale several results to the same upper quartile.")] = True,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Test which genes differ between groups of cells."""
    table = call(cellpost.diffexp, locals())
    found = sum(fdr <= _FDR for fdr in table["fdr"].to_pylist())
    typer.echo(f"Found    {found:,} of {len(table):,} genes at a false discovery rate of {_FDR:.0%}")
    typer.echo(f"Wrote    {output}")
