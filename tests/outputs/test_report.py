import base64
import copy
import os
import shutil
import subprocess
import sys
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer

import dask
import numpy as np
import pytest
from services import need

import cellpost
from cellpost import plots
from cellpost.reporting.verdict import Grade, judge
from cellpost_io.result import Part
from cellpost_io.storage import Location

HOSTILE = "<img src=leak onerror=document.write(6*7)>'\"&amp;{{7*7}}$\\x$"

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source if isinstance(source, str) else source.read().to_pybytes().decode())
        self.images = [attributes for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_every_model_gets_a_page_that_leads_with_its_verdict(result, tmp_path):
    page = Page(cellpost.report(result, tmp_path / "a.html"))
    assert page.text.index(judge(result).headline) < page.text.index("Checks")
    assert len(page.images) == {"counts": 5, "bfimpute": 3}.get(result.manifest["model"], 6)
    for image in page.images:
        assert base64.b64decode(image["src"].removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert all(warning in page.text for warning in result.manifest["warnings"])


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(tissue, tmp_path):
    chromium, labels = need("chromium"), {cell: HOSTILE for cell in tissue[0].obs_names[1:]} | {HOSTILE: "other"}
    cellpost.quantify(tissue[0], tmp_path / HOSTILE, codebook=tissue[1], labels=labels)
    source, asked = cellpost.report(tmp_path / HOSTILE).read().to_pybytes(), []
    # Only the page's own escaping is on trial, so its content security policy is switched off.
    assert source.count(b"Content-Security-Policy") == 1
    probe = (
        b"<script>onload = () => document.body.dataset.widths = [...document.images].map(i => i.naturalWidth)</script>"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(source.replace(b"Content-Security-Policy", b"off") + probe)

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --no-proxy-server --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    options = [f"--user-data-dir={tmp_path}/profile", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [chromium, *flags.split(), *options, f"http://127.0.0.1:{server.server_port}/"]
        page = Page(subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout)
        server.shutdown()
    assert asked == ["/"]
    assert dict(page.tags)["body"]["data-widths"] == ",".join(["1440"] * 6)
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert page.text.count(HOSTILE) >= 2
    assert "onerror" in page.text.partition("Warnings")[2]


def test_one_cell_without_blanks_or_coordinates(tissue, tmp_path):
    book = tissue[1].to_pandas().query("expressed == 1")
    result = cellpost.quantify(tissue[0][:1, list(book["feat"])].X.copy(), codebook=book)
    page = Page(cellpost.report(result, tmp_path / "a.html"))
    assert len(page.images) == 4
    assert "has no blanks" in page.text and "no cell coordinates" in page.text
    assert judge(result).grade == Grade.CAUTION


@pytest.mark.parametrize("model", ["counts", "bfimpute"])
def test_one_imputed_cell(sequenced, tmp_path, model):
    page = Page(cellpost.report(cellpost.impute(sequenced.X[:1], model=model), tmp_path / "a.html"))
    assert "no cross-validation" in page.text and "at least three cells" in page.text


def altered(result, **changes):
    other = copy.copy(result)
    fit = result.manifest["fit"] | {"rates_source": "fitted"} | changes.pop("fit", {})
    other.manifest = result.manifest | {"warnings": [], "fit": fit} | changes
    return other


@pytest.mark.parametrize(
    ("change", "grade", "reason"),
    [
        ({"misidentification_rate": 0.02}, Grade.GOOD, "2.0%"),
        ({"misidentification_rate": 0.15}, Grade.CAUTION, "15.0%"),
        ({"misidentification_rate": 0.4}, Grade.POOR, "40.0%"),
        ({"rates_source": "assumed"}, Grade.CAUTION, "were assumed"),
        ({"like_blank": 70}, Grade.CAUTION, "70 of 130 genes"),
        ({"goodness_of_fit": {"blank_calls": {}, "chi_square": 900, "degrees_of_freedom": 99}}, Grade.CAUTION, "900"),
    ],
)
def test_a_merfish_verdict_follows_the_figures(calibrated, change, grade, reason):
    verdict = judge(altered(calibrated, fit=change))
    assert verdict.grade == grade
    assert reason in " ".join(verdict.reasons)


@pytest.mark.parametrize(
    ("gain", "raw", "helped", "rhat", "grade"),
    [
        (0.1, -0.3, True, 1.0, Grade.GOOD),
        (0.1, -0.3, True, 1.5, Grade.CAUTION),
        (0.1, 0.099, False, 1.0, Grade.CAUTION),
        (0.1, 0.2, False, 1.0, Grade.POOR),
        (-0.2, -0.3, False, 1.0, Grade.POOR),
    ],
)
def test_an_imputation_verdict_follows_the_figures(counts, gain, raw, helped, rhat, grade):
    validation = {"model": gain, "raw": raw, "helped": helped, "standard_error": 0.01}
    assert judge(altered(counts, validation=validation, fit={"convergence": [{"rhat": rhat}]})).grade == grade


def test_a_warning_rules_out_a_clean_verdict(calibrated):
    assert [judge(altered(calibrated, warnings=given)).grade for given in ([], ["x"])] == [Grade.GOOD, Grade.CAUTION]


def test_merfish_plots_show_the_stored_values(calibrated):
    bars = plots.error_rates(calibrated).axes[1].patches
    assert [bar.get_height() for bar in bars] == calibrated.table("error_rates")["p1"].to_pylist()
    blanks = plots.blanks(calibrated).axes[0].collections[2].get_offsets()
    assert blanks[:, 1].tolist() == calibrated.table("blanks")["total"].to_pylist()
    dots = plots.tissue(calibrated, "nan").axes[1].collections[0]
    expected = zip(calibrated.cells["x"].to_pylist(), calibrated.matrix(genes="nan")[:, 0], strict=True)
    assert dict(zip(dots.get_offsets()[:, 0], dots.get_array(), strict=True)) == dict(expected)
    pairs = [("007", "nan"), ("007", "1-Mar"), ("c60", "nan")]
    for panel, (cell, gene) in zip(plots.posteriors(calibrated, pairs).axes, pairs, strict=True):
        mass, edges, _ = panel.patches[0].get_data()
        assert mass @ (edges[1:] - 0.5) == pytest.approx(calibrated.matrix(cells=cell, genes=gene).item(), rel=1e-4)


def test_dollars_in_names_are_not_mathematics(calibrated, tmp_path):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.posteriors(calibrated, [("$\\frac{x$", "$\\frac{x$")]).savefig(tmp_path / "a.svg")
    assert ">in $\\frac{x$<" in (tmp_path / "a.svg").read_text()


def test_the_embedding_is_that_of_scikit_learn(counts):
    from sklearn.decomposition import PCA

    for panel, column in zip(plots.embeddings(counts).axes, ("raw", "estimate"), strict=True):
        values = counts.matrix(column).astype(float)
        expected = PCA(2).fit_transform(np.log1p(1e4 * values / values.sum(axis=1, keepdims=True)))
        found = panel.collections[0].get_offsets()
        np.testing.assert_allclose(np.sort(np.abs(found), axis=0), np.sort(np.abs(expected), axis=0), atol=1e-2)


def test_a_plot_of_the_other_job_is_refused(calibrated):
    with pytest.raises(cellpost.InputError, match="for results of impute"):
        plots.convergence(calibrated)


def test_only_a_few_parts_are_read(tmp_path, monkeypatch):
    run, read, original = cellpost.simulate_merfish(cells=640), set(), Part.read
    with dask.config.set({"cellpost.partition-entries": 1}):
        result = cellpost.quantify(run.molecules, codebook=run.codebook)
    monkeypatch.setattr(Part, "read", lambda part, columns: read.add(part.start) or original(part, columns))
    cellpost.report(result)
    assert (len(result.parts), len(read)) == (20, 4)


def test_the_command_replaces_only_its_own_page(bfimpute, tmp_path):
    folder = shutil.copytree(bfimpute.location.path, tmp_path / "out")
    (folder / "report.html").write_text("older")
    (tmp_path / "mine.html").write_text("mine")
    script = "import sys, atexit, cellpost.cli; atexit.register(lambda: print('matplotlib.pyplot' in sys.modules)); "
    done = subprocess.run(
        [sys.executable, "-c", script + "cellpost.cli.main()", "report", folder], check=True, capture_output=True
    )
    assert done.stdout.decode().split() == [str(folder / "report.html"), "False"]
    assert "Checks" in (folder / "report.html").read_text()
    for name, options, message in [
        ("mine.html", {}, "--overwrite"),
        ("out/cells.parquet", {"overwrite": True}, "inside the result"),
        ("a.pdf", {}, "ends in .html"),
    ]:
        with pytest.raises(cellpost.InputError, match=message):
            cellpost.report(folder, tmp_path / name, **options)
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_a_result_in_a_bucket_gets_its_page_there(bfimpute, s3):
    for file in bfimpute.location.files(recursive=True):
        Location.of(f"{s3}/out{str(file).removeprefix(str(bfimpute.location))}").write(file.read())
    assert str(page := cellpost.report(f"{s3}/out")) == f"{s3}/out/report.html"
    assert len(Page(page).images) == 3
