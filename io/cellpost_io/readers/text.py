"""Text tables as people save them. The top of the file shows the layout; Arrow parses the rest."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cellpost_io.errors import InputError
from cellpost_io.readers import blocks
from cellpost_io.readers.columns import keyword
from cellpost_io.readers.files import is_compressed, line_runs, reading
from cellpost_io.storage import Location

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
_SEPARATORS = "\t;,| "
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_SAMPLE_LINES, _SAMPLE_BYTES = 60, 1 << 18


def looks_numeric(field: str) -> bool:
    return field.isdecimal() or _NUMBER.fullmatch(field) is not None


def _split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line.rstrip("\r\n")
    if separator not in line:
        return [line.strip().strip('"')]
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _is_blank(line: str) -> bool:
    return not line.strip(_SEPARATORS + '"\r\n\x1a')


class TextTable:
    """A delimited file whose header is the first line that holds a known keyword, or else fits the rows below.

    With `header=False`, or `None` and no keyword, every row is data and the columns have no names.
    """

    def __init__(self, file: Location, known: Collection[str] = (), *, header: bool | None = True) -> None:
        self.file = file
        with reading(file, csv.Error):
            lines = self._top()
            self._lay_out(lines, known, header)

    def _top(self) -> list[str]:
        lines, size, filled = [], 0, 0
        with io.TextIOWrapper(self.file.stream(), "utf-8", newline="") as text:
            while filled < _SAMPLE_LINES and (size < _SAMPLE_BYTES or filled < 8) and (line := text.readline(1 << 26)):
                lines.append(line)
                size, filled = size + len(line), filled + (not _is_blank(line) and not line.startswith("#"))
        return lines

    def _lay_out(self, stored: list[str], known: Collection[str], header: bool | None) -> None:
        lines = {n: line.lstrip("\ufeff") for n, line in enumerate(stored)}
        lines = {n: line for n, line in lines.items() if not _is_blank(line) and not re.match(r'"?sep=.\W*$', line)}
        if all(line.startswith("#") for line in lines.values()):
            raise InputError(f"{self.file} holds no table: it has only empty lines or comments. Check the file.")
        self.separator, rows, width = _choose_separator(lines, known)
        if width == 1 and any(len(row[0]) > 1000 and len(row) == 1 for row in rows.values()):
            raise InputError(f"{self.file} has long lines and no separator. Part columns with commas or tabs.")
        top = _named_header(rows, width, known)
        self.has_header = top is not None or bool(header)
        if top is None:
            top = self._fitting_line(rows, width)
        self.above = [rows[n] for n in rows if n < top and not lines[n].startswith("#")]
        self.sample = [row for n, row in rows.items() if n >= top + self.has_header and not lines[n].startswith("#")]
        self._start = sum(len(line.encode()) for line in stored[: top + self.has_header])
        names = rows[top] if self.has_header else [""] * width
        width = Counter(map(len, self.sample)).most_common(1)[0][0] if self.sample else len(names)
        while len(names) > width and not names[-1]:
            names = names[:-1]
        if len(names) == width - 1:  # a separator ends each row, or R left the row names without a heading
            ends_empty = not any(row[-1] for row in self.sample)
            names = [*names, ""] if ends_empty else ["", *names]
        self._width = len(names)
        self.sample = [row for row in self.sample if len(row) == self._width]
        self._positions = [i for i, name in enumerate(names) if name or any(row[i] for row in self.sample)]
        self.columns = [names[i] for i in self._positions]
        if len(self.columns) < self._width:
            self.sample = [[row[i] for i in self._positions] for row in self.sample]
        self._padded = any(re.search(r'^ | [ \r\n]| $' if self.separator == " " else f'[{self.separator}] +"', line)
                           for n, line in lines.items() if n > top)  # fmt: skip

    def _fitting_line(self, rows: dict[int, list[str]], width: int) -> int:
        """The first line that is about as full as the rows are; those above it are titles."""
        rows = {n: row for n, row in rows.items() if not row[0].startswith("#")}
        filled = {n: sum(map(bool, row)) for n, row in rows.items()}
        usual = sorted(filled.values())[len(filled) // 2]
        for n, row in rows.items():
            if 2 * filled[n] > usual or (len(row) == width and not row[0]):
                return n
        return next(iter(rows))

    def holds_text(self, column: int) -> bool:
        """Whether the sampled rows have words in this column, and no number."""
        if any(looks_numeric(row[column]) for row in self.sample):
            return False
        return any(row[column] not in MISSING for row in self.sample)

    def first_values(self, column: int) -> list[str]:
        return [row[column] for row in self.sample]

    def all_values(self, columns: Sequence[int]) -> list[list[str]]:
        """The first few fields of every row. Cutting lines short is far quicker than parsing wide ones."""
        positions = [self._positions[column] for column in columns]
        rows = []
        with reading(self.file, csv.Error):
            for _, chunk in self._chunks(None):
                for line in chunk.to_pybytes().splitlines():
                    row = _split(line[: 48 * (max(positions) + 1)].decode(errors="ignore"), self.separator)
                    if len(row) <= max(positions) + 1 or not any(row):
                        row = _split(line.decode(), self.separator)
                    if any(row) and not (
                        line.startswith(b"#") and len(_split(line.decode(), self.separator)) != self._width
                    ):
                        rows.append(row + [""] * (max(positions) + 1 - len(row)))
        return [[row[position] for row in rows] for position in positions]

    def spans(self) -> list[tuple[int, int] | None]:
        """Ranges of bytes that can be read apart. A line belongs to the range in which it starts."""
        size, step = self.file.info().size, 8 * blocks.PIECE
        if size <= step or is_compressed(self.file):
            return [None]
        return [(start, min(start + step, size)) for start in range(self._start, size, step)]

    def _chunks(self, span: tuple[int, int] | None) -> Iterator[tuple[int, pa.Buffer]]:
        """Runs of whole lines, each with its offset."""
        with self.file.open() if span else self.file.stream() as stream:
            if span:
                offset, stop = (_line_start(stream, end) if end > self._start else end for end in span)
                stream.seek(offset)
            else:
                offset, stop = len(stream.read(self._start)), 1 << 62
            for chunk in line_runs(stream, 4 * blocks.BLOCK, stop - offset):
                yield offset, chunk
                offset += len(chunk)

    def read(
        self, span: tuple[int, int] | None, ids: Sequence[int], numbers: Sequence[int], *, coded: bool = False
    ) -> Iterator[pa.Table]:
        """The columns `ids` as text (dictionaries if `coded`) and then `numbers`, in bounded batches."""
        text = pa.dictionary(pa.int32(), pa.string()) if coded else pa.string()
        types = {str(self._positions[i]): text for i in ids} | {str(self._positions[i]): pa.float64() for i in numbers}
        decimal = self.decimal_point(numbers)
        names = [str(position) for position in range(self._width)]
        parse = arrow_csv.ParseOptions(delimiter=self.separator, invalid_row_handler=_skip_remarks)
        convert = arrow_csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=decimal
        )
        with reading(self.file, csv.Error):
            for offset, chunk in self._chunks(span):
                tidy = self._unpadded(chunk.to_pybytes()) if self._padded else chunk
                size = len(tidy) + 1 if coded else max(1 << 20, 4096 * self._width)
                options = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=size)
                try:
                    table = arrow_csv.read_csv(pa.BufferReader(tidy), options, parse, convert)
                except pa.ArrowInvalid:
                    self._explain(offset, chunk.to_pybytes(), numbers, decimal)
                    raise
                if len(table := _without_empty_rows(table, len(ids))):
                    yield table

    def _unpadded(self, chunk: bytes) -> bytes:
        if self.separator == " ":
            return re.sub(rb"(?<![^\r\n]) +| +(?![^ \r\n])", b"", chunk)
        return re.sub(b"(?<=[%b]) +" % self.separator.encode() + b'(?=")', b"", chunk)

    def decimal_point(self, numbers: Sequence[int]) -> str:
        """A comma, if a sampled number has one that cannot be a thousands mark."""
        if self.separator == ",":
            return "."
        fields = (row[i] for row in self.sample if "," in "".join(row) for i in numbers)
        return (
            "," if any(re.fullmatch(r"-?(\d+,(?!\d{3}$)|0,|\d{4,},)\d+([eE].*)?", field) for field in fields) else "."
        )

    def _explain(self, offset: int, chunk: bytes, numbers: Sequence[int], decimal: str) -> None:
        """Name the line that Arrow refused."""
        for line in chunk.splitlines(keepends=True):
            row, fault = _split(line.decode(), self.separator), None
            if len(row) != self._width and not _is_remark(line.decode()):
                fault = f"has {len(row):,} fields where the header has {self._width:,}. Mend the line; if it is the "
                fault += "last, the file may be truncated."
            for i in numbers if len(row) == self._width else ():
                value = row[self._positions[i]]
                if value not in MISSING and (not looks_numeric(value) or ",."[decimal == ","] in value):
                    fault = f"has {value[:40]!r} in column {self.columns[i]!r}, where a number is needed. Write "
                    fault += "plain numbers, with a decimal point and no thousands mark."
                    break
            if fault:
                raise InputError(f"{self.file}: line {self._line_number(offset):,} {fault}")
            offset += len(line)

    def _line_number(self, offset: int) -> int:
        with io.TextIOWrapper(self.file.stream(), "latin-1", newline="") as text:  # one character a byte
            number = 1
            while offset > 0:
                number, offset = number + 1, offset - len(text.readline())
        return number


def _choose_separator(lines: dict[int, str], known: Collection[str]) -> tuple[str, dict[int, list[str]], int]:
    """The separator that reveals a known keyword, or else the first that divides most lines; the rows; their width."""
    fallback = None
    for separator in _SEPARATORS:
        if not any(separator in line for line in lines.values()):
            continue
        rows = {n: _split(line, separator) for n, line in lines.items()}
        widths = Counter(len(row) for row in reversed(rows.values()) if not row[0].startswith("#"))
        width = widths.most_common(1)[0][0] if widths else 1
        if width > 1 and _named_header(rows, width, known) is not None and (separator != " " or not fallback):
            return separator, rows, width
        if width > 1 and not fallback:
            fallback = separator, rows, width
    return fallback or ("\t", {n: _split(line, "\t") for n, line in lines.items()}, 1)


def _named_header(rows: dict[int, list[str]], width: int, known: Collection[str]) -> int | None:
    """Of the lines above the first that holds numbers, the one with most keywords."""
    best, most = None, 0
    for n, row in rows.items():
        if row[0].startswith("#") and len(row) != width:
            continue
        count = len({keyword(field) for field in islice(row, 24)}.intersection(known))
        if count > most and (width == 1 or sum(map(bool, row)) > 1):
            best, most = n, count
        if len(row) == width > 3 and 2 * sum(map(looks_numeric, row[:24])) > len(row[:24]):
            break
    return best


def _is_remark(line: str) -> bool:
    return _is_blank(line) or line.startswith("#")


def _skip_remarks(row: arrow_csv.InvalidRow) -> str:
    return "skip" if _is_remark(row.text) else "error"


def _without_empty_rows(table: pa.Table, ids: int) -> pa.Table:
    """Drop rows of nothing but separators, as spreadsheets write them."""
    filled = None
    for position in range(table.num_columns):
        column = table.column(position)
        if position >= ids:
            here = column.is_valid()
        elif pa.types.is_dictionary(column.type):
            if all(pc.all(_has_text(chunk.dictionary)).as_py() for chunk in column.chunks):
                return table
            here = _has_text(column.cast(pa.string()))
        else:
            here = _has_text(column)
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return table
    return table.filter(filled)


def _has_text(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.binary_length(pc.ascii_trim_whitespace(column)).cast(pa.bool_())


def _line_start(file: pa.NativeFile, offset: int) -> int:
    """Where the first line starts that does not start before this offset."""
    offset -= 1
    while window := file.read_at(1 << 16, offset):
        if end := re.search(rb"[\r\n]", window):
            return offset + end.end()
        offset += len(window)
    return offset
