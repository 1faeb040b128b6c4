"""Write a result: parts that may be written twice, then a manifest that commits them."""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cellpost_io.errors import InputError
from cellpost_io.result import MANIFEST, REPORT, WORK, damaged, read_manifest
from cellpost_io.schemas import FORMAT_VERSION, RUN_KEY
from cellpost_io.storage import SCRATCH_PREFIX, Location

Entry = dict[str, Any]
"""A file's line in the manifest: `file`, `rows`, `bytes` and, for a part, `cells` and `crc32`."""

_PART = re.compile(r"part-\d+\.parquet")
_RUN = re.compile(r"[0-9a-f]{16}")
_REPORT_MARK = b": cellpost report</title>"
_PARQUET = {"compression": "zstd", "write_page_checksum": True}
_ROW_GROUP_CELLS = 65_536


@dataclass(frozen=True)
class Store:
    """A result folder, as one run writes it."""

    root: Location
    identity: str
    """All that decides the numbers (version, model, options, seed, input), as JSON."""

    @property
    def run(self) -> str:
        return hashlib.sha256(self.identity.encode()).hexdigest()[:16]

    @property
    def work(self) -> Location:
        """Checkpoints. Each run has its own folder, so that runs cannot mix."""
        return self.root / WORK / self.run

    @property
    def _claim(self) -> Location:
        return self.root / WORK / "run.json"

    def _claimed_by(self) -> str | None:
        return self._claim.read().to_pybytes().decode() if self._claim.exists() else None

    def _owned(self) -> list[Location]:
        """The files that a run may replace."""
        tables = [file for file in self.root.files() if file.name in ("cells.parquet", "genes.parquet")]
        return tables + [file for file in (self.root / "expression").files() if _PART.fullmatch(file.name)]

    def admit(self, inputs: Sequence[Location], *, overwrite: bool) -> None:
        """Refuse a folder that holds something which this run must not replace. Nothing is changed."""
        if self.root.info().is_file:
            raise InputError(f"{self.root} is a file, and a result is a folder. Choose another output.")
        owned, claimed = self._owned(), self._claimed_by()
        for file in inputs:
            if file in owned or file.parent == self.root / "model" or str(file).startswith(f"{self.root / WORK}/"):
                raise InputError(
                    f"{file} is an input, and the result in {self.root} would replace it. Choose another output."
                )
        if (self.root / MANIFEST).exists():
            manifest = read_manifest(self.root)
            if not overwrite and (
                manifest["run"] != self.run or all(map(self.intact, manifest["parts"] + manifest["tables"]))
            ):
                raise InputError(f"{self.root} already holds a result. Choose another output, or add --overwrite.")
        elif claimed is None:
            for file in owned + list((self.root / "model").files()):
                if _run_of(file) is None:
                    raise InputError(f"{file} is not cellpost's, and a result would replace it. Choose another output.")
        elif claimed != self.identity and not overwrite:
            theirs, ours = json.loads(claimed), json.loads(self.identity)
            changed = ", ".join(key for key in ours if ours[key] != theirs.get(key))
            raise InputError(
                f"{self.root} holds an unfinished run that differs in: {changed}. "
                "Repeat that run's command to finish it, or add --overwrite to start again."
            )

    def claim(self) -> None:
        """Withdraw any old result. Until this is called, a run has touched only its own work folder."""
        self._claim.write(self.identity.encode())
        (self.root / MANIFEST).delete()
        report = self.root / REPORT
        if report.info().is_file and _REPORT_MARK in report.read().to_pybytes():
            report.delete()  # it describes the old result

    def abandon(self) -> None:
        """Leave no trace of a run that was refused before it claimed the folder."""
        if self._claimed_by() != self.identity:
            self.work.delete()
            self._prune(self.root / WORK, self.root)

    def write_part(self, index: int, table: pa.Table, cells: int) -> Entry:
        # Columns that cannot be null are quicker to encode.
        required = pa.schema([field.with_nullable(False) for field in table.schema], {RUN_KEY: self.run})
        # Encoded in memory first: a writer that is interrupted would publish a valid but short file.
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table(table.columns, schema=required),
            sink,
            use_dictionary=["cell", "gene"],
            write_statistics=["cell"],
            row_group_size=table.num_rows,
            write_batch_size=65_536,
            **_PARQUET,
        )
        content, file = sink.getvalue(), f"expression/part-{index:05}.parquet"
        (self.root / file).write(content)
        return {
            "file": file,
            "rows": table.num_rows,
            "cells": cells,
            "bytes": content.size,
            "crc32": zlib.crc32(content),
        }

    def write_table(self, file: str, pieces: Iterable[pa.Table]) -> Entry:
        """Stream tables of one schema into one file."""
        groups = _row_groups(pieces)
        group, rows = next(groups), 0
        with (self.root / file).writing() as scratch:
            with pq.ParquetWriter(scratch, group.schema.with_metadata({RUN_KEY: self.run}), **_PARQUET) as writer:
                while group is not None:
                    writer.write_table(group)
                    rows += group.num_rows
                    group = next(groups, None)
            with scratch.open("rb") as stream:
                checksum = 0
                while chunk := stream.read(1 << 24):
                    checksum = zlib.crc32(chunk, checksum)
            return {"file": file, "rows": rows, "bytes": scratch.stat().st_size, "crc32": checksum}

    def intact(self, entry: Entry) -> bool:
        """Whether a file still has the bytes that were written."""
        file = self.root / entry["file"]
        return file.exists() and bool(zlib.crc32(file.read()) == entry["crc32"])

    def commit(self, parts: list[Entry], tables: list[Entry], facts: Mapping[str, Any]) -> None:
        """Check that every file is this run's, drop what an older result left, and write the manifest."""
        files = [self.root / entry["file"] for entry in parts + tables]
        with ThreadPoolExecutor(1 if self.root.is_local else 16) as pool:
            for file, run in zip(files, pool.map(_run_of, files), strict=True):
                if run != self.run:
                    raise damaged(file, "another run wrote it" if run else "it is gone or unreadable")
        older = self._owned() + [file for file in (self.root / "model").files() if _run_of(file)]
        for file in set(older) - set(files):
            file.delete()
        manifest = {"format_version": FORMAT_VERSION, "run": self.run, **json.loads(self.identity), **facts}
        text = json.dumps(manifest | {"tables": tables, "parts": parts}, indent=1, default=lambda value: value.tolist())
        # R's JSON reader rejects NaN and Infinity.
        strict = json.loads(text, parse_constant=lambda _: None)
        (self.root / MANIFEST).write(json.dumps(strict, indent=1).encode())

    def clean(self) -> None:
        """Drop the checkpoints and half-written files of this and earlier runs."""
        work = self.root / WORK
        runs = {str(file).removeprefix(f"{work}/").partition("/")[0] for file in work.files(recursive=True)}
        for run in filter(_RUN.fullmatch, runs):
            (work / run).delete()
        self._claim.delete()
        for folder in (self.root, self.root / "expression", self.root / "model", work):
            for file in folder.files():
                if file.name.startswith(SCRATCH_PREFIX):
                    file.delete()
        if not work.files(recursive=True):
            work.delete()

    def _prune(self, *folders: Location) -> None:
        for folder in folders:
            if folder.is_local:
                with suppress(OSError):  # it holds something else
                    Path(folder.path).rmdir()


def _run_of(file: Location) -> str | None:
    """The run that a Parquet file is marked with."""
    with suppress(FileNotFoundError, pa.ArrowInvalid), file.open() as stream:
        return (pq.read_metadata(stream).metadata or {}).get(RUN_KEY, b"").decode() or None
    return None


def _row_groups(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    rows = 0
    for piece in pieces:
        pending.append(piece)
        rows += piece.num_rows
        if rows >= _ROW_GROUP_CELLS:
            yield pa.concat_tables(pending)
            pending, rows = [], 0
    if pending:
        yield pa.concat_tables(pending)
