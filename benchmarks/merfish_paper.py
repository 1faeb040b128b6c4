"""The evaluation of Köster et al. 2019 for both MERFISH models, and the tests of the calibrated prior.

    python benchmarks/merfish_paper.py DATA [--only figure-3 wrong-rates tissue figure-4 blanks] [--seed N]

DATA holds `chen2015/` (the codebooks `mhd4`, `mhd2` and `mhd2v2`, each as NAME.codebook.tsv, and the molecules of
Chen et al. 2015 as `mhd4.molecules.tsv.gz` and `mhd2.molecules.parquet`) and a MERSCOPE region, `merscope_mouse500/`.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import cellpost
from cellpost_io import readers

MODELS = ("published", "calibrated")
PROTOCOLS = {1: {"p0": 0.04, "p1": 0.1}, 2: {"p0": 0.005, "p1": 0.01}}
MOLECULES = {"mhd4": "mhd4.molecules.tsv.gz", "mhd2": "mhd2.molecules.parquet"}


def simulate(data, code, protocol, seed, **options):
    codebook = data / "chen2015" / f"{code}.codebook.tsv"
    return cellpost.simulate_merfish(codebook=codebook, seed=seed, **PROTOCOLS[protocol], **options)


def errors(run, estimate):
    truth = run.matrix("truth")
    return {"bias %": 100 * (estimate.sum() / truth.sum() - 1), "RMSE": np.sqrt(np.mean((estimate - truth) ** 2))}


def scores(run, **options):
    result, truth = cellpost.quantify(run.molecules, codebook=run.codebook, **options), run.matrix("truth")
    cells = run.cells["cell"].to_pylist()
    estimate, lower, upper = (result.matrix(c, cells=cells, genes=run.genes) for c in ("estimate", "lower", "upper"))
    missed = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    # Gneiting and Raftery's score of a 95% interval
    intervals = {"coverage %": 100 * np.mean(missed == 0), "interval score": np.mean(upper - lower + 40 * missed)}
    return errors(run, estimate) | intervals | {"warned": bool(result.manifest["warnings"])}


def figure_3(data, seed):
    """Poisson expression, with the true rates given."""
    for code, protocol in (("mhd4", 1), ("mhd2", 1), ("mhd2v2", 2), ("mhd4", 2)):
        for mean in (5, 25):
            run = simulate(data, code, protocol, seed, cells=100, mean=mean)
            case = {"code": code, "protocol": protocol, "mean": mean}
            yield case | {"method": "raw"} | errors(run, run.matrix("raw"))
            for model in MODELS:
                yield case | {"method": model} | scores(run, model=model, **PROTOCOLS[protocol])


def wrong_rates(data, seed):
    """The paper's figure S3: both rates are off by the same factor, or else fitted."""
    run = simulate(data, "mhd4", 1, seed, cells=100, mean=25)
    for model in MODELS:
        for percent in (-30, -20, -10, -5, 0, 5, 10, 20, 30):
            rates = {name: rate * (1 + percent / 100) for name, rate in PROTOCOLS[1].items()}
            yield {"model": model, "rates": f"{percent:+}%"} | scores(run, model=model, **rates)
        yield {"model": model, "rates": "fitted"} | scores(run, model=model)


def tissue(data, seed):
    """Eight overdispersed cell types: what the prior, and its cell states, gain."""
    for code in ("mhd4", "mhd2"):
        run, rates = simulate(data, code, 1, seed, cells=1000, types=8), PROTOCOLS[1]
        yield {"code": code, "method": "raw"} | errors(run, run.matrix("raw"))
        yield {"code": code, "method": "published"} | scores(run, model="published", **rates)
        with patch("cellpost.kernels.merfish.states._MOST_STATES", 1):
            yield {"code": code, "method": "calibrated, one state"} | scores(run, **rates)
        yield {"code": code, "method": "calibrated"} | scores(run, **rates)
        yield {"code": code, "method": "calibrated, rates fitted"} | scores(run)


def figure_4(data, seed):
    """Do two real experiments with different codes agree on their shared genes' means?"""
    folder = data / "chen2015"
    for method in ("raw", *MODELS):
        means = []
        for code, file in MOLECULES.items():
            model = "published" if method == "raw" else method
            result = cellpost.quantify(folder / file, codebook=folder / f"{code}.codebook.tsv", model=model, seed=seed)
            values = result.matrix("raw" if method == "raw" else "estimate").mean(0)
            means.append(pd.Series(values, result.genes["gene"].to_pylist()))
        a, b = means[0].align(means[1], join="inner")
        smape, scale_free = ((x - y).abs().sum() / (x + y).sum() for x, y in ((a, b), (a / a.sum(), b / b.sum())))
        yield {"method": method, "genes": len(a), "SMAPE %": 100 * smape, "scale-free %": 100 * scale_free}


def blanks(data, seed):
    """Half of the real blanks pose as genes: the share of their calls that is left, relative to real genes'."""
    chen, merscope = data / "chen2015", data / "merscope_mouse500"
    for name, source, file in (
        ("Chen MHD2", chen / MOLECULES["mhd2"], chen / "mhd2.codebook.tsv"),
        ("MERSCOPE", merscope, readers.find_codebook(merscope)),
    ):
        book = readers.read_codebook(file)
        counts, words = every_word(source, book), ["".join(word.astype(int).astype(str)) for word in book.words]
        for model in MODELS:
            rng = np.random.default_rng(seed)
            left = [left_of_blanks(counts, words, book.blank, model, rng) for _ in range(10)]
            yield {"run": name, "model": model, "left %": 100 * np.mean(left), "worst of 10 splits": 100 * max(left)}


def every_word(source, book):
    """Raw counts of cells by words, blanks included, under names that do not say which are blanks."""
    blocks = [
        pd.DataFrame(block.counts.toarray(), block.cells.to_pylist(), block.genes.to_pylist())
        for piece in readers.open_counts(source, codebook=book).pieces
        for block in piece()
    ]
    counts = pd.concat(blocks).groupby(level=0).sum().reindex(columns=book.genes, fill_value=0)
    return counts.set_axis([f"w{i}" for i in range(len(book.genes))], axis=1)


def left_of_blanks(counts, words, blank, model, rng):
    order, sums = rng.permutation(np.flatnonzero(blank)), np.zeros((2, 2))
    for known, posing in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        expressed = ~np.isin(np.arange(len(words)), known)
        codebook = pd.DataFrame({"feat": counts.columns, "codeword": words, "expressed": expressed.astype(int)})
        result = cellpost.quantify(counts.to_numpy(), codebook=codebook, model=model)
        for row, genes in enumerate((counts.columns[posing], counts.columns[~blank])):
            sums[row] += [result.matrix(column, genes=genes).sum() for column in ("raw", "estimate")]
    before, after = sums[0] / sums[1]
    return after / before


def main():
    tables = {table.__name__.replace("_", "-"): table for table in (figure_3, wrong_rates, tissue, figure_4, blanks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.only:
        rows = pd.DataFrame(tables[name](args.data, args.seed))
        print(
            tables[name].__doc__,
            rows.to_string(index=False, na_rep="", float_format="{:.2f}".format),
            "",
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
