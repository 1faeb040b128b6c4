"""Outputs that are one table."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cellpost_io.errors import InputError
from cellpost_io.exports.targets import check_target
from cellpost_io.exports.text import write_text
from cellpost_io.readers.tables import is_path
from cellpost_io.result import Result
from cellpost_io.storage import Location, PathLike

_ENDINGS = (".parquet", ".csv", ".tsv")


def table_target(
    output: PathLike, inputs: Iterable[Any], *, overwrite: bool, results: Iterable[Result] = ()
) -> Location:
    """Check before any work that a table may be written here. `inputs` are never replaced."""
    target = Location.of(output)
    if not target.name.endswith(_ENDINGS) or target.is_folder():
        raise InputError(f"{target} cannot hold the table. Name a file that ends in {' or '.join(_ENDINGS)}.")
    refuse_replacing(target, inputs, overwrite=overwrite)
    for result in results:
        check_target(target, result, overwrite=overwrite)
    return target


def refuse_replacing(target: Location, inputs: Iterable[Any], *, overwrite: bool) -> None:
    if any(Location.of(given) == target for given in inputs if is_path(given)):
        raise InputError(f"{target} is an input, and the output would replace it. Choose another output.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} already exists. Choose another output, or add --overwrite.")


def write_table(target: Location, table: pa.Table) -> None:
    """Write the format that the name's ending says."""
    if target.name.endswith(".parquet"):
        repetitive = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with target.writing() as scratch:
            pq.write_table(table, scratch, compression="zstd", use_dictionary=repetitive, write_statistics=False)
    else:
        write_text(target, [table], separator="\t" if target.name.endswith(".tsv") else ",")
