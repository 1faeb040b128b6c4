"""How to read an input. This module imports nothing heavy, so the command line can use it."""

from typing import Literal, TypedDict


class ReadOptions(TypedDict, total=False):
    """Settings for inputs whose layout does not speak for itself."""

    cell_column: str | None
    """The column of cell ids."""
    gene_column: str | None
    """The column of gene names."""
    count_column: str | None
    """The column of counts in a long table; "none" if each row is one molecule."""
    dist_column: str | None
    """A column with 0 for an exact call and 1 for a corrected one."""
    exact_column: str | None
    """A column with 1 for an exact call and 0 for a corrected one."""
    unassigned: str | None
    """The cell id of molecules outside every cell; -1 by default."""
    layer: str | None
    """In AnnData, "X", "raw" or a layer; in a 10x HDF5 file of several genomes, the genome."""
    rows: Literal["cells", "genes"] | None
    """What the rows of a matrix are."""
