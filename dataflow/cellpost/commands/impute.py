from typing import Annotated, Any, Literal

from typer import Option

import cellpost
from cellpost.commands.shared import Input, Labels, Output, Overwrite, Seed, call, with_options
from cellpost.commands.summary import summarise


@with_options("Reading", "Running")
def impute(
    data: Input,
    output: Output,
    model: Annotated[Literal["counts", "bfimpute"], Option(help="bfimpute is Wen et al. 2021.")] = "counts",
    labels: Labels = None,
    clusters: Annotated[
        int | None, Option(metavar="K", help="bfimpute: the number of groups. Default: chosen.")
    ] = None,
    batches: Labels = None,
    gene_features: Annotated[
        str | None, Option(metavar="FILE", help="A table of gene, then numbers (bulk samples).")
    ] = None,
    cell_features: Annotated[str | None, Option(metavar="FILE", help="A table of cell, then numbers.")] = None,
    normalized: Annotated[bool, Option("--normalized", help="bfimpute: the input is already on a log scale.")] = False,
    rank: Annotated[int, Option(help="The number of factors; for counts, the most.")] = 32,
    sweeps: Annotated[int | None, Option(help="Gibbs sweeps in all.")] = None,
    burn_in: Annotated[int | None, Option(help="The sweeps that are discarded.")] = None,
    genes: Annotated[str | None, Option(metavar="FILE", help="The genes to write. All are learned from.")] = None,
    validate: Annotated[bool, Option(help="Measure the prediction of held-out molecules.")] = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Estimate expected counts, with intervals, from scRNA-seq counts."""
    summarise(call(cellpost.impute, locals()))
