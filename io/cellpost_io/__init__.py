"""Schemas, readers, the result store and exports. No Dask and no models."""
