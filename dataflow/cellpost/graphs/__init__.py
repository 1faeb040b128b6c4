"""Dask graphs: partition, map a kernel, combine, write. No mathematics."""
