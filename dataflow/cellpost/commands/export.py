from typing import Annotated, Literal

from typer import Option

import cellpost
from cellpost.commands.shared import Output, Overwrite, ResultFolder, call


def export(
    result: ResultFolder,
    output: Output,
    format: Annotated[
        Literal["h5ad", "10x", "csv", "tsv", "arrow", "merfishtools", "merfishtools-cdf"] | None,
        Option(help="Default: as OUT's ending says, and 10x for a name without one."),
    ] = None,
    genes: Annotated[str | None, Option(metavar="FILE|A,B", help="Only these genes.")] = None,
    cells: Annotated[str | None, Option(metavar="FILE|A,B", help="Only these cells.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Only these columns, such as raw,estimate.")] = None,
    matrix: Annotated[bool, Option("--matrix", help="CSV or TSV as cells by genes, of one column.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a result as h5ad, a 10x folder, CSV, TSV, Arrow or MERFISHtools' tables."""
    call(cellpost.export, locals() | {"columns": columns and columns.split(",")})
