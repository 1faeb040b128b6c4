"""Join side tables to cells or genes by id, and say what did not match."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost.graphs.inputs import Side
from cellpost.kernels.features import standardise
from cellpost_io.errors import InputError, some


def match(ids: pa.Array, side: Side, kind: str, warnings: list[str]) -> pa.Table:
    """The side table's rows in the order of `ids`, null where it has none. `kind` is "cell" or "gene"."""
    assert side.table is not None
    theirs = side.table[kind].cast(pa.string())
    rows = pc.index_in(ids, theirs)
    if rows.null_count == len(ids):
        raise InputError(
            f"{side.name} matches no {kind}: it has {some(theirs, 3) or 'no rows'}, and the input has {some(ids, 3)}. "
            f"Use the input's own {kind} ids."
        )
    if rows.null_count:
        warnings.append(
            f"{side.name} lacks {rows.null_count:,} of the input's {kind}s: {some(ids.filter(rows.is_null()))}."
        )
    if len(ids) - rows.null_count < len(theirs):
        unused = theirs.filter(pc.invert(pc.is_in(theirs, ids)))
        if len(unused):
            warnings.append(f"{side.name} has {len(unused):,} {kind}s that the input lacks: {some(unused)}.")
    return side.table.drop_columns(kind).take(rows)


def groups(cells: pa.Table, side: Side, warnings: list[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The sorted names of the groups, and each cell's position among them: -1 if it has no group."""
    if side.table is not None:
        labels = match(cells["cell"], side, "cell", warnings)["label"]
    elif side.name in cells.column_names[1:]:
        labels = cells[side.name].cast(pa.string())
    else:
        columns = some(cells.column_names[1:], 20) or "none"
        raise InputError(
            f"{side.name} is neither a file nor a column of the input's cell metadata ({columns}). Check the name."
        )
    names = pc.unique(labels).drop_null().sort()
    if not len(names):
        raise InputError(f"{side.name} gives no cell a label. Fill it in, or leave the option out.")
    return names.to_pylist(), np.asarray(pc.index_in(labels, names).fill_null(-1))


def features(ids: pa.Array, side: Side, kind: str, warnings: list[str]) -> NDArray[Any]:
    """Standardised features, a row for each id."""
    order = np.asarray(pc.sort_indices(ids))  # sums in the order of the ids do not depend on the input's
    table = match(ids.take(order), side, kind, warnings)
    scaled = np.empty((len(ids), table.num_columns), np.float32)
    scaled[order] = standardise(np.column_stack([column.to_numpy() for column in table.columns]))
    return scaled
