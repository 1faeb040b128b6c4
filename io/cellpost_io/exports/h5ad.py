"""AnnData, as a file or in memory: raw counts in X, and posteriors as layers."""

from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
from anndata import AnnData
from anndata.io import write_elem
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix, vstack

from cellpost_io.exports.annotations import cell_matrices, frame, gene_matrices, run_facts
from cellpost_io.exports.selection import Selection
from cellpost_io.schemas import POSTERIOR
from cellpost_io.storage import Location

_CHUNK = 2**16


def in_memory(selection: Selection) -> AnnData:
    shape = len(selection.rows), len(selection.genes)
    layers, counts, row = {name: np.empty(shape, np.float32) for name in POSTERIOR}, [], 0
    for ids, values in selection.blocks(["raw", *POSTERIOR]):
        counts.append(_sparse(values["raw"]))
        for name, layer in layers.items():
            layer[row : row + len(ids)] = values[name]
        row += len(ids)
    return AnnData(csr_matrix(vstack(counts)), layers=layers, **_annotations(selection))


def write_h5ad(target: Location, selection: Selection, columns: Sequence[str]) -> None:
    """Write `columns` as dense layers. anndata lays out every element, and the large ones are filled part by part."""
    shape, kinds = (len(selection.rows), len(selection.genes)), selection.result.manifest["columns"]
    columns = [name for name in columns if name != "raw"]
    elements: dict[str, Any] = {**_annotations(selection), "layers": {}, "obsp": {}, "varp": {}}
    # Through a Python file, a full disk is an OSError; HDF5's own driver can crash as it closes.
    with target.writing() as scratch, scratch.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for name, element in elements.items():
            write_elem(file, name, element)
        for name in columns:
            layer = file["layers"].create_dataset(name, shape, kinds[name])
            layer.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        empty = csr_array(shape, dtype=np.float32)
        write_elem(file, "X", empty, dataset_kwargs={"chunks": (_CHUNK,)})
        lengths, row = np.zeros(shape[0] + 1, np.int64), 0
        for ids, values in selection.blocks(["raw", *columns]):
            for name in columns:
                file["layers"][name][row : row + len(ids)] = values[name]
            counts = _sparse(values["raw"])
            _append(file["X/data"], counts.data)
            _append(file["X/indices"], counts.indices)
            lengths[row + 1 : row + len(ids) + 1] = np.diff(counts.indptr)
            row += len(ids)
        del file["X/indptr"]
        file["X/indptr"] = np.cumsum(lengths, dtype=np.int32 if lengths.sum() < 2**31 else np.int64)


def _annotations(selection: Selection) -> dict[str, Any]:
    cells, genes = selection.cells, selection.genes
    return {
        "obs": frame(cells),
        "var": frame(genes),
        "obsm": cell_matrices(cells),
        "varm": gene_matrices(selection.result, genes),
        "uns": {"cellpost": run_facts(selection.result)},
    }


def _sparse(dense: NDArray[Any]) -> csr_array:
    """As `csr_array(dense)`, without its slow way through coordinates."""
    found = np.flatnonzero(dense != 0).astype(np.int32)
    starts = np.searchsorted(found, np.arange(len(dense) + 1) * dense.shape[1]).astype(np.int32)
    return csr_array((dense.take(found), found % dense.shape[1], starts), dense.shape)


def _append(dataset: h5py.Dataset, values: NDArray[Any]) -> None:
    end = len(dataset)
    dataset.resize((end + len(values),))
    dataset[end:] = values
