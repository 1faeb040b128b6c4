from dataclasses import dataclass
from pathlib import Path

import pytest
from running import run

import cellpost


@dataclass
class Experiment:
    folder: Path

    def command(self, output, source=None):
        source, codebook = source or self.folder / "molecules.parquet", self.folder / "codebook.tsv"
        return "quantify", source, "--codebook", codebook, "-o", output

    @property
    def result(self):
        return self.folder / "result"


@pytest.fixture(scope="session")
def experiment(tmp_path_factory):
    """An input of 150 partitions, long enough to be interrupted, and its undisturbed result."""
    made = Experiment(tmp_path_factory.mktemp("experiment"))
    cellpost.simulate_merfish(made.folder, cells=4800, types=3)
    run(*made.command(made.result))
    return made


@pytest.fixture(scope="session")
def tiny():
    return cellpost.simulate_merfish(cells=70, genes=20, types=2)


@pytest.fixture
def quantify(tiny):
    def call(output=None, data=None, **options):
        options = {"codebook": tiny.codebook, "model": "published", "p0": 0.04, "p1": 0.1} | options
        return cellpost.quantify(tiny.molecules if data is None else data, output, **options)

    return call
