"""Options that several commands share. Nothing heavy is imported, so the command line can use them."""

from typing import TypedDict

from cellpost_io.options import ReadOptions


class RunOptions(TypedDict, total=False):
    """Where a job runs. None of these changes a number."""

    workers: int | None
    scheduler: str | None
    cluster: str | None
    memory: str | None


class JobOptions(ReadOptions, RunOptions, total=False):
    """How to read the input and where to run."""
