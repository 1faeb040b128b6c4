"""The tidy table as an Arrow IPC file, uncompressed so that it can be memory-mapped."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cellpost_io.exports.selection import Selection
from cellpost_io.storage import Location


def write_ipc(target: Location, selection: Selection, columns: Sequence[str]) -> None:
    """Write a record batch for each part."""
    kinds = selection.result.manifest["columns"]
    coded = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema({"cell": coded, "gene": coded} | {name: pa.from_numpy_dtype(kinds[name]) for name in columns})
    ids, written = selection.ids(selection.rows), 0  # the format allows a column one dictionary
    with target.writing() as scratch, pa.ipc.new_file(scratch, schema) as writer:
        for table in selection.tables(columns):
            cells = table["cell"].chunk(0)
            codes = np.asarray(cells.indices) + np.int32(written)
            writer.write_table(table.set_column(0, "cell", pa.DictionaryArray.from_arrays(codes, ids, safe=False)))
            written += len(cells.dictionary)
