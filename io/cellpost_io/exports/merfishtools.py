"""The tables of MERFISHtools' `exp` command."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellpost_io.exports.selection import Selection

_LEAST_MASS = 1e-6  # MERFISHtools lists no count that is less likely


def estimate_tables(selection: Selection) -> Iterator[pa.Table]:
    """The most likely count and the 95% interval, as ``--estimate`` writes them."""
    mode = "map" if "map" in selection.result.columns else "estimate"
    columns = {"expr_map": mode, "expr_ci_lower": "lower", "expr_ci_upper": "upper"}
    for table in selection.tables(list(columns.values())):
        counts = {name: table[column].cast(pa.int64()) for name, column in columns.items()}
        yield pa.table({"cell": table["cell"], "feat": table["gene"], **counts})


def cdf_tables(selection: Selection, pmfs: Iterable[Any]) -> Iterator[pa.Table]:
    """The natural logarithm of P(X <= expr), from blocks with `rows`, `first`, `offsets` and `probability`."""
    genes = selection.gene_names
    for block in pmfs:
        points = np.flatnonzero(block.probability >= _LEAST_MASS)
        entry = np.repeat(np.arange(len(block.first), dtype=np.int32), np.diff(block.offsets))[points]
        yield pa.table(
            {
                "cell": pa.DictionaryArray.from_arrays(entry // len(genes), selection.ids(block.rows), safe=False),
                "feat": pa.DictionaryArray.from_arrays(entry % len(genes), genes, safe=False),
                "expr": (block.first - block.offsets[:-1])[entry] + points,
                "prob": np.log(np.minimum(_cumulative(block.probability, block.offsets[:-1], points, entry), 1)),
            }
        )


def _cumulative(mass: NDArray[Any], starts: NDArray[Any], points: NDArray[Any], entry: NDArray[Any]) -> NDArray[Any]:
    """Running sums that start again with each entry, in integers, so that no entry's rounding reaches the next."""
    unit = 2.0**-62
    steps = np.rint(mass / unit).astype(np.uint64)
    total = np.cumsum(steps)  # wraps round, which the difference undoes
    return np.asarray((total[points] - (total[starts] - steps[starts])[entry]) * unit)
