"""What the plots read: an amount that does not grow with the result."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cellpost_io.result import Result

_CELLS, _GENES = 2000, 2000
_PARTS = {"quantify": 4, "impute": 16}  # a part of a whole transcriptome holds only a hundred cells


@dataclass(frozen=True)
class Sample:
    """Cells from parts all along the result, by the most counted genes."""

    rows: NDArray[Any]
    genes: NDArray[Any]
    raw: NDArray[Any]
    estimate: NDArray[Any]


_drawn: WeakKeyDictionary[Result, Sample] = WeakKeyDictionary()


def sample(result: Result) -> Sample:
    """The same sample every time, read once for each opened result."""
    if result not in _drawn:
        _drawn[result] = _draw(result)
    return _drawn[result]


def some_of(count: int, most: int) -> NDArray[Any]:
    """At most `most` of `count` positions, in a random but fixed order."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def _draw(result: Result) -> Sample:
    count = min(len(result.parts), _PARTS[result.manifest["command"]])
    parts = [result.parts[(2 * i + 1) * len(result.parts) // (2 * count)] for i in range(count)]
    share = _CELLS / sum(part.stop - part.start for part in parts)
    genes = np.argsort(-np.asarray(result.genes["total"]), kind="stable")[:_GENES]
    pieces = []
    for part in parts:
        cells = part.stop - part.start
        rows, values = some_of(cells, int(np.ceil(cells * share))), part.matrices(["raw", "estimate"])
        pieces.append((part.start + rows, *(matrix[np.ix_(rows, genes)] for matrix in values.values())))
    rows, raw, estimate = map(np.concatenate, zip(*pieces, strict=True))
    return Sample(rows, genes, raw, estimate)
