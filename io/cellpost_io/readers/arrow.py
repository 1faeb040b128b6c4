"""Tables whose columns have types: Parquet, Arrow IPC, and Arrow tables in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from cellpost_io.errors import InputError
from cellpost_io.readers import blocks
from cellpost_io.readers.columns import is_number
from cellpost_io.readers.files import is_compressed, reading, seekable
from cellpost_io.storage import Location

Span = tuple[int, int] | None


class ArrowTable:
    """A table in memory, and what the file formats share with it."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._describe(table.schema)

    def _describe(self, schema: pa.Schema) -> None:
        self.types = schema.types
        self.columns = ["" if name == "__index_level_0__" else name.strip() for name in schema.names]

    def holds_text(self, column: int) -> bool:
        kind = self.types[column]
        return not (is_number(kind) or pa.types.is_null(kind) or pa.types.is_decimal(kind))

    def first_values(self, column: int) -> list[str]:
        first = next(self._batches(None, [column], [], 64), None)
        return [] if first is None else [str(value) for value in first.column(0)[:64].to_pylist()]

    def spans(self) -> list[Span]:
        return [None]

    def read(
        self, span: Span, ids: Sequence[int], numbers: Sequence[int], *, coded: bool = False
    ) -> Iterator[pa.Table]:
        """The columns `ids` and then `numbers`, in bounded batches. With `coded`, ids may come as dictionaries."""
        wanted = [*ids, *numbers]
        # Each column of a batch has a fixed cost, which for wide tables calls for larger batches.
        wide = min(2048, 8 * blocks.BLOCK // len(wanted))
        rows = blocks.BLOCK if coded else max(1, wide, 2 * blocks.BLOCK // len(wanted))
        return _gathered(self._batches(span, wanted, ids if coded else [], rows), rows, coded)

    def _batches(self, span: Span, wanted: list[int], coded: Sequence[int], rows: int) -> Iterator[pa.RecordBatch]:
        yield from self.table.select(wanted).to_batches(rows)


class ParquetTable(ArrowTable):
    def __init__(self, file: Location) -> None:
        self.file = file
        with reading(file), seekable(file) as stored:
            parquet = pq.ParquetReader()
            parquet.open(stored)
            self._metadata, schema = parquet.metadata, parquet.schema_arrow
        self._describe(schema)
        # Parquet numbers its leaves, of which a nested column has several.
        flat = self._metadata.num_columns == len(schema)
        self._leaves = range(len(schema)) if flat else [0, *accumulate(map(_leaf_count, self.types))]

    def spans(self) -> list[Span]:
        """Ranges of row groups that can be read apart."""
        if is_compressed(self.file):
            return [None]
        spans: list[Span] = []
        start, rows, groups = 0, 0, self._metadata.num_row_groups
        for group in range(groups):
            rows += self._metadata.row_group(group).num_rows
            if rows * max(1, len(self.columns) // 16) >= blocks.PIECE or group == groups - 1:
                spans.append((start, group + 1))
                start, rows = group + 1, 0
        return spans

    def _batches(self, span: Span, wanted: list[int], coded: Sequence[int], rows: int) -> Iterator[pa.RecordBatch]:
        for column in wanted:
            if self.types[column].num_fields:
                raise InputError(f"{self.file}: column {self.columns[column]!r} is nested. Give plain columns.")
        with reading(self.file), seekable(self.file) as stored:
            leaves, readers = [self._leaves[column] for column in wanted], {}
            for group in range(*span or (self._metadata.num_row_groups,)):
                as_codes = tuple(self._leaves[column] for column in coded if self._stores_codes(group, column))
                if as_codes not in readers:
                    readers[as_codes] = pq.ParquetReader()
                    readers[as_codes].open(
                        stored,
                        metadata=self._metadata,
                        read_dictionary=as_codes,
                        buffer_size=1 << 20 if coded else 0,  # a row group of molecules may be of any size
                        pre_buffer=not self.file.is_local,
                        page_checksum_verification=True,
                    )
                yield from readers[as_codes].iter_batches(rows, [group], leaves, use_threads=False)

    def _stores_codes(self, group: int, column: int) -> bool:
        """A writer whose dictionary overflows goes on in plain strings, which show in the size."""
        chunk = self._metadata.row_group(group).column(self._leaves[column])
        return bool(chunk.total_uncompressed_size < 8 * chunk.num_values)


class IpcTable(ArrowTable):
    """Arrow's file format (Feather) or its stream format."""

    def __init__(self, file: Location) -> None:
        self.file = file
        with reading(file), seekable(file) as stored:
            reader = _open_ipc(stored)
            self._describe(reader.schema)
            self._count = getattr(reader, "num_record_batches", 0)

    def spans(self) -> list[Span]:
        """Ranges of record batches that can be read apart."""
        if not self._count or is_compressed(self.file):
            return [None]
        step = max(1, self._count * 8 * blocks.PIECE // self.file.info().size)
        return [(start, min(start + step, self._count)) for start in range(0, self._count, step)]

    def _batches(self, span: Span, wanted: list[int], coded: Sequence[int], rows: int) -> Iterator[pa.RecordBatch]:
        with reading(self.file), seekable(self.file) as stored:
            position = {field: i for i, field in enumerate(sorted(wanted))}
            reader, order = _open_ipc(stored, list(position)), [position[field] for field in wanted]
            is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
            for batch in map(reader.get_batch, range(*span or (self._count,))) if is_file else reader:
                batch = batch.select(order)
                _validate(batch, [wanted.index(column) for column in coded])
                for start in range(0, len(batch), rows):
                    yield batch.slice(start, rows) if len(batch) > rows else batch


def _validate(batch: pa.RecordBatch, coded: list[int]) -> None:
    """Ids repeat, so whether they are UTF-8 is left for `encode` to check, once for each."""
    for i in coded:
        if batch.column(i).type == pa.string():
            batch = batch.set_column(i, "", batch.column(i).view(pa.binary()))
    batch.validate(full=True)


def _open_ipc(stored: pa.NativeFile, fields: list[int] | None = None) -> pa.RecordBatchReader:
    opener = pa.ipc.open_file if stored.read(6) == b"ARROW1" else pa.ipc.open_stream
    stored.seek(0)
    return opener(stored, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))


def _leaf_count(kind: pa.DataType) -> int:
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) if kind.num_fields else 1


def _gathered(batches: Iterable[pa.RecordBatch], size: int, coded: bool) -> Iterator[pa.Table]:
    """Join small batches, since each costs a fixed amount further on; if shuffled, an amount for every cell."""
    waiting, rows = list[pa.RecordBatch](), 0
    for batch in batches:
        if rows and batch.schema != waiting[0].schema:
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
        waiting.append(batch)
        rows += len(batch)
        if rows > size // 8 and (rows > size * 3 // 4 or not (coded and _is_shuffled(batch.column(0)))):
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
    if rows:
        yield pa.Table.from_batches(waiting)


def _is_shuffled(ids: pa.Array) -> bool:
    """Whether plain ids seldom repeat. Those in a dictionary cannot be too many."""
    return not pa.types.is_dictionary(ids.type) and len(ids[:1024].unique()) > 512
