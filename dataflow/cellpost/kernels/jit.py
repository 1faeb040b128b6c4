"""One way to compile a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Sums may be reordered so that loops vectorise, but infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def jit(kernel: Kernel) -> Kernel:
    """Compile on first use, cache on disk, and release the GIL so that Dask's threads run side by side."""
    return cast(Kernel, numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(kernel))
