"""Each reader's CPU time as a ratio to its library's bare call, with the peak memory of both.

    python benchmarks/readers.py [CASE ...] [--size small|large|huge] [--keep FOLDER]

A reader's time covers opening, checking and reducing to sparse counts; the bare call only loads the file. Each runs
in a fresh process on one thread, after its imports, and the best of a few runs counts.
`huge` has 100 million molecules.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import apart, measure
from pyarrow import csv, feather
from scipy import sparse

from cellpost_io.counts import Counts
from cellpost_io.readers import converted, open_counts
from cellpost_io.storage import Location

SCALES = {"small": 0.05, "large": 1.0, "huge": 10.0}


def names(prefix: str, count: int) -> pa.Array:
    return pa.array([f"{prefix}{i}" for i in range(count)])


def molecule_batches(scale: float, order: str):
    """Ten million molecules at scale 1: 250 a cell, over 500 genes of unequal abundance."""
    rng, total = np.random.default_rng(0), int(10_000_000 * scale)
    cells, genes, weights = names("cell", total // 250), names("gene", 500), rng.lognormal(0, 1.5, 500)
    for start in range(0, total, 1_000_000):
        rows = np.arange(start, min(start + 1_000_000, total))
        cell = rng.integers(len(cells), size=len(rows)) if order == "shuffled" else rows // 250
        gene = rng.choice(500, len(rows), p=weights / weights.sum())
        gene = gene[np.lexsort((gene, cell))] if order == "sorted" else gene
        columns = {
            "cell": cells.take(cell),
            "gene": genes.take(gene),
            "dist": rng.integers(2, size=len(rows), dtype=np.int8),
        }
        yield pa.table(columns)


def write_molecules(path: Path, scale: float, order: str = "grouped", coded: bool = False) -> None:
    opener = {
        ".parquet": pq.ParquetWriter,
        ".csv": csv.CSVWriter,
        ".arrow": partial(pa.ipc.new_file, options=pa.ipc.IpcWriteOptions(compression="lz4")),
    }[path.suffix]
    writer = None
    for batch in molecule_batches(scale, order):
        if coded:
            batch = pa.table([batch[0].dictionary_encode(), batch[1].dictionary_encode(), batch[2]], batch.column_names)
        writer = writer or opener(str(path), batch.schema)
        writer.write_table(batch)
    writer.close()


def matrix(scale: float, genes: int) -> sparse.csr_array:
    """Forty million entries at scale 1, about a tenth of them not zero."""
    rng = np.random.default_rng(0)
    means, rows = rng.lognormal(-3.2, 1.6, genes), int(40_000_000 * scale / genes)
    parts = [
        sparse.csr_array(rng.poisson(means, (min(500, rows - row), genes)).astype(np.int32))
        for row in range(0, rows, 500)
    ]
    return sparse.vstack(parts, "csr")


def write_matrix(path: Path, scale: float, genes: int, rows: str = "cell") -> None:
    counts = matrix(scale, genes).toarray()
    counts, across = (counts.T, "gene") if rows == "cell" else (counts, "cell")
    table = pa.table(
        [names(rows, counts.shape[1]), *map(pa.array, counts)], [rows, *names(across, len(counts)).to_pylist()]
    )
    {".parquet": pq.write_table, ".csv": csv.write_csv, ".arrow": feather.write_feather}[path.suffix](table, str(path))


def write_long(path: Path, scale: float) -> None:
    counts = matrix(scale, 2000).tocoo()
    cell, gene = names("cell", counts.shape[0]).take(counts.row), names("gene", 2000).take(counts.col)
    pq.write_table(pa.table({"cell": cell, "gene": gene, "count": counts.data}), path)


def write_converted(path: Path, scale: float) -> None:
    counts = matrix(scale, 2000).astype(np.float32)
    cells, genes = names("cell", counts.shape[0]), names("gene", 2000)
    starts = range(0, len(cells), 10_000)
    for index, start in enumerate(starts):
        rows = slice(start, start + 10_000)
        converted.write_part(Location.of(path), index, Counts(cells[rows], genes, counts[rows]))
    converted.finish(
        Location.of(path),
        genes=pa.table({"gene": genes}),
        cells=pa.table({"cell": cells}),
        parts=len(starts),
        readouts=None,
    )


def write_anndata(path: Path, scale: float, form: str = "tocsr") -> None:
    import anndata

    data = anndata.AnnData(getattr(sparse.csr_matrix(matrix(scale, 20_000), dtype=np.float32), form)())
    data.write_zarr(path) if path.suffix == ".zarr" else data.write_h5ad(path)


def write_tenx(path: Path, scale: float) -> None:
    import h5py
    from scipy.io import mmwrite

    counts = matrix(scale, 20_000)
    cells, genes = (names(*axis).to_pylist() for axis in zip(("cell", "gene"), counts.shape, strict=True))
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            arrays = {"data": counts.data, "indices": counts.indices, "indptr": counts.indptr}
            arrays |= {
                "barcodes": np.array(cells, "S"),
                "genes": np.array(genes, "S"),
                "gene_names": np.array(genes, "S"),
            }
            for name, array in arrays.items():
                file.create_dataset(f"genome/{name}", data=array, compression="gzip", shuffle=True)
        return
    path.mkdir()
    mmwrite(path / "matrix.mtx", counts.T)
    (path / "barcodes.tsv").write_text("\n".join(cells))
    (path / "genes.tsv").write_text("\n".join(f"{gene}\t{gene}" for gene in genes))


CASES: dict[str, Callable[[Path, float], None]] = {
    "molecules.parquet": write_molecules,
    "molecules-coded.parquet": partial(write_molecules, coded=True),
    "molecules-sorted-coded.parquet": partial(write_molecules, order="sorted", coded=True),
    "molecules-shuffled.parquet": partial(write_molecules, order="shuffled"),
    "molecules.csv": write_molecules,
    "molecules.arrow": write_molecules,
    "long.parquet": write_long,
    "converted": write_converted,
    "panel.parquet": partial(write_matrix, genes=500),
    "panel.csv": partial(write_matrix, genes=500),
    "wide.parquet": partial(write_matrix, genes=20_000),
    "wide.arrow": partial(write_matrix, genes=20_000),
    "wide.csv": partial(write_matrix, genes=20_000),
    "genes-in-rows.csv": partial(write_matrix, genes=20_000, rows="gene"),
    "csr.h5ad": write_anndata,
    "csc.h5ad": partial(write_anndata, form="tocsc"),
    "dense.h5ad": partial(write_anndata, form="toarray"),
    "csr.zarr": write_anndata,
    "tenx": write_tenx,
    "tenx.h5": write_tenx,
}


def bare(path: Path) -> None:
    if path.suffix == ".parquet" or path.name == "converted":
        pq.read_table(path / "counts" if path.is_dir() else path, use_threads=False)
    elif path.suffix == ".csv":
        csv.read_csv(path, csv.ReadOptions(use_threads=False, block_size=1 << 24))
    elif path.suffix == ".arrow":
        feather.read_table(path, use_threads=False, memory_map=False)
    elif path.suffix in (".h5ad", ".zarr"):
        import anndata

        anndata.read_h5ad(path) if path.suffix == ".h5ad" else anndata.read_zarr(path)
    elif path.suffix == ".h5":
        import h5py

        with h5py.File(path) as file:
            [array[:] for array in file["genome"].values()]
    else:
        from scipy.io import mmread

        mmread(path / "matrix.mtx", spmatrix=False)


def ours(path: Path) -> None:
    source = open_counts(path)
    for piece in source.pieces:
        for _ in piece():
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"parts of the names {', '.join(CASES)}")
    parser.add_argument("--size", choices=SCALES, action="append")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated inputs for the next run")
    arguments = parser.parse_args()
    print(f"{'input':32}{'size':>6}{'reader s':>10}{'bare s':>9}{'ratio':>7}{'reader MB':>11}{'bare MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.size or ["small", "large"]:
            folder = (arguments.keep or Path(scratch)) / size
            folder.mkdir(parents=True, exist_ok=True)
            for name, write in CASES.items():
                if any(part in name for part in arguments.cases or [""]):
                    if not (folder / name).exists():
                        apart(write, folder / name, SCALES[size])
                    (mine, my_peak), (theirs, their_peak) = (
                        apart(measure, read, folder / name) for read in (ours, bare)
                    )
                    print(
                        f"{name:32}{size:>6}{mine:10.3f}{theirs:9.3f}{mine / theirs:7.2f}"
                        f"{my_peak:11.0f}{their_peak:9.0f}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
