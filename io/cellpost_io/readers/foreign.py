"""Tables and folders that are mistaken for counts: what each is, and what is needed instead."""

from __future__ import annotations

from cellpost_io.errors import InputError
from cellpost_io.readers import names
from cellpost_io.readers.files import kind_of
from cellpost_io.readers.tables import Table
from cellpost_io.storage import Location

XENIUM = (
    "Xenium output. 10x publishes neither Xenium's codewords nor the bits that were read, so its miscalls cannot be "
    "modelled. `cellpost impute` takes the run's cell_feature_matrix.h5."
)
_COUNTS = "Give molecules or counts"
_BY_COLUMNS = {
    ("featurename", "qv"): XENIUM,
    ("centerx", "centery", "volume"): f"cell metadata. {_COUNTS}, such as the cell_by_gene.csv beside it.",
    ("entityid", "geometry"): f"cell boundaries. {_COUNTS}, such as the cell_by_gene.csv beside it.",
    ("exprmap",): f"MERFISHtools' estimates. {_COUNTS}: the table that MERFISHtools was given.",
    ("expr", "prob"): f"MERFISHtools' distributions. {_COUNTS}: the table that MERFISHtools was given.",
    (
        "raw",
        "estimate",
        "sd",
    ): "part of a cellpost result. Give the input that it was made from, or --count-column raw.",
    ("gene", "mean"): f"a prior, which goes to --prior. {_COUNTS} as the input.",
    ("pos", "p0", "p1"): f"error rates, which go to --error-rates. {_COUNTS} as the input.",
    ("feat", "codeword"): f"a codebook, which goes to --codebook. {_COUNTS} as the input.",
    ("gene", "codeword"): f"a codebook, which goes to --codebook. {_COUNTS} as the input.",
    ("name", "id"): f"a codebook, which goes to --codebook. {_COUNTS} as the input.",
    ("bit01", "bit02"): f"a codebook, which goes to --codebook. {_COUNTS} as the input.",
}


def refuse_foreign(table: Table) -> None:
    """Refuse a table that is known not to hold counts."""
    words = set(table.keywords[:32])
    has_both = words.intersection(names.CELL_ID) and words.intersection(names.GENE)
    for columns, advice in _BY_COLUMNS.items():
        of_molecules = has_both and advice.startswith(("a ", "cell "))
        if words.issuperset(columns) and not of_molecules:
            raise InputError(f"{table.name} looks like {advice}")
    if "label" in words and len(table.columns) <= 12 and not has_both:
        raise InputError(f"{table.name} looks like a table of labels, not of counts. {_COUNTS} as the input.")


def refuse_xenium(place: Location) -> None:
    """A Xenium run has no codebook to look for, so say that instead."""
    folder = place if place.is_folder() else place.parent
    files = [file for file in folder.files() if file.name.startswith("transcripts.")] if folder == place else [place]
    if (folder / "experiment.xenium").exists() or any(map(_is_xenium, files)):
        raise InputError(f"{place} looks like {XENIUM}")


def _is_xenium(file: Location) -> bool:
    return kind_of(file) in ("parquet", "text") and {"featurename", "qv"} <= set(Table.of(file, names.CELL).keywords)
