from typing import Annotated, Any, Literal

from typer import Option

import cellpost
from cellpost.commands.shared import Blanks, Codebook, Input, Labels, Output, Overwrite, Seed, call, with_options
from cellpost.commands.summary import summarise


@with_options("Reading", "Running")
def quantify(
    data: Input,
    output: Output,
    codebook: Codebook = None,
    model: Annotated[
        Literal["calibrated", "published"], Option(help="published is Köster et al. 2019.")
    ] = "calibrated",
    p0: Annotated[float | None, Option(help="The chance that a 0 is read as 1. Default: fitted.")] = None,
    p1: Annotated[float | None, Option(help="The chance that a 1 is read as 0. Default: fitted.")] = None,
    error_rates: Annotated[str | None, Option(metavar="FILE", help="A table of pos, p0 and p1.")] = None,
    prior: Annotated[
        str | None, Option(metavar="FILE", help="A table of gene, mean, and maybe label, dispersion.")
    ] = None,
    labels: Labels = None,
    blanks: Blanks = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Estimate molecule counts, with intervals, from MERFISH calls."""
    summarise(call(cellpost.quantify, locals()))
