"""Columns of ids and numbers, between Arrow and NumPy. Arrow's own converters import pandas, which is slow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost_io.errors import InputError

_PUNCTUATION = re.compile(r"[\W_]+")
_NAN = pa.Array.from_buffers(pa.float64(), 1, [None, pa.py_buffer(np.array([np.nan]))])[0]


def strings(values: Iterable[str]) -> pa.Array:
    encoded = list(map(str.encode, values))
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(encoded) + 1)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def bit_strings(words: NDArray[np.bool_]) -> pa.Array:
    """Each row of bits as text."""
    return strings(word.tobytes().decode() for word in words.astype(np.uint8) + ord("0"))


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Wrap an array of numbers; NaN becomes null."""
    values = np.ascontiguousarray(values)
    valid = pa.py_buffer(np.packbits(~np.isnan(values), bitorder="little")) if values.dtype.kind == "f" else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(values)])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """The numbers of a column; null becomes NaN."""
    if not is_number(column.type):
        column = column.cast(pa.uint8() if pa.types.is_boolean(column.type) else pa.float64())
    if column.null_count:
        column = column.cast(pa.float64(), safe=False).fill_null(_NAN)
    values: NDArray[Any] = whole(column).to_tensor().to_numpy() if len(column) else np.empty(0, np.int32)
    return values


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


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
    if not pa.types.is_dictionary(column.type):
        column = _encode_by_sorting(column) or column.dictionary_encode()
    elif column.type.index_type != pa.int32():
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    column = whole(column)
    codes, names = column.indices, as_text(column.dictionary, source, name)
    if codes.null_count:
        codes = codes.fill_null(from_numpy(np.array([len(names)], np.int32))[0])
        names = pa.concat_arrays([names, strings([""])])
    elif not names.null_count and names.equals(column.dictionary.cast(pa.string())):
        return to_numpy(codes), names
    distinct = names.fill_null(strings([""])[0]).dictionary_encode()
    return to_numpy(distinct.indices.take(codes)), distinct.dictionary


def _encode_by_sorting(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray | None:
    """Encode ids that seldom repeat, on which Arrow's hash table misses the cache at every row. None for others."""
    if len(column) < 1 << 16 or column.null_count or len(column[: 1 << 16].unique()) < 45_000:
        return None
    column = whole(column)
    if pa.types.is_integer(column.type):
        words = to_numpy(column).astype(np.uint64)[:, None]
    elif (
        column.type in (pa.string(), pa.large_string()) and (longest := pc.max(pc.binary_length(column)).as_py()) <= 40
    ):
        width = -(-longest // 8)
        words = np.frombuffer(pc.ascii_rpad(column, 8 * width).buffers()[2], np.uint64, len(column) * width).reshape(
            -1, width
        )
    else:
        return None
    # Sort on a hash in the high bits, with the row's number in the low ones.
    key: NDArray[Any] = np.zeros(len(column), np.uint64)
    shift = len(column).bit_length()
    for word in words.T:
        key ^= word
        key ^= key >> 32
        key *= 0x9E3779B97F4A7C15
    key = key >> shift << shift | np.arange(len(column), dtype=np.uint64)
    key.sort()
    order = (key & (1 << shift) - 1).view(np.int64)
    key >>= shift
    new = np.concatenate([[True], key[1:] != key[:-1]])
    if any(((word[1:] != word[:-1]) > new[1:]).any() for word in words.take(order, axis=0).T):
        return None  # two ids share a hash
    codes = np.empty(len(column), np.int32)
    codes[order] = np.cumsum(new, dtype=np.int32) - 1
    return pa.DictionaryArray.from_arrays(from_numpy(codes), column.take(from_numpy(order[new])), safe=False)


def among(names: pa.Array, wanted: Iterable[str]) -> NDArray[np.bool_]:
    return to_numpy(pc.is_in(names, value_set=strings(wanted))).view(np.bool_)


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
