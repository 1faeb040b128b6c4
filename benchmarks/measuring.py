"""How the benchmarks measure time and memory, and the floor that jobs are held against."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float


def run(*command: object, **environment: str) -> Cost:
    """The cost of a command, summed over its processes."""
    before, start, peak = os.times(), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, env=os.environ | environment
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(time.perf_counter() - start, cpu, peak / 2**20)


def command(*arguments: object, **environment: str) -> Cost:
    return run(Path(sys.executable).with_name("cellpost"), *arguments, **environment)


def measure(call: Callable[[Path], object], path: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of a call. The first run pays for imports, so there are at least two."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 0.5):
        start = time.process_time()
        call(path)
        times.append(time.process_time() - start)
    return min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(function: Callable, *arguments: object):
    """Call a function in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parquet_files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, path.rglob("*.parquet"))) if path.is_dir() else [path]


def reading(path: Path) -> float:
    """CPU seconds that pyarrow takes to read Parquet files."""
    start = time.process_time()
    for file in parquet_files(path):
        pq.ParquetFile(file).read(use_threads=False)
    return time.process_time() - start


def encoding(path: Path) -> float:
    """CPU seconds that pyarrow takes to encode the content of Parquet files again."""
    seconds = 0.0
    for file in parquet_files(path):
        table = pq.ParquetFile(file).read()
        start = time.process_time()
        pq.write_table(table, pa.MockOutputStream(), compression="zstd", use_dictionary=["cell", "gene", "feat"])
        seconds += time.process_time() - start
    return seconds
