"""Checks on a result's figures, and the verdict that the worst of them decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from cellpost.kernels.convergence import RHAT_LIMIT
from cellpost_io.result import Result


class Grade(IntEnum):
    GOOD = 0
    CAUTION = 1
    POOR = 2


@dataclass(frozen=True)
class Check:
    name: str
    grade: Grade
    finding: str
    """What was measured, as a sentence."""
    rule: str = ""
    """How it is graded."""
    advice: str = ""
    """What to do if the grade is not good."""


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    headline: str
    reasons: list[str]
    checks: list[Check]


_HEADLINES = {
    "quantify": (
        "The run looks sound: the estimates can be used.",
        "The estimates can be used, with care.",
        "The run is noisy: rely on the intervals, and on abundant genes only.",
    ),
    "impute": (
        "Imputation helped: the estimates can be used.",
        "Use the estimates with care.",
        "Imputation did not help: do not rely on the estimates.",
    ),
}


def judge(result: Result) -> Verdict:
    """Grade a result. The reasons are its main finding and every check that fell short."""
    command = result.manifest["command"]
    checks = list(_merfish(result) if command == "quantify" else _imputation(result))
    shown = checks[:1] + sorted((check for check in checks[1:] if check.grade), key=lambda check: -check.grade)
    reasons = [f"{check.finding} {check.advice}" if check.grade else check.finding for check in shown]
    grade = max(check.grade for check in checks)
    if result.manifest["warnings"] and not grade:
        grade, reasons = Grade.CAUTION, [*reasons, "Every check passed, but the run gave the warnings below."]
    return Verdict(grade, _HEADLINES[command][grade], reasons, checks)


def _above(value: float, caution: float, poor: float = np.inf) -> Grade:
    return Grade(int(value > caution) + int(value > poor))


def _merfish(result: Result) -> Iterator[Check]:
    fit, genes = result.manifest["fit"], result.shape[1]
    goodness, false, source = fit["goodness_of_fit"], fit["misidentification_rate"], fit["rates_source"]
    if goodness["blank_calls"] is None:
        finding = "There are no blanks, so false calls were not measured."
        yield Check("False calls", Grade.CAUTION, finding, advice="Background may be counted as expression.")
    else:
        yield Check(
            "False calls",
            _above(false, 0.1, 0.25),
            f"About {false:.1%} of the genes' calls are false.",
            "Caution above 10%, poor above 25%.",
            "The estimates allow for them, but low counts say little.",
        )
    lost = float(np.mean(result.genes["dropout"]))
    yield Check(
        "Lost molecules",
        _above(lost, 0.4, 0.8),
        f"At the {source} error rates, {lost:.0%} of molecules are misread and called as no word.",
        "Caution above 40%, poor above 80%.",
        "The estimates restore them, so they lean on those rates.",
    )
    yield Check(
        "Error rates",
        Grade(source == "assumed"),
        f"The error rates were {source}: p0 {fit['p0']:.2%} and p1 {fit['p1']:.2%}.",
        "Caution if they are assumed.",
        "The data could not measure them, so the overall scale may be low.",
    )
    yield Check(
        "Genes above background",
        _above(fit["like_blank"] / genes, 0.25),
        f"{fit['like_blank']:,} of {genes:,} genes have no more calls than a blank would.",
        "Caution above a quarter.",
        "The gene table marks them as like_blank.",
    )
    if (freedom := goodness["degrees_of_freedom"]) > 0 and (chi_square := goodness["chi_square"]) is not None:
        yield Check(
            "Model fit",
            _above(chi_square, 3 * freedom + 10),
            f"The error model's chi-square is {chi_square:,.0f} on {freedom:,} degrees of freedom.",
            "Caution above 10 plus three times the degrees of freedom.",
            "It misses some of the run's errors, so intervals may be too narrow.",
        )
    depth = float(np.median(result.cells["total"]))
    yield Check(
        "Depth",
        Grade(depth < 20),
        f"The median cell has {depth:,.0f} calls.",
        "Caution below 20.",
        "A single cell says little; compare groups of cells.",
    )
    unsettled = 1 - float(np.mean(result.cells["converged"]))
    yield Check(
        "Convergence",
        _above(unsettled, 0.01),
        f"The fit converged in {1 - unsettled:.1%} of cells.",
        "Caution below 99%.",
        "The cell table marks them as converged.",
    )


def _imputation(result: Result) -> Iterator[Check]:
    manifest = result.manifest
    yield _prediction(manifest["validation"] or {"skipped": "it was switched off."})
    if rhats := [chain["rhat"] for chain in manifest["fit"]["convergence"] if chain["rhat"] is not None]:
        yield Check(
            "Convergence",
            _above(max(rhats), RHAT_LIMIT),
            f"The sampler's {'largest ' * (len(rhats) > 1)}R-hat is {max(rhats):.2f}.",
            f"Caution above {RHAT_LIMIT}.",
            "It has not settled; raise --sweeps.",
        )
    if raw := np.sum(result.genes["total"].to_numpy()):
        ratio = np.sum(result.genes["total_estimate"].to_numpy()) / raw
        yield Check(
            "Totals",
            Grade(not 1 / 1.25 <= ratio <= 1.25),
            f"The estimates add up to {ratio:.2f} times the raw counts.",
            "Caution beyond a factor of 1.25.",
            "That is right only if the zeros were real dropouts, which UMI counts seldom have.",
        )


def _prediction(validation: dict[str, Any]) -> Check:
    name = "Held-out prediction"
    if "skipped" in validation:
        finding = f"There was no cross-validation: {validation['skipped']}"
        return Check(name, Grade.CAUTION, finding, advice="Nothing shows whether imputation helped.")
    gain, raw, margin = validation["model"], validation["raw"], 2 * validation["standard_error"]
    finding = (
        f"On held-out molecules the estimates score {gain:+.3f} nats a molecule against the mean profile, "
        f"and the raw counts {raw:+.3f}."
    )
    rule = "Good if clearly above the raw counts and not below the mean profile; poor if clearly below either."
    if validation["helped"]:
        return Check(name, Grade.GOOD, finding, rule)
    if gain < max(raw, 0) - margin:
        better = "raw counts predict" if raw > gain else "mean profile predicts"
        return Check(name, Grade.POOR, finding, rule, f"The {better} better.")
    return Check(name, Grade.CAUTION, finding, rule, "The gain is not clear.")
