"""The output folders of a MERSCOPE and of MERlin, whose tables are alike: which file to read, and its metadata."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from cellpost_io.counts import Source
from cellpost_io.errors import InputError, some
from cellpost_io.readers import names
from cellpost_io.readers.files import visible_files
from cellpost_io.readers.metadata import read_metadata
from cellpost_io.readers.tables import Table
from cellpost_io.storage import Location

# In order of preference. A MERSCOPE flags no corrected calls, so its matrix says all that its molecules do.
_PRODUCERS = {
    "cell_by_gene": "MERSCOPE",
    "barcodes_per_feature": "MERlin",
    "counts_per_cell": "MERlin",
    "detected_transcripts": "MERSCOPE",
}
_NAME = re.compile(
    rf"(?P<prefix>.*?)(?P<kind>{'|'.join(_PRODUCERS)}|cell_metadata|feature_metadata)(?P<suffix>[^.]*)"
    r"(?P<part>\..+?)??\.(?P<format>csv|tsv|parquet)(\.gz|\.bz2|\.zst)?"
)


def producer_of(file: Location) -> str | None:
    match = _NAME.fullmatch(file.name)
    return _PRODUCERS.get(match["kind"]) if match else None


def choose_files(folder: Location, files: Collection[Location]) -> list[Location]:
    """The files that hold a run's counts; none if this is not a run's folder."""
    matches = {file: match for file in files if (match := _NAME.fullmatch(file.name))}
    for kind in _PRODUCERS:
        tables: dict[tuple[str, ...], dict[str, Location]] = {}
        for file, match in matches.items():
            if match["kind"] == kind:
                by_view = kind == "counts_per_cell"
                table = tables.setdefault(
                    (file.parent.address, match["prefix"], "" if by_view else match["suffix"]), {}
                )
                # Of one part saved twice take the CSV: other programs write their own Parquet under the same name.
                table.setdefault(match["suffix"] if by_view else match["part"] or "", file)
        if len(tables) > 1:
            found = [next(iter(table.values())).address[len(folder.address) + 1 :] for table in tables.values()]
            raise InputError(f"{folder} holds several regions or segmentations: {some(found)}. Name one of them.")
        for table in tables.values():
            return [table[""]] if "" in table else list(table.values())
    return []


def with_metadata(source: Source) -> Source:
    """Add the cell metadata that was written with these counts, if it is there."""
    file = _metadata_file(source.files[0])
    if file is None:
        return source
    table = Table.of(file, (*names.CELL_ID, "fov", "volume", "centerx"))
    key = table.find(*names.CELL_ID, "", "unnamed0")
    if key is None:
        raise InputError(f"{file} has no column of cell ids. Call it EntityID, or move the file away.")
    others = [i for i, name in enumerate(table.columns) if name and i != key]
    return replace(source, cells=partial(read_metadata, table.shares(), key, others), files=[*source.files, file])


def _metadata_file(counts: Location) -> Location | None:
    own = _NAME.fullmatch(counts.name)
    assert own is not None
    suffix = "" if own["kind"] == "counts_per_cell" else own["suffix"]
    folders = [counts.parent]
    if _PRODUCERS[own["kind"]] == "MERlin":
        folders.append(counts.parent.parent / "ExportCellMetadata")
    for folder in folders:
        for file in visible_files(folder):
            match = _NAME.fullmatch(file.name)
            if match and match["kind"] not in _PRODUCERS and match.group("prefix", "suffix") == (own["prefix"], suffix):
                return file
    return None
