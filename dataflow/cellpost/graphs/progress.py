"""Progress: a bar with the time left on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger("cellpost")

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a phase of `total` steps (0 if unknown), and give the function that counts one."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        with _bar(title, total) as advance:
            yield advance
        return
    log.info("%s ...", title)
    start = shown = time.monotonic()
    done = 0

    def count() -> None:
        nonlocal done, shown
        done, now = done + 1, time.monotonic()
        if now - shown > _SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - start) / done * (total - done)))
            log.info("%s: %d of %d, about %s left", title, done, total, left)
            shown = now

    yield count


@contextmanager
def _bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TimeElapsedColumn()]
    if total:
        columns += [bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), bars.TextColumn("left")]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(title, total=total or None)
        yield lambda: display.advance(task)
