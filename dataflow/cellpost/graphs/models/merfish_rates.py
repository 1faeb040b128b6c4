"""Fit a run's error rates, and put into words and tables what the fit shows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed, delayed
from scipy.sparse import csr_array

from cellpost.graphs.compute import shared
from cellpost.graphs.dataset import Dataset
from cellpost.graphs.model import Cells, Columns, Fit
from cellpost.kernels.merfish import diagnostics
from cellpost.kernels.merfish.calls import Array, Channel, call_probabilities, corrects
from cellpost.kernels.merfish.rates import HIGHEST, Pooled, RateFit, consult_cells, fit_rates
from cellpost_io.counts import Codebook
from cellpost_io.errors import InputError

_LEAST_RECOVERED = 5e-4
_MOSTLY_FALSE = 0.8
_SAMPLE_ENTRIES = 2**22
_SOME_CORRECTED = 200  # among this many calls, even the best protocol corrects several


def sample_size(data: Dataset) -> int:
    return min(max(_SAMPLE_ENTRIES // len(data.genes), 256), 2**14)


def fit_run(data: Dataset, book: Codebook, given: Array | None, sample: Delayed | None = None) -> Delayed:
    """The graph of the fitted rates and background, and their record. Pass a `sample` that is gathered anyway."""
    if given is not None or not book.blank.any() or (data.gene_corrected is not None and data.gene_corrected.any()):
        sample = None  # single cells would add nothing to the totals
    elif sample is None:
        sample = data.sample(sample_size(data))
    fitted: Delayed = delayed(_fit_run)(data.node, shared(book), shared(given), sample)
    return fitted


def _fit_run(data: Dataset, book: Codebook, given: Array | None, sample: Cells | None) -> tuple[RateFit, Fit]:
    if given is not None:
        _check_recoverable(book, given, "Check the rates, or leave them out to have them fitted")
    fit = fit_rates(_pool(data, book), given)
    if sample is not None and fit.pooled.decoding != "flagged":
        fit = consult_cells(fit, sample.counts)
    _check_recoverable(book, fit.rates, f"Check which calls {data.name} marks as corrected, or give the rates")
    return fit, _record(fit, data, book, given is not None)


def store_channel(channel: Channel) -> Columns:
    matrix = channel.miscalls
    return vars(channel) | {"miscalls": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def load_channel(arrays: Columns) -> Channel:
    own = arrays["own"]
    miscalls = csr_array((arrays["miscalls"], arrays["indices"], arrays["indptr"]), shape=(own.size, own.shape[1]))
    return Channel(own, miscalls, arrays["noise"])


def _pool(data: Dataset, book: Codebook) -> Pooled:
    totals, corrected = data.gene_totals.astype(float), data.gene_corrected
    if not corrects(book.words):
        if corrected is not None and corrected.any():
            raise InputError(
                f"{data.name} has {corrected.sum():,.0f} corrected calls, but {book.name} has words fewer than 3 bits "
                "apart, so none can be corrected. Give this experiment's codebook, or keep only exact calls (dist 0)."
            )
        return Pooled(book.words, book.blank, "exact", totals[None])
    if corrected is None:
        return Pooled(book.words, book.blank, "totals", totals[None])
    if not corrected.any() and totals.sum() >= _SOME_CORRECTED:
        return Pooled(book.words, book.blank, "exact", totals[None])
    return Pooled(book.words, book.blank, "flagged", np.stack([totals - corrected, corrected]), _flips(data, book))


def _flips(data: Dataset, book: Codebook) -> Array | None:
    if data.readouts is None:
        return None
    bits = book.words.shape[1]
    table = data.readouts.append_column("word", pc.index_in(data.readouts["gene"], pa.array(book.genes))).drop_null()
    text = table["readout"].to_pylist()
    if odd := [readout for readout in text if len(readout) != bits or readout.strip("01")]:
        raise InputError(
            f"{data.name} has the readout {odd[0]!r}, and the words of {book.name} have {bits} bits. "
            "Give readouts as text of 0 and 1 with their leading zeros, or remove that column."
        )
    readouts = np.frombuffer("".join(text).encode(), np.uint8).reshape(-1, bits) == ord("1")
    flips = diagnostics.misread_bits(book.words, np.asarray(table["word"]), readouts, np.asarray(table["count"]))
    return flips if flips.any() else None


def _check_recoverable(book: Codebook, rates: Array, remedy: str) -> None:
    each = np.arange(len(book.words))
    if (least := call_probabilities(book.words, rates, each, each)[0].min()) < _LEAST_RECOVERED:
        raise InputError(
            f"At error rates of {rates[0].mean():.0%} and {rates[1].mean():.0%}, only {least:.1e} of some word's "
            f"molecules in {book.name} are read without error, too few to count them. {remedy}."
        )


def _record(fit: RateFit, data: Dataset, book: Codebook, given: bool) -> Fit:
    pooled, blank, expected = fit.pooled, book.blank, fit.expected.sum(0)
    like_blank, false = diagnostics.like_blank(fit), diagnostics.misidentification_rate(fit)
    source = "given" if given else "fitted" if fit.measured else "assumed"
    unknown = _not_identified(fit, source)
    summary = {
        "rates_source": source,
        "calls": pooled.decoding,
        "per_bit": fit.per_bit and fit.measured,
        "readouts_used": pooled.flips is not None and not given,
        "p0": float(fit.rates[0].mean()),
        "p1": float(fit.rates[1].mean()),
        "not_identified": unknown,
        "goodness_of_fit": {
            "chi_square": fit.chi_square,
            "degrees_of_freedom": fit.freedom,
            "blank_spread": float(np.sqrt(fit.spread)) if blank.any() else None,
            "blank_calls": _observed_and_expected(fit, "blank"),
            "corrected_share": _observed_and_expected(fit, "corrected"),
        },
        "misidentification_rate": false,
        "like_blank": int(like_blank[~blank].sum()),
    }
    notes = [
        f"Error rates, {source}: {_describe(fit)}.",
        f"About {false:.1%} of the genes' calls are false.",
        f"{summary['like_blank']:,} of {(~blank).sum():,} genes have no more calls than a blank would.",
    ]
    if pooled.decoding == "exact" and corrects(book.words):
        notes.append("No call is marked as corrected, so the decoder is taken to have kept exact matches only.")
    warnings = [_disagreement(fit, other)] if given and (other := diagnostics.contradiction(fit)) else []
    if false > _MOSTLY_FALSE:
        warnings.append(f"The blanks are nearly as bright as the genes. Check that {book.name} is this run's codebook.")
    elif not given and (fit.rates >= HIGHEST).mean() > 0.25:
        warnings.append(f"The fitted error rates are at their upper limit. Check {data.name}'s flags and codebook.")
    if source == "assumed":
        # Without correction every misread bit loses a molecule, so the scale rests on the assumption.
        (warnings if pooled.decoding == "exact" else notes).append(unknown[0])
    blanks = {
        "gene": np.array(book.genes)[blank].tolist(),
        "total": data.gene_totals[blank],
        "expected": expected[blank],
    }
    tables = {
        "error_rates": pa.table({"pos": np.arange(fit.rates.shape[1]), "p0": fit.rates[0], "p1": fit.rates[1]}),
        "blanks": pa.table(blanks, pa.schema({"gene": pa.string(), "total": pa.float64(), "expected": pa.float64()})),
    }
    genes = {"expected": expected, "dropout": fit.channel.dropout, "like_blank": like_blank}
    genes["background"] = fit.background.sum(0)  # diffexp takes these calls off the raw counts
    arrays = store_channel(fit.channel) | {"noise_rate": np.array(diagnostics.noise_rate(fit))}
    return Fit(arrays, genes, tables, summary, notes, warnings)


def _describe(fit: RateFit) -> str:
    p0, p1 = fit.rates.mean(1)
    return f"p0 {p0:.2%} and p1 {p1:.2%}, at which {diagnostics.recovered(fit):.0%} of molecules are called right"


def _observed_and_expected(fit: RateFit, what: str) -> dict[str, float] | None:
    pooled = fit.pooled
    both = {"observed": pooled.calls, "expected": fit.expected}
    if what == "blank":
        return (
            {name: float(calls[:, pooled.blank].sum()) for name, calls in both.items()} if pooled.blank.any() else None
        )
    if pooled.decoding == "flagged":
        return {name: float(calls[1].sum() / max(calls.sum(), 1e-12)) for name, calls in both.items()}
    return None


def _disagreement(given: RateFit, preferred: RateFit) -> str:
    evidence = ""
    if share := _observed_and_expected(given, "corrected"):
        evidence = " {observed:.0%} of calls are corrected, where they predict {expected:.0%}.".format(**share)
    elif calls := _observed_and_expected(given, "blank"):
        evidence = " The blanks have {observed:,.0f} calls, where they predict {expected:,.0f}.".format(**calls)
    return (
        f"The data contradict the given error rates, {_describe(given)}.{evidence} "
        f"The run is better described by {_describe(preferred)}. Leave the rates out to use those."
    )


def _not_identified(fit: RateFit, source: str) -> list[str]:
    flagged, blanks = fit.pooled.decoding == "flagged", fit.pooled.blank.any()
    unknown = []
    if source == "assumed":
        cause = "the blanks do not clearly follow their neighbours" if blanks else "there are no blanks"
        unknown.append(
            f"The error rates could not be measured, as no call is marked as corrected and {cause}. Rates no higher "
            "than those of MERFISH protocol 2 are assumed, so lost molecules may be undercounted; give them if known."
        )
    elif source == "fitted":
        if not flagged:
            unknown.append(
                "The blanks measure the product of p0 and p1. Their ratio follows earlier experiments, and the "
                "overall scale of the estimates depends on it."
            )
        elif fit.pooled.calls.sum() < _SOME_CORRECTED:
            unknown.append("There are too few calls to measure the error rates well, so they rest on the prior too.")
        elif fit.pooled.flips is None:
            unknown.append("Without readouts, p0 and p1 are told apart only weakly; their joint effect is measured.")
        if not fit.per_bit:
            unknown.append("There are too few blanks to tell the bits apart, so all share one p0 and one p1.")
    if not blanks:
        unknown.append("Without blanks, background is not measured and may be counted as expression.")
    return unknown
