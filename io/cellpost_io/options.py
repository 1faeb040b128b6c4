"""How to read an input. This module imports nothing heavy, so the command line can use it."""

from typing import Literal, TypedDict


class ReadOptions(TypedDict, total=False):
    """Settings for inputs whose layout does not speak for itself."""

    cell_column: str | None
    gene_column: str | None
    count_column: str | None
    dist_column: str | None
    exact_column: str | None
    unassigned: str | None
    layer: str | None
    rows: Literal["cells", "genes"] | None
