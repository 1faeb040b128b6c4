"""The report: a bounded sample of a result, plots, a verdict, and the page that holds them."""
