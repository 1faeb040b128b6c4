"""The `cellpost` command. Exit status: 0 done, 2 bad input or usage, 1 anything else."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from cellpost.commands.codebook import codebook
from cellpost.commands.convert import convert
from cellpost.commands.demo import demo
from cellpost.commands.diffexp import diffexp
from cellpost.commands.error_rates import error_rates
from cellpost.commands.export import export
from cellpost.commands.impute import impute
from cellpost.commands.quantify import quantify
from cellpost.commands.report import report
from cellpost.commands.simulate import simulate
from cellpost_io.errors import InputError

_INTERRUPTED = 130

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo)
app.command()(quantify)
app.command()(impute)
app.command()(report)
app.command()(export)
app.command()(error_rates)
app.command()(convert)
app.command()(diffexp)
app.command()(codebook)
app.add_typer(simulate, name="simulate")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"cellpost {version('cellpost')}")
        raise typer.Exit


@app.callback()
def _options(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Expression estimates with honest uncertainty, from MERFISH and scRNA-seq counts."""
    log = logging.getLogger("cellpost")
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.handlers = [_Lines()]


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # runs use one anyway; idle threads only slow the start
    gc.set_threshold(200_000)  # imports and compilation make millions of objects that are no garbage
    atexit.register(gc.freeze)  # nor need they be searched for garbage at exit
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled run ends its cluster's jobs too
    try:
        app(prog_name="cellpost")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Interrupted. Run the same command again to resume.", file=sys.stderr, flush=True)
            os._exit(_INTERRUPTED)  # without waiting for threads that are deep in a kernel
        raise
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (OSError, MemoryError) as error:
        cause = " ".join([str(error).rstrip("."), *getattr(error, "__notes__", [])]) or "Out of memory"
        print(f"Error: {cause}. Once that is mended, run the same command again to resume.", file=sys.stderr)
        sys.exit(1)
