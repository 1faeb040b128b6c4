"""Delimited text, parsed by Arrow in runs of lines."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cellpost_io.errors import InputError
from cellpost_io.readers import blocks
from cellpost_io.readers.arrow import Span
from cellpost_io.readers.files import is_compressed, line_runs, reading
from cellpost_io.readers.sniff import is_remark, looks_numeric, sniff, split
from cellpost_io.storage import Location

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
DECIMAL_COMMA = r"^-?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)([eE].*)?$"
"""A number whose comma cannot be a thousands mark."""
_THOUSANDS = re.compile(rb"-?[1-9]\d{0,2}\.\d{3}")
_SIMPLE = re.compile(rb'[^\s"#][^\s"]*|"[^"]+"')  # a field that needs no parser
_PLAIN = "Write plain numbers, with a decimal point and no thousands mark."


class TextTable:
    """A delimited file. Unless `header` is required, only a `known` keyword makes a line the header."""

    def __init__(self, file: Location, known: Collection[str] = (), *, header: bool = True) -> None:
        self.file, self.layout = file, sniff(file, known, header)
        self.columns = self.layout.columns

    def holds_text(self, column: int) -> bool:
        """Whether the sampled rows have words in this column, and no number."""
        if any(looks_numeric(row[column]) for row in self.layout.sample):
            return False
        return any(row[column] not in MISSING for row in self.layout.sample)

    def first_values(self, column: int) -> list[str]:
        return [row[column] for row in self.layout.sample]

    def all_values(self, columns: Sequence[int]) -> list[list[str]]:
        """These fields of every row. Where they come first, cutting lines short is far quicker than parsing them."""
        positions, separator = [self.layout.positions[column] for column in columns], self.layout.separator
        needed, mark, rows = max(positions) + 1, separator.encode(), []
        with reading(self.file, csv.Error):
            for _, chunk in self._chunks(None):
                for line in chunk.to_pybytes().splitlines():
                    row = line.split(mark, needed)[:needed]
                    if len(row) == needed and all(map(_SIMPLE.fullmatch, row)):
                        rows.append([field.strip(b'"').decode().strip() for field in row])
                        continue
                    row = split(line.decode(), separator)
                    if not any(row) or (len(row) != self.layout.width and is_remark(line.decode())):
                        continue
                    rows.append(row[:needed] + [""] * (needed - len(row)))
        return [[row[position] for row in rows] for position in positions]

    def spans(self) -> list[Span]:
        """Ranges of bytes that can be read apart. A line belongs to the range in which it starts."""
        size, step = self.file.info().size, 8 * blocks.PIECE
        if size <= step or is_compressed(self.file):
            return [None]
        return [(start, min(start + step, size)) for start in range(self.layout.start, size, step)]

    def _chunks(self, span: Span) -> Iterator[tuple[int, pa.Buffer]]:
        """Runs of whole lines, each with its offset."""
        with self.file.open() if span else self.file.stream() as stream:
            if span:
                offset, stop = (_line_start(stream, end) if end > self.layout.start else end for end in span)
                stream.seek(offset)
            else:
                offset, stop = len(stream.read(self.layout.start)), 1 << 62
            for chunk in line_runs(stream, 4 * blocks.BLOCK, stop - offset):
                yield offset, chunk
                offset += len(chunk)

    def read(
        self, span: Span, ids: Sequence[int], numbers: Sequence[int], *, coded: bool = False
    ) -> Iterator[pa.Table]:
        """The columns `ids` as text (dictionaries if `coded`) and then `numbers`, in bounded batches."""
        layout, decimal = self.layout, self._decimal_mark(numbers)
        names = [str(position) for position in range(layout.width)]
        text = pa.dictionary(pa.int32(), pa.string()) if coded else pa.string()
        types = dict.fromkeys((names[layout.positions[i]] for i in ids), text)
        types |= dict.fromkeys((names[layout.positions[i]] for i in numbers), pa.float64())
        parse = arrow_csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=_skip_remarks)
        convert = arrow_csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=decimal
        )
        with reading(self.file, csv.Error):
            for offset, chunk in self._chunks(span):
                if numbers and layout.separator == ";" and decimal == ".":
                    self._refuse_thousands(chunk.to_pybytes())
                tidy = self._unpadded(chunk.to_pybytes()) if layout.padded else chunk
                # Small blocks parse faster, but each has its own dictionaries and must hold a whole line.
                size = len(tidy) + 1 if coded else max(1 << 20, 4096 * layout.width)
                options = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=size)
                try:
                    table = arrow_csv.read_csv(pa.BufferReader(tidy), options, parse, convert)
                except pa.ArrowInvalid:
                    self._explain(offset, chunk.to_pybytes(), numbers, decimal)
                    raise
                if len(table := _without_empty_rows(table, len(ids))):
                    yield table

    def _unpadded(self, chunk: bytes) -> bytes:
        """Without the spaces that Arrow would take for a field, or for the start of an unquoted one."""
        if self.layout.separator == " ":
            return re.sub(rb"(?<![^\r\n]) +| +(?![^ \r\n])", b"", chunk)
        mark = self.layout.separator.encode()
        return re.sub(rb'(?<=[%b]) +(?=["%b\r\n])' % (mark, mark), b"", chunk)

    def _decimal_mark(self, numbers: Sequence[int]) -> str:
        rows = () if self.layout.separator == "," else (row for row in self.layout.sample if "," in "".join(row))
        return "," if any(re.match(DECIMAL_COMMA, row[i]) for row in rows for i in numbers) else "."

    def _refuse_thousands(self, chunk: bytes) -> None:
        """Where spreadsheets part columns with semicolons, 1.204 is as often a thousand and more."""
        if re.search(rb"\.\d{3}[;\r\n]", chunk):
            doubtful = None
            for found in re.finditer(rb"; *(-?\d+\.\d+)(?=[;\r\n])", chunk):
                if not _THOUSANDS.fullmatch(doubtful := found[1]):
                    return
            if doubtful:
                raise InputError(
                    f"{self.file}: the point in {doubtful.decode()!r} may mark decimals or thousands. Remove thousands "
                    "marks, or part the columns with commas or tabs."
                )

    def _explain(self, offset: int, chunk: bytes, numbers: Sequence[int], decimal: str) -> None:
        """Name the line that Arrow refused."""
        for line in chunk.splitlines(keepends=True):
            if fault := self._fault(line.decode(), numbers, decimal):
                raise InputError(f"{self.file}: line {self._line_number(offset):,} {fault}")
            offset += len(line)

    def _fault(self, line: str, numbers: Sequence[int], decimal: str) -> str | None:
        row, width = split(line, self.layout.separator), self.layout.width
        if len(row) != width:
            advice = "Mend the line; if it is the last, the file may be truncated."
            return None if is_remark(line) else f"has {len(row):,} fields where the header has {width:,}. {advice}"
        for i in numbers:
            value = row[self.layout.positions[i]]
            if value not in MISSING and (not looks_numeric(value) or ("." if decimal == "," else ",") in value):
                return f"has {value[:40]!r} in column {self.columns[i]!r}, where a number is needed. {_PLAIN}"
        return None

    def _line_number(self, offset: int) -> int:
        with io.TextIOWrapper(self.file.stream(), "latin-1", newline="") as text:  # one character a byte
            number = 1
            while offset > 0 and (line := text.readline()):
                number, offset = number + 1, offset - len(line)
        return number


def _skip_remarks(row: arrow_csv.InvalidRow) -> str:
    return "skip" if is_remark(row.text) else "error"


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
