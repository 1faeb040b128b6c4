"""The steps that `quantify` and `impute` share, from opened inputs to a result."""

from __future__ import annotations

import hashlib
import json
import logging
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

from cellpost.api.results import Result
from cellpost.graphs import job
from cellpost.graphs.cluster import execution, fitting_in_memory
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.inputs import Inputs, Side
from cellpost.graphs.model import Model
from cellpost.graphs.partition import partition, partition_entries
from cellpost.options import RunOptions
from cellpost_io.bundle import to_ipc
from cellpost_io.errors import InputError
from cellpost_io.storage import Location, PathLike
from cellpost_io.store import Store

if TYPE_CHECKING:
    from anndata import AnnData

log = logging.getLogger("cellpost")

_STORED_BYTES = 16  # of a row of `expression`, whose floats hardly compress
_WRITING_BYTES = 80  # of a row while its part is encoded


@dataclass(frozen=True)
class Job:
    command: str
    model_name: str
    model: Model
    inputs: Inputs
    parameters: dict[str, Any]
    """The options that decide the numbers, as JSON."""
    seed: int
    check: Callable[[Dataset], None]
    """Refuses data that the model cannot take."""
    validation: job.Validation | None = None


def run(task: Job, output: PathLike | None, overwrite: bool, running: RunOptions) -> Result:
    """Run a job, or resume it. Without an output, the result lives in a temporary folder for as long as it is used."""
    if not 0 <= task.seed < 2**32:
        raise InputError(f"--seed is {task.seed}. Give a whole number from 0 to {2**32 - 1}.")
    scratch = None
    if output is None:
        scratch = tempfile.TemporaryDirectory(prefix="cellpost-")
        output = scratch.name
    root = Location.of(output)
    store = Store(root, _identity(task, resumable=scratch is None))
    source, codebook = task.inputs.source, task.inputs.codebook
    sides = [Location.of(side.name) for side in vars(task.inputs).values() if isinstance(side, Side)]
    store.admit([*source.files, *sides, *([Location.of(codebook.name)] if codebook else [])], overwrite=overwrite)
    if store.work.exists():
        log.info("Resuming the unfinished run in %s.", root)
    notes = [*source.notes, *(codebook.notes if codebook else ())]
    with _undone_if_refused(store), execution(**running):
        data = partition(task.inputs, store.work, task.seed)
        task.check(data)
        rows = data.cells * len(data.written)
        log.info(
            "Read %s: %s cells by %s genes (%s).", source.name, f"{data.cells:,}", f"{len(data.genes):,}", source.layout
        )
        log.info(
            "The result will have %s rows and take up to about %s.", f"{rows:,}", format_bytes(rows * _STORED_BYTES)
        )
        writing = min(data.cells, data.partition_cells) * len(data.written) * _WRITING_BYTES
        with fitting_in_memory(max(task.model.memory(data), writing)):
            job.run(task.model, data, store, task.validation, {"layout": source.layout, "notes": notes})
    store.clean()
    result = Result(root)
    result.scratch = scratch
    for warning in result.manifest["warnings"]:
        log.warning("%s", warning)
    return result


def returning(data: Any, run: Callable[[], Result]) -> Result | AnnData:
    """An AnnData comes back as one, with the estimates as layers."""
    if type(data).__module__.partition(".")[0] != "anndata":
        return run()
    from cellpost.api.export import annotate, check_layers_fit

    check_layers_fit(
        data.n_obs, data.n_vars, "Save it as h5ad and give that file, then export the genes that you need."
    )
    return annotate(data, run())


@contextmanager
def partitioned(inputs: Inputs, folder: Location | None, running: RunOptions) -> Iterator[Dataset]:
    """Partition an input for a command that writes no result, in a scratch folder inside `folder`."""
    with tempfile.TemporaryDirectory(prefix="cellpost-") as local, execution(**running):
        scratch = Location.of(local)
        work = scratch if folder is None else folder / f"_{scratch.name}"
        try:
            yield partition(inputs, work, 0)
        finally:
            if work != scratch:
                work.delete()


@contextmanager
def _undone_if_refused(store: Store) -> Iterator[None]:
    try:
        yield
    except InputError:
        store.abandon()
        raise


def _identity(task: Job, *, resumable: bool) -> str:
    source = task.inputs.source
    files = [(str(file), info.size, info.mtime_ns) for file in source.files for info in [file.info()]]
    content = _digest(files or (replace(source, name="") if resumable else None))
    tables = {
        role: side.name if side.table is None else _digest(to_ipc(side.table.combine_chunks()).to_pybytes())
        for role, side in vars(task.inputs).items()
        if isinstance(side, Side)
    }
    if (book := task.inputs.codebook) is not None:
        tables["codebook"] = _digest((json.dumps(book.genes), book.words.tobytes(), book.blank.tobytes()))
    identity = {
        "cellpost_version": version("cellpost"),
        "command": task.command,
        "model": task.model_name,
        "parameters": task.parameters | {"partition_entries": partition_entries()},
        "seed": int(task.seed),
        "input": {
            "name": source.name,
            "files": len(files),
            "bytes": sum(size for _, size, _ in files),
            "digest": content,
        },
        "annotations": tables,
    }
    return json.dumps(identity, default=lambda value: value.tolist())


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # without the memo, equal values give equal bytes
    pickler.dump(value)
    return digest.hexdigest()[:32]
