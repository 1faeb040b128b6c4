"""Readers for every input. A format's module and library are imported only when a file needs them."""

from cellpost_io.readers.annotations import read_error_rates, read_features, read_gene_list, read_labels, read_prior
from cellpost_io.readers.codebook import find_codebook, read_codebook
from cellpost_io.readers.detect import open_counts

__all__ = [
    "find_codebook",
    "open_counts",
    "read_codebook",
    "read_error_rates",
    "read_features",
    "read_gene_list",
    "read_labels",
    "read_prior",
]
