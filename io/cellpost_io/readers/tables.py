"""One way to read a table, whatever its format and however many files hold it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from cellpost_io.errors import InputError, some
from cellpost_io.readers import blocks
from cellpost_io.readers.arrow import ArrowTable, IpcTable, ParquetTable, Span
from cellpost_io.readers.columns import find, is_number, keyword
from cellpost_io.readers.files import kind_of
from cellpost_io.readers.text import TextTable
from cellpost_io.storage import Location

_NO_ROWS = "has no rows below its header. Check that it was written in full."
_NOT_TABLES = {"hdf5": "an HDF5 file", "zip": "a zip archive", "mtx": "a matrix", "zhuang": "a binary molecule list"}


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Location)


def open_file(file: Location, known: Collection[str], header: bool = True) -> ArrowTable | TextTable:
    kind = kind_of(file)
    if kind in _NOT_TABLES:
        raise InputError(f"{file} is {_NOT_TABLES[kind]}, where a table is needed. Give CSV, TSV, Parquet or Arrow.")
    if kind == "text":
        return TextTable(file, known, header=header)
    return ParquetTable(file) if kind == "parquet" else IpcTable(file)


@dataclass(frozen=True)
class Share:
    """The part of a table that one task reads. Files are opened again there, so a share is small to send."""

    parts: Sequence[tuple[Location, Span]] | ArrowTable
    name: str
    columns: Sequence[str]
    known: Collection[str]
    opened: Mapping[Location, ArrowTable | TextTable] = field(default_factory=dict, compare=False)
    """Saves a thread from parsing a wide header again; it is not sent to other processes."""

    def __reduce__(self) -> tuple[type[Share], tuple[Any, ...]]:
        return Share, (self.parts, self.name, self.columns, self.known)

    def read(
        self, ids: Sequence[int], numbers: Sequence[int], *, coded: bool = False
    ) -> Iterator[tuple[str, pa.Table]]:
        """Batches of these columns, each with the name of its file."""
        if isinstance(self.parts, ArrowTable):
            yield from ((self.name, batch) for batch in self.parts.read(None, ids, numbers, coded=coded))
            return
        for file, span in self.parts:
            table = self.opened.get(file) or open_file(file, self.known)
            here = self._positions(table.columns, file)
            for batch in table.read(span, [here[i] for i in ids], [here[i] for i in numbers], coded=coded):
                yield str(file), batch

    def _positions(self, columns: list[str], file: Location) -> Sequence[int]:
        if columns == self.columns:
            return range(len(columns))
        position = {name: i for i, name in enumerate(columns)}
        if differing := sorted((position.keys() ^ set(self.columns)) - {""}):
            raise InputError(
                f"{file} differs from the first part of {self.name} in the columns {some(differing)}. "
                "All parts need the same columns: move other files out of the folder."
            )
        return [position.get(name, -1) for name in self.columns]


@dataclass(frozen=True)
class Table:
    """An opened table: its first file, which speaks for all, and the size of each."""

    name: str
    first: ArrowTable | TextTable
    files: Mapping[Location, int]
    known: Collection[str]

    @classmethod
    def of(cls, source: Any, known: Collection[str], *, header: bool = True, name: str = "the table") -> Table:
        """Open a path, an Arrow table, a pandas frame or a mapping of columns. `known` keywords mark the header."""
        if is_path(source):
            file = Location.of(source)
            if file.is_folder():
                raise InputError(f"{file} is a folder, where a file is needed for {name}. Name the file in it.")
            return cls(str(file), open_file(file, known, header), {file: file.info().size}, known)
        try:
            if hasattr(source, "iloc"):
                source = _from_pandas(source)
            return cls(name, ArrowTable(pa.table(source)), {}, known)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {name} from a {type(source).__name__} ({error}). Give a path or table."
            ) from None

    @classmethod
    def of_parts(cls, name: object, files: Mapping[Location, int], known: Collection[str]) -> Table:
        first = open_file(next(iter(files)), known)
        if len(files) == 1 and isinstance(first, TextTable) and first.layout.empty:
            raise InputError(f"{name} {_NO_ROWS}")
        return cls(str(name), first, files, known)

    @property
    def columns(self) -> list[str]:
        return self.first.columns

    @cached_property
    def keywords(self) -> list[str]:
        return [keyword(name) for name in self.columns]

    def find(self, *wanted: str) -> int | None:
        """The column with the first of these keywords that is present."""
        found = find(self.keywords, wanted)
        if found is not None and self.keywords.count(self.keywords[found]) > 1:
            raise InputError(f"{self.name} has two columns called {self.columns[found]!r}. Rename or remove one.")
        return found

    def column(self, name: str, option: str) -> int:
        """The column that the user named."""
        found = self.columns.index(name) if name in self.columns else self.find(keyword(name))
        if found is None:
            raise InputError(f"{self.name} has no column {name!r}. Give {option} one of {some(self.columns, 20)}.")
        return found

    def shares(self) -> list[Share]:
        """Large files are split, and small ones go together."""
        if isinstance(self.first, ArrowTable) and not self.files:
            return [Share(self.first, self.name, self.columns, self.known)]
        groups: list[list[tuple[Location, Span]]] = []
        room = 0
        for number, (file, size) in enumerate(self.files.items()):
            if size > blocks.BLOCK or len(self.files) == 1:
                table = open_file(file, self.known) if number else self.first
                groups += [[(file, span)] for span in table.spans()]
                room = 0
                continue
            if size > room:
                groups.append([])
                room = blocks.BLOCK
            groups[-1].append((file, None))
            room -= max(size, blocks.BLOCK // 64)
        opened = {next(iter(self.files)): self.first}
        return [Share(parts, self.name, self.columns, self.known, opened) for parts in groups]

    def read(self, ids: Sequence[int], numbers: Sequence[int] = ()) -> pa.Table:
        """These columns of a one-file table, whole."""
        batches = list(self.first.read(None, ids, numbers))
        if not batches:
            raise InputError(f"{self.name} {_NO_ROWS}")
        return pa.concat_tables(batches)

    @property
    def notes(self) -> list[str]:
        rows = self.first.layout.above if isinstance(self.first, TextTable) else []
        above = [" ".join(filter(None, row))[:80] for row in rows]
        return [f"Lines above the header were skipped: {some(above, 2)}."] if above else []


def _from_pandas(frame: Any) -> pa.Table:
    """The index comes first, unless it only numbers the rows. Repeated column names are kept."""
    numbered = frame.index.name is None and frame.index.dtype.kind in "iu" and frame.ndim > 1
    frame = frame.to_frame("label" if frame.name is None else frame.name) if frame.ndim == 1 else frame
    names, columns = [str(name) for name in frame.columns], [pa.array(column) for _, column in frame.items()]
    if numbered and ("cell" in map(keyword, names) or not all(is_number(column.type) for column in columns)):
        return pa.table(columns, names)
    return pa.table([pa.array(frame.index), *columns], [str(frame.index.name or ""), *names])
