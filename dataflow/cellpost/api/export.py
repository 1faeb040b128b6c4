"""Take a result to other tools."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from cellpost.api import results
from cellpost.api.results import Result
from cellpost_io.errors import InputError
from cellpost_io.exports import merfishtools, tenx, text
from cellpost_io.exports.ipc import write_ipc
from cellpost_io.exports.selection import Selection
from cellpost_io.exports.targets import check_target
from cellpost_io.schemas import POSTERIOR
from cellpost_io.storage import Location, PathLike

if TYPE_CHECKING:
    from anndata import AnnData

log = logging.getLogger("cellpost")

Format = Literal["h5ad", "10x", "csv", "tsv", "arrow", "merfishtools", "merfishtools-cdf"]
_ENDINGS: dict[str, Format] = {"h5ad": "h5ad", "csv": "csv", "tsv": "tsv", "arrow": "arrow", "feather": "arrow"}
_COMPRESSED = (*text.CODECS, ".bz2", ".xz", ".lz4", ".zip")


def export(
    result: PathLike | Result,
    output: PathLike,
    *,
    format: Format | None = None,
    genes: Any = None,
    cells: Any = None,
    columns: Sequence[str] | None = None,
    matrix: bool = False,
    overwrite: bool = False,
) -> Location:
    """Write a result, or some of it, in another tool's format. Only one part is in memory at a time.

    Parameters
    ----------
    result
        A result, or its folder.
    output
        A file or, for ``10x``, a folder. Text is compressed if the name ends in ``.gz`` or ``.zst``.
    format
        By default, what the name's ending says; ``10x`` for a name without one.
    genes, cells
        Only these: a list of ids, or a file with one on each line. Cells keep their stored order.
    columns
        Columns of `expression`. By default all for a tidy table, the posterior's four for h5ad, and ``estimate``
        where there is room for only one.
    matrix
        Write CSV or TSV with a line for each cell and a column for each gene, not as a tidy table.
    overwrite
        Replace an earlier file. The result and its input are never replaced.

    Returns
    -------
    Where the export is.

    Examples
    --------
    >>> import cellpost, tempfile
    >>> run = cellpost.simulate_merfish(cells=20)
    >>> result = cellpost.quantify(run.molecules, codebook=run.codebook)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cellpost.export(result, f"{folder}/estimates.csv.gz", matrix=True).name
    'estimates.csv.gz'
    """
    opened, target = results.open(result), Location.of(output)
    format = _format(target, format)
    columns = _columns(opened, format, columns, matrix)
    (cells, cell_file), (genes, gene_file) = _ids(cells, "cell"), _ids(genes, "gene")
    for file in _tenx_files(target) if format == "10x" else [target]:
        check_target(file, opened, overwrite=overwrite, inputs=cell_file + gene_file)
    selection = Selection(opened, cells, genes)
    _write(target, selection, format, columns, matrix)
    log.info("Wrote %s cells by %s genes to %s.", f"{len(selection.rows):,}", f"{len(selection.genes):,}", target)
    return target


def to_anndata(
    result: PathLike | Result, *, cells: Iterable[str] | None = None, genes: Iterable[str] | None = None
) -> AnnData:
    """A result in memory, as `export` writes it to h5ad.

    Returns
    -------
    Raw counts in `X`; `estimate`, `sd`, `lower` and `upper` as layers; cells in stored order, genes as asked for.

    Examples
    --------
    >>> import cellpost
    >>> run = cellpost.simulate_merfish(cells=20)
    >>> list(cellpost.quantify(run.molecules, codebook=run.codebook).to_anndata().layers)
    ['estimate', 'sd', 'lower', 'upper']
    """
    from cellpost_io.exports.h5ad import in_memory

    selection = Selection(results.open(result), cells, genes)
    check_layers_fit(len(selection.rows), len(selection.genes), "Choose cells or genes, or export to h5ad.")
    return in_memory(selection)


def annotate(adata: AnnData, result: PathLike | Result) -> AnnData:
    """A copy of an AnnData with a result's layers, `obs`, `var`, `obsm`, `varm` and facts, joined by id.

    Genes without estimates, such as blanks, are NaN in the layers and False in ``var["estimated"]``.
    Nothing is replaced: where a name is taken, the new entry's begins with ``cellpost_``.
    """
    from cellpost_io.exports.joined import joined

    check_layers_fit(adata.n_obs, adata.n_vars, "Take fewer genes with cellpost.open(OUT).to_anndata().")
    return joined(adata, results.open(result))


def _write(target: Location, selection: Selection, format: Format, columns: list[str], matrix: bool) -> None:
    genes, separator = selection.genes, "," if format == "csv" else "\t"
    if format == "h5ad":
        from cellpost_io.exports.h5ad import write_h5ad

        write_h5ad(target, selection, columns)
    elif format == "10x":
        ids = genes["gene_id"].combine_chunks().cast("string") if "gene_id" in genes.column_names else None
        tenx.write_tenx(target, selection.gene_names, selection.matrices(*columns), gene_ids=ids)
    elif format == "arrow":
        write_ipc(target, selection, columns)
    elif format == "merfishtools":
        text.write_text(target, merfishtools.estimate_tables(selection), separator=separator)
    elif format == "merfishtools-cdf":
        from cellpost.api.posterior import pmf_blocks

        pmfs = pmf_blocks(selection.result, **selection.asked)
        text.write_text(target, merfishtools.cdf_tables(selection, pmfs), separator=separator)
    elif matrix:
        text.write_matrix(target, selection.gene_names, selection.matrices(*columns), separator=separator)
    else:
        text.write_text(target, selection.tables(columns), separator=separator)


def _format(target: Location, asked: Format | None) -> Format:
    name, choices = target.name.lower(), ", ".join(get_args(Format))
    stem = name.rpartition(".")[0] if name.endswith(_COMPRESSED) else name
    format = asked or (_ENDINGS.get(stem.rpartition(".")[2]) if "." in name else "10x")
    if format is None:
        raise InputError(f"{target} does not end in .{', .'.join(_ENDINGS)}. Rename it, or give --format: {choices}.")
    if format not in get_args(Format):
        raise InputError(f"--format is {format!r}. Choose one of {choices}.")
    if stem != name and (format in ("h5ad", "arrow", "10x") or not name.endswith(tuple(text.CODECS))):
        raise InputError(f"{target} names a compression. Only text is compressed, as {' or '.join(text.CODECS)}.")
    return format


def _columns(result: Result, format: Format, asked: Sequence[str] | None, matrix: bool) -> list[str]:
    if matrix and format not in ("csv", "tsv"):
        raise InputError(f"--matrix is for CSV and TSV, and the format is {format}. Leave it out.")
    if format.startswith("merfishtools"):
        if result.manifest["command"] != "quantify":
            raise InputError(f"{result.location} is not a result of quantify, as {format} needs. Choose csv or tsv.")
        if asked:
            raise InputError(f"The columns of {format} are fixed. Leave out --columns, or choose tsv.")
    single = matrix or format == "10x"
    default = ["estimate"] if single else POSTERIOR if format == "h5ad" else result.columns
    columns = list(dict.fromkeys([asked] if isinstance(asked, str) else asked or default))
    if unknown := [name for name in columns if name not in result.columns]:
        raise InputError(f"{result.location} has no column {unknown[0]!r}. Choose from {', '.join(result.columns)}.")
    if single and len(columns) > 1:
        raise InputError(f"A matrix holds one column, and --columns names {len(columns)}. Export them one by one.")
    return columns


def _tenx_files(folder: Location) -> list[Location]:
    if folder.info().is_file:
        raise InputError(f"{folder} is a file, and the 10x format is a folder. Choose another output.")
    for name in ("matrix.mtx", "genes.tsv"):
        if (folder / name).exists():
            raise InputError(f"{folder} holds {name}, which readers would take for the export. Choose another output.")
    return [folder / name for name in tenx.FILES]


def _ids(given: Any, kind: str) -> tuple[Iterable[str] | None, list[Location]]:
    """The ids that a list or a file names, and that file. Text that names no file is ids with commas between."""
    if not isinstance(given, str | os.PathLike | Location):
        return given, []
    file = Location.of(given)
    if isinstance(given, str) and not file.info().is_file:
        return [name.strip() for name in given.split(",")], []
    from cellpost_io.readers import read_gene_list

    return read_gene_list(file, key=kind), [file]


def check_layers_fit(cells: int, genes: int, remedy: str) -> None:
    import psutil

    needed, total = cells * genes * len(POSTERIOR) * 4, psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"Layers of {cells:,} cells by {genes:,} genes need {needed / 1e9:,.1f} GB of memory, and this machine "
            f"has {total / 1e9:,.1f} GB. {remedy}"
        )
