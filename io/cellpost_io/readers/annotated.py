"""AnnData: h5ad files, Zarr stores and objects in memory."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import OldFormatWarning
from anndata.io import read_elem

from cellpost_io.counts import Counts, Source
from cellpost_io.errors import InputError, some
from cellpost_io.options import ReadOptions
from cellpost_io.readers.blocks import gene_table
from cellpost_io.readers.columns import as_text, whole
from cellpost_io.readers.memory import array_pieces
from cellpost_io.readers.metadata import cell_table
from cellpost_io.readers.trees import matrix_pieces, opened
from cellpost_io.storage import Location


def open_anndata(data: Any, options: ReadOptions) -> Source:
    name, data = "the AnnData", data.to_memory() if data.isbacked and data.is_view else data
    matrices = {"X": data.X, "raw": None if data.raw is None else data.raw.X, **data.layers}
    layer, notes = _choose(name, [key for key, matrix in matrices.items() if matrix is not None], options)
    var = data.raw.var if layer == "raw" and "raw" not in data.layers else data.var
    genes, more = _genes(var, name)
    cells = _cells(data.obs, data.obsm.get("spatial"), name)
    matrix, ids, files = matrices[layer], (whole(cells["cell"]), whole(genes["gene"])), []
    if data.isbacked and layer not in data.layers:
        files.append(Location.of(data.filename))
        pieces = _stored_pieces(files[0], getattr(matrix, "group", matrix), *ids)
    else:
        pieces = array_pieces(matrix, *ids, name)
    layout = f"AnnData {layer}, {len(cells):,} cells by {len(genes):,} genes"
    return Source(name, layout, pieces, files, genes, partial(pa.table, cells), ordered=True, notes=notes + more)


def open_stored(place: Location, root: Any, options: ReadOptions) -> Source:
    paths = {"X": "X", "raw": "raw.X" if "raw.X" in root else "raw/X"}
    paths |= {key: f"layers/{key}" for key in (root["layers"] if "layers" in root else ())}  # noqa: SIM401
    present = [key for key, path in paths.items() if path in root and root[path].attrs.get("encoding-type") != "null"]
    layer, notes = _choose(str(place), present, options)
    path = paths[layer]
    with _old_files_allowed():
        genes, more = _genes(_frame(root[f"{path[:4]}var" if path.startswith("raw") else "var"]), place)
        obs = root["obs"]
        index = _frame(obs).index if hasattr(obs, "dtype") else read_elem(obs[obs.attrs["_index"]])
    cells = _ids(index, place, "obs_names")
    pieces = _stored_pieces(place, root[path], cells, whole(genes["gene"]))
    files = list(place.files(recursive=True)) if place.is_folder() else [place]
    layout = f"AnnData {layer}, {len(cells):,} cells by {len(genes):,} genes"
    return Source(
        str(place), layout, pieces, files, genes, partial(_read_cells, place), ordered=True, notes=notes + more
    )


def _stored_pieces(place: Location, element: Any, cells: pa.Array, genes: pa.Array) -> list[partial[Iterator[Counts]]]:
    by_gene = str(element.attrs.get("encoding-type", element.attrs.get("h5sparse_format"))).startswith("csc")
    return matrix_pieces(place, element, cells, genes, by_gene=by_gene)


def _choose(name: str, present: Sequence[str], options: ReadOptions) -> tuple[str, list[str]]:
    if options.get("rows") == "genes":
        raise InputError(f"{name} has cells in rows, as all AnnData does. Leave out --rows, or transpose it first.")
    asked = options.get("layer")
    layer = asked if asked in present else {None: "X", "raw.X": "raw", "raw/X": "raw"}.get(asked, str(asked))
    if not present:
        raise InputError(f"{name} holds no matrix: no X, raw or layer. Give an AnnData with counts.")
    if layer not in present:
        raise InputError(f"{name} has no matrix {layer!r}. Give --layer one of {some(present, 20)}.")
    others = [key for key in present if key != layer]
    return str(layer), [f"X was read; --layer would choose {some(others)}."] if others and not asked else []


@contextmanager
def _old_files_allowed() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OldFormatWarning)
        yield


def _frame(element: Any) -> pd.DataFrame:
    stored = read_elem(element)
    if isinstance(stored, pd.DataFrame):
        return stored
    frame = pd.DataFrame(stored)  # before anndata 0.7: records, the index first
    return frame.set_index(frame.columns[0])


def _read_cells(place: Location) -> pa.Table:
    with opened(place) as root, _old_files_allowed():
        has_position = "obsm" in root and not hasattr(root["obsm"], "dtype") and "obsm/spatial" in root
        return _cells(_frame(root["obs"]), read_elem(root["obsm/spatial"]) if has_position else None, place)


def _cells(obs: pd.DataFrame, spatial: Any, source: object) -> pa.Table:
    columns = _columns(obs)
    if spatial is not None and np.ndim(spatial) == 2 and spatial.shape[1] >= 2:
        position = np.asarray(spatial, np.float64)
        others = {f"input_{name}" if name in ("x", "y") else name: column for name, column in columns.items()}
        columns = {"x": pa.array(position[:, 0]), "y": pa.array(position[:, 1]), **others}
    return cell_table(_ids(obs.index, source, "obs_names"), columns, source)


def _genes(var: pd.DataFrame, source: object) -> tuple[pa.Table, list[str]]:
    return gene_table(_ids(var.index, source, "var_names").to_pylist(), source, pa.table(_columns(var)))


def _ids(index: Any, source: object, name: str) -> pa.Array:
    ids = as_text(pa.array(index), source, name)
    if ids.null_count:
        raise InputError(f"{source}: some {name} are missing. Name every cell and gene.")
    return ids


def _columns(frame: pd.DataFrame) -> dict[str, pa.Array]:
    """Flat columns: categories become their values, and objects of mixed kinds become text."""
    columns = {}
    for name, values in frame.items():
        try:
            column = whole(pa.array(values))
        except pa.ArrowException:
            column = pa.array(values.astype(str))
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        is_text = column.type in (pa.large_string(), pa.binary(), pa.null())
        columns[str(name)] = column.cast(pa.string()) if is_text else column
    return columns
