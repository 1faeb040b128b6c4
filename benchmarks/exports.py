"""Each export's CPU time as a ratio to its library's bare call, and the report's to `quantify`, with peak memory.

    python benchmarks/exports.py [CASE ...] [--size small|large|wide|huge] [--keep FOLDER]

The bare call loads the same columns with pyarrow and writes them whole, with no check, escaping or annotation.
Each runs in a fresh process on one thread. The input is a simulated MERFISH tissue (`huge` has a million cells)
or, for `wide`, 15,000 imputed genes.
"""

import argparse
import gzip
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import apart, measure
from pyarrow import csv
from scipy import sparse

import cellpost

CELLS = {"small": 1_000, "large": 50_000, "wide": 400, "huge": 1_000_000}
MERFISH_ONLY = ["estimates.tsv", "cdf.tsv", "report.html"]
LAYERS = ["estimate", "sd", "lower", "upper"]


def load(result: Path, columns: list[str] | None = None) -> pa.Table:
    parts = sorted((result / "expression").iterdir())
    return pa.concat_tables(pq.ParquetFile(part).read(columns, use_threads=False) for part in parts)


def matrices(result: Path, columns: list[str]) -> list[np.ndarray]:
    genes = pq.read_metadata(result / "genes.parquet").num_rows
    return [np.asarray(column).reshape(-1, genes) for column in load(result, columns).columns]


def bare_anndata(result: Path, output: Path) -> None:
    import anndata

    raw, *layers = matrices(result, ["raw", *LAYERS])
    obs, var = (pq.read_table(result / f"{kind}s.parquet").to_pandas().set_index(kind) for kind in ("cell", "gene"))
    data = anndata.AnnData(sparse.csr_matrix(raw), obs, var, layers=dict(zip(LAYERS, layers, strict=True)))
    if output.suffix:
        data.write_h5ad(output)


def bare_tenx(result: Path, output: Path) -> None:
    from scipy.io import mmwrite

    with gzip.open(output, "wb", compresslevel=1) as stream:
        mmwrite(stream, sparse.coo_array(matrices(result, ["estimate"])[0].T))


def bare_table(result: Path, output: Path, columns: list[str] | None = None) -> None:
    with pa.output_stream(output) as stream:
        csv.write_csv(load(result, columns), stream)


def bare_matrix(result: Path, output: Path) -> None:
    columns = np.ascontiguousarray(matrices(result, ["estimate"])[0].T)
    csv.write_csv(pa.table(list(columns), [str(i) for i in range(len(columns))]), output)


def bare_arrow(result: Path, output: Path) -> None:
    table = load(result)
    with pa.ipc.new_file(output, table.schema, options=pa.ipc.IpcWriteOptions(unify_dictionaries=True)) as writer:
        writer.write_table(table)


def bare_cdf(result: Path, output: Path) -> None:
    """Only the writing of as many lines; the export also computes the posteriors."""
    csv.write_csv(pq.read_table(result.with_name("cdf.parquet"), use_threads=False), output)


def quantify(result: Path, _: object = None) -> None:
    folder = result.with_name("input")
    output = result.with_name("again") if result.exists() else result
    cellpost.quantify(folder / "molecules.parquet", output, codebook=folder / "codebook.tsv", workers=1, overwrite=True)


def export(**options: object) -> Callable[[Path, Path], object]:
    return partial(cellpost.export, overwrite=True, **options)


def in_memory(result: Path, _: Path) -> None:
    cellpost.to_anndata(result)


CASES = {
    "result.h5ad": (export(), bare_anndata),
    "to_anndata": (in_memory, bare_anndata),
    "tenx": (export(), bare_tenx),
    "tidy.csv": (export(), bare_table),
    "tidy.tsv.zst": (export(), bare_table),
    "matrix.csv": (export(matrix=True), bare_matrix),
    "tidy.arrow": (export(), bare_arrow),
    "estimates.tsv": (
        export(format="merfishtools"),
        partial(bare_table, columns=["cell", "gene", "map", "lower", "upper"]),
    ),
    "cdf.tsv": (export(format="merfishtools-cdf"), bare_cdf),
    "report.html": (partial(cellpost.report, overwrite=True), quantify),
}


def prepare(result: Path, size: str, cdf: bool) -> None:
    if size == "wide" and not result.exists():
        cellpost.impute(cellpost.simulate_scrna(cells=CELLS[size], genes=15_000).counts, result, validate=False)
    if not result.exists():
        cellpost.simulate_merfish(result.with_name("input"), cells=CELLS[size], types=8, workers=1, overwrite=True)
        quantify(result)
    if cdf and not result.with_name("cdf.parquet").exists():
        text = cellpost.export(result, result.with_name("cdf.tsv.zst"), format="merfishtools-cdf", overwrite=True)
        ids = csv.ConvertOptions(column_types={"cell": pa.string()})
        table = csv.read_csv(text.path, parse_options=csv.ParseOptions(delimiter="\t"), convert_options=ids)
        pq.write_table(table, result.with_name("cdf.parquet"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"parts of the names {', '.join(CASES)}")
    parser.add_argument("--size", choices=CELLS, action="append")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the results for the next run")
    arguments = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in arguments.cases or [""])]
    print(f"{'output':16}{'size':>6}{'ours s':>9}{'bare s':>9}{'ratio':>7}{'ours MB':>9}{'bare MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.size or ["small", "large", "wide"]:
            result = (arguments.keep or Path(scratch)) / size / "result"
            chosen = [name for name in names if size != "wide" or name not in MERFISH_ONLY]
            apart(prepare, result, size, "cdf.tsv" in chosen)
            for name in chosen:
                with tempfile.TemporaryDirectory() as folder:
                    (ours, our_peak), (bare, bare_peak) = (
                        apart(measure, partial(write, result), Path(folder) / f"{side}-{name}")
                        for side, write in zip(("ours", "bare"), CASES[name], strict=True)
                    )
                figures = f"{ours:9.3f}{bare:9.3f}{ours / bare:7.2f}{our_peak:9.0f}{bare_peak:9.0f}"
                print(f"{name:16}{size:>6}{figures}", flush=True)


if __name__ == "__main__":
    main()
