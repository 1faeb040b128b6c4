"""Bfimpute (Wen et al. 2021): find dropouts in a group of cells, and fill them by Bayesian matrix factorisation."""
