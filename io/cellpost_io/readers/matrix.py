"""Tables with a row for each cell and a column for each gene, or the reverse."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from cellpost_io.counts import Codebook, Counts, Source
from cellpost_io.errors import InputError, some
from cellpost_io.options import ReadOptions
from cellpost_io.readers import blocks, names
from cellpost_io.readers.columns import among, as_numbers, as_text, refuse_rounded, whole
from cellpost_io.readers.metadata import read_metadata
from cellpost_io.readers.regroup import among_genes, by_cell
from cellpost_io.readers.sniff import looks_numeric
from cellpost_io.readers.tables import Share, Table
from cellpost_io.readers.text import TextTable

_CELL_LIKE = re.compile(r".*[ACGT]{12}.*|(?i:cell)[ _.-]?\d+|\d{12,}|(GSM|[SE]RR)\d{5,}.*|.*\.bam")
_GENE_LIKE = re.compile(r"(ENS[A-Z]*[GT]|FBgn|WBGene)\d{6,}.*|AT\dG\d{5}|(?i:(gene|blank|notarget|ERCC)[ _.-]?\d+)")
_SYMBOL = re.compile(
    r"(?i:actb|gapdh|malat1|xist|a1bg|a2m|xkr4|sox\d+|mt-(nd|co|atp)\d|rp[ls]\d+[a-z]?|slc\d+a\d+|col\d+a\d|"
    r"(znf|zfp|tmem|linc)\d+|c\d+orf\d+|\d{7}[a-z]\d\drik)"
)
_FEATURECOUNTS = ["geneid", "chr", "start", "end", "strand", "length"]
_SUMMARIES = {"__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"}
_SUMMARIES |= {"N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"}
_TOTALS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum", "sum")


def open_matrix(table: Table, codebook: Codebook | None, options: ReadOptions) -> Source:
    key = _id_column(table, options)
    described = [i for i in range(len(table.columns)) if i != key and table.first.holds_text(i)]
    if table.keywords[:6] == _FEATURECOUNTS:
        described = sorted({*described, 1, 2, 3, 4, 5} - {key})
    if None not in (position := (table.find(*names.X), table.find(*names.Y))):
        described = sorted({*described, *(i for i in position if i is not None)})
    skipped = {key, *described} | {i for i in (0, len(table.columns) - 1) if not table.columns[i] and key not in (0, i)}
    numbers = [i for i in range(len(table.columns)) if i not in skipped]
    headings = [table.columns[i] for i in numbers]
    _require_matrix(table, key, headings, described)
    notes = table.notes
    if described:
        notes.append(f"Columns read as metadata, not as counts: {some([table.columns[i] for i in described])}.")
    if _orientation(table, key, headings, codebook, options) == "genes":
        genes, kept, more = _row_genes(table, key, described)
        piece = partial(_read_genes, table.shares(), numbers, pa.array(headings), whole(genes["gene"]), kept)
        layout = f"matrix of {len(genes):,} genes in rows by {len(headings):,} cells"
        return Source(table.name, layout, [piece], list(table.files), genes, ordered=True, notes=notes + more)
    genes, more = blocks.gene_table(headings, table.name)
    pieces = [partial(_read_cells, share, key, numbers, whole(genes["gene"])) for share in table.shares()]
    cells = partial(read_metadata, table.shares(), key, described) if described else None
    layout = f"matrix of cells in rows by {len(genes):,} genes"
    return Source(table.name, layout, pieces, list(table.files), genes, cells, ordered=True, notes=notes + more)


def _id_column(table: Table, options: ReadOptions) -> int:
    for role in ("cell", "gene"):
        if name := options.get(f"{role}_column"):
            return table.column(str(name), f"--{role}-column")
    words, last = names.CELL + names.GENE, len(table.columns) - 1
    if table.keywords[0] in words:
        return 0
    if (named := table.find(*names.CELL)) is not None:
        return named
    if table.first.holds_text(0):
        return 0
    texts = (i for i in range(1, last + 1) if table.first.holds_text(i) and table.keywords[i] in ("", *words))
    if (text := next(texts, None)) is not None:
        return text
    if table.keywords[0] in ("", "id", "index", "name", "sample", "unnamed0", "featureid") or options.get("rows"):
        return 0
    if not table.columns[last] or table.first.holds_text(last):  # where pandas puts its index
        return last
    raise InputError(
        f"{table.name} has no column of ids: its first, {table.columns[0]!r}, holds numbers. Add a header and a first "
        "column 'cell' or 'gene', or name the ids with --cell-column or --gene-column."
    )


def _require_matrix(table: Table, key: int, headings: list[str], described: list[int]) -> None:
    if re.match(r"(.*[._])?(barcodes|features|genes)\.tsv", table.name.rpartition("/")[2]) and not headings:
        raise InputError(
            f"{table.name} holds no counts: it is one of the three files of a 10x matrix. Give their folder."
        )
    if not headings or len(described) > max(len(headings), 8):
        raise InputError(
            f"{table.name} holds no counts: its columns are {some(table.columns)}. Give a matrix, molecules (cell, "
            "gene) or long counts (cell, gene, count); --cell-column and --gene-column take other names."
        )
    if len(headings) <= 8 and {"count", "counts", "dist", "exact", "exactmatch"}.intersection(table.keywords):
        raise InputError(
            f"{table.name} looks like molecules or long counts, but its cell or gene column is not among "
            f"{some(table.columns, 12)} by a usual name. Name them with --cell-column and --gene-column."
        )
    if "" in headings:
        raise InputError(f"{table.name}: a column of numbers has no name in the header. Name it or remove it.")
    numeric = isinstance(table.first, TextTable) and all(map(looks_numeric, headings))
    if numeric and table.keywords[key] not in ("", "id", *names.CELL, *names.GENE):
        raise InputError(
            f"{table.name} seems to have no header: it starts with {some(table.columns, 4)}. Add a line that "
            "names the columns, the first of them 'cell' or 'gene'."
        )
    _refuse_totals(pa.array(headings[-1:]), table.name)


def _refuse_totals(ids: pa.Array, source: str) -> None:
    if (totals := among(ids, _TOTALS)).any():
        raise InputError(
            f"{source}: {ids[int(totals.argmax())].as_py()!r} looks like a sum, not a cell or gene. Remove it."
        )


def _orientation(table: Table, key: int, headings: list[str], codebook: Codebook | None, options: ReadOptions) -> str:
    """What the rows are, by the strongest evidence that there is."""
    if rows := options.get("rows"):
        return rows
    if options.get("cell_column") or options.get("gene_column"):
        return "cells" if options.get("cell_column") else "genes"
    word = table.keywords[key]
    votes = {"cells"} if word in names.CELL else {"genes"} if word in names.GENE else set()
    if votes and not isinstance(table.first, TextTable):
        return votes.pop()
    ids = table.first.first_values(key)
    if codebook is not None:
        words = set(codebook.genes)
        across, down = (2 * sum(name in words for name in axis) > len(axis) for axis in (headings, ids))
        if across != down:
            return "cells" if across else "genes"
    for axis, if_cells, if_genes in ((ids, "cells", "genes"), (headings[:200], "genes", "cells")):
        votes |= {if_cells} if 2 * sum(bool(_CELL_LIKE.fullmatch(name)) for name in axis) > len(axis) else set()
        votes |= {if_genes} if 2 * sum(bool(_GENE_LIKE.fullmatch(name)) for name in axis) > len(axis) else set()
    if not votes:
        votes = {
            rows
            for rows, axis in (("genes", ids), ("cells", headings))
            if sum(bool(_SYMBOL.fullmatch(n)) for n in axis) > 1
        }
    if not votes and not table.files:
        return "cells"
    if len(votes) != 1:
        raise InputError(
            f"{table.name}: cannot tell whether the rows ({some(ids[:3])}) or the columns ({some(headings[:3])}) "
            "are the cells. Give --rows cells or --rows genes."
        )
    return votes.pop()


def _row_genes(table: Table, key: int, described: list[int]) -> tuple[pa.Table, NDArray[np.bool_], list[str]]:
    """The genes that the rows name, which rows are kept, and notes."""
    if isinstance(table.first, TextTable) and len(table.files) == 1:
        columns = [pa.array(values, pa.string()) for values in table.first.all_values([key, *described])]
    else:
        batches = [batch for share in table.shares() for _, batch in share.read([key, *described], [])]
        columns = pa.concat_tables(batches).columns if batches else [pa.array([], pa.string())]
    ids = as_text(columns[0], table.name, table.columns[key])
    _refuse_totals(ids[-1:], table.name)
    kept = ~among(ids, _SUMMARIES)
    rows = np.flatnonzero(kept)
    metadata = pa.table(
        {table.columns[i]: column.take(rows) for i, column in zip(described, columns[1:], strict=False)}
    )
    genes, notes = blocks.gene_table([name or "" for name in ids.take(rows).to_pylist()], table.name, metadata)
    if not kept.all():
        notes.append(f"{int((~kept).sum())} rows of summaries such as __no_feature were left out.")
    return genes, kept, notes


def dense(batch: pa.Table) -> NDArray[Any]:
    """Columns of numbers as one array; null becomes NaN."""
    try:
        parts = [part.to_tensor(row_major=False).to_numpy().T for part in batch.to_batches()]
    except (pa.ArrowTypeError, pa.ArrowNotImplementedError):  # nulls, decimals or half floats
        parts = [np.stack([as_numbers(column).astype(np.float64) for column in batch.columns])]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)).T


def _transposed(batch: pa.Table, first: int) -> csr_array:
    """A row for each column from `first` on, taking few enough at once to stay in the cache."""
    step, width = max(1, (1 << 19) // len(batch)), batch.num_columns
    slabs = (batch.select(range(start, min(start + step, width))) for start in range(first, width, step))
    return vstack([blocks.sparse(dense(slab).T) for slab in slabs], "csr")


def _read_cells(share: Share, key: int, numbers: Sequence[int], genes: pa.Array) -> Iterator[Counts]:
    for source, batch in share.read([key], numbers):
        cells = as_text(batch.column(0), source, share.columns[key])
        refuse_rounded(cells, source)
        if cells.null_count or among(cells, [""]).any():
            row = [name or "" for name in cells.to_pylist()].index("")
            after = f"the row after cell {cells[row - 1].as_py()!r}" if row else "a row"
            raise InputError(f"{source}: {after} has no cell id. Give it one or remove it.")
        _refuse_totals(cells, source)
        matrix = _transposed(batch, 1).T.tocsr()
        for start, stop in blocks.row_ranges(matrix.indptr, blocks.BLOCK):
            yield blocks.block(blocks.row_slice(matrix, start, stop), cells[start:stop], genes, source)


def _read_genes(
    shares: Sequence[Share], numbers: Sequence[int], cells: pa.Array, genes: pa.Array, kept: NDArray[np.bool_]
) -> Iterator[Counts]:
    def parts() -> Iterator[csr_array]:
        row = 0
        for share in shares:
            for _, batch in share.read([], numbers):
                keep, first = kept[row : row + len(batch)], int(kept[:row].sum())
                row += len(batch)
                if len(keep) == len(batch):
                    part = _transposed(batch, 0)
                    yield among_genes(part if keep.all() else part[:, keep], first, len(genes))
        if row != len(kept):
            raise InputError(
                f"{shares[0].name} names {len(kept):,} genes but has {row:,} rows of counts. "
                "Fill in or remove empty rows."
            )

    return by_cell(parts(), cells, genes, shares[0].name)
