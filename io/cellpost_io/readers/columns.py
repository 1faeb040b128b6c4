"""Columns of ids and numbers, whatever type they are stored in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost_io.errors import InputError
from cellpost_io.readers.blocks import scratch

_PUNCTUATION = re.compile(r"[\W_]+")


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_numbers(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Null becomes NaN."""
    return np.asarray(whole(column if is_number(column.type) else column.cast(pa.float64())))


def as_text(column: pa.Array | pa.ChunkedArray, source: object, name: str) -> pa.Array:
    """A column of ids as plain strings without spaces round them."""
    column = whole(column)
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary, source, name).take(column.indices)
    if pa.types.is_floating(column.type):
        raise InputError(
            f"{source}: column {name!r} holds ids as floating-point numbers, which merge long ids. "
            "Write the file again from the original, with ids as text or integers."
        )
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def refuse_rounded(cells: pa.Array, source: object) -> None:
    """Refuse long ids that went through floating point. That befalls a whole column, so a few ids show it."""
    for cell in cells[:32].to_pylist():
        if cell and re.fullmatch(r"\d(\.\d+)?[eE]\+\d\d|\d{16,}\.0", cell):
            raise InputError(
                f"{source}: the cell id {cell!r} was rounded like a number, by a spreadsheet or as a float, which "
                "merges cells. Use the original file, or write it again with ids as text."
            )


def encode(column: pa.Array | pa.ChunkedArray, source: object, name: str) -> tuple[NDArray[np.int32], pa.Array]:
    """A column of ids as codes and the distinct strings that they stand for. A missing id becomes an empty one."""
    if column.type == pa.large_string():  # copied first, since a slice's own offsets may be too large to cast
        column = pa.concat_arrays(getattr(column, "chunks", [column])).cast(pa.string())
    if column.type == pa.string() and not column.null_count:
        column = _encode_strings(whole(column))
    elif not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    elif column.type.index_type != pa.int32():
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    column = whole(column)
    column.dictionary.validate(full=True)
    codes, names = column.indices, as_text(column.dictionary, source, name)
    if codes.null_count:
        codes, names = codes.fill_null(len(names)), pa.concat_arrays([names, pa.array([""])])
    codes = np.asarray(codes)
    if len(codes) and codes.view(np.uint32).max() >= len(names):  # compiled loops will trust them
        raise InputError(f"{source}: column {name!r} points outside its dictionary. Write the file again.")
    if not names.null_count and names.equals(column.dictionary.cast(pa.string())):
        return codes, names
    distinct = names.fill_null("").dictionary_encode()
    return np.asarray(distinct.indices).take(codes), distinct.dictionary


def _encode_strings(column: pa.Array) -> pa.DictionaryArray:
    """Arrow's `dictionary_encode`, several times as fast. The column has no nulls."""
    from cellpost_io.readers import loops

    _, bounds, characters = column.buffers()
    offsets = np.frombuffer(bounds, np.uint32, len(column) + 1, 4 * column.offset)
    text = characters if offsets[-1] >= 8 else bytes((characters or b"")[:8]).ljust(8)
    words = np.ndarray(len(text) - 7, "<u8", text, strides=1)
    codes, room, distinct = scratch(len(column), np.uint32), 1 << 11, -1
    while distinct < 0:  # start small, so as to stay in the cache
        room *= 8
        known, ahead = scratch(4 * room, np.uint64).reshape(room, 4), np.empty((256, 4), np.uint64)
        distinct = loops.number_strings(offsets, words, np.zeros(3 * room, np.uint32), known, ahead, codes)
    return pa.DictionaryArray.from_arrays(codes.view(np.int32), column.take(known[1 : distinct + 1, 3]), safe=False)


def among(names: pa.Array, wanted: Iterable[str]) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(names, pa.array(wanted, pa.string())))


def as_flag(text: str) -> int | None:
    """0 or 1, however it is spelled; None for anything else.

    >>> as_flag("1.0"), as_flag("FALSE"), as_flag("2")
    (1, 0, None)
    """
    if found := re.fullmatch(r"(?i)([01])([.,]0*)?(e\+?0+)?|(true)|false", text):
        return int(found[1] or bool(found[4]))
    return None


def keyword(name: str) -> str:
    """A column's name without what differs between typists: case, spaces and punctuation.

    >>> keyword(" Cell_ID"), keyword("cell id")
    ('cellid', 'cellid')
    """
    return name.lower() if name.isalnum() else _PUNCTUATION.sub("", name.lower())


def find(keywords: Sequence[str], wanted: Iterable[str]) -> int | None:
    """The position of the first wanted keyword that is present."""
    return next((keywords.index(word) for word in wanted if word in keywords), None)
