"""Columns that describe cells."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cellpost_io.errors import InputError, some
from cellpost_io.readers import names
from cellpost_io.readers.columns import among, as_text, find, keyword, refuse_rounded, whole
from cellpost_io.readers.tables import Share
from cellpost_io.readers.text import DECIMAL_COMMA, MISSING


def read_metadata(shares: Sequence[Share], key: int, columns: Sequence[int]) -> pa.Table:
    """`cell` and these columns. Text that is all numbers becomes numbers."""
    name, headings = shares[0].name, shares[0].columns
    batches = [batch for share in shares for _, batch in share.read([key, *columns], [])]
    if not batches:
        return pa.table({"cell": pa.array([], pa.string())})
    ids, *values = pa.concat_tables(batches).columns
    described = {headings[i]: _typed(whole(column)) for i, column in zip(columns, values, strict=True)}
    return cell_table(as_text(ids, name, headings[key]), described, name)


def cell_table(ids: pa.Array, columns: dict[str, pa.Array], source: object) -> pa.Table:
    """`cell`, then the position as `x` and `y` where a pair of columns gives it, then the rest."""
    refuse_rounded(ids, source)
    if ids.null_count or among(ids, [""]).any():
        raise InputError(f"{source}: a row has no cell id. Give it one or remove it.")
    if len(ids.unique()) < len(ids):
        counted = ids.value_counts().to_pylist()
        repeated = [entry["values"] for entry in counted if entry["counts"] > 1]
        raise InputError(f"{source} lists these cells more than once: {some(repeated)}. Give each cell its own id.")
    table, headings = {"cell": ids}, list(columns)
    x, y = (find([keyword(name) for name in headings], axis) for axis in (names.X, names.Y))
    position = {} if x is None or y is None else {headings[x]: "x", headings[y]: "y"}
    if all(pa.types.is_primitive(columns[name].type) for name in position):
        table |= {axis: columns[name].cast(pa.float64(), safe=False) for name, axis in position.items()}
        headings = [name for name in headings if name not in position]
    for name in headings:
        table[f"input_{name}" if name in ("cell", "x", "y") else name] = columns[name]
    return pa.table(table)


def _typed(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column
    column = pc.utf8_trim_whitespace(column)
    present = pc.if_else(pc.is_in(column, value_set=pa.array(MISSING, pa.string())), None, column)
    if pc.any(pc.match_substring_regex(present[:100], DECIMAL_COMMA)).as_py():
        present = pc.replace_substring(present, ",", ".")
    # Long runs of digits and leading zeros mark ids, which stay text.
    if not pc.any(pc.match_substring_regex(present[:1000], r"^(\d{16,}|0\d+)$")).as_py():
        for kind in (pa.int32(), pa.float64()):
            try:
                present[:100].cast(kind)  # a failing cast is slow, so fail on a few
                return present.cast(kind)
            except pa.ArrowInvalid:
                continue
    return column
