"""The options that several commands take, each defined once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar, cast

from typer import Argument, Option

Command = TypeVar("Command", bound=Callable[..., None])

Input = Annotated[str, Argument(metavar="INPUT", help="A file, a folder or an s3://, gs:// or abfs:// address.")]
ResultFolder = Annotated[str, Argument(metavar="RESULT", help="The folder that quantify or impute wrote.")]
Output = Annotated[str, Option("--output", "-o", metavar="OUT", help="Where to write.")]
Seed = Annotated[int, Option(help="Fixes every random draw.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Codebook = Annotated[
    str | None, Option(metavar="FILE", help="The experiment's codebook, unless INPUT's folder has it.")
]
Blanks = Annotated[str | None, Option(metavar="REGEX", help="The names of blanks, where not blank* or notarget*.")]
Labels = Annotated[
    str | None, Option(metavar="FILE", help="A table of cell and label, or a column of the cell metadata.")
]

SHARED_OPTIONS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "Reading": {
        "rows": (Literal["cells", "genes"], "cells|genes", "What a matrix has in its rows."),
        "layer": (str, "NAME", "The counts of an h5ad or zarr (X, raw or a layer), or the genome of a 10x h5."),
        "cell_column": (str, "NAME", "The column of cell ids."),
        "gene_column": (str, "NAME", "The column of gene names."),
        "count_column": (str, "NAME", "The column of counts, or none if each row is one molecule."),
        "dist_column": (str, "NAME", "The column that is 0 for an exact call and 1 for a corrected one."),
        "exact_column": (str, "NAME", "The column that is 1 for an exact call and 0 for a corrected one."),
        "unassigned": (str, "ID", "The cell id of molecules outside every cell."),
    },
    "Running": {
        "workers": (int, "N", "Threads, processes or queue jobs. Default: one for each core."),
        "cluster": (str, "local|slurm|...", "Start a Dask cluster: local, slurm, pbs, sge, lsf, htcondor, oar, moab."),
        "scheduler": (str, "ADDRESS", "Join a running Dask scheduler."),
        "memory": (str, "SIZE", "Memory for each worker process, or for all threads, such as 8GB."),
    },
}


def with_options(*groups: Literal["Reading", "Running"]) -> Callable[[Command], Command]:
    """Spell out a command's ``**options`` as these groups of shared options."""

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [own for own in signature.parameters.values() if own.kind is not own.VAR_KEYWORD]
        for group in groups:
            for name, (kind, metavar, text) in SHARED_OPTIONS[group].items():
                option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
                annotation = cast(Any, Annotated)[kind | None, option]
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                )
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return extend


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Pass a command's ``locals()`` on to its function."""
    return function(
        **{name: value for name, value in arguments.items() if name != "options"}, **arguments.get("options", {})
    )
