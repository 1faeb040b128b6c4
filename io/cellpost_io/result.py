"""Read a finished result."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cellpost_io.errors import InputError, some
from cellpost_io.schemas import FORMAT_VERSION, RUN_KEY
from cellpost_io.storage import Location, PathLike

MANIFEST = "_manifest.json"
WORK = "_work"
REPORT = "report.html"


def read_manifest(root: Location) -> dict[str, Any]:
    if not (root / MANIFEST).exists():
        if (root / WORK).exists():
            raise InputError(f"{root} is an unfinished result. Run the same command again to finish it.")
        raise InputError(f"{root} is not a finished result: it has no {MANIFEST}. Give the folder that -o named.")
    try:
        manifest: dict[str, Any] = json.loads((root / MANIFEST).read().to_pybytes())
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{root / MANIFEST} is damaged or not cellpost's. Remove it, or use another folder."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(f"{root} has format {version}; this cellpost reads up to {FORMAT_VERSION}. Upgrade cellpost.")
    return manifest


def damaged(file: Location, cause: object) -> InputError:
    return InputError(f"{file} is damaged: {cause}. Run the command that made it again, to repair the result.")


def read_marked(file: Location, run: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Read one of a result's files, checking its checksums and that this run wrote it."""
    with file.open() as stream:
        try:
            parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=not file.is_local)
            table = parquet.read(columns, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            raise damaged(file, str(error).strip().rstrip(".")) from error
    if (parquet.metadata.metadata or {}).get(RUN_KEY) != run.encode():
        raise damaged(file, "another run wrote it")
    return table


@dataclass(frozen=True)
class Part:
    """One file of `expression`: all genes for the cells in rows `start` to `stop` of `cells.parquet`."""

    location: Location
    run: str
    start: int
    stop: int

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return read_marked(self.location, self.run, columns)

    def matrices(self, columns: Sequence[str]) -> dict[str, NDArray[Any]]:
        """These columns as matrices of cells by genes."""
        table = self.read(columns)
        return {name: np.asarray(table[name]).reshape(self.stop - self.start, -1) for name in columns}


@dataclass(frozen=True)
class Block:
    """The selected cells of one part."""

    rows: NDArray[Any]
    """Their rows in `cells.parquet`, ascending."""
    values: dict[str, NDArray[Any]]
    """Matrices of these cells by the selected genes."""


class Result:
    """A finished result, on a disk or in a bucket. Nothing large is read until it is asked for."""

    def __init__(self, path: PathLike) -> None:
        self.location = Location.of(path)
        self.manifest = read_manifest(self.location)
        found = self.location.files() | (self.location / "expression").files() | (self.location / "model").files()
        for entry in self.manifest["parts"] + self.manifest["tables"]:
            file = self.location / entry["file"]
            if file not in found or found[file].size != entry["bytes"]:
                raise damaged(
                    file, f"it has {found[file].size} of {entry['bytes']} bytes" if file in found else "it is gone"
                )

    def __repr__(self) -> str:
        cells, genes = self.shape
        return (
            f"<cellpost result, model {self.manifest['model']}: {cells:,} cells x {genes:,} genes at {self.location}>"
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of genes."""
        return self.manifest["cells"], self.manifest["genes"]

    @property
    def columns(self) -> list[str]:
        """The numeric columns of `expression`."""
        return list(self.manifest["columns"])

    @cached_property
    def cells(self) -> pa.Table:
        """A row for each cell: id, the input's metadata, totals and diagnostics."""
        return read_marked(self.location / "cells.parquet", self.manifest["run"])

    @cached_property
    def genes(self) -> pa.Table:
        """A row for each gene, in the order of `expression`."""
        return read_marked(self.location / "genes.parquet", self.manifest["run"])

    @property
    def tables(self) -> list[str]:
        """The names of the model's own tables."""
        files = (entry["file"] for entry in self.manifest["tables"])
        return [file.removeprefix("model/").removesuffix(".parquet") for file in files if file.startswith("model/")]

    def table(self, name: str) -> pa.Table:
        """One of the model's own tables, such as ``error_rates``."""
        if name not in self.tables:
            raise InputError(f"{self.location} has no table {name!r}. It has: {', '.join(self.tables)}.")
        return read_marked(self.location / f"model/{name}.parquet", self.manifest["run"])

    @cached_property
    def parts(self) -> list[Part]:
        """The files of `expression`, in order."""
        parts, start = [], 0
        for entry in self.manifest["parts"]:
            parts.append(Part(self.location / entry["file"], self.manifest["run"], start, start + entry["cells"]))
            start += entry["cells"]
        return parts

    @property
    def expression(self) -> Any:
        """The tidy table of all estimates, as a lazy Arrow data set."""
        import pyarrow.dataset as ds

        checked = ds.ParquetFileFormat(page_checksum_verification=True)
        return ds.dataset(
            [part.location.path for part in self.parts], filesystem=self.location.filesystem, format=checked
        )

    def positions(self, kind: str, names: Iterable[str] | None) -> NDArray[Any]:
        """The rows of `cells` or `genes` (`kind` is "cell" or "gene") that have these ids; all rows for None."""
        if names is None:
            return np.arange(self.manifest[f"{kind}s"])
        wanted = pa.array([names] if isinstance(names, str) else [str(name) for name in names], pa.string())
        found = pc.index_in(wanted, (self.cells if kind == "cell" else self.genes)[kind])
        if found.null_count:
            unknown = some(wanted.filter(found.is_null()))
            raise InputError(
                f"{self.location} lacks {found.null_count:,} of the {kind}s asked for: {unknown}. Check the ids."
            )
        return np.asarray(found)

    def blocks(
        self, columns: Sequence[str], *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None
    ) -> Iterator[Block]:
        """Stream columns of `expression` part by part: cells in stored order, genes in the order asked for."""
        return self._blocks(columns, np.unique(self.positions("cell", cells)), genes)

    def _blocks(self, columns: Sequence[str], rows: NDArray[Any], genes: Iterable[str] | None) -> Iterator[Block]:
        if unknown := [name for name in columns if name not in self.columns]:
            raise InputError(f"{self.location} has no column {unknown[0]!r}. It has: {', '.join(self.columns)}.")
        across = slice(None) if genes is None else self.positions("gene", genes)
        for part in self.parts:
            inside = rows[slice(*np.searchsorted(rows, [part.start, part.stop]))]
            if len(inside):
                down = slice(None) if len(inside) == part.stop - part.start else inside - part.start
                yield Block(inside, {name: values[down][:, across] for name, values in part.matrices(columns).items()})

    def matrix(
        self, column: str = "estimate", *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None
    ) -> NDArray[Any]:
        """One column of `expression` as a matrix of cells by genes, both in the order asked for."""
        rows, order = np.unique(self.positions("cell", cells), return_inverse=True)
        genes = genes if genes is None or isinstance(genes, str) else list(genes)
        shape = len(rows), len(self.positions("gene", genes))
        matrix, filled = np.empty(shape, self.manifest["columns"].get(column)), 0
        for block in self._blocks([column], rows, genes):
            matrix[filled : filled + len(block.rows)] = block.values[column]
            filled += len(block.rows)
        return matrix if cells is None else matrix[order]
