"""Codebooks: a column for each bit (MERlin, MERSCOPE, merfish3d), or the word in one field (Zhuang, MERFISHtools)."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from cellpost_io.counts import Codebook
from cellpost_io.errors import InputError, some
from cellpost_io.limits import LIMITS, check_limit
from cellpost_io.readers import names
from cellpost_io.readers.columns import as_flag
from cellpost_io.readers.files import reading, visible_files
from cellpost_io.readers.foreign import refuse_xenium
from cellpost_io.readers.tables import Table, is_path
from cellpost_io.readers.text import TextTable
from cellpost_io.storage import Location

BLANKS = r"^(blank|notarget)"
_NAME = ("name", *names.GENE)
_WORD = ("codeword", "barcode", "code", "word", "binary")
_NOT_BITS = ("id", "barcodetype", "expressed", "blank", "isblank", "transcriptid", *_NAME)
_NEEDED = "A codebook has a header, a column of names (name or feat), and a codeword column or a column for each bit."


def read_codebook(source: Any, *, blanks: str | None = None) -> Codebook:
    """Read a MERFISH codebook.

    Parameters
    ----------
    source
        A path or a table, in the layout of MERlin, MERSCOPE, the Zhuang lab, MERFISHtools or merfish3d-analysis.
    blanks
        A regular expression that finds the names of blanks, in any letter case. By default they start with
        ``blank`` or ``notarget``. Words with 0 in a column ``expressed`` are blanks whatever their names.
    """
    if isinstance(source, Codebook):
        return source
    table = Table.of(source, (*_NAME, *_WORD, "id", "expressed", "bit01", "bit1"), name="the codebook")
    key, word = table.find(*_NAME), table.find(*_WORD)
    key = 0 if key is None else key
    if table.keywords[key] not in _NAME and not table.first.holds_text(key):
        raise InputError(f"{table.name} has no names for its words: it starts with {some(table.columns)}. {_NEEDED}")
    if table.find(*names.CELL_ID) is not None:
        raise InputError(f"{table.name} lists cells, so it looks like counts or labels, not a codebook. {_NEEDED}")
    if len(table.columns) > 2 * LIMITS["bits"]:  # refused before it is read; a few columns are not bits
        check_limit("bits", len(table.columns) - 1, table.name)
    stored = table.read(range(len(table.columns)))
    check_limit("codewords", len(stored), table.name)
    if word is not None and not isinstance(table.first, TextTable) and not table.first.holds_text(word):
        raise InputError(f"{table.name}: the codewords are numbers, which lose leading zeros. Write them as text.")
    with reading(table.name):
        columns = [[(v or "").strip() for v in column.cast(pa.string()).to_pylist()] for column in stored.columns]
    kind = table.find("barcodetype")
    aside = [kind is not None and columns[kind][row].lower() == "sequential" for row in range(len(stored))]
    set_aside = [name for name, skip in zip(columns[key], aside, strict=True) if skip]
    if set_aside:
        columns = [[value for value, skip in zip(column, aside, strict=True) if not skip] for column in columns]
    genes = columns[key]
    words = _from_bits(table, columns, key) if word is None else [_joined(text) for text in columns[word]]
    _check(table.name, genes, words)
    blank, notes = _blanks(table, columns, genes, blanks)
    if set_aside:
        notes.append(f"{len(set_aside)} sequential genes have no codeword and are set aside: {some(set_aside)}.")
    bits = np.frombuffer("".join(words).encode(), np.uint8).reshape(len(words), -1) == ord("1")
    return Codebook(table.name, genes, bits, np.array(blank), set_aside, notes)


def _joined(word: str) -> str:
    """Digits may be spaced, or guarded against a spreadsheet by an apostrophe or ="..."."""
    return re.sub(r"""[\s'"=]""", "", word)


def _from_bits(table: Table, columns: list[list[str]], key: int) -> list[str]:
    """Bits are the columns from the first to the last that is mostly 0 and 1; those round them describe genes."""
    flags = {}
    for position, (word, column) in enumerate(zip(table.keywords, columns, strict=True)):
        if position != key and word not in ("", *_NOT_BITS) and not word.startswith("aux") and any(column):
            meaning = {value: as_flag(value) for value in set(column)}
            flags[position] = [meaning[value] for value in column]
    likely = [position for position, column in flags.items() if 2 * column.count(None) <= len(column)]
    if len(likely) < 2 or all(name in ("0", "1") for name in table.columns[-3:]):
        raise InputError(
            f"{table.name} holds no codewords under a header: it starts with {some(table.columns)}. {_NEEDED}"
        )
    bits = {position: column for position, column in flags.items() if likely[0] <= position <= likely[-1]}
    for position, values in bits.items():
        if None in values:
            row = values.index(None)
            raise InputError(
                f"{table.name}: {columns[key][row]!r} has {columns[position][row]!r} for bit "
                f"{table.columns[position]!r}. Each bit of a codeword must be 0 or 1."
            )
    return ["".join(["01"[bit or 0] for bit in word]) for word in zip(*bits.values(), strict=True)]


def _check(source: str, genes: list[str], words: list[str]) -> None:
    if not words:
        raise InputError(f"{source} has only sequential genes. Give a codebook with MERFISH words.")
    length = Counter(map(len, words)).most_common(1)[0][0]
    check_limit("bits", length, source)
    owner: dict[str, str] = {}
    for gene, word in zip(genes, words, strict=True):
        if not gene:
            raise InputError(f"{source}: codeword {word} has no name. Name every word, blanks too.")
        if word.strip("01") or len(word) != length:
            fault = "is not made of 0 and 1" if word.strip("01") else f"has {len(word)} bits where most have {length}"
            raise InputError(
                f"{source}: the codeword of {gene!r}, {word[:300]!r}, {fault}. Mend it; a spreadsheet that takes "
                "words for numbers drops their leading zeros, so keep the column as text."
            )
        if "1" not in word:
            raise InputError(f"{source}: the codeword of {gene!r} has no bit set, so it cannot be seen. Remove it.")
        if word in owner:
            raise InputError(
                f"{source}: {owner[word]!r} and {gene!r} have the same codeword, {word}. Remove or mend one."
            )
        owner[word] = gene
    if repeated := [gene for gene, count in Counter(genes).items() if count > 1]:
        raise InputError(f"{source} repeats the names {some(repeated)}. Give each word its own name.")


def _blanks(
    table: Table, columns: list[list[str]], genes: list[str], pattern: str | None
) -> tuple[list[bool], list[str]]:
    try:
        finder = re.compile(pattern or BLANKS, re.IGNORECASE)
    except re.error as error:
        raise InputError(
            f"--blanks {pattern!r} is not a regular expression ({error}). Try one like '^Blank'."
        ) from None
    blank, notes = [finder.search(gene) is not None for gene in genes], []
    if pattern and not any(blank):
        raise InputError(f"{table.name}: no name matches --blanks {pattern!r}. The names end with {some(genes[-4:])}.")
    if (flag := table.find("expressed", "blank", "isblank")) is not None:
        flags = [as_flag({"yes": "1", "no": "0"}.get(value.lower(), value)) for value in columns[flag]]
        if None in flags:
            row = flags.index(None)
            raise InputError(
                f"{table.name}: {genes[row]!r} has {columns[flag][row]!r} under {table.columns[flag]!r}. Write 1 or 0."
            )
        flagged = [bool(value) != (table.keywords[flag] == "expressed") for value in flags]
        if disputed := [
            gene for gene, named, marked in zip(genes, blank, flagged, strict=True) if named and not marked
        ]:
            notes.append(f"Taken as blanks by name, although flagged as genes: {some(disputed)}.")
        blank = [named or marked for named, marked in zip(blank, flagged, strict=True)]
    if all(blank):
        raise InputError(
            f"{table.name}: every word is a blank. Check --blanks and the column 'expressed' (1 for a gene)."
        )
    return blank, notes


def find_codebook(input: Any) -> Location:
    """The one codebook in an input's folder, or in the folder that holds the input."""
    if not is_path(input):
        raise InputError("Counts in memory come without a codebook. Give one as `codebook`.")
    place = Location.of(input)
    if not place.exists():
        raise InputError(f"{place} does not exist. Check the path.")
    folder = place if place.is_folder() else place.parent
    # Beside a file of any other name, a codebook may well belong to another experiment.
    belongs = folder == place or re.search("cell_by_gene|detected_transcripts|barcodes_per_feature", place.name)
    pattern = re.compile(r".*codebook.*\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
    found = [file for file in visible_files(folder) if belongs and pattern.fullmatch(file.name)]
    if len(found) > 1:
        raise InputError(
            f"{folder} holds several codebooks: {some([file.name for file in found])}. Name one with --codebook."
        )
    if not found:
        refuse_xenium(place)
        raise InputError(
            f"{place} comes with no codebook. Name it with --codebook. A MERSCOPE keeps codebook_*.csv in the run's "
            "raw data folder, not in its output, and experiment.json gives its name (codebookName); MERlin copies "
            "it to the top of the analysis folder."
        )
    return found[0]
