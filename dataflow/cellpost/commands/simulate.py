import shlex
from typing import Annotated, Any, Literal

import typer
from typer import Option

import cellpost
from cellpost.commands.codebook import P0, P1, ErrorRates, Genes, list_or_number
from cellpost.commands.shared import Output, Overwrite, Seed, call

simulate = typer.Typer(no_args_is_help=True, help="Simulate an experiment whose truth is known.")

Cells = Annotated[int, Option(help="The number of cells.")]
Workers = Annotated[int | None, Option(metavar="N", help="Threads. Default: one for each core.")]


@simulate.command()
def merfish(
    output: Output,
    cells: Cells = 1000,
    codebook: Annotated[str | None, Option(metavar="FILE", help="Default: an MHD4 code for 130 genes.")] = None,
    genes: Genes = None,
    types: Annotated[int | None, Option(help="Make a tissue of this many cell types, with positions.")] = None,
    mean: Annotated[float | None, Option(help="Molecules of a gene in a cell. Default: 25, or 2 in a tissue.")] = None,
    noise: Annotated[float, Option(help="All-zero words for each true molecule.")] = 0.5,
    p0: P0 = None,
    p1: P1 = None,
    error_rates: ErrorRates = None,
    readouts: Annotated[bool, Option("--readouts", help="Keep the bits as read.")] = False,
    format: Annotated[Literal["parquet", "merscope"], Option(help="The layout of the files.")] = "parquet",
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate MERFISH molecules, as Köster et al. 2019 did."""
    experiment = call(cellpost.simulate_merfish, locals() | {"genes": list_or_number(genes)})
    book = [] if format == "merscope" else ["--codebook", str(experiment.input.parent / "codebook.tsv")]
    _summarise(experiment, output, ["quantify", str(experiment.input), *book])


@simulate.command()
def scrna(
    output: Output,
    cells: Cells = 500,
    genes: Annotated[int, Option(help="The number of genes.")] = 2000,
    groups: Annotated[int, Option(help="The number of groups of cells.")] = 5,
    depth: Annotated[float | None, Option(help="A typical cell's total count. Default: 3 for each gene.")] = None,
    dropout: Annotated[
        float | None, Option(help="Lose entries: half of those whose log expected count is this.")
    ] = None,
    format: Annotated[Literal["parquet", "10x"], Option(help="The layout of the files.")] = "parquet",
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate scRNA-seq counts with the Splat model, as Wen et al. 2021 did."""
    experiment = call(cellpost.simulate_scrna, locals())
    _summarise(experiment, output, ["impute", str(experiment.input)])


def _summarise(experiment: Any, output: str, command: list[str]) -> None:
    typer.echo(
        f"Wrote    {len(experiment.cells):,} cells by {len(experiment.genes):,} genes, with their truth, to {output}"
    )
    typer.echo(f"Next     cellpost {shlex.join(command)} -o result")
