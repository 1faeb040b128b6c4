"""Tell what an input is and hand it to its reader."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

from cellpost_io.counts import Codebook, Source
from cellpost_io.errors import InputError, some
from cellpost_io.options import ReadOptions
from cellpost_io.readers import converted, merscope, names
from cellpost_io.readers.files import COMPRESSED, kind_of, visible_files
from cellpost_io.readers.foreign import refuse_foreign, refuse_xenium
from cellpost_io.readers.long import is_long, open_long
from cellpost_io.readers.matrix import open_matrix
from cellpost_io.readers.memory import open_array
from cellpost_io.readers.tables import Table, is_path
from cellpost_io.storage import Location

_COLUMN_OPTIONS = ("cell_column", "gene_column", "count_column", "dist_column", "exact_column")
_PARTS = (".parquet", ".pq", ".arrow", ".feather")


def open_counts(source: Any, *, codebook: Codebook | None = None, **options: Unpack[ReadOptions]) -> Source:
    """Open molecules or counts in any supported form, reading only what describes them.

    Parameters
    ----------
    source
        A file or folder, an Arrow table, a pandas frame, an AnnData, or a NumPy or SciPy array of cells by genes.
    codebook
        Names the genes of an input that only numbers them, and shows which way round a matrix is.
    **options
        See `cellpost_io.options.ReadOptions`.
    """
    if unknown := sorted(options.keys() - ReadOptions.__optional_keys__):
        raise InputError(
            f"Unknown options: {some(unknown)}. Those for reading are {', '.join(ReadOptions.__annotations__)}."
        )
    if options.get("rows") not in (None, "cells", "genes"):
        raise InputError(f"--rows is {options['rows']!r}. Give cells or genes.")
    if is_path(source):
        place = Location.of(source)
        return (_open_folder if place.is_folder() else _open_file)(place, codebook, options)
    if hasattr(source, "obs_names"):
        from cellpost_io.readers.annotated import open_anndata

        return open_anndata(source, options)
    if hasattr(source, "dtype"):
        _refuse_layer("the array", options)
        return open_array(source, codebook, options)
    return _open_table(Table.of(source, ()), codebook, options)


def _open_file(file: Location, codebook: Codebook | None, options: ReadOptions) -> Source:
    kind = kind_of(file)
    if kind == "mtx":
        from cellpost_io.readers.tenx import open_mtx

        return open_mtx(file, codebook)
    if kind == "zhuang":
        from cellpost_io.readers.zhuang import open_lists

        return open_lists(file, [file], codebook)
    if kind in ("hdf5", "zip"):
        return _open_tree(file, codebook, options)
    return _open_parts(file, {file: file.info().size}, codebook, options)


def _open_tree(place: Location, codebook: Codebook | None, options: ReadOptions) -> Source:
    from cellpost_io.readers.trees import opened

    with opened(place) as root:
        if "obs" in root and "var" in root:
            from cellpost_io.readers.annotated import open_stored

            return open_stored(place, root, options)
        from cellpost_io.readers.tenx import open_h5

        return open_h5(place, root, codebook, options)


def _open_folder(folder: Location, codebook: Codebook | None, options: ReadOptions) -> Source:
    if (folder / "zarr.json").exists() or (folder / ".zgroup").exists():
        return _open_tree(folder, codebook, options)
    if (folder / "_manifest.json").exists() or (folder / "expression").is_folder():
        raise InputError(f"{folder} is a cellpost result, not counts. Give the input that it was made from.")
    refuse_xenium(folder)
    files = visible_files(folder, recursive=True)
    if converted.is_converted(folder, files):
        return converted.open_converted(folder)
    if run := merscope.choose_files(folder, files):
        return _open_parts(folder, {file: files[file] for file in run}, codebook, options)
    plain = {
        file: file.name.removesuffix(next((end for end in COMPRESSED if file.name.endswith(end)), "")) for file in files
    }
    if matrices := [file for file, name in plain.items() if name.endswith(".mtx")]:
        from cellpost_io.readers.tenx import choose_matrix, open_mtx

        return open_mtx(choose_matrix(folder, matrices), codebook)
    if lists := [file for file, name in plain.items() if name.endswith("blist.bin")]:
        from cellpost_io.readers.zhuang import open_lists

        return open_lists(folder, lists, codebook)
    if parts := {file: files[file] for file, name in plain.items() if name.endswith(_PARTS)}:
        return _open_parts(folder, parts, codebook, options)
    if not files and any("/_cellpost-" in file.address for file in folder.files(recursive=True)):
        raise InputError(f"{folder} is the output of an unfinished run. Run its command again to finish it.")
    held = f"holds {some([file.name for file in files])}" if files else "is empty"
    raise InputError(
        f"{folder} {held}. Name one file, or a folder of Parquet parts, from 10x, from a MERSCOPE or from MERlin."
    )


def _open_parts(name: Location, files: dict[Location, int], codebook: Codebook | None, options: ReadOptions) -> Source:
    given = [str(options[key]) for key in _COLUMN_OPTIONS if options.get(key)]  # type: ignore[literal-required]
    table = Table.of_parts(next(iter(files)) if len(files) == 1 else name, files, names.header_words(given))
    source = _open_table(table, codebook, options)
    if producer := merscope.producer_of(next(iter(files))):
        return merscope.with_metadata(replace(source, layout=f"{producer} {source.layout}"))
    return source


def _open_table(table: Table, codebook: Codebook | None, options: ReadOptions) -> Source:
    _refuse_layer(table.name, options)
    if not any(options.get(key) for key in _COLUMN_OPTIONS):
        refuse_foreign(table)
    return (open_long if is_long(table, options) else open_matrix)(table, codebook, options)


def _refuse_layer(name: str, options: ReadOptions) -> None:
    if options.get("layer"):
        raise InputError(f"{name} has no layers. Leave out --layer, which is for AnnData and 10x h5 files.")
