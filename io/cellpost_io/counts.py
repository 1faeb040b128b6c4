"""What every reader gives: a source of counts, in blocks of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellpost_io.storage import Location


@dataclass(frozen=True)
class Counts:
    """A block of cells by genes. Ids are plain strings, each once; values are float32, finite and not negative."""

    cells: pa.Array
    genes: pa.Array
    counts: csr_array
    """All calls, exact and corrected."""
    corrected: csr_array | None = None
    """Those of `counts` that had one bit corrected, where the input says."""
    readouts: pa.Table | None = None
    """Molecules by `gene` and `readout` (the bits as read, as text), in `count`, pooled over the cells."""
    unassigned: int = 0
    """Molecules outside every cell, which were left out."""
    positions: NDArray[np.float64] | None = None
    """x and y by cells, NaN if unknown, where the rows of a table of molecules repeat them."""


@dataclass(frozen=True)
class Source:
    """An opened input. Opening reads only headers; workers run the pieces, which can be pickled."""

    name: str
    layout: str
    """What the input was understood to be, in a few words."""
    pieces: Sequence[Callable[[], Iterator[Counts]]]
    files: Sequence[Location] = ()
    """Every file that is read, so that a change is noticed and none is overwritten."""
    genes: pa.Table | None = None
    """`gene` and metadata, in the order of every block's columns; None where only the rows name the genes."""
    cells: Callable[[], pa.Table] | None = None
    """Reads `cell` and metadata (`x` and `y` for a position), to be joined by id."""
    ordered: bool = False
    """Each cell is whole in one block, and their order is kept. Otherwise a cell's calls may be in any block."""
    notes: Sequence[str] = ()
    """What the user should be told, such as columns that were set aside."""


@dataclass(frozen=True)
class Codebook:
    """The words of a MERFISH experiment, in the file's order."""

    name: str
    genes: list[str]
    """The name of each word, blanks included."""
    words: NDArray[np.bool_]
    """Words by bits."""
    blank: NDArray[np.bool_]
    set_aside: Sequence[str] = ()
    """Genes that were imaged in rounds of their own and have no word."""
    notes: Sequence[str] = ()


def bit_strings(words: NDArray[np.bool_]) -> pa.Array:
    """Rows of bits as text.

    >>> bit_strings(np.eye(2, 3, dtype=bool)).to_pylist()
    ['100', '010']
    """
    digits = words.astype(np.uint8, order="C") + ord("0")
    return pa.array(digits.view(f"S{words.shape[1]}").ravel().tolist(), pa.string())
