"""Log-linear factorisation of counts: the default imputation model."""
