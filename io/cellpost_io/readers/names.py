"""What producers call their columns, as keywords (see `columns.keyword`), the most telling first."""

CELL = (
    "cell",
    "cellid",
    "entityid",
    "celllabel",
    "cellindex",
    "cellname",
    "cells",
    "cellbarcode",
    "barcode",
    "barcodes",
)
GENE = ("gene", "feat", "genename", "geneid", "genesymbol", "genes", "feature", "featurename", "target", "symbol")
COUNT = ("count", "counts", "n", "value", "umi", "umis", "umicount", "freq", "molecules", "reads", "expression")
X = ("x", "centerx", "cellx", "xcentroid", "centroidx", "cellpositionx")
Y = ("y", "centery", "celly", "ycentroid", "centroidy", "cellpositiony")
