from typing import Annotated

import typer
from typer import Argument, Option

import cellpost
from cellpost.commands.shared import Overwrite, call

Genes = Annotated[str | None, Option(metavar="FILE|N", help="Design a code for these genes: a list, or a number.")]
P0 = Annotated[float | None, Option(help="The chance that a 0 is read as 1. Default: 0.04.")]
P1 = Annotated[float | None, Option(help="The chance that a 1 is read as 0. Default: 0.1.")]
ErrorRates = Annotated[str | None, Option(metavar="FILE", help="A table of pos, p0 and p1.")]


def list_or_number(genes: str | None) -> str | int | None:
    return int(genes) if genes is not None and genes.isdecimal() else genes


def codebook(
    source: Annotated[str | None, Argument(metavar="[CODEBOOK]", help="A codebook to describe.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write the codebook: .tsv, .csv or .parquet.")
    ] = None,
    genes: Genes = None,
    bits: Annotated[int | None, Option(help="The length of a word. Default: the shortest that fits, from 16.")] = None,
    weight: Annotated[int, Option(help="Bits set in each word.")] = 4,
    distance: Annotated[int, Option(help="4 for MHD4, which corrects one bit, or 2 for MHD2.")] = 4,
    blanks: Annotated[int | None, Option(help="How many blanks. Default: one for ten genes, if they fit.")] = None,
    blank_names: Annotated[
        str | None, Option(metavar="REGEX", help="The blanks of CODEBOOK, where not blank* or notarget*.")
    ] = None,
    p0: P0 = None,
    p1: P1 = None,
    error_rates: ErrorRates = None,
    seed: Annotated[int, Option(help="Decides which gene gets which word.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Design a MERFISH codebook, or describe one: distances, bit balance and expected errors."""
    typer.echo(call(cellpost.codebook, locals() | {"genes": list_or_number(genes)}))
    if output is not None:
        typer.echo(f"Wrote {output}")
    elif source is None:
        typer.echo("Nothing was written. Add -o codebook.tsv to keep this design.")
