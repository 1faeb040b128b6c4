"""Where graphs run: threads, a local cluster, a job queue, or a scheduler that is already up."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Unpack

import dask.config
import pyarrow as pa
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from threadpoolctl import threadpool_limits

from cellpost.options import RunOptions
from cellpost_io.errors import InputError

QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "htcondor": "HTCondorCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
}
_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
_SMALL_TASK = 2**29


def current_client() -> Any:
    """The distributed client in force, if any. Importing `distributed` is slow, and without it there is none."""
    if "distributed" not in sys.modules or dask.config.get("scheduler", None) in ("threads", "sync", "synchronous"):
        return None
    from distributed import get_client

    try:
        return get_client()
    except ValueError:
        return None


def one_blas_thread() -> Any:
    """More BLAS threads would change the last bits of results, and fight Dask's threads for the cores."""
    import scipy.linalg  # noqa: F401  (only libraries that are already loaded get limited)

    return threadpool_limits(1)


@contextmanager
def execution(**options: Unpack[RunOptions]) -> Iterator[None]:
    """Put a scheduler in force. Without options that is the caller's client, or else a thread for each core."""
    workers, address, kind = options.get("workers"), options.get("scheduler"), options.get("cluster")
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more.")
    if address and kind:
        raise InputError("--scheduler joins a cluster and --cluster starts one. Give only one of them.")
    memory = _bytes(options.get("memory"))
    with ExitStack() as stack:
        stack.enter_context(one_blas_thread())
        stack.enter_context(dask.config.set({"cellpost.memory": memory}))
        if address or kind:
            stack.enter_context(_connect(address or stack.enter_context(_start(str(kind), workers, memory))))
        if (client := current_client()) is not None:
            from cellpost.graphs.workers import prepared

            stack.enter_context(prepared(client))
        else:
            stack.enter_context(dask.config.set(scheduler="threads", num_workers=workers or CPU_COUNT))
            stack.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(workers or CPU_COUNT)
        yield


@contextmanager
def fitting_in_memory(needed: int) -> Iterator[None]:
    """Refuse a run whose largest task cannot fit, and run no more threads than fit together."""
    client, given = current_client(), dask.config.get("cellpost.memory", None)
    if client is not None:
        limits = [worker["memory_limit"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]
        available = given or min(filter(None, limits), default=needed)
    elif given or needed < _SMALL_TASK and needed * dask.config.get("num_workers") < 2 * _SMALL_TASK:
        available = given or 2 * _SMALL_TASK
    else:
        from distributed.system import MEMORY_LIMIT as available  # knows of containers and batch jobs
    if needed > available:
        raise InputError(
            f"This run needs about {format_bytes(needed)} of memory for its largest task, and a worker has "
            f"{format_bytes(available)}. Give workers more memory, or lower --rank or the number of genes."
        )
    with dask.config.set(num_workers=min(dask.config.get("num_workers", CPU_COUNT), available // max(needed, 1))):
        yield


def _bytes(size: str | None) -> int | None:
    try:
        return None if size is None else int(parse_bytes(size))
    except ValueError as error:
        raise InputError(f"--memory is {size!r}, which is not a size. Write it like 8GB.") from error


def _connect(target: Any) -> Any:
    from distributed import Client

    try:
        return Client(target)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler could be joined at {target}: {error}. Check the address and TLS."
        ) from error


def _start(kind: str, workers: int | None, memory: int | None) -> Any:
    if kind == "local":
        from distributed import LocalCluster

        return LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=memory or "auto",
            silence_logs=logging.ERROR,
            worker_dashboard_address=_LOOPBACK["dashboard_address"],
            **_LOOPBACK,
        )
    if kind not in QUEUES:
        raise InputError(f"--cluster is {kind!r}. Choose local, {', '.join(QUEUES)}.")
    try:
        import dask_jobqueue
    except ImportError as error:
        raise InputError(f"--cluster {kind} needs dask-jobqueue. Install cellpost with its `all` extra.") from error
    from distributed import Security

    settings = dask.config.get(f"jobqueue.{kind}")
    security = Security()
    cluster = getattr(dask_jobqueue, QUEUES[kind])(
        cores=settings["cores"] or 1,
        memory=memory or settings["memory"] or "4GiB",
        scheduler_options={"dashboard_address": _LOOPBACK["dashboard_address"]} | dict(settings["scheduler-options"]),
        # Anyone who reaches a scheduler can run code as its owner, so a shared machine always gets TLS.
        shared_temp_directory=settings["shared-temp-directory"] or os.getcwd(),  # for the run's own keys
        security=security if security.require_encryption else True,
    )
    cluster.adapt(minimum_jobs=workers or 4, maximum_jobs=workers or 4)  # unlike scale(), replaces lost jobs
    return cluster
