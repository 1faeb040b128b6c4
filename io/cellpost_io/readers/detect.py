"""Tell what an input is and hand it to its reader."""

from __future__ import annotations

from typing import Any, Unpack

from cellpost_io.counts import Codebook, Source
from cellpost_io.errors import InputError
from cellpost_io.options import ReadOptions
from cellpost_io.readers import names
from cellpost_io.readers.files import visible_files
from cellpost_io.readers.long import is_long, open_long
from cellpost_io.readers.matrix import open_matrix
from cellpost_io.readers.memory import open_array
from cellpost_io.readers.tables import Table, is_path
from cellpost_io.storage import Location


def open_counts(source: Any, *, codebook: Codebook | None = None, **options: Unpack[ReadOptions]) -> Source:
    """Open molecules or counts in any supported form."""
    known = names.CELL + names.GENE
    if is_path(source) and (folder := Location.of(source)).is_folder():
        parts = {f: size for f, size in visible_files(folder, recursive=True).items() if f.name.endswith(".parquet")}
        if not parts:
            raise InputError(f"{folder} holds no Parquet parts. Name a file.")
        table = Table.of_parts(folder, parts, known)
    elif hasattr(source, "dtype"):
        return open_array(source, codebook, options)
    else:
        table = Table.of(source, known)
    return (open_long if is_long(table, options) else open_matrix)(table, codebook, options)
