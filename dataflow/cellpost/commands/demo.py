from typing import Annotated

import typer

import cellpost


def demo(folder: Annotated[str, typer.Argument(metavar="DIR", help="Where to write.")] = "cellpost-demo") -> None:
    """Run both jobs on simulated experiments, and print the error before and after."""
    outcomes = cellpost.demo(folder)
    typer.echo(f"\n{'Error against the truth':<24}{'raw':>8}{'cellpost':>10}{'in 95% interval':>17}")
    for outcome in outcomes:
        typer.echo(f"{outcome.name:<24}{outcome.raw_error:>8.3f}{outcome.error:>10.3f}{outcome.coverage:>17.1%}")
    typer.echo("\nReports:\n" + "\n".join(f"  {outcome.report}" for outcome in outcomes))
