"""Design a MERFISH codebook, or describe one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellpost.api.inputs import given_rates
from cellpost.kernels.merfish.describe import describe
from cellpost.kernels.merfish.design import assign_words, design_code, most_words
from cellpost_io.counts import Codebook
from cellpost_io.errors import InputError
from cellpost_io.exports.codebook import check_names, numbered, plain_table
from cellpost_io.exports.table import table_target, write_table
from cellpost_io.limits import LIMITS, check_limit
from cellpost_io.readers import read_codebook, read_gene_list
from cellpost_io.readers.codebook import BLANKS
from cellpost_io.schemas import annotated
from cellpost_io.storage import PathLike

_REPORTED_RATES = 0.04, 0.1  # p0 and p1 of the first protocol (Chen et al. 2015)
_LEAST_BLANKS, _USUAL_BLANKS = 0.05, 0.1  # for each gene
_SHORTEST, _HEAVIEST = 16, 16
_FATES = {"exact": "called exactly", "corrected": "corrected", "miscall": "miscalled", "dropout": "lost"}


@dataclass(frozen=True, repr=False)
class CodebookReport:
    """A codebook, and what to expect of it at given error rates."""

    table: pa.Table
    """`feat`, `codeword` and `expressed`: what `quantify` takes as its codebook."""
    words: pa.Table
    """For each word: `weight`, the `distance` to its nearest `neighbours`, the chances that a molecule is called
    `exact`, `corrected`, as another word (`miscall`) or not at all (`dropout`), and that `noise` is called as it."""
    bits: pa.Table
    """For each bit: `pos`, the `words` that set it, `p0` and `p1`."""
    distances: dict[int, int]
    """The number of pairs of words at each Hamming distance."""
    notes: list[str]

    def __repr__(self) -> str:
        expressed = np.asarray(self.table["expressed"]) == 1
        use, weights = np.asarray(self.bits["words"]), np.asarray(self.words["weight"])
        distance = min(self.distances, default=0)
        at_least = np.asarray(self.words["neighbours"]) * (np.asarray(self.words["distance"]) == distance)
        p0, p1 = (np.asarray(self.bits[rate]).mean() for rate in ("p0", "p1"))
        lines = [
            f"{expressed.sum():,} genes and {(~expressed).sum():,} blanks in {len(use)} bits",
            f"Bits set in a word: {_span(weights)}. Words that set a bit: {_span(use)}",
            f"Minimum distance {distance}: one wrong bit {'is' if distance > 2 else 'cannot be'} corrected",
            f"A word has {at_least.mean():.1f} neighbours that close, on average",
            "Pairs by distance: " + ", ".join(f"{pairs:,} at {d}" for d, pairs in self.distances.items()),
            f"At p0 = {p0:.3g} and p1 = {p1:.3g}, a gene's molecules are:",
        ]
        for column, fate in _FATES.items():
            shares = np.asarray(self.words[column])[expressed]
            lines.append(f"  {shares.mean():7.2%} {fate} ({shares.min():.2%} to {shares.max():.2%} by gene)")
        lines.append(f"{np.asarray(self.words['noise']).sum():.3%} of noise spots are called as some word")
        return "\n".join(lines + self.notes)


def _span(counts: NDArray[Any]) -> str:
    return " to ".join(f"{end:,}" for end in sorted({counts.min(), counts.max()}))


def codebook(
    source: Any = None,
    output: PathLike | None = None,
    *,
    genes: Any = None,
    bits: int | None = None,
    weight: int = 4,
    distance: int = 4,
    blanks: int | None = None,
    blank_names: str | None = None,
    p0: float | None = None,
    p1: float | None = None,
    error_rates: Any = None,
    seed: int = 0,
    overwrite: bool = False,
) -> CodebookReport:
    """Design a MERFISH codebook for `genes`, or describe the one in `source`.

    Parameters
    ----------
    source
        An existing codebook: a path or a table.
    output
        A ``.tsv``, ``.csv`` or ``.parquet`` file for `feat`, `codeword` and `expressed`.
    genes
        A list of names, a file with one on each line, or a number of genes.
    bits
        The length of a word. By default the shortest, from 16, that holds the genes and 5% of blanks.
    weight
        The number of bits set in each word.
    distance
        The least Hamming distance between words: 4 (MHD4) or 2 (MHD2).
    blanks
        The number of blanks. By default those that the list names, or else one for ten genes as far as words last.
    blank_names
        A regular expression for the names of the blanks in `source`.
    p0, p1, error_rates
        The chances that a 0 reads as 1 and a 1 as 0, or a table of them by bit. By default 0.04 and 0.1.
    seed
        Decides which gene gets which word.
    overwrite
        Replace `output` if it exists.

    Examples
    --------
    >>> report = codebook(genes=130)
    >>> len(report.table), min(report.distances)
    (140, 4)
    """
    if (source is None) == (genes is None):
        raise InputError("Give either a codebook to describe, or --genes to design one for.")
    if source is not None and (bits, weight, distance, blanks) != (None, 4, 4, None):
        raise InputError("--bits, --weight, --distance and --blanks shape a new codebook. Give them with --genes.")
    target = None if output is None else table_target(output, [source, genes, error_rates], overwrite=overwrite)
    if source is None:
        book = design(genes, bits=bits, weight=weight, distance=distance, blanks=blanks, seed=seed)
    else:
        book = read_codebook(source, blanks=blank_names)
    rates = assumed_rates(book, p0, p1, error_rates)
    table, found = plain_table(book), describe(book.words, rates)
    if target is not None:
        check_names(book, target)
        write_table(target, table)
    use = {"pos": np.arange(rates.shape[1]), "words": book.words.sum(axis=0), "p0": rates[0], "p1": rates[1]}
    return CodebookReport(
        table,
        annotated(table.select(["feat"]), found.words),
        pa.table(use),
        {distance: int(pairs) for distance, pairs in enumerate(found.pairs) if pairs},
        [*book.notes, *([] if book.blank.any() else ["There are no blanks, so false calls will be hard to measure."])],
    )


def assumed_rates(book: Codebook, p0: float | None, p1: float | None, error_rates: Any) -> NDArray[np.float64]:
    """p0 and p1 by bits: as given, or else those reported for the first protocol."""
    if error_rates is None:
        p0, p1 = (reported if rate is None else rate for rate, reported in zip((p0, p1), _REPORTED_RATES, strict=True))
    return np.asarray(given_rates(p0, p1, error_rates, book))


def design(
    genes: Any, *, bits: int | None = None, weight: int = 4, distance: int = 4, blanks: int | None = None, seed: int = 0
) -> Codebook:
    """Give each gene and blank a word; see `codebook` for the parameters."""
    if distance not in (2, 4):
        raise InputError(f"--distance is {distance}. Choose 4 (MHD4, corrects one bit) or 2 (MHD2, holds more genes).")
    check_limit("bits", bits or 0, "--bits")
    if not 2 <= weight <= _HEAVIEST:
        raise InputError(f"--weight is {weight}. Set from 2 to {_HEAVIEST} bits of a word.")
    if bits is not None and bits < weight + 2:
        raise InputError(f"--bits is {bits} and --weight is {weight}. Leave at least 2 bits of a word clear.")
    if blanks is not None and blanks < 0:
        raise InputError(f"--blanks is {blanks}. Give 0 or more.")
    names, named_blanks = _names(genes)
    if blanks is not None and blanks < len(named_blanks):
        raise InputError(f"The gene list names {len(named_blanks)} blanks, and --blanks is {blanks}. Raise or omit it.")
    if blanks is None and not named_blanks:
        least, most = 0 if bits else ceil(_LEAST_BLANKS * len(names)), ceil(_USUAL_BLANKS * len(names))
    else:
        least = most = blanks or len(named_blanks)
    check_limit("codewords", len(names) + least, "Genes and blanks")
    size = min(len(names) + most, LIMITS["codewords"])
    words = _words(len(names) + least, size, bits, weight, distance)

    blanks = len(words) - len(names)
    fresh = [name for name in numbered("Blank-", blanks + len(named_blanks)) if name not in set(named_blanks)]
    names = [*names, *[*named_blanks, *fresh][:blanks]]
    words = assign_words(words, blanks, np.random.default_rng(seed))
    return Codebook("the designed codebook", names, words, np.arange(len(words)) >= len(words) - blanks)


def _names(genes: Any) -> tuple[list[str], list[str]]:
    """The genes, and those entries of their list that every reader would take for blanks."""
    if isinstance(genes, int | np.integer):
        check_limit("codewords", int(genes), "--genes")
        listed = numbered("Gene", int(genes))
    else:
        listed = list(dict.fromkeys(filter(None, map(str.strip, read_gene_list(genes)))))
    blank = re.compile(BLANKS, re.IGNORECASE).search
    names = [name for name in listed if not blank(name)]
    if not names:
        raise InputError("There are no genes to encode. Give --genes a list of names, or a number above 0.")
    return names, [name for name in listed if blank(name)]


def _words(least: int, most: int, bits: int | None, weight: int, distance: int) -> NDArray[np.bool_]:
    """Between `least` and `most` words, of the given length or else of the shortest that holds them."""
    lengths = [bits] if bits else range(max(_SHORTEST, 2 * weight), LIMITS["bits"] + 1)
    found = ""
    for length in lengths:
        bound = most_words(length, weight, distance)
        found = f"no such code has more than {bound:,}"
        if bound >= least:
            words = design_code(most, bits=length, weight=weight, distance=distance)
            if len(words) >= least:
                return words
            found = f"the largest code found has {len(words):,}"
    raise InputError(
        f"{least:,} genes and blanks do not fit in words of {bits or LIMITS['bits']} bits with {weight} set at "
        f"distance {distance}: {found}. Raise --weight, raise or omit --bits, or use fewer genes or blanks."
    )
