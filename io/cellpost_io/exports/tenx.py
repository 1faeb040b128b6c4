"""A folder in the layout of Cell Ranger 3, which Scanpy and Seurat read."""

import gzip
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellpost_io.exports.text import compressed, lines, quoted
from cellpost_io.storage import Location

FILES = MATRIX, FEATURES, BARCODES = "matrix.mtx.gz", "features.tsv.gz", "barcodes.tsv.gz"

_HEADER_BYTES = 128


def write_tenx(
    folder: Location,
    genes: pa.Array,
    blocks: Iterable[tuple[pa.Array, NDArray[Any]]],
    *,
    gene_ids: pa.Array | None = None,
) -> None:
    """Write blocks of cell ids, each with its dense matrix of cells by genes.

    The matrix appears last, so a folder that has one is whole.
    """
    with (
        (folder / MATRIX).writing() as matrix_file,
        (folder / FEATURES).writing() as features_file,
        (folder / BARCODES).writing() as barcodes_file,
        matrix_file.open("wb") as matrix,
        barcodes_file.open("wb") as barcodes,
    ):
        kinds = pa.repeat("Gene Expression", len(genes))
        features_file.write_bytes(_names(genes if gene_ids is None else gene_ids, genes, kinds))
        matrix.write(_header(True, 0, 0, 0))
        gene_numbers, cells, entries, whole = _numbers(1, len(genes)), 0, 0, True
        for ids, block in blocks:
            barcodes.write(_names(ids))
            rows, columns = np.nonzero(block)
            if len(values := block[rows, columns]):
                fields = [gene_numbers.take(columns), _numbers(cells + 1, len(ids)).take(rows)]
                matrix.write(compressed(lines([*fields, pa.array(values * 1).cast(pa.string())], " "), MATRIX))
            cells, entries, whole = cells + len(ids), entries + len(values), whole and (values == np.rint(values)).all()
        matrix.seek(0)
        matrix.write(_header(whole, len(genes), cells, entries))
        barcodes.flush()
        (folder / MATRIX).delete()  # an older matrix must never meet the new names


def _header(whole: bool, genes: int, cells: int, entries: int) -> bytes:
    """Padded and stored without compression, so that it can be written over once the entries are counted."""
    banner = f"%%MatrixMarket matrix coordinate {'integer' if whole else 'real'} general\n% cellpost"
    size = f"\n{genes} {cells} {entries}\n"
    return gzip.compress((banner.ljust(_HEADER_BYTES - len(size)) + size).encode(), compresslevel=0, mtime=0)


def _numbers(first: int, count: int) -> pa.Array:
    return pa.array(np.arange(first, first + count)).cast(pa.string())


def _names(*columns: pa.Array) -> pa.Buffer:
    return compressed(lines([quoted(column, "\t") for column in columns], "\t"), FEATURES)
