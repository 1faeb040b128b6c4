"""Run a graph on whatever scheduler is in force, and show its progress."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.config
from dask import threaded
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT

from cellpost.graphs.cluster import current_client
from cellpost.graphs.progress import progress

_FAN_IN = 16


def shared(value: Any) -> Delayed:
    """A value as one task, which Dask neither hashes nor looks into."""
    node: Delayed = delayed(_unwrap)(_Opaque(value))
    return node


class _Opaque:
    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrap(opaque: _Opaque) -> Any:
    return opaque.value


def fold(combine: Callable[[list[Any]], Any], pieces: Sequence[Delayed]) -> Delayed:
    """Combine in a tree of fixed shape, so that sums are the same on any scheduler and no task holds them all."""
    level = [delayed(combine)(list(pieces[i : i + _FAN_IN])) for i in range(0, len(pieces), _FAN_IN)]
    return level[0] if len(level) == 1 else fold(combine, level)


def compute(graph: Any, title: str, steps: Sequence[Delayed] = ()) -> Any:
    """Compute a Delayed, or a list of them. `steps` are the tasks, with small results, that the bar counts."""
    root = graph if isinstance(graph, Delayed) else delayed(list)(graph)
    client = current_client()
    with progress(title, len(steps)) as advance:
        if client is None:
            return _on_threads(root, steps, advance)
        return _on_cluster(client, root, steps, advance)


def _on_threads(root: Delayed, steps: Sequence[Delayed], advance: Callable[[], None]) -> Any:
    counted = {step.key for step in steps}
    callbacks = [(None, None, None, lambda key, *_: advance() if key in counted else None, None)]  # after each task
    pool = ThreadPoolExecutor(dask.config.get("num_workers", CPU_COUNT))
    try:
        # Delayed.compute would import `distributed` to look for a client.
        return threaded.get(dict(root.dask), root.key, pool=pool, callbacks=callbacks)
    except Exception:
        pool.shutdown(cancel_futures=True)  # no task may still be writing while a failed run is tidied up
        raise
    finally:
        pool.shutdown(wait=False)


def _on_cluster(client: Any, root: Delayed, steps: Sequence[Delayed], advance: Callable[[], None]) -> Any:
    from distributed import KilledWorker, as_completed

    futures = client.compute([root, *steps], optimize_graph=False)
    try:
        for future in as_completed(futures):
            if future is futures[0] or future.status != "finished":
                break
            advance()
        return future.result()
    except KilledWorker as error:
        raise MemoryError(
            "Workers died repeatedly on one task, most likely for lack of memory. "
            "Give each worker more, then run the same command again to resume."
        ) from error
    finally:
        client.cancel(futures)
