"""What producers call their columns, as keywords (see `columns.keyword`), the most telling first."""

from collections.abc import Iterable

from cellpost_io.readers.columns import keyword

CELL_ID = ("cell", "cellid", "entityid", "celllabel", "cellindex", "cellname", "cells")
CELL = (*CELL_ID, "cellbarcode", "barcode", "barcodes")
"""In MERFISH tables a barcode is a codeword, so there only `CELL_ID` names cells."""
GENE_ID = ("gene", "feat", "genename", "geneid", "genesymbol", "genes")
GENE = (*GENE_ID, "feature", "featurename", "target", "symbol")
COUNT = ("count", "counts", "n", "value", "umi", "umis", "umicount", "freq", "molecules", "reads", "expression")
X = ("x", "centerx", "cellx", "xcentroid", "centroidx")
Y = ("y", "centery", "celly", "ycentroid", "centroidy")


def header_words(given: Iterable[str] = ()) -> tuple[str, ...]:
    """Keywords that mark the header of a table of counts, with the names that the user gave."""
    return (*CELL, *GENE, "barcodeid", "name", "id", *map(keyword, given))
