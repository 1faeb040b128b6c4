"""Cell Ranger's output: MatrixMarket folders and HDF5 files, versions 2 and 3."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellpost_io.counts import Codebook, Counts, Source
from cellpost_io.errors import InputError, some
from cellpost_io.options import ReadOptions
from cellpost_io.readers import blocks, names
from cellpost_io.readers.columns import as_text, whole
from cellpost_io.readers.files import line_runs, reading, visible_files
from cellpost_io.readers.foreign import XENIUM
from cellpost_io.readers.regroup import by_cell
from cellpost_io.readers.text import TextTable
from cellpost_io.readers.trees import matrix_pieces
from cellpost_io.storage import Location

_GENES = ("Gene Expression", "Blank Codeword")


def choose_matrix(folder: Location, matrices: Sequence[Location]) -> Location:
    """The folder's own matrix; in Cell Ranger's `outs` the filtered one, as the raw one is mostly empty droplets."""
    relative = {file: file.address[len(folder.address) + 1 :] for file in matrices}
    found = [file for file, path in relative.items() if "/" not in path]
    found = found or [file for file, path in relative.items() if "filtered" in path] or list(matrices)
    if len({relative[file].partition(".mtx")[0] for file in found}) > 1:
        raise InputError(
            f"{folder} holds several matrices: {some([relative[file] for file in found])}. Name one of them."
        )
    return found[0]


def open_mtx(matrix: Location, codebook: Codebook | None) -> Source:
    barcodes, features = _beside(matrix, "barcodes"), _beside(matrix, "features|genes")
    cells, (ids, *rest) = _read_list(barcodes, names.CELL)[0], _read_list(features, (*names.GENE, "id"))
    with reading(matrix, ValueError), io.BufferedReader(matrix.stream()) as stream:
        banner, start = (line := stream.readline()).lower(), len(line)
        while line.startswith(b"%") or line.isspace():
            start += len(line := stream.readline())
        if b"coordinate" not in banner or b"general" not in banner or b"complex" in banner:
            raise InputError(
                f"{matrix} is not a general matrix in coordinate form. Write it from a sparse matrix of counts."
            )
        rows, columns, entries = map(int, line.split())
    if (rows, columns) not in ((len(ids), len(cells)), (len(cells), len(ids))):
        raise InputError(
            f"{matrix} is {rows:,} by {columns:,}, but {features.name} lists {len(ids):,} genes and {barcodes.name} "
            f"{len(cells):,} cells. Use the three files of one run."
        )
    symbols, kinds = (rest[i].to_pylist() if len(rest) > i else None for i in range(2))
    genes, kept, notes = _genes(ids.to_pylist(), symbols, kinds, matrix, codebook)
    parts = partial(_parts, matrix, banner, start, (rows, columns, entries), rows != len(ids), kept)
    piece = partial(_read_mtx, parts, cells, whole(genes["gene"]), matrix)
    layout = f"10x matrix, {len(cells):,} cells by {len(genes):,} genes"
    return Source(str(matrix), layout, [piece], [matrix, barcodes, features], genes, ordered=True, notes=notes)


def _beside(matrix: Location, stem: str) -> Location:
    prefix = matrix.name.partition(".mtx")[0].removesuffix("matrix")
    pattern = re.compile(rf"{re.escape(prefix)}[._]?({stem})\.(tsv|txt|csv)(\.\w+)?")
    for file in visible_files(matrix.parent):
        if pattern.fullmatch(file.name):
            return file
    wanted = " or ".join(f"{prefix}{name}.tsv" for name in stem.split("|"))
    raise InputError(f"{matrix} has no {wanted} beside it. Put the matrix, barcodes and features in one folder.")


def _read_list(file: Location, known: Sequence[str]) -> list[pa.Array]:
    table = TextTable(file, known, header=False)
    columns = range(min(3, len(table.columns)))
    return [as_text(column, file, "id") for column in pa.concat_tables(table.read(None, columns, [])).columns]


def _genes(
    ids: list[str], symbols: list[str] | None, kinds: list[str] | None, source: Location, codebook: Codebook | None
) -> tuple[pa.Table, NDArray[np.bool_] | None, list[str]]:
    """Genes go by their symbols, as in Scanpy and Seurat. Also which features are genes, unless all are, and notes."""
    if codebook is not None and "Negative Control Codeword" in (kinds or ()):
        raise InputError(f"{source} looks like {XENIUM}")
    kept = [kind in _GENES for kind in kinds] if kinds else [True] * len(ids)
    if not any(kept):
        raise InputError(
            f"{source} has no Gene Expression features, only {some(sorted(set(kinds or ())))}. "
            "Give a matrix of RNA counts."
        )
    rows = np.flatnonzero(kept).tolist()
    metadata = pa.table({"gene_id": pa.array([ids[row] for row in rows], pa.string())} if symbols else {})
    genes, notes = blocks.gene_table([(symbols or ids)[row] or ids[row] for row in rows], source, metadata)
    others = Counter(kind for kind in kinds or () if kind not in _GENES)
    notes += [f"{count:,} features of type {kind!r} were left out." for kind, count in others.items()]
    return genes, np.array(kept) if others else None, notes


def _parts(
    matrix: Location,
    banner: bytes,
    start: int,
    size: tuple[int, int, int],
    cells_in_rows: bool,
    kept: NDArray[np.bool_] | None,
) -> Iterator[csr_array]:
    """SciPy reads only whole files, so each run of lines gets a header of its own."""
    from scipy.io import mmread

    seen = 0
    with reading(matrix, ValueError, OverflowError), matrix.stream() as stream:
        stream.read(start)
        for lines in line_runs(stream, 8 * blocks.BLOCK):
            tail = lines[max(0, len(lines) - 64) :].to_pybytes()
            end = len(lines) - len(tail) + len(tail.rstrip())
            if end:
                count = int(np.count_nonzero(np.frombuffer(lines, np.uint8, end) == ord("\n"))) + 1
                header = banner.replace(b"%%matrixmarket", b"%%MatrixMarket") + b"%d %d %d\n" % (*size[:2], count)
                entries = mmread(io.BytesIO(b"".join([header, memoryview(lines)[:end], b"\n"])), spmatrix=False)
                seen += count
                part = (entries if cells_in_rows else entries.T).tocsr()
                yield part if kept is None else part[:, kept]
        if seen != size[2]:
            raise ValueError(f"it has {seen:,} entries where its header promises {size[2]:,}")


def _read_mtx(
    parts: partial[Iterator[csr_array]], cells: pa.Array, genes: pa.Array, matrix: Location
) -> Iterator[Counts]:
    return by_cell(parts(), cells, genes, matrix)


def open_h5(file: Location, root: Any, codebook: Codebook | None, options: ReadOptions) -> Source:
    """Version 2 has a group for each genome, of which `layer` chooses one."""
    groups = [
        key for key in root if not hasattr(root[key], "dtype") and "barcodes" in root[key] and "indptr" in root[key]
    ]
    if not groups:
        raise InputError(f"{file} {_what_else(root)}")
    chosen = options.get("layer") or (groups[0] if len(groups) == 1 else None)
    if chosen not in groups:
        raise InputError(f"{file} holds the matrices {some(groups)}, one for each genome. Choose one with --layer.")
    group = root[chosen]

    def texts(path: str) -> list[str]:
        return [value.decode() for value in group[path][:].tolist()]

    if "features" in group:
        genes, kept, notes = _genes(
            texts("features/id"), texts("features/name"), texts("features/feature_type"), file, codebook
        )
    else:
        genes, kept, notes = _genes(texts("genes"), texts("gene_names"), None, file, codebook)
    cells = pa.array(texts("barcodes"), pa.string())
    pieces = matrix_pieces(file, group, cells, whole(genes["gene"]), kept=kept)
    layout = f"10x HDF5, {len(cells):,} cells by {len(genes):,} genes"
    return Source(str(file), layout, pieces, [file], genes, ordered=True, notes=notes)


def _what_else(root: Any) -> str:
    if "row_attrs" in root:
        return "looks like a loom file. Convert it to h5ad with anndata.io.read_loom."
    if "mod" in root:
        return "looks like MuData. Write its RNA modality as h5ad."
    if "tables" in root:
        return "looks like SpatialData. Give one of the stores in its folder `tables`."
    if "barcode_idx" in root:
        return "looks like Cell Ranger's molecule_info. Give filtered_feature_bc_matrix.h5."
    if "barcodes" in root or "featuredata" in root:
        return "looks like one of MERlin's working files. Give barcodes_per_feature.csv or cell_by_gene.csv."
    return f"holds {some(list(root))}, so it is neither AnnData nor a 10x matrix. Give one of those, or a table."
