"""The mathematics of MERFISH."""
