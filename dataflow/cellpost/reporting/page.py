"""The report's page."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from cellpost import plots
from cellpost.api.results import Result
from cellpost.reporting.style import NothingToPlot
from cellpost.reporting.verdict import judge
from cellpost_io.exports.selection import has_position

_DPI = 160


@dataclass(frozen=True)
class Section:
    title: str
    plot: Callable[[Result], Figure]
    caption: str


_TISSUE = Section(
    "Tissue map",
    plots.tissue,
    "Up to 40,000 cells at their coordinates. Straight edges or a grid in the counts point to imaging or "
    "segmentation, not to biology.",
)
_MERFISH = [
    Section(
        "Error rate for each bit",
        plots.error_rates,
        "A bit that stands out points to a weak hybridisation round or colour channel. Bars are level where the data "
        "cannot tell the bits apart.",
    ),
    Section(
        "Blanks against genes",
        plots.blanks,
        "Blanks are words with no probe, so all their calls are false. In a good run they lie at the far right, "
        "below nearly every gene.",
    ),
    Section(
        "Raw counts against estimates",
        plots.raw_against_estimate,
        "Above the dashed line, molecules that were misread are restored; below it, false calls are removed.",
    ),
    Section(
        "Example posteriors",
        plots.posteriors,
        "How many molecules a typical cell may have held, for genes with few calls and with many.",
    ),
    _TISSUE,
    Section(
        "Model fit",
        plots.model_fit,
        "Blanks on the dashed line get the false calls that the error rates and the background predict. "
        "A second peak of cells with few calls is often debris.",
    ),
]
_IMPUTATION = [
    Section(
        "Held-out prediction",
        plots.held_out,
        "Some molecules of a subset of cells were hidden, and the model was fitted on the rest. Further right is "
        "better; zero is what giving every cell the mean profile achieves. The whisker spans two standard errors.",
    ),
    Section(
        "Cells before and after",
        plots.embeddings,
        "Principal components of up to 2,000 cells and 500 variable genes. Any smoothing tightens clusters, and "
        "labels can create them, so only held-out prediction is evidence that it helped.",
    ),
    Section(
        "Raw counts against estimates",
        plots.raw_against_estimate,
        "On the left, how far single counts of the 2,000 most counted genes moved. On the right, genes above the "
        "dashed line gained counts overall.",
    ),
    Section(
        "Convergence",
        plots.convergence,
        "A settled sampler wanders round one level after burn-in. A drift in the kept sweeps calls for more sweeps.",
    ),
    Section(
        "Side information",
        plots.side_information,
        "Labels, batches and features are used only if they clearly improve the prediction of held-out molecules. "
        "Whiskers span two standard errors.",
    ),
]


def render(result: Result) -> str:
    """The whole page, with its images inside it."""
    manifest = result.manifest
    sections = _MERFISH if manifest["command"] == "quantify" else _IMPUTATION + [_TISSUE] * has_position(result.cells)
    options = manifest["parameters"] | {"seed": manifest["seed"]}
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return pages.get_template("report.html.jinja").render(
        manifest=manifest,
        name=result.location.name,
        verdict=judge(result),
        sections=[vars(section) | _drawn(section, result) for section in sections],
        options={name: value for name, value in options.items() if isinstance(value, str | int | float)},
        notes=dict.fromkeys(manifest["notes"] + manifest["fit"].get("not_identified", [])),
    )


def _drawn(section: Section, result: Result) -> dict[str, Any]:
    try:
        figure = section.plot(result)
    except NothingToPlot as reason:
        return {"image": None, "caption": str(reason)}
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
    return {"image": base64.b64encode(image.getvalue()).decode()}
