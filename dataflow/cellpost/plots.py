"""The report's plots. Each takes a result or its folder and returns a Matplotlib figure; pyplot is never involved.

A plot that a result has no data for, such as a tissue map without coordinates, raises `InputError`.

Examples
--------
>>> import cellpost
>>> run = cellpost.simulate_merfish(cells=20)
>>> figure = cellpost.plots.error_rates(cellpost.quantify(run.molecules, codebook=run.codebook))
>>> figure.axes[0].get_xlabel()
'Bit'
"""

from cellpost.reporting.general_plots import raw_against_estimate, tissue
from cellpost.reporting.imputation_plots import convergence, embeddings, held_out, side_information
from cellpost.reporting.merfish_plots import blanks, error_rates, model_fit, posteriors

__all__ = [
    "blanks",
    "convergence",
    "embeddings",
    "error_rates",
    "held_out",
    "model_fit",
    "posteriors",
    "raw_against_estimate",
    "side_information",
    "tissue",
]
