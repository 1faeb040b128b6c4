"""Open a result."""

from __future__ import annotations

from cellpost_io import result
from cellpost_io.storage import PathLike


class Result(result.Result):
    """A finished result, on a disk or in a bucket. Nothing large is read until it is asked for."""

    scratch: object = None
    """Keeps the temporary folder of a run without an output alive."""


def open(path: PathLike | Result) -> Result:
    """Open the folder that `quantify` or `impute` wrote.

    An unfinished or damaged result is refused with an `InputError`.
    """
    return path if isinstance(path, Result) else Result(path)
