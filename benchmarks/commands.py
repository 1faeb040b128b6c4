"""Every command and its function, on a small and a large simulated input, beside a floor from the same run.

    python benchmarks/commands.py [--size small|large]

`command` is the whole process and `API` the call alone, both in CPU seconds on one thread. The floor is pyarrow
reading the call's input and encoding its output, so the ratio is API / floor. Cases that end in `threads` or `cluster`
use two workers.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from measuring import apart, command, encoding, measure, reading, run

import cellpost

PANELS = {
    "small": {"cells": 300, "genes": 100, "bits": 16},
    "large": {"cells": 30_000, "genes": 480, "bits": 26},
}
TRANSCRIPTOMES = {"small": {"cells": 300, "genes": 1500}, "large": {"cells": 4000, "genes": 12_000, "depth": 5000}}


@dataclass
class Case:
    name: str
    function: str
    source: Path | None
    output: str | None
    options: dict = field(default_factory=dict)


def cases(folder: Path, size: str) -> Iterator[Case]:
    panel, book, one = PANELS[size], folder / "codebook.tsv", {"workers": 1}
    yield Case("codebook", "codebook", None, book.name, {"genes": panel["genes"], "bits": panel["bits"]})
    tissue = {"cells": panel["cells"], "codebook": book, "types": 9, "mean": 1, "p0": 0.02, "p1": 0.07}
    yield Case("simulate merfish", "simulate_merfish", None, "merfish", tissue | one)
    yield Case("simulate scrna", "simulate_scrna", None, "scrna", TRANSCRIPTOMES[size] | one)
    molecules, counts = folder / "merfish/molecules.parquet", folder / "scrna/counts.parquet"
    yield Case("convert", "convert", molecules, "converted", one)
    yield Case("error-rates", "error_rates", molecules, None, {"codebook": book} | one)
    yield Case("quantify published", "quantify", molecules, "published", {"codebook": book, "model": "published"} | one)
    yield Case("quantify", "quantify", molecules, "calibrated", {"codebook": book} | one)
    yield Case("quantify threads", "quantify", molecules, "again", {"codebook": book, "workers": 2})
    yield Case("quantify cluster", "quantify", molecules, "again", {"codebook": book, "workers": 2, "cluster": "local"})
    yield Case("impute", "impute", counts, "counts", one)
    yield Case("impute threads", "impute", counts, "again", {"workers": 2})
    yield Case("impute bfimpute", "impute", counts, "bfimpute", {"model": "bfimpute"} | one)
    for result, labels in (("calibrated", "merfish"), ("counts", "scrna")):
        groups = {"groups": folder / labels / "labels.csv"}
        yield Case(f"diffexp {result}", "diffexp", folder / result, "tested.parquet", groups | one)
        yield Case(f"report {result}", "report", folder / result, "report.html")
    yield Case("export", "export", folder / "calibrated", "result.h5ad")


def call(case: Case, folder: Path) -> None:
    output = {"output": folder / case.output, "overwrite": True} if case.output else {}
    getattr(cellpost, case.function)(*filter(None, [case.source]), **output, **case.options)


def arguments(case: Case, folder: Path) -> list[object]:
    name = case.function.replace("simulate_", "simulate ").replace("_", "-").split()
    options = [item for option, value in case.options.items() for item in (f"--{option}", value)]
    output = ["-o", folder / case.output, "--overwrite"] if case.output else []
    return [*name, *filter(None, [case.source]), *output, *options]


def floor(case: Case, folder: Path) -> float:
    written = case.output and folder / case.output
    return (reading(case.source) if case.source else 0) + (encoding(written) if written and written.is_dir() else 0)


def open_result(read: str, folder: Path) -> None:
    result = cellpost.open(folder / "calibrated")
    cells, genes = result.cells["cell"][:100].to_pylist(), result.genes["gene"].to_pylist()
    {
        "matrix": result.matrix,
        "pmf": partial(result.pmf, cells[0], genes[0]),
        "draws": partial(result.draws, 20, cells=cells),
    }[read]()


def start_up(folder: Path) -> None:
    """Wall seconds before any work: help, and a first run that compiles its kernels beside a later one."""
    python = run(sys.executable, "-c", "pass").wall
    print(f"\ncellpost --help: {command('--help').wall:.2f} s; python alone: {python:.2f} s")
    jobs = [
        case
        for case in cases(folder, "small")
        if case.function in ("quantify", "impute") and case.options["workers"] == 1
    ]
    for name, words in [(case.name, arguments(case, folder)) for case in jobs] + [("demo", ["demo", folder / "demo"])]:
        with tempfile.TemporaryDirectory() as cache:
            first, later = (command(*words, NUMBA_CACHE_DIR=cache).wall for _ in range(2))
        print(f"{name}: first run {first:.1f} s, later {later:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", choices=PANELS, action="append")
    options = parser.parse_args()
    for size in options.size or PANELS:
        print(f"\n{size:22}{'wall s':>8}{'command':>9}{'API':>8}{'floor':>8}{'ratio':>7}{'MB':>6}")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for case in cases(folder, size):
                several = case.options.get("workers", 1) > 1
                api = None if several else apart(measure, partial(call, case), folder)[0]
                cost, least = command(*arguments(case, folder)), floor(case, folder)
                held = "" if api is None else f"{api:8.2f}" + (f"{least:8.3f}{api / least:7.1f}" if least else "")
                print(f"{case.name:22}{cost.wall:8.2f}{cost.cpu:9.2f}{held:23}{cost.megabytes:6.0f}", flush=True)
            least = reading(folder / "calibrated")
            for read in ("matrix", "pmf", "draws"):
                api, peak = apart(measure, partial(open_result, read), folder)
                print(f"{'Result.' + read:39}{api:8.2f}{least:8.3f}{api / least:7.1f}{peak:6.0f}", flush=True)
            if size == "small":
                start_up(folder)


if __name__ == "__main__":
    main()
