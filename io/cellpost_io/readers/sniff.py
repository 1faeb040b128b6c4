"""The layout of a text table as people save it, from its first lines: separator, titles, header and columns."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from cellpost_io.errors import InputError
from cellpost_io.readers.columns import keyword
from cellpost_io.readers.files import reading
from cellpost_io.storage import Location

_SEPARATORS = "\t;,| "
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_SAMPLE_LINES, _FEWEST_LINES, _SAMPLE_BYTES = 60, 8, 1 << 18
_Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    start: int
    """The offset of the first row of data."""
    width: int
    """Fields in a row."""
    positions: list[int]
    """The fields that are columns; the others have neither a name nor values."""
    columns: list[str]
    sample: list[list[str]]
    """The first rows, by column."""
    above: list[list[str]]
    """Titles above the header."""
    padded: bool
    """Spaces stand round the separators."""
    empty: bool


def looks_numeric(field: str) -> bool:
    return (field.isdecimal() and field.isascii()) or _NUMBER.fullmatch(field) is not None


def is_remark(line: str) -> bool:
    """Whether a line is empty, or a comment."""
    return line.startswith("#") or not line.strip(_SEPARATORS + '"\r\n\x1a')


def split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line.rstrip("\r\n")
    if separator not in line:
        return [line.strip().strip('"')]
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def sniff(file: Location, known: Collection[str], header_required: bool) -> Layout:
    """The header is the line with most `known` keywords, or else, if one is required, the first that fits the rows."""
    with reading(file, csv.Error):
        stored = _first_lines(file)
        lines = {n: line.lstrip("\ufeff") for n, line in enumerate(stored)}
        lines = {
            n: line
            for n, line in lines.items()
            if not is_remark(line.lstrip("#")) and not re.match(r'"?sep=.\W*$', line)
        }
        if all(map(is_remark, lines.values())):
            raise InputError(f"{file} holds no table: it has only empty lines or comments. Check the file.")
        separator, rows, top = _choose_separator(lines, known, header_required)
    has_header = top is not None or header_required
    top = _fitting_line(rows) if top is None else top
    body = [row for n, row in rows.items() if n >= top + has_header and not is_remark(lines[n])]
    width = _usual_width(body) if body else len(rows[top])
    if width == 1 and len(rows[top][0]) > 1000:
        raise InputError(f"{file} has long lines and no separator. Part its columns with commas or tabs.")
    names = rows[top] if has_header else [""] * width
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if len(names) == width - 1 and not any(row[-1] for row in body):
        names = [*names, ""]  # a separator ends each row
    elif len(names) == width - 1 and not (keyword(names[0]) in known and _starts_with_id(body[-1])):
        names = ["", *names]  # R gives the row names no heading
    sample = [row for row in body if len(row) == len(names)]
    positions = [i for i, name in enumerate(names) if name or any(row[i] for row in sample) or not (sample or i)]
    padding = re.compile(r"^ | [ \r\n]| $" if separator == " " else f"[{separator}] ")
    return Layout(
        separator,
        sum(len(line.encode()) for line in stored[: top + has_header]),
        len(names),
        positions,
        [names[i] for i in positions],
        sample if len(positions) == len(names) else [[row[i] for i in positions] for row in sample],
        [row for n, row in rows.items() if n < top and not is_remark(lines[n])],
        any(padding.search(line) for n, line in lines.items() if n > top),
        not body,
    )


def _starts_with_id(row: list[str]) -> bool:
    return len(row) > 1 and not looks_numeric(row[0]) and looks_numeric(row[1])


def _first_lines(file: Location) -> list[str]:
    lines, size, filled = [], 0, 0
    with io.TextIOWrapper(file.stream(), "utf-8", newline="") as text:
        while filled < (_SAMPLE_LINES if size < _SAMPLE_BYTES else _FEWEST_LINES) and (line := text.readline(1 << 26)):
            lines.append(line)
            size, filled = size + len(line), filled + (not is_remark(line))
    return lines


def _choose_separator(lines: dict[int, str], known: Collection[str], required: bool) -> tuple[str, _Rows, int | None]:
    """The separator that reveals a header, or else the first that divides most lines; the rows; the header's line."""
    dividing: list[tuple[str, _Rows, int | None]] = []
    for separator in _SEPARATORS:
        if any(separator in line for line in lines.values()) and not (dividing and separator == " "):
            rows = {n: split(line, separator) for n, line in lines.items()}
            if _usual_width([row for n, row in rows.items() if not is_remark(lines[n])]) > 1:
                dividing.append((separator, rows, _named_header(rows, known, required)))
                if dividing[-1][2] is not None:
                    return dividing[-1]
    if dividing:
        return dividing[0]
    rows = {n: split(line, "\t") for n, line in lines.items()}
    return "\t", rows, _named_header(rows, known, required)


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _full_lines(rows: _Rows) -> list[int]:
    """Lines with over half the usual number of values, or that lack only the first. Titles have fewer."""
    filled = {n: len(row) - row.count("") for n, row in rows.items()}
    usual = sorted(filled.values())[len(filled) // 2]
    without_corner = {n for n, row in rows.items() if len(row) + bool(row[0]) == usual}
    return [n for n in rows if 2 * filled[n] > usual or n in without_corner]


def _fitting_line(rows: _Rows) -> int:
    rows = {n: row for n, row in rows.items() if not row[0].startswith("#")} or rows
    return next(iter(_full_lines(rows) or rows))


def _named_header(rows: _Rows, known: Collection[str], required: bool) -> int | None:
    """The line with most keywords. Rows of data cannot be it, although a gene may be called FEAT or Target."""
    best, most, width = None, 0, _usual_width(list(rows.values()))
    for count, n in enumerate(_full_lines(rows)[: None if required else 4]):
        row = rows[n][:24]
        if row[0].startswith("#") and len(rows[n]) != width:
            continue
        if count and len(rows[n]) == width > 2 and all(map(looks_numeric, row[1:])):
            break
        if (found := len(set(map(keyword, row)).intersection(known))) > most:
            best, most = n, found
    return best
