"""CSV and TSV that a spreadsheet can open without running anything.

Lines are joined with Arrow's string kernels. Its CSV writer would quote every name or none, and is slow on wide tables.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost_io.storage import Location

CODECS = {".gz": "gzip", ".zst": "zstd"}

_FORMULA = r"^([\t\r]|\s*[=+\-@])"
_NUMBER_OR_SIGN = r"^[+-](\d+\.?\d*([eE][+-]?\d+)?)?$"
_BATCH_ROWS = 65_536


def inert(names: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would take for a formula.

    >>> inert(pa.array(["=1+1", "-1", "1-Mar", "HLA-A"])).to_pylist()
    ["'=1+1", '-1', '1-Mar', 'HLA-A']
    """
    live = pc.and_not(pc.match_substring_regex(names, _FORMULA), pc.match_substring_regex(names, _NUMBER_OR_SIGN))
    return pc.if_else(live, pc.binary_join_element_wise("'", names, ""), names)


def quoted(names: pa.Array, separator: str) -> pa.Array:
    """Quote the names that hold a separator (a semicolon is one in many countries), a quote or a line end."""
    wrapped = pc.binary_join_element_wise('"', pc.replace_substring(names, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(names, f'[{separator};"\r\n]'), wrapped, names)


def lines(fields: Sequence[pa.Array], separator: str) -> pa.Buffer:
    """The bytes of a line for each row of these columns of finished text."""
    ended = pc.binary_join_element_wise(fields[-1], "\n", "", null_handling="replace")
    joined = pc.binary_join_element_wise(*fields[:-1], ended, separator, null_handling="replace")
    _, offsets, content = joined.buffers()
    return content.slice(0, int(np.frombuffer(offsets, np.int32)[len(joined)]))


def compressed(content: pa.Buffer, name: str) -> pa.Buffer:
    """Compress as a file's name says. Such pieces, one after another, are a valid file."""
    codec = CODECS.get("." + name.rpartition(".")[2].lower())
    return pa.Codec(codec, compression_level=1).compress(content) if codec else content


def write_text(target: Location, tables: Iterable[pa.Table], *, separator: str) -> None:
    """Write tables with the same columns as one file, compressed if its name ends in ``.gz`` or ``.zst``."""

    def pieces() -> Iterator[pa.Buffer]:
        for index, table in enumerate(tables):
            if index == 0:
                yield _header(table.column_names, separator)
            for batch in table.to_batches(_BATCH_ROWS):
                if batch.num_rows:
                    yield lines([_fields(column, separator) for column in batch.columns], separator)

    _write(target, pieces())


def write_matrix(
    target: Location, genes: pa.Array, blocks: Iterable[tuple[pa.Array, NDArray[Any]]], *, separator: str
) -> None:
    """Write a line for each cell and a column for each gene, from blocks of ids and their values."""

    def pieces() -> Iterator[pa.Buffer]:
        yield _header(["cell", *genes.to_pylist()], separator)
        for cells, values in blocks:
            starts = np.arange(len(cells) + 1, dtype=np.int32) * len(genes)
            rows = pa.ListArray.from_arrays(starts, _fields(pa.array(values.ravel()), separator))
            yield lines([_fields(cells, separator), pc.binary_join(rows, separator)], separator)

    _write(target, pieces())


def _write(target: Location, pieces: Iterable[pa.Buffer]) -> None:
    with target.writing() as scratch, scratch.open("wb") as stream:
        for piece in pieces:
            stream.write(compressed(piece, target.name))


def _header(names: Sequence[str], separator: str) -> pa.Buffer:
    return pa.py_buffer(f"{separator.join(_fields(pa.array(names), separator).to_pylist())}\n".encode())


def _fields(column: pa.Array, separator: str) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return _fields(column.dictionary, separator).take(column.indices)
    text = column.cast(pa.string())
    return text if pa.types.is_primitive(column.type) else quoted(inert(text), separator)
