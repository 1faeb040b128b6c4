"""The mathematics: arrays in, arrays out. No Dask, Arrow or files."""
