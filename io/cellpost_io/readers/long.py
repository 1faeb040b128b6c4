"""Tables with a row for each molecule, or for each cell and gene: plain, MERFISHtools, Chen 2015, MERSCOPE, MERlin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellpost_io.counts import Codebook, Counts, Source, bit_strings
from cellpost_io.errors import InputError, some
from cellpost_io.limits import check_limit
from cellpost_io.options import ReadOptions
from cellpost_io.readers import names
from cellpost_io.readers.blocks import check_values
from cellpost_io.readers.columns import (
    among,
    as_flag,
    as_numbers,
    encode,
    refuse_rounded,
    whole,
)
from cellpost_io.readers.files import reading
from cellpost_io.readers.tables import Share, Table
from cellpost_io.readers.tally import Calls, tally

_FLAGGING = {"dist", "exact", "corrected"}
_OF_MOLECULES = ("x", "globalx", "xlocation", "xglobalpx", "rnapositionx", "fov", "barcodeid", "readout")


@dataclass(frozen=True)
class _Layout:
    """Which column plays which role."""

    ids: Mapping[str, int]
    numbers: Mapping[str, int]
    position: Mapping[str, int]
    columns: list[str]
    unassigned: str
    words: pa.Array | None
    """The codebook's names, where the table gives only their row numbers."""
    codebook: Codebook | None
    """Given where only the readouts show which calls were corrected."""


def is_long(table: Table, options: ReadOptions) -> bool:
    """Whether rows name both a cell and a gene, as opposed to a matrix, where they name one."""
    if any(options.get(key) for key in ("count_column", "dist_column", "exact_column")):
        return True
    cell = options.get("cell_column") or table.find(*names.CELL) is not None
    gene = table.find(*names.GENE)
    if "barcodeid" in table.keywords or (cell and options.get("gene_column")):
        return True
    # A matrix may have a gene called FEAT or TARGET.
    narrow = gene is not None and table.keywords[gene] in names.GENE_ID and len(table.columns) <= 32
    return bool(cell) and gene is not None and (narrow or table.first.holds_text(gene))


def open_long(table: Table, codebook: Codebook | None, options: ReadOptions) -> Source:
    given = {
        role: table.column(name, f"--{role}-column")
        for role in ("cell", "gene", "count", "dist", "exact")
        if (name := str(options.get(f"{role}_column") or "")) and (role, name) != ("count", "none")
    }
    found = {
        "cell": table.find(*names.CELL_ID) if "barcodeid" in table.keywords else table.find(*names.CELL),
        "gene": table.find(*names.GENE, "barcodeid"),
        "count": None if options.get("count_column") else table.find(*names.COUNT),
        "dist": table.find("dist", "hammingdistance"),
        "exact": table.find("exact", "exactmatch", "isexact"),
        "corrected": table.find("corrected"),
        "readout": table.find("readout"),
        "experiment": table.find("experiment"),
    }
    cosmx = "xglobalpx" in table.keywords and "cellid" in table.keywords and "cell" not in given
    if cosmx:
        found |= {"cell": table.find("cellid"), "experiment": table.find("fov")}
    if "dist" in given or "exact" in given:
        found |= {"dist": None, "exact": None} | ({"corrected": None} if "dist" in given else {})
    roles = {role: column for role, column in found.items() if column is not None and column not in given.values()}
    roles |= given
    _require_ids(table, roles)
    if "corrected" in roles and not roles.keys() & {"exact", "count"}:
        raise InputError(
            f"{table.name} has a column 'corrected' but neither 'exact' nor 'count'. Add one of them, or, if it "
            "flags corrected molecules, give --dist-column corrected."
        )
    counted = [role for role in ("count", "exact", "corrected") if role in roles]
    counted = counted if "corrected" in roles else [role for role in counted if role == "count"]
    if not counted and not options.get("count_column"):
        _require_molecules(table, roles)
    words = None
    if table.keywords[roles["gene"]] == "barcodeid":
        if codebook is None:
            raise InputError(f"{table.name} gives genes only as rows of a codebook (barcode_id). Give --codebook.")
        if not {"globalx", "cellindex"}.intersection(table.keywords):
            raise InputError(
                f"{table.name}: barcode_id may count from 0, as in MERlin, or from 1. Add a column 'gene' of names."
            )
        words = pa.array(codebook.genes, pa.string())
    layout = _Layout(
        {role: column for role, column in roles.items() if role not in counted},
        {role: roles[role] for role in counted},
        _cell_position(table, roles),
        table.columns,
        ("0" if cosmx else "-1") if (unassigned := options.get("unassigned")) is None else str(unassigned),
        words,
        codebook if "readout" in roles and not roles.keys() & _FLAGGING else None,
    )
    notes = table.notes
    if "experiment" in roles:
        within = table.columns[roles["experiment"]]
        notes.append(f"Cell ids may start again in each {within!r}, so cells are named {within.upper()}_CELL.")
    if words is not None and table.keywords[roles["cell"]] == "cellindex":
        batches = (batch for share in table.shares() for _, batch in share.read([roles["cell"]], [], coded=True))
        if all(encode(batch.column(0), table.name, "cell_index")[1].to_pylist() == ["-1"] for batch in batches):
            raise InputError(
                f"{table.name} has no molecule in a cell: MERlin leaves cell_index at -1. "
                "Give its barcodes_per_feature.csv."
            )
        notes.append("MERlin leaves blanks out of barcodes.csv by default; barcodes_per_feature.csv has them.")
    flagged = ", exact and corrected" if roles.keys() & _FLAGGING or layout.codebook else ""
    pieces = [partial(_read, share, layout) for share in table.shares()]
    return Source(
        table.name, ("long counts" if counted else "molecules") + flagged, pieces, list(table.files), notes=notes
    )


def _cell_position(table: Table, roles: Mapping[str, int]) -> dict[str, int]:
    """The columns that repeat the cell's position on each row. A plain `x` and `y` are the molecule's."""
    found = {axis: table.find(f"cell{axis}", f"cellposition{axis}") for axis in "xy"}
    usable = {
        axis: i for axis, i in found.items() if not (i is None or i in roles.values() or table.first.holds_text(i))
    }
    return usable if len(usable) == 2 else {}


def _require_ids(table: Table, roles: Mapping[str, int]) -> None:
    if "cell" not in roles and "barcodeid" in table.keywords:
        raise InputError(
            f"{table.name} lists molecules but not their cells. Give the run's cell_by_gene.csv or its folder, "
            "assign molecules with `vpt partition-transcripts`, or name the column with --cell-column."
        )
    for role in ("cell", "gene"):
        if role not in roles:
            raise InputError(
                f"{table.name} has no {role} column. Give --{role}-column one of {some(table.columns, 20)}."
            )
    if roles["cell"] == roles["gene"]:
        raise InputError(f"{table.name}: --cell-column and --gene-column name the same column. Name two.")


def _require_molecules(table: Table, roles: Mapping[str, int]) -> None:
    """Counting the rows of a table whose count column was not recognised would give ones without a word."""
    if roles.keys() & {"dist", "exact"} or any(word in table.keywords for word in _OF_MOLECULES):
        return
    others = [i for i, name in enumerate(table.columns) if name and i not in roles.values()]
    if numeric := [table.columns[i] for i in others if not table.first.holds_text(i)]:
        raise InputError(
            f"{table.name} has numbers in {some(numeric)}, which may or may not be counts. Name the counts with "
            "--count-column, or give --count-column none if each row is one molecule."
        )


def _read(share: Share, layout: _Layout) -> Iterator[Counts]:
    numbers = {**layout.numbers, **layout.position}
    roles = [*layout.ids, *numbers]
    for source, batch in share.read(list(layout.ids.values()), list(numbers.values()), coded=True):
        with reading(source):
            block = _reduce(dict(zip(roles, batch.columns, strict=True)), layout, source)
        yield block


def _reduce(batch: Mapping[str, pa.ChunkedArray], layout: _Layout, source: str) -> Counts:
    def ids(role: str) -> tuple[NDArray[np.int32], pa.Array]:
        return encode(batch[role], source, layout.columns[layout.ids[role]])

    def place(row: int) -> str:
        return f"cell {cells[cell[row]].as_py()!r}, gene {genes[gene[row]].as_py()!r}"

    (cell, cells), (gene, genes) = ids("cell"), ids("gene")
    refuse_rounded(cells, source)
    outside = among(
        cells, [layout.unassigned, f"{layout.unassigned}.0", *(() if layout.numbers else ("", "NA", "nan", "NaN"))]
    )
    if "experiment" in batch:
        cell, cells, outside = _within_experiments(cell, cells, outside, *ids("experiment"))
    if layout.words is not None:
        genes = _named_by_row(genes, layout.words, source)
    values = {role: as_numbers(batch[role]) for role in layout.numbers}
    for column in values.values():
        check_values(column, source, place)
    count, corrected = values.get("count"), values.get("corrected")
    if "exact" in values:
        count = np.add(values["exact"], values["corrected"], dtype=np.float64)
    elif count is not None and corrected is not None and (corrected > count).any():
        raise InputError(
            f"{source}: {place(int(np.argmax(corrected > count)))} has more corrected calls than calls. Mend it."
        )
    flag = None
    for role in ("exact", "dist"):
        if role in layout.ids and "corrected" not in values:
            flags = _flags(batch[role])
            if flags.max() > 1:
                row = int(np.argmax(flags > 1))
                meaning = "0 (exact) or 1 (one bit corrected)" if role == "dist" else "1 (exact) or 0 (corrected)"
                raise InputError(
                    f"{source}: {place(row)} has {batch[role][row].as_py()!r} in column "
                    f"{layout.columns[layout.ids[role]]!r}, which must be {meaning}. Mend or remove such rows."
                )
            flag = flags if role == "dist" else flags ^ 1
    readout = _readouts(batch["readout"], source) if "readout" in batch else None
    if readout and layout.codebook:
        flag = _differ(gene, genes, readout, layout.codebook)
    position = [as_numbers(batch[axis]) for axis in layout.position]
    block = tally(Calls(cell, cells, gene, genes, count, corrected, flag, readout, position), outside, source)
    for role, named in (("cell", block.cells), ("gene", block.genes)):
        if among(named, [""]).any():
            row = int(np.argmax(among(cells, [""])[cell] if role == "cell" else among(genes, [""])[gene]))
            raise InputError(f"{source}: a row has no {role} ({place(row)}). Fill it in or remove such rows.")
    check_limit("genes", len(block.genes), source)
    return block


def _flags(column: pa.ChunkedArray) -> NDArray[np.uint8]:
    """0 and 1 as they are, and more than 1 for anything else."""
    if column.type in (pa.int8(), pa.uint8(), pa.bool_()) and not column.null_count:
        return np.asarray(whole(column)).view(np.uint8)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = np.asarray(whole(column))
        flags: NDArray[np.uint8] = (values != 0).view(np.uint8) << (values != 1).view(np.uint8)
        return flags
    codes, texts = encode(column, "", "")
    meanings = [2 if flag is None else flag for flag in map(as_flag, texts.to_pylist())]
    return np.array(meanings, np.uint8).take(codes)


def _within_experiments(
    cell: NDArray[Any], cells: pa.Array, outside: NDArray[np.bool_], experiment: NDArray[Any], experiments: pa.Array
) -> tuple[NDArray[Any], pa.Array, NDArray[np.bool_]]:
    pairs = pa.array(experiment.astype(np.int64) * len(cells) + cell).dictionary_encode()
    first, second = np.divmod(np.asarray(pairs.dictionary), len(cells))
    joined = pc.binary_join_element_wise(experiments.take(first), cells.take(second), "_")
    return np.asarray(pairs.indices), joined, outside[second]


def _named_by_row(numbers: pa.Array, words: pa.Array, source: str) -> pa.Array:
    rows = pc.index_in(numbers, value_set=pa.array(map(str, range(len(words))), pa.string()))
    if rows.null_count:
        raise InputError(
            f"{source}: barcode_id {some(numbers.filter(rows.is_null()).to_pylist())} is not a row of the codebook, "
            f"whose {len(words):,} words count from 0. Give the codebook that the run was decoded with."
        )
    return words.take(rows)


def _readouts(column: pa.ChunkedArray, source: str) -> tuple[NDArray[np.int32], pa.Array]:
    if pa.types.is_integer(column.type):
        raise InputError(f"{source}: column 'readout' holds integers, which lose leading zeros. Write it as text.")
    codes, texts = encode(whole(column), source, "readout")
    if bad := texts.filter(pc.invert(pc.match_substring_regex(texts, "^[01]+$"))).to_pylist():
        raise InputError(f"{source}: column 'readout' holds {some(bad)}. Write the bits as read, in 0 and 1.")
    return codes, texts


def _differ(
    gene: NDArray[Any], genes: pa.Array, readout: tuple[NDArray[Any], pa.Array], codebook: Codebook
) -> NDArray[np.uint8]:
    """1 for each row whose readout is not its gene's word."""
    words = bit_strings(codebook.words).take(pc.index_in(genes, value_set=pa.array(codebook.genes, pa.string())))
    flags: NDArray[np.uint8] = np.asarray(pc.index_in(words, value_set=readout[1])).take(gene) != readout[0]
    return flags.view(np.uint8)
