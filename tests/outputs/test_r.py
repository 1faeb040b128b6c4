"""The R package, in real R, against Python's values."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pyarrow import fs
from services import need, unavailable

import cellpost
from cellpost_io.storage import Location

PACKAGE = Path(__file__).parents[2] / "io/r"
GENES, CELLS = ["nan", "@é;漢", "NA"], ["c60", "007", "9" * 39, "007"]


def run(*command, **options):
    done = subprocess.run(command, check=False, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def r(tmp_path_factory):
    """Evaluates R code, with the keyword arguments in the list `given`, and returns its value."""
    rscript, library = need("Rscript"), tmp_path_factory.mktemp("library")
    run(need("R"), "CMD", "INSTALL", "--no-test-load", "--no-docs", "--no-byte-compile", "-l", library, PACKAGE)

    def evaluate(code, *, needs=(), **given):
        script = f"""
            absent <- Filter(function(name) !nzchar(system.file(package = name)), c("arrow", "digest", "jsonlite",
                "Matrix", {", ".join(map(repr, needs)) or "NULL"}))
            if (length(absent)) {{ cat("the R package", absent[1]); quit() }}
            library(cellpost, lib.loc = "{library}")
            given <- jsonlite::fromJSON(Sys.getenv("GIVEN"))
            cat(jsonlite::toJSON({{ {code} }}, digits = I(17), auto_unbox = TRUE, dataframe = "columns", na = "null"))
        """
        printed = run(rscript, "-", input=script, env=os.environ | {"GIVEN": json.dumps(given), "LC_ALL": "C.UTF-8"})
        return unavailable(printed) if printed.startswith("the R package") else json.loads(printed)

    return evaluate


def check_reading(r, result, address):
    found = r(
        """
        result <- open_result(given$address)
        whole <- result_matrix(result)
        lazy <- result_dataset(result)
        list(
          whole = whole, genes = rownames(whole), cells = result_cells(result), printed = capture.output(result),
          some = result_matrix(result, "sd", genes = given$genes, cells = given$cells),
          one = result_matrix(result, "raw", genes = "nan", cells = "007"),
          rates = result_table(result, "error_rates"),
          filtered = lazy |> dplyr::filter(gene == "NA") |> dplyr::collect(),
          totals = lazy |> dplyr::group_by(cell) |> dplyr::summarise(total = sum(raw)) |> dplyr::collect()
        )
        """,
        needs=["dplyr"],
        address=address,
        genes=GENES,
        cells=CELLS,
    )
    cells = result.cells.to_pydict()
    np.testing.assert_array_equal(found["whole"], result.matrix().T)
    np.testing.assert_array_equal(found["some"], result.matrix("sd", genes=GENES, cells=CELLS).T)
    assert found["one"] == result.matrix("raw", genes=["nan"], cells=["007"]).tolist()
    assert found["genes"] == result.genes["gene"].to_pylist()
    assert found["cells"] == cells
    assert found["rates"] == result.table("error_rates").to_pydict()
    assert found["printed"] == f"<cellpost result, model calibrated: 80 cells x 130 genes at {address}>"
    upper = result.matrix("upper", genes=["NA"], cells=found["filtered"]["cell"])
    assert found["filtered"]["upper"] == upper.ravel().tolist() and len(upper) == 80
    assert dict(zip(*found["totals"].values(), strict=True)) == dict(zip(cells["cell"], cells["total"], strict=True))


def test_r_reads_what_python_reads(r, calibrated, tmp_path):
    check_reading(r, calibrated, str(shutil.copytree(calibrated.location.path, tmp_path / "résult #1 100%")))


def test_r_reads_a_bucket(r, calibrated, s3):
    there = Location.of(f"{s3}/my runs/out")
    fs.copy_files(calibrated.location.path, there.path, destination_filesystem=there.filesystem)
    check_reading(r, calibrated, str(there))


def test_a_single_cell_experiment_has_assays_and_reduced_dimensions(r, calibrated, bfimpute):
    found = r(
        """
        placed <- result_sce(given$placed, genes = given$genes, cells = given$cells)
        imputed <- result_sce(given$imputed)
        suppressMessages(library(SingleCellExperiment))
        list(
          assays = assayNames(placed), class = class(counts(placed))[1], counts = as.matrix(counts(placed)),
          lower = assay(placed, "lower"), names = dimnames(placed), kind = placed$kind,
          spatial = reducedDim(placed, "spatial"), factors = reducedDim(imputed, "factors"),
          reduced = reducedDimNames(imputed), ids = rowData(imputed)$gene_id, model = metadata(imputed)$cellpost$model
        )
        """,
        needs=["SingleCellExperiment"],
        placed=str(calibrated.location),
        imputed=str(bfimpute.location),
        genes=GENES,
        cells=CELLS[:3],
    )
    data, imputed = calibrated.to_anndata()[CELLS[:3], GENES], bfimpute.to_anndata()
    assert found == {
        "assays": ["counts", "estimate", "sd", "lower", "upper"],
        "class": "dgCMatrix",
        "counts": data.X.toarray().T.tolist(),
        "lower": data.layers["lower"].T.tolist(),
        "names": [GENES, CELLS[:3]],
        "kind": list(data.obs["kind"]),
        "spatial": data.obsm["spatial"].tolist(),
        "factors": imputed.obsm["factors"].tolist(),
        "reduced": "factors",
        "ids": list(imputed.var["gene_id"]),
        "model": "bfimpute",
    }


def test_r_refuses_what_is_not_a_whole_result(r, calibrated, tmp_path):
    def copy(name):
        return shutil.copytree(calibrated.location.path, tmp_path / name)

    part, manifest = "expression/part-00001.parquet", "_manifest.json"
    content = bytearray((calibrated.location / part).read())
    (copy("unfinished") / manifest).rename(tmp_path / "unfinished/_work")
    (copy("foreign") / manifest).unlink()
    (copy("garbled") / manifest).write_text('{"format_version": 1, "par')
    (copy("newer") / manifest).write_text('{"format_version": 2}')
    (copy("gone") / part).unlink()
    (copy("short") / part).write_bytes(content[:-1])
    content[len(content) // 2] ^= 1
    (copy("flipped") / part).write_bytes(content)
    copy("whole")
    expected = {
        'open_result("unfinished")': "is an unfinished result",
        'open_result("foreign")': "has no _manifest.json",
        'open_result("absent")': "is not a folder",
        'open_result("garbled")': "is damaged or not cellpost's",
        'open_result("newer")': "has format 2",
        'open_result("gone")': f"{part} is damaged: it is gone",
        'open_result("short")': f"it has {len(content) - 1} of {len(content)} bytes",
        'result_matrix("flipped")': f"{part} is damaged: its checksum",
        'result_dataset("flipped")': f"{part} is damaged: its checksum",
        'result_matrix("whole", genes = "Nope")': "lacks 1 of the genes asked for: 'Nope'",
        'result_matrix("whole", cells = 7)': "ids are text",
        'result_matrix("whole", "mean")': "has no column 'mean'",
        'result_table("whole", "rates")': "It has: error_rates",
    }
    found = r(
        """
        setwd(given$folder)
        lapply(given$calls, function(call) tryCatch({ eval(str2lang(call)); "accepted" }, error = conditionMessage))
        """,
        folder=str(tmp_path),
        calls=list(expected),
    )
    for message, wanted in zip(found, expected.values(), strict=True):
        assert wanted in message


def test_r_reads_the_10x_folder(r, calibrated, tmp_path):
    cellpost.export(calibrated, tmp_path / "tenx")
    found = r("as.matrix(Matrix::readMM(given$file))", file=str(tmp_path / "tenx/matrix.mtx.gz"))
    np.testing.assert_array_equal(np.float32(found), calibrated.matrix().T)
