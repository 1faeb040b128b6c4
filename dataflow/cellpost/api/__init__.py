"""The public functions: check the options, open the inputs, run a graph."""
