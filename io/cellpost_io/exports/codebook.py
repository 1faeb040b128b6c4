"""Codebooks as tables, in the layouts that are written."""

import re

import numpy as np
import pyarrow as pa

from cellpost_io.counts import Codebook, bit_strings
from cellpost_io.errors import InputError, some
from cellpost_io.exports.text import inert
from cellpost_io.storage import Location


def numbered(prefix: str, count: int) -> list[str]:
    """Names that sort in their own order.

    >>> numbered("Gene", 10)[::9]
    ['Gene01', 'Gene10']
    """
    width = len(str(count))
    return [f"{prefix}{number:0{width}}" for number in range(1, count + 1)]


def check_names(book: Codebook, file: Location) -> None:
    """Refuse names that text could hold only altered: those a spreadsheet would run, comments and broken lines."""
    guarded = inert(pa.array(book.genes)).to_pylist()
    odd = [gene for gene, safe in zip(book.genes, guarded, strict=True) if gene != safe or re.search("^#|[\r\n]", gene)]
    if odd and not file.name.endswith(".parquet"):
        raise InputError(
            f"{file} cannot hold the names {some(odd)}, which would be read as formulas, comments or several lines. "
            "Rename these genes."
        )


def plain_table(book: Codebook) -> pa.Table:
    """`feat`, `codeword` and `expressed`, as MERFISHtools has them."""
    expressed = (~book.blank).astype(np.int32)
    return pa.table({"feat": pa.array(book.genes), "codeword": bit_strings(book.words), "expressed": expressed})


def wide_table(book: Codebook) -> pa.Table:
    """A column for each bit, as a MERSCOPE has them. Only its name marks a blank."""
    names = pa.array(book.genes)
    bits = zip(numbered("bit", book.words.shape[1]), book.words.T.astype(np.int32), strict=True)
    return pa.table({"name": names, "id": names, "barcodeType": ["merfish"] * len(names), **dict(bits)})
