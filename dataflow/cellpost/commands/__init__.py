"""The commands, each a thin layer over the function of its name. They import it only when run."""
