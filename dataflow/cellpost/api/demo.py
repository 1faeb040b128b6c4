"""Both jobs on simulated experiments, whose truth is known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cellpost.api.impute import impute
from cellpost.api.quantify import quantify
from cellpost.api.report import report
from cellpost.api.simulate import simulate_merfish, simulate_scrna
from cellpost_io.errors import InputError
from cellpost_io.simulation import Simulation
from cellpost_io.storage import Location, PathLike

_MARK = "_demo"


@dataclass(frozen=True)
class Outcome:
    """One job of the demo. Errors are root mean squares against the truth."""

    name: str
    raw_error: float
    error: float
    coverage: float
    """The share of true values inside their 95% interval."""
    report: Location


def demo(folder: PathLike = "cellpost-demo") -> list[Outcome]:
    """Simulate a MERFISH and an scRNA-seq experiment in `folder`, run both jobs, and write their reports."""
    root = Location.of(folder)
    if root.info().is_file or (root.files(recursive=True) and not (root / _MARK).exists()):
        raise InputError(f"{root} holds files that the demo did not write. Choose a new or empty folder.")
    (root / _MARK).write(b"")
    tissue = simulate_merfish(root / "merfish", cells=2000, types=6, overwrite=True)
    counted = quantify(tissue.input, root / "merfish-result", codebook=root / "merfish/codebook.tsv", overwrite=True)
    sequenced = simulate_scrna(root / "scrna", cells=400, genes=1000, overwrite=True)
    imputed = impute(sequenced.input, root / "scrna-result", overwrite=True)
    return [
        _outcome("MERFISH, molecules", tissue, counted, np.asarray),
        _outcome("scRNA-seq, log counts", sequenced, imputed, np.log1p),
    ]


def _outcome(name: str, experiment: Simulation, result: Any, scale: Callable[[Any], Any]) -> Outcome:
    cells, truth = experiment.cells["cell"].to_pylist(), experiment.matrix("truth")
    raw, estimate, lower, upper = (
        result.matrix(column, cells=cells, genes=experiment.genes) for column in ("raw", "estimate", "lower", "upper")
    )
    before, after = (float(np.sqrt(np.mean((scale(values) - scale(truth)) ** 2))) for values in (raw, estimate))
    return Outcome(name, before, after, float(np.mean((lower <= truth) & (truth <= upper))), report(result))
