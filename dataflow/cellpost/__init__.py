"""Expression estimates with honest uncertainty, from MERFISH and scRNA-seq counts.

Each function's module is imported on first use, so that importing cellpost costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellpost import plots as plots
    from cellpost.api.codebook import codebook as codebook
    from cellpost.api.convert import convert as convert
    from cellpost.api.demo import demo as demo
    from cellpost.api.diffexp import diffexp as diffexp
    from cellpost.api.error_rates import error_rates as error_rates
    from cellpost.api.export import annotate as annotate
    from cellpost.api.export import export as export
    from cellpost.api.export import to_anndata as to_anndata
    from cellpost.api.impute import impute as impute
    from cellpost.api.quantify import quantify as quantify
    from cellpost.api.report import report as report
    from cellpost.api.results import Result as Result
    from cellpost.api.results import open as open
    from cellpost.api.simulate import simulate_merfish as simulate_merfish
    from cellpost.api.simulate import simulate_scrna as simulate_scrna
    from cellpost_io.errors import InputError as InputError

_HOMES = {
    "InputError": "cellpost_io.errors",
    "Result": "cellpost.api.results",
    "annotate": "cellpost.api.export",
    "codebook": "cellpost.api.codebook",
    "diffexp": "cellpost.api.diffexp",
    "convert": "cellpost.api.convert",
    "demo": "cellpost.api.demo",
    "error_rates": "cellpost.api.error_rates",
    "export": "cellpost.api.export",
    "impute": "cellpost.api.impute",
    "open": "cellpost.api.results",
    "quantify": "cellpost.api.quantify",
    "report": "cellpost.api.report",
    "simulate_merfish": "cellpost.api.simulate",
    "simulate_scrna": "cellpost.api.simulate",
    "to_anndata": "cellpost.api.export",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("cellpost.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'cellpost' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
