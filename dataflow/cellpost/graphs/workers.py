"""Check a cluster's workers before any work starts."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from distributed import WorkerPlugin

from cellpost.graphs.cluster import one_blas_thread
from cellpost_io.errors import InputError
from cellpost_io.storage import Location

log = logging.getLogger("cellpost")


class _Setup(WorkerPlugin):
    """Also reaches workers that join later, and turns away those of another version."""

    def __init__(self) -> None:
        self.version = version("cellpost")

    def setup(self, worker: Any) -> None:
        if version("cellpost") != self.version:
            raise RuntimeError(f"This worker has cellpost {version('cellpost')}, and the run needs {self.version}.")
        self.limits = one_blas_thread()

    def teardown(self, worker: Any) -> None:
        self.limits.restore_original_limits()


@contextmanager
def prepared(client: Any) -> Iterator[None]:
    """Wait for a worker, refuse other versions, and hold workers to one BLAS thread."""
    if not client.nthreads():
        log.info("Waiting for a worker ...")
        client.wait_for_workers(1)
    ours = version("cellpost")
    for worker, theirs in client.run(version, "cellpost", on_error="return").items():
        if theirs != ours and not isinstance(theirs, OSError):  # a lost worker is replaced, not reported
            found = f"cellpost {theirs}" if isinstance(theirs, str) else "no cellpost"
            raise InputError(f"Worker {worker} has {found}, and this is {ours}. Install one version everywhere.")
    name = f"cellpost-{uuid.uuid4().hex}"
    client.register_plugin(_Setup(), name=name)
    try:
        yield
    finally:
        if client.status == "running":
            client.unregister_worker_plugin(name)


def check_visible(client: Any, inputs: Sequence[Location], work: Location) -> None:
    """Refuse workers that do not see the inputs, or do not share the output folder with the client."""
    probe = work / f"probe-{uuid.uuid4().hex}"
    probe.write(b"cellpost")
    try:
        sizes = {file: file.info().size for file in (*inputs[:1], *inputs[-1:], probe)}
        for worker, unseen in client.run(_unseen, sizes, on_error="ignore").items():
            if unseen is not None:
                what = f"the output folder {work.parent.parent}" if unseen == probe else f"the input {unseen}"
                raise InputError(
                    f"Worker {worker} cannot see {what}. Use a shared file system or a bucket, "
                    "and give the workers its credentials in their environment."
                )
    finally:
        probe.delete()


def _unseen(sizes: dict[Location, int]) -> Location | None:
    for file, size in sizes.items():
        try:
            if file.info().size != size:
                return file
        except OSError:
            return file
    return None
